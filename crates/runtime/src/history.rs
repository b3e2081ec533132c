//! All that a model remembers of earlier rows, none of which depends on its weights.
//!
//! The feature pass of training and the [`Predictor`](crate::Predictor) both run this code, so they
//! see the same context columns. A row is observed before its bit is known, and learnt after.

use crate::buffer::Buffer;
use crate::experts::Experts;
use crate::features::Atom;
use crate::lanes;
use crate::lanes::{Lanes, load, one_vector_a_turn, store};
use crate::layout::{CONTEXT_SCALE, LANES, LEAD_GAIN, Layout, padded};
use crate::math::{exp, ln, round_i8, squash};
use crate::means::Means;
use crate::row::{Outcome, Reference, byte_inputs};
use crate::spec::Spec;
use crate::tables::Tables;
use crate::text::Text;

/// Sums over the finished bits of the current byte and word, in nats.
#[derive(Clone, Copy, Debug, Default)]
struct Spans {
    /// What the specialist would have saved against the reference.
    byte_gain: f32,
    word_gain: f32,
    /// What the reference cost.
    byte_cost: f32,
    word_cost: f32,
    last_byte_cost: f32,
}

/// Running means, tables and text.
pub struct History {
    layout: Layout,
    /// The first input of confidence, of the bytes and of the context.
    places: (usize, usize, usize),
    has_spread: bool,
    has_spans: bool,
    specialist: usize,
    reset_rows: u64,
    /// Rows learnt since the last reset.
    rows: u64,
    /// The last `prime_bytes` bytes, and how many bytes have been through that ring.
    ring: Vec<u8>,
    bytes: usize,
    text: Text,
    tables: Tables,
    means: Means,
    running: Lanes,
    spans: Spans,
    experts: Experts,
    /// The context columns, before and after rounding.
    values: Buffer,
    columns: Vec<i8>,
}

impl History {
    /// The state at the start of a stream, which starts afresh every `reset_bytes`.
    pub fn new(spec: &Spec, reset_bytes: usize) -> Self {
        let layout = spec.layout();
        let mut history = Self {
            places: (layout.confidence_at(), layout.bytes_at(), layout.context_at()),
            has_spread: spec.features.spread,
            has_spans: spec.features.spans,
            specialist: spec.specialist(),
            reset_rows: 8 * reset_bytes as u64,
            rows: 0,
            ring: vec![0; spec.prime_bytes],
            bytes: 0,
            text: Text::START,
            tables: Tables::new(&spec.features),
            means: Means::new(&layout.means),
            running: [0.0; LANES],
            spans: Spans::default(),
            experts: Experts::new(spec),
            values: Buffer::zeros(layout.context + LANES),
            columns: vec![0; padded(layout.context)],
            layout,
        };
        history.reset();
        history
    }

    /// Starts afresh after `bytes`.
    pub fn prime(&mut self, bytes: &[u8]) {
        self.bytes = bytes.len().min(self.ring.len());
        self.ring[..self.bytes].copy_from_slice(&bytes[bytes.len() - self.bytes..]);
        self.reset();
    }

    /// Forgets everything, then reads the ring's text as a block reads its context.
    #[inline(never)]
    fn reset(&mut self) {
        (self.rows, self.text, self.spans) = (0, Text::START, Spans::default());
        self.running = [0.0; LANES];
        self.tables.clear();
        self.tables.select(&self.text);
        for at in self.bytes.saturating_sub(self.ring.len())..self.bytes {
            let byte = self.ring[at % self.ring.len()];
            for place in (0..8).rev() {
                let bit = byte >> place & 1 == 1;
                self.tables.prime(bit);
                self.text.push(bit);
                self.tables.select(&self.text);
            }
        }
    }

    /// Reads a row whose bit is not yet known.
    #[inline(always)]
    pub fn observe(&mut self, stored: &[i8], final_p: u16) {
        if self.rows == self.reset_rows {
            self.reset();
        }
        self.experts.read(stored, final_p);
        let (spread, spans) = (self.has_spread.then(|| self.experts.spread()), self.spans);
        let mut rest = self.tables.read(&self.experts.reference, &mut self.values);
        if let Some(spread) = spread {
            rest[..4].copy_from_slice(&spread);
            rest = &mut rest[4..];
        }
        if self.has_spans {
            let values =
                [3.0 * spans.byte_gain, 3.0 * spans.word_gain, spans.byte_cost, spans.word_cost, spans.last_byte_cost];
            rest[..5].copy_from_slice(&values.map(squash));
        }
        for (columns, values) in
            self.columns.as_chunks_mut::<LANES>().0.iter_mut().zip(self.values.as_chunks::<LANES>().0)
        {
            let (values, mut rounded) = (*values, [0; LANES]);
            for lane in 0..LANES {
                rounded[lane] = round_i8(values[lane] / CONTEXT_SCALE);
            }
            *columns = rounded;
            one_vector_a_turn();
        }
    }

    /// Writes the observed row's inputs, in whole vectors from left to right, so `inputs` needs a
    /// vector to spare.
    #[inline(always)]
    pub fn write_inputs(&self, inputs: &mut [f32]) {
        let Self { layout, experts, text, .. } = self;
        for at in (0..experts.leads.len()).step_by(LANES) {
            let leads = load(&experts.leads, at);
            store(inputs, at, lanes!(|i| squash(LEAD_GAIN * leads[i])));
        }
        let means = self.means.scaled(self.running);
        store(inputs, layout.experts.len(), lanes!(|i| squash(means[i])));
        let (confidence_at, bytes_at, context_at) = self.places;
        inputs[confidence_at..bytes_at].copy_from_slice(&experts.reference.confidence());
        if layout.byte_inputs {
            inputs[bytes_at..context_at].copy_from_slice(&byte_inputs(text.partial, self.last_byte()));
        }
        for (&columns, at) in self.columns.as_chunks::<LANES>().0.iter().zip((context_at..).step_by(LANES)) {
            store(inputs, at, lanes!(|i| f32::from(columns[i]) * CONTEXT_SCALE));
        }
    }

    /// Takes in the bit of the row that was observed.
    #[inline(always)]
    pub fn learn(&mut self, bit: bool) {
        let outcome = self.experts.reference.outcome(bit);
        self.tables.learn(&self.experts.reference, &outcome, bit);
        let finished = self.text.push(bit);
        self.tables.select(&self.text);
        self.running = self.means.after(self.running, outcome.cost, outcome.surprise, outcome.miss);
        self.extend_spans(&outcome);
        if let Some(byte) = finished {
            self.finish_byte(byte);
        }
        self.rows += 1;
    }

    #[inline(always)]
    fn extend_spans(&mut self, outcome: &Outcome) {
        let (margin, spans) = (self.experts.reference.margin + self.experts.leads[self.specialist], &mut self.spans);
        let gain = outcome.cost - ln(1.0 + exp((2.0 * outcome.miss - 1.0) * margin));
        spans.byte_gain += gain;
        spans.word_gain += gain;
        spans.byte_cost += outcome.cost;
        spans.word_cost += outcome.cost;
    }

    #[inline(always)]
    fn finish_byte(&mut self, byte: u8) {
        let Spans { word_gain, word_cost, byte_cost, .. } = self.spans;
        self.spans = Spans { last_byte_cost: byte_cost, ..Spans::default() };
        if self.text.atom(Atom::Word) != 0 {
            (self.spans.word_gain, self.spans.word_cost) = (word_gain, word_cost);
        }
        if let Some(at) = self.bytes.checked_rem(self.ring.len()) {
            self.ring[at] = byte;
            self.bytes += 1;
        }
    }

    /// Rows learnt since the last reset.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// The observed row's reference.
    pub fn reference(&self) -> Reference {
        self.experts.reference
    }

    /// Its leads, then zeros up to a whole vector.
    pub fn leads(&self) -> &[f32] {
        &self.experts.leads
    }

    /// Its context columns.
    pub fn columns(&self) -> &[i8] {
        &self.columns[..self.layout.context]
    }

    /// The running means before it.
    pub fn means(&self) -> &[f32] {
        &self.running[..self.layout.means.len()]
    }

    /// The byte before its own.
    pub fn last_byte(&self) -> u8 {
        self.text.atom(Atom::Byte1) as u8
    }
}
