//! All that a model remembers of earlier rows, none of which depends on its weights.
//!
//! The [`Predictor`](crate::Predictor) runs this code, and a test holds the feature pass of training to
//! it. A row is observed before its bit is known, and recorded after.

use mixtrain_support::Result;

use super::experts::{Experts, Spread};
use super::groups::RunningState;
use super::row::{Reference, byte_inputs};
use super::tables::Tables;
use crate::lanes;
use crate::probability::Probability;
use crate::spec::shape::{CONTEXT_SCALE, LEAD_GAIN};
use crate::spec::{IntegerColumn, Shape, SideInput, Spec};
use crate::vector::buffer::Buffer;
use crate::vector::lanes::{LANES, load, padded, stop_loop_vectoriser, store};
use crate::vector::math::{round_i8, squash};

/// Running means, tables and text.
pub struct History {
    shape: Shape,
    sides: Vec<SideInput>,
    /// The column that chooses the set of weights, and its value in the last coded row.
    key_column: Option<IntegerColumn>,
    last_key: i32,
    reset_rows: u64,
    /// Rows since the last reset, and coded rows since the sequence began.
    rows: u64,
    pub sequence_row: usize,
    /// A ring buffer of the last `prime_bytes` bytes, and the number of bytes that have been written to it.
    ring: Vec<u8>,
    bytes: usize,
    pub state: RunningState<1>,
    tables: Tables,
    pub experts: Experts,
    /// The context columns, before and after rounding.
    values: Buffer,
    columns: Vec<i8>,
}

impl History {
    /// The state at the start of a stream. It fails if there is no memory for the tables.
    pub fn new(spec: &Spec) -> Result<Self> {
        let shape = spec.shape();
        let mut history = Self {
            sides: SideInput::all(spec),
            key_column: spec.key_column().map(|column| column.integer),
            last_key: 0,
            reset_rows: 8 * spec.reset_bytes as u64,
            rows: 0,
            sequence_row: 0,
            ring: vec![0; spec.prime_bytes],
            bytes: 0,
            state: RunningState::new(spec),
            tables: Tables::new(spec)?,
            experts: Experts::new(spec),
            values: Buffer::zeros(shape.context + LANES),
            columns: vec![0; padded(shape.context)],
            shape,
        };
        history.reset();
        Ok(history)
    }

    /// Starts a new stream, in which `bytes` is the text before the next bit.
    pub fn prime(&mut self, bytes: &[u8]) {
        self.bytes = bytes.len().min(self.ring.len());
        self.ring[..self.bytes].copy_from_slice(&bytes[bytes.len() - self.bytes..]);
        self.reset();
    }

    /// Clears all state, then primes the tables with the ring's text, as training does with the text before a block.
    #[inline(never)]
    fn reset(&mut self) {
        self.rows = 0;
        self.sequence_row = 0;
        self.state.clear();
        self.tables.slots.clear();
        self.tables.select(&self.state.text);
        for at in self.bytes.saturating_sub(self.ring.len())..self.bytes {
            let byte = self.ring[at % self.ring.len()];
            for place in (0..8).rev() {
                let bit = byte >> place & 1 == 1;
                self.tables.slots.prime(&self.tables.places, bit);
                self.state.text.push(bit);
                self.tables.select(&self.state.text);
            }
        }
    }

    /// Reads a row whose bit is not yet known. `stored` is a stored row of the spec's columns. A sure row gives
    /// its probability here, and its bit is then taken in by [`Self::skip`].
    #[inline(always)]
    pub fn observe(&mut self, stored: &[i8], final_p: Probability) -> Option<Probability> {
        self.experts.estimate(stored, final_p);
        if self.experts.is_sure() {
            return self.experts.sure_probability(final_p);
        }
        if self.rows == self.reset_rows {
            self.reset();
        }
        if let Some(key) = self.key_column.map(|column| column.read(stored))
            && key != std::mem::replace(&mut self.last_key, key)
        {
            self.sequence_row = 0;
        }
        self.experts.find_leads();
        let spread = if self.state.switches.spread { self.experts.spread() } else { Spread::NONE };
        let reference = self.experts.reference;
        let rest = self.tables.read(stored, &reference, &mut self.values);
        self.state.snapshot(0);
        let rest = self.state.write(rest.as_chunks_mut().0, |_| reference, &spread, |value| value).as_flattened_mut();
        for (value, side) in rest.iter_mut().zip(&self.sides) {
            *value = side.value(|column| stored[column], reference.sign);
        }
        for (columns, &values) in self.columns.as_chunks_mut().0.iter_mut().zip(self.values.as_chunks::<LANES>().0) {
            let mut rounded = [0; LANES];
            for lane in 0..LANES {
                rounded[lane] = round_i8(values[lane] / CONTEXT_SCALE);
            }
            *columns = rounded;
            stop_loop_vectoriser();
        }
        None
    }

    /// Writes the observed row's inputs, in whole vectors from left to right, so `inputs` needs a
    /// vector to spare.
    #[inline(always)]
    pub fn write_inputs(&self, inputs: &mut [f32]) {
        let Self { shape, experts, state, .. } = self;
        for at in (0..experts.leads.len()).step_by(LANES) {
            let leads = load(&experts.leads, at);
            store(inputs, at, lanes!(|i| squash(LEAD_GAIN * leads[i])));
        }
        let means = state.means.scaled(state.mean_values);
        store(inputs, shape.experts(), lanes!(|i| squash(means[i])));
        inputs[shape.confidence_at()..shape.bytes_at()].copy_from_slice(&experts.reference.confidence());
        let context_at = shape.context_at();
        let text = &state.text;
        if shape.byte_inputs {
            inputs[shape.bytes_at()..context_at].copy_from_slice(&byte_inputs(text.partial, text.last_byte()));
        }
        for (&columns, at) in self.columns.as_chunks::<LANES>().0.iter().zip((context_at..).step_by(LANES)) {
            store(inputs, at, lanes!(|i| f32::from(columns[i]) * CONTEXT_SCALE));
        }
    }

    /// Updates the state with the bit of the row that was observed.
    #[inline(always)]
    pub fn record(&mut self, bit: bool) {
        let reference = self.experts.reference;
        let outcome = reference.outcome(bit);
        self.tables.slots.record(&self.tables.places, &reference, &outcome, bit);
        self.state.measure(|_| (reference, self.experts.specialist_lead(), bit));
        self.state.record(0, &outcome);
        self.advance(bit);
        self.sequence_row = if self.sequence_row + 1 == self.shape.sequence_rows { 0 } else { self.sequence_row + 1 };
    }

    /// Passes a bit that the network does not code. Only the text and the contexts' counts are updated.
    #[inline(always)]
    pub fn skip(&mut self, bit: bool) {
        if self.rows == self.reset_rows {
            self.reset();
        }
        self.tables.slots.prime(&self.tables.places, bit);
        self.advance(bit);
    }

    #[inline(always)]
    fn advance(&mut self, bit: bool) {
        let finished = self.state.push(bit);
        self.tables.select(&self.state.text);
        self.rows += 1;
        if let Some(byte) = finished
            && let Some(at) = self.bytes.checked_rem(self.ring.len())
        {
            self.ring[at] = byte;
            self.bytes += 1;
        }
    }

    pub fn reference(&self) -> Reference {
        self.experts.reference
    }

    /// The quantised values of the observed row's gated columns.
    pub fn quantised(&self) -> &[i8] {
        self.experts.gated.get()
    }

    /// The observed row's quantised context columns.
    pub fn columns(&self) -> &[i8] {
        &self.columns[..self.shape.context]
    }
}
