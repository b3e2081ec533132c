//! The refresh of the optimiser's bases: a round of orthogonal iteration.
//!
//! ```text
//! spreads, bases, table   as in `optimizer`; a basis has its vectors as rows
//! pulled                  [square]   each basis times its spread, until it is orthogonal
//! ```
//!
//! Modified Gram-Schmidt takes `n³` steps, and a workgroup that took them all for a wide layer would run for longer
//! than a driver allows. So it goes a panel of vectors at a time: one workgroup makes the panel orthonormal, and then
//! a thread for each later vector takes the panel out of it. The arithmetic is that of the unblocked method.

use burn::cubecl;
use burn::cubecl::prelude::*;
use mixtrain_train::optimizer::Update;

use super::math::{Four, total};
use super::optimizer::{ENTRY, side_block_of};
use super::products;

const DAMPING: f32 = Update::DAMPING;

/// Multiplies each basis by its spread.
#[cube(launch)]
pub fn iterate(spreads: &[Four], bases: &[Four], table: &[u32], pulled: &mut [Four], matrices: usize, square: usize) {
    if ABSOLUTE_POS < square / 4 {
        let own = side_block_of(table, matrices, ABSOLUTE_POS);
        let is_left = own.at < own.right;
        let (start, size) = (select(is_left, own.left, own.right), select(is_left, own.rows, own.cols));
        let mut trace = 0.0f32;
        for corner in 0..size {
            #[unroll]
            for lane in 0..4usize {
                trace += spreads[start + (4 * corner + lane) * size + corner].extract(lane);
            }
        }
        let block = products::plain(bases, own.at - own.col, size, spreads, start + own.col, size, size, 4usize);
        #[unroll]
        for row in 0..4usize {
            let at = own.at + row * size;
            pulled[at] = block[row] / Four::new(max(trace, 1e-30)) + bases[at] * Four::new(DAMPING);
        }
    }
}

#[cube]
fn dot(a: &[Four], a_at: usize, b: &[Four], b_at: usize, size: usize) -> f32 {
    let mut sum = Four::new(0.0);
    for start in range_stepped(0, size, 4usize) {
        #[unroll]
        for next in 0..4usize {
            sum = fma(a[a_at + start + next], b[b_at + start + next], sum);
        }
    }
    total(sum)
}

/// Takes the unit vector at `pivot` out of the vector at `own`.
#[cube]
fn take_out(bases: &[Four], pivot: usize, pulled: &mut [Four], own: usize, size: usize) {
    let overlap = Four::new(dot(bases, pivot, &*pulled, own, size));
    for start in range_stepped(0, size, 4usize) {
        #[unroll]
        for next in 0..4usize {
            pulled[own + start + next] -= overlap * bases[pivot + start + next];
        }
    }
}

/// Where a side starts, and the Fours in one of its vectors.
#[cube]
fn side_of(table: &[u32], side: usize) -> (usize, usize) {
    let entry = side / 2 * ENTRY + side % 2;
    (table[entry + 3] as usize, table[entry + 1] as usize)
}

/// Moves the `panel` vectors from `first` on into the bases: a workgroup to a side, a thread to a vector.
#[cube(launch)]
pub fn orthonormalise(table: &[u32], pulled: &mut [Four], bases: &mut [Four], first: usize, panel: usize) {
    let (start, size) = side_of(table, CUBE_POS);
    let (vector, end) = (first + UNIT_POS as usize, min(first + panel, 4 * size));
    let own = start + vector * size;
    for pivot in first..end {
        if vector == pivot {
            let length = Four::new(f32::sqrt(max(dot(&*pulled, own, &*pulled, own, size), 1e-30)));
            for at in range_stepped(own, own + size, 4usize) {
                #[unroll]
                for next in 0..4usize {
                    bases[at + next] = pulled[at + next] / length;
                }
            }
        }
        sync_storage();
        if vector > pivot && vector < end {
            take_out(&*bases, start + pivot * size, pulled, own, size);
        }
    }
}

/// Takes that panel out of the vectors after it, of which a side has at most `later`.
#[cube(launch)]
pub fn project(
    table: &[u32],
    bases: &[Four],
    pulled: &mut [Four],
    first: usize,
    panel: usize,
    later: usize,
    sides: usize,
) {
    if ABSOLUTE_POS < sides * later {
        let (start, size) = side_of(table, ABSOLUTE_POS / later);
        let vector = first + panel + ABSOLUTE_POS % later;
        if vector < 4 * size {
            for pivot in first..first + panel {
                take_out(bases, start + pivot * size, pulled, start + vector * size, size);
            }
        }
    }
}
