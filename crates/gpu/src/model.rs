//! A model's weights and their gradient on the device.

use mixtrain_runtime::spec::{Shape, WeightBits};
use mixtrain_support::Result;

use crate::device::{Buffer, Device, groups, launch_for, threads};
use crate::geometry::{QUARTERS, THREADS};
use crate::kernels::rounding::{self, STRIP_WORDS};
use crate::kernels::{self, buffers};

pub struct Model {
    /// The length of the weights.
    pub flat: usize,
    pub table: Buffer,
    pub weights: Buffer,
    /// The weights that the products read, in f16 if `is_half`. Whatever changes the weights must update these too.
    pub operands: Buffer,
    pub is_half: bool,
    pub gradient: Buffer,
    /// The gradient's sum of squares, in parts.
    pub squares: Buffer,
    /// The rounding kernel's table.
    strips: Buffer,
}

/// An entry for each 16 columns of each matrix.
fn strips(shape: &Shape) -> Vec<[u32; STRIP_WORDS]> {
    let mut strips = Vec::new();
    for matrix in &shape.matrices {
        let stride = matrix.cols / 4;
        for first in (0..stride).step_by(QUARTERS) {
            strips.push([matrix.offset / 4 + first, stride, matrix.inputs, matrix.bias_row].map(|word| word as u32));
        }
    }
    strips
}

impl Model {
    pub fn new(device: &Device, shape: &Shape, weights: &[f32], is_half: bool) -> Result<Self> {
        let model = Self {
            flat: weights.len(),
            table: device.upload(&kernels::table(shape))?,
            weights: device.upload(weights)?,
            operands: device.empty(if is_half { weights.len() / 2 } else { weights.len() })?,
            is_half,
            gradient: device.zeros(weights.len())?,
            squares: device.zeros(THREADS)?,
            strips: device.upload(strips(shape).as_flattened())?,
        };
        model.convert(device);
        Ok(model)
    }

    /// Makes the operands a copy of the weights. The device converts, as in a step, so that a resumed run gets the same bits.
    pub fn convert(&self, device: &Device) {
        let fours = self.flat / 4;
        launch_for!(self, device, buffers::convert, threads(fours), [self.weights, self.operands], [], fours);
    }

    /// Makes the operands the weights as a model file would store them in `bits`.
    pub fn round(&self, device: &Device, bits: WeightBits) {
        let size = groups(self.strips.words() / STRIP_WORDS);
        let most = f32::from(bits.highest_level());
        let normal = bits.best_normal_scale().unwrap_or(0.0);
        launch_for!(self, device, rounding::round, size, [self.weights, self.strips, self.operands], [], most, normal);
    }
}
