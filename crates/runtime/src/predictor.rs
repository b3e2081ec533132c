//! The mixer as a compressor calls it.

use pulp::{Simd, WithSimd};

use crate::buffer::Buffer;
use crate::history::History;
use crate::isa::Isa;
use crate::lanes::load;
use crate::layout::{LANES, Layout, SEQUENCE_ROWS, padded};
use crate::math::probability;
use crate::model::Model;
use crate::network::Network;
use crate::quantise::count;

/// A model with the state of one stream. It allocates only when it is made.
pub struct Predictor {
    isa: Isa,
    layout: Layout,
    scales: Buffer,
    logits: Buffer,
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
        assert!(
            (needed..=self.layout.stored_columns).contains(&logits.len()),
            "give a logit for each of the model's slots"
        );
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
        Self {
            isa,
            scales: Buffer::of(&spec.columns.scales),
            logits: Buffer::zeros(layout.stored_columns),
            history: History::new(spec, reset_bytes),
            network: Network::new(&layout, model.weights()),
            stored: vec![0; padded(layout.stored_columns)],
            inputs: Buffer::zeros(layout.inputs() + LANES),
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
        let Predictor { scales, logits, history, network, stored, inputs, awaits_update, .. } = self.predictor;
        assert!(!std::mem::replace(awaits_update, true), "call update after predict, on every bit");
        logits[..self.logits.len()].copy_from_slice(self.logits);
        for (stored, at) in stored.as_chunks_mut::<LANES>().0.iter_mut().zip((0..).step_by(LANES)) {
            let (logits, scales, mut counts) = (load(logits, at), load(scales, at), [0; LANES]);
            for lane in 0..LANES {
                counts[lane] = count(logits[lane], scales[lane]);
            }
            *stored = counts;
        }
        history.observe(stored, self.final_p);
        if history.rows().is_multiple_of(SEQUENCE_ROWS as u64) {
            network.forget();
        }
        history.write_inputs(inputs);
        let reference = history.reference();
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
