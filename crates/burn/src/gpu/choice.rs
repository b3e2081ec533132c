//! Which kernels take the steps.

use std::time::{Duration, Instant};

use mixtrain_runtime::spec::Shape;
use mixtrain_train::prepared::Corpus;
use mixtrain_train::random::Random;
use mixtrain_train::{Dropout, Error, Result};

use super::fused::Fused;
use super::general::General;
use super::link::{Buffer, Link};
use super::model::{self, Model};
use super::pass::{Chunk, Pass};
use super::{plan, store};

/// The time after which a pass gets no further round.
const MOMENT: Duration = Duration::from_millis(50);
/// The kernels add in different orders. This share of the loss, or of a tensor's largest gradient, is far beyond that.
const TOLERANCE: f32 = 2e-3;
const DROPOUT: Dropout = Dropout { key: 1, rate: 0.1 };

/// The kernels of a training step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernels {
    /// The faster that the model fits.
    Auto,
    /// One kernel for the forward and the backward pass. A model that does not fit it is an error.
    Fused,
    /// A kernel for each operation.
    General,
}

/// The pass for batches of `batch` sequences.
pub fn choose(link: &Link, kernels: Kernels, shape: &Shape, corpus: &Corpus, batch: usize) -> Result<Box<dyn Pass>> {
    let general = || -> Result<Box<dyn Pass>> { Ok(Box::new(General::new(link, shape, batch, true)?)) };
    match (kernels, plan::fit(link, shape, &model::kinds(shape)?)) {
        (Kernels::General, _) => general(),
        (Kernels::Fused, Ok(plan)) => Ok(Box::new(Fused::new(link, plan, batch)?)),
        (Kernels::Fused, Err(why)) => {
            Err(Error::Other(format!("the model does not fit the fused kernel: {why}; use --kernel auto or general")))
        }
        (Kernels::Auto, Err(why)) => {
            tracing::info!("using the general kernels, because the model does not fit the fused one: {why}");
            general()
        }
        (Kernels::Auto, Ok(_)) if link.is_software => {
            tracing::info!("using the general kernels, which are the quicker on a software adapter");
            general()
        }
        (Kernels::Auto, Ok(plan)) => race(link, shape, corpus, general()?, Box::new(Fused::new(link, plan, batch)?)),
    }
}

/// What a pass made of some sequences.
struct Trial {
    loss: f64,
    gradient: Vec<f32>,
    seconds: f64,
}

impl Trial {
    fn new(link: &Link, pass: &dyn Pass, model: &Model, window: &Buffer, sequences: usize) -> Result<Self> {
        let run = || {
            for slot in (0..sequences).step_by(pass.chunk()) {
                pass.run(
                    model,
                    Chunk { window, first: slot, count: pass.chunk().min(sequences - slot), slot },
                    DROPOUT,
                );
            }
        };
        let take_loss = || pass.sums().finish_loss(pass.sums().start_loss());
        // The first run compiles the kernels, so it is not timed.
        run();
        let (loss, gradient) = (take_loss()?, link.read(&model.gradient, model.flat)?);
        let (began, mut runs, mut seconds) = (Instant::now(), 1, f64::INFINITY);
        while began.elapsed() < MOMENT {
            let round = Instant::now();
            (0..runs).for_each(|_| run());
            // Reading waits for the device, and leaves no loss for training to report.
            take_loss()?;
            seconds = seconds.min(round.elapsed().as_secs_f64() / f64::from(runs));
            runs *= 2;
        }
        Ok(Self { loss, gradient, seconds })
    }

    fn agrees_with(&self, other: &Self, shape: &Shape) -> bool {
        let is_close = |indices: &[usize]| {
            let scale = indices.iter().map(|&index| other.gradient[index].abs()).fold(0.0, f32::max);
            indices.iter().all(|&index| (self.gradient[index] - other.gradient[index]).abs() <= TOLERANCE * scale)
        };
        (self.loss - other.loss).abs() <= f64::from(TOLERANCE) * other.loss
            && shape.tensors().iter().all(|tensor| is_close(&tensor.indices))
    }
}

/// The `challenger` if it agrees with the `trusted` pass on the corpus's first sequences, and is the faster.
pub fn race(
    link: &Link,
    shape: &Shape,
    corpus: &Corpus,
    trusted: Box<dyn Pass>,
    challenger: Box<dyn Pass>,
) -> Result<Box<dyn Pass>> {
    // A run's gates start at zero, which would leave the hidden layers without a gradient to compare.
    let (mut weights, mut random) = (vec![0.0; shape.flat_len()], Random::new(0, 0));
    for tensor in shape.tensors() {
        tensor.indices.iter().for_each(|&index| weights[index] = random.signed() / (tensor.shape[0] as f32).sqrt());
    }
    let sequences = trusted.chunk().max(challenger.chunk());
    let ids: Vec<u32> = (0..corpus.sequences() as u32).cycle().take(sequences).collect();
    let (model, window) = (Model::new(link, shape, &weights)?, link.upload(&store::pack(corpus, &ids))?);
    let trial = |pass: &dyn Pass| Trial::new(link, pass, &model, &window, sequences);
    let (old, [old_name, new_name]) = (trial(&*trusted)?, [trusted.name(), challenger.name()]);
    let new = match trial(&*challenger) {
        Ok(new) => new,
        // A driver may turn a kernel down and leave the device sound.
        Err(error) => {
            link.open().check()?;
            tracing::warn!("using the {old_name} kernels, because the {new_name} one did not run: {error}");
            return Ok(trusted);
        }
    };
    if !new.agrees_with(&old, shape) {
        tracing::warn!("using the {old_name} kernels, because on this adapter the {new_name} one gives other numbers");
        return Ok(trusted);
    }
    let (winner, [old, new]) =
        (if new.seconds < old.seconds { challenger } else { trusted }, [old, new].map(|trial| 1e3 * trial.seconds));
    tracing::info!(
        "{sequences} sequences take {new:.2} ms {new_name} and {old:.2} ms {old_name}; using --kernel {}",
        winner.name()
    );
    Ok(winner)
}
