//! Learning in the compressor. `header/learner.h` is the C twin.

use super::product::add_product;
use super::stage::Stage;
use crate::lanes;
use crate::spec::shape::Matrix;
use crate::spec::{Adapt, Shape};
use crate::vector::buffer::Buffer;
use crate::vector::lanes::{LANES, load, one_vector_a_turn, store, sum};
use crate::vector::math::{clamp, exp, rough_inverse_root, settle, tame};

fn knob(name: &str, default: f32) -> f32 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

#[derive(Clone, Copy, Default)]
struct Pace {
    level: f32,
    size: f32,
    drift_size: f32,
    drift: f32,
}

pub struct Learner {
    rate: f32,
    learns: Vec<bool>,
    /// For each row of the window, whether it starts a sequence.
    pub starts: Vec<bool>,
    anchor: Buffer,
    second: Buffer,
    trace: Buffer,
    transposed: Buffer,
    scratch: Buffer,
    steps: f32,
    paces: Vec<Pace>,
    k: [f32; 12],
}

impl Learner {
    pub fn new(adapt: &Adapt, shape: &Shape) -> Self {
        let zeros = Buffer::zeros(shape.flat_len());
        let widest = shape.matrices.iter().map(|matrix| matrix.rows.max(matrix.cols)).max().unwrap_or(0);
        Self {
            rate: adapt.rate as f32,
            learns: adapt.learners(shape.layers.len()),
            starts: vec![false; adapt.every_rows],
            anchor: zeros.clone(),
            second: zeros.clone(),
            trace: zeros.clone(),
            transposed: zeros,
            scratch: Buffer::zeros(widest),
            steps: 0.0,
            paces: vec![Pace::default(); shape.matrices.len()],
            k: [
                knob("K_MEM", 1024.0), knob("K_WARM", 100.0), knob("K_EPS", 1e-6), knob("K_TRACE", 0.99), knob("K_META", 0.02),
                knob("K_LOW", 3.0), knob("K_HIGH", 2.0), knob("K_PULL", 0.0), knob("K_BYLAYER", 0.0), knob("K_BIAS", 0.0),
                knob("K_SNAP", 0.0), knob("K_LEAK", 0.0),
            ],
        }
    }

    pub fn restart(&mut self, weights: &mut [f32]) {
        weights.iter_mut().for_each(|weight| *weight = tame(*weight));
        self.anchor.copy_from_slice(weights);
        self.second.fill(0.0);
        self.trace.fill(0.0);
        self.steps = 0.0;
        self.paces.fill(Pace::default());
    }

    #[inline(always)]
    fn backward(&mut self, below: &mut Stage, above: &Stage, weights: &[f32]) {
        let (Matrix { bias_row: hidden, cols, .. }, window) = (above.matrix, self.starts.len());
        for (input, row) in weights[above.matrix.span()].chunks_exact(cols).take(hidden).enumerate() {
            row.iter().enumerate().for_each(|(col, &weight)| self.transposed[col * hidden + input] = weight);
        }
        let back = &mut self.scratch[..hidden];
        for row in (0..window).rev() {
            back.fill(0.0);
            add_product(above.sums[row * cols..][..cols].iter().copied(), &self.transposed, back);
            back.iter_mut().for_each(|value| *value = tame(*value));
            below.backward(row, row + 1 < window && !self.starts[row + 1], back);
        }
    }

    #[inline(always)]
    fn descend(&mut self, stage: &Stage, weights: &mut [f32], pace: Pace) -> [f32; 2] {
        let (Matrix { offset, inputs, bias_row, cols, .. }, k) = (stage.matrix, self.k);
        let rate = self.rate * exp(pace.level) * (self.steps / k[1]).min(1.0);
        let (share, pull) = (1.0 / self.steps.min(k[0]), k[7] + k[10] * (pace.drift - 0.2).max(0.0));
        let [mut agreement, mut drift] = [[0.0; LANES]; 2];
        let gradient = &mut self.scratch[..cols];
        for row in (0..inputs).chain([bias_row]) {
            gradient.fill(0.0);
            if row == bias_row {
                add_product(std::iter::repeat(1.0), &stage.sums, gradient);
            } else {
                add_product(stage.inputs.chunks_exact(stage.input_stride).map(|inputs| inputs[row]), &stage.sums, gradient);
            }
            for col in (0..cols).step_by(LANES) {
                let at = offset + row * cols + col;
                let (g, second, trace, weight, anchor) =
                    (load(gradient, col), load(&self.second, at), load(&self.trace, at), load(weights, at), load(&self.anchor, at));
                let g = lanes!(|i| tame(g[i]));
                let second = lanes!(|i| second[i] + share * (g[i] * g[i] + k[2] - second[i]));
                let step = lanes!(|i| g[i] * rough_inverse_root(second[i]));
                let moved = lanes!(|i| weight[i] - anchor[i]);
                agreement = lanes!(|i| agreement[i] + g[i] * trace[i]);
                drift = lanes!(|i| drift[i] + g[i] * moved[i]);
                store(&mut self.second, at, second);
                store(&mut self.trace, at, lanes!(|i| settle(k[3] * trace[i] + step[i])));
                store(weights, at, lanes!(|i| tame(weight[i] - (rate * step[i] + pull * moved[i]))));
                one_vector_a_turn();
            }
        }
        [sum(agreement), sum(drift)]
    }

    #[inline(always)]
    pub fn step(&mut self, stages: &mut [Stage], weights: &mut [f32]) {
        let lowest = self.learns.iter().position(|&learns| learns).unwrap_or(stages.len());
        self.steps = (self.steps + 1.0).min(65536.0);
        let (k, steps) = (self.k, self.steps);
        let steer = |pace: &mut Pace, [agreement, drift]: [f32; 2]| {
            let share = 1.0 / steps.min(256.0);
            pace.size += share * (agreement.abs() + 1e-9 - pace.size);
            pace.drift_size += share * (drift.abs() + 1e-9 - pace.drift_size);
            pace.level = (pace.level + k[4] * (clamp(agreement / pace.size, 8.0) - k[9] - k[11] * pace.level)).clamp(-k[5], k[6]);
            pace.drift += (clamp(drift / pace.drift_size, 2.0) - pace.drift) / 256.0;
        };
        let mut total = [0.0; 2];
        for layer in (lowest..stages.len()).rev() {
            let (below, above) = stages.split_at_mut(layer);
            if layer > lowest {
                self.backward(&mut below[layer - 1], &above[0], weights);
            }
            if self.learns[layer] {
                let own = if k[8] > 0.0 { layer } else { 0 };
                let found = self.descend(&above[0], weights, self.paces[own]);
                total = [total[0] + found[0], total[1] + found[1]];
                if k[8] > 0.0 {
                    steer(&mut self.paces[own], found);
                }
            }
        }
        if k[8] == 0.0 {
            steer(&mut self.paces[0], total);
        }
    }
}
