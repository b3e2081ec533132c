//! A model's weights and their gradient on the device.

use mixtrain_runtime::spec::Shape;
use mixtrain_train::{Error, Result};

use super::kernels::layers::Native;
use super::kernels::{THREADS, buffers, inputs};
use super::link::{Buffer, Link, launch, threads};
use super::pass::Products;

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
    /// Whether `halves` holds the weights in f16. Whatever moves the weights keeps those up.
    pub is_rounded: bool,
    pub halves: Buffer,
    pub gradient: Buffer,
    /// The gradient's sum of squares, in parts.
    pub squares: Buffer,
}

impl Model {
    pub fn new(link: &Link, shape: &Shape, weights: &[f32], products: Products) -> Result<Self> {
        let is_rounded = products == Products::F16;
        let model = Self {
            flat: weights.len(),
            table: link.upload(&inputs::table(shape))?,
            weights: link.upload(weights)?,
            is_rounded,
            halves: link.empty(if is_rounded { weights.len() / 2 } else { 0 })?,
            gradient: link.zeros(weights.len())?,
            squares: link.zeros(THREADS)?,
        };
        model.round(link);
        Ok(model)
    }

    /// Brings `halves` up to date. The device rounds, as it does in a step, so that a resumed run gets the same bits.
    pub fn round(&self, link: &Link) {
        if self.is_rounded {
            launch!(link, buffers::round, threads(self.flat / 4), [self.weights, self.halves], [], self.flat / 4);
        }
    }
}
