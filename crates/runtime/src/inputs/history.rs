//! All that a model remembers of earlier rows, none of which depends on its weights.
//!
//! The [`Predictor`](crate::Predictor) runs this code, and a test holds the feature pass of training to
//! it. A row is observed before its bit is known, and recorded after.

use mixtrain_support::Result;

use super::experts::{Experts, QuantisedColumns, Spread};
use super::groups::Observation;
use super::row::{Reference, byte_inputs};
use super::running::RunningState;
use super::tables::Tables;
use crate::lanes;
use crate::probability::Probability;
use crate::spec::shape::{CONTEXT_SCALE, LEAD_GAIN};
use crate::spec::{Atom, IntegerColumn, Shape, SideInput, Spec};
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
    sequence_row: usize,
    /// The last `prime_bytes` bytes, and how many bytes have been through that ring.
    ring: Vec<u8>,
    bytes: usize,
    state: RunningState<1>,
    tables: Tables,
    experts: Experts,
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
            state: RunningState::new(&spec.features),
            tables: Tables::new(spec)?,
            experts: Experts::new(spec),
            values: Buffer::zeros(shape.context + LANES),
            columns: vec![0; padded(shape.context)],
            shape,
        };
        history.reset();
        Ok(history)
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
        self.rows = 0;
        self.sequence_row = 0;
        self.state.clear();
        self.tables.clear();
        self.tables.select(&self.state.text);
        for at in self.bytes.saturating_sub(self.ring.len())..self.bytes {
            let byte = self.ring[at % self.ring.len()];
            for place in (0..8).rev() {
                let bit = byte >> place & 1 == 1;
                self.tables.prime(bit);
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
        let row = Observation { spread, ..self.observation() };
        let rest = self.tables.read(stored, &row.reference, &mut self.values);
        self.state.note(0);
        let rest = self.state.write(rest.as_chunks_mut().0, |_| row, |value| value).as_flattened_mut();
        for (value, side) in rest.iter_mut().zip(&self.sides) {
            *value = side.value(|column| stored[column], self.experts.reference.sign);
        }
        for (columns, values) in
            self.columns.as_chunks_mut::<LANES>().0.iter_mut().zip(self.values.as_chunks::<LANES>().0)
        {
            let values = *values;
            let mut rounded = [0; LANES];
            for lane in 0..LANES {
                rounded[lane] = round_i8(values[lane] / CONTEXT_SCALE);
            }
            *columns = rounded;
            stop_loop_vectoriser();
        }
        None
    }

    #[inline(always)]
    fn observation(&self) -> Observation {
        let Self { experts, shape, .. } = self;
        Observation {
            reference: experts.reference,
            specialist_lead: experts.specialist_lead(),
            spread: Spread::NONE,
            experts: shape.experts(),
        }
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
        let confidence_at = shape.confidence_at();
        let bytes_at = shape.bytes_at();
        let context_at = shape.context_at();
        inputs[confidence_at..bytes_at].copy_from_slice(&experts.reference.confidence());
        if shape.byte_inputs {
            inputs[bytes_at..context_at].copy_from_slice(&byte_inputs(state.text.partial, self.last_byte()));
        }
        for (&columns, at) in self.columns.as_chunks::<LANES>().0.iter().zip((context_at..).step_by(LANES)) {
            store(inputs, at, lanes!(|i| f32::from(columns[i]) * CONTEXT_SCALE));
        }
    }

    /// Takes in the bit of the row that was observed.
    #[inline(always)]
    pub fn record(&mut self, bit: bool) {
        let row = self.observation();
        let outcome = row.reference.outcome(bit);
        self.tables.record(&row.reference, &outcome, bit);
        self.state.measure(|_| (row, bit));
        self.state.record(0, &outcome);
        self.advance(bit);
        self.sequence_row = if self.sequence_row + 1 == self.shape.sequence_rows { 0 } else { self.sequence_row + 1 };
    }

    /// Takes in a bit that the network does not code. It moves the contexts and their counts alone.
    #[inline(always)]
    pub fn skip(&mut self, bit: bool) {
        if self.rows == self.reset_rows {
            self.reset();
        }
        self.tables.prime(bit);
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

    /// The observed row's place in its sequence.
    pub fn sequence_row(&self) -> usize {
        self.sequence_row
    }

    pub fn reference(&self) -> Reference {
        self.experts.reference
    }

    /// The quantised values of its gated columns.
    pub fn quantised(&self) -> &[i8] {
        self.experts.quantised()
    }

    /// Those of the columns that the front reads.
    pub fn front_columns(&self) -> &QuantisedColumns {
        &self.experts.front
    }

    /// Its leads, then zeros up to a whole vector.
    pub fn leads(&self) -> &[f32] {
        &self.experts.leads
    }

    /// Its context columns.
    pub fn columns(&self) -> &[i8] {
        &self.columns[..self.shape.context]
    }

    /// The running means before it.
    pub fn means(&self) -> &[f32] {
        &self.state.mean_values[..self.shape.means.len()]
    }

    /// The finished bits of its byte, under a leading 1.
    pub fn partial(&self) -> u8 {
        self.state.text.partial
    }

    /// The byte before its own.
    pub fn last_byte(&self) -> u8 {
        self.state.text.atom(Atom::Byte1) as u8
    }
}
