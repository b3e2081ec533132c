//! Matrix products. Every buffer is row-major and read four floats at a time, so strides and
//! offsets count vectors of four. A thread keeps a block of 8 by 4 sums in registers; its
//! neighbours share most of its loads through the cache, so there are no barriers.

use burn::cubecl;
use burn::cubecl::prelude::*;

use super::THREADS;

type Four = Vector<f32, Const<4>>;

/// Rows of a thread's block.
pub const BLOCK_ROWS: usize = 8;

/// One layer, in vectors of four.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LayerShape {
    /// Where its weights start, and the length of all the flat weights.
    pub offset: usize,
    pub flat: usize,
    /// A row of its inputs as stored, and the part that is in use with the constant 1.
    pub input_stride: usize,
    pub inputs: usize,
    pub outputs: usize,
}

#[cube]
fn zeros() -> Array<Four> {
    let mut sums = Array::<Four>::new(BLOCK_ROWS);
    #[unroll]
    for row in 0..BLOCK_ROWS {
        sums[row] = Four::new(0.0);
    }
    sums
}

/// `sums = inputs × weights`.
#[cube(launch)]
pub fn forward(inputs: &[Four], weights: &[Four], sums: &mut [Four], rows: usize, #[comptime] shape: LayerShape) {
    let first_row = ABSOLUTE_POS / shape.outputs * BLOCK_ROWS;
    let col = ABSOLUTE_POS % shape.outputs;
    if first_row < rows {
        let mut block = zeros();
        for inner in 0..shape.inputs {
            let at = shape.offset + 4 * inner * shape.outputs + col;
            let (w0, w1) = (weights[at], weights[at + shape.outputs]);
            let (w2, w3) = (weights[at + 2 * shape.outputs], weights[at + 3 * shape.outputs]);
            #[unroll]
            for row in 0..BLOCK_ROWS {
                let x = inputs[(first_row + row) * shape.input_stride + inner];
                let pair = fma(Four::new(x.extract(1usize)), w1, fma(Four::new(x.extract(0usize)), w0, block[row]));
                block[row] = fma(Four::new(x.extract(3usize)), w3, fma(Four::new(x.extract(2usize)), w2, pair));
            }
        }
        #[unroll]
        for row in 0..BLOCK_ROWS {
            sums[(first_row + row) * shape.outputs + col] = block[row];
        }
    }
}

/// `back = slopes × weightsᵀ`, for the `hidden` vectors of a layer's inputs.
#[cube(launch)]
pub fn pull(
    slopes: &[Four],
    weights: &[Four],
    back: &mut [Four],
    rows: usize,
    #[comptime] shape: LayerShape,
    #[comptime] hidden: usize,
) {
    let first_row = ABSOLUTE_POS / hidden * BLOCK_ROWS;
    let col = ABSOLUTE_POS % hidden;
    if first_row < rows {
        let mut block = zeros();
        let mut turned = Array::<Four>::new(4usize);
        for inner in 0..shape.outputs {
            let at = shape.offset + 4 * col * shape.outputs + inner;
            let (w0, w1) = (weights[at], weights[at + shape.outputs]);
            let (w2, w3) = (weights[at + 2 * shape.outputs], weights[at + 3 * shape.outputs]);
            #[unroll]
            for lane in 0..4usize {
                let mut column = Four::new(w0.extract(lane));
                column.insert(1usize, w1.extract(lane));
                column.insert(2usize, w2.extract(lane));
                column.insert(3usize, w3.extract(lane));
                turned[lane] = column;
            }
            #[unroll]
            for row in 0..BLOCK_ROWS {
                let slope = slopes[(first_row + row) * shape.outputs + inner];
                #[unroll]
                for lane in 0..4usize {
                    block[row] = fma(Four::new(slope.extract(lane)), turned[lane], block[row]);
                }
            }
        }
        #[unroll]
        for row in 0..BLOCK_ROWS {
            back[(first_row + row) * hidden + col] = block[row];
        }
    }
}

/// `partials[part] = inputsᵀ × slopes` over each part of `part_rows` rows.
#[cube(launch)]
pub fn weigh(
    inputs: &[Four],
    slopes: &[Four],
    partials: &mut [Four],
    rows: usize,
    part_rows: usize,
    #[comptime] shape: LayerShape,
) {
    let blocks = comptime!(shape.input_stride / 2 * shape.outputs);
    let part = ABSOLUTE_POS / blocks;
    let input = ABSOLUTE_POS % blocks / shape.outputs * 2;
    let col = ABSOLUTE_POS % shape.outputs;
    if part * part_rows < rows {
        let mut block = zeros();
        for row in part * part_rows..min((part + 1) * part_rows, rows) {
            let slope = slopes[row * shape.outputs + col];
            let (low, high) = (inputs[row * shape.input_stride + input], inputs[row * shape.input_stride + input + 1]);
            #[unroll]
            for lane in 0..4usize {
                block[lane] = fma(Four::new(low.extract(lane)), slope, block[lane]);
                block[lane + 4] = fma(Four::new(high.extract(lane)), slope, block[lane + 4]);
            }
        }
        #[unroll]
        for row in 0..BLOCK_ROWS {
            partials[part * shape.flat + shape.offset + (4 * input + row) * shape.outputs + col] = block[row];
        }
    }
}

/// Adds the parts up in a fixed order, and leaves each workgroup's sum of squares for the clipping.
#[cube(launch)]
pub fn reduce(
    partials: &[f32],
    gradient: &mut [f32],
    squares: &mut [f32],
    parts: usize,
    accumulate: u32,
    #[comptime] flat: usize,
) {
    let mut shared = Shared::<[f32]>::new_slice(THREADS);
    let mut sum = 0.0f32;
    if accumulate == 1 {
        sum = gradient[ABSOLUTE_POS];
    }
    for part in 0..parts {
        sum += partials[part * flat + ABSOLUTE_POS];
    }
    gradient[ABSOLUTE_POS] = sum;
    shared[UNIT_POS as usize] = sum * sum;
    sync_cube();
    if UNIT_POS == 0 {
        let mut total = 0.0f32;
        for thread in 0..THREADS {
            total += shared[thread];
        }
        squares[CUBE_POS] = total;
    }
}
