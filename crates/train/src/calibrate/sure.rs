//! The three weights that code a replace model's sure rows, by logistic regression.

use mixtrain_data::Block;
use mixtrain_runtime::inputs::experts::Estimate;
use mixtrain_runtime::spec::{Mode, Spec, Sure};
use mixtrain_score::linear::{dot, inverse};
use mixtrain_support::Result;

use super::{cost, sample};
use crate::plan::estimate_rows;

/// Rows times columns in the sample.
const SAMPLE_VALUES: usize = 1 << 27;
/// Rows are tallied on a grid of so many margins past the threshold, and as many leads, at these spacings.
const SIDE: usize = 64;
const MARGIN_SPACING: f32 = 0.25;
const LEAD_SPACING: f32 = 0.5;
/// Each weight's L2 penalty towards the unchanged reference. Misses are so rare that a small sample may have none.
const PRIOR: [f64; 3] = [0.25, 16.0, 16.0];

/// The sure rows at one point of the grid.
#[derive(Clone, Copy, Default)]
struct Cell {
    /// The sums of 1, the margin and the specialist's lead.
    sums: [f64; 3],
    misses: f64,
}

impl Cell {
    fn inputs(&self) -> [f64; 3] {
        self.sums.map(|sum| sum / self.sums[0])
    }
}

/// Newton's method from `start`, with each step halved until it lowers the loss.
fn regress(cells: &[Cell], start: [f64; 3]) -> [f64; 3] {
    let loss = |weights: [f64; 3]| {
        let of_cell = |cell: &Cell| {
            let margin = dot(&weights, &cell.inputs());
            cell.sums[0] * cost(margin) + cell.misses * margin
        };
        cells.iter().map(of_cell).sum::<f64>() + 0.5 * dot(&PRIOR, &[0, 1, 2].map(|i| (weights[i] - start[i]).powi(2)))
    };
    let mut weights = start;
    for _ in 0..16 {
        let mut gradient = [0, 1, 2].map(|i| PRIOR[i] * (weights[i] - start[i]));
        let mut hessian = [0, 1, 2].map(|i| [0, 1, 2].map(|j| if i == j { PRIOR[i] } else { 0.0 }));
        for cell in cells {
            let inputs = cell.inputs();
            let p_miss = 1.0 / (1.0 + dot(&weights, &inputs).exp());
            for i in 0..3 {
                gradient[i] += (cell.misses - cell.sums[0] * p_miss) * inputs[i];
                (0..3).for_each(|j| hessian[i][j] += cell.sums[0] * p_miss * (1.0 - p_miss) * inputs[i] * inputs[j]);
            }
        }
        let step = Vec::from_iter(inverse(hessian.map(Vec::from).into()).iter().map(|row| dot(row, &gradient)));
        let before = loss(weights);
        let mut trials = (0..12).map(|halvings| [0, 1, 2].map(|i| weights[i] - step[i] / f64::from(1 << halvings)));
        let Some(better) = trials.find(|&trial| loss(trial) < before) else { break };
        weights = better;
    }
    weights
}

/// Fits how a replace model codes its sure rows.
pub fn fit_sure_rows(spec: &mut Spec, blocks: &[Block]) -> Result<()> {
    let Some(Sure { logit, .. }) = spec.sure.filter(|_| spec.mode == Mode::Replace) else { return Ok(()) };
    let mut cells = vec![Cell::default(); SIDE * SIDE];
    for stretches in sample(blocks, SAMPLE_VALUES / spec.columns.len()).chunk_by(|a, b| a.0 == b.0) {
        let block = &blocks[stretches[0].0];
        let rows = stretches.iter().flat_map(|(_, rows)| rows.clone());
        estimate_rows(
            block,
            spec,
            rows,
            #[inline(always)]
            |row, experts, _| {
                if experts.is_sure() {
                    let Estimate { sign, margin } = experts.estimate;
                    let lead = experts.specialist_lead();
                    let places = [(margin - logit) / MARGIN_SPACING, lead / LEAD_SPACING + 0.75 * SIDE as f32];
                    let [across, down] = places.map(|place| (place as usize).min(SIDE - 1));
                    let cell = &mut cells[across * SIDE + down];
                    cell.sums.iter_mut().zip([1.0, margin, lead]).for_each(|(sum, term)| *sum += f64::from(term));
                    cell.misses += f64::from((block.labels()[row] == 1) != (sign > 0.0));
                }
            },
        )?;
    }
    cells.retain(|cell| cell.sums[0] > 0.0);
    let weights = regress(&cells, Sure::beyond(logit).weights.map(f64::from));
    // Three decimals are enough, and hide how one library's logarithm differs from another's.
    spec.sure = Some(Sure { logit, weights: weights.map(|weight| ((1e3 * weight).round() / 1e3) as f32) });
    Ok(())
}
