//! The optimiser that every engine follows: AdamW with gradient clipping, optionally in a rotated basis (SOAP).
//!
//! SOAP keeps running means of `G Gᵀ` and `Gᵀ G` for each layer's gradient `G`, follows their
//! eigenvectors by orthogonal iteration, and takes Adam's step in that basis. A basis is stored
//! with its vectors as rows. The first moment stays in the weights' own basis and the second in the
//! rotated one. Vectors are never sorted, so that rounding cannot swap two of them.

use mixtrain_runtime::spec::Shape;

/// The hyperparameters of one step, the same on every device.
#[derive(Clone, Copy, Debug)]
pub struct Update {
    /// Turns the summed gradient into the mean.
    pub gradient_scale: f32,
    /// The mean gradient is clipped to this norm.
    pub clip: f32,
    /// The learning rate.
    pub rate: f32,
    /// Decoupled weight decay, per unit of learning rate.
    pub weight_decay: f32,
    /// Decay of the first and second moments.
    pub betas: [f32; 2],
    /// `1 - beta^steps` for each moment.
    pub corrections: [f32; 2],
    /// Whether to move the bases towards the eigenvectors before this update.
    pub refresh: bool,
}

impl Update {
    /// Added to the root of the second moment.
    pub const EPSILON: f32 = 1e-8;
    /// Decay of the running means of `G Gᵀ` and `Gᵀ G`.
    pub const COVARIANCE_DECAY: f32 = 0.99;
    /// This share of a covariance's trace is added to its diagonal. Directions that no gradient has
    /// visited then keep their vectors, where rounding would otherwise choose them.
    pub const DAMPING: f32 = 1e-4;
}

/// Everything that an optimiser remembers, in the form that checkpoints and the GPU share.
#[derive(Clone, Debug, PartialEq)]
pub struct OptimizerState {
    /// The first moment, laid out as the weights.
    pub first: Vec<f32>,
    /// The second moment.
    pub second: Vec<f32>,
    /// For each matrix, its `rows²` and then its `cols²` matrix. Empty for plain AdamW.
    pub covariances: Vec<f32>,
    /// The bases, laid out as `covariances`.
    pub bases: Vec<f32>,
}

impl OptimizerState {
    /// The state before the first step.
    pub fn new(shape: &Shape, rotated: bool) -> Self {
        let sides = shape.matrices.iter().flat_map(|matrix| [matrix.rows, matrix.cols]).filter(|_| rotated);
        let bases: Vec<f32> = sides.flat_map(|n| (0..n * n).map(move |at| f32::from(at % (n + 1) == 0))).collect();
        let zeros = vec![0.0; shape.flat_len()];
        Self { first: zeros.clone(), second: zeros, covariances: vec![0.0; bases.len()], bases }
    }
}
