//! What the seed and the step number decide: the start, the batches, the dropout and the rates.
//! Nothing here has state, so every device, and a resumed run, gets the same.

use mixtrain_runtime::spec::{OUTPUT, Shape};

use crate::config::Train;
use crate::dropout::Dropout;
use crate::optimizer::Update;
use crate::random::Random;

const BETAS: [f32; 2] = [0.9, 0.99];
/// The preconditioner is refreshed on each of the first steps, while its statistics move fastest.
const EAGER_STEPS: usize = 8;
/// Each use of the seed has its own range of streams.
const SHUFFLE_STREAMS: u64 = 1 << 60;
const DROPOUT_STREAMS: u64 = 2 << 60;

/// The steps of one run.
pub struct Schedule {
    config: Train,
    sequences: usize,
    /// Sequences in a whole batch.
    pub batch: usize,
    /// Steps in an epoch.
    pub epoch_steps: usize,
    /// The step at which the run ends. `max_steps` cuts the schedule short, and does not squeeze it.
    pub last_step: usize,
}

impl Schedule {
    /// For a corpus of `sequences` that have up to `sequence_rows` rows.
    pub fn new(config: &Train, sequences: usize, sequence_rows: usize) -> Self {
        let batch = config.batch_rows.div_ceil(sequence_rows).min(sequences);
        let epoch_steps = sequences.div_ceil(batch);
        let last_step = (config.epochs * epoch_steps).min(config.max_steps.unwrap_or(usize::MAX));
        Self { config: config.clone(), sequences, batch, epoch_steps, last_step }
    }

    /// Hidden layers start with about unit variance; the gates start at zero, on the reference.
    pub fn initial_weights(&self, shape: &Shape) -> Vec<f32> {
        let (mut weights, mut random) = (vec![0.0; shape.flat_len()], Random::new(self.config.seed, 0));
        for tensor in shape.tensors().iter().filter(|tensor| tensor.family != OUTPUT && tensor.shape.len() == 2) {
            let reach = 1.7 / (tensor.shape[0] as f32).sqrt();
            tensor.indices.iter().for_each(|&index| weights[index] = reach * random.signed());
        }
        weights
    }

    /// The sequences from `step` to the end of its epoch, or of the run.
    pub fn order(&self, step: usize) -> Vec<u32> {
        let mut order: Vec<u32> = (0..self.sequences as u32).collect();
        Random::new(self.config.seed, SHUFFLE_STREAMS + (step / self.epoch_steps) as u64).shuffle(&mut order);
        order.drain(..step % self.epoch_steps * self.batch);
        order.truncate((self.last_step - step).saturating_mul(self.batch));
        order
    }

    /// Whether a model with `weight_bits` takes this step on rounded weights.
    pub fn is_rounded(&self, step: usize) -> bool {
        step as f64 + 0.5 > (1.0 - self.config.rounded_share) * (self.config.epochs * self.epoch_steps) as f64
    }

    /// The dropout of a step.
    pub fn dropout(&self, step: usize) -> Dropout {
        Dropout {
            key: Random::new(self.config.seed, DROPOUT_STREAMS + step as u64).word() as u32,
            rate: self.config.dropout as f32,
        }
    }

    /// The rate rises in a straight line over the warm-up, then falls in one to zero.
    pub fn update(&self, step: usize, rows: usize) -> Update {
        let Train { epochs, learning_rate, warmup, weight_decay, clip, precondition_every: every, .. } = self.config;
        let (done, count) = ((step as f64 + 0.5) / (epochs * self.epoch_steps) as f64, step + 1);
        Update {
            gradient_scale: 1.0 / rows as f32,
            clip: clip as f32,
            rate: (learning_rate * (done / warmup).min((1.0 - done) / (1.0 - warmup))) as f32,
            weight_decay: weight_decay as f32,
            betas: BETAS,
            corrections: BETAS.map(|beta| 1.0 - beta.powi(count.min(1 << 20) as i32)),
            refresh: every > 0 && (count <= EAGER_STEPS || count % every == 0),
        }
    }
}
