//! The checks that catch a misreading of a block's files, whose manifest gives their sizes but not their order.

use mixtrain_runtime::{Probability, ProbabilityBits};
use mixtrain_support::Error;

use crate::block::Block;
use crate::cost::row_bits;
use crate::manifest::{EXPERTS, FINAL_P, LABELS, SKIPS, TEXT, WIDE_FINAL_P};

/// The experts are checked on this many runs of rows, spread over the block, so that opening does
/// not read hundreds of megabytes. A misreading shows on any of them.
const SAMPLE_RUNS: usize = 32;
const SAMPLE_RUN_ROWS: usize = 1024;

/// The first byte that `labels` does not spell, most significant bit first.
pub fn first_misspelt(labels: &[u8], bytes: impl IntoIterator<Item = u8>) -> Option<usize> {
    labels.as_chunks::<8>().0.iter().zip(bytes).position(|(bits, byte)| {
        let bits = u64::from_le_bytes(*bits);
        // The product gathers the low bit of each of the eight bytes into its top byte.
        bits & !0x0101_0101_0101_0101 != 0 || (bits.wrapping_mul(0x8040_2010_0804_0201) >> 56) as u8 != byte
    })
}

/// Everything that shows the files to be damaged or misread.
pub fn faults(block: &Block) -> Vec<Error> {
    let fault = |name: &str, problem: String| Error::file(&block.folder().join(name), problem);
    let damage = |name, problem: String| fault(name, problem + "; download or pack the block again");
    let mut faults = Vec::new();
    let labels = block.labels();
    // Labels and probabilities get a fast scan first. The row at fault is searched for only if that scan fails.
    let misspelt = first_misspelt(labels, block.own_text().iter().copied());
    if misspelt.is_some() || !block.kind().is_text() {
        faults.extend(match labels.iter().position(|&label| label > 1) {
            Some(row) => Some(damage(LABELS, format!("row {row} has the label {}, not 0 or 1", labels[row]))),
            None => misspelt.map(|byte| fault(TEXT, explain_misspelling(block, byte))),
        });
    }
    if block.final_p().iter().fold(false, |zero, &p| zero | (p == 0)) {
        let row = block.final_p().iter().take_while(|&&p| p != 0).count();
        faults.push(damage(FINAL_P, format!("row {row} has the probability 0, outside 1 to 65535")));
    }
    let largest = block.manifest().probability_bits.largest();
    if let Some(row) = block.wide_final_p().iter().position(|p| !(1..=largest).contains(p)) {
        faults.push(damage(WIDE_FINAL_P, format!("row {row} is outside 1 to {largest}")));
    }
    if let Some(row) = block.skipped().and_then(|skipped| skipped.iter().position(|&flag| flag > 1)) {
        faults.push(damage(SKIPS, format!("row {row} is neither 0 nor 1")));
    }
    // A set without slots was written by `pack`, so its order is right, and its experts may be arbitrarily weak.
    if faults.is_empty() && !block.columns().slots().is_empty() {
        faults.extend(explain_experts(block).map(|problem| fault(EXPERTS, problem)));
    }
    faults
}

fn explain_misspelling(block: &Block, byte: usize) -> String {
    let cause = if first_misspelt(block.labels(), block.text().iter().copied()).is_none() {
        "its two parts are swapped: put the context first and the block's own bytes second"
    } else if first_misspelt(block.labels(), block.own_text().iter().map(|byte| byte.reverse_bits())).is_none() {
        "the labels have each byte's lowest bit first: store the highest first"
    } else {
        "one of the two files is damaged or from another block: run `mixtrain verify`"
    };
    format!("{LABELS} does not hold the bits of this file's second part, from byte {byte} of the block; {cause}")
}

/// Bits per byte on the sampled rows, under the probability that `predict` gives a row.
fn sampled_cost(block: &Block, predict: impl Fn(usize) -> Probability) -> f64 {
    let stride = block.rows().div_ceil(SAMPLE_RUNS);
    let runs = (0..block.rows()).step_by(stride);
    let rows = runs.flat_map(|start| start..block.rows().min(start + stride.min(SAMPLE_RUN_ROWS)));
    let (bits, count) =
        rows.fold((0.0, 0.0), |(bits, count), row| (bits + row_bits(predict(row), block.labels()[row]), count + 1.0));
    8.0 * bits / count
}

fn explain_experts(block: &Block) -> Option<String> {
    let probability = |logit: f32| Probability::of_logit(logit, ProbabilityBits::NARROW);
    let recorded = sampled_cost(block, |row| block.probability(row));
    let cost = sampled_cost(block, |row| probability(block.mean_logit(row)));
    let limit = 2.0 * recorded + 0.5;
    if cost <= limit {
        return None;
    }
    let transposed = sampled_cost(block, |row| {
        let quantised = block.stored(0..block.rows())[row..].iter().step_by(block.rows());
        let sum: f32 = quantised.zip(block.columns().iter()).map(|(&value, column)| column.dequantise(value)).sum();
        probability(sum / block.columns().len() as f32)
    });
    let cause = if transposed <= limit {
        "the experts are transposed: store them a row at a time, not a column at a time"
    } else {
        "the experts may be transposed, shifted against the labels, unsigned or from another block: run `mixtrain verify`"
    };
    Some(format!("the experts' mean costs {cost:.3} bits per byte where final_p costs {recorded:.3}; {cause}"))
}
