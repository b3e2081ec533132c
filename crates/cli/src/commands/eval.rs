//! `mixtrain eval`.

use std::path::PathBuf;

use anyhow::Result;
use mixtrain::{
    BlockScore, EvalOptions, Evaluation, Pricing, RegionGain, StreamScore, Summary, TraceScore, saved_percent,
};

use crate::args::{Common, DeviceArgs, ScopeArgs};
use crate::notes::{Recording, caveats, price_notes, readings_note, unproved_note};
use crate::output::{Output, count, interval, kind, length, percent, rate, signed_count, table};
use crate::terminal;

/// Score a model against the recorded compressor, on blocks or on whole traces
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  mixtrain eval runs/first\n  mixtrain eval mixer.safetensors --data a.res --data b.res\n  mixtrain eval runs/first --data unseen.txt --layout mine.toml --compressor './mine {input} {output} {trace}'"
)]
pub struct Args {
    /// A run folder, a model file, or the built-in cmix-lex or cmix-lex-wide
    model: PathBuf,
    #[command(flatten)]
    scope: ScopeArgs,
    /// Leave the start of each block unscored [default: the manifest's; 0 for a trace]
    #[arg(long, value_name = "N")]
    warmup_bytes: Option<usize>,
    #[command(flatten)]
    options: EvalOptions,
    #[command(flatten)]
    pricing: Pricing,
    #[command(flatten)]
    device: DeviceArgs,
}

/// The header's cells for a score's costs. A model that learns has its frozen cost beside its own.
fn cost_names(found: &Evaluation) -> Vec<&str> {
    ["model"].into_iter().chain(found.summary.frozen_bpb.map(|_| "frozen")).chain([found.baseline.as_str()]).collect()
}

fn costs(own: &Summary, has_text: bool) -> Vec<String> {
    let costs = [own.bpb].into_iter().chain(own.frozen_bpb).chain([own.cmix_bpb]);
    costs.map(|cost| or_dash(own, rate(cost, has_text).to_string())).collect()
}

/// A figure of a score, or a dash if the score has no rows to give one.
fn or_dash(own: &Summary, text: String) -> String {
    if own.rows == 0 { "-".into() } else { text }
}

fn alone(score: &BlockScore) -> Summary {
    Summary::new(std::slice::from_ref(score))
}

fn on_blocks(found: &Evaluation) -> [String; 3] {
    let row = |name: &str, half: &str, own: &Summary| {
        let ends = own.saved_percent_ci95.map_or(String::new(), |ends| interval(Some(ends), percent));
        let recorded = rate(own.recorded_bpb, found.has_text).to_string();
        let rest = vec![or_dash(own, recorded), or_dash(own, percent(own.saved_percent)), ends];
        [vec![name.into(), half.into()], costs(own, found.has_text), rest].concat()
    };
    let blocks = found.blocks.iter().map(|score| row(&score.id, &score.half.to_string(), &alone(score)));
    let totals =
        found.halves.iter().map(|(half, own)| row("all", half, own)).chain([row("all", "both", &found.summary)]);
    let header = [vec!["block", "half"], cost_names(found), vec!["recorded", "saved", "95% interval"]].concat();
    let Evaluation { data, split, baseline, .. } = found;
    let unit = kind(found.has_text).unit();
    let [own, other] =
        [found.summary.cost_bytes, found.summary.cmix_cost_bytes].map(|bytes| count(bytes.round() as u64));
    let readings = readings_note(found.blocks.iter().map(|score| score.recorded_covers));
    [
        format!("Bits per {unit} on {} rows of the {split} split of {data}:", count(found.summary.rows)),
        table(header, blocks.chain(totals)),
        format!("These rows take {own} bytes with the model, and {other} with {baseline}.\n{readings}"),
    ]
}

/// The cost of each stretch of one stream.
fn stretches(found: &Evaluation, trace: &TraceScore) -> [String; 2] {
    let row = |name: String, own: &Summary| {
        [vec![name, count(own.rows)], costs(own, found.has_text), vec![or_dash(own, percent(own.saved_percent))]]
            .concat()
    };
    let kind = kind(found.has_text);
    let start = |own: &BlockScore| count(8 * own.byte_start / kind.unit_rows());
    let rows = trace.stretches.iter().map(|own| row(start(own), &alone(own)));
    let from = format!("from {}", kind.unit());
    let header = [vec![from.as_str(), "rows"], cost_names(found), vec!["saved"]].concat();
    [
        format!("Bits per {} along {}:", kind.unit(), found.data),
        table(header, rows.chain([row("all".into(), &found.summary)])),
    ]
}

/// The archive of each of several streams.
fn archives(found: &Evaluation, trace: &TraceScore) -> [String; 2] {
    let row = |name: &str, own: u64, frozen: Option<u64>, baseline: u64| {
        let sizes = [own].into_iter().chain(frozen).chain([baseline]).map(count);
        let saved = percent(saved_percent(own as f64, baseline as f64));
        Vec::from_iter([name.to_owned()].into_iter().chain(sizes).chain([saved]))
    };
    let of_stream = |own: &StreamScore| row(&own.name, own.coded_bytes, own.frozen_coded_bytes, own.cmix_coded_bytes);
    let all = row("all", trace.coded_bytes, trace.frozen_coded_bytes, trace.cmix_coded_bytes);
    let header = [vec!["stream"], cost_names(found), vec!["saved"]].concat();
    let kind = if found.has_every_bit { "archives" } else { "streams' recorded rows" };
    let title = format!("The bytes of {} {kind}, each from a cold start:", count(trace.streams.len()));
    [title, table(header, trace.streams.iter().map(of_stream).chain([all]))]
}

fn on_trace(found: &Evaluation, trace: &TraceScore) -> [String; 3] {
    let [title, table] = if trace.streams.len() == 1 { stretches(found, trace) } else { archives(found, trace) };
    let frozen = trace.frozen_coded_bytes.map_or(String::new(), |bytes| format!(", {} frozen", count(bytes)));
    let seen = match trace.trained_on_bytes {
        None => {
            "\nThis model does not say enough of where its blocks lie. If they are from this trace, the score is not held out."
                .into()
        }
        Some(0) => String::new(),
        Some(bytes) => format!("\nThe model was trained on {} of these bytes.", count(bytes)),
    };
    let period = length(8 * found.reset_bytes as u64, found.has_text);
    let archive = match (found.has_every_bit, trace.streams.len()) {
        (false, _) => "Coded, the recorded rows take",
        (true, 1) => "Without its header, the archive takes",
        (true, _) => "Without their headers, the archives take",
    };
    let [own, other] = [trace.coded_bytes, trace.cmix_coded_bytes].map(count);
    let baseline = &found.baseline;
    let note = format!("{archive} {own} bytes with the model{frozen}, and {other} with {baseline}.{seen}");
    [format!("It is reset every {period}. {title}"), table, note]
}

fn regions_note(RegionGain { starts, points, added_bytes, net_bytes, .. }: &RegionGain, prize: bool) -> String {
    let net =
        net_bytes.filter(|_| prize).map(|net| format!(" Net of those, counted twice: {} bytes.", signed_count(net)));
    let regions = starts.len();
    let added = count(*added_bytes);
    let net = net.unwrap_or_default();
    format!("Its {regions} regions gain {points:+.3} points over the common weights, and add {added} bytes.{net}")
}

impl Args {
    pub fn run(&self, common: &Common) -> Result<Output> {
        let mut options = self.options.clone();
        options.scope = self.scope.scope();
        options.scope.warmup_bytes = self.warmup_bytes;
        options.scope.pricing = self.pricing.clone();
        if options.compressor.compressor.is_some() {
            terminal::catch_interrupts()?;
        }
        let found = mixtrain::evaluate(&self.model, &options, &self.device.context(common))?;
        let [rows, table, note] =
            found.trace.as_ref().map_or_else(|| on_blocks(&found), |trace| on_trace(&found, trace));
        let mut notes = vec![note];
        notes.extend(unproved_note(found.proof));
        let recording =
            Recording { is_trace: found.trace.is_some(), has_text: found.has_text, has_every_bit: found.has_every_bit };
        notes.extend(caveats(&found.summary, found.projection.as_ref(), recording));
        notes.extend(price_notes(found.price.as_ref(), Some(found.network_share)));
        notes.extend(found.regions.as_ref().map(|gain| regions_note(gain, found.prize)));
        let title =
            format!("{}: {} mode, {} weights. {rows}", self.model.display(), found.mode, count(found.parameters));
        Ok(Output::new(&found, [title, table, notes.join("\n")]))
    }
}
