//! Online logistic mixing, and the SSE stage after it.

use mixtrain_runtime::vector::math::{clamp, sigmoid};

/// Logits stay within the trace's bound.
const LIMIT: f32 = 12.0;

/// A weight vector for each value of a context, trained by SGD.
pub struct Mixer<const N: usize> {
    weights: Vec<[f32; N]>,
    rate: f32,
}

impl<const N: usize> Mixer<N> {
    pub fn new(contexts: usize, weight: f32, rate: f32) -> Self {
        Self { weights: vec![[weight; N]; contexts], rate }
    }

    /// The logit that it gave `inputs` before learning from `bit`.
    pub fn mix_and_learn(&mut self, context: usize, inputs: &[f32; N], bit: bool) -> f32 {
        let weights = &mut self.weights[context];
        let logit = clamp(weights.iter().zip(inputs).map(|(weight, input)| weight * input).sum(), LIMIT);
        let step = self.rate * (f32::from(bit) - sigmoid(logit));
        weights.iter_mut().zip(inputs).for_each(|(weight, input)| *weight += step * input);
        logit
    }
}

const POINTS: usize = 2 * LIMIT as usize + 2;

/// Secondary estimation: for each partial byte, a learned shift of the logit at whole-number points.
pub struct Sse(Vec<[f32; POINTS]>);

impl Sse {
    pub fn new() -> Self {
        Self(vec![[0.0; POINTS]; 256])
    }

    /// The refined logit, from before it learns from `bit`.
    pub fn refine_and_learn(&mut self, partial: usize, logit: f32, bit: bool) -> f32 {
        let point = (logit + LIMIT) as usize;
        let share = (logit + LIMIT).fract();
        let shifts = &mut self.0[partial];
        let refined = logit + shifts[point] * (1.0 - share) + shifts[point + 1] * share;
        let step = 0.03 * (f32::from(bit) - sigmoid(refined));
        shifts[point] += step * (1.0 - share);
        shifts[point + 1] += step * share;
        refined
    }
}
