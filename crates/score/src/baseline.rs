//! What can be had from the experts without training.

use mixtrain_data::Block;
use mixtrain_data::cost::row_bits;
use mixtrain_runtime::Probability;
use mixtrain_runtime::vector::math::sigmoid;
use rayon::prelude::*;

/// What the block's coder makes of a logit.
fn probability(block: &Block, logit: f32) -> Probability {
    Probability::of_logit(logit, block.manifest().probability_bits)
}

/// The coder's probability for each quantised value of a column, indexed by the value's byte.
fn probabilities(block: &Block, column: usize) -> [Probability; 256] {
    std::array::from_fn(|byte| probability(block, f32::from(byte as i8) * block.columns()[column].scale))
}

/// One column's probabilities.
pub fn expert(block: &Block, column: usize) -> Vec<Probability> {
    let table = probabilities(block, column);
    (0..block.rows()).map(|row| table[block.stored(row..row + 1)[column] as u8 as usize]).collect()
}

/// How one column fares alone.
#[derive(Clone, Copy, Debug)]
pub struct ColumnCost {
    /// Its cost. Only a prediction has one.
    pub bpb: Option<f64>,
    /// The share of rows on which it sits at the int8 bound.
    pub at_bound_rate: f64,
}

/// Rows that are sampled together, so that a large data set is read in few places.
const STRETCH_ROWS: usize = 256;

/// Each column's cost on the rows after the warm-up of some blocks, or on one in `stride` of their stretches. No blocks
/// give no columns.
pub fn column_costs(blocks: &[Block], warmup_rows: usize, stride: usize) -> Vec<ColumnCost> {
    let Some(columns) = blocks.first().map(Block::columns) else { return Vec::new() };
    let empty = || vec![[[0u64; 2]; 256]; columns.len()];
    let tally = |mut counts: Vec<[[u64; 2]; 256]>, block: &Block| {
        let starts = (warmup_rows..block.rows()).step_by(stride * STRETCH_ROWS);
        let rows = starts.flat_map(|start| start..block.rows().min(start + STRETCH_ROWS));
        for row in rows.filter(|&row| !block.is_skipped(row)) {
            let label = usize::from(block.labels()[row] & 1);
            for (counts, &value) in counts.iter_mut().zip(block.stored(row..row + 1)) {
                counts[value as u8 as usize][label] += 1;
            }
        }
        counts
    };
    let counts = blocks.par_iter().fold(empty, tally).reduce(empty, |mut sum, other| {
        let pairs = sum.as_flattened_mut().as_flattened_mut().iter_mut().zip(other.as_flattened().as_flattened());
        pairs.for_each(|(sum, count)| *sum += count);
        sum
    });
    let cost = |(column, counts): (usize, &[[u64; 2]; 256])| {
        let rows = counts.as_flattened().iter().sum::<u64>().max(1) as f64;
        let costs = counts.iter().zip(probabilities(&blocks[0], column));
        let bits: f64 =
            costs.map(|(count, p)| count[0] as f64 * row_bits(p, 0) + count[1] as f64 * row_bits(p, 1)).sum();
        let at_bound = counts[127..=129].as_flattened().iter().sum::<u64>() as f64;
        let bpb = columns[column].role.is_prediction().then_some(8.0 * bits / rows);
        ColumnCost { bpb, at_bound_rate: at_bound / rows }
    };
    counts.iter().enumerate().map(cost).collect()
}

/// The expert that costs least on these blocks. The final mixer is not an expert.
pub fn best_expert(blocks: &[Block], warmup_rows: usize) -> usize {
    let costs = column_costs(blocks, warmup_rows, 1);
    let cost = |column: usize| costs[column].bpb.unwrap_or(f64::MAX);
    let experts = blocks[0].columns().experts();
    experts.into_iter().min_by(|&a, &b| cost(a).total_cmp(&cost(b))).expect("checked columns have an expert")
}

/// The probabilities of the experts' mean logit.
pub fn mean(block: &Block) -> Vec<Probability> {
    (0..block.rows()).map(|row| probability(block, block.mean_logit(row))).collect()
}

/// cmix's final mixer, without SSE or override, started from zero weights at the block's first row.
pub fn online_mixer(block: &Block) -> Vec<Probability> {
    let experts = block.columns().experts();
    let columns = block.columns();
    let mut weights = vec![0.0f32; experts.len()];
    let mut inputs = vec![0.0; experts.len()];
    let rows = block.stored(0..block.rows()).chunks_exact(block.manifest().row_bytes).zip(block.labels());
    let mut predict = |(seen, (row, &label)): (usize, (&[i8], &u8))| {
        inputs.iter_mut().zip(&experts).for_each(|(input, &column)| *input = columns[column].dequantise(row[column]));
        let logit: f32 = weights.iter().zip(&inputs).map(|(weight, input)| weight * input).sum();
        let decay = match seen {
            ..1_000_000 => 1.0,
            1_000_000..5_000_000 => 0.7,
            5_000_000..25_000_000 => 0.3,
            _ => 0.2,
        };
        let step = 0.0003 * decay * (f32::from(label) - sigmoid(logit));
        weights.iter_mut().zip(&inputs).for_each(|(weight, input)| *weight += step * input);
        probability(block, logit)
    };
    let mut probabilities: Vec<Probability> = block.probabilities(0..block.rows()).collect();
    for (seen, (row, stored)) in rows.enumerate().filter(|(row, _)| !block.is_skipped(*row)).enumerate() {
        probabilities[row] = predict((seen, stored));
    }
    probabilities
}
