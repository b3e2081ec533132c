//! Timing the device: a pass, each of its stages, the feed, and the peak of its multipliers.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use mixtrain_runtime::spec::{Shape, WeightBits};
use mixtrain_support::Result;
use mixtrain_train::Dropout;
use mixtrain_train::engine::State;
use mixtrain_train::optimizer::Update;
use mixtrain_train::prepared::{Corpus, Source};

use crate::device::{Buffer, Device, groups, launch};
use crate::geometry::{Fragment, THREADS};
use crate::kernels::multiplier::blocks::Blocks;
use crate::kernels::multiplier::fragments::Fragments;
use crate::kernels::multiplier::{self, SPIN_OPERATIONS};
use crate::kernels::schedule::{Entry, SCHEDULE_LEN};
use crate::model::Model;
use crate::optimizer::Optimizer;
use crate::pass::{Chunk, Pass};
use crate::plan::{Operation, Stage};
use crate::queue::{update_values, write_schedule};
use crate::staging::{Sent, Staging};
use crate::store::Store;

/// A round this long makes the final synchronisation a small part of its time.
const LEAST_ROUND_TIME: Duration = Duration::from_millis(25);

/// The device's seconds for the work that one call of `queue` submits.
fn seconds(device: &Device, queue: impl Fn()) -> Result<f64> {
    // The first round compiles the kernels.
    queue();
    device.sync()?;
    let mut repeats = 1;
    loop {
        let began = Instant::now();
        (0..repeats).for_each(|_| queue());
        device.sync()?;
        if began.elapsed() >= LEAST_ROUND_TIME {
            return Ok(began.elapsed().as_secs_f64() / f64::from(repeats));
        }
        repeats *= 2;
    }
}

fn name(stage: Stage, shape: &Shape) -> String {
    let layer = shape.families()[stage.layer];
    match stage.operation {
        Operation::PooledInputs => "pools: inputs".into(),
        Operation::Pools => "pools: outputs".into(),
        Operation::PoolsGradient => "pools: gradient".into(),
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
    chunk: Chunk,
}

impl<'a> Timing<'a> {
    /// For passes that have the precision and the chunk of `pass`.
    pub fn new(shape: &'a Shape, corpus: &Corpus, weights: &[f32], pass: &Pass) -> Result<Self> {
        let device = &pass.device;
        let ids = (0..corpus.sequences() as u32).cycle().take(pass.chunk);
        let sources: Vec<Source> = ids.map(|id| corpus.source(id)).collect();
        let (mut staging, window) = Staging::with_window(device, pass.plan.shape.tile, pass.chunk)?;
        staging.send(&window, 0, &sources, &mut Sent::default())?;
        let model = Model::new(device, shape, weights, pass.plan.fragment.is_some())?;
        Ok(Self { shape, model, window, chunk: Chunk { count: pass.chunk, accumulates: false } })
    }

    /// Gives every step of `pass` this chunk, and the values of an update.
    fn schedule(pass: &Pass, update: [f32; 8]) {
        let entry = Entry { update, ..pass.entry(0, 0, Dropout { key: 1, rate: 0.1 }) };
        write_schedule(&pass.device, &pass.schedule, &[entry; SCHEDULE_LEN]);
    }

    /// The seconds of a chunk. Its loss is collected and dropped, so that training does not report it.
    pub fn pass(&self, pass: &Pass) -> Result<f64> {
        Self::schedule(pass, [0.0; _]);
        let seconds = seconds(&pass.device, || pass.run(&self.model, &self.window, self.chunk))?;
        pass.start_loss()?.finish()?;
        tracing::debug!("{} sequences take {:.3} ms with `kernel` {}", self.chunk.count, 1e3 * seconds, pass.name());
        Ok(seconds)
    }

    /// The seconds that a step over `batch` sequences spends in each dispatch of the pass, in rounding to `bits`, and in an
    /// optimiser that is on the device.
    pub fn stages(
        &self,
        pass: &Pass,
        batch: usize,
        state: &State,
        update: Update,
        bits: Option<WeightBits>,
    ) -> Result<Vec<(String, f64)>> {
        let Self { shape, model, window, chunk } = self;
        let device = &pass.device;
        Self::schedule(pass, update_values(&update));
        let stages = pass.plan.stages();
        let mut times = Vec::new();
        if let Some(bits) = bits {
            times.push(("rounding".into(), seconds(device, || model.round(device, bits))?));
        }
        for index in 0..pass.dispatches() {
            let name = match pass.runs.get(index) {
                Some((run, _)) if run.end == run.first + 1 => name(stages[run.first], shape),
                Some((run, _)) => [run.first, run.end - 1].map(|at| name(stages[at], shape)).join(" to "),
                None if index + 1 < pass.dispatches() => "weight gradient".into(),
                None => "sum of its parts".into(),
            };
            // A stage that works in place is repeated on its own output, so a whole pass first restores its inputs.
            pass.run(model, window, *chunk);
            let seconds = seconds(device, || (pass.dispatch)(pass, index, model, window, *chunk))?;
            times.push((name, seconds * batch as f64 / chunk.count as f64));
        }
        if Optimizer::suits(device, shape, &state.optimizer) {
            pass.run(model, window, *chunk);
            let optimizer = Optimizer::new(device, shape, &state.optimizer)?;
            let refreshing = update.refresh.then_some(("optimiser, in a step that refreshes", true));
            for (name, refresh) in [("optimiser", false)].into_iter().chain(refreshing) {
                times.push((name.into(), seconds(device, || optimizer.step(model, &pass.schedule, refresh))?));
            }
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
    let seconds = seconds(device, || match fragment {
        Some(_) => launch!(device, multiplier::spin<Fragments>, groups(count), [results], [], turns, fragment),
        None => launch!(device, multiplier::spin<Blocks>, groups(count), [results], [], turns, fragment),
    })?;
    // A kernel that the driver turned down shows here.
    device.read(&results, 4)?;
    Ok((count * turns * SPIN_OPERATIONS) as f64 / seconds)
}
