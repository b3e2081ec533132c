//! The kinds of front in burn's stock operations.

use burn::nn::Linear;
use burn::tensor::Tensor;
use mixtrain_runtime::spec::{FrontKind, Pools};

use crate::batch::Batch;

/// The front's outputs, if its kind has any. `maps` has its matrix.
pub fn forward(kind: FrontKind, maps: &[Linear], batch: &Batch) -> Option<Tensor<3>> {
    match kind {
        FrontKind::Gates => None,
        FrontKind::Pools => {
            let experts = batch.front_columns.clone()? * batch.sign.clone();
            Some(maps[0].forward(experts.mul_scalar(Pools::INPUT_SCALE)))
        }
    }
}
