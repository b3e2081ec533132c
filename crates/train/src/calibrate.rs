//! The few parts of a spec that are fitted to a sample of the training rows before the feature pass, since the
//! prepared rows depend on them: a wide model's gated experts and reference, and the coder of sure rows.

mod pools;
mod sure;

use std::ops::Range;

use mixtrain_data::Block;
use mixtrain_runtime::spec::{Front, Spec};

pub use self::sure::fit_sure_rows;

/// Rows that are sampled together, so that a large data set is read in few places.
const STRETCH_ROWS: usize = 512;

/// Fits those parts of the front that training leaves alone.
pub fn fit_front(spec: &mut Spec, blocks: &[Block]) {
    spec.front = match spec.front.clone() {
        Front::Gates => Front::Gates,
        Front::Pools(pools) => Front::Pools(pools::fit(pools, spec, blocks)),
    };
}

/// Evenly spaced stretches of about `rows` rows in all, or every row if there are no more. Each is a block's place
/// among `blocks`, and some rows of it.
fn sample(blocks: &[Block], rows: usize) -> Vec<(usize, Range<usize>)> {
    let stretches = blocks.iter().enumerate().flat_map(|(at, block)| {
        let starts = (0..block.rows()).step_by(STRETCH_ROWS);
        starts.map(move |start| (at, start..block.rows().min(start + STRETCH_ROWS)))
    });
    let all: usize = blocks.iter().map(Block::rows).sum();
    stretches.step_by(all.div_ceil(rows).max(1)).collect()
}

/// The cost in nats of the bit that a logit of `margin` favours.
fn cost(margin: f64) -> f64 {
    (-margin.abs()).exp().ln_1p() + (-margin).max(0.0)
}
