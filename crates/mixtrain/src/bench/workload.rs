//! Timing an engine's steps, and the feed that brings it rows.

use std::hint::black_box;
use std::time::{Duration, Instant};

use mixtrain_runtime::spec::{Shape, WeightBits};
use mixtrain_support::Result;
use mixtrain_train::config::Train;
use mixtrain_train::engine::{Engine, State};
use mixtrain_train::optimizer::OptimizerState;
use mixtrain_train::prepared::Corpus;
use mixtrain_train::random::Random;
use mixtrain_train::schedule::{EAGER_STEPS, Schedule};
use rayon::prelude::*;

/// The size of the windows that a large data set is streamed in.
const WINDOW_BYTES: usize = 64 << 20;
/// The feed and `memcpy` alternate at least this many times, so that a slow spell of the machine affects both.
const FEED_ROUNDS: usize = 5;

/// The size of a corpus on a device.
pub fn bytes(corpus: &Corpus) -> usize {
    4 * corpus.sequences() * corpus.tile_shape().appended_sequence_words()
}

/// A training run that never ends.
pub struct Workload<'a> {
    pub shape: &'a Shape,
    pub corpus: &'a Corpus,
    pub schedule: Schedule,
    pub start: State,
    /// If a run would take any step on rounded weights, this one takes all.
    pub bits: Option<WeightBits>,
}

impl<'a> Workload<'a> {
    pub fn new(shape: &'a Shape, bits: Option<WeightBits>, corpus: &'a Corpus, train: &Train) -> Self {
        let train = Train { epochs: 1_000_000, max_steps: None, ..train.clone() };
        let schedule = Schedule::new(&train, corpus.sequences(), shape.sequence_rows);
        let optimizer = OptimizerState::new(shape, train.precondition_every > 0);
        let start = State { weights: schedule.initial_weights(shape), optimizer };
        Self { shape, corpus, start, schedule, bits: bits.filter(|_| train.rounded_share > 0.0) }
    }

    /// Trains for at least `least_time`. Returns the rows a second, and the host's seconds in each call of a step,
    /// which say little if the device works asynchronously.
    pub fn time(&self, engine: &dyn Engine, least_time: Duration) -> Result<(f64, Vec<(String, f64)>)> {
        let Self { shape, corpus, schedule, start, bits } = self;
        let mut trainer = engine.trainer(shape, corpus, schedule.batch, start)?;
        trainer.round_weights(*bits)?;
        // The first step compiles a device's kernels.
        let first = &schedule.order(0)[..schedule.batch];
        trainer.backward(first, schedule.dropout(0))?;
        trainer.descend(&schedule.update(0, corpus.rows(first)))?;
        trainer.loss(true)?;

        let began = Instant::now();
        let mut step = EAGER_STEPS;
        let mut all_rows = 0;
        let mut in_calls = [Duration::ZERO; 2];
        while began.elapsed() < least_time {
            let order = schedule.order(step);
            trainer.plan(&order);
            for batch in order.chunks(schedule.batch) {
                let rows = corpus.rows(batch);
                let called = Instant::now();
                trainer.backward(batch, schedule.dropout(step))?;
                let returned = Instant::now();
                trainer.descend(&schedule.update(step, rows))?;
                in_calls[0] += returned - called;
                in_calls[1] += returned.elapsed();
                step += 1;
                all_rows += rows;
                if step.is_multiple_of(schedule.loss_steps) {
                    trainer.loss(false)?;
                }
                if began.elapsed() >= least_time {
                    break;
                }
            }
        }
        trainer.loss(true)?;
        let [backward, descent] = in_calls.map(|time| time.as_secs_f64() / (step - EAGER_STEPS) as f64);
        let stages = vec![("forward and backward".into(), backward), ("optimiser".into(), descent)];
        Ok((all_rows as f64 / began.elapsed().as_secs_f64(), stages))
    }
}

/// The bytes a second at which all threads copy a corpus in order, each taking one long piece of every block.
fn memcpy_rate(corpus: &Corpus, target: &mut [u32]) -> f64 {
    let began = Instant::now();
    for source in corpus.blocks().iter().flat_map(|block| block.words().chunks(target.len())).collect::<Vec<_>>() {
        let piece = source.len().div_ceil(rayon::current_num_threads());
        let pieces = target[..source.len()].par_chunks_mut(piece).zip(source.par_chunks(piece));
        pieces.for_each(|(target, source)| target.copy_from_slice(source));
        black_box(&target);
    }
    (4 * corpus.sequences() * corpus.tile_shape().sequence_words()) as f64 / began.elapsed().as_secs_f64()
}

/// The median rows a second of a feed and of `memcpy`. The feed gets an order and a window, and returns bytes a second.
pub fn feed(corpus: &Corpus, least_time: Duration, rate: impl Fn(&[u32], usize) -> Result<f64>) -> Result<[f64; 2]> {
    let mut order = Vec::from_iter(0..corpus.sequences() as u32);
    let rows_per_byte = corpus.rows(&order) as f64 / bytes(corpus) as f64;
    let words = corpus.tile_shape().appended_sequence_words();
    let window = (WINDOW_BYTES / (4 * words)).min(order.len() / 4).max(1);
    let mut target = vec![1; window * words];
    let mut random = Random::new(0, 0);
    let mut fed = Vec::new();
    let mut copied = Vec::new();
    let began = Instant::now();
    while fed.len() < FEED_ROUNDS || began.elapsed() < least_time {
        random.shuffle(&mut order);
        fed.push(rate(&order, window)?);
        copied.push(memcpy_rate(corpus, &mut target));
    }
    Ok([fed, copied].map(|mut rates| {
        rates.sort_by(f64::total_cmp);
        rates[rates.len() / 2] * rows_per_byte
    }))
}
