//! What a saving would be worth on the whole corpus.

use mixtrain_data::layout::Rival;
use serde::Serialize;

use crate::quarters;
use crate::summary::{BlockScore, Interval, Ratio};

/// What a model costs the compressor that runs it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Price {
    /// What the C header's weights take once the program is packed.
    pub weight_bytes: usize,
    /// What the header's code takes once the program is packed.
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
    /// The gross less twice the weights and code, as the Hutter Prize counts them, and plus twice the rival's.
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
    /// The recording's rival. If there is one, the bytes here are those saved over it, and else over `final_p`.
    pub rival: Option<Rival>,
    /// Bytes off the archive.
    pub gross_bytes: f64,
    /// Their 95% interval.
    pub gross_bytes_ci95: Interval,
    /// Missing for a capture, whose price is unknown.
    #[serde(flatten)]
    pub net: Option<Net>,
}

/// The streams that a model will code, and what the recorded compressor makes of them.
#[derive(Clone, Debug)]
pub struct Archive {
    /// The length of the streams.
    pub corpus_bytes: u64,
    /// The length of the streams that were recorded.
    pub recorded_bytes: u64,
    /// The cost of `corpus_bytes` under `final_p`, in bytes.
    pub bytes: f64,
    /// Whether weights and code count as in the Hutter Prize.
    pub prize: bool,
    /// The stage that a model would replace.
    pub rival: Option<Rival>,
}

impl Archive {
    /// The bytes that a model saves on it over some other cost. The scored blocks stand for the recorded length, and
    /// their last quarter for all that lies beyond it.
    pub fn saving(&self, scores: &[BlockScore], other_bpb: impl Fn(&BlockScore) -> f64) -> (f64, Interval) {
        let mean = Ratio::of_stream(scores, &other_bpb);
        let beyond = self.corpus_bytes.saturating_sub(self.recorded_bytes) as f64 / self.corpus_bytes.max(1) as f64;
        let later = if beyond > 0.0 { &Ratio::of_stream(&quarters::last(scores), &other_bpb) } else { &mean };
        let bytes = |mean: f64, later: f64| ((1.0 - beyond) * mean + beyond * later) / 100.0 * self.bytes;
        let ends =
            mean.interval.zip(later.interval).map(|(mean, later)| [0, 1].map(|end| bytes(mean[end], later[end])));
        (bytes(mean.percent, later.percent), ends)
    }

    /// What a model with these scores and this price is worth on it.
    pub fn project(self, scores: &[BlockScore], price: Option<&Price>) -> Projection {
        let (gross_bytes, gross_bytes_ci95) = self.saving(scores, |score| score.rival_bpb.unwrap_or(score.cmix_bpb));
        let Self { corpus_bytes, prize, rival, .. } = self;
        let refund = rival.as_ref().map_or(0.0, |rival| 2.0 * rival.packed_bytes as f64);
        let net = price.map(|price| {
            let spent = price.prize_bytes() as f64 - refund;
            Net {
                weight_bytes: price.weight_bytes,
                code_bytes: price.code_bytes,
                net_bytes: gross_bytes - spent,
                net_bytes_ci95: gross_bytes_ci95.map(|ends| ends.map(|end| end - spent)),
                added_hours: price.ns_per_bit * 8.0 * corpus_bytes as f64 / 3.6e12,
            }
        });
        Projection { corpus_bytes, prize, rival, gross_bytes, gross_bytes_ci95, net }
    }
}
