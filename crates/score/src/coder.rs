//! Binary arithmetic coders on a range of 32 bits, of the two kinds that compressors use.
//!
//! With 16-bit probabilities the range gives up a byte whenever its ends agree in it, as in cmix. That lets it become
//! small, which wider probabilities cannot afford: there it gives up single bits, and is also widened when it closes
//! in on the middle, as in paq8px.

use mixtrain_runtime::{Probability, ProbabilityBits};

const HALF: u32 = 1 << 31;
const QUARTER: u32 = 1 << 30;

/// One widening of the range.
enum Shift {
    /// Its ends agreed in this leading bit.
    Settled(bool),
    /// It lay about the middle, so the next settled bit is followed by its opposite.
    Pending,
}

#[derive(Debug)]
struct Range {
    low: u32,
    high: u32,
    is_bytewise: bool,
}

impl Range {
    fn new(bits: ProbabilityBits) -> Self {
        Self { low: 0, high: u32::MAX, is_bytewise: bits.is_narrow() }
    }

    /// The last value that means a 1.
    fn split(&self, p: Probability) -> u32 {
        self.low + ((u64::from(self.high - self.low) * u64::from(p.share_of(true))) >> 32) as u32
    }

    /// Narrows to the bit's side, and calls `shifted` for each widening that follows.
    fn narrow(&mut self, split: u32, bit: bool, mut shifted: impl FnMut(Shift)) {
        if bit {
            self.high = split;
        } else {
            self.low = split + 1;
        }
        let step = if self.is_bytewise { 8 } else { 1 };
        while (self.low ^ self.high) >> (32 - step) == 0 {
            for _ in 0..step {
                shifted(Shift::Settled(self.high >= HALF));
                self.low <<= 1;
                self.high = self.high << 1 | 1;
            }
        }
        while !self.is_bytewise && self.low >= QUARTER && self.high < HALF + QUARTER {
            shifted(Shift::Pending);
            self.low = (self.low - QUARTER) << 1;
            self.high = (self.high - QUARTER) << 1 | 1;
        }
    }
}

/// Coded bits, the first in a byte's highest.
#[derive(Debug, Default)]
struct Output {
    bytes: Vec<u8>,
    written: u64,
    pending: u64,
}

impl Output {
    fn shift(&mut self, shift: Shift) {
        let Shift::Settled(bit) = shift else { return self.pending += 1 };
        for at in 0..=std::mem::take(&mut self.pending) {
            if self.written.is_multiple_of(8) {
                self.bytes.push(0);
            }
            *self.bytes.last_mut().expect("a byte was begun") |= u8::from(bit == (at == 0)) << (7 - self.written % 8);
            self.written += 1;
        }
    }
}

/// Turns bits into bytes.
#[derive(Debug)]
pub struct Encoder {
    range: Range,
    output: Output,
}

impl Encoder {
    /// For probabilities of so many bits.
    pub fn new(bits: ProbabilityBits) -> Self {
        Self { range: Range::new(bits), output: Output::default() }
    }

    /// Codes a bit whose probability of being 1 was `p`.
    pub fn encode(&mut self, p: Probability, bit: bool) {
        self.range.narrow(self.range.split(p), bit, |shift| self.output.shift(shift));
    }

    /// Drops the bytes that are settled, and says how many there were.
    pub fn discard(&mut self) -> u64 {
        let settled = self.output.bytes.len().saturating_sub(1);
        self.output.bytes.drain(..settled).len() as u64
    }

    /// The coded bytes. A decoder reads zeros past their end.
    pub fn finish(mut self) -> Vec<u8> {
        match self.range.is_bytewise {
            true => self.output.bytes.push((self.range.high >> 24) as u8),
            false => self.output.shift(Shift::Settled(true)),
        }
        self.output.bytes
    }
}

/// Turns bytes back into bits.
#[derive(Debug)]
pub struct Decoder<'a> {
    range: Range,
    value: u32,
    bytes: &'a [u8],
    read: usize,
}

impl<'a> Decoder<'a> {
    /// Starts on what an encoder wrote.
    pub fn new(bytes: &'a [u8], bits: ProbabilityBits) -> Self {
        let value = (0..4).fold(0, |value, at| value << 8 | u32::from(*bytes.get(at).unwrap_or(&0)));
        Self { range: Range::new(bits), value, bytes, read: 32 }
    }

    /// The next bit, given the probability that the encoder used.
    pub fn decode(&mut self, p: Probability) -> bool {
        let split = self.range.split(p);
        let bit = self.value <= split;
        self.range.narrow(split, bit, |shift| {
            let next = self.bytes.get(self.read / 8).map_or(0, |byte| byte >> (7 - self.read % 8) & 1);
            let value = if let Shift::Pending = shift { self.value.wrapping_sub(QUARTER) } else { self.value };
            self.value = value << 1 | u32::from(next);
            self.read += 1;
        });
        bit
    }
}

#[cfg(test)]
mod tests {
    use mixtrain_data::cost::row_bits;

    use super::*;

    #[test]
    fn any_bits_come_back_and_cost_their_information() {
        let precisions = [16, 24].map(|bits| ProbabilityBits::try_from(bits).unwrap());
        for (seed, bits) in (0..50).flat_map(|seed| precisions.map(|bits| (seed, bits))) {
            let mut random = fastrand::Rng::with_seed(seed);
            let row = |_| {
                (Probability::new([1, u32::MAX, random.u32(..=bits.largest())][random.usize(..3)], bits), random.bool())
            };
            let rows: Vec<(Probability, bool)> = (0..seed * 20).map(row).collect();
            let mut encoder = Encoder::new(bits);
            rows.iter().for_each(|&(p, bit)| encoder.encode(p, bit));
            let bytes = encoder.finish();
            let mut decoder = Decoder::new(&bytes, bits);
            assert!(rows.iter().all(|&(p, bit)| decoder.decode(p) == bit));
            let information = rows.iter().map(|&(p, bit)| row_bits(p, bit.into())).sum::<f64>();
            assert!((bytes.len() as f64 - information / 8.0).abs() < 4.0);
        }
    }
}
