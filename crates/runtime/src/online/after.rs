//! The online mixers after the network, which learn what it gets wrong on this stream. They play no part in training.
//!
//! Like the network, they see logits times the reference's sign. Their inputs are three runs of whole vectors: the last
//! hidden layer's outputs, what the gates multiply (the gated experts' logits less the reference, and a wide model's
//! pools), and in a wide model every expert, unless the settings leave those out.

use super::selected::SelectedMixers;
use crate::inputs::experts::Experts;
use crate::lanes;
use crate::network::Network;
use crate::spec::{Mixers, Spec};
use crate::vector::lanes::{LANES, load, padded, stop_loop_vectoriser, store};

/// These bring the hidden outputs and the gated values to the scale of a quantised expert.
const HIDDEN_GAIN: f32 = 20.0;
const GATED_GAIN: f32 = 10.0;

/// The state of one stream.
pub(crate) struct After {
    selected: SelectedMixers,
    /// The length of the first two runs of inputs.
    hidden: usize,
    gated: usize,
}

impl After {
    pub fn new(settings: &Mixers, spec: &Spec) -> Self {
        let [hidden, gated, _] = spec.online_after_runs(Some(settings)).map(padded);
        Self { selected: SelectedMixers::new(settings, &spec.columns, spec.online_after_inputs()), hidden, gated }
    }

    /// Forgets what was learnt, for a stream in which `bytes` is the text before the next bit.
    pub fn restart(&mut self, bytes: &[u8]) {
        self.selected.restart(bytes);
    }

    /// Corrects the margin that `network` has just computed for a stored row.
    #[inline(always)]
    pub fn correct(&mut self, margin: f32, network: &Network, experts: &Experts, stored: &[i8]) -> f32 {
        let mut inputs = &mut self.selected.inputs.values[..];
        let runs = [(network.last_hidden(), self.hidden, HIDDEN_GAIN), (network.gated(), self.gated, GATED_GAIN)];
        for (values, length, gain) in runs {
            for at in (0..length).step_by(LANES) {
                let values = load(values, at);
                store(inputs, at, lanes!(|i| gain * values[i]));
            }
            inputs = &mut inputs[length..];
        }
        for (quantised, at) in experts.front.vectors().take(inputs.len() / LANES) {
            store(inputs, at, lanes!(|i| experts.estimate.sign * quantised[i]));
            stop_loop_vectoriser();
        }
        self.selected.predict(margin, stored)
    }

    /// Learns from whether the corrected row's bit was the one that its reference favoured.
    #[inline(always)]
    pub fn learn(&mut self, is_hit: bool) {
        self.selected.rows = self.selected.rows.saturating_add(1);
        self.selected.learn(is_hit);
    }

    /// Takes in any bit, coded or not.
    #[inline(always)]
    pub fn push(&mut self, bit: bool) {
        self.selected.text.push(bit);
    }
}
