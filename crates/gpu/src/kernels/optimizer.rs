//! The update of [`mixtrain_train::optimizer`], for all matrices at once.
//!
//! ```text
//! device      summed, squares  [flat], [parts]   the batch's gradient `G`, and partial sums of its squared norm
//!             first, second    [flat]            the moments, laid out as the weights
//!             operands         [flat]            a copy of the weights in the precision of the products
//!             work             [flat]            the direction, on its way through the bases
//!             covariances      [square]          for each matrix its two sides: `G Gᵀ` and then `Gᵀ G`
//!             bases            [square]          `L` and `R`, laid out as the covariances
//!             bands, schedule                    as in those modules
//! workgroup   rows             [4, cols]         a band between two of its products
//! ```
//!
//! SOAP's direction is `Lᵀ normalised(L M Rᵀ) R`. All of that but the product with `Lᵀ` needs no other band's results, so
//! a step takes two dispatches.

use burn::cubecl;
use burn::cubecl::prelude::*;
use mixtrain_train::optimizer::Update;

use super::bands::{Band, Factors, SPAN, SUMS, band, has_result, multiply, result_at};
use super::math::{Four, Stored, narrow};
use super::schedule::{self, SHARES, Step};

const EPSILON: f32 = Update::EPSILON;
const COVARIANCE_DECAY: f32 = Update::COVARIANCE_DECAY;

/// The workgroup memory that [`rotate`] needs for matrices of up to `cols` columns.
pub fn workgroup_bytes(cols: usize) -> usize {
    16 * (SUMS + SHARES + cols)
}

/// The first moment after this step's clipped gradient.
#[cube]
fn first_moment(old: Four, gradient: Four, step: &Step) -> Four {
    Four::new(step.beta1) * old + Four::new(1.0 - step.beta1) * gradient
}

/// Updates the second moment, and gives Adam's direction for the new first `moment`.
#[cube]
fn normalised(second: &mut [Four], at: usize, gradient: Four, moment: Four, step: &Step) -> Four {
    let squared = Four::new(step.beta2) * second[at] + Four::new(1.0 - step.beta2) * gradient * gradient;
    second[at] = squared;
    moment / Four::new(step.correction1) / (Four::sqrt(squared / Four::new(step.correction2)) + Four::new(EPSILON))
}

#[cube]
fn move_weights<E: Float>(weights: &mut [Four], operands: &mut [Stored<E>], at: usize, direction: Four, step: &Step) {
    let weight = weights[at];
    let moved = weight - Four::new(step.rate) * (direction + Four::new(step.decay) * weight);
    weights[at] = moved;
    operands[at] = narrow::<E>(moved);
}

/// The whole of AdamW's update, with a thread for each Four.
#[cube(launch_unchecked)]
pub fn adam<E: Float>(
    summed: &[Four],
    squares: &[Four],
    schedule: &[u32],
    operands: &mut [Stored<E>],
    first: &mut [Four],
    second: &mut [Four],
    weights: &mut [Four],
    flat: usize,
) {
    let step = schedule::step(schedule, squares);
    if ABSOLUTE_POS < flat {
        let gradient = summed[ABSOLUTE_POS] * step.scale;
        let moment = first_moment(first[ABSOLUTE_POS], gradient, &step);
        first[ABSOLUTE_POS] = moment;
        let direction = normalised(second, ABSOLUTE_POS, gradient, moment, &step);
        move_weights::<E>(weights, operands, ABSOLUTE_POS, direction, &step);
    }
}

/// Adds a band of `G Gᵀ`, or of `Gᵀ G`, to its decayed covariance.
#[cube]
fn observe(
    sums: &mut [Four],
    summed: &[Four],
    covariances: &mut [Four],
    own: &Band,
    step: &Step,
    #[comptime] is_left: bool,
) {
    let a_at = own.offset + if comptime!(is_left) { 4 * own.number * own.cols } else { own.number };
    let inner = if comptime!(is_left) { own.cols } else { own.rows };
    let outer = if comptime!(is_left) { own.rows } else { own.cols };
    let start = 4 * own.number * outer + if comptime!(is_left) { own.left } else { own.right };
    let factors = Factors { a_at, a_stride: own.cols, b_at: own.offset, inner, outer };
    for span in range_stepped(0, outer, SPAN) {
        let product = multiply(sums, summed, summed, &factors, span, comptime!(!is_left), is_left);
        if has_result(span, outer) {
            let at = start + result_at(span, outer);
            covariances[at] = covariances[at] * Four::new(COVARIANCE_DECAY) + product * step.scale * step.scale;
        }
    }
}

/// Leaves a band of `L values` in `rows`.
#[cube]
fn rotate_rows(sums: &mut [Four], rows: &mut [Four], bases: &[Four], values: &[Four], own: &Band) {
    let a_at = own.left + 4 * own.number * own.rows;
    let factors = Factors { a_at, a_stride: own.rows, b_at: own.offset, inner: own.rows, outer: own.cols };
    for span in range_stepped(0, own.cols, SPAN) {
        let product = multiply(sums, bases, values, &factors, span, false, false);
        if has_result(span, own.cols) {
            rows[result_at(span, own.cols)] = product;
        }
    }
    sync_cube();
}

/// The first dispatch of SOAP. Its workgroups count from `first_group`: `matrix_bands` of them leave their band of
/// `normalised(L M Rᵀ) R` in `work`, as many add to the left covariances, and the rest to the right ones.
///
/// A thread reads no Four of `work` but those that it wrote.
#[cube(launch_unchecked)]
pub fn rotate(
    summed: &[Four],
    squares: &[Four],
    schedule: &[u32],
    bands: &[u32],
    bases: &[Four],
    first: &[Four],
    work: &mut [Four],
    second: &mut [Four],
    covariances: &mut [Four],
    first_group: usize,
    matrix_bands: usize,
    #[comptime] most_cols: usize,
) {
    let mut sums = Shared::<[Four]>::new_slice(SUMS);
    let mut rows = Shared::<[Four]>::new_slice(most_cols);
    let step = schedule::step(schedule, squares);
    let group = first_group + CUBE_POS_X as usize;
    let own = band(bands, group - select(group < matrix_bands, 0, matrix_bands));
    if group >= 2 * matrix_bands {
        observe(&mut sums, summed, covariances, &own, &step, false);
    } else if group >= matrix_bands {
        observe(&mut sums, summed, covariances, &own, &step, true);
    } else {
        let cols = own.cols;
        let start = own.offset + 4 * own.number * cols;
        let by_right = Factors { a_at: 0, a_stride: cols, b_at: own.right, inner: cols, outer: cols };
        rotate_rows(&mut sums, &mut rows, bases, summed, &own);
        for span in range_stepped(0, cols, SPAN) {
            let gradient = multiply(&mut sums, &rows, bases, &by_right, span, false, true);
            if has_result(span, cols) {
                work[start + result_at(span, cols)] = gradient * step.scale;
            }
        }
        // A rotation is linear, so the old moment can be rotated before it takes in the gradient.
        rotate_rows(&mut sums, &mut rows, bases, first, &own);
        for span in range_stepped(0, cols, SPAN) {
            let old = multiply(&mut sums, &rows, bases, &by_right, span, false, true);
            if has_result(span, cols) {
                let at = start + result_at(span, cols);
                let gradient = work[at];
                work[at] = normalised(second, at, gradient, first_moment(old, gradient, &step), &step);
            }
        }
        for span in range_stepped(0, cols, SPAN) {
            if has_result(span, cols) {
                rows[result_at(span, cols)] = work[start + result_at(span, cols)];
            }
        }
        sync_cube();
        for span in range_stepped(0, cols, SPAN) {
            let direction = multiply(&mut sums, &rows, bases, &by_right, span, false, false);
            if has_result(span, cols) {
                work[start + result_at(span, cols)] = direction;
            }
        }
    }
}

/// The second dispatch: it moves the weights along `Lᵀ work`, and updates the first moment. A workgroup's `x` is its
/// band, and its `y` is its span.
#[cube(launch_unchecked)]
pub fn descend<E: Float>(
    summed: &[Four],
    squares: &[Four],
    schedule: &[u32],
    bands: &[u32],
    bases: &[Four],
    work: &[Four],
    operands: &mut [Stored<E>],
    first: &mut [Four],
    weights: &mut [Four],
) {
    let mut sums = Shared::<[Four]>::new_slice(SUMS);
    let own = band(bands, CUBE_POS_X as usize);
    let span = CUBE_POS_Y as usize * SPAN;
    if span < own.cols {
        let step = schedule::step(schedule, squares);
        let a_at = own.left + own.number;
        let factors = Factors { a_at, a_stride: own.rows, b_at: own.offset, inner: own.rows, outer: own.cols };
        let direction = multiply(&mut sums, bases, work, &factors, span, true, false);
        if has_result(span, own.cols) {
            let at = own.offset + 4 * own.number * own.cols + result_at(span, own.cols);
            first[at] = first_moment(first[at], summed[at] * step.scale, &step);
            move_weights::<E>(weights, operands, at, direction, &step);
        }
    }
}
