//! Costs by block, and what they add up to.

use mixtrain_data::cost::{Cost, total_bits};
use mixtrain_data::manifest::Half;
use mixtrain_data::{Block, Reading};
use mixtrain_runtime::Probability;
use serde::Serialize;
use statrs::distribution::{ContinuousCDF, StudentsT};

use crate::quarters::{self, quarter_of};

/// `[low, high]`. A single block has none.
pub type Interval = Option<[f64; 2]>;

/// The percent of the baseline's cost that a model saves.
pub fn saved_percent(cost: f64, baseline_cost: f64) -> f64 {
    if baseline_cost == 0.0 { 0.0 } else { 100.0 * (1.0 - cost / baseline_cost) }
}

/// What some rows cost.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Costs {
    /// The coded rows, under the model, `final_p` and any rival.
    pub model: Cost,
    pub baseline: Cost,
    pub rival: Option<Cost>,
    /// The skipped rows too, under `final_p`.
    pub all_rows: Cost,
}

impl Costs {
    /// Those of these rows and of `other`'s together.
    pub fn plus(mut self, other: &Self) -> Self {
        self.model += other.model;
        self.baseline += other.baseline;
        self.all_rows += other.all_rows;
        if let Some(rival) = other.rival {
            *self.rival.get_or_insert_default() += rival;
        }
        self
    }
}

/// One block's score.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct BlockScore {
    /// The block's name.
    pub id: String,
    /// The name of its stream, if the data has several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stream: Option<String>,
    /// Its half of the data.
    pub half: Half,
    /// The quarter of its stream that it lies in, from 1 to 4. A block that is over a third of its stream has none.
    pub quarter: Option<u8>,
    /// Its offset in its stream.
    pub byte_start: u64,
    /// Rows scored: the coded ones after the warm-up.
    pub rows: usize,
    /// Rows after the warm-up that the model never codes.
    pub skipped_rows: usize,
    /// What the baseline spent on the skipped rows.
    pub skipped_bits: f64,
    /// The model's cost on the scored rows.
    pub bpb: f64,
    /// For a model that learns, its cost when it does not.
    pub frozen_bpb: Option<f64>,
    /// For a model with regions, the cost of its common weights.
    pub common_bpb: Option<f64>,
    /// The baseline's cost on the scored rows.
    pub cmix_bpb: f64,
    /// The rival's cost, if the recording has one.
    pub rival_bpb: Option<f64>,
    /// The baseline's cost as the manifest gives it.
    pub recorded_bpb: f64,
    /// The rows that the manifest's figure covers.
    pub recorded_covers: Reading,
    /// The percent saved.
    pub saved_percent: f64,
    /// Whether the model was fitted on this block.
    pub trained_on: bool,
}

/// For mixtrain's own crates. These may change in any release.
#[doc(hidden)]
impl BlockScore {
    pub(crate) fn of_costs(id: String, half: Half, byte_start: u64, costs: Costs) -> Self {
        let Costs { model: own, baseline, rival, all_rows: all } = costs;
        Self {
            id,
            stream: None,
            half,
            quarter: None,
            byte_start,
            rows: own.rows,
            skipped_rows: all.rows - own.rows,
            skipped_bits: if all.rows == own.rows { 0.0 } else { all.bits - baseline.bits },
            bpb: own.bpb(),
            frozen_bpb: None,
            common_bpb: None,
            cmix_bpb: baseline.bpb(),
            rival_bpb: rival.map(Cost::bpb),
            recorded_bpb: all.bpb(),
            recorded_covers: Reading::AfterWarmup,
            saved_percent: saved_percent(own.bits, baseline.bits),
            trained_on: false,
        }
    }

    /// The baseline's own score on the same rows.
    pub fn of_baseline(&self) -> Self {
        let plain = Self { frozen_bpb: None, common_bpb: None, ..self.clone() };
        Self { bpb: self.cmix_bpb, saved_percent: 0.0, trained_on: false, ..plain }
    }

    /// Scores a probability for each row of `block`, leaving out the first `warmup_rows`.
    pub fn new(block: &Block, probabilities: &[Probability], warmup_rows: usize) -> Self {
        let entry = block.entry();
        let first = warmup_rows.min(block.rows());
        let all = Cost {
            bits: total_bits(block.probabilities(first..block.rows()), &block.labels()[first..]),
            rows: block.rows() - first,
        };
        let costs = Costs {
            model: block.cost(|row| probabilities[row], first),
            baseline: block.recorded_cost(first),
            rival: block.rival_cost(first),
            all_rows: all,
        };
        let score = Self::of_costs(entry.id.clone(), entry.half, entry.byte_start, costs);
        let manifest = block.manifest();
        let stream = (manifest.streams.len() > 1).then(|| manifest.stream_of(block.index()).name.clone());
        let bytes = entry.byte_start..entry.byte_start + block.rows().div_ceil(8) as u64;
        let quarter = quarter_of(bytes, manifest.stream_of(block.index()).identity.bytes);
        Self { stream, quarter, recorded_bpb: entry.cmix_bits_per_byte, recorded_covers: block.reading().0, ..score }
    }
}

/// `100 * sum(gain) / sum(base)` over blocks, and its 95% interval.
pub(crate) struct Ratio {
    pub percent: f64,
    pub interval: Interval,
    /// The percent with each block left out.
    without: Vec<f64>,
}

impl Ratio {
    /// The interval is the jackknife's, with Student's t: blocks are the independent units, and few.
    fn new(gains_and_bases: impl Iterator<Item = (f64, f64)>) -> Self {
        // A block with no scored row does not count as a sample.
        let gains_and_bases: Vec<(f64, f64)> = gains_and_bases.filter(|block| block.1 > 0.0).collect();
        let (gain, base) = gains_and_bases.iter().fold((0.0, 0.0), |sum, block| (sum.0 + block.0, sum.1 + block.1));
        let percent = 100.0 * gain / base.max(f64::MIN_POSITIVE);
        let n = gains_and_bases.len() as f64;
        let Ok(student) = StudentsT::new(0.0, 1.0, n - 1.0) else {
            return Self { percent, interval: None, without: Vec::new() };
        };
        let without: Vec<f64> =
            gains_and_bases.iter().map(|block| 100.0 * (gain - block.0) / (base - block.1)).collect();
        let mean = without.iter().sum::<f64>() / n;
        let variance = without.iter().map(|value| (value - mean).powi(2)).sum::<f64>() * (n - 1.0) / n;
        let half_width = student.inverse_cdf(0.975) * variance.sqrt();
        Self { percent, interval: Some([percent - half_width, percent + half_width]), without }
    }

    /// What the model saves over some other cost, as a share of all that the baseline spent, skipped rows included.
    pub fn of_stream(blocks: &[BlockScore], other_bpb: impl Fn(&BlockScore) -> f64) -> Self {
        let gain_and_base = |block: &BlockScore| {
            let bytes = block.rows as f64 / 8.0;
            ((other_bpb(block) - block.bpb) * bytes, block.cmix_bpb * bytes + block.skipped_bits)
        };
        let ratio = Self::new(blocks.iter().map(gain_and_base));
        // Blocks that are skipped whole say nothing of how the saving varies.
        let has_interval = blocks.iter().filter(|block| block.rows > 0).count() > 1;
        Self { interval: ratio.interval.filter(|_| has_interval), ..ratio }
    }

    /// What the model saves of the baseline's cost on the scored rows.
    pub fn of_baseline(blocks: &[BlockScore]) -> Self {
        Self::of_saving(blocks, blocks.iter().map(|block| block.cmix_bpb))
    }

    fn of_saving(blocks: &[BlockScore], reference_bpb: impl Iterator<Item = f64>) -> Self {
        let pair = |(block, reference): (&BlockScore, f64)| {
            ((reference - block.bpb) * block.rows as f64, block.cmix_bpb * block.rows as f64)
        };
        Self::new(blocks.iter().zip(reference_bpb).map(pair))
    }
}

/// The score of several blocks together. Each `bpb` is in bits per eight rows, which are a byte if there is text.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// Rows scored.
    pub rows: usize,
    /// Rows that the model never codes.
    pub skipped_rows: usize,
    /// The model's cost.
    pub bpb: f64,
    /// For a model that learns, its cost when it does not.
    pub frozen_bpb: Option<f64>,
    /// For a model with regions, the cost of its common weights.
    pub common_bpb: Option<f64>,
    /// The baseline's cost on the same rows.
    pub cmix_bpb: f64,
    /// The rival's cost, if the recording has one.
    pub rival_bpb: Option<f64>,
    /// The percent of the rival's cost that the model saves.
    pub saved_percent_against_rival: Option<f64>,
    /// What the model spends on the scored rows in all, in bytes.
    pub cost_bytes: f64,
    /// What the baseline spends on those rows, in bytes.
    pub cmix_cost_bytes: f64,
    /// The mean of the baseline's costs as the manifest gives them.
    pub recorded_bpb: f64,
    /// The percent saved.
    pub saved_percent: f64,
    /// Its 95% interval over blocks.
    pub saved_percent_ci95: Interval,
    /// The saving as a percent of the whole stream's cost, skipped rows included.
    pub stream_saved_percent: f64,
    /// Its 95% interval.
    pub stream_saved_percent_ci95: Interval,
    /// The percent saved in each quarter of the streams that has a scored block.
    pub saved_percent_by_quarter: [Option<f64>; 4],
    /// Whether the last such quarter saves less than the earlier ones, by more than its blocks' noise.
    pub is_falling: bool,
    /// The range of `saved_percent` when each block in turn is left out.
    pub leave_one_out_range: Interval,
    /// The block with the smallest saving.
    pub worst_block: String,
    /// The percent saved on that block.
    pub worst_block_saved_percent: f64,
    /// The scored blocks that the model was fitted on.
    pub trained_on_blocks: Vec<String>,
}

impl Summary {
    /// Adds up at least one block.
    pub fn new(blocks: &[BlockScore]) -> Self {
        let rows: usize = blocks.iter().map(|block| block.rows).sum();
        let mean_if_any = |cost: &dyn Fn(&BlockScore) -> Option<f64>| {
            let sum: Option<f64> = blocks.iter().map(|block| Some(cost(block)? * block.rows as f64)).sum();
            sum.map(|sum| sum / rows.max(1) as f64)
        };
        let mean = |cost: fn(&BlockScore) -> f64| mean_if_any(&|block| Some(cost(block))).unwrap_or_default();
        let stream = Ratio::of_stream(blocks, |block| block.cmix_bpb);
        let rival_bpb = mean_if_any(&|block| block.rival_bpb);
        let bpb = mean(|block| block.bpb);
        let cmix_bpb = mean(|block| block.cmix_bpb);
        let ratio = Ratio::of_baseline(blocks);
        let left_out = ratio.without.iter().copied();
        let scored = blocks.iter().filter(|block| block.rows > 0);
        let worst = scored.min_by(|a, b| a.saved_percent.total_cmp(&b.saved_percent)).unwrap_or(&blocks[0]);
        Self {
            rows,
            skipped_rows: blocks.iter().map(|block| block.skipped_rows).sum(),
            bpb,
            frozen_bpb: mean_if_any(&|block| block.frozen_bpb),
            common_bpb: mean_if_any(&|block| block.common_bpb),
            stream_saved_percent: stream.percent,
            stream_saved_percent_ci95: stream.interval,
            cmix_bpb,
            rival_bpb,
            saved_percent_against_rival: rival_bpb.map(|rival| saved_percent(bpb, rival)),
            cost_bytes: bpb * rows as f64 / 64.0,
            cmix_cost_bytes: cmix_bpb * rows as f64 / 64.0,
            recorded_bpb: mean(|block| block.recorded_bpb),
            saved_percent: saved_percent(bpb, cmix_bpb),
            saved_percent_ci95: ratio.interval,
            saved_percent_by_quarter: quarters::saved_percents(blocks),
            is_falling: quarters::is_falling(blocks),
            leave_one_out_range: left_out.clone().reduce(f64::min).zip(left_out.reduce(f64::max)).map(Into::into),
            worst_block: worst.id.clone(),
            worst_block_saved_percent: worst.saved_percent,
            trained_on_blocks: blocks.iter().filter(|block| block.trained_on).map(|block| block.id.clone()).collect(),
        }
    }

    /// Adds up the blocks of one half, if it has any.
    pub fn of_half(blocks: &[BlockScore], half: Half) -> Option<Self> {
        let blocks: Vec<BlockScore> = blocks.iter().filter(|block| block.half == half).cloned().collect();
        (!blocks.is_empty()).then(|| Self::new(&blocks))
    }
}

/// How much more `model` saves than `reference` on the same blocks, in percentage points of the baseline's cost, and
/// the paired 95% interval.
pub fn paired_difference(model: &[BlockScore], reference: &[BlockScore]) -> (f64, Interval) {
    let ratio = Ratio::of_saving(model, reference.iter().map(|block| block.bpb));
    (ratio.percent, ratio.interval)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::projection::Archive;

    fn blocks(savings: &[f64]) -> Vec<BlockScore> {
        let baseline = Cost { bits: 200.0, rows: 800 };
        let block = |(index, saved): (usize, &f64)| {
            let model = Cost { bits: baseline.bits * (1.0 - saved / 100.0), ..baseline };
            let costs = Costs { model, baseline, rival: None, all_rows: baseline };
            BlockScore::of_costs(format!("b{index}"), Half::Early, 0, costs)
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

    /// Twelve blocks along one stream.
    fn along_a_stream(savings: [f64; 12]) -> Vec<BlockScore> {
        let place = |(at, block): (u64, BlockScore)| BlockScore { quarter: quarter_of(at..at + 1, 12), ..block };
        (0..).zip(blocks(&savings)).map(place).collect()
    }

    #[test]
    fn a_fading_saving_is_told_from_a_noisy_one() {
        let fading = Summary::new(&along_a_stream([3.0, 4.0, 2.0, 2.0, 2.0, 2.0, 1.0, 1.0, 1.0, 0.4, 0.5, 0.6]));
        let quarters = fading.saved_percent_by_quarter.map(|saved| (100.0 * saved.unwrap()).round());
        assert!(fading.is_falling && quarters == [300.0, 200.0, 100.0, 50.0]);
        assert!(
            !Summary::new(&along_a_stream([2.0, 2.0, 2.0, 2.0, 2.0, 2.0, 2.0, 2.0, 2.0, 0.5, 1.5, 2.5])).is_falling
        );
        assert_eq!([0..100, 90..120].map(|bytes| quarter_of(bytes, 120)), [None, Some(4)]);
    }

    #[test]
    fn bytes_beyond_the_recording_save_what_its_last_quarter_does() {
        let scores = along_a_stream([3.0, 3.0, 3.0, 2.0, 2.0, 2.0, 2.0, 2.0, 2.0, 1.0, 1.0, 1.0]);
        let gross = |corpus_bytes: u64| {
            let bytes = corpus_bytes as f64 / 4.0;
            let archive = Archive { corpus_bytes, recorded_bytes: 1200, bytes, prize: false, rival: None };
            archive.project(&scores, None).gross_bytes
        };
        for (corpus_bytes, expected) in [(600, 3.0), (1200, 6.0), (5200, 16.0)] {
            assert!((gross(corpus_bytes) - expected).abs() < 1e-9, "{corpus_bytes}");
        }
    }

    #[test]
    fn one_block_has_no_interval() {
        assert_eq!(Summary::new(&blocks(&[1.0])).saved_percent_ci95, None);
    }

    #[test]
    fn a_skipped_block_gives_no_interval_and_is_not_the_worst() {
        let nothing = Cost { bits: -0.0, rows: 0 };
        let costs = Costs { model: nothing, baseline: nothing, rival: None, all_rows: Cost { bits: 9.0, rows: 800 } };
        let skipped = BlockScore::of_costs("skipped".into(), Half::Late, 0, costs);
        assert!(skipped.bpb.is_sign_positive() && skipped.cmix_bpb.is_sign_positive());
        let summary = Summary::new(&[vec![skipped], blocks(&[1.0])].concat());
        assert!(summary.stream_saved_percent_ci95.is_none() && summary.worst_block == "b0");
    }

    #[test]
    fn pairing_removes_what_the_blocks_share() {
        let difference = paired_difference(&blocks(&[1.1, 5.1, 9.1]), &blocks(&[1.0, 5.0, 9.0]));
        assert!(close(difference.1, [0.1, 0.1]));
    }
}
