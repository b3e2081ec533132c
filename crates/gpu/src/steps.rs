//! Training steps on the device.

use mixtrain_runtime::spec::Shape;
use mixtrain_support::Result;
use mixtrain_train::engine::{Kernel, State, Trainer};
use mixtrain_train::optimizer::Update;
use mixtrain_train::prepared::Corpus;
use mixtrain_train::{Dropout, checks};

use crate::descent::PlacedOptimizer;
use crate::device::Reading;
use crate::model::Model;
use crate::pass::{Chunk, Pass};
use crate::store::Store;

/// The host waits once it has queued this many multiplications, on a card and on a software adapter. A run that is
/// interrupted must wait for the queue before it can save.
const QUEUED_WORK: [usize; 2] = [1 << 42, 1 << 29];

pub struct Steps<'a> {
    corpus: &'a Corpus,
    model: Model,
    pub pass: Pass,
    pub optimizer: PlacedOptimizer,
    pub store: Store<'a>,
    /// The read-back of the loss that the previous call of `loss` started.
    losses: Option<Reading>,
    /// The multiplications of a sequence, and those queued since the last wait.
    sequence_work: usize,
    queued_work: usize,
}

impl<'a> Steps<'a> {
    /// The training data is allocated last, and takes what is left of the device's memory, up to `memory` bytes.
    pub fn new(pass: Pass, shape: &Shape, corpus: &'a Corpus, state: &State, memory: u64) -> Result<Self> {
        let device = &pass.device;
        device.release()?;
        let model = Model::new(device, shape, &state.weights, pass.plan.fragment.is_some())?;
        let optimizer = PlacedOptimizer::new(device, shape, &state.optimizer)?;
        Ok(Self {
            corpus,
            model,
            optimizer,
            store: Store::new(device, corpus, pass.chunk, device.budget(memory), &|words| device.try_empty(words))?,
            pass,
            losses: None,
            sequence_work: 3 * shape.flat_len() * shape.sequence_rows,
            queued_work: 0,
        })
    }

    fn throttle(&mut self, work: usize) -> Result<()> {
        self.queued_work += work;
        if self.queued_work < QUEUED_WORK[usize::from(self.pass.device.is_software)] {
            return Ok(());
        }
        self.queued_work = 0;
        self.pass.device.sync()
    }
}

impl Trainer for Steps<'_> {
    fn plan(&mut self, order: &[u32]) {
        self.store.plan(order);
    }

    fn backward(&mut self, batch: &[u32], dropout: Dropout) -> Result<()> {
        checks::sequences(self.corpus, batch)?;
        self.pass.device.open().guard(|| {
            for (index, ids) in batch.chunks(self.pass.chunk).enumerate() {
                let (window, first) = self.store.next(ids)?;
                let slot = index * self.pass.chunk;
                self.pass.run(&self.model, Chunk { window, first, count: ids.len(), slot, dropout });
                self.throttle(ids.len() * self.sequence_work)?;
            }
            Ok(())
        })
    }

    fn gradient(&mut self) -> Result<Vec<f32>> {
        self.pass.device.open().guard(|| self.pass.device.read(&self.model.gradient, self.model.flat))
    }

    fn descend(&mut self, update: &Update) -> Result<()> {
        self.pass.device.open().guard(|| {
            let work = self.optimizer.step(&self.pass.device, &self.model, update)?;
            self.throttle(work)
        })
    }

    fn loss(&mut self, all: bool) -> Result<f64> {
        self.pass.device.open().guard(|| {
            let older = self.losses.replace(self.pass.start_loss());
            let due = older.into_iter().chain(self.losses.take_if(|_| all));
            due.map(|reading| self.pass.finish_loss(reading)).sum()
        })
    }

    fn state(&mut self) -> Result<State> {
        let weights = || self.pass.device.read(&self.model.weights, self.model.flat);
        self.pass.device.open().guard(|| Ok(State { weights: weights()?, optimizer: self.optimizer.state()? }))
    }

    fn products(&self) -> &'static str {
        self.pass.products()
    }

    fn kernel(&self) -> Option<Kernel> {
        let passes = self.pass.chunks * self.pass.dispatches();
        Some(Kernel { name: self.pass.name(), dispatches_per_step: passes + self.optimizer.dispatches() })
    }
}
