//! A model's weights and their gradient on the device.

use mixtrain_runtime::spec::Shape;
use mixtrain_train::{Error, Result};

use super::kernels::layers::Native;
use super::kernels::{THREADS, inputs};
use super::link::{Buffer, Link};

/// The kind of each hidden layer.
pub fn kinds(shape: &Shape) -> Result<Vec<Native>> {
    let lack = |layer| Error::Other(format!("the GPU has no kernels for the layer {layer}; use --engine burn"));
    shape.layers.iter().map(|layer| Native::new(&layer.kind).ok_or_else(|| lack(layer))).collect()
}

pub struct Model {
    /// The length of the weights.
    pub flat: usize,
    pub table: Buffer,
    pub weights: Buffer,
    pub gradient: Buffer,
    /// The gradient's sum of squares, in parts.
    pub squares: Buffer,
}

impl Model {
    pub fn new(link: &Link, shape: &Shape, weights: &[f32]) -> Result<Self> {
        Ok(Self {
            flat: weights.len(),
            table: link.upload(&inputs::table(shape))?,
            weights: link.upload(weights)?,
            gradient: link.zeros(weights.len())?,
            squares: link.zeros(THREADS)?,
        })
    }
}
