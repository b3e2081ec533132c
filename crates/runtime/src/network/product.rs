//! The vector-matrix product that every layer and gradient uses.
//!
//! Each sum adds its terms in order, each rounded on its own. Vectors run across the sums, so the
//! result is the same at any vector width.

use crate::vector::lanes::LANES;

/// `WIDTH` sums from `col` on, kept in registers.
#[inline(always)]
fn panel<const WIDTH: usize>(factors: impl Iterator<Item = f32>, rows: &[f32], col: usize, out: &mut [f32]) -> usize {
    let mut sums = [0.0; WIDTH];
    sums.copy_from_slice(&out[col..col + WIDTH]);
    for (row, factor) in rows.chunks_exact(out.len()).zip(factors) {
        for (sum, value) in sums.iter_mut().zip(&row[col..col + WIDTH]) {
            *sum += factor * value;
        }
    }
    out[col..col + WIDTH].copy_from_slice(&sums);
    WIDTH
}

/// Adds each of `rows`, which are as long as `out`, times its factor to `out`.
#[inline(always)]
pub fn add_product(factors: impl Iterator<Item = f32> + Clone, rows: &[f32], out: &mut [f32]) {
    let mut col = 0;
    while col < out.len() {
        let factors = factors.clone();
        col += match (out.len() - col) / LANES {
            1 => panel::<16>(factors, rows, col, out),
            2 => panel::<32>(factors, rows, col, out),
            3 | 6 | 9 => panel::<48>(factors, rows, col, out),
            _ => panel::<64>(factors, rows, col, out),
        };
    }
}
