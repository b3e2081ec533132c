//! The code length of bits under a coder's probabilities. Every score in the product comes from here.

use std::fmt;
use std::sync::LazyLock;

use mixtrain_runtime::Probability;
use mixtrain_runtime::spec::StreamKind;

fn bits_of_share(share: u32) -> f64 {
    -(f64::from(share) / 4_294_967_296.0).log2()
}

/// The cost of a bit for each probability of it that has only 16 bits.
static NARROW_BITS: LazyLock<Box<[f64; 65536]>> = LazyLock::new(|| {
    let bits: Vec<f64> = (0..65536).map(|numerator| bits_of_share(numerator << 16)).collect();
    bits.try_into().expect("one entry for each numerator")
});

/// The cost in bits of one row.
#[inline]
pub fn row_bits(p: Probability, label: u8) -> f64 {
    let share = p.share_of(label != 0);
    if share as u16 == 0 { NARROW_BITS[share as usize >> 16] } else { bits_of_share(share) }
}

/// The cost in bits of many rows.
pub fn total_bits(probabilities: impl IntoIterator<Item = Probability>, labels: &[u8]) -> f64 {
    let mut sums = [0.0; 8];
    for (row, (p, &label)) in probabilities.into_iter().zip(labels).enumerate() {
        sums[row % 8] += row_bits(p, label);
    }
    sums.iter().sum()
}

/// The cost in bits of eight of many rows.
pub fn bits_per_byte(probabilities: impl IntoIterator<Item = Probability>, labels: &[u8]) -> f64 {
    8.0 * total_bits(probabilities, labels) / labels.len() as f64
}

/// The cost of some rows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    pub bits: f64,
    pub rows: usize,
}

impl Cost {
    /// Bits for every eight rows. No rows cost a positive zero, though an empty sum of floats is a negative one.
    pub fn bpb(self) -> f64 {
        if self.rows == 0 { 0.0 } else { 8.0 * self.bits / self.rows as f64 }
    }
}

/// Shows a cost in bits per eight rows: per byte, or per row if the stream has no text. `{:#}` adds the unit.
#[derive(Clone, Copy, Debug)]
pub struct BitRate(pub f64, pub StreamKind);

impl fmt::Display for BitRate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self(bpb, kind) = *self;
        write!(f, "{:.6}", bpb / 8.0 * kind.unit_rows() as f64)?;
        if f.alternate() { write!(f, " bits per {}", kind.unit()) } else { Ok(()) }
    }
}

impl std::ops::AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        self.bits += other.bits;
        self.rows += other.rows;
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
        assert_eq!(row_bits(16384.into(), 1), 2.0);
        assert_eq!(row_bits(65535.into(), 0), 16.0);
        assert_eq!(total_bits([32768, 49152, 1].map(Probability::from), &[1, 0, 1]), 19.0);
        assert_eq!(row_bits(Probability::new(1, mixtrain_runtime::ProbabilityBits::WIDEST), 1), 31.0);
    }
}
