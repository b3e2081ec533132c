//! The dropout of [`mixtrain_train::Dropout`].
//!
//! ```text
//! units   [rows of the batch, padded width]   counted in this order, and hashed; no mask is stored
//! ```

use burn::cubecl;
use burn::cubecl::prelude::*;
use mixtrain_train::Dropout;
use mixtrain_train::tile::TILE_ROWS;

use super::math::Four;
use super::strips::{own_quarter, own_row};
use crate::geometry::STRIP_COLUMNS;
use crate::plan::LayerOffsets;

const MIX_FIRST: u32 = Dropout::MIX[0];
const MIX_SECOND: u32 = Dropout::MIX[1];

/// A step's dropout. The number of the batch's units before this chunk has been added to `key`.
#[derive(CubeType)]
pub struct Mask {
    pub key: u32,
    pub threshold: u32,
    pub gain: f32,
}

/// What dropout multiplies this thread's Four of a strip of outputs by.
#[cube]
pub fn keep_scale(mask: &Mask, strip: usize, #[comptime] layer: LayerOffsets) -> Four {
    let mut factors = Four::new(1.0);
    if layer.has_dropout {
        let row = CUBE_POS_X as usize * TILE_ROWS + own_row();
        let first = (row * layer.width + strip) * STRIP_COLUMNS + 4 * own_quarter();
        #[unroll]
        for lane in 0..4usize {
            let hash = ((first + lane) as u32 + mask.key) * MIX_FIRST;
            factors.insert(lane, select((hash ^ (hash >> 15)) * MIX_SECOND >= mask.threshold, mask.gain, 0.0f32));
        }
    }
    factors
}
