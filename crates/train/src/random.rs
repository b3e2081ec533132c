//! Seeded randomness whose values are part of a run's definition, so no library update can move them.

use mixtrain_runtime::spec::shape::{Shape, Tensor};

/// The SplitMix64 generator.
#[derive(Clone, Debug)]
pub struct Random(u64);

impl Random {
    /// The generator for one `stream` (a purpose, an epoch, a step) of a `seed`.
    pub fn new(seed: u64, stream: u64) -> Self {
        Self(Self(seed).word() ^ Self(!stream).word().rotate_left(17))
    }

    /// 64 random bits.
    pub fn word(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ z >> 31
    }

    /// Uniform in `0..bound`.
    pub fn below(&mut self, bound: usize) -> usize {
        ((u128::from(self.word()) * bound as u128) >> 64) as usize
    }

    /// Uniform in `-1.0..1.0`.
    pub fn signed(&mut self) -> f32 {
        (self.word() >> 40) as f32 / 8_388_608.0 - 1.0
    }

    /// Flat weights, uniform within each tensor's `bound`. A tensor that has none stays zero and draws nothing.
    pub fn weights(&mut self, shape: &Shape, bound: impl Fn(&Tensor) -> Option<f32>) -> Vec<f32> {
        let mut weights = vec![0.0; shape.flat_len()];
        for tensor in shape.tensors() {
            let Some(bound) = bound(&tensor) else { continue };
            tensor.indices.iter().for_each(|&index| weights[index] = bound * self.signed());
        }
        weights
    }

    /// Puts `items` in a uniformly random order.
    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in (1..items.len()).rev() {
            items.swap(last, self.below(last + 1));
        }
    }
}
