//! A model's description: everything but its weights. Every engine follows it.

mod adapt;
mod binding;
mod columns;
mod features;
mod field;
mod layers;
pub mod shape;

use std::fmt;

use serde::{Deserialize, Serialize};

pub use self::adapt::Adapt;
pub use self::binding::Binding;
pub use self::columns::{Column, Columns, Role};
pub use self::features::{Atom, Features, Mean, Source, Table};
pub use self::field::{Field, Type, Unit, as_f16};
pub use self::layers::{Kind, Layer, OUTPUT};
pub use self::shape::Shape;

/// Whether the model takes the place of the compressor's final mixer or corrects it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Reads neither the final mixer's column nor `final_p`.
    #[default]
    Replace,
    /// Starts from `final_p`, and reads every column.
    Residual,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// All that a runtime needs besides the weights.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spec {
    /// Where the reference logit comes from.
    pub mode: Mode,
    /// The columns that it is given.
    pub columns: Columns,
    /// Its inputs.
    pub features: Features,
    /// The hidden layers. With none, the gates are constants.
    pub layers: Vec<Layer>,
    /// Recurrent layers start afresh after this many coded rows, and at each reset.
    pub sequence_rows: usize,
    /// Running means and tables start afresh after this many bytes.
    pub reset_bytes: usize,
    /// They then read this many earlier bytes, as they read a block's context in training.
    pub prime_bytes: usize,
    /// How it goes on learning in the compressor; a frozen model has none.
    pub adapt: Option<Adapt>,
    /// The stream offsets, in bytes and ascending, at which another set of weights takes over.
    pub regions: Vec<u64>,
}

impl Spec {
    /// The longest reset period.
    pub const MAX_PERIOD: usize = 1 << 30;
    /// The limits of `sequence_rows`.
    pub const SEQUENCE_ROWS: std::ops::RangeInclusive<usize> = 8..=4096;
    /// Most regions.
    pub const MAX_REGIONS: usize = 16;

    /// The columns that get a gate.
    pub fn gated(&self) -> Vec<usize> {
        self.columns.positions(|role| role == Role::Expert || (role == Role::Final && self.mode == Mode::Residual))
    }

    /// The specialist's place among the gated columns.
    pub fn specialist(&self) -> Option<usize> {
        self.gated().iter().position(|&column| Some(&self.columns[column].name) == self.features.specialist.as_ref())
    }

    /// For each gated column, whether it counts towards the highest and lowest lead.
    pub fn ordinary(&self) -> Vec<bool> {
        let specialist = self.specialist();
        let is_ordinary = |(at, column): (usize, usize)| match self.columns[column] {
            Column { role: Role::Expert, .. } => Some(at) != specialist,
            // Version 1 files took every slot before the specialist's, and must give the same bits for ever.
            Column { slot, .. } => slot.is_some() && Some(at) < specialist,
        };
        self.gated().into_iter().enumerate().map(is_ordinary).collect()
    }

    /// Positions and sizes.
    pub fn shape(&self) -> Shape {
        let scales = self.gated().iter().map(|&column| self.columns[column].scale).collect();
        let context = self.features.context_columns() + self.columns.positions(|role| role == Role::Side).len();
        Shape::new(self.mode, scales, &self.features, context, &self.layers, self.sequence_rows)
    }

    /// The same spec without the parts that have no bearing on a row's inputs.
    pub fn inputs_alone(&self) -> Self {
        Self { layers: Vec::new(), ..self.plain() }
    }

    /// The same spec with one frozen set of weights, which is what an engine trains.
    pub fn plain(&self) -> Self {
        Self { adapt: None, regions: Vec::new(), ..self.clone() }
    }

    /// Says what is out of bounds, so that no spec can make an engine panic.
    pub fn check(&self) -> Result<(), String> {
        Layer::check_all(&self.layers)?;
        if !Self::SEQUENCE_ROWS.contains(&self.sequence_rows) {
            return Err(format!("sequence_rows is {}, outside {:?}", self.sequence_rows, Self::SEQUENCE_ROWS));
        }
        if !(1..=Self::MAX_PERIOD).contains(&self.reset_bytes) {
            return Err(format!("reset_bytes must be from 1 to {}", Self::MAX_PERIOD));
        }
        if self.prime_bytes > Self::MAX_PERIOD >> 4 {
            return Err(format!("prime_bytes is over the limit of {}", Self::MAX_PERIOD >> 4));
        }
        let ascend = self.regions.is_sorted_by(|a, b| a < b) && self.regions.last() < Some(&(1 << 50));
        if self.regions.len() > Self::MAX_REGIONS || !ascend {
            return Err(format!("regions must start at up to {} ascending offsets", Self::MAX_REGIONS));
        }
        self.columns.check()?;
        if let Some(name) = &self.features.specialist
            && self.columns.find(name).is_none_or(|column| self.columns[column].role != Role::Expert)
        {
            return Err(format!("features.specialist is {name:?}, which is none of the model's experts"));
        }
        self.adapt.as_ref().map_or(Ok(()), |adapt| adapt.check(self.layers.len()))?;
        self.features.check()
    }

    /// Says which layer has no code outside burn.
    pub fn check_native(&self) -> Result<(), String> {
        match self.layers.iter().find(|layer| matches!(layer.kind, Kind::Foreign { .. })) {
            Some(layer) => Err(format!(
                "the runtime has no layer of the kind {:?}: only the burn engine of the program that defines it can \
                 run this model; write its twins for the runtime and the C header, or use dense and recurrent layers",
                layer.kind.name()
            )),
            None => Ok(()),
        }
    }
}
