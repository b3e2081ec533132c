//! A sequence's stored integers to its inputs and leads.
//!
//! `inputs` and `leads` have a row for each row of the sequence. Each group of inputs is written in
//! whole vectors from left to right, so the next group overwrites what one writes past its end.

use mixtrain_runtime::buffer::Buffer;
use mixtrain_runtime::isa::prefetch;
use mixtrain_runtime::lanes;
use mixtrain_runtime::lanes::{Lanes, load, one_vector_a_turn, store, sum};
use mixtrain_runtime::layout::{CONTEXT_SCALE, LANES, LEAD_GAIN, LEAD_SCALE, Layout, SEQUENCE_ROWS, padded};
use mixtrain_runtime::math::squash;
use mixtrain_runtime::means::Means;
use mixtrain_runtime::row::{Reference, byte_inputs};
use mixtrain_runtime::spec::Mode;

/// Up to 64 consecutive rows of a block, as stored.
#[derive(Clone, Copy, Debug)]
pub struct Sequence<'a> {
    /// Row-major stored columns.
    pub experts: &'a [i8],
    /// The baseline's probabilities.
    pub final_p: &'a [u16],
    /// The coded bits.
    pub labels: &'a [u8],
    /// What the feature pass stored: see [`Layout::prepared_bytes`].
    pub prepared: &'a [u32],
}

impl Sequence<'_> {
    /// Starts to bring it into the cache: a shuffled batch lies all over memory.
    #[inline(always)]
    pub(crate) fn prefetch(&self) {
        self.experts.iter().step_by(64).for_each(prefetch);
        self.final_p.iter().step_by(32).for_each(prefetch);
        self.labels.iter().step_by(64).for_each(prefetch);
        self.prepared.iter().step_by(16).for_each(prefetch);
    }
}

type PerRow = [f32; SEQUENCE_ROWS];

/// The features of one sequence, and the scratch space that makes them.
pub struct Features {
    pub inputs: Buffer,
    pub input_stride: usize,
    /// What each gate multiplies.
    pub leads: Buffer,
    pub lead_stride: usize,
    pub sign: PerRow,
    pub margin: PerRow,
    /// 1 where the less likely bit came.
    pub miss: PerRow,
    /// The stored columns, then the context columns, as floats.
    counts: Buffer,
    context: Buffer,
    /// Each expert's scale, and a 1 for each expert; zeros follow both.
    scales: Buffer,
    present: Buffer,
    means: Means,
    /// The byte inputs for each partial byte, and for each last byte.
    byte_tables: Vec<[Lanes; 2]>,
}

impl Features {
    pub fn new(layout: &Layout) -> Self {
        let experts = layout.experts.len();
        let (input_stride, lead_stride) = (padded(layout.inputs() + 1) + LANES, padded(layout.gates()) + LANES);
        let (mut scales, mut present) = (Buffer::zeros(experts), Buffer::zeros(experts));
        scales[..experts].copy_from_slice(&layout.scales);
        present[..experts].fill(1.0);
        let byte_tables = (0..=255u8).map(|byte| {
            let inputs = byte_inputs(byte.max(1), byte);
            [lanes!(|i| inputs[i]), lanes!(|i| inputs[15 + i % 8])]
        });
        Self {
            inputs: Buffer::zeros(SEQUENCE_ROWS * input_stride),
            input_stride,
            leads: Buffer::zeros(SEQUENCE_ROWS * lead_stride),
            lead_stride,
            sign: [0.0; SEQUENCE_ROWS],
            margin: [0.0; SEQUENCE_ROWS],
            miss: [0.0; SEQUENCE_ROWS],
            counts: Buffer::zeros(SEQUENCE_ROWS * layout.stored_columns + LANES),
            context: Buffer::zeros(SEQUENCE_ROWS * layout.context + LANES),
            scales,
            present,
            means: Means::new(&layout.means),
            byte_tables: byte_tables.collect(),
        }
    }

    #[inline(always)]
    pub fn fill(&mut self, layout: &Layout, sequence: &Sequence) {
        let (state, context) = sequence.prepared.split_at(layout.state_words());
        let (running, last_byte) = state.split_at(layout.means.len());
        for (value, &count) in self.context.iter_mut().zip(bytemuck::cast_slice::<u32, i8>(context)) {
            *value = f32::from(count) * CONTEXT_SCALE;
        }
        self.read_experts(layout, sequence);

        let (logit, votes) = self.reference_logits(layout, sequence);
        let mut labels = [0; SEQUENCE_ROWS];
        labels[..sequence.labels.len()].copy_from_slice(sequence.labels);
        let [mut cost, mut surprise] = [[0.0; SEQUENCE_ROWS]; 2];
        let mut confidence = [[0.0; SEQUENCE_ROWS]; 3];
        for row in 0..SEQUENCE_ROWS {
            let reference = Reference::new(logit[row], votes[row] >= 0.0);
            let outcome = reference.outcome(labels[row] != 0);
            (self.sign[row], self.margin[row], self.miss[row]) = (reference.sign, reference.margin, outcome.miss);
            (cost[row], surprise[row]) = (outcome.cost, outcome.surprise);
            [confidence[0][row], confidence[1][row], confidence[2][row], _] = reference.confidence();
        }

        let rows = sequence.labels.len();
        self.write_leads(layout, rows);
        self.write_means(layout, bytemuck::cast_slice(running), &cost[..rows], &surprise);
        self.write_rest(layout, sequence.labels, last_byte[0] as u8, &confidence);
    }

    /// Leaves each row's experts at the start of its stored columns.
    #[inline(always)]
    fn read_experts(&mut self, layout: &Layout, sequence: &Sequence) {
        for (value, &count) in self.counts.iter_mut().zip(sequence.experts) {
            *value = f32::from(count);
        }
        if layout.experts.last() != Some(&(layout.experts.len() - 1)) {
            for row in self.counts[..sequence.experts.len()].chunks_exact_mut(layout.stored_columns) {
                for (expert, &column) in layout.experts.iter().enumerate() {
                    row[expert] = row[column];
                }
            }
        }
    }

    /// Each row's logit, and a whole number whose sign is the reference's.
    #[inline(always)]
    fn reference_logits(&self, layout: &Layout, sequence: &Sequence) -> (PerRow, PerRow) {
        let [mut logit, mut votes] = [[0.0; SEQUENCE_ROWS]; 2];
        match layout.mode {
            Mode::Residual => {
                for ((logit, votes), &p) in logit.iter_mut().zip(&mut votes).zip(sequence.final_p) {
                    (*logit, *votes) = (Reference::logit_of(p), f32::from(p) - 32768.0);
                }
            }
            Mode::Replace => {
                for row in 0..sequence.labels.len() {
                    let [mut total, mut count] = [[0.0; LANES]; 2];
                    for at in (0..self.scales.len()).step_by(LANES) {
                        let counts = load(&self.counts, row * layout.stored_columns + at);
                        let (scales, present) = (load(&self.scales, at), load(&self.present, at));
                        total = lanes!(|i| total[i] + counts[i] * scales[i]);
                        count = lanes!(|i| count[i] + counts[i] * present[i]);
                    }
                    (logit[row], votes[row]) = (sum(total) / layout.experts.len() as f32, sum(count));
                }
            }
        }
        (logit, votes)
    }

    #[inline(always)]
    fn write_leads(&mut self, layout: &Layout, rows: usize) {
        let (inputs, leads, counts) = (&mut *self.inputs, &mut *self.leads, &*self.counts);
        for at in (0..self.scales.len()).step_by(LANES) {
            let (scales, present) = (load(&self.scales, at), load(&self.present, at));
            for row in 0..rows {
                let counts = load(counts, row * layout.stored_columns + at);
                let (sign, margin) = (self.sign[row], self.margin[row]);
                let lead = lanes!(|i| sign * (counts[i] * scales[i]) - margin * present[i]);
                store(leads, row * self.lead_stride + at, lanes!(|i| LEAD_SCALE * lead[i]));
                store(inputs, row * self.input_stride + at, lanes!(|i| LEAD_GAIN * lead[i]));
            }
        }
    }

    #[inline(always)]
    fn write_means(&mut self, layout: &Layout, first: &[f32], cost: &[f32], surprise: &PerRow) {
        let (inputs, means, mut running) = (&mut *self.inputs, self.means, [0.0; LANES]);
        running[..first.len()].copy_from_slice(first);
        for (row, ((&cost, &surprise), &miss)) in cost.iter().zip(surprise).zip(&self.miss).enumerate() {
            store(inputs, row * self.input_stride + layout.experts.len(), means.scaled(running));
            running = means.after(running, cost, surprise, miss);
        }
    }

    /// Squashes the leads and the means, here because the compiler will not vectorise it in one chain
    /// with a running mean. Then writes the other inputs, and the constant 1 of the inputs and of the leads.
    #[inline(always)]
    fn write_rest(&mut self, layout: &Layout, labels: &[u8], mut last: u8, confidence: &[PerRow; 3]) {
        let (confidence_at, bytes_at, context_at) = (layout.confidence_at(), layout.bytes_at(), layout.context_at());
        let experts = layout.experts.len();
        let rows = self.inputs.chunks_exact_mut(self.input_stride).zip(self.leads.chunks_exact_mut(self.lead_stride));
        let mut partial = 1;
        for (row, ((inputs, leads), &label)) in rows.zip(labels).enumerate() {
            for at in (0..confidence_at).step_by(LANES) {
                let values = load(inputs, at);
                store(inputs, at, lanes!(|i| squash(values[i])));
                one_vector_a_turn();
            }
            let sure = [confidence[0][row], confidence[1][row], confidence[2][row], self.sign[row]];
            inputs[confidence_at..bytes_at].copy_from_slice(&sure);
            if layout.byte_inputs {
                store(inputs, bytes_at, self.byte_tables[partial][0]);
                store(inputs, bytes_at + 15, self.byte_tables[usize::from(last)][1]);
            }
            partial = partial << 1 | usize::from(label);
            if partial > 255 {
                (last, partial) = (partial as u8, 1);
            }
            for at in (0..layout.context).step_by(LANES) {
                store(inputs, context_at + at, load(&self.context, row * layout.context + at));
            }
            inputs[context_at + layout.context] = 1.0;
            leads[experts] = 1.0;
        }
    }
}
