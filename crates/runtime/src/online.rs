//! A linear mixer that learns along the stream, and stores no weights. `header/online.h` is the C twin.
//!
//! Its logit is the reference plus a weighted sum of all experts' quantised logits. The weights start at zero, and are
//! never reset within a stream. They learn by normalised SGD: each step is divided by the inputs' squared length, so
//! that one rate serves weak and confident experts alike.

use mixtrain_support::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::inputs::experts::{Estimate, Experts};
use crate::lanes;
use crate::probability::{Probability, ProbabilityBits};
use crate::vector::buffer::Buffer;
use crate::vector::lanes::{LANES, dot, load, stop_loop_vectoriser, store};

/// A row whose error is below this teaches next to nothing, so the mixer saves the time of its step.
const LEAST_ERROR: f32 = 1.0 / 16384.0;
/// This is added to the squared length for each expert, to bound the step when all are near zero. It is about the
/// square of a logit of 1 when quantised.
const SQUARE_FLOOR: f32 = 128.0;

/// What a spec says of its online mixer.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OnlineSpec {
    /// A step moves the row's own logit by up to this times the error.
    pub rate: f32,
}

impl OnlineSpec {
    /// More experts spread a step over more directions, so they take a higher rate. For cmix's 24 and 590 experts, this
    /// is near the best on text and on executables.
    pub fn for_experts(experts: usize) -> Self {
        Self { rate: (8.0 * (experts as f32).sqrt()).round() / 1000.0 }
    }

    /// Within these limits no weight overflows, and no value is subnormal.
    pub(crate) fn check(&self) -> Result<()> {
        ensure!((1e-4..=1.0).contains(&self.rate), "its online mixer's rate is out of bounds");
        Ok(())
    }
}

/// The state of one stream: two floats for each expert.
pub(crate) struct OnlineMixer {
    rate: f32,
    bits: ProbabilityBits,
    length_floor: f32,
    weights: Buffer,
    inputs: Buffer,
}

impl OnlineMixer {
    pub fn new(spec: OnlineSpec, experts: usize, bits: ProbabilityBits) -> Self {
        let length_floor = SQUARE_FLOOR * experts as f32;
        Self { rate: spec.rate, bits, length_floor, weights: Buffer::zeros(experts), inputs: Buffer::zeros(experts) }
    }

    /// Forgets what was learnt, for a new stream.
    pub fn restart(&mut self) {
        self.weights.fill(0.0);
    }

    /// The probability for the row that `experts` last read.
    #[inline(always)]
    pub fn predict(&mut self, experts: &Experts) -> Probability {
        for (quantised, at) in experts.all().vectors() {
            store(&mut self.inputs, at, quantised);
        }
        let Estimate { sign, margin } = experts.estimate;
        Probability::of_logit(sign * margin + dot(&self.weights, &self.inputs), self.bits)
    }

    /// Takes a step on the last row, for which it gave `predicted`.
    #[inline(always)]
    pub fn learn(&mut self, predicted: Probability, bit: bool) {
        let error = predicted.share_of(!bit) as f32 / 4_294_967_296.0;
        if error < LEAST_ERROR {
            return;
        }
        let size = self.rate * error / (dot(&self.inputs, &self.inputs) + self.length_floor);
        let step = if bit { size } else { -size };
        for at in (0..self.weights.len()).step_by(LANES) {
            let weights = load(&self.weights, at);
            let inputs = load(&self.inputs, at);
            store(&mut self.weights, at, lanes!(|i| weights[i] + step * inputs[i]));
            stop_loop_vectoriser();
        }
    }
}
