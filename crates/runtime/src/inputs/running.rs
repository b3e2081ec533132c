//! What is carried from row to row beside the tables: the text, the running means and the groups of inputs.
//!
//! A decoder drives it a row at a time, and the feature pass `ROWS` rows at a time.

use super::groups::{self, InputGroup, Observation};
use super::means::Means;
use super::row::Outcome;
use super::text::Text;
use crate::spec::{Features, GroupSwitches};
use crate::vector::lanes::{LANES, Lanes};

/// One group, with its state before each row and what it measured on each.
struct Driven<Group, const COLUMNS: usize, const ROWS: usize> {
    group: Group,
    states: [[f32; ROWS]; COLUMNS],
    measured: [f32; ROWS],
}

impl<Group: InputGroup<COLUMNS>, const COLUMNS: usize, const ROWS: usize> Driven<Group, COLUMNS, ROWS> {
    fn new() -> Self {
        Self { group: Group::default(), states: [[0.0; ROWS]; COLUMNS], measured: [0.0; ROWS] }
    }

    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    fn write<T>(&self, out: &mut [[T; ROWS]], rows: &impl Fn(usize) -> Observation, store: &impl Fn(f32) -> T) {
        let out = &mut out[..COLUMNS];
        for row in 0..ROWS {
            let mut state = [0.0; COLUMNS];
            for column in 0..COLUMNS {
                state[column] = self.states[column][row];
            }
            let values = Group::columns(state, &rows(row));
            for column in 0..COLUMNS {
                out[column][row] = store(values[column]);
            }
        }
    }
}

macro_rules! define_running_state {
    ($($(#[$meta:meta])* $key:ident: $type:ident, columns = $columns:literal, needs_text = $text:literal,
        version = $version:literal;)*) => {
        /// The state of one stream. Each method that takes a `row` counts it within the current `ROWS`.
        pub struct RunningState<const ROWS: usize> {
            /// The text before the next row.
            pub text: Text,
            /// How the running means move.
            pub means: Means,
            /// Their values before the next row.
            pub mean_values: Lanes,
            /// The groups that are on.
            pub switches: GroupSwitches,
            $($key: Driven<groups::$type, $columns, ROWS>,)*
        }

        impl<const ROWS: usize> RunningState<ROWS> {
            /// The state after a reset, before any text.
            pub fn new(features: &Features) -> Self {
                Self {
                    text: Text::new(features.letter_bits()),
                    means: Means::new(&features.means),
                    mean_values: [0.0; LANES],
                    switches: features.groups,
                    $($key: Driven::new(),)*
                }
            }

            /// Goes back to that state.
            pub fn clear(&mut self) {
                self.text.clear();
                self.mean_values = [0.0; LANES];
                $(self.$key = Driven::new();)*
            }

            /// Keeps each group's state before a row, for [`Self::write`].
            #[inline(always)]
            pub fn note(&mut self, row: usize) {
                $(for (states, value) in self.$key.states.iter_mut().zip(self.$key.group.state()) {
                    states[row] = value;
                })*
            }

            /// Writes the groups' columns of all rows as `store` converts them, and returns the rest of `out`.
            #[inline(always)]
            pub fn write<'a, T>(
                &self,
                mut out: &'a mut [[T; ROWS]],
                rows: impl Fn(usize) -> Observation,
                store: impl Fn(f32) -> T,
            ) -> &'a mut [[T; ROWS]] {
                $(if self.switches.$key {
                    self.$key.write(out, &rows, &store);
                    out = &mut out[$columns..];
                })*
                out
            }

            /// Measures all rows, given their bits, for [`Self::record`].
            #[inline(always)]
            pub fn measure(&mut self, rows: impl Fn(usize) -> (Observation, bool)) {
                $(for row in 0..ROWS {
                    let (observation, bit) = rows(row);
                    self.$key.measured[row] = groups::$type::measure(&observation, &observation.reference.outcome(bit));
                })*
            }

            /// Takes in how a coded row came out. [`Self::push`] must follow.
            #[inline(always)]
            pub fn record(&mut self, row: usize, outcome: &Outcome) {
                $(self.$key.group.record(outcome, self.$key.measured[row]);)*
                self.mean_values = self.means.after(self.mean_values, outcome.cost, outcome.surprise, outcome.miss);
            }

            /// Takes in the bit of any row, and returns the byte if the bit finishes one.
            #[inline(always)]
            pub fn push(&mut self, bit: bool) -> Option<u8> {
                let byte = self.text.push(bit)?;
                $(self.$key.group.finish_byte(&self.text);)*
                Some(byte)
            }
        }
    };
}
crate::with_input_groups!(define_running_state);
