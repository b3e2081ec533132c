//! What the seed and the step number decide: the start, the batches, the dropout and the rates.
//! Nothing here has state, so every device, and a resumed run, gets the same.

use mixtrain_runtime::spec::{OUTPUT, Shape};

use crate::config::Train;
use crate::dropout::Dropout;
use crate::optimizer::Update;
use crate::random::Random;

const BETAS: [f32; 2] = [0.9, 0.99];
/// The preconditioner is refreshed on each of the first steps, while its statistics move fastest.
pub const EAGER_STEPS: usize = 8;
/// The loss is collected about this often, which also bounds how far the host runs ahead of a GPU.
const LOSS_ROWS: usize = 1 << 22;
const LOSS_STEPS: usize = 64;
/// Each use of the seed has its own range of streams.
const SHUFFLE_STREAMS: u64 = 1 << 60;
const DROPOUT_STREAMS: u64 = 2 << 60;
const PASS_STREAMS: u64 = 3 << 60;

/// The steps of one run.
pub struct Schedule {
    config: Train,
    sequences: usize,
    /// Sequences in a window.
    window: usize,
    /// Sequences in a whole batch.
    pub batch: usize,
    /// Steps in an epoch.
    pub epoch_steps: usize,
    /// The step at which the run ends. `max_steps` stops it early, and does not rescale the learning rate's decay.
    pub last_step: usize,
    /// Steps between two collections of the loss.
    pub loss_steps: usize,
}

impl Schedule {
    /// For a corpus of `sequences` that have up to `sequence_rows` rows.
    pub fn new(config: &Train, sequences: usize, sequence_rows: usize) -> Self {
        let config = config.for_rows(sequences * sequence_rows);
        let batch = config.batch().div_ceil(sequence_rows).min(sequences);
        let epoch_steps = sequences.div_ceil(batch);
        let last_step = (config.epochs * epoch_steps).min(config.max_steps.unwrap_or(usize::MAX));
        let window = config.window_rows.div_ceil(sequence_rows);
        let loss_steps = (LOSS_ROWS / (batch * sequence_rows)).clamp(1, LOSS_STEPS);
        Self { config, sequences, window, batch, epoch_steps, last_step, loss_steps }
    }

    /// Hidden layers start with about unit variance; the gates start at zero, on the reference.
    pub fn initial_weights(&self, shape: &Shape) -> Vec<f32> {
        Random::new(self.config.seed, 0).weights(shape, |tensor| {
            (tensor.family != OUTPUT && tensor.shape.len() == 2).then(|| 1.7 / (tensor.shape[0] as f32).sqrt())
        })
    }

    /// The sequences of an epoch.
    ///
    /// A round of `window_passes` epochs shuffles all sequences once, cuts them into windows, and passes over each
    /// window that often before the next, in a new order each time. So a device that holds a window fetches each
    /// sequence once in a round, and a round of one epoch is a plain shuffle.
    fn epoch_order(&self, epoch: usize) -> Vec<u32> {
        let Train { seed, epochs, window_passes, .. } = self.config;
        let first_epoch = epoch - epoch % window_passes;
        let passes = window_passes.min(epochs.saturating_sub(first_epoch)).max(1);
        let mut shuffled: Vec<u32> = (0..self.sequences as u32).collect();
        Random::new(seed, SHUFFLE_STREAMS + first_epoch as u64).shuffle(&mut shuffled);
        let mut order = Vec::with_capacity(self.sequences);
        let mut earlier = (epoch - first_epoch) * self.sequences;
        for (index, window) in shuffled.chunks(self.window).enumerate() {
            for pass in 0..passes {
                let skipped = earlier.min(window.len());
                let taken = (window.len() - skipped).min(self.sequences - order.len());
                earlier -= skipped;
                if taken > 0 {
                    let mut window = window.to_vec();
                    if pass > 0 {
                        let stream = PASS_STREAMS + (((first_epoch + pass) as u64) << 32) + index as u64;
                        Random::new(seed, stream).shuffle(&mut window);
                    }
                    order.extend_from_slice(&window[skipped..][..taken]);
                }
            }
        }
        order
    }

    /// The sequences from `step` to the end of its epoch, or of the run.
    pub fn order(&self, step: usize) -> Vec<u32> {
        let mut order = self.epoch_order(step / self.epoch_steps);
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
        let key = Random::new(self.config.seed, DROPOUT_STREAMS + step as u64).word() as u32;
        Dropout { key, rate: self.config.dropout as f32 }
    }

    /// The learning rate rises linearly over the warm-up, then falls linearly to zero.
    pub fn update(&self, step: usize, rows: usize) -> Update {
        let Train { epochs, learning_rate, warmup, weight_decay, clip, precondition_every: every, .. } = self.config;
        let done = (step as f64 + 0.5) / (epochs * self.epoch_steps) as f64;
        let count = step + 1;
        Update {
            gradient_scale: 1.0 / rows as f32,
            clip: clip as f32,
            rate: (learning_rate * (done / warmup).min((1.0 - done) / (1.0 - warmup))) as f32,
            weight_decay: weight_decay as f32,
            betas: BETAS,
            corrections: BETAS.map(|beta| 1.0 - beta.powi(count.min(1 << 20) as i32)),
            refresh: every > 0 && (count <= EAGER_STEPS || count.is_multiple_of(every)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sorted(ids: &[u32]) -> Vec<u32> {
        let mut ids = ids.to_vec();
        ids.sort();
        ids
    }

    #[test]
    fn the_batch_grows_with_the_data_unless_it_is_given() {
        let schedule =
            |batch_rows, rows: usize| Schedule::new(&Train { batch_rows, ..Train::default() }, rows / 64, 64);
        let batches = [5_000_000, 6_000_000, 23_000_000, 400_000_000].map(|rows| 64 * schedule(None, rows).batch);
        assert_eq!(batches, [8192, 16384, 65536, 65536]);
        let [grown, given] = [None, Some(8192)].map(|batch_rows| schedule(batch_rows, 1 << 25));
        assert_eq!(64 * given.batch, 8192);
        let peak = |own: &Schedule| (0..own.last_step).map(|step| own.update(step, 1).rate).fold(0.0, f32::max);
        assert!((peak(&grown) / peak(&given) - 2.0).abs() < 1e-2);
        assert_eq!([grown, given].map(|own| own.update(0, 1).weight_decay), [0.4, 0.2]);
    }

    #[test]
    fn a_round_passes_over_each_window_in_turn() {
        let plain = Train { epochs: 5, batch_rows: Some(7), window_rows: 30, ..Train::default() };
        let schedule = Schedule::new(&Train { window_passes: 3, ..plain.clone() }, 100, 1);
        for (first_epoch, passes) in [(0, 3), (3, 2)] {
            let epochs = first_epoch..first_epoch + passes;
            let round: Vec<u32> = epochs.flat_map(|epoch| schedule.order(epoch * schedule.epoch_steps)).collect();
            let shuffled = Schedule::new(&plain, 100, 1).order(first_epoch * schedule.epoch_steps);
            assert_eq!(sorted(&shuffled), Vec::from_iter(0..100));
            assert_eq!(round.len(), 100 * passes);
            for (served, window) in round.chunks(30 * passes).zip(shuffled.chunks(30)) {
                for (pass, ids) in served.chunks(window.len()).enumerate() {
                    assert_eq!(sorted(ids), sorted(window));
                    assert_eq!(ids == window, pass == 0);
                }
            }
        }
        assert_eq!(schedule.order(17), schedule.order(15)[14..]);
    }
}
