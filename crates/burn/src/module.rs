//! The model as a burn `Module`. Its stock autodiff is the reference for both fused paths.

use burn::module::{Module, Param};
use burn::nn::Linear;
use burn::tensor::activation::{log_sigmoid, sigmoid, silu};
use burn::tensor::{Device, Gradients, Tensor, TensorData};
use mixtrain_runtime::layout::{LEAD_SCALE, Layout};

/// Some sequences of one length. Every tensor is `[sequences, rows, values]`.
pub struct Batch {
    /// The features.
    pub inputs: Tensor<3>,
    /// Each expert's lead over the reference.
    pub leads: Tensor<3>,
    /// The reference's logit times its sign.
    pub margin: Tensor<3>,
    /// +1 where the likelier bit came, -1 where the other did, and 0 past the end of a short sequence.
    pub side: Tensor<3>,
    /// What dropout multiplies the first layer's units by.
    pub mask: Tensor<3>,
}

/// The mixer. A linear one has only the gates' bias.
#[derive(Module, Debug)]
pub struct Mixer {
    /// The first and second layers.
    hidden: Vec<Linear>,
    output: Option<Param<Tensor<2>>>,
    bias: Param<Tensor<1>>,
}

fn values<const D: usize>(tensor: Tensor<D>) -> Vec<f32> {
    tensor.into_data().try_into_vec().expect("the model is f32")
}

impl Mixer {
    /// A model with these flat weights.
    pub fn new(layout: &Layout, weights: &[f32], device: &Device) -> Self {
        let data = |tensor: &mixtrain_runtime::layout::Tensor| {
            TensorData::new(
                tensor.indices.iter().map(|&index| weights[index]).collect::<Vec<f32>>(),
                tensor.shape.clone(),
            )
        };
        let matrix = |tensor| Param::from_tensor(Tensor::<2>::from_data(data(tensor), device));
        let vector = |tensor| Param::from_tensor(Tensor::<1>::from_data(data(tensor), device));
        let tensors = layout.tensors();
        let (bias, rest) = tensors.split_last().expect("every model has gates");
        let (layers, output) = rest.as_chunks();
        let hidden = layers.iter().map(|[weight, bias]| Linear { weight: matrix(weight), bias: Some(vector(bias)) });
        Self { hidden: hidden.collect(), output: output.first().map(matrix), bias: vector(bias) }
    }

    /// The weights, or their gradients, in the flat layout.
    pub fn flat(&self, layout: &Layout, gradients: Option<&Gradients>) -> Vec<f32> {
        fn pick<const D: usize>(param: &Param<Tensor<D>>, gradients: Option<&Gradients>) -> Vec<f32> {
            values(gradients.map_or(param.val(), |all| param.val().grad(all).expect("every weight is used")))
        }
        let hidden = self.hidden.iter().flat_map(|layer| {
            [pick(&layer.weight, gradients)].into_iter().chain(layer.bias.iter().map(|bias| pick(bias, gradients)))
        });
        let all =
            hidden.chain(self.output.iter().map(|weight| pick(weight, gradients))).chain([pick(&self.bias, gradients)]);
        let mut flat = vec![0.0; layout.flat_len()];
        layout
            .tensors()
            .iter()
            .flat_map(|tensor| &tensor.indices)
            .zip(all.flatten())
            .for_each(|(&index, value)| flat[index] = value);
        flat
    }

    fn gates(&self, batch: &Batch) -> Tensor<3> {
        let ([sequences, rows, _], bias) = (batch.inputs.dims(), self.bias.val().unsqueeze::<3>());
        let (Some(output), [first, second]) = (&self.output, &self.hidden[..]) else {
            return bias.repeat_dim(0, sequences).repeat_dim(1, rows);
        };
        let sums = second.forward(silu(first.forward(batch.inputs.clone())) * batch.mask.clone());
        let (width, all) = (output.dims()[0], sums.dims()[2]);
        let mut units = silu(sums.clone().narrow(2, all - width, width));
        if all > width {
            let (keep, update) = (sigmoid(sums.clone().narrow(2, 0, width)), sums.narrow(2, width, width));
            let mut cell = update.clone().narrow(1, 0, 1).zeros_like();
            let cells = (0..rows).map(|row| {
                let update = update.clone().narrow(1, row, 1);
                cell = update.clone() + keep.clone().narrow(1, row, 1) * (cell.clone() - update);
                cell.clone()
            });
            units = units * Tensor::cat(cells.collect(), 1);
        }
        units.matmul(output.val().unsqueeze()) + bias
    }

    /// The batch's summed loss in nats.
    pub fn loss(&self, batch: &Batch) -> Tensor<1> {
        let (gates, experts) = (self.gates(batch), batch.leads.dims()[2]);
        let mixed = (gates.clone().narrow(2, 0, experts) * batch.leads.clone()).sum_dim(2) * LEAD_SCALE;
        let margin = batch.margin.clone() + mixed + gates.narrow(2, experts, 1);
        -(log_sigmoid(margin * batch.side.clone()) * batch.side.clone().abs()).sum()
    }
}
