//! Training steps on the device.

use mixtrain_runtime::spec::{Shape, WeightBits};
use mixtrain_runtime::vector::isa::Isa;
use mixtrain_support::Result;
use mixtrain_train::engine::{Kernel, State, Trainer};
use mixtrain_train::optimizer::Update;
use mixtrain_train::prepared::Corpus;
use mixtrain_train::{Dropout, checks};

use crate::model::Model;
use crate::optimizer::Optimizer;
use crate::pass::{Chunk, Pass};
use crate::queue::{Queue, Work};
use crate::store::Store;
use crate::transfer::Reading;

/// The host waits once it has queued this many multiplications, on a card and on a software adapter. A run that is
/// interrupted must wait for the queue before it can save.
const QUEUED_WORK: [usize; 2] = [1 << 42, 1 << 32];

/// Where the optimiser runs.
pub enum PlacedOptimizer {
    Device(Box<Optimizer>),
    Host(mixtrain_cpu::Optimizer),
}

pub struct Steps<'a> {
    /// It comes first, so that its graphs are dropped before the buffers that they use.
    queue: Queue,
    corpus: &'a Corpus,
    pub model: Model,
    pub pass: Pass,
    pub optimizer: PlacedOptimizer,
    pub store: Store<'a>,
    /// The precision to which the operands are rounded before each batch.
    bits: Option<WeightBits>,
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
        let optimizer = match Optimizer::suits(device, shape, &state.optimizer) {
            true => PlacedOptimizer::Device(Box::new(Optimizer::new(device, shape, &state.optimizer)?)),
            false => PlacedOptimizer::Host(mixtrain_cpu::Optimizer::new(Isa::best(), shape, &state.optimizer)),
        };
        Ok(Self {
            queue: Queue::new(),
            corpus,
            model,
            optimizer,
            store: Store::new(device, corpus, pass.chunk, device.budget(memory), &|words| device.try_empty(words))?,
            pass,
            bits: None,
            losses: None,
            sequence_work: 3 * shape.flat_len() * shape.sequence_rows,
            queued_work: 0,
        })
    }

    /// Hands the device all steps that wait on the host.
    pub fn submit(&mut self) -> Result<()> {
        let Self { queue, model, pass, optimizer, store, .. } = self;
        queue.submit(&pass.device, &pass.schedule, |Work { rounding, chunk, refresh }| {
            rounding.inspect(|&bits| model.round(&pass.device, bits));
            chunk.inspect(|&chunk| pass.run(model, &store.window, chunk));
            if let (PlacedOptimizer::Device(optimizer), Some(refresh)) = (&*optimizer, refresh) {
                optimizer.step(model, &pass.schedule, refresh);
            }
        })
    }

    /// Runs `work` on the device, after the steps that wait.
    fn after_queue<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.pass.device.open().guard(|| self.submit().and_then(|()| work(self)))
    }

    /// Makes room for more steps if the queue `is_full`, and waits for the device if that is far behind.
    fn throttle(&mut self, is_full: bool) -> Result<()> {
        if self.queued_work >= QUEUED_WORK[usize::from(self.pass.device.is_software)] {
            self.queued_work = 0;
            return self.submit().and_then(|()| self.pass.device.sync());
        }
        if is_full { self.submit() } else { Ok(()) }
    }
}

impl Trainer for Steps<'_> {
    fn plan(&mut self, order: &[u32]) {
        self.store.plan(order);
    }

    fn round_weights(&mut self, bits: Option<WeightBits>) -> Result<()> {
        if std::mem::replace(&mut self.bits, bits).is_none() || bits.is_some() {
            return Ok(());
        }
        self.after_queue(|steps| {
            steps.model.convert(&steps.pass.device);
            Ok(())
        })
    }

    fn backward(&mut self, batch: &[u32], dropout: Dropout) -> Result<()> {
        checks::sequences(self.corpus, batch)?;
        self.pass.device.open().guard(|| {
            for (slot, ids) in (0..).step_by(self.pass.chunk).zip(batch.chunks(self.pass.chunk)) {
                // The steps that wait must read the window before it is filled again.
                self.throttle(!self.queue.has_room_for_pass() || !self.store.has_next(ids))?;
                let entry = self.pass.entry(self.store.next(ids)?, slot, dropout);
                let chunk = Chunk { count: ids.len(), accumulates: slot > 0 };
                self.queue.push_pass(self.bits.filter(|_| slot == 0), chunk, entry);
                self.queued_work += ids.len() * self.sequence_work;
            }
            Ok(())
        })
    }

    fn gradient(&mut self) -> Result<Vec<f32>> {
        self.after_queue(|steps| steps.pass.device.read(&steps.model.gradient, steps.model.flat))
    }

    fn descend(&mut self, update: &Update) -> Result<()> {
        if let PlacedOptimizer::Device(optimizer) = &self.optimizer {
            self.queued_work += optimizer.work(update.refresh);
            if !self.queue.has_room_for_update() {
                self.after_queue(|_| Ok(()))?;
            }
            self.queue.push_update(update);
            return Ok(());
        }
        self.after_queue(|Self { model, pass: Pass { device, .. }, optimizer, .. }| {
            let mut weights = device.read(&model.weights, model.flat)?;
            if let PlacedOptimizer::Host(optimizer) = optimizer {
                optimizer.step(&mut weights, &device.read(&model.gradient, model.flat)?, update);
            }
            device.write(&model.weights, 0, bytemuck::cast_vec(weights));
            model.convert(device);
            Ok(())
        })
    }

    fn loss(&mut self, all: bool) -> Result<f64> {
        self.after_queue(|steps| {
            let older = steps.losses.replace(steps.pass.start_loss()?);
            let due = older.into_iter().chain(steps.losses.take_if(|_| all));
            due.map(|reading| Ok(reading.finish()?.into_iter().map(f64::from).sum::<f64>())).sum()
        })
    }

    fn state(&mut self) -> Result<State> {
        self.after_queue(|steps| {
            let optimizer = match &steps.optimizer {
                PlacedOptimizer::Device(optimizer) => optimizer.state()?,
                PlacedOptimizer::Host(optimizer) => optimizer.state(),
            };
            Ok(State { weights: steps.pass.device.read(&steps.model.weights, steps.model.flat)?, optimizer })
        })
    }

    fn products(&self) -> &'static str {
        self.pass.products()
    }

    fn kernel(&self) -> Option<Kernel> {
        let of_optimizer = match &self.optimizer {
            PlacedOptimizer::Device(optimizer) => optimizer.dispatches(),
            PlacedOptimizer::Host(_) => 0,
        };
        let dispatches_per_step = self.pass.chunks * self.pass.dispatches() + of_optimizer;
        Some(Kernel { name: self.pass.name(), dispatches_per_step })
    }
}
