//! One sequence forward and backward while it is in cache.
//!
//! Every buffer has a row for each row of the sequence. `first` and `second` hold the layers'
//! outputs, `hidden` floats and then the constant 1 that picks up the next layer's bias. `sums`
//! holds the second layer's sums, in three parts when it is recurrent (keep, update, output); the
//! forward pass leaves in it what the backward pass needs, and that turns it into the gradient.

use mixtrain_runtime::buffer::Buffer;
use mixtrain_runtime::isa::Isa;
use mixtrain_runtime::lanes;
use mixtrain_runtime::lanes::{Lanes, dot, load, store};
use mixtrain_runtime::layout::{LANES, Layout, Matrix, SEQUENCE_ROWS, padded};
use mixtrain_runtime::math::{exp, ln, probability, sigmoid};
use mixtrain_runtime::spec::Body;

use crate::dropout::Dropout;
use crate::features::{Features, Sequence};
use crate::matmul::{Left, Product};

/// What every tile of a step shares.
#[derive(Clone, Copy)]
pub struct Pass<'a> {
    pub isa: Isa,
    pub layout: &'a Layout,
    pub weights: &'a [f32],
    /// The second and output layers transposed, each at its own offset.
    pub transposed: &'a [f32],
    pub dropout: Dropout,
}

pub struct Tile {
    features: Features,
    matrices: [Matrix; 3],
    hidden: usize,
    rows: usize,
    first: Buffer,
    /// The first layer's sums, then the slope of its output, then its gradient.
    first_slope: Buffer,
    sums: Buffer,
    /// The slope of the second layer's output in its cell.
    cell_slope: Buffer,
    second: Buffer,
    gates: Buffer,
    /// The gradient of a hidden layer's output.
    back: Buffer,
    /// Each row's logit times its sign.
    margin: [f32; SEQUENCE_ROWS],
}

/// SiLU and its slope.
#[inline(always)]
fn silu(x: Lanes) -> (Lanes, Lanes) {
    let gate = lanes!(|i| sigmoid(x[i]));
    let value = lanes!(|i| x[i] * gate[i]);
    (value, lanes!(|i| gate[i] + value[i] * (1.0 - gate[i])))
}

impl Tile {
    pub fn new(layout: &Layout) -> Self {
        let (matrices, hidden) = (layout.matrices(), padded(layout.width));
        let rows_of = |cols: usize| Buffer::zeros(SEQUENCE_ROWS * cols);
        let mut output = rows_of(hidden + LANES);
        output.chunks_exact_mut(hidden + LANES).for_each(|row| row[hidden] = 1.0);
        Self {
            features: Features::new(layout),
            matrices,
            hidden,
            rows: 0,
            first: output.clone(),
            first_slope: rows_of(hidden),
            sums: rows_of(matrices[1].cols),
            cell_slope: rows_of(hidden),
            second: output,
            gates: rows_of(matrices[2].cols),
            back: rows_of(hidden),
            margin: [0.0; SEQUENCE_ROWS],
        }
    }

    /// Runs the model over a sequence. `slot` is its place in the batch, for dropout.
    #[inline(always)]
    pub fn forward<const TRAIN: bool>(&mut self, pass: &Pass, sequence: &Sequence, slot: usize) {
        self.rows = sequence.labels.len();
        self.features.fill(pass.layout, sequence);
        let (rows, stride, [first, second, output]) = (self.rows, self.hidden + LANES, self.matrices);
        let layer = |from: &[f32], from_stride: usize, matrix: Matrix, to: &mut [f32]| {
            let (b, size) = ((&pass.weights[matrix.span()], matrix.cols), [rows, matrix.bias_row + 1, matrix.cols]);
            Product { a: Left::plain(from, from_stride), b, c: (to, matrix.cols), size, accumulate: false }
                .run(pass.isa);
        };
        layer(&self.features.inputs, self.features.input_stride, first, &mut self.first_slope);
        self.activate_first::<TRAIN>(pass.dropout, slot);
        layer(&self.first, stride, second, &mut self.sums);
        match pass.layout.body {
            Body::Recurrent => self.recur::<TRAIN>(),
            Body::Dense | Body::Linear => self.activate_second(),
        }
        layer(&self.second, stride, output, &mut self.gates);
        for (row, gates) in self.gates.chunks_exact(output.cols).take(rows).enumerate() {
            let leads = &self.features.leads[row * self.features.lead_stride..];
            self.margin[row] = self.features.margin[row] + dot(gates, leads);
        }
    }

    #[inline(always)]
    fn activate_first<const TRAIN: bool>(&mut self, dropout: Dropout, slot: usize) {
        let (hidden, threshold, gain) = (self.hidden, dropout.threshold(), dropout.gain());
        let (sums, out) = (&mut *self.first_slope, &mut *self.first);
        for row in 0..self.rows {
            for at in (0..hidden).step_by(LANES) {
                let (mut value, slope) = silu(load(sums, row * hidden + at));
                if TRAIN {
                    let unit = ((slot * SEQUENCE_ROWS + row) * hidden + at) as u32;
                    let kept = |lane: usize| Dropout::keeps(dropout.key, threshold, unit.wrapping_add(lane as u32));
                    let mask = lanes!(|i| if kept(i) { gain } else { 0.0 });
                    value = lanes!(|i| value[i] * mask[i]);
                    store(sums, row * hidden + at, lanes!(|i| slope[i] * mask[i]));
                }
                store(out, row * (hidden + LANES) + at, value);
            }
        }
    }

    #[inline(always)]
    fn activate_second(&mut self) {
        let (hidden, sums, out) = (self.hidden, &mut *self.sums, &mut *self.second);
        for row in 0..self.rows {
            for at in (0..hidden).step_by(LANES) {
                let (value, slope) = silu(load(sums, row * hidden + at));
                store(out, row * (hidden + LANES) + at, value);
                store(sums, row * hidden + at, slope);
            }
        }
    }

    /// `cell = update + keep * (cell - update)` and `output = cell * silu(sum)`.
    #[inline(always)]
    fn recur<const TRAIN: bool>(&mut self) {
        let (hidden, sums, out, cell_slope) = (self.hidden, &mut *self.sums, &mut *self.second, &mut *self.cell_slope);
        for at in (0..hidden).step_by(LANES) {
            let mut cell = [0.0; LANES];
            for row in 0..self.rows {
                let base = row * 3 * hidden + at;
                let (keep, update) = (load(sums, base), load(sums, base + hidden));
                let keep = lanes!(|i| sigmoid(keep[i]));
                let (gate, slope) = silu(load(sums, base + 2 * hidden));
                let carried = lanes!(|i| keep[i] * (cell[i] - update[i]));
                cell = lanes!(|i| update[i] + carried[i]);
                store(out, row * (hidden + LANES) + at, lanes!(|i| cell[i] * gate[i]));
                if TRAIN {
                    store(sums, base, carried);
                    store(sums, base + hidden, keep);
                    store(sums, base + 2 * hidden, lanes!(|i| cell[i] * slope[i]));
                    store(cell_slope, row * hidden + at, gate);
                }
            }
        }
    }

    #[inline(always)]
    fn recur_back(&mut self) {
        let (hidden, sums, back, cell_slope) = (self.hidden, &mut *self.sums, &*self.back, &*self.cell_slope);
        for at in (0..hidden).step_by(LANES) {
            let mut later = [0.0; LANES];
            for row in (0..self.rows).rev() {
                let base = row * 3 * hidden + at;
                let (carried, keep, slope) =
                    (load(sums, base), load(sums, base + hidden), load(sums, base + 2 * hidden));
                let (out, gate) = (load(back, row * hidden + at), load(cell_slope, row * hidden + at));
                let cell = lanes!(|i| later[i] + out[i] * gate[i]);
                later = lanes!(|i| cell[i] * keep[i]);
                let update = lanes!(|i| cell[i] - later[i]);
                store(sums, base, lanes!(|i| update[i] * carried[i]));
                store(sums, base + hidden, update);
                store(sums, base + 2 * hidden, lanes!(|i| out[i] * slope[i]));
            }
        }
    }

    /// The probabilities of the last forward pass.
    #[inline(always)]
    pub fn probabilities(&self, out: &mut [u16]) {
        for ((out, margin), sign) in out.iter_mut().zip(&self.margin).zip(&self.features.sign) {
            *out = probability(margin * sign);
        }
    }

    /// Writes or adds the gradient of the sequence's summed loss, and returns that loss in nats.
    #[inline(always)]
    pub fn backward(&mut self, pass: &Pass, gradient: &mut [f32], accumulate: bool) -> f32 {
        let (rows, hidden, [first, second, output]) = (self.rows, self.hidden, self.matrices);
        let [mut loss, mut slope] = [[0.0; SEQUENCE_ROWS]; 2];
        for row in 0..SEQUENCE_ROWS {
            let (margin, miss) = (self.margin[row], self.features.miss[row]);
            // The last term carries a NaN through, which the clamp inside `exp` would hide.
            loss[row] = ln(1.0 + exp(-margin.abs())) + (-margin).max(0.0) + miss * margin;
            slope[row] = miss - sigmoid(-margin);
        }
        for (row, gates) in self.gates.chunks_exact_mut(output.cols).take(rows).enumerate() {
            for at in (0..output.cols).step_by(LANES) {
                let leads = load(&self.features.leads, row * self.features.lead_stride + at);
                store(gates, at, lanes!(|i| slope[row] * leads[i]));
            }
        }
        let mut weigh = |inputs: &[f32], stride: usize, matrix: Matrix, sums: &[f32]| {
            let (c, size) = ((&mut gradient[matrix.span()], matrix.cols), [matrix.bias_row + 1, rows, matrix.cols]);
            Product { a: Left::transposed(inputs, stride), b: (sums, matrix.cols), c, size, accumulate }.run(pass.isa);
        };
        let pull = |sums: &[f32], matrix: Matrix, back: &mut [f32]| {
            let (b, size) = ((&pass.transposed[matrix.span()], hidden), [rows, matrix.cols, hidden]);
            Product { a: Left::plain(sums, matrix.cols), b, c: (back, hidden), size, accumulate: false }.run(pass.isa);
        };
        weigh(&self.second, hidden + LANES, output, &self.gates);
        pull(&self.gates, output, &mut self.back);
        match pass.layout.body {
            Body::Recurrent => self.recur_back(),
            Body::Dense | Body::Linear => multiply(&mut self.sums[..rows * hidden], &self.back),
        }
        weigh(&self.first, hidden + LANES, second, &self.sums);
        pull(&self.sums, second, &mut self.back);
        multiply(&mut self.first_slope[..rows * hidden], &self.back);
        weigh(&self.features.inputs, self.features.input_stride, first, &self.first_slope);
        loss[..rows].iter().sum()
    }
}

#[inline(always)]
fn multiply(values: &mut [f32], factors: &[f32]) {
    for (value, factor) in values.iter_mut().zip(factors) {
        *value *= factor;
    }
}
