//! The front on one row, with a file for each kind that computes anything.

mod pools;

use self::pools::Pools;
use super::set::Set;
use crate::inputs::History;
use crate::spec::{FrontKind, Shape};

pub enum Front {
    Gates,
    Pools(Box<Pools>),
}

impl Front {
    pub fn new(shape: &Shape) -> Self {
        match shape.front.kind {
            FrontKind::Gates => Self::Gates,
            FrontKind::Pools => Self::Pools(Box::new(Pools::new(shape))),
        }
    }

    /// Its outputs on the row that `history` has observed.
    #[inline(always)]
    pub fn forward(&mut self, history: &History, weights: &mut Set) -> &[f32] {
        match self {
            Self::Gates => &[],
            Self::Pools(pools) => pools.forward(history, weights),
        }
    }
}
