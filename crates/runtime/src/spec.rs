//! A model's definition: everything but its weights.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::features::Features;
use crate::layout::{Layout, SEQUENCE_ROWS};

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

/// The layers between inputs and gates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Body {
    /// None: the gates are constants.
    Linear,
    /// Two dense layers.
    Dense,
    /// A dense layer, then a recurrent one.
    #[default]
    Recurrent,
}

impl Body {
    /// Sums that the second layer takes for each unit.
    pub fn parts(self) -> usize {
        if self == Self::Recurrent { 3 } else { 1 }
    }
}

impl fmt::Display for Body {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// The int8 columns of a stored row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Columns {
    /// Each column's slot in a trace record.
    pub slots: Vec<u8>,
    /// Each column's logit per count.
    pub scales: Vec<f32>,
}

impl Columns {
    /// Most columns.
    pub const MAX: usize = 255;
    /// The slot of the compressor's final mixer.
    pub const FINAL_MIXER: u8 = 25;
    /// The largest logit of an expert in cmix.
    pub const EXPERT_BOUND: f32 = 12.203;

    /// The largest logit that `pack` stores for a slot.
    pub fn bound(slot: u8) -> f32 {
        if slot == Self::FINAL_MIXER { 16.0 } else { Self::EXPERT_BOUND }
    }

    /// These slots, with the scales that `pack` gives them.
    pub fn of_slots(slots: Vec<u8>) -> Self {
        Self { scales: slots.iter().map(|&slot| Self::bound(slot) / 127.0).collect(), slots }
    }

    /// The columns that a model of this mode reads.
    pub fn read_in(&self, mode: Mode) -> Vec<usize> {
        let is_read = |&column: &usize| mode == Mode::Residual || self.slots[column] != Self::FINAL_MIXER;
        (0..self.slots.len()).filter(is_read).collect()
    }

    /// Says what is wrong, under the manifest's names for the two lists.
    pub fn check(&self) -> Result<(), String> {
        if self.slots.len() > Self::MAX || self.slots.len() != self.scales.len() {
            return Err(format!("int8_scales must have an entry for each of at most {} columns", Self::MAX));
        }
        if let Some(at) = (1..self.slots.len()).find(|&at| self.slots[..at].contains(&self.slots[at])) {
            return Err(format!("expert_col_to_trace_slot lists slot {} twice; correct it", self.slots[at]));
        }
        if self.read_in(Mode::Replace).is_empty() {
            return Err("expert_col_to_trace_slot must list an expert besides the final mixer".into());
        }
        match self.scales.iter().find(|scale| !(1e-6..=8.0).contains(*scale)) {
            Some(scale) => Err(format!("int8_scales holds {scale}, outside the limits of 1e-6 to 8; correct it")),
            None => Ok(()),
        }
    }
}

/// All that a runtime needs besides the weights.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spec {
    /// Where the reference logit comes from.
    pub mode: Mode,
    /// The layers.
    pub body: Body,
    /// Units in each hidden layer; 0 in a linear model.
    pub width: usize,
    /// The columns that it is given.
    pub columns: Columns,
    /// Its inputs.
    pub features: Features,
    /// Running means and tables start afresh after this many bytes.
    pub reset_bytes: usize,
    /// They then read this many earlier bytes, as they read a block's context in training.
    pub prime_bytes: usize,
}

impl Spec {
    /// The widest hidden layer.
    pub const MAX_WIDTH: usize = 512;
    /// The longest reset period, and the most bytes of priming.
    pub const MAX_PERIOD: usize = 1 << 30;

    /// Positions and sizes.
    pub fn layout(&self) -> Layout {
        let experts = self.columns.read_in(self.mode);
        Layout {
            mode: self.mode,
            body: self.body,
            width: self.width,
            stored_columns: self.columns.slots.len(),
            scales: experts.iter().map(|&column| self.columns.scales[column]).collect(),
            experts,
            means: self.features.means.clone(),
            byte_inputs: self.features.byte_inputs,
            context: self.features.context_columns(),
        }
    }

    /// The expert that differs most in kind from the others, by its place among those read: the last
    /// before the final mixer. In cmix that is the LSTM.
    pub fn specialist(&self) -> usize {
        let is_expert = |&column: &usize| self.columns.slots[column] != Columns::FINAL_MIXER;
        self.columns.read_in(self.mode).iter().rposition(is_expert).expect("checked columns have an expert")
    }

    /// Says what is out of bounds, so that no definition can make an engine panic.
    pub fn check(&self) -> Result<(), String> {
        let widths = if self.body == Body::Linear { 0..=0 } else { 1..=Self::MAX_WIDTH };
        if !widths.contains(&self.width) {
            return Err(format!(
                "width is {}, outside the limits of {} to {}",
                self.width,
                widths.start(),
                widths.end()
            ));
        }
        if !(1..=Self::MAX_PERIOD).contains(&self.reset_bytes) || !self.reset_bytes.is_multiple_of(SEQUENCE_ROWS / 8) {
            return Err(format!("reset_bytes must be a multiple of 8, from 8 to {}", Self::MAX_PERIOD));
        }
        if self.prime_bytes > Self::MAX_PERIOD >> 4 {
            return Err(format!("prime_bytes is over the limit of {}", Self::MAX_PERIOD >> 4));
        }
        self.columns.check()?;
        self.features.check()
    }

    /// Says how `columns` differ from those that the model was trained on.
    pub fn accepts(&self, columns: &Columns) -> Result<(), String> {
        let own = &self.columns;
        let cure = "train a model on this data, or give this model the data it was made for";
        if own.slots != columns.slots {
            return Err(format!(
                "the model is for the columns {:?}, but the data has {:?}; {cure}",
                own.slots, columns.slots
            ));
        }
        // A manifest may spell a scale with fewer digits than another.
        match own.scales.iter().zip(&columns.scales).position(|(a, b)| (a / b - 1.0).abs() > 1e-5) {
            Some(at) => Err(format!("the model is for columns with other int8_scales, from column {at} on; {cure}")),
            None => Ok(()),
        }
    }
}
