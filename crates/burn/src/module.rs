//! The model as a burn `Module`, built from its shape.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use burn::module::{Module, Param};
use burn::nn::Linear;
use burn::tensor::activation::log_sigmoid;
use burn::tensor::{Device, Gradients, Tensor, TensorData};
use mixtrain_runtime::spec::shape::{LEAD_SCALE, Tensor as Stored};
use mixtrain_runtime::spec::{Kind, Layer, Shape};
use mixtrain_support::{Error, Result, bail, ensure};

use crate::batch::Batch;
use crate::connection::panic_message;
use crate::kind::LayerKind;

/// What a model computes, and where its weights lie among the flat ones.
pub struct Architecture {
    pub shape: Shape,
    /// Each hidden layer's.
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
                Some(_) => {
                    bail!("the layer {layer} was stored with other maps than its kind has now")
                }
                None => bail!("this program has no kind of layer for {layer}"),
            }
        };
        let kinds = shape.layers.iter().enumerate().map(kind).collect::<Result<_>>()?;
        Ok(Self { shape: shape.clone(), kinds, tensors: shape.tensors() })
    }

    /// Values in the order of the stored tensors, laid out as the weights.
    pub fn places(&self) -> impl Iterator<Item = usize> {
        self.tensors.iter().flat_map(|tensor| &tensor.indices).copied()
    }
}

/// A layer's outputs. A panic in a user's kind is reported as that layer's, or it would be taken for the device's.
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
    /// The affine maps of all hidden layers.
    maps: Vec<Linear>,
    /// From the last hidden layer, if there is one, to the gates.
    output: Option<Param<Tensor<2>>>,
    bias: Param<Tensor<1>>,
    /// From all experts to the pools of a wide model.
    pools: Option<Linear>,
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
        let (layers, pools) = architecture
            .tensors
            .split_at(architecture.tensors.len() - if architecture.shape.pools > 0 { 2 } else { 0 });
        let pools =
            pools.first_chunk().map(|[weight, bias]| Linear { weight: matrix(weight), bias: Some(vector(bias)) });
        let (bias, rest) = layers.split_last().expect("every model has gates");
        let (maps, output) = rest.as_chunks();
        let maps = maps.iter().map(|[weight, bias]| Linear { weight: matrix(weight), bias: Some(vector(bias)) });
        Self { maps: maps.collect(), output: output.first().map(matrix), bias: vector(bias), pools }
    }

    /// Each row's logit of a 1.
    pub fn forward(&self, architecture: &Architecture, batch: &Batch) -> Result<Tensor<3>> {
        let mut values = batch.inputs.clone();
        let mut maps = &self.maps[..];
        let [sequences, rows, _] = batch.inputs.dims();
        let mut leads = batch.leads.clone();
        if let Some((map, pooled)) = self.pools.as_ref().zip(batch.pooled.clone()) {
            let shape = &architecture.shape;
            let pools = map.forward(pooled);
            values = Tensor::cat(vec![values.narrow(2, 0, shape.pools_at()), pools.clone()], 2);
            let constant = leads.clone().narrow(2, shape.gates() - 1, 1);
            leads = Tensor::cat(vec![leads.narrow(2, 0, shape.experts()), pools.mul_scalar(LEAD_SCALE), constant], 2);
        }
        for (at, (layer, kind)) in architecture.shape.layers.iter().zip(&architecture.kinds).enumerate() {
            let own;
            (own, maps) = maps.split_at(architecture.shape.matrices.iter().filter(|matrix| matrix.layer == at).count());
            values = forward_layer(layer, &**kind, own, values)?;
            let found = values.dims();
            let expected = [sequences, rows, layer.width];
            ensure!(found == expected, "the layer {layer} gave a tensor of {found:?}, not of {expected:?}");
            if let (0, Some(mask)) = (at, &batch.mask) {
                values = values * mask.clone();
            }
        }
        let gates = match &self.output {
            Some(weight) => Linear { weight: weight.clone(), bias: Some(self.bias.clone()) }.forward(values),
            None => self.bias.val().unsqueeze(),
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
        let output = [self.output.as_ref().map(|weight| of(weight, gradients)), Some(of(&self.bias, gradients))];
        Tensor::cat(
            self.maps
                .iter()
                .flat_map(of_map)
                .chain(output)
                .chain(self.pools.iter().flat_map(of_map))
                .flatten()
                .collect(),
            0,
        )
    }
}
