//! Coded rows from all over a recording, and what can be measured on them.

use std::ops::Range;

use mixtrain_runtime::inputs::row::Reference;
use mixtrain_runtime::spec::Columns;
use mixtrain_runtime::vector::math::probability;

use crate::block::Block;
use crate::cost::row_bits;

/// Stream bytes in a run of consecutive rows.
const RUN_BYTES: u64 = 32;

/// Runs of consecutive coded rows, end to end.
#[allow(missing_docs)]
pub struct Sample {
    pub columns: Columns,
    pub counts: Vec<i8>,
    pub final_p: Vec<u16>,
    pub labels: Vec<u8>,
}

/// How a column's counts fared: for each, by its byte, the 0s and the 1s that came.
pub struct Tally {
    scale: f32,
    counts: [[f64; 2]; 256],
}

impl Tally {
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
            let p = probability(change(logit));
            zeros * row_bits(p, 0) + ones * row_bits(p, 1)
        };
        self.seen().map(bits).sum::<f64>() / self.counts.as_flattened().iter().sum::<f64>()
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
    /// The runs to take from one of `parts` stretches of `bytes` bytes, whose rows have so many columns.
    pub fn runs(bytes: u64, parts: usize, columns: usize) -> impl Iterator<Item = Range<u64>> {
        let runs = ((1 << 15) / columns).clamp(64, 256).div_ceil(parts) as u64;
        let stride = bytes.div_ceil(runs).max(RUN_BYTES);
        (0..bytes).step_by(stride as usize).map(move |start| start..bytes.min(start + RUN_BYTES))
    }

    /// A sample of at least one block.
    pub fn of_blocks(blocks: &[Block]) -> Self {
        let columns = blocks[0].columns().clone();
        let mut sample = Self { columns, counts: Vec::new(), final_p: Vec::new(), labels: Vec::new() };
        let blocks: Vec<&Block> = blocks.iter().step_by(blocks.len().div_ceil(256)).collect();
        for block in &blocks {
            let runs = Self::runs(block.rows() as u64 / 8, blocks.len(), sample.columns.len());
            let rows = runs.flat_map(|run| 8 * run.start as usize..8 * run.end as usize);
            for row in rows.filter(|&row| !block.is_skipped(row)) {
                sample.counts.extend(block.stored(row..row + 1));
                sample.final_p.push(block.final_p()[row]);
                sample.labels.push(block.labels()[row] & 1);
            }
        }
        sample
    }

    fn column(&self, column: usize) -> impl Iterator<Item = i8> {
        self.counts.iter().skip(column).step_by(self.columns.len()).copied()
    }

    /// A column against the bits, with its values moved `early` rows up.
    pub fn tally(&self, column: usize, early: isize) -> Tally {
        let mut counts = [[0.0; 2]; 256];
        let labels = self.labels.iter().skip((-early).max(0) as usize);
        for (count, &label) in self.column(column).skip(early.max(0) as usize).zip(labels) {
            counts[count as u8 as usize][usize::from(label)] += 1.0;
        }
        Tally { scale: self.columns[column].scale, counts }
    }

    /// Bits a row under `final_p`, moved `early` rows up and put through `change`.
    pub fn final_cost(&self, early: isize, change: impl Fn(u16) -> u16) -> f64 {
        let rows =
            self.final_p.iter().skip(early.max(0) as usize).zip(self.labels.iter().skip((-early).max(0) as usize));
        rows.map(|(&p, &label)| row_bits(change(p).max(1), label)).sum::<f64>() / self.labels.len() as f64
    }

    /// For each column, how far it lies from the logit of `final_p` on the rows where that is in doubt.
    pub fn distances(&self) -> Vec<f32> {
        let (mut sums, mut rows) = (vec![0.0; self.columns.len()], 0.0);
        for (counts, &p) in self.counts.chunks_exact(sums.len()).zip(&self.final_p) {
            let logit = Reference::logit_of(p);
            if logit.abs() < 4.0 {
                rows += 1.0;
                for ((sum, &count), column) in sums.iter_mut().zip(counts).zip(self.columns.iter()) {
                    *sum += (f32::from(count) * column.scale - logit).abs();
                }
            }
        }
        sums.into_iter().map(|sum| sum / f32::max(rows, 1.0)).collect()
    }

    /// Of the experts that cost at most half as much again as the best, the one furthest from the experts' mean.
    pub fn specialist(&self) -> Option<String> {
        let experts = self.columns.experts();
        let mut squares = vec![0; self.columns.len()];
        for counts in self.counts.chunks_exact(squares.len()) {
            let sum: i64 = experts.iter().map(|&expert| i64::from(counts[expert])).sum();
            experts
                .iter()
                .for_each(|&expert| squares[expert] += (i64::from(counts[expert]) * experts.len() as i64 - sum).pow(2));
        }
        let costs: Vec<f64> = experts.iter().map(|&expert| self.tally(expert, 0).cost(|logit| logit)).collect();
        let best = costs.iter().copied().fold(f64::MAX, f64::min);
        let strong = experts.iter().zip(costs).filter(|(_, cost)| *cost <= 1.5 * best);
        strong.map(|(&expert, _)| (squares[expert], &self.columns[expert].name)).max().map(|(_, name)| name.clone())
    }
}
