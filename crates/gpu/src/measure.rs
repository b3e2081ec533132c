//! Timing the device: a pass, each of its stages, the feed, and the peak of its multipliers.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use mixtrain_runtime::spec::{Layer, Shape};
use mixtrain_support::Result;
use mixtrain_train::Dropout;
use mixtrain_train::engine::State;
use mixtrain_train::optimizer::Update;
use mixtrain_train::prepared::Corpus;

use crate::descent::PlacedOptimizer;
use crate::device::{Buffer, Device, groups, launch};
use crate::geometry::{Fragment, THREADS};
use crate::kernels::multiplier::blocks::Blocks;
use crate::kernels::multiplier::fragments::Fragments;
use crate::kernels::multiplier::{self, SPIN_OPERATIONS};
use crate::model::Model;
use crate::pass::{Chunk, Pass};
use crate::plan::{Operation, Stage};
use crate::store::Store;

/// A round this long makes the final synchronisation a small part of its time.
const LEAST_ROUND_TIME: Duration = Duration::from_millis(25);

/// The device's seconds for the work that one call of `queue` submits.
fn seconds(device: &Device, mut queue: impl FnMut() -> Result<()>) -> Result<f64> {
    // The first round compiles the kernels.
    queue()?;
    device.sync()?;
    let mut repeats = 1;
    loop {
        let began = Instant::now();
        (0..repeats).try_for_each(|_| queue())?;
        device.sync()?;
        if began.elapsed() >= LEAST_ROUND_TIME {
            return Ok(began.elapsed().as_secs_f64() / f64::from(repeats));
        }
        repeats *= 2;
    }
}

fn name(stage: Stage, depth: usize) -> String {
    let layer = Layer::names(depth)[stage.layer];
    match stage.operation {
        Operation::Inputs => "inputs".into(),
        Operation::Product => format!("{layer}: product"),
        Operation::Summary => format!("{layer}: summary"),
        Operation::Activation => format!("{layer}: activation"),
        Operation::Mix => "loss".into(),
        Operation::InputGradient => format!("{layer}: input gradient"),
        Operation::GradientSummary => format!("{layer}: gradient summary"),
        Operation::ActivationGradient => format!("{layer}: activation gradient"),
    }
}

/// A model, and one chunk of the corpus's first sequences.
pub struct Timing<'a> {
    shape: &'a Shape,
    model: Model,
    window: Buffer,
    count: usize,
}

impl<'a> Timing<'a> {
    /// For passes that have the precision and the chunk of `pass`.
    pub fn new(shape: &'a Shape, corpus: &Corpus, weights: &[f32], pass: &Pass) -> Result<Self> {
        let device = &pass.device;
        let ids = (0..corpus.sequences() as u32).cycle().take(pass.chunk);
        let window = device.upload(&ids.map(|id| corpus.sequence(id)).collect::<Vec<_>>().concat())?;
        let model = Model::new(device, shape, weights, pass.plan.fragment.is_some())?;
        Ok(Self { shape, model, window, count: pass.chunk })
    }

    fn chunk(&self) -> Chunk<'_> {
        Chunk { window: &self.window, first: 0, count: self.count, slot: 0, dropout: Dropout { key: 1, rate: 0.1 } }
    }

    /// The seconds of a chunk. Its loss is collected and dropped, so that training does not report it.
    pub fn pass(&self, pass: &Pass) -> Result<f64> {
        let seconds = seconds(&pass.device, || {
            pass.run(&self.model, self.chunk());
            Ok(())
        })?;
        pass.finish_loss(pass.start_loss())?;
        tracing::debug!("{} sequences take {:.3} ms with `kernel` {}", self.count, 1e3 * seconds, pass.name());
        Ok(seconds)
    }

    /// The seconds that a step over `batch` sequences spends in each dispatch of the pass, and in the optimiser.
    pub fn stages(&self, pass: &Pass, batch: usize, state: &State, update: Update) -> Result<Vec<(String, f64)>> {
        let stages = pass.plan.stages();
        let mut times = Vec::new();
        for index in 0..pass.dispatches() {
            let name = match pass.runs.get(index) {
                Some((run, _)) if run.end == run.first + 1 => name(stages[run.first], pass.plan.depth),
                Some((run, _)) => [run.first, run.end - 1].map(|at| name(stages[at], pass.plan.depth)).join(" to "),
                None if index + 1 < pass.dispatches() => "weight gradient".into(),
                None => "sum of its parts".into(),
            };
            // A stage that works in place is repeated on its own output, so a whole pass first restores its inputs.
            pass.run(&self.model, self.chunk());
            let seconds = seconds(&pass.device, || {
                (pass.dispatch)(pass, index, &self.model, self.chunk());
                Ok(())
            })?;
            times.push((name, seconds * batch as f64 / self.count as f64));
        }
        pass.run(&self.model, self.chunk());
        let mut optimizer = PlacedOptimizer::new(&pass.device, self.shape, &state.optimizer)?;
        let refreshing = update.refresh.then_some(("optimiser, in a step that refreshes", true));
        for (name, refresh) in [("optimiser", false)].into_iter().chain(refreshing) {
            let step = || optimizer.step(&pass.device, &self.model, &Update { refresh, ..update }).map(drop);
            times.push((name.into(), seconds(&pass.device, step)?));
        }
        Ok(times)
    }
}

/// The bytes a second at which the host streams `order` to a device that does nothing with it.
pub fn feed_rate(device: &Device, corpus: &Corpus, order: &[u32], window: usize) -> Result<f64> {
    device.release()?;
    let mut store = Store::new(device, corpus, window, 0, &|words| device.try_empty(words))?;
    let mut stream = || {
        store.plan(order);
        let before = device.traffic.uploaded_bytes.load(Ordering::Relaxed);
        let mut elapsed = Duration::ZERO;
        for ids in order.chunks(window) {
            // A software adapter's own copies would take the host's cores.
            device.sync()?;
            let began = Instant::now();
            store.next(ids)?;
            elapsed += began.elapsed();
        }
        let bytes = device.traffic.uploaded_bytes.load(Ordering::Relaxed) - before;
        device.sync().map(|()| bytes as f64 / elapsed.as_secs_f64())
    };
    // The first round touches the mapped buffers' pages, which a run does once.
    stream()?;
    stream()
}

/// Floating-point operations a second, with every operand in a register.
pub fn peak_flops(device: &Device, fragment: Option<Fragment>) -> Result<f64> {
    let count = if device.is_software { 16 } else { 4096 };
    let turns = if device.is_software { 16 } else { 256 };
    let results = device.empty(4 * count * THREADS)?;
    let seconds = seconds(device, || {
        match fragment {
            Some(_) => launch!(device, multiplier::spin<Fragments>, groups(count), [results], [], turns, fragment),
            None => launch!(device, multiplier::spin<Blocks>, groups(count), [results], [], turns, fragment),
        }
        Ok(())
    })?;
    // A kernel that the driver turned down shows here.
    device.read(&results, 4)?;
    Ok((count * turns * SPIN_OPERATIONS) as f64 / seconds)
}
