//! The inputs that a row's own columns give beside its experts.

use super::Spec;
use super::columns::{CONTEXT_SCALE, Role};

/// How one input follows from a stored row.
#[derive(Clone, Copy, Debug)]
pub enum SideInput {
    /// A side column as it is, for a value that says how far to trust the reference.
    Plain(usize),
    /// The same times the reference's sign, for a value that points at a bit.
    Signed(usize),
    /// 1 where the column of the bit's place has this value.
    Place(usize, i8),
}

impl SideInput {
    /// A model's side inputs, in the order in which the network gets them.
    pub fn all(spec: &Spec) -> Vec<Self> {
        let sides = spec.columns.positions(|role| role == Role::Side);
        let signed = sides.iter().filter(|_| spec.features.has_signed_sides).map(|&column| Self::Signed(column));
        let place = spec.columns.place().filter(|_| spec.features.place_inputs);
        let places = place.into_iter().flat_map(|column| (0..8).map(move |place| Self::Place(column, place)));
        sides.iter().map(|&column| Self::Plain(column)).chain(signed).chain(places).collect()
    }

    /// Its value, given each column's quantised value.
    #[inline(always)]
    pub fn value(self, value_of: impl Fn(usize) -> i8, sign: f32) -> f32 {
        match self {
            Self::Plain(column) => f32::from(value_of(column)) * CONTEXT_SCALE,
            Self::Signed(column) => sign * f32::from(value_of(column)) * CONTEXT_SCALE,
            Self::Place(column, place) => f32::from(value_of(column) == place),
        }
    }
}
