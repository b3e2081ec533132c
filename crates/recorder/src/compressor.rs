//! The stages put together, a record for each bit.

use mixtrain_data::layout::SLOTS;
use mixtrain_data::trace::TraceRecord;
use mixtrain_runtime::{Probability, ProbabilityBits};

use crate::mixer::{Mixer, Sse};
use crate::models::{INPUTS, Models};

const EXPERTS: usize = 7;

/// The built-in compressor's predictor.
pub struct Compressor {
    models: Models,
    experts: [Mixer<INPUTS>; EXPERTS],
    last: Mixer<EXPERTS>,
    sse: Sse,
}

impl Compressor {
    /// The trace slots that it fills: its experts', then its final mixer's.
    pub const SLOTS: [u8; EXPERTS + 1] = [0, 1, 2, 3, 4, 5, 6, 25];

    /// A compressor that has seen nothing.
    #[allow(clippy::new_without_default)]
    pub fn new() -> Self {
        Self {
            models: Models::new(),
            experts: [0.004, 0.01, 0.015, 0.015, 0.006, 0.006, 0.004].map(|rate| Mixer::new(256, 0.12, rate)),
            last: Mixer::new(1, 1.0 / EXPERTS as f32, 0.002),
            sse: Sse::new(),
        }
    }

    /// Predicts a byte's bits from the top, learning from each after its prediction.
    pub fn code_byte(&mut self, byte: u8) -> [TraceRecord; 8] {
        [7, 6, 5, 4, 3, 2, 1, 0].map(|place| self.code_bit(byte >> place & 1 == 1))
    }

    fn code_bit(&mut self, bit: bool) -> TraceRecord {
        let inputs = self.models.predict();
        let Models { partial, recent, known, .. } = self.models;
        let [last, before, ..] = recent.to_le_bytes().map(usize::from);
        let contexts = [0, partial, last, before, self.models.match_bucket(), known, partial.ilog2() as usize];
        let experts = std::array::from_fn(|at| self.experts[at].mix_and_learn(contexts[at], &inputs, bit));
        let mixed = self.last.mix_and_learn(0, &experts, bit);
        let refined = self.sse.refine_and_learn(partial, mixed, bit);
        self.models.update(bit);
        let mut logits = [0.0; SLOTS];
        logits[..EXPERTS].copy_from_slice(&experts);
        logits[SLOTS - 1] = mixed;
        let final_p = Probability::of_logit(refined, ProbabilityBits::NARROW).numerator(ProbabilityBits::NARROW);
        TraceRecord::new(final_p as u16, bit, logits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bits_per_byte(text: &[u8]) -> f64 {
        let mut compressor = Compressor::new();
        let records = text.iter().flat_map(|&byte| compressor.code_byte(byte));
        records.map(|record| record.bits()).sum::<f64>() / text.len() as f64
    }

    #[test]
    fn compresses_text() {
        // Five words at random hold 2.32 bits in 4.2 bytes.
        let words = ["the ", "cat ", "sat ", "on ", "mats, "];
        let mut random = fastrand::Rng::with_seed(1);
        let text: String = (0..2000).map(|_| words[random.usize(..5)]).collect();
        assert!((0.55..0.8).contains(&bits_per_byte(text.as_bytes())));
    }

    #[test]
    fn cannot_compress_noise() {
        let mut random = fastrand::Rng::with_seed(1);
        let noise: Vec<u8> = (0..20_000).map(|_| random.u8(..)).collect();
        assert!((8.0..8.4).contains(&bits_per_byte(&noise)));
    }
}
