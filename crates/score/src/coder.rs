//! A 32-bit binary arithmetic coder of the kind that cmix uses, driven by 16-bit probabilities.

#[derive(Debug)]
struct Range {
    low: u32,
    high: u32,
}

impl Range {
    const WHOLE: Self = Self { low: 0, high: u32::MAX };

    /// The last value that means a 1.
    fn split(&self, p: u16) -> u32 {
        self.low + ((u64::from(self.high - self.low) * u64::from(p)) >> 16) as u32
    }

    /// Narrows to the bit's side, and hands over each leading byte that is then settled.
    fn narrow(&mut self, split: u32, bit: bool, mut settled: impl FnMut(u8)) {
        (self.low, self.high) = if bit { (self.low, split) } else { (split + 1, self.high) };
        while (self.low ^ self.high) >> 24 == 0 {
            settled((self.high >> 24) as u8);
            (self.low, self.high) = (self.low << 8, self.high << 8 | 255);
        }
    }
}

/// Turns bits into bytes.
#[derive(Debug)]
pub struct Encoder {
    range: Range,
    bytes: Vec<u8>,
}

impl Default for Encoder {
    fn default() -> Self {
        Self { range: Range::WHOLE, bytes: Vec::new() }
    }
}

impl Encoder {
    /// Codes a bit whose probability of being 1 was `p / 65536`.
    pub fn encode(&mut self, p: u16, bit: bool) {
        self.range.narrow(self.range.split(p), bit, |byte| self.bytes.push(byte));
    }

    /// Drops the bytes that are settled, and says how many there were.
    pub fn discard(&mut self) -> u64 {
        self.bytes.drain(..).len() as u64
    }

    /// The coded bytes. A decoder reads zeros past their end.
    pub fn finish(mut self) -> Vec<u8> {
        self.bytes.push((self.range.high >> 24) as u8);
        self.bytes
    }
}

/// Turns bytes back into bits.
#[derive(Debug)]
pub struct Decoder<'a> {
    range: Range,
    value: u32,
    bytes: std::slice::Iter<'a, u8>,
}

impl<'a> Decoder<'a> {
    /// Starts on what an encoder wrote.
    pub fn new(bytes: &'a [u8]) -> Self {
        let mut bytes = bytes.iter();
        let value = (0..4).fold(0, |value, _| value << 8 | u32::from(*bytes.next().unwrap_or(&0)));
        Self { range: Range::WHOLE, value, bytes }
    }

    /// The next bit, given the probability that the encoder used.
    pub fn decode(&mut self, p: u16) -> bool {
        let split = self.range.split(p);
        let bit = self.value <= split;
        self.range.narrow(split, bit, |_| self.value = self.value << 8 | u32::from(*self.bytes.next().unwrap_or(&0)));
        bit
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bits_come_back_and_cost_their_information() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let row = |_| ([1, 65535, random.u16(1..)][random.usize(..3)], random.bool());
            let rows: Vec<(u16, bool)> = (0..seed * 20).map(row).collect();
            let mut encoder = Encoder::default();
            rows.iter().for_each(|&(p, bit)| encoder.encode(p, bit));
            let bytes = encoder.finish();
            let mut decoder = Decoder::new(&bytes);
            assert!(rows.iter().all(|&(p, bit)| decoder.decode(p) == bit));
            let cost = |&(p, bit): &(u16, bool)| 16.0 - f64::from(if bit { p } else { p.wrapping_neg() }).log2();
            assert!((bytes.len() as f64 - rows.iter().map(cost).sum::<f64>() / 8.0).abs() < 4.0);
        }
    }
}
