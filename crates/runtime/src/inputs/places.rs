//! Hashes the text's contexts, and finds their slots in the table.
//!
//! A context's slots for half a byte lie within one kilobyte, so that its four bits cost one address translation.

use std::collections::BTreeSet;

use super::text::{Text, mix};
use crate::spec::{Atom, Features, Table};
use crate::vector::lanes::stop_loop_vectoriser;

/// A word for each context, so that all contexts are hashed in one vector.
type Words = [u32; Features::MAX_TABLES];

/// The contexts of one row.
#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
pub struct SlotAddresses {
    /// Each context's hash.
    pub hashes: Words,
    /// The index of each context's slot.
    pub slots: Words,
}

/// Hashes all of a model's contexts side by side.
pub struct ContextHasher {
    /// For each atom that a key has, all ones in the lanes of the contexts that have it.
    keys: Vec<(Atom, Words)>,
    /// All ones in the lanes that have a context. Unused lanes are masked, so they point at the table's first slots.
    in_use: Words,
    shift: u32,
    /// The hash of each context's atoms.
    byte_hashes: Words,
    /// Each context's base slot for the current half byte. A bit's slot is the base XOR the half byte so far.
    pub homes: Words,
}

#[inline(always)]
fn per_lane(word: impl Fn(usize) -> u32) -> Words {
    let mut words = Words::default();
    for (lane, own) in words.iter_mut().enumerate() {
        *own = word(lane);
    }
    words
}

impl ContextHasher {
    pub fn new(features: &Features) -> Self {
        let lanes = |has: &dyn Fn(&Table) -> bool| {
            per_lane(|lane| u32::from(features.tables.get(lane).is_some_and(has)).wrapping_neg())
        };
        let atoms: BTreeSet<Atom> = features.tables.iter().flat_map(|table| table.key.iter().copied()).collect();
        let keys = atoms.into_iter().map(|atom| (atom, lanes(&|table| table.key.contains(&atom)))).collect();
        let in_use = lanes(&|_| true);
        let shift = 32 - features.table_bits;
        Self { keys, in_use, shift, byte_hashes: Words::default(), homes: Words::default() }
    }

    /// The contexts of the bit after `text`. Call this for every bit from a byte's start, since it reuses hashes.
    #[inline(always)]
    pub fn find(&mut self, text: &Text) -> SlotAddresses {
        if text.partial == 1 {
            self.byte_hashes = per_lane(|lane| mix(0, lane as u32));
            for (atom, has) in &self.keys {
                let old = self.byte_hashes;
                let value = text.atom(*atom);
                self.byte_hashes = per_lane(|lane| old[lane] ^ (old[lane] ^ mix(old[lane], value)) & has[lane]);
                stop_loop_vectoriser();
            }
        }
        let node = text.half_byte() as u32;
        let hashes = per_lane(|lane| mix(self.byte_hashes[lane], text.partial.into()));
        if node == 1 {
            self.homes = per_lane(|lane| hashes[lane] >> self.shift & self.in_use[lane]);
        }
        SlotAddresses { hashes, slots: per_lane(|lane| self.homes[lane] ^ node) }
    }

    /// Whether two of the first `contexts` contexts share a slot. The answer holds for the whole half byte.
    #[inline(always)]
    pub fn has_collision(&self, contexts: usize) -> bool {
        let mut matches = Words::default();
        for &home in &self.homes[..contexts] {
            matches = per_lane(|lane| matches[lane] + (u32::from(self.homes[lane] == home) & self.in_use[lane]));
            stop_loop_vectoriser();
        }
        matches.iter().sum::<u32>() > contexts as u32
    }
}
