//! How a saving changes along a stream. A compressor's own mixers learn as they go, so a model's gain tends to fade.

use std::ops::Range;

use crate::summary::{BlockScore, Ratio};

/// The quarter of a stream, from 1 to 4, that holds the middle of some bytes, unless they are over a third of it.
pub(crate) fn quarter_of(bytes: Range<u64>, stream_bytes: u64) -> Option<u8> {
    let quarter = 2 * (bytes.start + bytes.end) / stream_bytes.max(1);
    (3 * (bytes.end - bytes.start) <= stream_bytes).then_some(1 + quarter.min(3) as u8)
}

/// The blocks that have a scored row and lie in some quarters.
fn within(blocks: &[BlockScore], quarters: Range<u8>) -> Vec<BlockScore> {
    let is_within = |block: &&BlockScore| block.rows > 0 && block.quarter.is_some_and(|own| quarters.contains(&own));
    blocks.iter().filter(is_within).cloned().collect()
}

/// The blocks of the last quarter that has any. If no block has a quarter, these are all of them.
pub(crate) fn last(blocks: &[BlockScore]) -> Vec<BlockScore> {
    let mut quarters = (1..5).rev().map(|quarter| within(blocks, quarter..quarter + 1));
    quarters.find(|own| !own.is_empty()).unwrap_or_else(|| blocks.to_vec())
}

pub(crate) fn saved_percents(blocks: &[BlockScore]) -> [Option<f64>; 4] {
    let quarters = [1, 2, 3, 4].map(|quarter| within(blocks, quarter..quarter + 1));
    quarters.map(|own| (!own.is_empty()).then(|| Ratio::of_baseline(&own).percent))
}

/// Whether the whole 95% interval of the last quarter lies below the saving on the earlier ones.
pub(crate) fn is_falling(blocks: &[BlockScore]) -> bool {
    let last = last(blocks);
    let earlier = within(blocks, 1..last[0].quarter.unwrap_or(1));
    let is_below = |[_, high]: [f64; 2]| high < Ratio::of_baseline(&earlier).percent;
    !earlier.is_empty() && Ratio::of_baseline(&last).interval.is_some_and(is_below)
}
