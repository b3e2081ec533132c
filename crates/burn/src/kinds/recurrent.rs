//! A recurrent layer: `cell = update + sigmoid(keep) * (cell - update)`, then `cell * silu(gate)`.

use burn::nn::Linear;
use burn::tensor::Tensor;
use burn::tensor::activation::{sigmoid, silu};

use crate::kind::LayerKind;

pub struct Recurrent;

impl LayerKind for Recurrent {
    fn name(&self) -> &str {
        "recurrent"
    }

    fn maps(&self, inputs: usize, width: usize) -> Vec<[usize; 2]> {
        vec![[inputs, 3 * width]]
    }

    fn forward(&self, maps: &[Linear], input: Tensor<3>) -> Tensor<3> {
        let [keep, update, gate] = parts(maps[0].forward(input));
        let keep = sigmoid(keep);
        scan(keep.clone(), update.clone() - keep * update) * silu(gate)
    }
}

/// Each row cut into `N` runs.
fn parts<const N: usize>(values: Tensor<3>) -> [Tensor<3>; N] {
    let width = values.dims()[2] / N;
    std::array::from_fn(|part| values.clone().narrow(2, part * width, width))
}

/// `cell = keep * cell + add` down the rows, from zero. Two such steps make one, so each call halves the rows: the
/// operations grow with the log of their number, and the work in proportion to it.
fn scan(keep: Tensor<3>, add: Tensor<3>) -> Tensor<3> {
    let [sequences, rows, width] = add.dims();
    if rows == 1 {
        return add;
    }
    let pairs = rows.div_ceil(2);
    let zeros = Tensor::zeros([sequences, 1, width], &add.device());
    let [[keep_first, keep_second], [add_first, add_second]] = [keep, add].map(|values| {
        let even = if rows % 2 == 1 { Tensor::cat(vec![values, zeros.clone()], 1) } else { values };
        parts(even.reshape([sequences, pairs, 2 * width]))
    });
    let second = scan(keep_second.clone() * keep_first.clone(), keep_second * add_first.clone() + add_second);
    let first = keep_first * Tensor::cat(vec![zeros, second.clone()], 1).narrow(1, 0, pairs) + add_first;
    Tensor::cat(vec![first, second], 2).reshape([sequences, 2 * pairs, width]).narrow(1, 0, rows)
}
