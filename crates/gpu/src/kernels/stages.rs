//! The kernel of a pass: a workgroup takes one tile through a run of the plan's stages.
//!
//! ```text
//! device      window, table         as in `rows`
//!             activations           as in `strips`, at the plan's offsets
//!             summaries             as in `layers::recurrent`
//!             results               as in `loss`
//!             schedule              as in `schedule`
//! workgroup   panel, staged         16 KiB, and 8 KiB more with f16 products
//! ```

use burn::cubecl;
use burn::cubecl::prelude::*;

use super::layers::dense;
use super::layers::recurrent::{self, summarise};
use super::math::{Four, Stored};
use super::multiplier::{Multiplier, multiply};
use super::strips::{constant, write};
use super::{inputs, loss, pools, schedule};
use crate::geometry::{PANEL_STRIPS, STRIP};
use crate::plan::{DispatchPlan, Native, Operation, Run};

/// Takes the window's tiles, from the one that the schedule names, through `run`.
#[cube(launch_unchecked)]
pub fn run_stages<M: Multiplier>(
    window: &[u32],
    table: &[Four],
    schedule: &[u32],
    weights: &[Stored<M::Element>],
    activations: &mut [Stored<M::Element>],
    summaries: &mut [Four],
    results: &mut [f32],
    #[comptime] run: Run,
    #[comptime] plan: DispatchPlan,
) {
    let mut panel = Shared::<[Four]>::new_slice(comptime!(PANEL_STRIPS * STRIP));
    let staged_fours = comptime!(if plan.fragment.is_some() { PANEL_STRIPS * STRIP } else { 1 });
    let mut staged = Shared::<[Stored<M::Element>]>::new_aligned_slice(staged_fours, 16usize);
    let tile = (schedule::first_tile(schedule) + CUBE_POS_X as usize) * plan.shape.tile.appended_words;
    let mask = schedule::mask(schedule);
    let own = CUBE_POS_X as usize * comptime!(plan.strips * STRIP) + UNIT_POS as usize;
    #[unroll]
    for index in run.first..run.end {
        let stage = comptime!(plan.stages()[index]);
        let layer = comptime!(plan.layers[stage.layer]);
        match comptime!(stage.operation) {
            Operation::PooledInputs => pools::unpack::<M::Element>(window, activations, tile, own, layer, plan.shape),
            Operation::Pools => pools::forward::<M::Element>(activations, &mut panel, own, plan),
            Operation::PoolsGradient => pools::backward::<M::Element>(activations, &mut panel, own, plan),
            Operation::Inputs => {
                if comptime!(plan.depth == 0) {
                    write::<M::Element>(activations, own, layer.inputs, constant());
                } else {
                    inputs::unpack::<M::Element>(window, table, activations, &mut panel, tile, own, layer, plan.shape);
                }
            }
            Operation::Product | Operation::InputGradient => {
                let product = comptime!(plan.product(stage).expect("these stages multiply"));
                multiply::<M>(weights, activations, &mut panel, &mut staged, own, product, plan.fragment);
            }
            Operation::Summary | Operation::GradientSummary => {
                let is_backward = comptime!(stage.operation == Operation::GradientSummary);
                summarise::<M::Element>(&*activations, summaries, &mut panel, own, &mask, is_backward, layer);
            }
            Operation::Activation => {
                write::<M::Element>(activations, own, comptime!(layer.outputs + layer.width), constant());
                match comptime!(layer.kind) {
                    Native::Dense => dense::forward::<M::Element>(activations, own, &mask, layer),
                    Native::Recurrent => {
                        recurrent::forward::<M::Element>(activations, &*summaries, &mut panel, own, &mask, layer)
                    }
                }
            }
            Operation::Mix => {
                loss::mix::<M::Element>(window, table, activations, results, &mut panel, tile, own, plan);
            }
            Operation::ActivationGradient => match comptime!(layer.kind) {
                Native::Dense => dense::backward::<M::Element>(activations, own, &mask, layer),
                Native::Recurrent => {
                    recurrent::backward::<M::Element>(activations, &*summaries, &mut panel, own, &mask, layer)
                }
            },
        }
        sync_cube();
    }
}
