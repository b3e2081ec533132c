//! A group of mixers that each pick a weight vector by context. Their dot products are added to a given logit, and all
//! learn from the error of the total.

use super::{Inputs, add_scaled, error};
use crate::inputs::text::Text;
use crate::lanes;
use crate::spec::{Columns, IntegerColumn, Mixers, Part};
use crate::vector::buffer::Buffer;
use crate::vector::lanes::{LANES, dot, load, padded, stop_loop_vectoriser, store};
use crate::vector::math::{ROUNDER, clamp, flush_subnormal};

/// A bit for each byte that the selectors' words are made of: A to Z, a to z, and those over 127.
const LETTERS: [u32; 8] = [0, 0, 0x07ff_fffe, 0x07ff_fffe, !0, !0, !0, !0];
/// The given logit is bounded by this where it is a regressor, which keeps the regression stable.
const GIVEN_LIMIT: f32 = 8.0;
/// The learning rate of that regression.
const SLOPE_RATE: f32 = 0.01;

/// A learning rate that falls from `last + excess` towards `last`.
#[derive(Clone, Copy)]
pub(crate) struct Schedule {
    pub last: f32,
    pub excess: f32,
    pub decay_rows: f32,
}

impl Schedule {
    /// More inputs spread a step over more directions, so they take a higher rate. More mixers add up their steps, so
    /// they take a lower one. With that allowed for, the same settings serve models of any size.
    fn new(settings: &Mixers, inputs: usize, mixers: usize) -> Self {
        let factor = (inputs as f64 / mixers.max(1) as f64).sqrt();
        let [last, excess] =
            [settings.last_rate, settings.rate - settings.last_rate].map(|rate| (factor * rate) as f32);
        Self { last, excess, decay_rows: settings.decay_rows as f32 }
    }

    /// That of a group's selected mixers.
    pub fn of_selected(settings: &Mixers, inputs: usize) -> Self {
        Self::new(settings, inputs, settings.selectors.len())
    }

    /// That of the plain mixer which comes first before the network. In trials on text, its best rate was that of a group
    /// of four.
    pub fn of_plain(settings: &Mixers, inputs: usize) -> Self {
        Self::new(settings, inputs, 4)
    }

    /// The rate once so many rows have been seen.
    #[inline(always)]
    pub(super) fn after(self, rows: i32) -> f32 {
        self.last + self.excess / (1.0 + rows as f32 / self.decay_rows)
    }
}

/// One mixer's place among the group's weights, and how it picks a vector there.
struct Table {
    /// The parts of its selector, each with its radix, and with its column if a stored row holds it.
    parts: Vec<(Part, u32, Option<IntegerColumn>)>,
    vectors: u32,
    /// The index of its first weight, and of the first weight of the vector that the last row picked.
    start: usize,
    picked: usize,
}

/// The state of one stream.
pub(super) struct SelectedMixers {
    tables: Vec<Table>,
    weights: Buffer,
    schedule: Schedule,
    pub text: Text,
    /// The rows that have been counted for the schedule.
    pub rows: i32,
    /// The caller writes a row's values here, and [`Self::predict`] makes them the mixers' inputs.
    pub inputs: Inputs,
    /// Each input's regression slope on the given logit.
    slopes: Buffer,
    given: f32,
    /// The given logit, and then the running total after each mixer.
    pub totals: Vec<f32>,
}

impl SelectedMixers {
    pub fn new(settings: &Mixers, columns: &Columns, inputs: usize) -> Self {
        let part = |&part: &Part| {
            let column =
                if let Part::Column(at) = part { Some(at) } else { columns.place().filter(|_| part == Part::Place) };
            (part, part.radix(columns), column.map(|at| columns.integer_at(at)))
        };
        let mut tables = Vec::new();
        let mut start = 0;
        for mixer in settings.each(columns) {
            tables.push(Table {
                parts: mixer.parts.iter().map(part).collect(),
                vectors: mixer.vectors,
                start,
                picked: 0,
            });
            start += mixer.vectors as usize * padded(inputs);
        }
        Self {
            tables,
            weights: Buffer::zeros(start),
            schedule: Schedule::of_selected(settings, inputs),
            text: Text::new(LETTERS),
            rows: 0,
            inputs: Inputs::new(inputs),
            slopes: Buffer::zeros(inputs),
            given: 0.0,
            totals: vec![0.0; settings.outputs()],
        }
    }

    /// Forgets what was learnt, for a stream in which `bytes` is the text before the next bit.
    pub fn restart(&mut self, bytes: &[u8]) {
        if std::mem::take(&mut self.rows) > 0 {
            self.weights.fill(0.0);
            self.slopes.fill(0.0);
        }
        self.text.restart(bytes);
    }

    /// Adds each mixer's dot product to `given`, and returns the total. `stored` is the row, for its context columns.
    #[inline(always)]
    pub fn predict(&mut self, given: f32, stored: &[i8]) -> f32 {
        self.given = flush_subnormal(clamp(given, GIVEN_LIMIT));
        // All experts rise and fall with the given logit. That one shared direction would limit the rate, and leave the
        // others slow to learn, so each input keeps only what that logit does not explain.
        for at in (0..self.slopes.len()).step_by(LANES) {
            let values = load(&self.inputs.values, at);
            let slopes = load(&self.slopes, at);
            let residuals = lanes!(|i| (clamp(values[i] - slopes[i] * self.given, 127.0) + ROUNDER) - ROUNDER);
            store(&mut self.inputs.values, at, residuals);
            stop_loop_vectoriser();
        }
        let inputs = &self.inputs.values[..];
        self.totals[0] = given;
        for (at, table) in self.tables.iter_mut().enumerate() {
            let mut index = 0u32;
            for &(part, radix, column) in &table.parts {
                let digit = match (part, column) {
                    (_, Some(column)) => column.read(stored) as u32,
                    (Part::Text(atom), _) => self.text.atom(atom),
                    (Part::Partial, _) => self.text.partial.into(),
                    (Part::Confidence, _) => (self.given.abs() as u32).min(7),
                    (Part::Place | Part::Column(_), None) => self.text.partial.ilog2(),
                };
                index = index.wrapping_mul(radix).wrapping_add(digit);
            }
            table.picked = table.start + (index % table.vectors) as usize * inputs.len();
            self.totals[at + 1] = self.totals[at] + dot(&self.weights[table.picked..][..inputs.len()], inputs);
        }
        self.totals[self.tables.len()]
    }

    /// Takes a step on the row that was predicted.
    #[inline(always)]
    pub fn learn(&mut self, bit: bool) {
        let error = error(self.totals[self.tables.len()], bit);
        let Some(step) = self.inputs.step(self.schedule.after(self.rows), error) else { return };
        let inputs = &self.inputs.values[..];
        for table in &self.tables {
            add_scaled(&mut self.weights[table.picked..][..inputs.len()], step, inputs);
        }
        // The squared error weights each row as the loss's curvature does, on average.
        add_scaled(&mut self.slopes, SLOPE_RATE * error * error * self.given, inputs);
    }
}
