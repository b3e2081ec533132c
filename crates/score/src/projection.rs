//! What a saving would be worth on the whole corpus.

use serde::Serialize;

use crate::summary::{Interval, Summary};

/// What a model costs the compressor that runs it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Price {
    /// What the C header's weights take once the program is packed.
    pub weight_bytes: usize,
    /// The same of its code.
    pub code_bytes: usize,
    /// The time of predict and update, with a bit's share of a reset.
    pub ns_per_bit: f64,
    /// The compiler that built the header for these figures. Without one, the code's size and the time are estimates.
    pub compiler: Option<String>,
}

impl Price {
    /// From what has been measured.
    pub fn new(weight_bytes: usize, code_bytes: usize, ns_per_bit: f64, compiler: Option<String>) -> Self {
        Self { weight_bytes, code_bytes, ns_per_bit, compiler }
    }

    /// The bytes that it adds to an entry for the Hutter Prize, whose compressor and archive each hold the model.
    pub fn prize_bytes(&self) -> usize {
        2 * (self.weight_bytes + self.code_bytes)
    }
}

/// A saving less its price.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Net {
    /// The packed size of the weights.
    pub weight_bytes: usize,
    /// The packed size of the C header's code.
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
    /// Applies a saving to an archive of `archive_bytes`, of a stream of `corpus_bytes`.
    pub fn new(corpus_bytes: u64, archive_bytes: f64, prize: bool, summary: &Summary, price: Option<&Price>) -> Self {
        let saved = |spent: usize| {
            let bytes = |percent: f64| percent / 100.0 * archive_bytes - spent as f64;
            (bytes(summary.stream_saved_percent), summary.stream_saved_percent_ci95.map(|ends| ends.map(bytes)))
        };
        let net = price.map(|price @ &Price { weight_bytes, code_bytes, ns_per_bit, .. }| {
            let (net_bytes, net_bytes_ci95) = saved(price.prize_bytes());
            let added_hours = ns_per_bit * 8.0 * corpus_bytes as f64 / 3.6e12;
            Net { weight_bytes, code_bytes, net_bytes, net_bytes_ci95, added_hours }
        });
        let (gross_bytes, gross_bytes_ci95) = saved(0);
        Self { corpus_bytes, prize, gross_bytes, gross_bytes_ci95, net }
    }
}
