//! The model as a burn `Module`, built from its shape.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use burn::module::{Module, Param};
use burn::nn::Linear;
use burn::tensor::activation::log_sigmoid;
use burn::tensor::{Device, Gradients, Tensor, TensorData};
use mixtrain_gpu::connection::panic_message;
use mixtrain_runtime::spec::shape::{LEAD_SCALE, Tensor as Stored};
use mixtrain_runtime::spec::{Kind, Layer, Shape};
use mixtrain_support::{Error, Result, bail, ensure};

use crate::batch::Batch;
use crate::front;
use crate::kind::LayerKind;

/// What a model computes, and where its weights lie among the flat ones.
pub struct Architecture {
    pub shape: Shape,
    /// The kind of each hidden layer.
    kinds: Vec<Arc<dyn LayerKind>>,
    tensors: Vec<Stored>,
}

impl Architecture {
    /// Finds each layer's kind among `known`.
    pub fn new(shape: &Shape, known: &[Arc<dyn LayerKind>]) -> Result<Self> {
        let mut inputs = shape.inputs();
        let kind = |(at, layer): (usize, &Layer)| {
            let own = shape.matrices.iter().filter(|matrix| matrix.layer == at);
            let maps: Vec<[usize; 2]> = own.map(|matrix| [matrix.inputs, matrix.parts * matrix.units]).collect();
            let inputs = std::mem::replace(&mut inputs, layer.width);
            match known.iter().find(|kind| kind.name() == layer.kind.name()) {
                Some(kind) if kind.maps(inputs, layer.width) == maps => Ok(Arc::clone(kind)),
                Some(_) => bail!("the layer {layer} was stored with other maps than its kind has now"),
                None => bail!("this program has no kind of layer for {layer}"),
            }
        };
        let kinds = shape.layers.iter().enumerate().map(kind).collect::<Result<_>>()?;
        Ok(Self { shape: shape.clone(), kinds, tensors: shape.tensors() })
    }

    /// The index among the flat weights of each value of the stored tensors, in order.
    pub fn places(&self) -> impl Iterator<Item = usize> {
        self.tensors.iter().flat_map(|tensor| &tensor.indices).copied()
    }
}

/// A layer's outputs. A panic in a user's kind is reported as that layer's fault, or it would look like a failure of
/// the device.
fn forward_layer(layer: &Layer, kind: &dyn LayerKind, maps: &[Linear], input: Tensor<3>) -> Result<Tensor<3>> {
    if !matches!(layer.kind, Kind::Foreign { .. }) {
        return Ok(kind.forward(maps, input));
    }
    catch_unwind(AssertUnwindSafe(|| kind.forward(maps, input)))
        .map_err(|panic| Error::Invalid(format!("the code of the layer {layer} panicked: {}", panic_message(&*panic))))
}

/// The weights of a mixer.
#[derive(Module, Debug)]
pub struct Mixer {
    /// The affine map of each of the shape's matrices.
    maps: Vec<Linear>,
    /// A model without a hidden layer has these in place of any map.
    constant_gates: Option<Param<Tensor<1>>>,
}

impl Mixer {
    /// A model with these flat weights.
    pub fn new(architecture: &Architecture, weights: &[f32], device: &Device) -> Self {
        let data = |tensor: &Stored| {
            let values: Vec<f32> = tensor.indices.iter().map(|&index| weights[index]).collect();
            TensorData::new(values, tensor.shape.clone())
        };
        let matrix = |tensor| Param::from_tensor(Tensor::<2>::from_data(data(tensor), device));
        let vector = |tensor| Param::from_tensor(Tensor::<1>::from_data(data(tensor), device));
        let (maps, lone_bias) = architecture.tensors.as_chunks();
        let maps = maps.iter().map(|[weight, bias]| Linear { weight: matrix(weight), bias: Some(vector(bias)) });
        Self { maps: maps.collect(), constant_gates: lone_bias.first().map(vector) }
    }

    /// Each row's logit of a 1.
    pub fn forward(&self, architecture: &Architecture, batch: &Batch) -> Result<Tensor<3>> {
        let mut values = batch.inputs.clone();
        let shape = &architecture.shape;
        let maps_before =
            |layer: usize| shape.matrices[..self.maps.len()].partition_point(|matrix| matrix.layer < layer);
        let maps_of = |layer: usize| &self.maps[maps_before(layer)..maps_before(layer + 1)];
        let [sequences, rows, _] = batch.inputs.dims();
        let mut leads = batch.leads.clone();
        if let Some(outputs) = front::forward(shape.front.kind, maps_of(shape.layers.len() + 1), batch) {
            values = Tensor::cat(vec![values.narrow(2, 0, shape.front_at()), outputs.clone()], 2);
            let constant = leads.clone().narrow(2, shape.gates() - 1, 1);
            leads = Tensor::cat(vec![leads.narrow(2, 0, shape.experts()), outputs.mul_scalar(LEAD_SCALE), constant], 2);
        }
        for (at, (layer, kind)) in shape.layers.iter().zip(&architecture.kinds).enumerate() {
            values = forward_layer(layer, &**kind, maps_of(at), values)?;
            let found = values.dims();
            let expected = [sequences, rows, layer.width];
            ensure!(found == expected, "the layer {layer} gave a tensor of {found:?}, not of {expected:?}");
            if let (0, Some(mask)) = (at, &batch.mask) {
                values = values * mask.clone();
            }
        }
        let gates = match &self.constant_gates {
            Some(gates) => gates.val().unsqueeze(),
            None => maps_of(shape.layers.len())[0].forward(values),
        };
        Ok((batch.margin.clone() + (leads * gates).sum_dim(2)) * batch.sign.clone())
    }

    /// The batch's summed loss in nats.
    pub fn loss(&self, architecture: &Architecture, batch: &Batch) -> Result<Tensor<1>> {
        Ok(-(log_sigmoid(self.forward(architecture, batch)? * batch.bit.clone()) * batch.bit.clone().abs()).sum())
    }

    /// The gradient of every weight, in the order of [`Architecture::places`].
    pub fn gradient(&self, gradients: &Gradients) -> Tensor<1> {
        fn of<const D: usize>(param: &Param<Tensor<D>>, gradients: &Gradients) -> Tensor<1> {
            // A kind need not use all its maps.
            let gradient = param.val().grad(gradients).unwrap_or_else(|| param.val().inner().zeros_like());
            gradient.reshape([param.val().dims().iter().product::<usize>()])
        }
        let of_map =
            |map: &Linear| [Some(of(&map.weight, gradients)), map.bias.as_ref().map(|bias| of(bias, gradients))];
        let constant_gates = self.constant_gates.iter().map(|gates| of(gates, gradients));
        Tensor::cat(self.maps.iter().flat_map(of_map).flatten().chain(constant_gates).collect(), 0)
    }
}
