//! Short fits that decide which expert goes, where the estimate from one model is in doubt.
//!
//! The estimate assumes that a refitted model would use the other experts much as this one does. That fails for a noisy
//! expert, which also spoils the reference and every input, so that a model gains from its absence. So the expert that
//! is worst alone is always a candidate, as is a close runner-up.

use std::path::Path;

use mixtrain_data::Block;
use mixtrain_score::baseline::column_costs;
use mixtrain_score::saliency::Removal;
use mixtrain_support::Result;
use mixtrain_train::config::{Config as Settings, Regions};
use mixtrain_train::sets::Set;

use crate::train::{TrainOptions, TrainingContext};

/// A short fit has a third of the epochs, on at most so many rows.
const MOST_ROWS: usize = 1 << 22;
/// Costs within this share of one another differ by the noise of a fit, so the estimate then decides.
const NOISE: f64 = 2e-4;

/// `settings` without some more experts.
pub fn without(settings: &Settings, experts: &[String]) -> Settings {
    let mut own = settings.clone();
    own.features.specialist.take_if(|name| experts.contains(name));
    own.model.drop.extend_from_slice(experts);
    own
}

pub struct Trials<'a> {
    training: &'a TrainingContext<'a>,
    out: &'a Path,
    /// The share of the training blocks that a short fit takes.
    block_share: f64,
    /// The experts, the worst alone first, except those that a short fit has shown to be needed.
    weakest_first: Vec<String>,
}

impl<'a> Trials<'a> {
    /// For a search in the folder `out`, on these training blocks.
    pub fn new(training: &'a TrainingContext<'a>, out: &'a Path, blocks: &[Block]) -> Self {
        let rows: usize = blocks.iter().map(Block::rows).sum();
        let costs = column_costs(blocks, 0, rows.div_ceil(1 << 20));
        let columns = blocks[0].columns();
        let mut experts = columns.experts();
        let cost = |column: usize| costs[column].bpb.unwrap_or_default();
        experts.sort_by(|&a, &b| cost(b).total_cmp(&cost(a)));
        let weakest_first = experts.into_iter().map(|column| columns[column].name.clone()).collect();
        Self { training, out, block_share: (MOST_ROWS as f64 / rows as f64).min(1.0), weakest_first }
    }

    /// The cost on `val` of a short fit without one of the `kept` experts.
    fn cost_without(&self, expert: &String, settings: &Settings, kept: &[String]) -> Result<f64> {
        let mut short =
            Settings { regions: Regions::default(), adapt: None, ..without(settings, std::slice::from_ref(expert)) };
        short.train.epochs = short.train.epochs.div_ceil(3);
        short.data.train_fraction = (short.data.train_fraction * self.block_share).max(1e-4);
        // The folder is named by the expert's position, since some file systems would confuse names that differ in case.
        let place = kept.iter().position(|name| name == expert).unwrap_or(0);
        let folder = self.out.join("trials").join(format!("experts{}-without{place}", kept.len()));
        tracing::info!("a short fit without {expert}");
        let outcome = self.training.run(&short, &Set::open_all(&short)?, &TrainOptions::resuming(folder))?;
        Ok(outcome.val_bpb.unwrap_or(f64::INFINITY))
    }

    /// The one of the `kept` experts that goes next.
    pub fn choose(&mut self, estimate: &Removal, settings: &Settings, kept: &[String]) -> Result<String> {
        self.weakest_first.retain(|name| kept.contains(name));
        let mut candidates: Vec<String> =
            estimate.runner_up.iter().chain(self.weakest_first.first()).cloned().collect();
        candidates.dedup();
        candidates.retain(|name| *name != estimate.name);
        let mut chosen = estimate.name.clone();
        if candidates.is_empty() {
            return Ok(chosen);
        }
        let mut cost_to_beat = (1.0 - NOISE) * self.cost_without(&chosen, settings, kept)?;
        for candidate in candidates {
            let cost = self.cost_without(&candidate, settings, kept)?;
            if cost < cost_to_beat {
                cost_to_beat = cost;
                chosen = candidate;
            } else if cost > (1.0 + 5.0 * NOISE) * cost_to_beat {
                self.weakest_first.retain(|name| *name != candidate);
            }
        }
        Ok(chosen)
    }
}
