//! The formulas of each group of inputs that [`with_input_groups`](crate::with_input_groups) lists.

use super::experts::Spread;
use super::row::{Outcome, Reference};
use super::text::Text;
use crate::spec::Atom;
use crate::vector::math::{exp, ln, squash};

/// What a group may read of a row before its bit is known.
#[derive(Clone, Copy)]
pub struct Observation {
    /// The prediction that the model corrects.
    pub reference: Reference,
    /// The specialist's lead over it, or 0 if there is none.
    pub specialist_lead: f32,
    /// Sums over the gated columns. They take time, so only `columns` gets them, and only if `spread` is on.
    pub spread: Spread<1>,
    /// How many such columns there are.
    pub experts: usize,
}

/// A group of `COLUMNS` inputs, and what it remembers. The feature pass runs the functions that take no `self` over
/// many rows at once in vectors, so costly arithmetic belongs in those.
pub trait InputGroup<const COLUMNS: usize>: Default {
    /// What each column is to be made from, as it stands before a row.
    #[inline(always)]
    fn state(&self) -> [f32; COLUMNS] {
        [0.0; COLUMNS]
    }

    /// A row's inputs.
    fn columns(state: [f32; COLUMNS], row: &Observation) -> [f32; COLUMNS];

    /// A number that [`Self::record`] needs of a coded row.
    #[inline(always)]
    fn measure(_row: &Observation, _outcome: &Outcome) -> f32 {
        0.0
    }

    /// Takes in a coded row.
    #[inline(always)]
    fn record(&mut self, _outcome: &Outcome, _measured: f32) {}

    /// Takes in the end of a byte, whether or not its last row was coded.
    #[inline(always)]
    fn finish_byte(&mut self, _text: &Text) {}
}

/// The size of the experts' leads, the highest and the lowest, and how far their mean probability lies from the
/// reference.
#[derive(Default)]
pub struct Disagreement;

impl InputGroup<4> for Disagreement {
    #[inline(always)]
    fn columns(_: [f32; 4], row: &Observation) -> [f32; 4] {
        let Spread { squares: [squares], p_misses: [p_misses], above: [above], below: [below] } = row.spread;
        let p_miss = row.reference.p_miss;
        let experts = row.experts as f32;
        let shift = (p_miss - p_misses / experts) / (p_miss * (1.0 - p_miss) + 1e-5);
        [0.6 * squash(32.0 * squares / experts), squash(above), squash(-below), squash(4.0 * shift)]
    }
}

/// Sums over the finished bits of the current byte and word, in nats.
#[derive(Clone, Copy, Default)]
pub struct Spans {
    /// What the specialist would have saved against the reference.
    byte_gain: f32,
    word_gain: f32,
    /// What the reference cost.
    byte_cost: f32,
    word_cost: f32,
    last_byte_cost: f32,
}

impl InputGroup<5> for Spans {
    #[inline(always)]
    fn state(&self) -> [f32; 5] {
        [3.0 * self.byte_gain, 3.0 * self.word_gain, self.byte_cost, self.word_cost, self.last_byte_cost]
    }

    #[inline(always)]
    fn columns(mut state: [f32; 5], _: &Observation) -> [f32; 5] {
        for sum in &mut state {
            *sum = squash(*sum);
        }
        state
    }

    /// What the specialist would have saved.
    #[inline(always)]
    fn measure(row: &Observation, outcome: &Outcome) -> f32 {
        outcome.cost - ln(1.0 + exp((2.0 * outcome.miss - 1.0) * (row.reference.margin + row.specialist_lead)))
    }

    #[inline(always)]
    fn record(&mut self, outcome: &Outcome, gain: f32) {
        self.byte_gain += gain;
        self.word_gain += gain;
        self.byte_cost += outcome.cost;
        self.word_cost += outcome.cost;
    }

    #[inline(always)]
    fn finish_byte(&mut self, text: &Text) {
        let Self { word_gain, word_cost, byte_cost, .. } = *self;
        *self = Self { last_byte_cost: byte_cost, ..Self::default() };
        if text.atom(Atom::Word) != 0 {
            self.word_gain = word_gain;
            self.word_cost = word_cost;
        }
    }
}
