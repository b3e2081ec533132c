//! Coding blocks for real, and decoding them again.

use std::path::Path;

use mixtrain_data::seen::TrainingText;
use mixtrain_runtime::spec::Mode;
use mixtrain_score::replay::{self, RoundTrip};
use mixtrain_support::Result;
use mixtrain_support::progress::Progress;
use rayon::prelude::*;
use serde::Serialize;

use crate::context::Context;
use crate::scope::Scope;
use crate::selection::Blocks;
use crate::trained::Trained;

/// What [`roundtrip`] found.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RoundTrips {
    /// Whether every bit came back.
    pub identical: bool,
    /// Whether the model replaces the final mixer or corrects it.
    pub mode: Mode,
    /// `test`, `val`, `train` or `all`.
    pub split: String,
    /// The recorded compressor.
    pub baseline: String,
    /// Rows coded, warm-up included.
    pub rows: usize,
    /// Their size under the model.
    pub coded_bytes: usize,
    /// For a model that learns, their size when it does not.
    pub frozen_coded_bytes: Option<usize>,
    /// Their size under the recorded probabilities.
    pub cmix_coded_bytes: usize,
    /// The time of predict and update, with a bit's share of a reset.
    pub ns_per_bit: f64,
    /// The blocks that the model was trained on.
    pub trained_on_blocks: Vec<String>,
    /// Each block's figures.
    pub blocks: Vec<RoundTrip>,
}

/// Arithmetic-codes whole blocks with a model, decodes them with a fresh runtime, and counts real bytes.
pub fn roundtrip(model: impl AsRef<Path>, scope: &Scope, context: &Context) -> Result<RoundTrips> {
    let trained = Trained::open(model.as_ref(), &scope.set)?;
    let own = Blocks::open(scope, &[&trained])?;
    let model = &trained.model;
    let blocks = own.for_model(model, context)?;
    let progress = context.reporter();
    let rows = own.blocks.iter().map(|block| block.rows()).sum();
    let mut trips = Vec::new();
    progress.start("coding and decoding", rows as u64, "rows");
    for blocks in blocks.chunks(replay::workers(model.spec())) {
        let code = |block| replay::round_trip(model, block).inspect(|trip| progress.advance(trip.rows as u64));
        trips.extend(blocks.par_iter().map(code).collect::<Result<Vec<RoundTrip>>>()?);
    }
    let seen = own.blocks.iter().zip(TrainingText::new(model.provenance()).among(&own.blocks));
    Ok(RoundTrips {
        identical: trips.iter().all(|trip| trip.first_mismatch.is_none()),
        mode: model.spec().mode,
        split: own.split_name(),
        baseline: own.data.manifest().baseline().into(),
        rows,
        coded_bytes: trips.iter().map(|trip| trip.coded_bytes).sum(),
        frozen_coded_bytes: trips.iter().map(|trip| trip.frozen_coded_bytes).sum(),
        cmix_coded_bytes: trips.iter().map(|trip| trip.cmix_coded_bytes).sum(),
        ns_per_bit: trips.iter().map(|trip| trip.ns_per_bit * trip.rows as f64).sum::<f64>() / rows as f64,
        trained_on_blocks: seen.filter(|(_, is_seen)| *is_seen).map(|(block, _)| block.id().into()).collect(),
        blocks: trips,
    })
}
