//! Fitting a shape to the fused kernel.

use mixtrain_runtime::spec::{Layer, Shape};
use mixtrain_train::tile::TILE_ROWS;

use super::kernels::THREADS;
use super::kernels::fused::fragments::Fragment;
use super::kernels::fused::{Plan, Stage, blocks};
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

/// The plan with the longest slice that the adapter has room for, or why there is none. With a `fragment`, its
/// products are f16.
pub fn fit(link: &Link, shape: &Shape, kinds: &[Native], fragment: Option<Fragment>) -> Result<Plan, String> {
    if fragment.is_some() && kinds.is_empty() {
        return Err("it has no hidden layer, and so nothing to multiply".into());
    }
    let slices = SLICES.into_iter().filter(|&slice| slice >= fragment.map_or(0, |fragment| fragment.side));
    let plans: Vec<Plan> = slices.map(|slice| lay_out(shape, kinds, slice, fragment)).collect();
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
    let four = if plan.fragment.is_some() { 8 } else { 16 };
    four * plan.space + 4 * plan.floats().iter().sum::<usize>()
}

/// A thread's share of the gradient, and what RADV takes besides that for a Radeon, rounded up.
fn registers(plan: &Plan) -> usize {
    let block = plan.fragment.map_or(16, |Fragment { side, lanes }| (side * side).div_ceil(lanes));
    block * plan.blocks + 14 * plan.layers + 84
}

fn lay_out(shape: &Shape, kinds: &[Native], slice: usize, fragment: Option<Fragment>) -> Plan {
    // A row takes an odd number of 16 bytes, which keeps neighbouring rows in different banks.
    let stride = |fours: usize| if fragment.is_some() { 2 * (fours.div_ceil(2) | 1) } else { fours | 1 };
    // The Fours of a row that a product reads at once.
    let grain = fragment.map_or(1, Fragment::fours);
    let map_of = |matrix| Map { inputs: Map::new(matrix).inputs.next_multiple_of(grain), ..Map::new(matrix) };
    let mut stages = [Stage::default(); Layer::MAX + 1];
    let (mut end, mut block, mut memory) = (0, 0, 0);
    let mut below = (0, stride(map_of(&shape.matrices[0]).inputs));
    for (layer, (matrix, stage)) in shape.matrices.iter().zip(&mut stages).enumerate() {
        let (map, kind) = (map_of(matrix), kinds.get(layer).copied());
        let site = kind.map_or(Site { sums: end, stride: stride(map.outputs), ..Site::default() }, |_| {
            let site = Site::new(matrix, end);
            Site { stride: stride(map.outputs + site.hidden + grain), constant: grain, ..site }
        });
        end += slice * site.stride;
        let (start, below_stride) = std::mem::replace(&mut below, (site.outputs, site.stride));
        let below = if layer == 0 { end } else { start };
        let blocks = fragment.map_or(blocks::held(map), |fragment| fragment.held(map));
        *stage = Stage { map, below, below_stride, site, kind: kind.unwrap_or_default(), block, blocks, memory };
        block += blocks;
        memory += if kind.is_some_and(Native::remembers) { site.hidden } else { 0 };
    }
    let (space, flat) = (end.max(stages[0].below + slice * stages[0].below_stride), shape.flat_len() / 4);
    let (shape, layers) = (InputShape::new(shape), kinds.len());
    Plan { shape, stages, layers, slice, space, blocks: block, memory, flat, fragment }
}

/// A bound on the turns of all a thread's loops. Every slice is taken to run forward twice.
fn turns(plan: &Plan) -> usize {
    // Tasks shared among the threads, each with a loop inside. Leaving a loop counts as a turn.
    let shared = |tasks: usize, inner: usize| tasks.div_ceil(THREADS) * (inner + 2) + 1;
    let (slice, stages) = (plan.slice, &plan.stages[..=plan.layers]);
    // A product that is `cols` Fours wide, over `inner` Fours. Every thread of a subgroup takes part in its tasks.
    let product = |cols: usize, inner: usize| match plan.fragment {
        Some(Fragment { side, lanes }) => shared(slice / side * (4 * cols / side) * lanes, 4 * inner / side),
        None => shared(slice / blocks::height(slice, cols) * cols, inner),
    };
    let of_stage = |(layer, stage): (usize, &Stage)| {
        let Map { inputs, outputs, .. } = stage.map;
        let weigh = stage.blocks * (slice / plan.fragment.map_or(1, |fragment| fragment.side) + 1);
        if layer == plan.layers {
            return 2
                * (product(outputs, inputs) + shared(slice * outputs, 0) + shared(slice * outputs, outputs) + weigh);
        }
        let hidden = stage.site.hidden;
        let activate = if stage.kind.remembers() { 2 * slice + 2 } else { shared(slice * hidden, 1) };
        2 * (product(outputs, inputs) + product(hidden, stages[layer + 1].map.outputs) + 2 * activate + weigh)
    };
    let of_slice =
        2 + 4 * shared(slice * stages[0].map.inputs, 0) + stages.iter().enumerate().map(of_stage).sum::<usize>();
    // Work under a false condition may be run with its lanes masked, so every turn is charged for all the work.
    let of_study = plan.shape.experts + TILE_ROWS + 2;
    share(plan) * (plan.slices() * (of_slice + 4) + plan.shape.tile.tiles * (2 * of_study + 1) + 4)
}
