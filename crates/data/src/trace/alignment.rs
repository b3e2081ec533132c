//! Signs that a trace's records are not every bit of its stream, though its layout says so.

use super::reader::CODED_ROWS_HINT;
use super::survey::Survey;
use crate::health::Severity;
use crate::layout::{Coverage, Layout};

/// A smaller sample is too noisy for these checks.
const MIN_ROWS: usize = 2000;

/// Whether a column counts from 0 to 7 as a bit's place does, but not in step with the records.
fn counts_out_of_step(survey: &Survey, column: usize) -> bool {
    let values: Vec<f32> = (0..survey.numbers.len()).map(|row| survey.rows.values_of(row)[column]).collect();
    let is_place = values.iter().all(|value| (0.0..8.0).contains(value) && value.fract() == 0.0);
    let steps = values.windows(2).filter(|pair| (pair[0] + 1.0) % 8.0 == pair[1]).count();
    let mut phases = [0; 8];
    for (&value, number) in values.iter().zip(&survey.numbers) {
        phases[(value as u64).wrapping_sub(*number) as usize % 8] += 1;
    }
    is_place && 3 * steps > values.len() && phases.iter().all(|&rows| 2 * rows < values.len())
}

/// The largest size of `final_p`'s logit, if the histogram of sizes ends abruptly there, as when confident rows have no
/// record. In a whole stream the histogram thins out towards certainty, or piles up at the coder's limit.
fn cut_off(survey: &Survey) -> Option<f32> {
    let margins: Vec<f32> = survey.rows.final_p.iter().map(|p| p.logit().abs()).collect();
    let rows = margins.len() as f32;
    let largest = margins.iter().copied().fold(0.0, f32::max);
    let share = |least: f32| margins.iter().filter(|&&margin| margin >= least * largest).count() as f32 / rows;
    let edge = share(0.97);
    let is_abrupt = edge > 0.005 && edge < 3.0 * (share(0.94) - edge);
    // A real compressor's confidence is autocorrelated. That tells it from synthetic rows, which may also end abruptly.
    let mean = margins.iter().sum::<f32>() / rows;
    let product = |lag: usize| margins.iter().zip(&margins[lag..]).map(|(a, b)| (a - mean) * (b - mean)).sum::<f32>();
    ((3.0..8.0).contains(&largest) && is_abrupt && product(1) > 0.1 * product(0)).then_some(largest)
}

pub fn diagnose(layout: &Layout, survey: &Survey) -> Option<(Severity, String)> {
    let tells_place = layout.place.is_some() || layout.position.is_some();
    if layout.rows == Coverage::Coded || tells_place || survey.numbers.len() < MIN_ROWS {
        return None;
    }
    let place = (0..layout.columns.len()).find(|&column| counts_out_of_step(survey, column));
    let sign = match (place, cut_off(survey).filter(|_| !survey.has_skipped_rows)) {
        (Some(column), _) => {
            format!("the column {:?} counts like a bit's place, out of step with them", layout.columns[column].name)
        }
        (None, Some(limit)) => format!("none is surer than a logit of ±{limit:.1}"),
        (None, None) => return None,
    };
    Some((Severity::Mistake, format!("the records do not seem to fall into bytes: {sign}; {CODED_ROWS_HINT}")))
}
