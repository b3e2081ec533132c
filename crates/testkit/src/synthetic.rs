//! Seeded recordings for tests, with a gain for a model to find.

use std::path::Path;

use mixtrain_data::DataSet;
use mixtrain_data::layout::SLOTS;
use mixtrain_data::pack::{Options, pack};
use mixtrain_data::trace::sidecar::Meta;
use mixtrain_data::trace::{Trace, TraceRecord};
use mixtrain_runtime::vector::math::sigmoid;
use mixtrain_runtime::{Probability, ProbabilityBits};
use mixtrain_support::Result;
use mixtrain_support::progress::Silent;
use mixtrain_support::replace::replace;
use mixtrain_train::random::Random;

/// What a 16-bit coder makes of a logit.
pub fn probability(logit: f32) -> u16 {
    Probability::of_logit(logit, ProbabilityBits::NARROW).numerator(ProbabilityBits::NARROW) as u16
}

/// Records for `bytes` bytes. Each expert sees the true logit through noise, the later ones through
/// less, and the baseline is their plain mean.
pub fn records(seed: u64, bytes: usize, experts: usize) -> Vec<TraceRecord> {
    let mut random = Random::new(seed, 0);
    let record = |_| {
        let truth = 5.0 * random.signed();
        let mut logits = [0.0; SLOTS];
        for (expert, logit) in logits[..experts].iter_mut().enumerate() {
            *logit = truth * 0.7 + random.signed() * 4.0 / (1 + expert) as f32;
        }
        logits[SLOTS - 1] = logits.iter().sum::<f32>() / experts as f32;
        TraceRecord::new(probability(logits[SLOTS - 1]), 0.5 + 0.5 * random.signed() < sigmoid(truth), logits)
    };
    (0..8 * bytes).map(record).collect()
}

/// Writes `records` as `folder/trace.res`, and packs them into `folder/data` with 64 bytes of context.
pub fn data_set(folder: &Path, records: &[TraceRecord], slots: &[u8], splits: &str) -> Result<DataSet> {
    let path = folder.join("trace.res");
    let bytes = records.len() as u64 / 8;
    replace(&path, bytemuck::cast_slice(records))?;
    Meta::write(&path, "synthetic", slots, bytes)?;
    pack_evenly(&Trace::open(&path, None)?, &folder.join("data"), splits)
}

/// Packs all of a trace but 64 bytes of context at its start.
pub fn pack_evenly(trace: &Trace, out: &Path, splits: &str) -> Result<DataSet> {
    let options = Options {
        block_bytes: Some((trace.bytes() - 64) / splits.len() as u64),
        ctx_bytes: Some(64),
        first_byte: Some(64),
        warmup_bytes: Some(8),
        splits: Some(splits.into()),
        ..Options::default()
    };
    pack(trace, out, &options, &Silent)?;
    DataSet::open(out)
}
