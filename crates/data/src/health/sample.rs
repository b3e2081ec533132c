//! Coded rows from all over a recording, and what can be measured on them.

use std::collections::BTreeSet;
use std::ops::Range;

use mixtrain_runtime::spec::Columns;
use mixtrain_runtime::{Probability, ProbabilityBits};

use super::SIGNIFICANT_BITS;
use crate::block::Block;
use crate::cost::row_bits;
use crate::layout::Layout;

/// A sample has this many rows, or for many columns down to a quarter of them, from this many stretches.
const ROWS: usize = 1 << 16;
const STRETCHES: u64 = 256;
/// The step of the logits that are tallied, where they are no column's.
const LOGIT_STEP: f32 = 0.1;

/// Fills a sample from parts that have so many rows each. `take` adds up to some number of coded rows from the start
/// of a stretch of a part, and says how many it found. Where few stretches have coded rows, each gives more of them.
pub fn gather<T>(
    lengths: &[u64],
    columns: usize,
    empty: impl Fn() -> T,
    take: impl Fn(&mut T, usize, Range<u64>, usize) -> usize,
) -> T {
    let wanted = (128 * ROWS / columns).clamp(ROWS / 4, ROWS);
    let parts: Vec<usize> = (0..lengths.len()).step_by(lengths.len().div_ceil(STRETCHES as usize)).collect();
    let stride = parts.iter().map(|&part| lengths[part]).sum::<u64>().div_ceil(STRETCHES).max(256).next_multiple_of(8);
    let of_part = |&part: &usize| {
        (0..lengths[part]).step_by(stride as usize).map(move |start| (part, start..lengths[part].min(start + stride)))
    };
    let stretches: Vec<(usize, Range<u64>)> = parts.iter().flat_map(of_part).collect();
    let mut quota = wanted.div_ceil(stretches.len().max(1));
    loop {
        let mut sample = empty();
        let found: Vec<usize> =
            stretches.iter().map(|(part, rows)| take(&mut sample, *part, rows.clone(), quota)).collect();
        if 4 * found.iter().sum::<usize>() >= wanted || !found.contains(&quota) {
            return sample;
        }
        quota *= 4;
    }
}

/// Runs of consecutive coded rows, end to end.
pub struct Sample {
    pub columns: Columns,
    pub vouched: BTreeSet<String>,
    pub bits: ProbabilityBits,
    stored: Vec<i8>,
    row_bytes: usize,
    pub final_p: Vec<Probability>,
    pub labels: Vec<u8>,
}

/// How some logits fared: for each quantised value, by its byte, the 0s and the 1s that came.
pub struct Tally {
    scale: f32,
    counts: [[f64; 2]; 256],
}

impl Tally {
    fn new<'a>(scale: f32, rows: impl Iterator<Item = (i8, &'a u8)>) -> Self {
        let mut counts = [[0.0; 2]; 256];
        rows.for_each(|(value, &label)| counts[value as u8 as usize][usize::from(label)] += 1.0);
        Self { scale, counts }
    }

    fn seen(&self) -> impl Iterator<Item = (f32, [f64; 2])> {
        let all = self.counts.iter().enumerate().map(|(byte, &bits)| (f32::from(byte as i8) * self.scale, bits));
        all.filter(|(_, bits)| *bits != [0.0; 2])
    }

    /// The least and the greatest logit.
    pub fn range(&self) -> [f32; 2] {
        self.seen().fold([f32::MAX, f32::MIN], |[least, most], (logit, _)| [least.min(logit), most.max(logit)])
    }

    /// Bits a row, if each logit is first put through `change`.
    pub fn cost(&self, change: impl Fn(f32) -> f32) -> f64 {
        let bits = |(logit, [zeros, ones]): (f32, [f64; 2])| {
            let p = Probability::of_logit(change(logit), ProbabilityBits::NARROW);
            zeros * row_bits(p, 0) + ones * row_bits(p, 1)
        };
        self.seen().map(bits).sum::<f64>() / self.counts.as_flattened().iter().sum::<f64>()
    }

    /// Bits a row under the best single probability.
    pub fn cost_of_a_constant(&self) -> f64 {
        let [zeros, ones] = [0, 1].map(|bit| self.counts.iter().map(|bits| bits[bit]).sum::<f64>());
        self.cost(|_| (ones / zeros).ln() as f32)
    }

    /// The factor on the logits, from 1/256 to 256, that costs least. A calibrated column has 1.
    pub fn best_factor(&self) -> f32 {
        let slope = |factor: f64| -> f64 {
            let of = |(logit, [zeros, ones]): (f32, [f64; 2])| {
                f64::from(logit) * ((zeros + ones) / (1.0 + (-factor * f64::from(logit)).exp()) - ones)
            };
            self.seen().map(of).sum()
        };
        let step = |power: f64, turn: i32| power - slope(power.exp2()).signum() * 4.0 / 2f64.powi(turn);
        (0..10).fold(0.0, step).exp2() as f32
    }
}

impl Sample {
    fn empty(columns: &Columns, vouched: &BTreeSet<String>, bits: ProbabilityBits) -> Self {
        let row_bytes = columns.row_bytes();
        Self {
            columns: columns.clone(),
            vouched: vouched.clone(),
            bits,
            stored: Vec::new(),
            row_bytes,
            final_p: Vec::new(),
            labels: Vec::new(),
        }
    }

    /// Of some coded rows of a trace, whose `values` have every column of each row in turn.
    pub fn of_rows(layout: &Layout, values: &[f32], final_p: &[Probability], labels: &[u8]) -> Self {
        let empty = Self::empty(&layout.columns, &layout.vouched, layout.final_p.bits);
        let mut stored = vec![0; labels.len() * empty.row_bytes];
        for (values, stored) in values.chunks_exact(layout.columns.len()).zip(stored.chunks_exact_mut(empty.row_bytes))
        {
            layout.columns.store(values, stored);
        }
        Self { stored, final_p: final_p.to_vec(), labels: labels.to_vec(), ..empty }
    }

    /// Of at least one block.
    pub fn of_blocks(blocks: &[Block]) -> Self {
        let manifest = blocks[0].manifest();
        let lengths: Vec<u64> = blocks.iter().map(|block| block.rows() as u64).collect();
        let empty = || Self::empty(manifest.columns(), &manifest.vouched_columns, manifest.probability_bits);
        gather(&lengths, manifest.columns().len(), empty, |sample, part, stretch, wanted| {
            let block = &blocks[part];
            let before = sample.labels.len();
            for row in (stretch.start as usize..stretch.end as usize).filter(|&row| !block.is_skipped(row)).take(wanted)
            {
                sample.stored.extend(block.stored(row..row + 1));
                sample.final_p.push(block.probability(row));
                sample.labels.push(block.labels()[row] & 1);
            }
            sample.labels.len() - before
        })
    }

    /// What a user does to vouch for a column, or for `final_p`.
    pub fn how_to_vouch(&self, name: &str) -> String {
        let in_trace = match self.columns.slots().is_empty() {
            true => format!("give {name} vouched = true in the layout"),
            false => format!("list {name} under vouched= in the trace's .meta file"),
        };
        format!("{in_trace} and pack again, or list it under vouched_columns in the data set's manifest")
    }

    /// Whether saving so many bits a row is more than chance would.
    pub fn is_significant(&self, bits: f64) -> bool {
        bits * self.labels.len() as f64 > SIGNIFICANT_BITS
    }

    fn rows(&self) -> impl Iterator<Item = &[i8]> {
        self.stored.chunks_exact(self.row_bytes)
    }

    /// A prediction's logit in each row.
    pub fn logits(&self, column: usize) -> Vec<f32> {
        self.rows().map(|row| f32::from(row[column]) * self.columns[column].scale).collect()
    }

    /// Any other column's integer, or quantised value, in each row.
    pub fn integers(&self, column: usize) -> Vec<i32> {
        let integer = self.columns.integer_at(column);
        self.rows().map(|row| integer.read(row)).collect()
    }

    /// The sum of some columns' logits in each row.
    pub fn logit_sums(&self, columns: &[usize]) -> Vec<f32> {
        self.rows().map(|row| columns.iter().map(|&at| f32::from(row[at]) * self.columns[at].scale).sum()).collect()
    }

    /// A column against the bits, with its values moved `early` rows up.
    pub fn tally(&self, column: usize, early: isize) -> Tally {
        let labels = self.labels.iter().skip((-early).max(0) as usize);
        Tally::new(
            self.columns[column].scale,
            self.rows().skip(early.max(0) as usize).map(|row| row[column]).zip(labels),
        )
    }

    fn tally_of(&self, logits: impl Iterator<Item = f32>) -> Tally {
        Tally::new(LOGIT_STEP, logits.map(|logit| (logit / LOGIT_STEP).round().max(-127.0) as i8).zip(&self.labels))
    }

    /// The logit of `final_p` against the bits.
    pub fn final_tally(&self) -> Tally {
        self.tally_of(self.final_p.iter().map(|p| p.logit()))
    }

    /// The experts' mean logit against the bits.
    pub fn mean_tally(&self) -> Tally {
        let experts = self.columns.experts().len() as f32;
        self.tally_of(self.logit_sums(&self.columns.experts()).into_iter().map(|sum| sum / experts))
    }

    /// Bits a row under `final_p`, moved `early` rows up and put through `change`.
    pub fn final_cost(&self, early: isize, change: impl Fn(Probability) -> Probability) -> f64 {
        let rows =
            self.final_p.iter().skip(early.max(0) as usize).zip(self.labels.iter().skip((-early).max(0) as usize));
        rows.map(|(&p, &label)| row_bits(change(p), label)).sum::<f64>() / self.labels.len() as f64
    }

    /// For each column, how far it lies from the logit of `final_p` on the rows where that is in doubt, unless those
    /// are too few to tell.
    pub fn distances(&self) -> Option<Vec<f32>> {
        let mut sums = vec![0.0; self.columns.len()];
        let mut rows = 0.0;
        for (quantised, logit) in
            self.rows().zip(self.final_p.iter().map(|p| p.logit())).filter(|row| row.1.abs() < 4.0)
        {
            rows += 1.0;
            for ((sum, &value), column) in sums.iter_mut().zip(quantised).zip(self.columns.iter()) {
                *sum += (f32::from(value) * column.scale - logit).abs();
            }
        }
        (rows >= 500.0).then(|| sums.into_iter().map(|sum| sum / rows).collect())
    }

    /// Of the experts that cost at most half as much again as the best, the one furthest from the experts' mean.
    pub fn specialist(&self) -> Option<String> {
        let experts = self.columns.experts();
        let mut squares = vec![0; self.columns.len()];
        for quantised in self.rows() {
            let sum: i64 = experts.iter().map(|&expert| i64::from(quantised[expert])).sum();
            experts.iter().for_each(|&expert| {
                squares[expert] += (i64::from(quantised[expert]) * experts.len() as i64 - sum).pow(2)
            });
        }
        let costs: Vec<f64> = experts.iter().map(|&expert| self.tally(expert, 0).cost(|logit| logit)).collect();
        let best = costs.iter().copied().fold(f64::MAX, f64::min);
        let strong = experts.iter().zip(costs).filter(|(_, cost)| *cost <= 1.5 * best);
        strong.map(|(&expert, _)| (squares[expert], &self.columns[expert].name)).max().map(|(_, name)| name.clone())
    }
}
