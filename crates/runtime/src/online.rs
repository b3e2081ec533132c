//! Linear mixers that start from zero and learn along the stream. `header/online.h` is the C twin.
//!
//! A model may have them in three places: before the network, after it, and as the backup that it falls back
//! on. None is ever reset within a stream. All read whole numbers from -127 to 127, in units of about 0.1 of a logit,
//! and learn by normalised SGD: a step is divided by the inputs' squared length, so that one rate serves weak and
//! confident experts alike.

mod after;
mod before;
mod selected;

pub(crate) use self::after::After;
pub use self::before::Before;
pub(crate) use self::selected::Schedule;
use crate::inputs::experts::QuantisedColumns;
use crate::lanes;
use crate::vector::buffer::Buffer;
use crate::vector::lanes::{LANES, dot, stop_loop_vectoriser, store};
use crate::vector::math::sigmoid;

/// A row whose error is below this teaches next to nothing, so a mixer saves the time of its step.
const LEAST_ERROR: f32 = 1.0 / 16384.0;
/// This is added to the squared length for each input, to bound the step when all are near zero. It is about the
/// square of a logit of 1 when quantised.
const SQUARE_FLOOR: f32 = 128.0;

/// The bit, less the probability that a logit gives a 1.
#[inline(always)]
fn error(logit: f32, bit: bool) -> f32 {
    f32::from(bit) - sigmoid(logit)
}

/// Adds `factor` times `values` to `sums`.
#[inline(always)]
fn add_scaled(sums: &mut [f32], factor: f32, values: &[f32]) {
    for (sums, &values) in sums.as_chunks_mut::<LANES>().0.iter_mut().zip(values.as_chunks::<LANES>().0) {
        let old = *sums;
        *sums = lanes!(|i| old[i] + factor * values[i]);
        stop_loop_vectoriser();
    }
}

/// One row's inputs to some mixers.
struct Inputs {
    values: Buffer,
    length_floor: f32,
}

impl Inputs {
    fn new(count: usize) -> Self {
        Self { values: Buffer::zeros(count), length_floor: SQUARE_FLOOR * count as f32 }
    }

    /// The multiple of the inputs that a step adds to the weights, unless the error is too small to learn from.
    #[inline(always)]
    fn step(&self, rate: f32, error: f32) -> Option<f32> {
        if error.abs() < LEAST_ERROR {
            return None;
        }
        Some(rate * error / (dot(&self.values, &self.values) + self.length_floor))
    }
}

/// A mixer with no selector: one weight for each expert.
pub(crate) struct PlainMixer {
    inputs: Inputs,
    weights: Buffer,
}

impl PlainMixer {
    pub fn new(experts: usize) -> Self {
        Self { inputs: Inputs::new(experts), weights: Buffer::zeros(experts) }
    }

    /// Forgets what was learnt, for a new stream.
    pub fn restart(&mut self) {
        self.weights.fill(0.0);
    }

    /// The weighted sum of a row's experts.
    #[inline(always)]
    pub fn sum(&mut self, experts: &QuantisedColumns) -> f32 {
        for (quantised, at) in experts.vectors() {
            store(&mut self.inputs.values, at, quantised);
        }
        dot(&self.weights, &self.inputs.values)
    }

    /// Takes a step on the last row. `error` is the bit, less the probability that it was given.
    #[inline(always)]
    pub fn learn(&mut self, rate: f32, error: f32) {
        if let Some(step) = self.inputs.step(rate, error) {
            add_scaled(&mut self.weights, step, &self.inputs.values);
        }
    }
}
