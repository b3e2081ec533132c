//! All that a model remembers of earlier rows, none of which depends on its weights.
//!
//! The feature pass of training and the [`Predictor`](crate::Predictor) both run this code, so they
//! see the same context columns. A row is observed before its bit is known, and learnt after.

use crate::features::Atom;
use crate::layout::{CONTEXT_SCALE, Layout};
use crate::math::{exp, ln, round_i8, sigmoid, squash};
use crate::row::{Outcome, Reference, update_means};
use crate::spec::{Columns, Spec};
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

/// The expert that differs most in kind from the others, by its place among those read: the last
/// before the final mixer. In cmix that is the LSTM.
pub fn specialist(spec: &Spec) -> usize {
    let is_expert = |&column: &usize| spec.columns.slots[column] != Columns::FINAL_MIXER;
    spec.columns.read_in(spec.mode).iter().rposition(is_expert).expect("checked columns have an expert")
}

/// Running means, tables and text.
pub struct History {
    layout: Layout,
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
    means: Vec<f32>,
    spans: Spans,
    reference: Reference,
    leads: Vec<f32>,
    scratch: Vec<f32>,
    values: Vec<f32>,
    columns: Vec<i8>,
}

impl History {
    /// The state at the start of a stream, which starts afresh every `reset_bytes`.
    pub fn new(spec: &Spec, reset_bytes: usize) -> Self {
        let layout = spec.layout();
        let mut history = Self {
            has_spread: spec.features.spread,
            has_spans: spec.features.spans,
            specialist: specialist(spec),
            reset_rows: 8 * reset_bytes as u64,
            rows: 0,
            ring: vec![0; spec.prime_bytes],
            bytes: 0,
            text: Text::START,
            tables: Tables::new(&spec.features),
            means: vec![0.0; layout.mean_values()],
            spans: Spans::default(),
            reference: Reference::default(),
            leads: vec![0.0; layout.experts.len()],
            scratch: vec![0.0; layout.experts.len()],
            values: vec![0.0; layout.context],
            columns: vec![0; layout.context],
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
        self.means.fill(0.0);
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
        self.reference = Reference::read(&self.layout, stored, final_p, &mut self.leads);
        let (spread, spans) = (self.has_spread.then(|| self.spread()), self.spans);
        let mut rest = self.tables.read(&self.reference, &mut self.values);
        if let Some(spread) = spread {
            rest[..4].copy_from_slice(&spread);
            rest = &mut rest[4..];
        }
        if self.has_spans {
            let values =
                [3.0 * spans.byte_gain, 3.0 * spans.word_gain, spans.byte_cost, spans.word_cost, spans.last_byte_cost];
            rest.copy_from_slice(&values.map(squash));
        }
        for (column, value) in self.columns.iter_mut().zip(&self.values) {
            *column = round_i8(value / CONTEXT_SCALE);
        }
    }

    /// The size of the leads, the highest and lowest before the specialist's, and how far the
    /// experts' mean probability lies from the reference.
    #[inline(always)]
    fn spread(&mut self) -> [f32; 4] {
        let Reference { margin, doubt, .. } = self.reference;
        for (own_doubt, lead) in self.scratch.iter_mut().zip(&self.leads) {
            *own_doubt = sigmoid(-(margin + lead));
        }
        let (mut squares, mut doubts, mut highest, mut lowest) = (0.0, 0.0, 0.0, 0.0);
        for (lead, own_doubt) in self.leads.iter().zip(&self.scratch) {
            squares += lead * lead;
            doubts += own_doubt;
        }
        for &lead in &self.leads[..self.specialist] {
            highest = if lead > highest { lead } else { highest };
            lowest = if lead < lowest { lead } else { lowest };
        }
        let experts = self.leads.len() as f32;
        let shift = (doubt - doubts / experts) / (doubt * (1.0 - doubt) + 1e-5);
        [0.6 * squash(32.0 * squares / experts), squash(highest), squash(lowest), squash(4.0 * shift)]
    }

    /// Takes in the bit of the row that was observed.
    #[inline(always)]
    pub fn learn(&mut self, bit: bool) {
        let outcome = self.reference.outcome(bit);
        self.tables.learn(&self.reference, &outcome, bit);
        let finished = self.text.push(bit);
        self.tables.select(&self.text);
        update_means(&self.layout, &mut self.means, &self.leads, &outcome);
        self.extend_spans(&outcome);
        if let Some(byte) = finished {
            self.finish_byte(byte);
        }
        self.rows += 1;
    }

    #[inline(always)]
    fn extend_spans(&mut self, outcome: &Outcome) {
        let (margin, spans) = (self.reference.margin + self.leads[self.specialist], &mut self.spans);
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
        self.reference
    }

    /// Its leads.
    pub fn leads(&self) -> &[f32] {
        &self.leads
    }

    /// Its context columns.
    pub fn columns(&self) -> &[i8] {
        &self.columns
    }

    /// The running means before it.
    pub fn means(&self) -> &[f32] {
        &self.means
    }

    /// The finished bits of its byte, under a leading 1.
    pub fn partial(&self) -> u8 {
        self.text.partial
    }

    /// The byte before that.
    pub fn last_byte(&self) -> u8 {
        self.text.atom(Atom::Byte1) as u8
    }
}
