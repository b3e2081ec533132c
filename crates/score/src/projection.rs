//! What a saving would be worth on the whole corpus.

use mixtrain_data::manifest::Manifest;
use serde::Serialize;

use crate::summary::{Interval, Summary};

/// What a model costs the compressor that runs it.
#[derive(Clone, Copy, Debug)]
pub struct Price {
    /// The size of the weights.
    pub weight_bytes: usize,
    /// The size of the C header's code.
    pub code_bytes: usize,
    /// The time of predict and update.
    pub ns_per_bit: f64,
}

/// A saving less its price.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Net {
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

/// A percent saved, applied to the baseline's whole archive.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Projection {
    /// The length of the streams. Where the rows spell no text, eight of them stand for a byte.
    pub corpus_bytes: u64,
    /// Whether the compressor is one for which weights and code count as in the Hutter Prize.
    pub prize: bool,
    /// Bytes off the archive.
    pub gross_bytes: f64,
    /// Their 95% interval.
    pub gross_bytes_ci95: Interval,
    /// Missing for a capture, whose price is unknown.
    #[serde(flatten)]
    pub net: Option<Net>,
}

impl Projection {
    /// There is none when the manifest lacks the whole corpus's cost.
    pub fn new(manifest: &Manifest, summary: &Summary, price: Option<Price>) -> Option<Self> {
        let corpus_bytes = manifest.corpus_bytes;
        let archive_bytes = manifest.anchors.cmix_full_corpus_bits_per_byte? * corpus_bytes as f64 / 8.0;
        let saved = |spent: usize| {
            let bytes = |percent: f64| percent / 100.0 * archive_bytes - spent as f64;
            (bytes(summary.stream_saved_percent), summary.stream_saved_percent_ci95.map(|ends| ends.map(bytes)))
        };
        let net = price.map(|Price { weight_bytes, code_bytes, ns_per_bit }| {
            let (net_bytes, net_bytes_ci95) = saved(2 * (weight_bytes + code_bytes));
            let added_hours = ns_per_bit * 8.0 * corpus_bytes as f64 / 3.6e12;
            Net { weight_bytes, code_bytes, net_bytes, net_bytes_ci95, added_hours }
        });
        let (gross_bytes, gross_bytes_ci95) = saved(0);
        Some(Self { corpus_bytes, prize: manifest.is_in_prize(), gross_bytes, gross_bytes_ci95, net })
    }
}
