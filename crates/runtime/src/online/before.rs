//! The online mixers before the network. They depend on none of its weights, so training runs them once along a stream,
//! and from then on takes their logits as further experts.

use super::selected::{Schedule, SelectedMixers};
use super::{PlainMixer, error};
use crate::inputs::experts::QuantisedColumns;
use crate::spec::{Column, Columns, Mixers, Role};
use crate::vector::math::round_i8;

/// Beyond this logit of the plain mixer there is little left to save, so the selected mixers skip the row.
const SURE_LOGIT: f32 = 9.0;

/// The state of one stream. A plain mixer gives a first logit, and the selected ones correct that.
pub struct Before {
    experts: QuantisedColumns,
    plain: PlainMixer,
    plain_schedule: Schedule,
    selected: SelectedMixers,
    /// The plain mixer's logit on the last row.
    logit: f32,
    outputs: Vec<i8>,
}

impl Before {
    /// At the start of a stream whose stored rows have these columns.
    pub fn new(settings: &Mixers, columns: &Columns) -> Self {
        let experts = columns.experts().len();
        Self {
            experts: QuantisedColumns::new(columns.experts()),
            plain: PlainMixer::new(experts),
            plain_schedule: Schedule::of_plain(settings, experts),
            selected: SelectedMixers::new(settings, columns, experts),
            logit: 0.0,
            outputs: vec![0; settings.outputs()],
        }
    }

    /// Forgets what was learnt, for a stream in which `bytes` is the text before the next bit.
    pub fn restart(&mut self, bytes: &[u8]) {
        self.plain.restart();
        self.selected.restart(bytes);
    }

    /// Keeps what was learnt, and goes on after a gap in the stream that ends with `bytes`.
    pub fn jump(&mut self, bytes: &[u8]) {
        self.selected.text.restart(bytes);
    }

    /// The quantised values of [`Mixers::output_columns`] on a stored row.
    #[inline(always)]
    pub fn predict(&mut self, stored: &[i8]) -> &[i8] {
        let quantise = |logit: f32| round_i8(logit / Column::step(Role::Online));
        self.experts.read(stored);
        self.logit = self.plain.sum(&self.experts);
        if self.logit.abs() < SURE_LOGIT {
            self.selected.inputs.values.copy_from_slice(&self.plain.inputs.values);
            self.selected.predict(self.logit, stored);
            self.outputs.iter_mut().zip(&self.selected.totals).for_each(|(output, &total)| *output = quantise(total));
        } else {
            self.outputs.fill(quantise(self.logit));
        }
        &self.outputs
    }

    /// Takes in the bit of the row that was predicted.
    #[inline(always)]
    pub fn update(&mut self, bit: bool) {
        self.selected.rows = self.selected.rows.saturating_add(1);
        self.plain.learn(self.plain_schedule.after(self.selected.rows), error(self.logit, bit));
        if self.logit.abs() < SURE_LOGIT {
            self.selected.learn(bit);
        }
        self.skip(bit);
    }

    /// Takes in a bit that has no experts.
    #[inline(always)]
    pub fn skip(&mut self, bit: bool) {
        self.selected.text.push(bit);
    }
}
