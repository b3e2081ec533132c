//! How weights are stored in each precision.
//!
//! An int8 layer has an f16 scale for each output, and f16 biases.

use std::fmt;

use half::f16;
use safetensors::Dtype;
use serde::{Deserialize, Serialize};

use super::container::{Container, Stored};
use crate::error::Error;
use crate::spec::shape::Tensor;
use crate::vector::math::round_i8;

/// The type of the stored weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    /// As trained.
    F32,
    /// Two bytes a weight.
    F16,
    /// One byte a weight.
    Int8,
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// The name of the scales of an int8 weight tensor.
pub fn scale_name(weight: &Tensor) -> String {
    weight.name.replace(".weight", ".scale")
}

fn halves(values: &[f32], shape: &[usize]) -> Stored {
    let bytes = values.iter().flat_map(|&value| f16::from_f32(value).to_le_bytes()).collect();
    Stored { dtype: Dtype::F16, shape: shape.to_vec(), bytes }
}

fn widen(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().map(|&pair| f16::from_le_bytes(pair).to_f32()).collect()
}

impl Precision {
    /// Rounds a tensor's values, and adds them to `file`.
    pub(crate) fn store(self, tensor: &Tensor, values: &[f32], file: &mut Container) {
        let shape = tensor.shape.clone();
        let stored = match (self, &tensor.shape[..]) {
            (Self::F32, _) => Stored {
                dtype: Dtype::F32,
                shape,
                bytes: values.iter().flat_map(|value| value.to_le_bytes()).collect(),
            },
            (Self::Int8, &[_, outputs]) => {
                let largest = |output: usize| {
                    values[output..].iter().step_by(outputs).fold(0.0, |most, value| value.abs().max(most))
                };
                let scales: Vec<f32> = (0..outputs).map(|output| (largest(output) / 127.0).max(1e-7)).collect();
                let scales = halves(&scales, &[outputs]);
                let counts = values
                    .iter()
                    .zip(widen(&scales.bytes).into_iter().cycle())
                    .map(|(value, scale)| round_i8(value / scale) as u8);
                let bytes = counts.collect();
                file.tensors.insert(scale_name(tensor), scales);
                Stored { dtype: Dtype::I8, shape, bytes }
            }
            _ => halves(values, &shape),
        };
        file.tensors.insert(tensor.name.clone(), stored);
    }

    /// A tensor's values from `file`.
    pub(crate) fn load(self, tensor: &Tensor, file: &Container) -> Result<Vec<f32>, Error> {
        let bytes = |dtype: Dtype| file.tensor(&tensor.name, dtype, &tensor.shape);
        Ok(match (self, &tensor.shape[..]) {
            (Self::F32, _) => bytes(Dtype::F32)?.as_chunks().0.iter().map(|&word| f32::from_le_bytes(word)).collect(),
            (Self::Int8, &[_, outputs]) => {
                let scales = widen(file.tensor(&scale_name(tensor), Dtype::F16, &[outputs])?);
                bytes(Dtype::I8)?
                    .iter()
                    .zip(scales.iter().cycle())
                    .map(|(&count, scale)| f32::from(count as i8) * scale)
                    .collect()
            }
            _ => widen(bytes(Dtype::F16)?),
        })
    }
}
