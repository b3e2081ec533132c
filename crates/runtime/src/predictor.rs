//! The mixer as a compressor calls it.

use pulp::{Simd, WithSimd};

use crate::buffer::Buffer;
use crate::history::History;
use crate::isa::Isa;
use crate::layout::{CONTEXT_SCALE, LEAD_GAIN, Layout, SEQUENCE_ROWS};
use crate::math::{probability, squash};
use crate::model::Model;
use crate::network::Network;
use crate::quantise::count;
use crate::row::byte_inputs;

/// A model with the state of one stream. It allocates only when it is made.
pub struct Predictor {
    isa: Isa,
    layout: Layout,
    scales: Vec<f32>,
    /// The gain of each running value.
    gains: Vec<f32>,
    history: History,
    network: Network,
    stored: Vec<i8>,
    inputs: Buffer,
    awaits_update: bool,
}

impl Predictor {
    /// A predictor at the start of a stream.
    pub fn new(model: &Model) -> Self {
        Self::with(model, Isa::best(), model.spec().reset_bytes)
    }

    /// Starts afresh, after `bytes`: the text that comes before the next bit.
    pub fn prime(&mut self, bytes: &[u8]) {
        self.history.prime(bytes);
        self.awaits_update = false;
    }

    /// The probability, out of 65536 and never 0, that the next bit is a 1.
    ///
    /// `logits` has a natural-log logit for each of [`Model::slots`]. A replace model ignores
    /// `final_p` and the final mixer's logit, which may be left out when it comes last.
    ///
    /// # Panics
    /// If a logit is missing, or the last prediction has had no [`Self::update`].
    pub fn predict(&mut self, logits: &[f32], final_p: u16) -> u16 {
        let needed = self.layout.experts.last().map_or(0, |column| column + 1);
        assert!((needed..=self.stored.len()).contains(&logits.len()), "give a logit for each of the model's slots");
        self.isa.dispatch(Predict { predictor: self, logits, final_p })
    }

    /// Takes in the bit that was coded.
    ///
    /// # Panics
    /// If the bit was not predicted first.
    pub fn update(&mut self, bit: bool) {
        assert!(std::mem::take(&mut self.awaits_update), "call predict before update, on every bit");
        self.isa.dispatch(Update { history: &mut self.history, bit });
    }
}

#[doc(hidden)]
impl Predictor {
    /// A predictor on a chosen instruction set, with its own reset period.
    pub fn with(model: &Model, isa: Isa, reset_bytes: usize) -> Self {
        let (spec, layout) = (model.spec(), model.spec().layout());
        let (per_expert, per_row) = layout.split_means();
        let repeated = per_expert.iter().flat_map(|mean| std::iter::repeat_n(mean, layout.experts.len()));
        Self {
            isa,
            scales: spec.columns.scales.clone(),
            gains: repeated.chain(per_row).map(|mean| mean.gain).collect(),
            history: History::new(spec, reset_bytes),
            network: Network::new(&layout, model.weights()),
            stored: vec![0; layout.stored_columns],
            inputs: Buffer::zeros(layout.inputs()),
            awaits_update: false,
            layout,
        }
    }

    /// The last prediction's inputs, and the history that gave them.
    pub fn inputs(&self) -> (&[f32], &History) {
        (&self.inputs[..self.layout.inputs()], &self.history)
    }

    /// The last prediction's gate for each expert read, then its bias.
    pub fn gates(&self) -> &[f32] {
        &self.network.gates()[..self.layout.gates()]
    }
}

struct Predict<'a> {
    predictor: &'a mut Predictor,
    logits: &'a [f32],
    final_p: u16,
}

impl WithSimd for Predict<'_> {
    type Output = u16;

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) -> u16 {
        let Predictor { layout, scales, gains, history, network, stored, inputs, awaits_update, .. } = self.predictor;
        assert!(!std::mem::replace(awaits_update, true), "call update after predict, on every bit");
        for ((stored, &logit), &scale) in stored.iter_mut().zip(self.logits).zip(&*scales) {
            *stored = count(logit, scale);
        }
        history.observe(stored, self.final_p);
        if history.rows().is_multiple_of(SEQUENCE_ROWS as u64) {
            network.forget();
        }
        let (inputs, reference) = (&mut **inputs, history.reference());
        for (input, lead) in inputs.iter_mut().zip(history.leads()) {
            *input = squash(LEAD_GAIN * lead);
        }
        for ((input, mean), gain) in inputs[layout.experts.len()..].iter_mut().zip(history.means()).zip(&*gains) {
            *input = squash(gain * mean);
        }
        inputs[layout.confidence_at()..layout.bytes_at()].copy_from_slice(&reference.confidence());
        if layout.byte_inputs {
            inputs[layout.bytes_at()..layout.context_at()]
                .copy_from_slice(&byte_inputs(history.partial(), history.last_byte()));
        }
        for (input, &column) in inputs[layout.context_at()..].iter_mut().zip(history.columns()) {
            *input = f32::from(column) * CONTEXT_SCALE;
        }
        probability(reference.sign * (reference.margin + network.correction(inputs, history.leads())))
    }
}

struct Update<'a> {
    history: &'a mut History,
    bit: bool,
}

impl WithSimd for Update<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) {
        self.history.learn(self.bit);
    }
}
