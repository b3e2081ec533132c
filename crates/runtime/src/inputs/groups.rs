//! The state that is carried from row to row beside the tables, and the formulas of the groups of inputs that
//! [`with_input_groups`](crate::with_input_groups) lists.
//!
//! A decoder drives this state a row at a time, and the feature pass `ROWS` rows at a time. Costly arithmetic belongs
//! in `write` and `measure`, which the feature pass vectorises across its rows.

use super::experts::Spread;
use super::means::Means;
use super::row::{Outcome, Reference};
use super::text::Text;
use crate::spec::{Atom, GroupSwitches, Spec};
use crate::vector::lanes::{LANES, Lanes};
use crate::vector::math::{exp, ln, squash};

/// Sums over the finished bits of the current byte and word, in nats.
#[derive(Clone, Copy, Default)]
struct Spans {
    /// What the specialist, one chosen expert, would have saved against the reference, the logit that the network corrects.
    byte_gain: f32,
    word_gain: f32,
    /// What the reference cost.
    byte_cost: f32,
    word_cost: f32,
    last_byte_cost: f32,
}

/// The state of one stream. Each method that takes a `row` counts it within the current `ROWS`.
pub struct RunningState<const ROWS: usize> {
    pub text: Text,
    pub means: Means,
    /// The running means before the next row.
    pub mean_values: Lanes,
    pub switches: GroupSwitches,
    /// The number of gated columns.
    experts: f32,
    spans: Spans,
    /// The inputs of `spans` on each row, before they are squashed.
    span_inputs: [[f32; ROWS]; 5],
    /// What the specialist would have saved on each row.
    gains: [f32; ROWS],
}

impl<const ROWS: usize> RunningState<ROWS> {
    pub fn new(spec: &Spec) -> Self {
        Self {
            text: Text::new(spec.features.letter_bits()),
            means: Means::new(&spec.features.means),
            mean_values: [0.0; LANES],
            switches: spec.features.groups,
            experts: spec.gated().len() as f32,
            spans: Spans::default(),
            span_inputs: [[0.0; ROWS]; 5],
            gains: [0.0; ROWS],
        }
    }

    pub fn clear(&mut self) {
        self.text.clear();
        self.mean_values = [0.0; LANES];
        self.spans = Spans::default();
    }

    /// Saves the state before a row, for [`Self::write`].
    #[inline(always)]
    pub fn snapshot(&mut self, row: usize) {
        let Spans { byte_gain, word_gain, byte_cost, word_cost, last_byte_cost } = self.spans;
        let values = [3.0 * byte_gain, 3.0 * word_gain, byte_cost, word_cost, last_byte_cost];
        for (inputs, value) in self.span_inputs.iter_mut().zip(values) {
            inputs[row] = value;
        }
    }

    /// Writes the groups' columns of all rows as `convert` makes them, and returns the rest of `out`.
    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    pub fn write<'a, T>(
        &self,
        mut out: &'a mut [[T; ROWS]],
        reference: impl Fn(usize) -> Reference,
        spread: &Spread<ROWS>,
        convert: impl Fn(f32) -> T,
    ) -> &'a mut [[T; ROWS]] {
        if self.switches.spread {
            let columns = out.split_off_mut(..4).expect("the spec counts these columns");
            for row in 0..ROWS {
                let p_miss = reference(row).p_miss;
                // How far the experts' mean probability lies from the reference, in units of its variance.
                let shift = (p_miss - spread.p_misses[row] / self.experts) / (p_miss * (1.0 - p_miss) + 1e-5);
                columns[0][row] = convert(0.6 * squash(32.0 * spread.squares[row] / self.experts));
                columns[1][row] = convert(squash(spread.above[row]));
                columns[2][row] = convert(squash(-spread.below[row]));
                columns[3][row] = convert(squash(4.0 * shift));
            }
        }
        if self.switches.spans {
            for inputs in &self.span_inputs {
                let column = out.split_off_first_mut().expect("the spec counts these columns");
                for row in 0..ROWS {
                    column[row] = convert(squash(inputs[row]));
                }
            }
        }
        out
    }

    /// Computes what [`Self::record`] needs, from each row's reference, its specialist's lead and its bit.
    #[inline(always)]
    pub fn measure(&mut self, rows: impl Fn(usize) -> (Reference, f32, bool)) {
        for row in 0..ROWS {
            let (reference, specialist_lead, bit) = rows(row);
            let Outcome { cost, miss, .. } = reference.outcome(bit);
            self.gains[row] = cost - ln(1.0 + exp((2.0 * miss - 1.0) * (reference.margin + specialist_lead)));
        }
    }

    /// Updates the sums and means with the outcome of a coded row. [`Self::push`] must follow.
    #[inline(always)]
    pub fn record(&mut self, row: usize, outcome: &Outcome) {
        self.spans.byte_gain += self.gains[row];
        self.spans.word_gain += self.gains[row];
        self.spans.byte_cost += outcome.cost;
        self.spans.word_cost += outcome.cost;
        self.mean_values = self.means.after(self.mean_values, outcome.cost, outcome.surprise, outcome.miss);
    }

    /// Appends the bit of any row, coded or not, and returns the byte if the bit finishes one.
    #[inline(always)]
    pub fn push(&mut self, bit: bool) -> Option<u8> {
        let byte = self.text.push(bit)?;
        let Spans { word_gain, word_cost, .. } =
            if self.text.atom(Atom::Word) == 0 { Spans::default() } else { self.spans };
        self.spans = Spans { word_gain, word_cost, last_byte_cost: self.spans.byte_cost, ..Spans::default() };
        Some(byte)
    }
}
