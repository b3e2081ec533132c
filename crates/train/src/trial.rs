//! A parity check of two engines: the loss, the gradient and two steps of the optimiser on a few sequences, and twice
//! the gradient of a whole batch, in which a race between a device's threads can show.

use std::fmt;

use mixtrain_runtime::spec::{Shape, WeightBits};
use mixtrain_support::Result;
use serde::Serialize;

use crate::dropout::Dropout;
use crate::engine::{Engine, State, Trainer};
use crate::optimizer::{OptimizerState, Update};
use crate::prepared::Corpus;
use crate::random::Random;

/// About this many rows are tried, in at least two sequences.
const ROWS: usize = 256;
/// A tensor's error is relative to its largest value, but at least to this share of the model's largest, since all of a
/// small tensor's values may be the residue of a cancellation.
const LEAST_SCALE: f32 = 1e-2;
/// The loss's error is relative to at least this many nats a row, since f32 keeps few digits of a confident row's loss.
const LEAST_NATS: f64 = 1e-2;

/// A batch, and a seeded state in which the optimiser does not amplify rounding errors.
#[allow(missing_docs)]
pub struct Trial<'a> {
    pub shape: &'a Shape,
    pub corpus: &'a Corpus,
    /// The few sequences, and the whole batch.
    pub batch: Vec<u32>,
    pub whole_batch: Vec<u32>,
    pub start: State,
}

/// An engine's loss and gradient in a trial, and how far its steps moved the weights.
pub struct TrialResults {
    loss: f64,
    gradient: Vec<f32>,
    whole_gradients: [Vec<f32>; 2],
    movement: Vec<f32>,
}

/// How far one engine is from another. Fields have the names of JSON keys.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct TrialErrors {
    /// As a share of the loss.
    pub loss_error: f64,
    /// The worst weight's, as a share of the largest gradient in its tensor.
    pub gradient_error: f64,
    /// The same for how far two steps move the weights.
    pub step_error: f64,
    /// Whether the whole batch gave the very same gradient both times.
    pub repeats: bool,
}

impl TrialErrors {
    /// Whether rounding explains the errors, in an engine whose products have this precision, such as `f16`.
    pub fn are_rounding(&self, products: &str) -> bool {
        let tolerance = if products == "f32" { 2e-3 } else { 2e-2 };
        self.repeats && [self.loss_error, self.gradient_error, self.step_error].iter().all(|&error| error <= tolerance)
    }
}

impl fmt::Display for TrialErrors {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { loss_error, gradient_error, step_error, repeats } = self;
        let race = if *repeats { "" } else { ", and gives one batch two gradients" };
        write!(
            f,
            "by {loss_error:.1e} in the loss, {gradient_error:.1e} in the gradient and {step_error:.1e} in a step{race}"
        )
    }
}

/// Made-up covariances for SOAP, of full rank over the rows and columns in use. A run's first covariances have low
/// rank, so rounding would decide their eigenvectors. The padding gets zeros, or its weights would move.
fn covariances(shape: &Shape) -> Vec<f32> {
    let mut covariances = Vec::new();
    for matrix in &shape.matrices {
        let rows: Vec<bool> = (0..matrix.rows).map(|row| row < matrix.inputs || row == matrix.bias_row).collect();
        let columns: Vec<bool> = (0..matrix.cols).map(|column| column % matrix.hidden() < matrix.units).collect();
        for used in [rows, columns] {
            for (one, other) in (0..used.len()).flat_map(|one| (0..used.len()).map(move |other| (one, other))) {
                let distance = one.abs_diff(other);
                let is_correlated = used[one] && used[other] && distance < 30;
                covariances.push(if is_correlated { 0.5f32.powi(distance as i32) } else { 0.0 });
            }
        }
    }
    covariances
}

impl<'a> Trial<'a> {
    /// For batches of `sequences`, with SOAP if `rotated`, and otherwise AdamW.
    pub fn new(shape: &'a Shape, corpus: &'a Corpus, sequences: usize, rotated: bool) -> Self {
        let mut random = Random::new(0, 0);
        // A run's output layer starts at zero, which would leave the hidden layers without a gradient to compare.
        let weights = random.weights(shape, |tensor| {
            let reach = 1.0 / (tensor.shape[0] as f32).sqrt();
            Some(if tensor.shape.len() == 2 { reach } else { reach.min(0.3) })
        });
        let mut optimizer = OptimizerState::new(shape, rotated);
        // Large second moments keep a step about linear in the gradient, and unequal ones make it depend on the bases.
        optimizer.second.fill_with(|| 1e-5 * (1.1 + random.signed()));
        if rotated {
            optimizer.covariances = covariances(shape);
        }
        let spread = |count: usize| (0..count).map(|at| (at * corpus.sequences() / count) as u32).collect();
        let few = (ROWS / shape.sequence_rows).max(2);
        Self { shape, corpus, batch: spread(few), whole_batch: spread(sequences), start: State { weights, optimizer } }
    }

    /// Takes the steps with a trainer that has been given `start`.
    pub fn run(&self, trainer: &mut dyn Trainer) -> Result<TrialResults> {
        let update = Update {
            gradient_scale: 1.0 / self.corpus.rows(&self.batch) as f32,
            clip: 0.1,
            rate: 1e-2,
            weight_decay: 0.01,
            betas: [0.9, 0.99],
            corrections: [0.1, 0.01],
            refresh: !self.start.optimizer.bases.is_empty(),
        };
        // At eight bits every engine finds the same scales. Fewer bits take square roots, which a device may round otherwise.
        trainer.round_weights(Some(WeightBits::EIGHT))?;
        let mut whole_gradient = || {
            trainer.backward(&self.whole_batch, Dropout { key: 2, rate: 0.1 })?;
            trainer.gradient()
        };
        let whole_gradients = [whole_gradient()?, whole_gradient()?];
        trainer.round_weights(None)?;
        trainer.loss(true)?;
        trainer.backward(&self.batch, Dropout { key: 1, rate: 0.1 })?;
        let loss = trainer.loss(true)?;
        let gradient = trainer.gradient()?;
        trainer.descend(&update)?;
        trainer.backward(&self.batch, Dropout::default())?;
        trainer.descend(&Update { corrections: [0.19, 0.0199], refresh: false, ..update })?;
        let movement = trainer.state()?.weights.iter().zip(&self.start.weights).map(|(now, was)| now - was).collect();
        Ok(TrialResults { loss, gradient, whole_gradients, movement })
    }

    /// Runs the trial with a new trainer of `engine`.
    pub fn run_on(&self, engine: &dyn Engine) -> Result<TrialResults> {
        self.run(&mut *engine.trainer(self.shape, self.corpus, self.whole_batch.len(), &self.start)?)
    }

    /// How far `found` is from `expected`. A NaN counts as an infinite error.
    pub fn errors(&self, found: &TrialResults, expected: &TrialResults) -> TrialErrors {
        let tensors = self.shape.tensors();
        let distance = |difference: f32| if difference.is_nan() { f32::INFINITY } else { difference.abs() };
        let worst = |found: &[f32], expected: &[f32]| {
            let least = LEAST_SCALE * expected.iter().fold(f32::MIN_POSITIVE, |most, value| value.abs().max(most));
            let error = |indices: &[usize]| {
                let scale = indices.iter().map(|&index| expected[index].abs()).fold(least, f32::max);
                indices.iter().map(|&index| distance(found[index] - expected[index])).fold(0.0, f32::max) / scale
            };
            f64::from(tensors.iter().map(|tensor| error(&tensor.indices)).fold(0.0, f32::max))
        };
        let nats = expected.loss.max(LEAST_NATS * self.corpus.rows(&self.batch) as f64);
        let [whole, again] = &found.whole_gradients;
        TrialErrors {
            loss_error: f64::from(distance((found.loss - expected.loss) as f32)) / nats,
            gradient_error: worst(&found.gradient, &expected.gradient).max(worst(whole, &expected.whole_gradients[0])),
            step_error: worst(&found.movement, &expected.movement),
            repeats: whole == again,
        }
    }
}
