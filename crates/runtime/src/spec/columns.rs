//! The named columns of a row, and how a compressor's value becomes the int8 value that a model sees.

use std::collections::HashSet;
use std::fmt;
use std::ops::Deref;

use mixtrain_support::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::field::{EXPERT_BOUND, Field};
use super::is_default;
use crate::vector::math::{round_i8, squash, unsquash};

/// The value of one int8 step of a context column.
pub const CONTEXT_SCALE: f32 = 1.0 / 32.0;

/// What a column is to a model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// A prediction, which gets a gate.
    #[default]
    Expert,
    /// The compressor's own answer, which a replace model never reads.
    Final,
    /// Any other number. It is an input, and gets no gate.
    Side,
    /// An integer that may stand in a context's key, or choose the set of weights.
    Context,
    /// The bit's place in its byte, from 0 for the highest, where the rows spell no text.
    Place,
    /// The logit of one of the model's own online mixers. It gets a gate. No recording has such a column.
    Online,
}

impl Role {
    /// Whether such a column is a logit of the bit.
    pub fn is_prediction(self) -> bool {
        matches!(self, Self::Expert | Self::Final | Self::Online)
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// One column. A prediction's quantised value is its logit over `scale`. A side column's is
/// `32 squash((value - offset) / scale)`, which keeps detail near the middle and still reaches a long tail.
/// A context column's quantised value is the lowest byte of its integer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Column {
    pub name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub role: Role,
    pub scale: f32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub offset: f32,
    /// How its trace records it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub field: Field,
    /// Its slot, if that trace is `res_v3`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slot: Option<u8>,
}

impl Column {
    /// A context column's integer is below this in size, so that the `float` which carries it to the header is exact.
    pub const INTEGER_LIMIT: f32 = 16_777_216.0;

    /// The largest logit that is stored for a role.
    pub fn bound(role: Role) -> f32 {
        if role == Role::Final { 16.0 } else { EXPERT_BOUND }
    }

    /// The logit that `pack` gives one int8 step of a prediction.
    pub fn step(role: Role) -> f32 {
        Self::bound(role) / 127.0
    }

    /// A column with the scale that `pack` gives a prediction.
    pub fn new(name: String, role: Role, field: Field) -> Self {
        Self { name, role, scale: Self::step(role), offset: 0.0, field, slot: None }
    }

    /// The column in a slot of `res_v3`.
    pub fn of_slot(slot: u8) -> Self {
        let (name, role) = match slot {
            24 => ("lstm".into(), Role::Expert),
            25 => ("final".into(), Role::Final),
            _ => (format!("mixer.{slot}"), Role::Expert),
        };
        Self { slot: Some(slot), ..Self::new(name, role, Field::default()) }
    }

    /// Whether it is a logit in f16, which takes the least code to quantise.
    pub fn is_plain(&self) -> bool {
        self.role.is_prediction() && is_default(&self.field)
    }

    /// A value in int8 steps, before it is rounded and clipped.
    #[inline(always)]
    fn level(&self, value: f32) -> f32 {
        match self.role {
            Role::Side => self.side_level(self.field.recorded(value)),
            Role::Expert | Role::Final | Role::Online => self.field.logit(self.field.recorded(value)) / self.scale,
            Role::Context => f32::from(Self::integer(value) as i8),
            Role::Place => (Self::integer(value) & 7) as f32,
        }
    }

    /// Whether a value is beyond what int8 can hold.
    pub fn clips(&self, value: f32) -> bool {
        self.level(value).abs() >= 127.5
    }

    /// The low 24 bits of a value's whole part.
    #[inline(always)]
    pub(super) fn integer(value: f32) -> i32 {
        value.clamp(-Self::INTEGER_LIMIT, Self::INTEGER_LIMIT) as i32 & 0xff_ffff
    }

    fn side_level(&self, value: f32) -> f32 {
        squash((value - self.offset) / self.scale) / CONTEXT_SCALE
    }

    /// The int8 that a value is stored as.
    #[inline(always)]
    pub fn quantise(&self, value: f32) -> i8 {
        if self.role == Role::Context { Self::integer(value) as i8 } else { round_i8(self.level(value)) }
    }

    /// The logit, or the side value, that a quantised value stands for.
    pub fn dequantise(&self, quantised: i8) -> f32 {
        match self.role {
            Role::Side => self.offset + self.scale * unsquash(f32::from(quantised) * CONTEXT_SCALE),
            Role::Expert | Role::Final | Role::Online => f32::from(quantised) * self.scale,
            Role::Context => f32::from(quantised as u8),
            Role::Place => f32::from(quantised),
        }
    }

    /// A table from each int8 of `other`, as a byte, to this column's. Only side columns of other ranges need one.
    pub fn recoding(&self, other: &Self) -> Option<[i8; 256]> {
        let differs = self.role == Role::Side && (self.offset, self.scale) != (other.offset, other.scale);
        differs.then(|| std::array::from_fn(|byte| round_i8(self.side_level(other.dequantise(byte as i8)))))
    }

    fn check(&self) -> Result<()> {
        let Self { name, role, scale, offset, field, .. } = self;
        // Names go into C comments and strings, and onto command lines.
        let is_allowed = |c: char| c.is_alphanumeric() || unicode_ident::is_xid_continue(c) || ".- ".contains(c);
        let is_name = (1..=64).contains(&name.chars().count()) && name.chars().all(is_allowed);
        ensure!(is_name, "the column name {name:?} must be 1 to 64 letters, digits, spaces and ._-");
        if *role == Role::Side {
            let is_within = (1e-20..=1e30).contains(scale) && offset.abs() <= 1e30;
            ensure!(is_within, "the side column {name:?} has an offset or a range beyond 1e30");
        } else {
            let is_within = (1e-6..=8.0).contains(scale);
            ensure!(is_within, "int8_scales holds {scale}, outside the limits of 1e-6 to 8; correct it");
        }
        let is_within = (1e-12..=1e12).contains(&field.scale.abs());
        ensure!(is_within, "the scale of {name:?} is {}, outside the limits of 1e-12 to 1e12", field.scale);
        Ok(())
    }
}

/// Where an integer lies in a stored row: a context column's 24 bits, or another column's quantised value.
#[derive(Clone, Copy, Debug)]
pub struct IntegerColumn {
    column: usize,
    upper_bytes: Option<usize>,
}

impl IntegerColumn {
    /// Its value in a stored row.
    #[inline(always)]
    pub fn read(self, stored: &[i8]) -> i32 {
        match self.upper_bytes {
            Some(at) => i32::from_le_bytes([stored[self.column], stored[at], stored[at + 1], 0].map(|byte| byte as u8)),
            None => stored[self.column].into(),
        }
    }
}

/// The columns of a row, in order. A stored row has a quantised value for each, and then the two upper bytes of each
/// context column.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Columns(pub Vec<Column>);

impl Deref for Columns {
    type Target = [Column];

    fn deref(&self) -> &[Column] {
        &self.0
    }
}

impl Columns {
    pub const MAX: usize = 4096;

    /// The columns in some slots of `res_v3`, with these scales.
    pub fn of_slots(slots: &[u8], scales: &[f32]) -> Self {
        Self(slots.iter().zip(scales).map(|(&slot, &scale)| Column { scale, ..Column::of_slot(slot) }).collect())
    }

    /// The length of a stored row.
    pub fn row_bytes(&self) -> usize {
        self.upper_bytes_of(self.len())
    }

    /// Where a stored row has the upper bytes of a context column.
    pub fn upper_bytes_of(&self, column: usize) -> usize {
        self.len() + 2 * self[..column].iter().filter(|column| column.role == Role::Context).count()
    }

    /// The integer of the column at a place.
    pub fn integer_at(&self, column: usize) -> IntegerColumn {
        IntegerColumn { column, upper_bytes: (self[column].role == Role::Context).then(|| self.upper_bytes_of(column)) }
    }

    /// How many columns the compressor gives. Those of the model's online mixers follow them.
    pub fn given(&self) -> usize {
        self.iter().take_while(|column| column.role != Role::Online).count()
    }

    /// The column of the bit's place.
    pub fn place(&self) -> Option<usize> {
        self.iter().position(|column| column.role == Role::Place)
    }

    /// The columns' trace slots. Only columns from `res_v3` have any.
    pub fn slots(&self) -> Vec<u8> {
        self.iter().filter_map(|column| column.slot).collect()
    }

    pub fn names(&self) -> Vec<&str> {
        self.iter().map(|column| column.name.as_str()).collect()
    }

    /// The compressor's columns by name, for a message, with a run such as `input.0` to `input.589` shortened to its ends.
    pub fn summary(&self) -> String {
        let numbered = |name: &'_ str| {
            name.rsplit_once('.').and_then(|(stem, end)| Some((stem.to_owned(), end.parse::<u32>().ok()?)))
        };
        let follows = |a: &Column, b: &Column| {
            numbered(&a.name).zip(numbered(&b.name)).is_some_and(|(a, b)| a.0 == b.0 && b.1.checked_sub(a.1) == Some(1))
        };
        let name = |run: &[Column]| match run {
            [first, _, .., last] => format!("{} to {}", first.name, last.name),
            few => few.iter().map(|column| column.name.as_str()).collect::<Vec<_>>().join(", "),
        };
        self[..self.given()].chunk_by(follows).map(name).collect::<Vec<_>>().join(", ")
    }

    /// The place of the column with this name.
    pub fn find(&self, name: &str) -> Option<usize> {
        self.iter().position(|column| column.name == name)
    }

    /// The places of the columns whose role is wanted.
    pub fn positions(&self, is_wanted: impl Fn(Role) -> bool) -> Vec<usize> {
        (0..self.len()).filter(|&at| is_wanted(self[at].role)).collect()
    }

    /// The places of the experts.
    pub fn experts(&self) -> Vec<usize> {
        self.positions(|role| role == Role::Expert)
    }

    /// The specialist of `res_v3`, whose slots put the one expert that is no mixer last.
    pub fn last_expert(&self) -> Option<String> {
        self.experts().last().map(|&column| self[column].name.clone())
    }

    pub fn check(&self) -> Result<()> {
        ensure!(self.len() <= Self::MAX, "there are {} columns, over the limit of {}", self.len(), Self::MAX);
        self.iter().try_for_each(Column::check)?;
        let mut names = HashSet::new();
        if let Some(column) = self.iter().find(|column| !names.insert(&column.name)) {
            bail!("the column {:?} is listed twice; give each its own name or slot", column.name);
        }
        ensure!(!self.experts().is_empty(), "the columns must have an expert besides the final mixer");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::super::field::{Type, Unit};
    use super::*;

    #[test]
    fn an_infinite_final_mixer_is_stored_at_the_experts_bound() {
        assert_eq!([f32::INFINITY, -100.0, f32::NAN].map(|logit| Column::of_slot(25).quantise(logit)), [97, -127, 0]);
    }

    #[test]
    fn a_probability_is_quantised_as_its_logit() {
        let field = Field { kind: Type::U16, unit: Unit::Probability, scale: 1.0 / 4096.0 };
        let column = Column::new("p".into(), Role::Expert, field);
        assert_eq!([0.0, 0.5, 0.731, 1.0].map(|p| column.quantise(p)), [-127, 0, 10, 127]);
    }

    #[test]
    fn a_side_value_keeps_its_meaning_under_another_range() {
        let field = Field { kind: Type::F32, ..Field::default() };
        let side = |offset, scale| Column { offset, scale, ..Column::new("s".into(), Role::Side, field) };
        let own = side(40_001.0, 1.0);
        let other = side(40_002.0, 1.5);
        let recoding = own.recoding(&other).unwrap();
        for value in [40_000.0, 40_001.0, 40_002.0, 40_003.0] {
            assert!(recoding[other.quantise(value) as u8 as usize].abs_diff(own.quantise(value)) <= 1);
        }
        assert!(own.quantise(40_001.0) + 8 < own.quantise(40_002.0) && own.recoding(&own).is_none());
    }
}
