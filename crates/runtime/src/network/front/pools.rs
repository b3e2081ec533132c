//! The pools on one row. `header/pools.h` is the C twin.

use crate::inputs::History;
use crate::lanes;
use crate::network::set::Set;
use crate::network::stage::Stage;
use crate::spec::{self, Shape};
use crate::vector::lanes::{stop_loop_vectoriser, store};
use crate::vector::math::clamp_finite;

pub struct Pools(Stage);

impl Pools {
    pub fn new(shape: &Shape) -> Self {
        let matrix = shape.front_matrix().expect("pools have a matrix");
        Self(Stage::new(None, matrix, matrix.inputs, 1))
    }

    #[inline(always)]
    pub fn forward(&mut self, history: &History, weights: &mut Set) -> &[f32] {
        let Self(stage) = self;
        let factor = history.reference().sign * spec::Pools::INPUT_SCALE;
        for (quantised, at) in history.front_columns().vectors() {
            store(&mut stage.inputs, at, lanes!(|i| quantised[i] * factor));
            stop_loop_vectoriser();
        }
        weights.multiply(stage, 0);
        let pools = &mut stage.sums[..stage.matrix.units];
        pools.iter_mut().for_each(|pool| *pool = clamp_finite(*pool));
        pools
    }
}
