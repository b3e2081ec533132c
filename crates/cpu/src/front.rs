//! The front over one tile at a time, with a file for each kind that computes anything.

mod pools;

use mixtrain_runtime::spec::{FrontKind, Shape};
use mixtrain_train::tile::Tile;
use pulp::Simd;

use self::pools::Pools;
use crate::inputs::Inputs;
use crate::products::{Extent, Gradients, Pass};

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

    /// Writes its outputs among the tile's inputs and leads.
    #[inline(always)]
    pub fn forward<S: Simd>(&mut self, pass: &Pass<S>, extent: Extent, tile: &Tile, to: &mut Inputs) {
        match self {
            Self::Gates => {}
            Self::Pools(pools) => pools.forward(pass, extent, tile, to),
        }
    }

    /// Starts the gradient of one row's outputs, from their gates and the derivative of the row's loss.
    #[inline(always)]
    pub fn backward_row(&mut self, row: usize, gates: &[f32], slope: f32) {
        match self {
            Self::Gates => {}
            Self::Pools(pools) => pools.backward_row(row, gates, slope),
        }
    }

    /// Finds its weights' gradient, once the first layer has left the gradient of the front's outputs in `to.inputs`.
    #[inline(always)]
    pub fn backward<S: Simd>(&mut self, pass: &Pass<S>, extent: Extent, tile: &Tile, to: &mut Gradients) {
        match self {
            Self::Gates => {}
            Self::Pools(pools) => pools.backward(pass, extent, tile, to),
        }
    }
}
