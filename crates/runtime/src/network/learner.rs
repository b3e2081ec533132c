//! Learning in the compressor. `header/learner.h` is the C twin, and both fix a stored model's bits for ever.
//!
//! After each window of rows, the gradient of their loss goes back through the layers and the window's
//! part of the recurrence, and RMSprop makes one step. Every step also pulls the weights a little towards
//! the stored ones, which bounds how far they stray and undoes what odd data did.
//!
//! The rate follows its own gradient. `trace` sums the recent steps. While new gradients agree with it,
//! longer steps would have paid, and the rate rises. Once the steps are noise they disagree, and it falls.
//!
//! Every factor has been through [`clamp_finite`], so no value is subnormal and flush-to-zero changes nothing.

use super::product::add_product;
use super::stage::Stage;
use crate::lanes;
use crate::spec::shape::Matrix;
use crate::spec::{Adapt, Shape};
use crate::vector::buffer::Buffer;
use crate::vector::lanes::{LANES, load, stop_loop_vectoriser, store, sum};
use crate::vector::math::{clamp, clamp_finite, exp, flush_subnormal, rough_inverse_root};

/// In steps: the memory of the second moment, the memory of the agreement's mean size, and the rate's warm-up.
const SECOND_STEPS: f32 = 1024.0;
const AGREEMENT_STEPS: f32 = 256.0;
const WARMUP_STEPS: f32 = 32.0;
/// Added to a squared gradient. It keeps rows that cost nothing from moving the weights.
const FLOOR: f32 = 1e-6;
const TRACE_DECAY: f32 = 0.998;
/// Each step decays the weights towards the stored ones by this share of the difference.
const PULL: f32 = 2e-4;
/// How far an agreement of the mean size moves the log of the rate, and the bound on that log's total change.
const LOG_GAIN_STEP: f32 = 0.01;
const LOG_GAIN_LIMIT: f32 = 3.0;

pub struct Learner {
    rate: f32,
    learns: Vec<bool>,
    /// For each row of the window, whether it starts a sequence.
    pub starts: Vec<bool>,
    /// The stored weights, RMSprop's second moment and a decaying sum of the steps, each laid out as the weights.
    anchor: Buffer,
    second: Buffer,
    trace: Buffer,
    transposed: Buffer,
    scratch: Buffer,
    steps: f32,
    /// The log of the factor on the rate, and the mean absolute agreement: the dot product of a gradient and `trace`.
    log_gain: f32,
    mean_agreement: f32,
}

impl Learner {
    pub fn new(adapt: &Adapt, shape: &Shape) -> Self {
        let zeros = Buffer::zeros(shape.flat_len());
        Self {
            rate: adapt.rate as f32,
            learns: adapt.learners(shape.layers.len()),
            starts: vec![false; adapt.every_rows],
            anchor: zeros.clone(),
            second: zeros.clone(),
            trace: zeros.clone(),
            transposed: zeros,
            scratch: Buffer::zeros(shape.matrices.iter().map(|matrix| matrix.cols).max().unwrap_or(0)),
            steps: 0.0,
            log_gain: 0.0,
            mean_agreement: 0.0,
        }
    }

    /// Restores the weights that [`Self::restart`] was given, if any step has changed them.
    pub fn undo(&self, weights: &mut [f32]) {
        if self.steps > 0.0 {
            weights.copy_from_slice(&self.anchor);
        }
    }

    /// Starts afresh from stored weights.
    pub fn restart(&mut self, weights: &mut [f32]) {
        weights.iter_mut().for_each(|weight| *weight = clamp_finite(*weight));
        self.anchor.copy_from_slice(weights);
        self.second.fill(0.0);
        self.trace.fill(0.0);
        [self.steps, self.log_gain, self.mean_agreement] = [0.0; 3];
    }

    /// Turns the sums of `below` into their gradient, from that of the sums of `above`.
    #[inline(always)]
    fn backward(&mut self, below: &mut Stage, above: &Stage, weights: &[f32]) {
        let Matrix { bias_row: hidden, cols, .. } = above.matrix;
        let window = self.starts.len();
        for (input, row) in weights[above.matrix.span()].chunks_exact(cols).take(hidden).enumerate() {
            row.iter().enumerate().for_each(|(col, &weight)| self.transposed[col * hidden + input] = weight);
        }
        let out_gradient = &mut self.scratch[..hidden];
        for row in (0..window).rev() {
            out_gradient.fill(0.0);
            add_product(above.sums[row * cols..][..cols].iter().copied(), &self.transposed, out_gradient);
            out_gradient.iter_mut().for_each(|value| *value = clamp_finite(*value));
            below.backward(row, row + 1 < window && !self.starts[row + 1], out_gradient);
        }
    }

    /// Updates one layer's weights, and returns the dot product of its gradient and its trace.
    #[inline(always)]
    fn descend(&mut self, stage: &Stage, weights: &mut [f32], rate: f32) -> f32 {
        let Matrix { offset, inputs, bias_row, cols, .. } = stage.matrix;
        let share = 1.0 / self.steps;
        let mut agreement = [0.0; LANES];
        let gradient = &mut self.scratch[..cols];
        for row in (0..inputs).chain([bias_row]) {
            gradient.fill(0.0);
            if row == bias_row {
                add_product(std::iter::repeat(1.0), &stage.sums, gradient);
            } else {
                let factors = stage.inputs.chunks_exact(stage.input_stride).map(|inputs| inputs[row]);
                add_product(factors, &stage.sums, gradient);
            }
            for col in (0..cols).step_by(LANES) {
                let at = offset + row * cols + col;
                let slope = load(gradient, col);
                let slope = lanes!(|i| clamp_finite(slope[i]));
                let second = load(&self.second, at);
                let trace = load(&self.trace, at);
                let weight = load(weights, at);
                let anchor = load(&self.anchor, at);
                let second = lanes!(|i| second[i] + share * (slope[i] * slope[i] + FLOOR - second[i]));
                let step = lanes!(|i| slope[i] * rough_inverse_root(second[i]));
                let change = lanes!(|i| rate * step[i] + PULL * (weight[i] - anchor[i]));
                agreement = lanes!(|i| agreement[i] + slope[i] * trace[i]);
                store(&mut self.second, at, second);
                store(&mut self.trace, at, lanes!(|i| flush_subnormal(TRACE_DECAY * trace[i] + step[i])));
                store(weights, at, lanes!(|i| clamp_finite(weight[i] - change[i])));
                stop_loop_vectoriser();
            }
        }
        sum(agreement)
    }

    /// Learns from a full window, whose output sums hold their gradient.
    #[inline(always)]
    pub fn step(&mut self, stages: &mut [Stage], weights: &mut [f32]) {
        let lowest = self.learns.iter().position(|&learns| learns).unwrap_or(stages.len());
        self.steps = SECOND_STEPS.min(self.steps + 1.0);
        let rate = self.rate * exp(self.log_gain) * (self.steps / WARMUP_STEPS).min(1.0);
        let mut agreement = 0.0;
        for layer in (lowest..stages.len()).rev() {
            let (below, above) = stages.split_at_mut(layer);
            if layer > lowest {
                self.backward(&mut below[layer - 1], &above[0], weights);
            }
            if self.learns[layer] {
                agreement += self.descend(&above[0], weights, rate);
            }
        }
        let agreement = flush_subnormal(agreement);
        self.mean_agreement += (agreement.abs() + 1e-9 - self.mean_agreement) / AGREEMENT_STEPS.min(self.steps);
        let change = LOG_GAIN_STEP * clamp(agreement / self.mean_agreement, 8.0);
        self.log_gain = clamp(self.log_gain + change, LOG_GAIN_LIMIT);
    }
}
