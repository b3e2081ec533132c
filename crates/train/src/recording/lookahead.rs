//! Runs ahead through a known text, and fetches each row's slots before its turn.

use mixtrain_runtime::inputs::places::{ContextHasher, SlotAddresses};
use mixtrain_runtime::inputs::slots::Slots;
use mixtrain_runtime::inputs::text::Text;
use mixtrain_runtime::spec::Features;
use mixtrain_runtime::vector::lanes::stop_loop_vectoriser;

/// Rows between a prefetch and its use: enough to hide main memory's latency, even among rows that are only primed.
const PREFETCH_ROWS: usize = 16;
/// The ring buffers hold the prefetched rows, and the byte that is being hashed.
const RING: usize = (PREFETCH_ROWS + 8).next_power_of_two();

/// One row.
pub struct Step<'a> {
    pub places: &'a SlotAddresses,
    /// Whether two contexts have one slot.
    pub has_collision: bool,
    pub bit: bool,
}

pub struct Lookahead {
    hasher: ContextHasher,
    bytes: Vec<u8>,
    /// The text of the rows that have been hashed.
    text: Text,
    /// The rows that [`Self::next`] has given.
    pub position: usize,
    places: [SlotAddresses; RING],
    has_collision: [bool; RING / 4],
    bits: [bool; RING],
}

impl Lookahead {
    pub fn new(features: &Features) -> Self {
        let hasher = ContextHasher::new(features);
        let text = Text::new(features.letter_bits());
        let (places, has_collision, bits) = Default::default();
        Self { hasher, bytes: Vec::new(), text, position: 0, places, has_collision, bits }
    }

    pub fn start(&mut self, bytes: Vec<u8>, slots: &Slots) {
        self.bytes = bytes;
        self.position = 0;
        self.text.clear();
        (0..PREFETCH_ROWS / 8).for_each(|byte| self.hash_byte(byte, slots.contexts));
    }

    /// Hashes the contexts of a byte's eight bits. Bytes past the end of the text read as zeros.
    #[inline(always)]
    fn hash_byte(&mut self, byte: usize, contexts: usize) {
        let value = self.bytes.get(byte).copied().unwrap_or(0);
        let first = byte % (RING / 8) * 8;
        for place in 0..8 {
            self.places[first + place] = self.hasher.find(&self.text);
            if place % 4 == 0 {
                self.has_collision[(first + place) / 4] = self.hasher.has_collision(contexts);
            }
            self.bits[first + place] = value << place >= 128;
            self.text.push(self.bits[first + place]);
            stop_loop_vectoriser();
        }
    }

    #[inline(always)]
    pub fn next(&mut self, slots: &Slots) -> Step<'_> {
        let at = self.position % RING;
        let ahead = self.position + PREFETCH_ROWS;
        if ahead.is_multiple_of(8) {
            self.hash_byte(ahead / 8, slots.contexts);
        }
        let (first, rest) = self.places[ahead % RING].slots.split_at(8);
        first.iter().for_each(|&slot| slots.prefetch(slot));
        if slots.contexts > first.len() {
            rest.iter().for_each(|&slot| slots.prefetch(slot));
        }
        self.position += 1;
        Step { places: &self.places[at], has_collision: self.has_collision[at / 4], bit: self.bits[at] }
    }
}
