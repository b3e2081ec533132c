//! What the burn engine asks of a kind of layer.

use burn::nn::Linear;
use burn::tensor::Tensor;

/// A kind of hidden layer, written with burn's tensors. Autodiff derives its backward pass, and the engine makes,
/// trains and stores the weights of its affine maps.
pub trait LayerKind: Send + Sync {
    /// Its name in a config, in lower case: the `dense` of `dense:64`.
    fn name(&self) -> &str;

    /// The inputs and outputs of each of its affine maps, for a layer of `width` units on `inputs` values.
    fn maps(&self, inputs: usize, width: usize) -> Vec<[usize; 2]>;

    /// From `[sequences, rows, inputs]` to `[sequences, rows, width]`.
    ///
    /// A row's output must not depend on later rows or on other sequences. A later row's inputs tell this row's bit,
    /// so such a layer would show a gain that no decoder can have.
    fn forward(&self, maps: &[Linear], input: Tensor<3>) -> Tensor<3>;
}
