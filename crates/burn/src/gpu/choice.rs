//! Which kernels take the steps.

use mixtrain_runtime::spec::Shape;
use mixtrain_train::prepared::Corpus;
use mixtrain_train::{Error, Result};

use super::general::General;
use super::kernels::fused::Plan;
use super::kernels::layers::Native;
use super::link::Link;
use super::pass::Pass;
use super::trial::{Trial, Variants};
use super::{fused, model, plan};

/// The kernels of a training step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernels {
    /// The fastest that the model fits.
    Auto,
    /// One kernel for the forward and the backward pass, with f16 products where they are allowed and work. A model
    /// that does not fit it is an error.
    Fused,
    /// A kernel for each operation.
    General,
}

/// The pass for batches of `batch` sequences.
pub fn choose(link: &Link, kernels: Kernels, shape: &Shape, corpus: &Corpus, batch: usize) -> Result<Box<dyn Pass>> {
    let general = || -> Result<Box<dyn Pass>> { Ok(Box::new(General::new(link, shape, batch, true)?)) };
    let kinds = model::kinds(shape)?;
    if kernels == Kernels::General {
        return general();
    }
    let (single, halves) = (plan::fit(link, shape, &kinds, None), half_plans(link, shape, &kinds));
    let variants =
        |plans: &[Plan]| plans.iter().map(|&plan| fused::pass(link, plan, batch)).collect::<Result<Variants>>();
    match (kernels, single) {
        // Nothing is timed, so that the same command makes the same choice.
        (Kernels::Fused, single) => {
            if !halves.is_empty()
                && let Some(pass) = Trial::new(link, shape, corpus, &*general()?)?.admit(variants(&halves)?)?
            {
                return Ok(pass);
            }
            let unfit = |why| format!("the model does not fit the fused kernel: {why}; use --kernel auto or general");
            fused::pass(link, single.map_err(|why| Error::Other(unfit(why)))?, batch)
        }
        (_, Err(why)) if halves.is_empty() => {
            tracing::info!("using the general kernels, because the model does not fit the fused one: {why}");
            general()
        }
        _ if link.is_software => {
            tracing::info!("using the general kernels, which are the quicker on a software adapter");
            general()
        }
        (_, single) => race(link, shape, corpus, general()?, [variants(single.ok().as_slice())?, variants(&halves)?]),
    }
}

/// The plans with f16 products, one for each size of subgroup that the model fits.
fn half_plans(link: &Link, shape: &Shape, kinds: &[Native]) -> Vec<Plan> {
    let fits: Vec<_> = link.fragments.iter().map(|&fragment| plan::fit(link, shape, kinds, Some(fragment))).collect();
    if let (Some(Err(why)), true) = (fits.last(), fits.iter().all(|fit| fit.is_err())) {
        tracing::info!("doing without f16 products, because the model does not fit their kernel: {why}");
    }
    fits.into_iter().flatten().collect()
}

/// The fastest of the `trusted` pass and those `challengers` that agree with it.
pub fn race(
    link: &Link,
    shape: &Shape,
    corpus: &Corpus,
    trusted: Box<dyn Pass>,
    challengers: impl IntoIterator<Item = Variants>,
) -> Result<Box<dyn Pass>> {
    let trial = Trial::new(link, shape, corpus, &*trusted)?;
    let (mut best, mut winner) = (trial.seconds(&*trusted)?, trusted);
    for variants in challengers {
        if let Some(pass) = trial.admit(variants)? {
            let seconds = trial.seconds(&*pass)?;
            if seconds < best {
                (best, winner) = (seconds, pass);
            }
        }
    }
    tracing::info!("using --kernel {}, with {} products", winner.name(), winner.products().name());
    Ok(winner)
}
