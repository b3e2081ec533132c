//! Where a saving comes from.

use mixtrain_data::Block;
use mixtrain_data::cost::row_bits;
use mixtrain_runtime::Probability;

/// The baseline's confidence in its likelier bit: each class's name, and the least probability, out of 65536, that
/// the class gives to the other bit.
pub const CONFIDENCE: [(&str, u32); 6] =
    [("50-60%", 26214), ("60-75%", 16384), ("75-90%", 6554), ("90-99%", 655), ("99-99.9%", 66), ("99.9%+", 0)];

/// Bits saved by class of row.
#[derive(Clone, Debug, Default)]
pub struct Breakdown {
    /// By the bit's place in its byte, from the top.
    pub by_place: [f64; 8],
    /// By the classes of [`CONFIDENCE`].
    pub by_confidence: [f64; CONFIDENCE.len()],
    /// The baseline's whole cost.
    pub baseline_bits: f64,
}

impl Breakdown {
    /// Adds coded rows: each one's place in its byte if that is known, the model's probability, the baseline's, and the bit.
    pub fn add(&mut self, rows: impl Iterator<Item = (Option<usize>, Probability, Probability, u8)>) {
        for (place, p, final_p, label) in rows {
            let baseline = row_bits(final_p, label);
            let doubt = final_p.share_of(true).min(final_p.share_of(false)) >> 16;
            let saved = baseline - row_bits(p, label);
            if let Some(place) = place {
                self.by_place[place % 8] += saved;
            }
            self.by_confidence[CONFIDENCE.iter().filter(|class| doubt < class.1).count()] += saved;
            self.baseline_bits += baseline;
        }
    }

    /// Adds a block's coded rows after the warm-up.
    pub fn add_block(&mut self, block: &Block, probabilities: &[Probability], warmup_rows: usize) {
        let rows = (warmup_rows..block.rows()).filter(|&row| !block.is_skipped(row));
        let column = block.columns().place();
        let place = |row: usize| {
            column.map(|at| block.stored(row..row + 1)[at] as usize).or(block.kind().is_text().then_some(row))
        };
        self.add(rows.map(|row| (place(row), probabilities[row], block.probability(row), block.labels()[row])));
    }

    /// Adds the rows of another.
    pub fn merge(&mut self, other: &Self) {
        let sums = self.by_place.iter_mut().chain(&mut self.by_confidence).chain([&mut self.baseline_bits]);
        let others = other.by_place.iter().chain(&other.by_confidence).chain([&other.baseline_bits]);
        sums.zip(others).for_each(|(sum, other)| *sum += other);
    }
}
