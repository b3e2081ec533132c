//! The CPU's optimiser against SOAP in f64, after algorithms 3 and 4 of Vyas et al., "SOAP: Improving and
//! Stabilizing Shampoo using Adam" (2024). It has the paper's names, vectors as columns, a QR decomposition by
//! reflections, and matrices without padding.
//!
//! Ours departs from the paper in these ways, each marked where it applies:
//!
//! 1. The gradient is clipped, and the weights decay as in AdamW.
//! 2. `L`, `R` and the bases take in a gradient before its step, not after it.
//! 3. The bases start as the identity, not as the first gradient's eigenvectors.
//! 4. The power iteration is damped.
//! 5. `L` and `R` have a decay of their own, and epsilon is added outside the root.

use mixtrain_cpu::Optimizer;
use mixtrain_runtime::vector::buffer::Buffer;
use mixtrain_train::optimizer::Update;
use mixtrain_train::random::Random;

use super::{Fixture, Isa, movement};

type Matrix = Vec<Vec<f64>>;

fn matrix(rows: usize, cols: usize, mut value: impl FnMut(usize, usize) -> f64) -> Matrix {
    (0..rows).map(|i| (0..cols).map(|j| value(i, j)).collect()).collect()
}

fn identity(n: usize) -> Matrix {
    matrix(n, n, |i, j| f64::from(i == j))
}

fn transposed(a: &Matrix) -> Matrix {
    matrix(a[0].len(), a.len(), |i, j| a[j][i])
}

fn product(a: &Matrix, b: &Matrix) -> Matrix {
    matrix(a.len(), b[0].len(), |i, j| (0..b.len()).map(|k| a[i][k] * b[k][j]).sum())
}

fn zipped(a: &Matrix, b: &Matrix, value: impl Fn(f64, f64) -> f64) -> Matrix {
    matrix(a.len(), a[0].len(), |i, j| value(a[i][j], b[i][j]))
}

/// The `Q` of `a = Q R`, by Householder's method. The signs of its columns have no bearing on a step.
fn q_of(mut a: Matrix) -> Matrix {
    let n = a.len();
    let mut q = identity(a.len());
    for k in 0..n {
        let mut v: Vec<f64> = (0..n).map(|i| if i < k { 0.0 } else { a[i][k] }).collect();
        let square = |v: &[f64]| v.iter().map(|x| x * x).sum::<f64>();
        v[k] += square(&v).sqrt().copysign(v[k]);
        let reflection = matrix(n, n, |i, j| f64::from(i == j) - 2.0 * v[i] * v[j] / square(&v));
        a = product(&reflection, &a);
        q = product(&q, &reflection);
    }
    q
}

/// Algorithm 4: a round of power iteration, then QR.
fn eigenvectors(p: &Matrix, q: &Matrix) -> Matrix {
    // Departure 4.
    let damping = f64::from(Update::DAMPING) * (0..p.len()).map(|i| p[i][i]).sum::<f64>();
    q_of(product(&zipped(p, &identity(p.len()), |p, one| p + damping * one), q))
}

/// The state of one layer.
struct Soap {
    w: Matrix,
    m: Matrix,
    v: Matrix,
    l: Matrix,
    r: Matrix,
    q_l: Matrix,
    q_r: Matrix,
}

impl Soap {
    fn new(w: Matrix) -> Self {
        let m = w.len();
        let n = w[0].len();
        let zeros = |rows, cols| matrix(rows, cols, |_, _| 0.0);
        // Departure 3.
        Self { w, m: zeros(m, n), v: zeros(m, n), l: zeros(m, m), r: zeros(n, n), q_l: identity(m), q_r: identity(n) }
    }

    /// Algorithm 3, at step `t` from 1.
    fn step(&mut self, g: &Matrix, t: i32, update: &Update) {
        let average =
            |old: &Matrix, new: &Matrix, beta: f64| zipped(old, new, |old, new| beta * old + (1.0 - beta) * new);
        let [beta1, beta2] = update.betas.map(f64::from);
        // Departures 2 and 5.
        self.l = average(&self.l, &product(g, &transposed(g)), Update::COVARIANCE_DECAY.into());
        self.r = average(&self.r, &product(&transposed(g), g), Update::COVARIANCE_DECAY.into());
        if update.refresh {
            self.q_l = eigenvectors(&self.l, &self.q_l);
            self.q_r = eigenvectors(&self.r, &self.q_r);
        }
        let rotated = |a: &Matrix| product(&product(&transposed(&self.q_l), a), &self.q_r);
        let g_rotated = rotated(g);
        self.m = average(&self.m, g, beta1);
        self.v = average(&self.v, &zipped(&g_rotated, &g_rotated, |a, b| a * b), beta2);
        let adam = |m: f64, v: f64| {
            m / (1.0 - beta1.powi(t)) / ((v / (1.0 - beta2.powi(t))).sqrt() + f64::from(Update::EPSILON))
        };
        let n = product(&product(&self.q_l, &zipped(&rotated(&self.m), &self.v, adam)), &transposed(&self.q_r));
        // Departure 1.
        self.w = zipped(&self.w, &n, |w, n| w - f64::from(update.rate) * (n + f64::from(update.weight_decay) * w));
    }
}

#[test]
fn the_optimiser_is_the_papers() {
    const STEPS: usize = 60;
    let fixture = Fixture::small();
    let mut random = Random::new(5, 0);
    // A layer's weights, and under them its biases, as places in the flat weights.
    let tensors = fixture.shape.tensors();
    let places: Vec<Vec<&[usize]>> = tensors
        .as_chunks()
        .0
        .iter()
        .map(|[weight, bias]| weight.indices.chunks(bias.indices.len()).chain([&bias.indices[..]]).collect())
        .collect();
    let pick = |places: &[&[usize]], flat: &[f32], scale: f64| {
        matrix(places.len(), places[0].len(), |i, j| scale * f64::from(flat[places[i][j]]))
    };
    let mut layers: Vec<Soap> = places.iter().map(|places| Soap::new(pick(places, &fixture.weights, 1.0))).collect();
    let start =
        |isa| (Optimizer::new(isa, &fixture.shape, &fixture.state(true).optimizer), Buffer::of(&fixture.weights));
    let mut ours: Vec<_> = Isa::available().into_iter().map(start).collect();

    let schedule = fixture.schedule(4, STEPS);
    let mut clipped = 0;
    for step in 0..STEPS {
        // Noise about a pattern, so that the bases have somewhere to turn. Every other gradient gets clipped.
        let mut gradient = Buffer::zeros(fixture.weights.len());
        let size = [1.0, 20.0][step % 2];
        tensors
            .iter()
            .flat_map(|tensor| &tensor.indices)
            .for_each(|&at| gradient[at] = size * (random.signed() + fixture.weights[at]));
        // The first refresh waits for `L` and `R` to have full rank. Before that, Adam blows up mere rounding.
        let update = Update { refresh: step >= 8 && step % 3 == 0, ..schedule.update(step, 100) };
        let mean = f64::from(update.gradient_scale);
        let norm = mean * gradient.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt();
        // Departure 1.
        let scale = mean * (f64::from(update.clip) / norm).min(1.0);
        clipped += usize::from(scale < mean);
        layers
            .iter_mut()
            .zip(&places)
            .for_each(|(layer, places)| layer.step(&pick(places, &gradient, scale), step as i32 + 1, &update));
        ours.iter_mut().for_each(|(optimizer, weights)| optimizer.step(weights, &gradient, &update));
    }
    assert_eq!(clipped, STEPS / 2);
    let mut expected = fixture.weights.clone();
    let values = layers.iter().flat_map(|layer| layer.w.iter().flatten());
    places.iter().flatten().copied().flatten().zip(values).for_each(|(&at, &value)| expected[at] = value as f32);
    for (_, weights) in ours {
        fixture.assert_close(&movement(&weights, &fixture.weights), &movement(&expected, &fixture.weights), 1e-4);
    }
}
