//! Coded rows from all over a recording, and what can be measured on them.

use std::collections::BTreeSet;
use std::ops::Range;

use mixtrain_runtime::spec::{Columns, Quantiser};
use mixtrain_runtime::{Probability, ProbabilityBits};

use super::SIGNIFICANT_BITS;
use crate::block::Block;
use crate::cost::row_bits;
use crate::layout::Layout;

/// A sample's rows, which fall to a quarter with many columns, and the number of stretches that they are taken from.
const ROWS: usize = 1 << 16;
pub const STRETCHES: u64 = 256;
/// The quantisation step of tallied logits that belong to no column.
const LOGIT_STEP: f32 = 0.1;

/// The rows that a sample of so many columns is to have.
pub fn wanted_rows(columns: usize) -> usize {
    (128 * ROWS / columns).clamp(ROWS / 4, ROWS)
}

/// Fills a sample from streams or blocks with `lengths` rows. `take` adds up to a given number of coded rows from the
/// start of a stretch, and returns how many it found. If few stretches have coded rows, each is asked for more.
pub fn gather<T>(
    lengths: &[u64],
    columns: usize,
    empty: impl Fn() -> T,
    take: impl Fn(&mut T, usize, Range<u64>, usize) -> usize,
) -> T {
    let wanted = wanted_rows(columns);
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
    pub proved: bool,
    pub bits: ProbabilityBits,
    stored: Vec<i8>,
    pub final_p: Vec<Probability>,
    pub labels: Vec<u8>,
}

/// A histogram of quantised logits: for each value, indexed by its byte, the counts of 0s and 1s that were coded.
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

    /// Bits a row under the best constant probability.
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
    /// A sample of coded rows of a trace. `values` has every column of each row in turn.
    pub fn of_rows(layout: &Layout, values: &[f32], final_p: &[Probability], labels: &[u8]) -> Self {
        let columns = layout.columns.clone();
        let mut stored = vec![0; labels.len() * columns.row_bytes()];
        let rows = values.chunks_exact(columns.len()).zip(stored.chunks_exact_mut(columns.row_bytes()));
        let quantiser = Quantiser::new(&columns);
        rows.for_each(|(values, stored)| quantiser.store(values, stored));
        let vouched = layout.vouched.clone();
        Self {
            columns,
            vouched,
            proved: layout.proved,
            bits: layout.final_p.bits,
            stored,
            final_p: final_p.to_vec(),
            labels: labels.to_vec(),
        }
    }

    /// A sample of one or more blocks.
    pub fn of_blocks(blocks: &[Block]) -> Self {
        let manifest = blocks[0].manifest();
        let lengths: Vec<u64> = blocks.iter().map(|block| block.rows() as u64).collect();
        let empty = || Self {
            columns: manifest.columns().clone(),
            vouched: manifest.vouched_columns.clone(),
            proved: manifest.proved,
            bits: manifest.probability_bits,
            stored: Vec::new(),
            final_p: Vec::new(),
            labels: Vec::new(),
        };
        gather(&lengths, manifest.columns().len(), empty, |sample, part, stretch, wanted| {
            let block = &blocks[part];
            let before = sample.labels.len();
            for row in stretch.map(|row| row as usize).filter(|&row| !block.is_skipped(row)).take(wanted) {
                sample.stored.extend(block.stored(row..row + 1));
                sample.final_p.push(block.probability(row));
                sample.labels.push(block.labels()[row] & 1);
            }
            sample.labels.len() - before
        })
    }

    pub fn how_to_vouch(&self, name: &str) -> String {
        let in_trace = match self.columns.slots().is_empty() {
            true => format!("give {name} vouched = true in the layout"),
            false => format!("list {name} under vouched= in the trace's .meta file"),
        };
        format!("{in_trace} and pack again, or list it under vouched_columns in the data set's manifest")
    }

    /// Whether a saving of `bits` a row is too large to be chance.
    pub fn is_significant(&self, bits: f64) -> bool {
        bits * self.labels.len() as f64 > SIGNIFICANT_BITS
    }

    fn rows(&self) -> impl Iterator<Item = &[i8]> {
        self.stored.chunks_exact(self.columns.row_bytes())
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

    pub fn logit_sums(&self, columns: &[usize]) -> Vec<f32> {
        self.rows().map(|row| columns.iter().map(|&at| f32::from(row[at]) * self.columns[at].scale).sum()).collect()
    }

    /// Tallies a column against the labels, which are shifted as in [`Self::with_labels`].
    pub fn tally(&self, column: usize, shift: isize) -> Tally {
        Tally::new(self.columns[column].scale, self.with_labels(self.rows().map(|row| row[column]), shift))
    }

    /// Pairs the label of each row `n` with the value of row `n + shift`.
    fn with_labels<T>(&self, values: impl Iterator<Item = T>, shift: isize) -> impl Iterator<Item = (T, &u8)> {
        values.skip(shift.max(0) as usize).zip(self.labels.iter().skip((-shift).max(0) as usize))
    }

    fn tally_of(&self, logits: impl Iterator<Item = f32>) -> Tally {
        Tally::new(LOGIT_STEP, logits.map(|logit| (logit / LOGIT_STEP).round().max(-127.0) as i8).zip(&self.labels))
    }

    pub fn final_tally(&self) -> Tally {
        self.tally_of(self.final_p.iter().map(|p| p.logit()))
    }

    pub fn mean_tally(&self) -> Tally {
        let experts = self.columns.experts().len() as f32;
        self.tally_of(self.logit_sums(&self.columns.experts()).into_iter().map(|sum| sum / experts))
    }

    /// Bits a row under `final_p`, shifted by `shift` rows and put through `change`.
    pub fn final_cost(&self, shift: isize, change: impl Fn(Probability) -> Probability) -> f64 {
        let rows = self.with_labels(self.final_p.iter(), shift);
        rows.map(|(&p, &label)| row_bits(change(p), label)).sum::<f64>() / self.labels.len() as f64
    }

    /// Each column's mean distance from the logit of `final_p` on the uncertain rows, unless those rows are too few.
    pub fn distances(&self) -> Option<Vec<f32>> {
        let mut sums = vec![0.0; self.columns.len()];
        let mut rows = 0.0;
        let logits = self.final_p.iter().map(|p| p.logit());
        for (quantised, logit) in self.rows().zip(logits).filter(|(_, logit)| logit.abs() < 4.0) {
            rows += 1.0;
            for ((sum, &value), column) in sums.iter_mut().zip(quantised).zip(self.columns.iter()) {
                *sum += (f32::from(value) * column.scale - logit).abs();
            }
        }
        (rows >= 500.0).then(|| sums.into_iter().map(|sum| sum / rows).collect())
    }

    /// The expert furthest from the experts' mean, among those that cost at most 1.5 times as much as the best.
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
