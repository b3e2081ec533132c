//! How weights are stored in each precision.
//!
//! An int8 layer has an f16 scale for each output, and f16 biases. Levels of under eight bits are stored end to end,
//! from the lowest bit of each byte up.

use std::fmt;

use half::f16;
use mixtrain_support::Result;
use safetensors::Dtype;
use serde::{Deserialize, Serialize};

use super::container::{Container, Stored};
use crate::spec::WeightBits;
use crate::spec::shape::Tensor;

/// The type of the stored weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    F32,
    F16,
    /// Integers of one byte, or of as few bits as the spec has.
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

pub(super) fn widen(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().map(|&pair| f16::from_le_bytes(pair).to_f32()).collect()
}

fn store_levels(bits: WeightBits, levels: &[i8], shape: Vec<usize>) -> Stored {
    if bits == WeightBits::EIGHT {
        return Stored { dtype: Dtype::I8, shape, bytes: bytemuck::cast_slice(levels).to_vec() };
    }
    let width = bits.get() as usize;
    let mut bytes = vec![0; (levels.len() * width).div_ceil(8)];
    for at in 0..levels.len() * width {
        bytes[at / 8] |= (levels[at / width] as u8 >> (at % width) & 1) << (at % 8);
    }
    Stored { dtype: Dtype::U8, shape: vec![bytes.len()], bytes }
}

/// The levels of an int8 weight tensor.
pub(super) fn load_levels(bits: WeightBits, tensor: &Tensor, file: &Container) -> Result<Vec<i8>> {
    if bits == WeightBits::EIGHT {
        return Ok(bytemuck::cast_slice(file.tensor(&tensor.name, Dtype::I8, &tensor.shape)?).to_vec());
    }
    let width = bits.get() as usize;
    let bytes = file.tensor(&tensor.name, Dtype::U8, &[(tensor.indices.len() * width).div_ceil(8)])?;
    let level = |start: usize| {
        let pair = u16::from_le_bytes([bytes[start / 8], bytes.get(start / 8 + 1).copied().unwrap_or(0)]);
        ((pair >> (start % 8) << (8 - width)) as i8) >> (8 - width)
    };
    Ok((0..tensor.indices.len()).map(|at| level(at * width)).collect())
}

impl Precision {
    /// Rounds a tensor's values, and adds them to `file`. In int8, a weight has so many `bits`.
    pub(crate) fn store(self, bits: WeightBits, tensor: &Tensor, values: &[f32], file: &mut Container) {
        let shape = tensor.shape.clone();
        let stored = match (self, &tensor.shape[..]) {
            (Self::F32, _) => Stored {
                dtype: Dtype::F32,
                shape,
                bytes: values.iter().flat_map(|value| value.to_le_bytes()).collect(),
            },
            (Self::Int8, &[_, outputs]) => {
                let scales = bits.scales(values, outputs);
                file.tensors.insert(scale_name(tensor), halves(&scales, &[outputs]));
                store_levels(bits, &bits.levels(values, &scales), shape)
            }
            _ => halves(values, &shape),
        };
        file.tensors.insert(tensor.name.clone(), stored);
    }

    /// A tensor's values from `file`.
    pub(crate) fn load(self, bits: WeightBits, tensor: &Tensor, file: &Container) -> Result<Vec<f32>> {
        let bytes = |dtype: Dtype| file.tensor(&tensor.name, dtype, &tensor.shape);
        Ok(match (self, &tensor.shape[..]) {
            (Self::F32, _) => bytes(Dtype::F32)?.as_chunks().0.iter().map(|&word| f32::from_le_bytes(word)).collect(),
            (Self::Int8, &[_, outputs]) => {
                let scales = widen(file.tensor(&scale_name(tensor), Dtype::F16, &[outputs])?);
                let levels = load_levels(bits, tensor, file)?;
                levels.iter().zip(scales.iter().cycle()).map(|(&level, scale)| f32::from(level) * scale).collect()
            }
            _ => widen(bytes(Dtype::F16)?),
        })
    }
}
