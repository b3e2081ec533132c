//! What a sample of a trace's rows says of its columns.

use mixtrain_runtime::spec::{Columns, Role};

/// The middle of some values, and a range that puts most of them within a few units of it.
fn middle_and_range(mut values: Vec<f32>) -> (f32, f32) {
    values.sort_by(f32::total_cmp);
    let Some(&middle) = values.get(values.len() / 2) else { return (0.0, 1.0) };
    let mut distances: Vec<f32> = values.iter().map(|value| (value - middle).abs()).filter(|&far| far > 0.0).collect();
    distances.sort_by(f32::total_cmp);
    let quantile = |share: f64| distances.get((share * distances.len() as f64) as usize).copied();
    // A count reaches 52 ranges from the middle, so the second term keeps a long tail within reach.
    let range = quantile(0.5).zip(quantile(0.99)).map_or(1.0, |(usual, far)| usual.max(far / 48.0));
    (middle.clamp(-1e30, 1e30), range.clamp(1e-20, 1e30))
}

/// Gives each side column the offset and range of its `values`, which are whole rows.
pub fn fit_sides(columns: &mut Columns, values: &[f32]) {
    let width = columns.len();
    for (at, column) in columns.0.iter_mut().enumerate().filter(|(_, column)| column.role == Role::Side) {
        (column.offset, column.scale) = middle_and_range(values.iter().skip(at).step_by(width).copied().collect());
    }
}
