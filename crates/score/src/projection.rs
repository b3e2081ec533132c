//! What a saving would be worth on the whole corpus.

use mixtrain_data::manifest::Manifest;
use mixtrain_runtime::header::CODE_BYTES;
use serde::Serialize;

use crate::summary::{Interval, Summary};

/// A percent saved, applied to the baseline's whole archive.
#[derive(Clone, Debug, Serialize)]
pub struct Projection {
    /// The length of the stream.
    pub corpus_bytes: u64,
    /// Bytes off the archive.
    pub gross_bytes: f64,
    /// Their 95% interval.
    pub gross_bytes_ci95: Interval,
    /// The size of the weights.
    pub weight_bytes: usize,
    /// The size of the C header's code.
    pub code_bytes: usize,
    /// The gross less twice the weights and code, as the Hutter Prize counts them.
    pub net_bytes: f64,
    /// Its 95% interval.
    pub net_bytes_ci95: Interval,
    /// Hours that the model adds to one pass over the corpus, at this machine's speed.
    pub added_hours: f64,
}

impl Projection {
    /// There is none when the manifest lacks the whole corpus's cost.
    pub fn new(manifest: &Manifest, summary: &Summary, weight_bytes: usize, ns_per_bit: f64) -> Option<Self> {
        let corpus_bytes = manifest.corpus_bytes;
        let archive_bytes = manifest.anchor("cmix_full_corpus_bits_per_byte")? * corpus_bytes as f64 / 8.0;
        let gross = |percent: f64| percent / 100.0 * archive_bytes;
        let net = |percent: f64| gross(percent) - 2.0 * (weight_bytes + CODE_BYTES) as f64;
        Some(Self {
            corpus_bytes,
            gross_bytes: gross(summary.saved_percent),
            gross_bytes_ci95: summary.saved_percent_ci95.map(|interval| interval.map(gross)),
            weight_bytes,
            code_bytes: CODE_BYTES,
            net_bytes: net(summary.saved_percent),
            net_bytes_ci95: summary.saved_percent_ci95.map(|interval| interval.map(net)),
            added_hours: ns_per_bit * 8.0 * corpus_bytes as f64 / 3.6e12,
        })
    }
}
