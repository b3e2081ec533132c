//! A dense layer: `silu(sum)`.

use burn::nn::Linear;
use burn::tensor::Tensor;
use burn::tensor::activation::silu;

use crate::kind::LayerKind;

pub struct Dense;

impl LayerKind for Dense {
    fn name(&self) -> &str {
        "dense"
    }

    fn maps(&self, inputs: usize, width: usize) -> Vec<[usize; 2]> {
        vec![[inputs, width]]
    }

    fn forward(&self, maps: &[Linear], input: Tensor<3>) -> Tensor<3> {
        silu(maps[0].forward(input))
    }
}
