//! The sentences that go with a score.

use std::borrow::Borrow;

use mixtrain::support::first_few;
use mixtrain::{Comparison, Entry, Pair, Price, Projection, Proof, Reading, Rival, Summary, saved_percent};

use crate::output::{cost_heading, count, interval, percent, rate, signed_count};

/// Blocks beyond these are named in the JSON alone.
const IDS_SHOWN: usize = 48;

pub fn trained_on_note(ids: &[impl Borrow<str>]) -> Option<String> {
    (!ids.is_empty()).then(|| format!("Not a held-out score: the model was trained on {}.", first_few(ids, IDS_SHOWN)))
}

/// The line for data of a user's own layout that no twins have cleared.
pub fn unproved_note(proof: Proof) -> Option<String> {
    let note = "Unproved: a value in this layout's trace may know its own bit, and fake a saving. --compressor proves a trace.";
    (proof == Proof::Missing).then(|| note.into())
}

/// Says how many of the manifest's costs cover the whole block, and how many only the rows after the warm-up.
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

/// What the wording of [`caveats`] depends on.
pub struct Recording {
    pub is_trace: bool,
    pub has_text: bool,
    pub has_every_bit: bool,
}

/// The sentences that qualify a saving: whether it is held out, its weakest block, and what it is worth in bytes.
pub fn caveats(summary: &Summary, projection: Option<&Projection>, recording: Recording) -> Vec<String> {
    let Recording { is_trace, has_text, has_every_bit } = recording;
    let stretches = summary.trained_on_blocks.len();
    let mut lines = match is_trace && stretches > 0 {
        true => vec![format!("Not a held-out score: the model was trained on text in {stretches} of the stretches.")],
        false => Vec::from_iter(trained_on_note(&summary.trained_on_blocks)),
    };
    if let Some(frozen) = summary.frozen_bpb {
        let saved = percent(saved_percent(frozen, summary.cmix_bpb));
        lines.push(format!(
            "The model learns as it goes. Frozen, it costs {} and saves {saved}.",
            rate(frozen, has_text)
        ));
    }
    if let Some((cost, saved)) = summary.rival_bpb.zip(summary.saved_percent_against_rival) {
        let cost = rate(cost, has_text);
        let name = projection.and_then(|projection| projection.rival.as_ref()).map_or("the rival", |rival| &rival.name);
        lines.push(format!("On the same rows {name} costs {cost}, and the model saves {} of that.", percent(saved)));
    }
    if !has_every_bit {
        let note = "Some bits have no record, so their cost is unknown: the percents are not of the whole archive.";
        lines.push(note.into());
    } else if summary.skipped_rows > 0 {
        let rows = count(summary.skipped_rows);
        let saved = percent(summary.stream_saved_percent);
        lines.push(format!("The model skips {rows} more rows. Of the whole stream's cost it saves {saved}."));
    }
    if summary.saved_percent_by_quarter.iter().flatten().count() > 1 {
        let quarters = summary.saved_percent_by_quarter.map(|saved| saved.map_or("no block".into(), percent));
        let trend = if summary.is_falling { " The saving is falling, so a longer stream will gain less." } else { "" };
        lines.push(format!("By quarter of the stream: {}.{trend}", quarters.join(", ")));
    }
    match summary.leave_one_out_range {
        _ if is_trace => {}
        None => lines.push("One block gives no interval.".into()),
        range => lines.push(format!(
            "Worst block: {} ({}). With any one block left out: {}.",
            summary.worst_block,
            percent(summary.worst_block_saved_percent),
            interval(range, percent)
        )),
    }
    let Some(projection) = projection else {
        lines.push("No projection: the manifest lacks cmix_full_corpus_bits_per_byte.".into());
        return lines;
    };
    let bytes = |bytes: f64, ends| format!("{} bytes (95%: {})", signed_count(bytes), interval(ends, signed_count));
    let gross = bytes(projection.gross_bytes, projection.gross_bytes_ci95);
    let corpus = format!("{} bytes of the corpus", count(projection.corpus_bytes));
    let whole = if has_text { corpus.as_str() } else { "rows of the recording" };
    lines.push(format!("Projected over all {whole}, gross: {gross}."));
    lines.push(match &projection.rival {
        Some(Rival { name, packed_bytes }) if projection.prize => format!(
            "Those bytes are saved over {name}. The net has its {} packed bytes back, counted twice.",
            count(*packed_bytes)
        ),
        Some(Rival { name, .. }) => format!("Those bytes are saved over {name}."),
        None => "Those bytes are saved over the recorded final_p. If the compressor has a stage after that, such as its own \
                 head, they include what it saves already; record it as the layout's rival."
            .into(),
    });
    if let Some(net) = projection.net.as_ref().filter(|_| projection.prize) {
        let weights = count(net.weight_bytes);
        let code = count(net.code_bytes);
        let saved = bytes(net.net_bytes, net.net_bytes_ci95);
        lines.push(format!("Net of {weights} bytes of packed weights and {code} of code, counted twice: {saved}."));
        if net.net_bytes < 0.0 {
            lines.push("The net is negative: on this corpus the model costs more than it saves.".into());
        }
        lines.push(format!("The model adds about {:.2} hours to a pass over the corpus.", net.added_hours));
    }
    lines
}

/// What a model costs, and how that is known.
pub fn price_notes(price: Option<&Price>, network_share: Option<f64>) -> Vec<String> {
    let sure = network_share
        .filter(|&share| share < 1.0)
        .map(|share| format!("The network codes {:.1}% of the rows; the others are sure.", 100.0 * share));
    let cost = price.map(|price @ Price { compiler, .. }| {
        let source =
            compiler.as_ref().map_or("estimated; --cc measures them".into(), |cc| format!("measured with {cc}"));
        let [bytes, time] = price_cells(Some(price));
        format!("Its header packs into {bytes} bytes, and takes {time} microseconds a bit ({source}).")
    });
    sure.into_iter().chain(cost).collect()
}

/// All the sentences on one entry of a comparison.
pub fn entry_notes(comparison: &Comparison, entry: &Entry) -> Vec<String> {
    let Comparison { is_trace, has_text, has_every_bit, .. } = *comparison;
    let mut lines = caveats(&entry.summary, entry.projection.as_ref(), Recording { is_trace, has_text, has_every_bit });
    lines.extend(price_notes(entry.price.as_ref(), entry.network_share));
    lines
}

/// The headings over [`price_cells`].
pub const PRICE_HEADER: [&str; 2] = ["packed bytes", "µs/bit"];

/// The packed weights and code, and the microseconds a bit.
pub fn price_cells(price: Option<&Price>) -> [String; 2] {
    let cells =
        |price: &Price| [count(price.weight_bytes + price.code_bytes), format!("{:.2}", price.ns_per_bit / 1e3)];
    price.map(cells).unwrap_or_default()
}

/// A model's name, marked if its score is not held out.
pub fn labelled(name: &str, in_sample: bool) -> String {
    if in_sample { format!("{name} (in-sample)") } else { name.into() }
}

/// An entry's net bytes on the whole stream.
pub fn net_bytes(entry: &Entry) -> Option<f64> {
    Some(entry.projection.as_ref()?.net.as_ref()?.net_bytes)
}

/// The columns of a comparison's table.
pub fn comparison_header(comparison: &Comparison) -> Vec<String> {
    let scores = ["", "mode", "weights", &cost_heading(comparison.has_text), "saved", "95% interval"];
    let net = comparison.prize.then_some("net bytes");
    scores.into_iter().chain(PRICE_HEADER).chain(net).map(String::from).collect()
}

/// The cells under [`comparison_header`].
pub fn comparison_cells(comparison: &Comparison, entry: &Entry) -> Vec<String> {
    let Summary { bpb, saved_percent, saved_percent_ci95, .. } = entry.summary;
    let scores = [
        labelled(&entry.name, entry.in_sample),
        entry.mode.clone().unwrap_or_default(),
        entry.parameters.map(count).unwrap_or_default(),
        rate(bpb, comparison.has_text).to_string(),
        percent(saved_percent),
        interval(saved_percent_ci95, percent),
    ];
    let net = comparison.prize.then(|| net_bytes(entry).map(signed_count).unwrap_or_default());
    scores.into_iter().chain(price_cells(entry.price.as_ref())).chain(net).collect()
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
pub fn headline(Comparison { baseline, data, split, is_trace, entries, rows, .. }: &Comparison) -> String {
    let units = if *is_trace { "Stretches" } else { "Blocks" };
    let number = entries[0].blocks.len();
    let rows = count(*rows);
    format!("Data: {data}. Baseline: {baseline}. Split: {split}. {units}: {number}. Rows scored: {rows}.")
}
