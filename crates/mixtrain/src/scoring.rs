//! A model's scores on a selection, from whatever must run it.

use mixtrain_data::compressor::{Recorder, Total};
use mixtrain_data::seen::TrainingText;
use mixtrain_data::trace::Survey;
use mixtrain_data::{Block, Reading};
use mixtrain_runtime::spec::Spec;
use mixtrain_runtime::{Model, Probability};
use mixtrain_score::breakdown::Breakdown;
use mixtrain_score::capture::CaptureWriter;
use mixtrain_score::replay::{self, Replay};
use mixtrain_score::stream::{Scores, recorded, stream};
use mixtrain_score::{BlockScore, Summary};
use mixtrain_support::progress::Progress;
use mixtrain_support::{At, Error, Result};
use mixtrain_train::cache::Cache;
use mixtrain_train::engine::Engine;
use mixtrain_train::plan::FeaturePlan;
use rayon::prelude::*;

use crate::context::Context;
use crate::engines;
use crate::selection::Selection;
use crate::trained::Trained;

/// What runs a model over blocks.
pub(crate) enum Runner {
    /// One of the training engines, with the cache of the features that it reads.
    Engine(Box<dyn Engine>, Cache),
    /// The bit-exact runtime, afresh for each block.
    Runtime,
    /// One runtime through all the blocks.
    Chained,
}

/// Whether an engine gives what the compressor would get. Only the runtime learns, or switches weights.
fn suits_engines(model: &Model) -> bool {
    model.spec().plain() == *model.spec()
}

impl Runner {
    /// The context's engine, unless it has nothing to do for these models on this selection.
    pub fn open(context: &Context, selection: &Selection, models: &[&Trained]) -> Result<Self> {
        if selection.blocks().is_none() || !models.iter().any(|trained| suits_engines(&trained.model)) {
            return Ok(Self::Runtime);
        }
        Ok(Self::Engine(engines::open(context, context.device)?, context.cache()?))
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Engine(engine, _) if engine.describe().engine == crate::Engine::Burn => "burn",
            Self::Engine(engine, _) => engine.describe().device.name(),
            Self::Runtime => "runtime",
            Self::Chained => "runtime, state carried",
        }
    }

    /// Hands each block's probabilities to `visit`, in order.
    fn predict(
        &self,
        model: &Model,
        blocks: &[Block],
        progress: &dyn Progress,
        mut visit: impl FnMut(&Block, &[Probability]) -> Result<()>,
    ) -> Result<()> {
        let start = || progress.start("scoring", blocks.iter().map(|block| block.rows() as u64).sum(), "rows");
        let mut visit = |block: &Block, probabilities: Vec<Probability>| {
            progress.advance(block.rows() as u64);
            visit(block, &probabilities)
        };
        match self {
            Self::Engine(engine, cache) if suits_engines(model) => {
                if engine.describe().engine != crate::Engine::Burn {
                    model.spec().check_native()?;
                }
                let mut scorer = engine.scorer(&model.spec().shape(), model.weights())?;
                let prepared = cache.prepare(blocks.to_vec(), model.spec(), progress)?;
                start();
                prepared.iter().try_for_each(|own| visit(&own.block, own.probabilities(&scorer(own)?)))
            }
            Self::Engine(..) | Self::Runtime => {
                start();
                blocks.chunks(replay::workers(model.spec())).try_for_each(|blocks| {
                    let found: Vec<_> = blocks.par_iter().map(|block| replay::probabilities(model, block)).collect();
                    blocks.iter().zip(found).try_for_each(|(block, probabilities)| visit(block, probabilities?))
                })
            }
            Self::Chained => {
                start();
                let mut chain = Replay::new(model, &blocks[0])?;
                blocks.iter().try_for_each(|block| visit(block, chain.probabilities(block)))
            }
        }
    }
}

/// Scores each block, from the capture where an earlier attempt stored it.
fn on_blocks(
    model: &Model,
    blocks: &[Block],
    warmup_rows: usize,
    runner: &Runner,
    mut capture: Option<&mut CaptureWriter>,
    progress: &dyn Progress,
) -> Result<Scores> {
    let mut scores = vec![None; blocks.len()];
    let mut breakdown = Breakdown::default();
    let trained_on = TrainingText::new(model.provenance()).among(blocks);
    let mut take = |block: &Block, probabilities: &[Probability]| {
        let mut score = BlockScore::new(block, probabilities, warmup_rows);
        breakdown.add_block(block, probabilities, warmup_rows);
        let at = blocks.partition_point(|other| other.index() < block.index());
        score.trained_on = trained_on[at];
        scores[at] = Some(score.clone());
        (at, score)
    };
    let mut missing = blocks.to_vec();
    if let Some(capture) = capture.as_ref().filter(|_| !matches!(runner, Runner::Chained)) {
        missing.retain(|block| {
            let stored = capture.stored(block, block.coded_rows(warmup_rows.min(block.rows())..block.rows()));
            stored.map(|stored| take(block, &stored)).is_none()
        });
        tracing::info!("the capture already holds {} of {} blocks", blocks.len() - missing.len(), blocks.len());
    }
    runner.predict(model, &missing, progress, |block, probabilities| {
        let (at, score) = take(block, probabilities);
        capture.as_mut().map_or(Ok(()), |capture| capture.store(at, block, probabilities, &score))
    })?;
    Ok(Scores { blocks: scores.into_iter().flatten().collect(), breakdown, ..Scores::default() })
}

pub(crate) fn without_resets(model: &Model) -> Result<Model> {
    model.with_spec(|spec| spec.reset_bytes = Spec::MAX_PERIOD)
}

/// The model's scores, without those of its frozen and common variants.
pub(crate) fn score_alone(
    model: &Model,
    selection: &Selection,
    runner: &Runner,
    capture: Option<&mut CaptureWriter>,
    context: &Context,
) -> Result<Scores> {
    let progress = &context.reporter();
    let endless = matches!(runner, Runner::Chained).then(|| without_resets(model)).transpose().at(&selection.path())?;
    let model = endless.as_ref().unwrap_or(model);
    match selection {
        Selection::Blocks(blocks) => {
            on_blocks(model, &blocks.for_model(model, context)?, blocks.warmup_rows, runner, capture, progress)
        }
        Selection::Trace(trace, warmup_bytes) => {
            progress.start("streaming", trace.rows(), "rows");
            stream(model, trace, *warmup_bytes, progress)
        }
    }
}

/// The model's scores, with the costs that it has when frozen and when only its common weights are used.
pub(crate) fn score(
    model: &Model,
    selection: &Selection,
    runner: &Runner,
    capture: Option<&mut CaptureWriter>,
    context: &Context,
) -> Result<Scores> {
    let variant_runner = if let Runner::Chained = runner { runner } else { &Runner::Runtime };
    let other = |other: Option<Model>, context: &Context| {
        other.map(|other| score_alone(&other, selection, variant_runner, None, context)).transpose()
    };
    let others = |context: &Context| Ok::<_, Error>((other(model.frozen(), context)?, other(model.common(), context)?));
    let own = || score_alone(model, selection, runner, capture, context);
    // A stream keeps only one thread busy, so its variants run beside it. Blocks already use every thread.
    let (own, others) = match selection {
        Selection::Trace(..) => rayon::join(own, || others(&context.silent())),
        Selection::Blocks(_) => (Ok(own()?), others(context)),
    };
    let own = own?;
    others.map(|(frozen, common)| with_variants(own, frozen, common))
}

/// The same along what a compressor records, with what its recorder needs in order to examine the traces.
pub(crate) fn score_recorded(
    model: &Model,
    recorder: &Recorder,
    warmup_bytes: u64,
    progress: &dyn Progress,
) -> Result<(Scores, Vec<Total>, Survey)> {
    let variants = [model.frozen(), model.common()];
    let models: Vec<&Model> = variants.iter().flatten().chain([model]).collect();
    let (scores, totals, survey) = recorded(&models, recorder, warmup_bytes, progress)?;
    let mut scores = scores.into_iter();
    let [frozen, common] = variants.map(|variant| variant.and_then(|_| scores.next()));
    Ok((with_variants(scores.next().expect("the model itself comes last"), frozen, common), totals, survey))
}

fn with_variants(mut own: Scores, frozen: Option<Scores>, common: Option<Scores>) -> Scores {
    for (at, block) in own.blocks.iter_mut().enumerate() {
        [block.frozen_bpb, block.common_bpb] = [&frozen, &common].map(|other| Some(other.as_ref()?.blocks[at].bpb));
    }
    for (stream, frozen) in own.streams.iter_mut().zip(frozen.iter().flat_map(|frozen| &frozen.streams)) {
        stream.frozen_coded_bytes = Some(frozen.coded_bytes);
    }
    own
}

/// Warns of blocks whose cost in the manifest differs from the recomputed one, and of a rival that any model would beat.
pub(crate) fn check_recorded(selection: &Selection, scores: &[BlockScore]) {
    let Summary { cmix_bpb, rival_bpb, .. } = Summary::new(scores);
    if rival_bpb.is_some_and(|rival| rival > 1.01 * cmix_bpb) {
        tracing::warn!("the rival costs more than final_p, which flatters the model; check its offset, type and bits");
    }
    let unmatched = scores.iter().filter(|score| score.recorded_covers == Reading::Neither);
    let ids = unmatched.map(|score| score.id.as_str()).collect::<Vec<_>>().join(", ");
    if !ids.is_empty() {
        let path = selection.path().display().to_string();
        tracing::warn!("{path}: cmix_bits_per_byte differs from the recomputed cost of {ids}; run `mixtrain verify`");
    }
}

/// The share of the scored rows that the network codes. The others are sure rows, which skip it.
pub(crate) fn network_share(model: &Model, selection: &Selection, scores: &Scores, context: &Context) -> Result<f64> {
    let sure_in = |block: &Block, first: usize| {
        let plan = FeaturePlan::new(block.clone(), model.spec())?;
        Ok((first..block.rows()).filter(|&row| plan.is_sure(row)).count() as u64)
    };
    let sure_rows: u64 = match selection.blocks().filter(|_| model.spec().sure.is_some()) {
        Some(own) => {
            own.for_model(model, context)?.par_iter().map(|block| sure_in(block, own.warmup_rows)).sum::<Result<_>>()?
        }
        None => scores.streams.iter().map(|stream| stream.sure_rows).sum(),
    };
    Ok(1.0 - sure_rows as f64 / Summary::new(&scores.blocks).rows.max(1) as f64)
}
