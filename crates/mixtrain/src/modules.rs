//! A user's own burn `Module`: its batches, its device and its score.

use std::path::Path;

use mixtrain_burn::burn::data::dataset::Dataset;
use mixtrain_burn::burn::module::Module;
use mixtrain_burn::burn::tensor::{Device, Tensor};
use mixtrain_burn::data::{Batch, Forward, Sequences, check_causality};
use mixtrain_data::{Block, Split};
use mixtrain_runtime::Probability;
use mixtrain_runtime::spec::{Mode, Spec};
use mixtrain_score::BlockScore;
use mixtrain_score::stream::Scores;
use mixtrain_support::files::sha256;
use mixtrain_support::progress::Progress;
use mixtrain_support::{At, Error, Result, ensure};
use mixtrain_train::config::Config as Settings;
use mixtrain_train::prepared::Corpus;

use crate::context::Context;
use crate::engines;
use crate::evaluate::{EvalOptions, Evaluation};
use crate::scope::Scope;
use crate::selection::{Blocks, Selection};

/// About so many rows are scored at a time.
const BATCH_ROWS: usize = 1 << 13;
/// What a score and a capture name as their engine.
const ENGINE: &str = "module";

/// What a [`Batch`] holds, beside the experts and all else that a decoder has without the compressor's final mixer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BatchOptions {
    /// Coded rows in a sequence, from 8 to 4,096.
    pub sequence_rows: usize,
    /// Add the compressor's answer: the logit of `final_p`, and the columns with the role `final`. A model that has it
    /// is scored in `residual` mode, since it cannot replace the final mixer.
    pub answer: bool,
    /// Add the inputs of mixtrain's own models. They are made once, and kept in the feature cache.
    pub prepared: bool,
}

impl Default for BatchOptions {
    fn default() -> Self {
        Self { sequence_rows: 64, answer: false, prepared: false }
    }
}

impl BatchOptions {
    fn mode(&self) -> Mode {
        if self.answer { Mode::Residual } else { Mode::Replace }
    }

    fn cut(&self, blocks: &Blocks, context: &Context) -> Result<Sequences> {
        let rows = self.sequence_rows;
        ensure!(Spec::SEQUENCE_ROWS.contains(&rows), "sequence_rows is {rows}, outside {:?}", Spec::SEQUENCE_ROWS);
        let prepare = || -> Result<_> {
            let mut settings = Settings::default();
            settings.model.mode = self.mode();
            settings.model.sequence_rows = rows;
            settings.model.pools = Some(0);
            settings.model.layers = Some(vec!["dense:1".into()]);
            let spec = settings.spec(&[blocks.data.manifest()], |_, _, _| None).at(blocks.data.path())?;
            let prepared = context.cache()?.prepare(blocks.blocks.clone(), &spec, &context.reporter())?;
            Ok((Corpus::new(prepared), spec.shape()))
        };
        let prepared = self.prepared.then(prepare).transpose()?;
        Ok(Sequences::new(blocks.blocks.clone(), rows, blocks.warmup_rows, self.answer, prepared))
    }
}

/// A split of a data set as a burn `Dataset`. Like every command, it refuses a miswritten recording.
pub fn sequences(data: impl AsRef<Path>, split: Split, options: &BatchOptions, context: &Context) -> Result<Sequences> {
    let scope = Scope { data: Some(data.as_ref().into()), split: Some(split), ..Scope::default() };
    options.cut(&Blocks::open(&scope, &[])?, context)
}

/// The context's device, as burn knows it. Call `autodiff` on it to train.
pub fn burn_device(context: &Context) -> Result<Device> {
    engines::adapter(context.device)?.map_or_else(|| Ok(Device::flex()), |adapter| adapter.open_for_burn())
}

/// What the coder gets on each row of a block. A skipped row keeps the compressor's probability.
fn probabilities(forward: &Forward, data: &Sequences, at: usize, progress: &dyn Progress) -> Result<Vec<Probability>> {
    let block = &data.blocks()[at];
    let mut all: Vec<Probability> = block.probabilities(0..block.rows()).collect();
    let mut coded = (0..block.rows()).filter(|&row| !block.is_skipped(row));
    for indices in Vec::from_iter(data.items_of(at)).chunks(BATCH_ROWS.div_ceil(data.sequence_rows())) {
        if progress.interrupted() {
            return Err(Error::Interrupted("interrupted while scoring".into()));
        }
        // Only a block's last sequence has padding, and no coded row is left for that.
        let logits = forward.logits(data.get_many(indices.to_vec()).map_err(Error::invalid)?)?;
        progress.advance(logits.len() as u64);
        for (logit, row) in logits.into_iter().zip(&mut coded) {
            all[row] = Probability::of_logit(logit, block.manifest().probability_bits);
        }
    }
    Ok(all)
}

/// Scores any module as [`evaluate`](crate::evaluate) scores mixtrain's own: on the same rows, with the same rounding and
/// intervals, and into a capture that [`compare`](crate::compare) takes.
///
/// `forward` gives each row's logit of a 1, and `options.scope.data` names the data set. The module is first tested for
/// causality, and refused with a [`ModuleFault`](crate::ModuleFault). Blocks of the `train` split count as trained on.
pub fn evaluate_module<M: Module>(
    module: &M,
    forward: impl Fn(&M, &Batch) -> Tensor<2>,
    batches: &BatchOptions,
    options: &EvalOptions,
    context: &Context,
) -> Result<Evaluation> {
    let needs_own_model = options.runtime || options.carry_state || !options.scope.set.is_empty();
    ensure!(!needs_own_model, "`runtime`, `carry_state` and `set` are for mixtrain's own models; leave them out");
    let blocks = Blocks::open(&options.scope, &[])?;
    let data = batches.cut(&blocks, context)?;
    let module = module.valid();
    let device = module.devices().first().cloned().unwrap_or_else(Device::flex).without_autodiff();
    let forward = Forward { pass: &|batch| forward(&module, batch), device };
    check_causality(&forward, &data)?;

    let open_capture = |folder: &Path| {
        // Weights do not identify the code that runs them, so the digest is of the module's logits on a sample.
        let sample =
            data.get_many((0..data.len()).step_by(data.len().div_ceil(32)).collect()).map_err(Error::invalid)?;
        let digest = sha256(forward.logits(sample)?.into_iter().flat_map(f32::to_le_bytes).collect::<Vec<u8>>());
        blocks.capture(folder, digest, batches.mode(), ENGINE, blocks.data.manifest().probability_bits)
    };
    let mut capture = options.capture.as_deref().map(open_capture).transpose()?;
    let progress = context.reporter();
    progress.start("scoring", (data.len() * data.sequence_rows()) as u64, "rows");
    let score = |(at, block): (usize, &Block)| -> Result<BlockScore> {
        let probabilities = probabilities(&forward, &data, at, &progress)?;
        let mut score = BlockScore::new(block, &probabilities, blocks.warmup_rows);
        score.trained_on = block.entry().split == Split::Train;
        capture.iter_mut().try_for_each(|capture| capture.store(at, block, &probabilities, &score))?;
        Ok(score)
    };
    let scores =
        Scores { blocks: blocks.blocks.iter().enumerate().map(score).collect::<Result<_>>()?, ..Scores::default() };
    Ok(Evaluation {
        device: if forward.device == Device::flex() { "cpu" } else { "wgpu" },
        parameters: module.num_params(),
        reset_bytes: blocks.data.manifest().block_bytes,
        ..Evaluation::new(batches.mode(), ENGINE, &Selection::Blocks(blocks), scores, &options.scope.pricing, None)
    })
}
