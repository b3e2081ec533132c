//! A recurrent layer: `cell = update + keep * (cell - update)` and `output = cell * silu(gate)`.
//!
//! `sums` has three parts to a row: keep, update and gate. The forward pass overwrites them with `keep * (cell -
//! update)`, the keep gate's sigmoid, and the derivative of the output by the gate's sum.

use mixtrain_runtime::vector::lanes::{LANES, Lanes};
use pulp::Simd;

use super::{Activations, Mask, silu};
use crate::wide::{Wide, sigmoids, vectors, vectors_mut};

#[inline(always)]
fn parts(row: &mut [Lanes], width: usize) -> [&mut [Lanes]; 3] {
    let (first, rest) = row.split_at_mut(width);
    let (second, third) = rest.split_at_mut(width);
    [first, second, &mut third[..width]]
}

#[inline(always)]
pub fn forward<S: Simd, const TRAIN: bool>(
    simd: S,
    layer: &mut Activations,
    rows: usize,
    mask: Option<Mask>,
    cells: &mut [f32],
) {
    let width = layer.hidden / LANES;
    let wide = |lanes: Lanes| Wide::new(simd, lanes);
    let cells = &mut vectors_mut(cells)[..width];
    let sums = vectors_mut(&mut layer.sums).chunks_exact_mut(3 * width);
    let outs = vectors_mut(&mut layer.out).chunks_exact_mut(width + 1);
    let gates = vectors_mut(&mut layer.gates).chunks_exact_mut(width);
    for (row, ((sums, out), gates)) in (0..rows).zip(sums.zip(outs).zip(gates)) {
        let [keeps, updates, output_gates] = parts(sums, width);
        let out = &mut out[..width];
        for at in 0..width {
            let [keep, opening] = sigmoids(simd, [keeps[at], output_gates[at]]);
            let update = wide(updates[at]);
            let (gate, slope) = Mask::apply(mask, (row * width + at) * LANES, silu(wide(output_gates[at]), opening));
            let carried = keep * (wide(cells[at]) - update);
            let cell = update + carried;
            cells[at] = cell.lanes;
            out[at] = (cell * gate).lanes;
            if TRAIN {
                keeps[at] = carried.lanes;
                updates[at] = keep.lanes;
                output_gates[at] = (cell * slope).lanes;
                gates[at] = gate.lanes;
            }
        }
    }
}

#[inline(always)]
pub fn backward<S: Simd>(simd: S, layer: &mut Activations, rows: usize, back: &[f32], carry: &mut [f32]) {
    let width = layer.hidden / LANES;
    let wide = |lanes: Lanes| Wide::new(simd, lanes);
    let carry = &mut vectors_mut(carry)[..width];
    let sums = vectors_mut(&mut layer.sums);
    for row in (0..rows).rev() {
        let [keeps, updates, output_gates] = parts(&mut sums[3 * row * width..], width);
        let back = &vectors(back)[row * width..][..width];
        let gates = &vectors(&layer.gates)[row * width..][..width];
        for at in 0..width {
            let carried = wide(keeps[at]);
            let keep = wide(updates[at]);
            let out = wide(back[at]);
            let cell = out.mul_add(wide(gates[at]), wide(carry[at]));
            let earlier = cell * keep;
            let update = cell - earlier;
            carry[at] = earlier.lanes;
            keeps[at] = (update * carried).lanes;
            updates[at] = update.lanes;
            output_gates[at] = (out * wide(output_gates[at])).lanes;
        }
    }
}
