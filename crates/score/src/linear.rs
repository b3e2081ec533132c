//! The linear algebra of small fits, in f64.

/// The inner product.
pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// The inverse of a positive definite matrix, by Gauss-Jordan elimination. Such a matrix needs no pivoting.
pub fn inverse(mut matrix: Vec<Vec<f64>>) -> Vec<Vec<f64>> {
    for own in 0..matrix.len() {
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
