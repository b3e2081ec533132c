//! Trying passes out before a run: whether one gives a trusted one's numbers, and how fast it is.

use std::time::{Duration, Instant};

use mixtrain_runtime::spec::Shape;
use mixtrain_train::prepared::Corpus;
use mixtrain_train::random::Random;
use mixtrain_train::{Dropout, Result};

use super::link::{Buffer, Link};
use super::model::Model;
use super::pass::{Chunk, Pass, Products};
use super::store;

/// The time after which a pass gets no further round.
const MOMENT: Duration = Duration::from_millis(50);
const DROPOUT: Dropout = Dropout { key: 1, rate: 0.1 };

/// The share of the loss, or of a tensor's largest gradient, that is far beyond what rounding does.
fn tolerance(products: Products) -> f32 {
    match products {
        Products::F32 => 2e-3,
        Products::F16 => 2e-2,
    }
}

/// One kernel, as compiled for each size of subgroup that it may get.
pub type Variants = Vec<Box<dyn Pass>>;

/// What a pass made of the sequences.
#[derive(Default)]
struct Outcome {
    loss: f64,
    gradient: Vec<f32>,
}

/// The corpus's first sequences, seeded weights, and what a trusted pass made of them.
pub struct Trial<'a> {
    link: &'a Link,
    shape: &'a Shape,
    weights: Vec<f32>,
    window: Buffer,
    sequences: usize,
    expected: Outcome,
}

impl<'a> Trial<'a> {
    pub fn new(link: &'a Link, shape: &'a Shape, corpus: &Corpus, trusted: &dyn Pass) -> Result<Self> {
        // A run's gates start at zero, which would leave the hidden layers without a gradient to compare.
        let (mut weights, mut random) = (vec![0.0; shape.flat_len()], Random::new(0, 0));
        for tensor in shape.tensors() {
            let reach = 1.0 / (tensor.shape[0] as f32).sqrt();
            tensor.indices.iter().for_each(|&index| weights[index] = reach * random.signed());
        }
        let sequences = trusted.chunk();
        let ids: Vec<u32> = (0..corpus.sequences() as u32).cycle().take(sequences).collect();
        let window = link.upload(&store::pack(corpus, &ids))?;
        let trial = Self { link, shape, weights, window, sequences, expected: Outcome::default() };
        Ok(Self { expected: trial.outcome(trusted)?, ..trial })
    }

    /// A pass gets buffers of its own, because those that a failed launch was given carry its error.
    fn model(&self, pass: &dyn Pass) -> Result<Model> {
        Model::new(self.link, self.shape, &self.weights, pass.products())
    }

    /// Runs the sequences so many times. It waits for the device, and leaves no loss for training to report.
    fn loss(&self, pass: &dyn Pass, model: &Model, runs: u32) -> Result<f64> {
        for slot in (0..runs).flat_map(|_| (0..self.sequences).step_by(pass.chunk())) {
            let count = pass.chunk().min(self.sequences - slot);
            pass.run(model, Chunk { window: &self.window, first: slot, count, slot }, DROPOUT);
        }
        pass.sums().finish_loss(pass.sums().start_loss())
    }

    fn outcome(&self, pass: &dyn Pass) -> Result<Outcome> {
        let model = self.model(pass)?;
        Ok(Outcome { loss: self.loss(pass, &model, 1)?, gradient: self.link.read(&model.gradient, model.flat)? })
    }

    fn is_expected(&self, found: &Outcome, tolerance: f32) -> bool {
        let Outcome { loss, gradient } = &self.expected;
        let is_close = |indices: &[usize]| {
            let scale = indices.iter().map(|&index| gradient[index].abs()).fold(0.0, f32::max);
            indices.iter().all(|&index| (found.gradient[index] - gradient[index]).abs() <= tolerance * scale)
        };
        (found.loss - loss).abs() <= f64::from(tolerance) * loss
            && self.shape.tensors().iter().all(|tensor| is_close(&tensor.indices))
    }

    /// Why `pass` cannot be used, unless it runs and agrees with the trusted one.
    fn fault(&self, pass: &dyn Pass) -> Result<Option<String>> {
        match self.outcome(pass) {
            Ok(found) if self.is_expected(&found, tolerance(pass.products())) => Ok(None),
            Ok(_) => Ok(Some("on this adapter it gives other numbers".into())),
            // A driver may turn a kernel down and leave the device sound.
            Err(error) => self.link.open().check().map(|()| Some(format!("it did not run: {error}"))),
        }
    }

    /// The first of a kernel's `variants` that has no fault. If all have one, a warning gives the last.
    pub fn admit(&self, variants: Variants) -> Result<Option<Box<dyn Pass>>> {
        let mut refusal = None;
        for pass in variants {
            let Some(fault) = self.fault(&*pass)? else { return Ok(Some(pass)) };
            refusal = Some((pass.name(), pass.products().name(), fault));
        }
        if let Some((name, products, fault)) = refusal {
            tracing::warn!("doing without the {name} kernel in {products}, because {fault}");
        }
        Ok(None)
    }

    /// The best time of a pass that has run before, and so is compiled.
    pub fn seconds(&self, pass: &dyn Pass) -> Result<f64> {
        let model = self.model(pass)?;
        self.link.sync()?;
        let (began, mut runs, mut seconds) = (Instant::now(), 1, f64::INFINITY);
        while began.elapsed() < MOMENT {
            let round = Instant::now();
            self.loss(pass, &model, runs)?;
            seconds = seconds.min(round.elapsed().as_secs_f64() / f64::from(runs));
            runs *= 2;
        }
        let (name, products) = (pass.name(), pass.products().name());
        tracing::info!("{} sequences take {:.2} ms with --kernel {name} in {products}", self.sequences, 1e3 * seconds);
        Ok(seconds)
    }
}
