//! Which experts a model would miss least.
//!
//! Without an expert, a refitted model would use what the others say of it: its least-squares guess.
//! So the row's logit moves by the expert's weight on that row times the guess's error, and the cost
//! changes as its second-order expansion says. A near-copy has a small error and junk a small weight.
//! Once one of two copies has gone, the other's error is large, and it stays.
//!
//! A fit is never at its optimum, and may still give a noisy expert weight that only does harm. The
//! size of the move would then make that expert look precious. So a Newton step first corrects each
//! column's mean weight, and the expansion keeps its linear term, which tells a gain from a loss.

use mixtrain_data::Block;
use mixtrain_runtime::Model;
use mixtrain_runtime::spec::Role;
use mixtrain_support::Result;
use rayon::prelude::*;

use crate::linear::{dot, inverse};
use crate::replay::{Replay, column_weights};

/// Rows times columns in the sample.
const SAMPLE_VALUES: usize = 1 << 23;
const SAMPLE_BLOCKS: usize = 32;
/// The variance, in squared logits, of rounding to int8. It keeps exact copies apart.
const ROUNDING: f64 = 7e-4;

struct Row {
    /// The cost's derivative by the logit, `p - bit` under the model.
    slope: f64,
    /// Its second derivative, `p (1 - p)`.
    curvature: f64,
    /// The gated columns' logits; later, those times the precision matrix.
    values: Vec<f64>,
    weights: Vec<f64>,
}

impl Row {
    /// How far the logit moves once the others guess a column, whose diagonal entry of the precision matrix is given.
    fn shift_without(&self, column: usize, diagonal: f64) -> f64 {
        -self.weights[column] * self.values[column] / diagonal
    }
}

fn sample(model: &Model, blocks: &[Block]) -> Result<Vec<Row>> {
    let spec = model.spec();
    let scales = model.spec().shape().scales;
    let blocks: Vec<&Block> = blocks.iter().step_by(blocks.len().div_ceil(SAMPLE_BLOCKS)).collect();
    let mut rows = Vec::new();
    for block in &blocks {
        let count = block.rows().min(SAMPLE_VALUES / scales.len() / blocks.len());
        Replay::new(model, block)?.run(block, count, |row, p, predictor| {
            rows.extend(predictor.map(|predictor| {
                let logits =
                    predictor.history().quantised().iter().zip(&scales).map(|(&value, scale)| f32::from(value) * scale);
                let p = p.to_f64();
                Row {
                    slope: p - f64::from(block.labels()[row]),
                    curvature: p * (1.0 - p),
                    values: logits.map(f64::from).collect(),
                    weights: column_weights(predictor, spec).map(f64::from).collect(),
                }
            }));
            block.labels()[row] == 1
        });
    }
    Ok(rows)
}

/// The inverse of the columns' second moments.
fn precision(rows: &[Row], size: usize) -> Vec<Vec<f64>> {
    let total: f64 = rows.iter().map(|row| row.curvature).sum();
    let moments = |own: usize| {
        let mut line = vec![0.0; size];
        for row in rows {
            let factor = row.curvature * row.values[own] / total;
            line.iter_mut().zip(&row.values).for_each(|(sum, value)| *sum += factor * value);
        }
        line[own] += ROUNDING;
        line
    };
    inverse((0..size).into_par_iter().map(moments).collect())
}

/// Adds to every row's weights the one correction that lowers the cost most.
fn correct_weights(rows: &mut [Row], precision: &[Vec<f64>]) {
    let total: f64 = rows.iter().map(|row| row.curvature).sum();
    let mut gradient = vec![0.0; precision.len()];
    for row in rows.iter() {
        gradient.iter_mut().zip(&row.values).for_each(|(sum, value)| *sum += row.slope * value / total);
    }
    let correction: Vec<f64> = precision.iter().map(|line| -dot(line, &gradient)).collect();
    for row in rows {
        row.slope += row.curvature * dot(&correction, &row.values);
        row.weights.iter_mut().zip(&correction).for_each(|(weight, change)| *weight += change);
    }
}

/// An expert that would be missed least, once those before it have gone.
pub struct Removal {
    /// Its name.
    pub name: String,
    /// The next best choice, if its estimated loss is too close to tell the two apart.
    pub runner_up: Option<String>,
}

/// The `count` experts to remove, the first to go first, judged on the starts of some blocks.
pub fn least_missed(model: &Model, blocks: &[Block], count: usize) -> Result<Vec<Removal>> {
    let spec = model.spec();
    let gated = model.spec().gated();
    let mut rows = sample(model, blocks)?;
    let mut precision = precision(&rows, gated.len());
    correct_weights(&mut rows, &precision);
    rows.par_iter_mut().for_each(|row| row.values = precision.iter().map(|line| dot(line, &row.values)).collect());
    let is_named = |at: usize| Some(&spec.columns[gated[at]].name) == spec.features.specialist.as_ref();
    let mut left: Vec<usize> = (0..gated.len()).filter(|&at| spec.columns[gated[at]].role == Role::Expert).collect();
    // Of two that tie, the specialist stays.
    left.sort_by_key(|&at| is_named(at));
    let name = |at: usize| spec.columns[gated[at]].name.clone();
    let mut removals = Vec::new();
    while removals.len() < count && left.len() > 1 {
        let mut losses = vec![0.0; left.len()];
        for row in &rows {
            for (loss, &at) in losses.iter_mut().zip(&left) {
                let shift = row.shift_without(at, precision[at][at]);
                *loss += shift * (row.slope + 0.5 * row.curvature * shift);
            }
        }
        let mut order: Vec<usize> = (0..left.len()).collect();
        order.sort_by(|&a, &b| losses[a].total_cmp(&losses[b]));
        let is_close = losses[order[1]] - losses[order[0]] < losses[order[0]].abs();
        let runner_up = is_close.then(|| name(left[order[1]]));
        let gone = left.remove(order[0]);
        for row in &mut rows {
            row.slope += row.curvature * row.shift_without(gone, precision[gone][gone]);
        }
        // The removed expert's least-squares estimate is minus the sum of these shares times the other columns.
        let shares: Vec<f64> = precision[gone].iter().map(|value| value / precision[gone][gone]).collect();
        let lines = rows.iter_mut().flat_map(|row| [&mut row.values, &mut row.weights]).chain(&mut precision);
        for line in lines {
            let own = line[gone];
            line.iter_mut().zip(&shares).for_each(|(value, share)| *value -= own * share);
        }
        removals.push(Removal { name: name(gone), runner_up });
    }
    Ok(removals)
}
