//! The spec of a version 1 file, which had two layers of one width, and slots for columns.

use serde::Deserialize;

use crate::probability::ProbabilityBits;
use crate::spec::{Body, Columns, Features, Front, GroupSwitches, Mean, Mode, Selector, Spec, Table};

#[derive(Deserialize)]
struct Slots {
    slots: Vec<u8>,
    scales: Vec<f32>,
}

#[derive(Deserialize)]
struct Inputs {
    means: Vec<Mean>,
    byte_inputs: bool,
    tables: Vec<Table>,
    table_bits: u32,
    #[serde(flatten)]
    groups: GroupSwitches,
}

#[derive(Deserialize)]
pub struct Definition {
    mode: Mode,
    body: Body,
    width: usize,
    columns: Slots,
    features: Inputs,
    reset_bytes: usize,
    prime_bytes: usize,
}

impl From<Definition> for Spec {
    fn from(Definition { mode, body, width, columns, features, reset_bytes, prime_bytes }: Definition) -> Self {
        let Inputs { means, byte_inputs, tables, table_bits, groups } = features;
        let columns = Columns::of_slots(&columns.slots, &columns.scales);
        let letters = Features::CMIX_LETTERS.into();
        let specialist = columns.last_expert();
        let features =
            Features { means, byte_inputs, tables, table_bits, groups, letters, specialist, ..Features::default() };
        Self {
            mode,
            columns,
            features,
            layers: body.layers(width),
            sequence_rows: 64,
            reset_bytes,
            prime_bytes,
            adapt: None,
            selector: Selector::default(),
            probability_bits: ProbabilityBits::NARROW,
            fallback: false,
            backup_mixer: None,
            online: Default::default(),
            front: Front::Gates,
            sure: None,
            weight_bits: None,
        }
    }
}
