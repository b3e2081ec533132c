//! Which experts a model would miss least.
//!
//! Without an expert, a refitted model would use what the others say of it: its least-squares guess.
//! So the row's logit moves by the expert's weight on that row times the guess's error, and the cost
//! rises by half the square of that move, times `p (1 - p)`. A near-copy has a small error and junk a
//! small weight. Once one of two copies has gone, the other's error is large, and it stays.

use mixtrain_data::Block;
use mixtrain_runtime::Model;
use mixtrain_runtime::spec::Role;
use mixtrain_support::Result;
use rayon::prelude::*;

use crate::replay::{Replay, column_weights};

/// Rows times columns in the sample.
const SAMPLE_VALUES: usize = 1 << 23;
const SAMPLE_BLOCKS: usize = 32;
/// The variance, in squared logits, of rounding to int8. It keeps exact copies apart.
const ROUNDING: f64 = 7e-4;

struct Row {
    /// `p (1 - p)` under the model.
    curvature: f64,
    /// The gated columns' logits; later, those times the precision matrix.
    values: Vec<f64>,
    weights: Vec<f64>,
}

fn sample(model: &Model, blocks: &[Block]) -> Result<Vec<Row>> {
    let (spec, scales) = (model.spec(), model.spec().shape().scales);
    let blocks: Vec<&Block> = blocks.iter().step_by(blocks.len().div_ceil(SAMPLE_BLOCKS)).collect();
    let mut rows = Vec::new();
    for block in &blocks {
        let count = block.rows().min(SAMPLE_VALUES / scales.len() / blocks.len());
        Replay::new(model, block)?.run(block, count, |row, p, predictor| {
            rows.extend(predictor.map(|predictor| {
                let logits =
                    predictor.history().counts().iter().zip(&scales).map(|(&count, scale)| f32::from(count) * scale);
                let (p, weights) = (f64::from(p) / 65536.0, column_weights(predictor, spec.mode).map(f64::from));
                Row { curvature: p * (1.0 - p), values: logits.map(f64::from).collect(), weights: weights.collect() }
            }));
            block.labels()[row] == 1
        });
    }
    Ok(rows)
}

/// The inverse of the columns' second moments, by Gauss-Jordan elimination.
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
    let mut matrix: Vec<Vec<f64>> = (0..size).into_par_iter().map(moments).collect();
    for own in 0..size {
        let mut pivot = std::mem::take(&mut matrix[own]);
        let divisor = std::mem::replace(&mut pivot[own], 1.0);
        pivot.iter_mut().for_each(|value| *value /= divisor);
        for line in matrix.iter_mut().filter(|line| !line.is_empty()) {
            let factor = std::mem::take(&mut line[own]);
            line.iter_mut().zip(&pivot).for_each(|(value, pivot)| *value -= factor * pivot);
        }
        matrix[own] = pivot;
    }
    matrix
}

/// The names of the `count` experts to remove, the first to go first, judged on the starts of some blocks.
pub fn least_missed(model: &Model, blocks: &[Block], count: usize) -> Result<Vec<String>> {
    let (spec, gated, mut rows) = (model.spec(), model.spec().gated(), sample(model, blocks)?);
    let mut precision = precision(&rows, gated.len());
    rows.par_iter_mut().for_each(|row| {
        row.values = precision.iter().map(|line| line.iter().zip(&row.values).map(|(a, b)| a * b).sum()).collect();
    });
    let is_named = |at: usize| Some(&spec.columns[gated[at]].name) == spec.features.specialist.as_ref();
    let mut left: Vec<usize> = (0..gated.len()).filter(|&at| spec.columns[gated[at]].role == Role::Expert).collect();
    // Of two that tie, the specialist stays.
    left.sort_by_key(|&at| is_named(at));
    let mut names = Vec::new();
    while names.len() < count && left.len() > 1 {
        let mut losses = vec![0.0; gated.len()];
        for row in &rows {
            let moves = row.weights.iter().zip(&row.values).map(|(weight, error)| weight * error);
            losses.iter_mut().zip(moves).for_each(|(loss, moved)| *loss += row.curvature * moved * moved);
        }
        let loss = |at: usize| losses[at] / precision[at][at].powi(2);
        let least = (0..left.len()).min_by(|&a, &b| loss(left[a]).total_cmp(&loss(left[b]))).expect("two are left");
        let gone = left.remove(least);
        // The guess of the expert that goes is minus these times the others.
        let shares: Vec<f64> = precision[gone].iter().map(|value| value / precision[gone][gone]).collect();
        let lines = rows.iter_mut().flat_map(|row| [&mut row.values, &mut row.weights]).chain(&mut precision);
        for line in lines {
            let own = line[gone];
            line.iter_mut().zip(&shares).for_each(|(value, share)| *value -= own * share);
        }
        names.push(spec.columns[gated[gone]].name.clone());
    }
    Ok(names)
}
