//! A model's weights and their gradient on the device.

use mixtrain_runtime::spec::Shape;
use mixtrain_support::Result;

use crate::device::{Buffer, Device, launch, threads};
use crate::geometry::THREADS;
use crate::kernels::{self, buffers};

pub struct Model {
    /// The length of the weights.
    pub flat: usize,
    pub table: Buffer,
    pub weights: Buffer,
    /// Whether `halves` holds the weights in f16. Whatever changes the weights must update `halves` too.
    pub is_rounded: bool,
    pub halves: Buffer,
    pub gradient: Buffer,
    /// The gradient's sum of squares, in parts.
    pub squares: Buffer,
}

impl Model {
    pub fn new(device: &Device, shape: &Shape, weights: &[f32], is_rounded: bool) -> Result<Self> {
        let model = Self {
            flat: weights.len(),
            table: device.upload(&kernels::table(shape))?,
            weights: device.upload(weights)?,
            is_rounded,
            halves: device.empty(if is_rounded { weights.len() / 2 } else { 0 })?,
            gradient: device.zeros(weights.len())?,
            squares: device.zeros(THREADS)?,
        };
        model.round(device);
        Ok(model)
    }

    /// The weights in the precision of the products.
    pub fn operands(&self) -> &Buffer {
        if self.is_rounded { &self.halves } else { &self.weights }
    }

    /// Brings `halves` up to date. The device rounds, as it does in a step, so that a resumed run gets the same bits.
    pub fn round(&self, device: &Device) {
        if self.is_rounded {
            launch!(device, buffers::round, threads(self.flat / 4), [self.weights, self.halves], [], self.flat / 4);
        }
    }
}
