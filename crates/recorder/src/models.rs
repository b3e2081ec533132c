//! The first stage: hashed context models and a match model.

use mixtrain_runtime::vector::math::ln;

/// Orders 0 to 4 and 6, the word, and the word with the one before.
const CONTEXTS: usize = 8;
/// Two inputs for each context, one for the match, and a bias.
pub const INPUTS: usize = 2 * CONTEXTS + 2;
const TABLE_BITS: u32 = 22;
const MATCH_BITS: u32 = 20;
const MIN_MATCH: usize = 5;
const LONG_MATCH: usize = 15;

fn hash(a: u64, b: u64) -> u64 {
    (a.rotate_left(23) ^ b).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// A probability that adapts quickly at first.
#[derive(Clone, Copy)]
struct Counter {
    p: f32,
    seen: u16,
    check: u16,
}

impl Counter {
    const NEW: Self = Self { p: 0.5, seen: 0, check: 0 };

    fn logit(&self) -> f32 {
        ln((self.p + 2e-4) / (1.0002 - self.p))
    }

    fn update(&mut self, bit: bool, count_limit: u16) {
        self.p += (f32::from(bit) - self.p) / (f32::from(self.seen) + 1.5);
        self.seen = count_limit.min(self.seen + 1);
    }
}

/// Everything that is known about the text so far.
pub struct Models {
    text: Vec<u8>,
    /// The bits so far of this byte, under a leading 1.
    pub partial: usize,
    /// The last eight bytes.
    pub recent: u64,
    /// How many of the current contexts have been seen before.
    pub known: usize,
    words: [u64; 2],
    counters: Vec<Counter>,
    slots: [usize; CONTEXTS],
    last_seen: Vec<u32>,
    match_at: usize,
    match_length: usize,
    match_counters: [Counter; LONG_MATCH + 1],
}

impl Models {
    pub fn new() -> Self {
        Self {
            text: Vec::new(),
            partial: 1,
            recent: 0,
            known: 0,
            words: [0; 2],
            counters: vec![Counter::NEW; 1 << TABLE_BITS],
            slots: [0; CONTEXTS],
            last_seen: vec![0; 1 << MATCH_BITS],
            match_at: 0,
            match_length: 0,
            match_counters: [Counter::NEW; LONG_MATCH + 1],
        }
    }

    /// The match's length, up to 15.
    pub fn match_bucket(&self) -> usize {
        self.match_length.min(LONG_MATCH)
    }

    fn expected_bit(&self) -> Option<bool> {
        (self.match_length > 0).then(|| self.text[self.match_at] >> (7 - self.partial.ilog2()) & 1 == 1)
    }

    /// The mixers' inputs for the next bit.
    pub fn predict(&mut self) -> [f32; INPUTS] {
        let order = |bytes: u32| self.recent & ((1 << (8 * bytes)) - 1);
        let [word, before] = self.words;
        let contexts = [0, order(1), order(2), order(3), order(4), order(6), word, hash(word, before)];
        let mut inputs = [0.0; INPUTS];
        self.known = 0;
        for (index, context) in contexts.into_iter().enumerate() {
            let key = hash(hash(index as u64, context), self.partial as u64);
            self.slots[index] = (key >> (64 - TABLE_BITS)) as usize;
            let counter = &mut self.counters[self.slots[index]];
            let check = (key >> 24) as u16;
            if counter.check != check {
                *counter = Counter { check, ..Counter::NEW };
            }
            self.known += usize::from(counter.seen > 0);
            inputs[2 * index] = counter.logit();
            inputs[2 * index + 1] = (counter.p - 0.5) * f32::from(counter.seen.min(4));
        }
        if let Some(expected) = self.expected_bit() {
            let trust = self.match_counters[self.match_bucket()].logit();
            inputs[2 * CONTEXTS] = if expected { trust } else { -trust };
        }
        inputs[2 * CONTEXTS + 1] = 0.5;
        inputs
    }

    /// Learns the bit that came.
    pub fn update(&mut self, bit: bool) {
        for slot in self.slots {
            self.counters[slot].update(bit, 60);
        }
        if let Some(expected) = self.expected_bit() {
            self.match_counters[self.match_bucket()].update(bit == expected, 500);
            if bit != expected {
                self.match_length = 0;
            }
        }
        self.partial = self.partial << 1 | usize::from(bit);
        if self.partial > 255 {
            self.end_byte(self.partial as u8);
        }
    }

    fn end_byte(&mut self, byte: u8) {
        self.text.push(byte);
        self.partial = 1;
        self.recent = self.recent << 8 | u64::from(byte);
        if byte.is_ascii_alphabetic() || byte >= 128 {
            self.words[0] = hash(self.words[0], u64::from(byte.to_ascii_lowercase()));
        } else if self.words[0] != 0 {
            self.words = [0, self.words[0]];
        }
        let slot = (hash(0, self.recent & ((1 << (8 * MIN_MATCH)) - 1)) >> (64 - MATCH_BITS)) as usize;
        let candidate = std::mem::replace(&mut self.last_seen[slot], self.text.len() as u32) as usize;
        if self.match_length > 0 {
            self.match_at += 1;
            self.match_length += 1;
        } else {
            let pairs = self.text[..candidate].iter().rev().zip(self.text.iter().rev());
            self.match_at = candidate;
            self.match_length = pairs.take(LONG_MATCH).take_while(|(a, b)| a == b).count();
        }
    }
}
