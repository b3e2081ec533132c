//! The front on one row. `header/gates.h` and `header/pools.h` are the C twins.

use super::stage::{Stage, WeightSet};
use crate::inputs::History;
use crate::lanes;
use crate::spec::{FrontKind, Pools};
use crate::vector::lanes::{stop_loop_vectoriser, store};
use crate::vector::math::clamp_finite;

/// The front's outputs on the row that `history` has observed. `stage` has the front's matrix.
#[inline(always)]
pub fn forward<'a>(kind: FrontKind, stage: &'a mut Stage, history: &History, weights: &mut WeightSet) -> &'a [f32] {
    match kind {
        FrontKind::Gates => &[],
        FrontKind::Pools => {
            let factor = history.reference().sign * Pools::INPUT_SCALE;
            for (quantised, at) in history.experts.front.vectors() {
                store(&mut stage.inputs, at, lanes!(|i| quantised[i] * factor));
                stop_loop_vectoriser();
            }
            stage.multiply(weights, 0);
            let pools = &mut stage.sums[..stage.matrix.units];
            pools.iter_mut().for_each(|pool| *pool = clamp_finite(*pool));
            pools
        }
    }
}
