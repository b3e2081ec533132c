//! Sweeps that train nothing: of a trained model's settings, and of online mixers alone along a trace.

use std::path::Path;

use mixtrain_data::Split;
use mixtrain_runtime::Model;
use mixtrain_runtime::file::{Precision, Provenance};
use mixtrain_score::Summary;
use mixtrain_support::progress::Progress;
use mixtrain_support::{At, Result, bail, ensure};
use mixtrain_train::config::Recordings;
use rayon::prelude::*;

use super::grid::{self, Assignment};
use super::{By, Combination, NEEDS_CORPUS_COST, Rank, Ranking, SweepRun, add_price, with};
use crate::config::Config;
use crate::context::Context;
use crate::scope::Scope;
use crate::scoring::{Runner, score_alone};
use crate::selection::{Recording, Selection};
use crate::trained::Trained;

/// Scores the model that `make` gives for each combination.
fn rank_models(
    combinations: &[Vec<Assignment>],
    make: impl Fn(&[Assignment]) -> Result<Trained> + Sync,
    selection: &Selection,
    scope: &Scope,
    rank: Rank,
    context: &Context,
) -> Result<Ranking> {
    let score = |combination: &Vec<Assignment>, context: &Context| {
        score_alone(&make(combination)?.model, selection, &Runner::Runtime, None, context)
    };
    // A stream keeps only one thread busy, so the combinations run side by side. Blocks already use every thread.
    let scores: Vec<_> = match selection {
        Selection::Blocks(_) => combinations.iter().map(|own| score(own, context)).collect::<Result<_>>()?,
        Selection::Trace(trace, _) => {
            let progress = context.reporter();
            progress.start("streaming", trace.rows() * combinations.len() as u64, "rows");
            let score = |own| score(own, &context.silent()).inspect(|_| progress.advance(trace.rows()));
            combinations.par_iter().with_max_len(1).map(score).collect::<Result<_>>()?
        }
    };
    // Models are timed afterwards, so that nothing else slows them.
    let mut entries = Vec::new();
    for (combination, scores) in combinations.iter().zip(scores) {
        let trained = make(combination)?;
        let summary = Summary::new(&scores.blocks);
        if !summary.trained_on_blocks.is_empty() {
            tracing::warn!("not a held-out score: the model was trained on {}", summary.trained_on_blocks.join(", "));
        }
        let run = SweepRun {
            run: trained.path.display().to_string(),
            seed: trained.model.provenance().config["train"]["seed"].as_u64().unwrap_or(0),
            skipped: false,
            val_bpb: Some(summary.bpb),
            val_saved_percent: Some(summary.saved_percent),
        };
        let mut entry = Combination::new(combination, trained.model.spec().mode, trained.parameters(), vec![run]);
        entry.in_sample = !summary.trained_on_blocks.is_empty();
        entry.saved_percent_in_last_quarter = summary.saved_percent_by_quarter[3];
        add_price(&mut entry, &trained.model, selection, &scores.blocks, &scope.pricing)?;
        ensure!(rank.by != By::Net || entry.net_bytes.is_some(), "{NEEDS_CORPUS_COST}");
        entries.push(entry);
    }
    let Recording { prize, has_text, .. } = selection.recording();
    Ok(Ranking::new(entries, rank, 1, prize, has_text))
}

/// Ranks values of the keys in [`Scope::set`] for a trained model. The scope's `val` blocks are scored, or its trace.
pub fn sweep_model(
    model: impl AsRef<Path>,
    grid: &[(String, Vec<String>)],
    scope: &Scope,
    context: &Context,
) -> Result<Ranking> {
    sweep_model_by(model, grid, scope, Rank::default(), context)
}

/// As [`sweep_model`], but ranked as `rank` says.
pub fn sweep_model_by(
    model: impl AsRef<Path>,
    grid: &[(String, Vec<String>)],
    scope: &Scope,
    rank: Rank,
    context: &Context,
) -> Result<Ranking> {
    let trained = Trained::open(model.as_ref(), &[])?;
    let combinations = grid::combinations(grid, 1)?;
    let tune = |combination: &[Assignment]| trained.clone().tuned(&[&scope.set[..], combination].concat());
    combinations.iter().try_for_each(|combination| tune(combination).map(drop))?;
    let selection = Selection::open(&Scope { split: Some(Split::Val), ..scope.clone() }, &[&trained])?;
    rank_models(&combinations, tune, &selection, scope, rank, context)
}

/// Ranks the settings of a config that has online mixers and no hidden layer, along the scope's trace.
pub fn sweep_mixers(
    config: &Config,
    grid: &[(String, Vec<String>)],
    scope: &Scope,
    rank: Rank,
    context: &Context,
) -> Result<Ranking> {
    let combinations = grid::combinations(grid, 1)?;
    let selection = Selection::open(scope, &[])?;
    let Selection::Trace(trace, _) = &selection else { bail!("online mixers alone are swept along a trace; give one") };
    let make = |combination: &[Assignment]| {
        let settings = with(config, &[&scope.set[..], combination].concat())?.data([trace.path()]).resolve()?;
        let spec = settings.spec_for(Recordings::of_trace(trace), |_, _, _| None).at(config.file())?;
        ensure!(
            spec.layers.is_empty() && spec.online.before.is_some(),
            "only online mixers alone, as in the config `mixers`, need no training; `mixtrain pack` the trace for this one"
        );
        // With gates of zero, a model gives its reference.
        let weights = [vec![0.0; spec.shape().flat_len()]];
        Ok(Trained {
            path: config.file().into(),
            model: Model::new(&spec, &weights, Precision::F32, &Provenance::default())?,
        })
    };
    combinations.iter().try_for_each(|combination| make(combination).map(drop))?;
    rank_models(&combinations, make, &selection, scope, rank, context)
}
