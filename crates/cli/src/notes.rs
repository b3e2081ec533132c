//! The sentences that go with a score.

use std::borrow::Borrow;

use mixtrain_data::Reading;
use mixtrain_score::Summary;
use mixtrain_score::projection::Projection;

use crate::output::{count, interval, percent, signed_count};

pub fn trained_on_note(ids: &[impl Borrow<str>]) -> Option<String> {
    (!ids.is_empty()).then(|| format!("Not a held-out score: the model was trained on {}.", ids.join(", ")))
}

/// How many recorded costs matched under each reading of the warm-up.
pub fn readings_note(readings: impl Iterator<Item = Reading> + Clone) -> String {
    let kinds = [
        (Reading::WholeBlock, "the whole block"),
        (Reading::AfterWarmup, "the rows after the warm-up"),
        (Reading::Neither, "neither reading"),
    ];
    let part = |(kind, name): (Reading, &str)| {
        let blocks = readings.clone().filter(|&reading| reading == kind).count();
        (blocks > 0).then(|| format!("{name} in {blocks} of {} blocks", readings.clone().count()))
    };
    let parts: Vec<String> = kinds.into_iter().filter_map(part).collect();
    if parts.is_empty() { String::new() } else { format!("The recorded cost matches {}.", parts.join(", and ")) }
}

/// The sentences that keep a headline honest: its weakest block, and what it is worth in bytes.
pub fn caveats(summary: &Summary, projection: Option<&Projection>) -> Vec<String> {
    let mut lines = Vec::from_iter(trained_on_note(&summary.trained_on_blocks));
    lines.push(match summary.leave_one_out_range {
        None => "One block gives no interval.".into(),
        range => format!(
            "Worst block: {} ({}). With any one block left out: {}.",
            summary.worst_block,
            percent(summary.worst_block_saved_percent),
            interval(range, percent)
        ),
    });
    let Some(projection) = projection else {
        lines.push("No projection: the manifest lacks cmix_full_corpus_bits_per_byte.".into());
        return lines;
    };
    let bytes = |bytes: f64, ends| format!("{} bytes (95%: {})", signed_count(bytes), interval(ends, signed_count));
    let gross = bytes(projection.gross_bytes, projection.gross_bytes_ci95);
    lines.push(format!("Projected over all {} bytes of the corpus, gross: {gross}.", count(projection.corpus_bytes)));
    if let Some(net) = &projection.net {
        let (weights, code) = (count(net.weight_bytes), count(net.code_bytes));
        let saved = bytes(net.net_bytes, net.net_bytes_ci95);
        lines.push(format!("Net of {weights} bytes of weights and {code} of code, counted twice: {saved}."));
        if net.net_bytes < 0.0 {
            lines.push("The net is negative: on this corpus the model costs more than it saves.".into());
        }
        lines.push(format!("The model adds about {:.2} hours to a pass over the corpus.", net.added_hours));
    }
    lines
}
