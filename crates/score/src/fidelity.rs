//! How far two captures of the same blocks differ.

use std::collections::BTreeMap;
use std::path::Path;

use mixtrain_data::cost::row_bits;
use mixtrain_runtime::Probability;
use mixtrain_support::{Result, bail_at};
use serde::Serialize;

use crate::capture::Capture;

const WORST_ROWS: usize = 5;

/// The distance over some rows.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Distance {
    /// Rows compared, warm-up included.
    pub rows: usize,
    /// The mean of KL(first ‖ second).
    pub mean_kl_bits: f64,
    /// The largest difference of the probabilities, in steps of the finer capture's.
    pub max_abs_diff: u32,
}

impl Distance {
    fn add(&mut self, other: Self) {
        self.rows += other.rows;
        self.mean_kl_bits += (other.mean_kl_bits - self.mean_kl_bits) * other.rows as f64 / self.rows as f64;
        self.max_abs_diff = self.max_abs_diff.max(other.max_abs_diff);
    }
}

/// A row on which the captures differ.
#[derive(Clone, Debug, Serialize)]
pub struct DifferingRow {
    /// Its block.
    pub id: String,
    /// Its place in the block.
    pub row: usize,
    /// The first capture's probability.
    pub first: u32,
    /// The second capture's probability.
    pub second: u32,
    /// KL(first ‖ second), in bits.
    pub kl_bits: f64,
}

/// What [`fidelity`] found.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Fidelity {
    /// Over all rows.
    #[serde(flatten)]
    pub all: Distance,
    /// By half of the stream.
    pub halves: BTreeMap<String, Distance>,
    /// The rows of largest divergence, the worst first.
    pub worst_rows: Vec<DifferingRow>,
}

fn kl_bits(p: Probability, q: Probability) -> f64 {
    let one = p.to_f64();
    one * (row_bits(q, 1) - row_bits(p, 1)) + (1.0 - one) * (row_bits(q, 0) - row_bits(p, 0))
}

/// Says how far the captures in two folders differ, checking every hash of both.
pub fn fidelity(first: impl AsRef<Path>, second: impl AsRef<Path>) -> Result<Fidelity> {
    let first = &Capture::open(first.as_ref())?;
    let second = &Capture::open(second.as_ref())?;
    let blocks = |capture: &Capture| -> Vec<_> {
        capture.records().iter().map(|record| (record.id.clone(), record.shape.clone())).collect()
    };
    if first.subject().dataset_digest != second.subject().dataset_digest || blocks(first) != blocks(second) {
        let other = first.folder.display();
        bail_at!(&second.folder, "is a capture of different data from {other}; capture both on one data set and split");
    }
    let bits = first.subject().probability_bits.max(second.subject().probability_bits);
    let mut result = Fidelity::default();
    for (record, other) in first.records().iter().zip(second.records()) {
        let ps = first.probabilities(record)?;
        let qs = second.probabilities(other)?;
        let mut distance = Distance { rows: ps.len(), ..Distance::default() };
        for (row, (&p, &q)) in ps.iter().zip(&qs).enumerate().filter(|(_, (p, q))| p != q) {
            let kl_bits = kl_bits(p, q);
            let [p, q] = [p, q].map(|p| p.numerator(bits));
            distance.mean_kl_bits += kl_bits / ps.len() as f64;
            distance.max_abs_diff = distance.max_abs_diff.max(p.abs_diff(q));
            let rank = result.worst_rows.partition_point(|worse| worse.kl_bits >= kl_bits);
            if rank < WORST_ROWS {
                let id = record.id.clone();
                result.worst_rows.insert(rank, DifferingRow { id, row, first: p, second: q, kl_bits });
                result.worst_rows.truncate(WORST_ROWS);
            }
        }
        result.all.add(distance);
        result.halves.entry(record.half.to_string()).or_default().add(distance);
    }
    Ok(result)
}

#[cfg(test)]
mod tests {
    #[test]
    fn divergence_is_from_the_first_to_the_second() {
        assert!((super::kl_bits(32768.into(), 16384.into()) - 0.207_518_75).abs() < 1e-8);
        assert!((super::kl_bits(16384.into(), 32768.into()) - 0.188_721_88).abs() < 1e-8);
    }
}
