//! The code length of bits under 16-bit probabilities. Every score in the product comes from here.

use std::sync::LazyLock;

/// `-log2(count / 65536)` for each count of the coded bit.
static BITS: LazyLock<Box<[f64; 65536]>> = LazyLock::new(|| {
    let bits: Vec<f64> = (0..65536).map(|count| -(f64::from(count) / 65536.0).log2()).collect();
    bits.try_into().expect("one entry for each count")
});

#[inline(always)]
fn count(p: u16, label: u8) -> usize {
    usize::from(if label == 0 { p.wrapping_neg() } else { p })
}

/// The cost in bits of one row.
pub fn row_bits(p: u16, label: u8) -> f64 {
    BITS[count(p, label)]
}

/// The cost in bits of many rows.
pub fn total_bits(probabilities: &[u16], labels: &[u8]) -> f64 {
    assert_eq!(probabilities.len(), labels.len());
    let bits = &**BITS;
    let mut sums = [0.0; 8];
    for (probabilities, labels) in probabilities.chunks(8).zip(labels.chunks(8)) {
        for ((sum, &p), &label) in sums.iter_mut().zip(probabilities).zip(labels) {
            *sum += bits[count(p, label)];
        }
    }
    sums.iter().sum()
}

/// The cost in bits per byte of many rows.
pub fn bits_per_byte(probabilities: &[u16], labels: &[u8]) -> f64 {
    8.0 * total_bits(probabilities, labels) / labels.len() as f64
}

/// The cost of some rows.
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs)]
pub struct Cost {
    pub bits: f64,
    pub rows: usize,
}

impl Cost {
    /// Bits for every eight rows.
    pub fn bpb(self) -> f64 {
        8.0 * self.bits / self.rows.max(1) as f64
    }
}

impl std::iter::Sum for Cost {
    fn sum<I: Iterator<Item = Self>>(costs: I) -> Self {
        costs.fold(Self::default(), |sum, cost| Self { bits: sum.bits + cost.bits, rows: sum.rows + cost.rows })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn costs_are_the_coders() {
        assert_eq!(row_bits(16384, 1), 2.0);
        assert_eq!(row_bits(65535, 0), 16.0);
        assert_eq!(total_bits(&[32768, 49152, 1], &[1, 0, 1]), 19.0);
    }
}
