//! Where a saving comes from.

use mixtrain_data::Block;
use mixtrain_data::cost::row_bits;

/// The baseline's confidence in its likelier bit: each class's name, and its lowest count of doubt.
pub const CONFIDENCE: [(&str, u16); 6] =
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
    /// Adds coded rows: each one's number, the model's probability, the baseline's, and the bit.
    pub fn add(&mut self, rows: impl Iterator<Item = (usize, u16, u16, u8)>) {
        for (row, p, final_p, label) in rows {
            let (baseline, doubt) = (row_bits(final_p, label), final_p.min(final_p.wrapping_neg()));
            let saved = baseline - row_bits(p, label);
            self.by_place[row % 8] += saved;
            self.by_confidence[CONFIDENCE.iter().filter(|class| doubt < class.1).count()] += saved;
            self.baseline_bits += baseline;
        }
    }

    /// Adds a block's coded rows after the warm-up.
    pub fn add_block(&mut self, block: &Block, probabilities: &[u16], warmup_rows: usize) {
        let rows = (warmup_rows..block.rows()).filter(|&row| !block.is_skipped(row));
        self.add(rows.map(|row| (row, probabilities[row], block.final_p()[row], block.labels()[row])));
    }
}
