//! What a model costs the compressor that runs it: packed bytes, and time.

mod compiled;
mod sample;

use mixtrain_runtime::Model;
use mixtrain_runtime::header::{packed_code_bytes, packed_weight_bytes};
use mixtrain_score::projection::{Archive, Price, Projection};
use mixtrain_score::{BlockScore, Summary};
use mixtrain_support::{Result, ensure};

use crate::scope::Pricing;
use crate::selection::Selection;

impl Pricing {
    /// Estimates the recorded compressor's archive of the user's stream. There is no estimate when a manifest lacks the
    /// cost of its whole corpus.
    pub(crate) fn archive(&self, selection: &Selection, scores: &[BlockScore]) -> Option<Archive> {
        let summary = Summary::new(scores);
        let (recorded_bytes, bits_per_byte, rival) = match selection {
            Selection::Blocks(blocks) => {
                let manifest = blocks.data.manifest();
                (manifest.corpus_bytes, manifest.anchors.cmix_full_corpus_bits_per_byte?, manifest.rival.clone())
            }
            Selection::Trace(trace, _) => {
                let bytes = ((summary.rows + summary.skipped_rows) as u64).div_ceil(8);
                let bits = 8.0 * summary.cmix_cost_bytes + scores.iter().map(|score| score.skipped_bits).sum::<f64>();
                (bytes, bits / bytes.max(1) as f64, trace.layout.rival.clone().map(|(rival, _)| rival))
            }
        };
        let corpus_bytes = self.stream_bytes.unwrap_or(recorded_bytes);
        let bytes = bits_per_byte * corpus_bytes as f64 / 8.0;
        Some(Archive { corpus_bytes, recorded_bytes, bytes, prize: selection.recording().prize, rival })
    }

    /// What some scores' saving is worth on that archive.
    pub(crate) fn project(&self, rows: &Selection, scores: &[BlockScore], price: Option<&Price>) -> Option<Projection> {
        Some(self.archive(rows, scores)?.project(scores, price))
    }

    /// A model's price, timed on rows from all over a selection. One with a layer that only burn can run has none.
    pub(crate) fn price(&self, model: &Model, selection: &Selection) -> Result<Option<Price>> {
        ensure!(self.stream_bytes != Some(0), "`stream_bytes` must be at least 1");
        if model.spec().check_native().is_err() {
            return Ok(None);
        }
        let rows = sample::rows(model, selection)?;
        if let Some(compiler) = &self.compiler {
            return compiled::measure(model, &rows, compiler).map(Some);
        }
        let ns_per_bit = sample::time_runtime(model, &rows)?;
        Ok(Some(Price::new(packed_weight_bytes(model), packed_code_bytes(model.spec()), ns_per_bit, None)))
    }
}
