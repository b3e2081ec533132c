//! Costs by block, and what they add up to.

use mixtrain_data::cost::bits_per_byte;
use mixtrain_data::manifest::Half;
use mixtrain_data::{Block, Reading};
use serde::Serialize;
use statrs::distribution::{ContinuousCDF, StudentsT};

/// `[low, high]`. A single block has none.
pub type Interval = Option<[f64; 2]>;

/// The percent of the baseline's cost that a model saves.
pub fn saved_percent(cost: f64, baseline_cost: f64) -> f64 {
    100.0 * (1.0 - cost / baseline_cost)
}

/// One block's score.
#[derive(Clone, Debug, Serialize)]
pub struct BlockScore {
    /// The block's name.
    pub id: String,
    /// Its half of the stream.
    pub half: Half,
    /// Its offset in the stream.
    pub byte_start: u64,
    /// Rows scored: those after the warm-up.
    pub rows: usize,
    /// The model's cost on them.
    pub bpb: f64,
    /// The baseline's cost on them.
    pub cmix_bpb: f64,
    /// The manifest's figure.
    pub recorded_bpb: f64,
    /// The rows that the manifest's figure covers.
    pub recorded_covers: Reading,
    /// The percent saved.
    pub saved_percent: f64,
    /// Whether the model was fitted on this block.
    pub trained_on: bool,
}

impl BlockScore {
    /// Scores a probability for each row of `block`, leaving out the first `warmup_rows`.
    pub fn new(block: &Block, probabilities: &[u16], warmup_rows: usize) -> Self {
        let (entry, labels) = (block.entry(), &block.labels()[warmup_rows..]);
        let cost = |probabilities: &[u16]| bits_per_byte(&probabilities[warmup_rows..], labels);
        let ((bpb, cmix_bpb), reading) =
            rayon::join(|| (cost(probabilities), cost(block.final_p())), || block.reading().0);
        Self {
            id: entry.id.clone(),
            half: entry.half,
            byte_start: entry.byte_start,
            rows: labels.len(),
            bpb,
            cmix_bpb,
            recorded_bpb: entry.cmix_bits_per_byte,
            recorded_covers: reading,
            saved_percent: saved_percent(bpb, cmix_bpb),
            trained_on: false,
        }
    }
}

/// `100 * sum(gain) / sum(base)` over blocks, and its 95% interval.
struct Ratio {
    percent: f64,
    interval: Interval,
    /// The percent with each block left out.
    without: Vec<f64>,
}

impl Ratio {
    /// The interval is the jackknife's, with Student's t: blocks are the independent units, and few.
    fn new(gains_and_bases: &[(f64, f64)]) -> Self {
        let (gain, base) = gains_and_bases.iter().fold((0.0, 0.0), |sum, block| (sum.0 + block.0, sum.1 + block.1));
        let (percent, n) = (100.0 * gain / base, gains_and_bases.len() as f64);
        let Ok(student) = StudentsT::new(0.0, 1.0, n - 1.0) else {
            return Self { percent, interval: None, without: Vec::new() };
        };
        let without: Vec<f64> =
            gains_and_bases.iter().map(|block| 100.0 * (gain - block.0) / (base - block.1)).collect();
        let mean = without.iter().sum::<f64>() / n;
        let variance = without.iter().map(|value| (value - mean).powi(2)).sum::<f64>() * (n - 1.0) / n;
        let reach = student.inverse_cdf(0.975) * variance.sqrt();
        Self { percent, interval: Some([percent - reach, percent + reach]), without }
    }

    fn of_saving(blocks: &[BlockScore], reference_bpb: impl Iterator<Item = f64>) -> Self {
        let pair = |(block, reference): (&BlockScore, f64)| {
            ((reference - block.bpb) * block.rows as f64, block.cmix_bpb * block.rows as f64)
        };
        Self::new(&blocks.iter().zip(reference_bpb).map(pair).collect::<Vec<_>>())
    }
}

/// The score of several blocks together.
#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    /// Rows scored.
    pub rows: usize,
    /// The model's cost.
    pub bpb: f64,
    /// The baseline's cost on the same rows.
    pub cmix_bpb: f64,
    /// The mean of the manifest's figures.
    pub recorded_bpb: f64,
    /// The percent saved.
    pub saved_percent: f64,
    /// Its 95% interval over blocks.
    pub saved_percent_ci95: Interval,
    /// Its range when each block in turn is left out.
    pub leave_one_out_range: Interval,
    /// The block with the smallest saving.
    pub worst_block: String,
    /// That saving.
    pub worst_block_saved_percent: f64,
    /// The scored blocks that the model was fitted on.
    pub trained_on_blocks: Vec<String>,
}

impl Summary {
    /// Adds up at least one block.
    pub fn new(blocks: &[BlockScore]) -> Self {
        let rows: usize = blocks.iter().map(|block| block.rows).sum();
        let mean = |cost: fn(&BlockScore) -> f64| {
            blocks.iter().map(|block| cost(block) * block.rows as f64).sum::<f64>() / rows as f64
        };
        let (bpb, cmix_bpb) = (mean(|block| block.bpb), mean(|block| block.cmix_bpb));
        let ratio = Ratio::of_saving(blocks, blocks.iter().map(|block| block.cmix_bpb));
        let worst = blocks.iter().min_by(|a, b| a.saved_percent.total_cmp(&b.saved_percent)).expect("there is a block");
        Self {
            rows,
            bpb,
            cmix_bpb,
            recorded_bpb: mean(|block| block.recorded_bpb),
            saved_percent: saved_percent(bpb, cmix_bpb),
            saved_percent_ci95: ratio.interval,
            leave_one_out_range: ratio
                .without
                .iter()
                .map(|&value| [value; 2])
                .reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])]),
            worst_block: worst.id.clone(),
            worst_block_saved_percent: worst.saved_percent,
            trained_on_blocks: blocks.iter().filter(|block| block.trained_on).map(|block| block.id.clone()).collect(),
        }
    }

    /// The blocks of one half, if it has any.
    pub fn of_half(blocks: &[BlockScore], half: Half) -> Option<Self> {
        let blocks: Vec<BlockScore> = blocks.iter().filter(|block| block.half == half).cloned().collect();
        (!blocks.is_empty()).then(|| Self::new(&blocks))
    }
}

/// How much more one model saves than another, on the same blocks.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Difference {
    /// In percentage points of the baseline's cost.
    pub points: f64,
    /// The paired 95% interval.
    pub ci95: Interval,
}

impl Difference {
    /// `model`'s saving less `reference`'s.
    pub fn new(model: &[BlockScore], reference: &[BlockScore]) -> Self {
        let ratio = Ratio::of_saving(model, reference.iter().map(|block| block.bpb));
        Self { points: ratio.percent, ci95: ratio.interval }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn blocks(savings: &[f64]) -> Vec<BlockScore> {
        let block = |(index, &saved_percent): (usize, &f64)| BlockScore {
            id: format!("b{index}"),
            half: Half::Early,
            byte_start: 0,
            rows: 800,
            bpb: 2.0 * (1.0 - saved_percent / 100.0),
            cmix_bpb: 2.0,
            recorded_bpb: 2.0,
            recorded_covers: Reading::WholeBlock,
            saved_percent,
            trained_on: false,
        };
        savings.iter().enumerate().map(block).collect()
    }

    fn close(interval: Interval, expected: [f64; 2]) -> bool {
        interval.unwrap().iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-3)
    }

    #[test]
    fn equal_blocks_give_the_textbook_t_interval() {
        let summary = Summary::new(&blocks(&[2.0, 1.0, 3.0, 4.0, 5.0]));
        assert!(close(summary.saved_percent_ci95, [3.0 - 1.9632, 3.0 + 1.9632]));
        assert!(close(summary.leave_one_out_range, [2.5, 3.5]));
        assert_eq!(summary.worst_block, "b1");
    }

    #[test]
    fn one_block_has_no_interval() {
        assert_eq!(Summary::new(&blocks(&[1.0])).saved_percent_ci95, None);
    }

    #[test]
    fn pairing_removes_what_the_blocks_share() {
        let difference = Difference::new(&blocks(&[1.1, 5.1, 9.1]), &blocks(&[1.0, 5.0, 9.0]));
        assert!(close(difference.ci95, [0.1, 0.1]));
    }
}
