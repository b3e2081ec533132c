//! Fitting a shape to the fused kernel.

use mixtrain_runtime::spec::{Layer, Shape};
use mixtrain_train::tile::TILE_ROWS;

use super::kernels::THREADS;
use super::kernels::fused::{Plan, Stage};
use super::kernels::inputs::InputShape;
use super::kernels::layers::Native;
use super::kernels::sites::{Map, Site};
use super::link::Link;

/// The slices to try. A longer one reads the weights less often, and meets fewer barriers.
const SLICES: [usize; 4] = [64, 32, 16, 8];
/// The most that a card gives a thread.
const REGISTERS: usize = 255;
/// A workgroup takes at least this many tiles, so that writing its gradient is a small share of its traffic.
const GROUP_TILES: usize = 4;
/// llvmpipe ends all loops of a thread, in silence, after this many turns among them.
const SOFTWARE_TURNS: usize = 65535;

/// The plan with the longest slice that the adapter has room for, or why there is none.
pub fn fit(link: &Link, shape: &Shape, kinds: &[Native]) -> Result<Plan, String> {
    let plans = SLICES.map(|slice| lay_out(shape, kinds, slice));
    let least = plans[plans.len() - 1];
    if registers(&least) > REGISTERS {
        return Err(format!("a thread would need about {} registers, and has {REGISTERS}", registers(&least)));
    }
    let Some(plan) = plans.into_iter().find(|plan| workgroup_bytes(plan) <= link.workgroup_bytes) else {
        let (needed, room) = (workgroup_bytes(&least), link.workgroup_bytes);
        return Err(format!("it needs {needed} bytes of workgroup memory, and the adapter has {room}"));
    };
    if link.is_software && turns(&plan) > SOFTWARE_TURNS {
        return Err("its sequences are longer than a software adapter lets a kernel run".into());
    }
    Ok(plan)
}

/// The sequences that a workgroup takes.
pub fn share(plan: &Plan) -> usize {
    GROUP_TILES.div_ceil(plan.shape.tile.tiles)
}

pub fn workgroup_bytes(plan: &Plan) -> usize {
    16 * plan.space + 4 * plan.floats().iter().sum::<usize>()
}

/// A thread's share of the gradient, and what RADV takes besides that for a Radeon, rounded up.
fn registers(plan: &Plan) -> usize {
    16 * plan.blocks + 14 * plan.layers + 84
}

fn lay_out(shape: &Shape, kinds: &[Native], slice: usize) -> Plan {
    let mut stages = [Stage::default(); Layer::MAX + 1];
    let (mut end, mut blocks, mut memory) = (0, 0, 0);
    // Odd strides keep neighbouring rows in different banks.
    let mut below = (0, Map::new(&shape.matrices[0]).inputs | 1);
    for (layer, (matrix, stage)) in shape.matrices.iter().zip(&mut stages).enumerate() {
        let (map, kind) = (Map::new(matrix), kinds.get(layer).copied());
        let gates = Site { sums: end, stride: map.outputs | 1, ..Site::default() };
        let site = kind.map_or(gates, |_| Site::new(matrix, end));
        end += slice * site.stride;
        let (start, below_stride) = std::mem::replace(&mut below, (site.outputs, site.stride));
        let below = if layer == 0 { end } else { start };
        *stage = Stage { map, below, below_stride, site, kind: kind.unwrap_or_default(), block: blocks, memory };
        blocks += stage.blocks();
        memory += if kind.is_some_and(Native::remembers) { site.hidden } else { 0 };
    }
    let (space, flat) = (end.max(stages[0].below + slice * stages[0].below_stride), shape.flat_len() / 4);
    Plan { shape: InputShape::new(shape), stages, layers: kinds.len(), slice, space, blocks, memory, flat }
}

/// A bound on the turns of all a thread's loops. Every slice is taken to run forward twice.
fn turns(plan: &Plan) -> usize {
    // Tasks shared among the threads, each with a loop inside. Leaving a loop counts as a turn.
    let shared = |tasks: usize, inner: usize| tasks.div_ceil(THREADS) * (inner + 2) + 1;
    let (slice, stages) = (plan.slice, &plan.stages[..=plan.layers]);
    let of_stage = |(layer, stage): (usize, &Stage)| {
        let Map { inputs, outputs, .. } = stage.map;
        let weigh = stage.blocks() * (slice + 1);
        if layer == plan.layers {
            return 2 * (shared(slice * outputs, inputs) + shared(slice * outputs, outputs) + weigh);
        }
        let hidden = stage.site.hidden;
        let activate = if stage.kind.remembers() { 2 * slice + 2 } else { shared(slice * hidden, 1) };
        let forward = shared(slice / plan.height(outputs) * outputs, inputs) + activate;
        let backward = shared(slice / plan.height(hidden) * hidden, stages[layer + 1].map.outputs) + activate;
        2 * (forward + backward + weigh)
    };
    let of_slice =
        2 + 4 * shared(slice * stages[0].map.inputs, 0) + stages.iter().enumerate().map(of_stage).sum::<usize>();
    // Work under a false condition may be run with its lanes masked, so every turn is charged for all the work.
    let of_study = plan.shape.experts + TILE_ROWS + 2;
    share(plan) * (plan.slices() * (of_slice + 4) + plan.shape.tile.tiles * (2 * of_study + 1) + 4)
}
