//! Which experts of a wide model get a gate, and their weights in its reference.

use mixtrain_data::Block;
use mixtrain_runtime::lanes;
use mixtrain_runtime::spec::{Pools, Spec};
use mixtrain_runtime::vector::buffer::Buffer;
use mixtrain_runtime::vector::isa::Isa;
use mixtrain_runtime::vector::lanes::{LANES, dot, padded, stop_loop_vectoriser};
use mixtrain_runtime::vector::math::sigmoid;

use super::{cost, sample};
use crate::front_columns::FrontColumns;
use crate::random::Random;

/// Rows times experts in the sample.
const SAMPLE_VALUES: usize = 1 << 29;
/// The reference starts as the mean of so many of the best experts.
const FIRST_EXPERTS: usize = 8;
/// One stretch in so many is held out of the gradient descent, to validate the fitted weights.
const HELD_OUT: usize = 8;
/// The initial learning rate is this over the mean squared norm of a row's logits.
const RATE: f32 = 3.0;

/// A block's place, and a coded row's number in it.
type Row = (usize, u32);

/// The experts' logits on one row after another, signed so that a positive one favours the bit that came.
struct Reader<'a> {
    blocks: &'a [Block],
    columns: Vec<FrontColumns>,
    scales: Buffer,
    quantised: Vec<i8>,
    logits: Buffer,
}

impl Reader<'_> {
    /// Shows `visit` the quantised values of each row as they are, the sign of its bit, and its signed logits.
    #[inline(always)]
    fn each(&mut self, rows: &[Row], mut visit: impl FnMut(&[i8], i8, &[f32])) {
        Isa::best().run(
            #[inline(always)]
            || {
                for (at, &(block, number)) in rows.iter().enumerate() {
                    if let Some(&(block, number)) = rows.get(at + 2) {
                        self.columns[block].prefetch(number);
                    }
                    self.columns[block].read(number, &mut self.quantised);
                    let sign = 2 * self.blocks[block].labels()[number as usize] as i8 - 1;
                    let vectors = self.quantised.as_chunks::<LANES>().0.iter().zip(self.scales.as_chunks::<LANES>().0);
                    for (logits, (quantised, scales)) in self.logits.as_chunks_mut().0.iter_mut().zip(vectors) {
                        *logits = lanes!(|i| f32::from(sign) * f32::from(quantised[i]) * scales[i]);
                        stop_loop_vectoriser();
                    }
                    visit(&self.quantised, sign, &self.logits);
                }
            },
        );
    }

    /// The places of `experts` experts, the one that costs least by itself first.
    fn ranking(&mut self, rows: &[Row], experts: usize) -> Vec<usize> {
        let mut tallies = vec![[0u32; 256]; experts];
        self.each(rows, |quantised, sign, _| {
            for (tally, value) in tallies.iter_mut().zip(quantised) {
                tally[usize::from(value.wrapping_mul(sign) as u8)] += 1;
            }
        });
        let total = |(tally, &scale): (&[u32; 256], &f32)| -> f64 {
            let own = |byte: u8| f64::from(tally[usize::from(byte)]) * cost((f32::from(byte as i8) * scale).into());
            (0..=255).map(own).sum()
        };
        let costs: Vec<f64> = tallies.iter().zip(self.scales.iter()).map(total).collect();
        let mut order: Vec<usize> = (0..experts).collect();
        order.sort_by(|&a, &b| costs[a].total_cmp(&costs[b]));
        order
    }

    /// Logistic regression by one pass of stochastic gradient descent, at a rate that falls to zero.
    fn descend(&mut self, rows: &[Row], weights: &mut [f32]) {
        let few = &rows[..rows.len().min(4096)];
        let mut squares = 1.0;
        self.each(few, |_, _, logits| squares += dot(logits, logits));
        let rate = RATE * few.len() as f32 / squares;
        let mut left = rows.len();
        self.each(
            rows,
            #[inline(always)]
            |_, _, logits| {
                let step = rate * (left as f32 / rows.len() as f32) * sigmoid(-dot(weights, logits));
                weights.iter_mut().zip(logits).for_each(|(weight, logit)| *weight += step * logit);
                left -= 1;
            },
        );
    }

    /// The interpolation of two sets of weights that costs least on `rows`. With little data, it lies near `first`.
    fn best_blend(&mut self, rows: &[Row], first: &[f32], fitted: &[f32]) -> Vec<f32> {
        let mut shares = [1.0, 0.75, 0.5, 0.25, 0.0].map(|share: f32| (share, 0.0));
        self.each(rows, |_, _, logits| {
            let ends = [first, fitted].map(|weights| dot(weights, logits));
            for (share, total) in &mut shares {
                *total += cost((ends[0] + *share * (ends[1] - ends[0])).into());
            }
        });
        let share = shares.into_iter().min_by(|a, b| a.1.total_cmp(&b.1)).map_or(0.0, |best| best.0);
        first.iter().zip(fitted).map(|(first, fitted)| first + share * (fitted - first)).collect()
    }
}

/// Gives the gates of a wide model to its specialist and its best experts, and fits its reference.
pub fn fit(pools: Pools, spec: &Spec, blocks: &[Block]) -> Pools {
    let experts = spec.columns.experts();
    let scales: Vec<f32> = experts.iter().map(|&column| spec.columns[column].scale).collect();
    let mut reader = Reader {
        blocks,
        columns: blocks.iter().map(|block| FrontColumns::new(block, spec)).collect(),
        scales: Buffer::of(&scales),
        quantised: vec![0; padded(experts.len())],
        logits: Buffer::zeros(experts.len()),
    };
    let mut rows: Vec<Row> = Vec::new();
    let mut held_out = Vec::new();
    for (at, (block, stretch)) in sample(blocks, SAMPLE_VALUES / experts.len()).into_iter().enumerate() {
        let coded = stretch.filter(|&row| !blocks[block].is_skipped(row)).map(|row| (block, row as u32));
        if at % HELD_OUT == HELD_OUT - 1 { &mut held_out } else { &mut rows }.extend(coded);
    }
    Random::new(0, 0).shuffle(&mut rows);

    let ranking = reader.ranking(&rows[..rows.len().min(1 << 18)], experts.len());
    let specialist = spec.features.specialist.as_ref().and_then(|name| spec.columns.find(name));
    let others = ranking.iter().map(|&at| experts[at]).filter(|&column| Some(column) != specialist);
    let mut gated: Vec<usize> = specialist.into_iter().chain(others).take(pools.gated.len()).collect();
    gated.sort_unstable();
    if !spec.has_frozen_reference() {
        return Pools { gated, ..pools };
    }

    let best = &ranking[..FIRST_EXPERTS.min(experts.len())];
    let mut first = Buffer::zeros(experts.len());
    best.iter().for_each(|&at| first[at] = 1.0 / best.len() as f32);
    let mut fitted = first.clone();
    reader.descend(&rows, &mut fitted);
    let weights = reader.best_blend(&held_out, &first, &fitted);
    let per_step: Vec<f32> = weights.iter().zip(&scales).map(|(weight, scale)| weight * scale).collect();
    let largest = per_step.iter().fold(1e-9, |most, weight| weight.abs().max(most));
    let unit = largest / f32::from(Pools::MAX_REFERENCE_WEIGHT);
    let reference = per_step.iter().map(|weight| (weight / unit).round() as i16).collect();
    Pools { gated, reference, unit, ..pools }
}
