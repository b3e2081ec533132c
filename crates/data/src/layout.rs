//! A layout: what a trace's records hold, and where.

mod file;

use std::collections::BTreeSet;
use std::path::Path;

use mixtrain_runtime::ProbabilityBits;
use mixtrain_runtime::spec::{Column, Columns, Field, Role, StreamKind, Type};
use mixtrain_support::files::read_text;
use mixtrain_support::{At, Error, Result};
use serde::{Deserialize, Serialize};

pub const RES_V3: &str = "res_v3";
/// Stands for the compressor's probability among the names of columns.
pub const FINAL_P: &str = "final_p";
/// Logits in a `res_v3` record.
pub const SLOTS: usize = 26;
/// The slot that cmix leaves unused.
pub const DEAD_SLOT: u8 = 23;

/// The name and the text of each layout in `layouts/`.
pub const SHIPPED: &[(&str, &str)] = &[
    ("cmix-neif", include_str!("../layouts/cmix-neif.toml")),
    ("paq8px", include_str!("../layouts/paq8px.toml")),
    ("paq8px-exe", include_str!("../layouts/paq8px-exe.toml")),
];

/// A flag in a record, which is set if the byte at `offset` has any bit of `mask`.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Flag {
    pub offset: usize,
    pub mask: u8,
}

impl Flag {
    #[inline(always)]
    pub fn of(self, record: &[u8]) -> bool {
        record[self.offset] & self.mask != 0
    }
}

/// Where a record has a probability of a 1: an f32 from 0 to 1, or an integer out of `2^bits`.
#[derive(Clone, Copy, Debug)]
pub struct FinalP {
    pub offset: usize,
    pub kind: Type,
    pub bits: ProbabilityBits,
}

/// A stage that the compressor already runs after `final_p`, such as its own head, and that a model would replace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rival {
    /// What to call it in scores.
    pub name: String,
    /// The packed size of its weights and code, which a model in its place gets back.
    pub packed_bytes: usize,
}

/// The bit's place in its byte, from 0 for the highest.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Place {
    pub offset: usize,
    #[serde(rename = "type")]
    pub kind: Type,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PositionType {
    U32 = 4,
    U64 = 8,
}

/// The bit's offset in its stream, in bits.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Position {
    pub offset: usize,
    #[serde(rename = "type")]
    pub kind: PositionType,
}

impl Position {
    pub fn bytes(self) -> usize {
        self.kind as usize
    }

    #[inline(always)]
    pub fn of(self, record: &[u8]) -> u64 {
        record[self.offset..][..self.bytes()].iter().rfold(0, |number, &byte| number << 8 | u64::from(byte))
    }
}

/// A second file, for slowly changing columns, with one record for every `every_rows` of the trace's.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Second {
    #[serde(default)]
    pub header_bytes: u64,
    pub record_bytes: usize,
    pub every_rows: u64,
}

impl Second {
    /// The size of the second file for a trace of `trace_records` records.
    pub fn file_bytes(self, trace_records: u64) -> u64 {
        self.header_bytes + trace_records.div_ceil(self.every_rows) * self.record_bytes as u64
    }
}

/// Which bits of a stream have a record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Coverage {
    #[default]
    All,
    /// Only the bits that the model sees.
    Coded,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Location {
    pub is_in_second: bool,
    pub offset: usize,
}

/// A checked layout. `docs/layouts.md` describes each key.
#[derive(Clone, Debug)]
pub struct Layout {
    /// The compressor's name, when it is not cmix.
    pub source: Option<String>,
    /// Whether its weights and code count as they do in the Hutter Prize, if the layout says.
    pub prize: Option<bool>,
    pub header_bytes: u64,
    pub record_bytes: usize,
    pub rows: Coverage,
    pub final_p: FinalP,
    /// The rival, and where a record has its probability.
    pub rival: Option<(Rival, FinalP)>,
    pub bit: Flag,
    pub skip: Option<Flag>,
    pub new_stream: Option<Flag>,
    /// Set where cmix's LSTM overrode its mixer. Only `res_v3` has it.
    pub overridden: Option<Flag>,
    pub place: Option<Place>,
    pub position: Option<Position>,
    pub second: Option<Second>,
    pub columns: Columns,
    /// One for each column, except the place column, which comes last and is computed.
    pub locations: Vec<Location>,
    /// The columns that the user has shown not to leak their bit, and [`FINAL_P`] if the user has confirmed it.
    pub vouched: BTreeSet<String>,
    /// Whether twins that mixtrain made have shown that no value of this compressor's traces leaks its bit.
    pub proved: bool,
}

/// Whether a compressor's weights and code count twice, as in the Hutter Prize. By default only cmix's family's do.
pub fn is_in_prize(said: Option<bool>, source: &str) -> bool {
    said.unwrap_or_else(|| source.to_lowercase().contains("cmix"))
}

impl Layout {
    /// `res_v3`, with the slots in use if they are not cmix's.
    pub fn res_v3(source: Option<String>, slots: Option<&[u8]>) -> Self {
        let cmix: Vec<u8> = (0..SLOTS as u8).filter(|&slot| slot != DEAD_SLOT).collect();
        let slots = slots.unwrap_or(&cmix);
        let locate = |&slot: &u8| Location { is_in_second: false, offset: 4 + 2 * usize::from(slot) };
        Self {
            source,
            prize: None,
            header_bytes: 0,
            record_bytes: 4 + 2 * SLOTS,
            rows: Coverage::All,
            final_p: FinalP { offset: 0, kind: Type::U16, bits: ProbabilityBits::NARROW },
            rival: None,
            bit: Flag { offset: 2, mask: 1 },
            skip: None,
            new_stream: None,
            overridden: Some(Flag { offset: 2, mask: 2 }),
            place: None,
            position: None,
            second: None,
            columns: Columns(slots.iter().map(|&slot| Column::of_slot(slot)).collect()),
            locations: slots.iter().map(locate).collect(),
            vouched: BTreeSet::new(),
            proved: false,
        }
    }

    /// The key and the field of `final_p`, and then of the rival's probability if there is one.
    pub fn probabilities(&self) -> impl Iterator<Item = (&'static str, FinalP)> {
        [(FINAL_P, self.final_p)].into_iter().chain(self.rival.as_ref().map(|rival| ("rival", rival.1)))
    }

    pub fn is_res_v3(&self) -> bool {
        self.overridden.is_some()
    }

    /// Reads a layout file. No path, or the built-in layout's name, is `res_v3`.
    pub fn read(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path.filter(|path| *path != Path::new(RES_V3)) else { return Ok(Self::res_v3(None, None)) };
        let mut file: file::File = toml::from_str(&read_text(path, 1 << 20, "layout")?).at(path)?;
        file.source.get_or_insert_with(|| path.file_stem().unwrap_or_default().to_string_lossy().into());
        file.into_layout().map_err(|error| Error::file(path, format!("{error}; correct the layout")))
    }

    /// Appends a column for the bit's place in its byte, which a model needs for a stream without text.
    pub fn add_place_column(&mut self) {
        if self.rows == Coverage::Coded && (self.place.is_some() || self.position.is_some()) {
            let name = if self.columns.find("place").is_none() { "place" } else { "place in byte" };
            self.columns.0.push(Column::new(name.into(), Role::Place, Field { kind: Type::U8, ..Field::default() }));
        }
    }

    /// Whether a row may be one that the model never codes.
    pub fn has_skips(&self, kind: StreamKind) -> bool {
        self.skip.is_some() || (self.rows == Coverage::Coded && kind.is_text())
    }
}
