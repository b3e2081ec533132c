//! The sentences that go with a score.

use std::borrow::Borrow;

use mixtrain::{Comparison, Entry, Pair, Projection, Summary};
use mixtrain_data::Reading;
use mixtrain_score::saved_percent;

use crate::output::{Per, count, interval, percent, signed_count};

/// Blocks beyond these are named in the JSON alone.
const IDS_SHOWN: usize = 48;

pub fn trained_on_note(ids: &[impl Borrow<str>]) -> Option<String> {
    let more = if ids.len() > IDS_SHOWN { format!(" and {} more", ids.len() - IDS_SHOWN) } else { String::new() };
    let shown = ids[..ids.len().min(IDS_SHOWN)].join(", ");
    (!ids.is_empty()).then(|| format!("Not a held-out score: the model was trained on {shown}{more}."))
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
pub fn caveats(summary: &Summary, projection: Option<&Projection>, is_trace: bool, per: Per) -> Vec<String> {
    let stretches = summary.trained_on_blocks.len();
    let mut lines = match is_trace && stretches > 0 {
        true => vec![format!("Not a held-out score: the model was trained on text in {stretches} of the stretches.")],
        false => Vec::from_iter(trained_on_note(&summary.trained_on_blocks)),
    };
    if let Some(frozen) = summary.frozen_bpb {
        let saved = percent(saved_percent(frozen, summary.cmix_bpb));
        lines.push(format!("The model learns as it goes. Frozen, it costs {} and saves {saved}.", per.cost(frozen)));
    }
    if summary.skipped_rows > 0 {
        let rows = count(summary.skipped_rows);
        let saved = percent(summary.stream_saved_percent);
        lines.push(format!("The model skips {rows} more rows. Of the whole stream's cost it saves {saved}."));
    }
    if is_trace {
        return lines;
    }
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
    lines.push(match per {
        Per::Byte => {
            format!("Projected over all {} bytes of the corpus, gross: {gross}.", count(projection.corpus_bytes))
        }
        Per::Row => format!("Projected over all rows of the recording, gross: {gross}."),
    });
    if let Some(net) = projection.net.as_ref().filter(|_| projection.prize) {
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

/// The columns of a comparison's table.
pub fn comparison_header(per: Per) -> [&'static str; 6] {
    ["", "mode", "weights", per.heading(), "saved", "95% interval"]
}

/// The cells under [`comparison_header`].
pub fn comparison_cells(entry: &Entry, per: Per) -> [String; 6] {
    let Summary { bpb: cost, saved_percent, saved_percent_ci95, .. } = entry.summary;
    let (mode, parameters) = (entry.mode.clone().unwrap_or_default(), entry.parameters.map(count).unwrap_or_default());
    let name = entry.column.as_ref().map_or(entry.name.clone(), |column| format!("best expert ({column})"));
    [name, mode, parameters, per.cost(cost), percent(saved_percent), interval(saved_percent_ci95, percent)]
}

pub fn pair_note(Pair { name, against, points, ci95, .. }: &Pair) -> String {
    let verdict = match ci95 {
        Some([low, high]) if *low > 0.0 || *high < 0.0 => "more than the blocks' noise",
        Some(_) => "within the blocks' noise",
        None => "one block cannot tell that from noise",
    };
    let ends = interval(*ci95, |points| format!("{points:+.3}"));
    format!("{name} saves {points:+.3} points against {against} (paired 95%: {ends}): {verdict}.")
}

/// What a comparison was scored on.
pub fn headline(Comparison { baseline, data, split, entries, rows, is_trace, .. }: &Comparison) -> String {
    let (units, number, rows) = (if *is_trace { "Stretches" } else { "Blocks" }, entries[0].blocks.len(), count(*rows));
    format!("Data: {data}. Baseline: {baseline}. Split: {split}. {units}: {number}. Rows scored: {rows}.")
}
