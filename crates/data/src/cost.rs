//! The code length of bits under a coder's probabilities. Every score in the product comes from here.

use std::fmt;
use std::sync::LazyLock;

use mixtrain_runtime::Probability;
use mixtrain_runtime::spec::StreamKind;
use serde::{Serialize, Serializer};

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
    /// Bits for every eight rows.
    pub fn bpb(self) -> f64 {
        8.0 * self.bits / self.rows.max(1) as f64
    }

    /// The mean, on a stream of this kind. No rows cost a positive zero.
    pub fn rate(self, kind: StreamKind) -> BitRate {
        BitRate::of_bpb(if self.rows == 0 { 0.0 } else { self.bpb() }, kind)
    }
}

/// A mean cost. It serialises as bits per byte, or as null without text. It displays per byte, or per row without
/// text, and `{:#}` adds the unit.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct BitRate {
    /// Bits per row.
    pub per_row: f64,
    /// The kind of stream that the rows are from.
    pub kind: StreamKind,
}

impl BitRate {
    /// From bits per eight rows, which is what manifests and logs store for either kind of stream.
    pub fn of_bpb(bpb: f64, kind: StreamKind) -> Self {
        Self { per_row: bpb / 8.0, kind }
    }

    /// Bits per byte, if the stream has text.
    pub fn per_byte(self) -> Option<f64> {
        self.kind.is_text().then_some(8.0 * self.per_row)
    }
}

impl Serialize for BitRate {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.per_byte().serialize(serializer)
    }
}

impl fmt::Display for BitRate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:.6}", self.per_byte().unwrap_or(self.per_row))?;
        if f.alternate() { write!(f, " bits per {}", self.kind.unit()) } else { Ok(()) }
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
