//! `mixtrain inspect`.

use std::path::PathBuf;

use anyhow::Result;
use mixtrain::{ColumnInfo, DataInfo, Inspection, Mode, ModelInfo, TraceInfo, TraceOptions};

use crate::args::Common;
use crate::output::{Output, cost_heading, count, families, length, rate, table, weight_type};

/// Where there are more columns than this, the table has the best predictions and the most clipped columns.
const COLUMNS_SHOWN: usize = 80;
/// Missing files beyond these are listed in the JSON alone.
const MISSING_SHOWN: usize = 12;

/// Say what is in a data set, a trace or a model
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mixtrain inspect blocks/manifest.json")]
pub struct Args {
    /// A data set's folder or manifest, a trace, a run folder, a model file, or the built-in cmix-lex or cmix-lex-wide
    path: PathBuf,
    #[command(flatten)]
    trace: TraceOptions,
}

impl Args {
    pub fn run(&self, common: &Common) -> Result<Output> {
        let found = mixtrain::inspect(&self.path, &self.trace, &common.context())?;
        Ok(match &found {
            Inspection::Model(info) => Output::new(&found, [model(info), families(&info.families)]),
            Inspection::Trace(info) => Output::new(&found, [trace(info)]),
            Inspection::Data(info @ DataInfo { faults, .. }) => {
                Output::new(&found, data_set(info)).failing((!faults.is_empty()).then(|| faults.join("\n  ")))
            }
        })
    }
}

fn model(info: &ModelInfo) -> String {
    let ModelInfo { mode, inputs, layers, sequence_rows, regions, column_summary, .. } = info;
    let [weights, reset, prime] = [info.parameters, info.reset_bytes, info.prime_bytes].map(count);
    let precision = weight_type(info.precision, info.weight_bits);
    let mut lines = vec![
        format!("A model in {mode} mode: {inputs} inputs, layers {layers:?}, {weights} weights in {precision}."),
        format!("It takes the columns {column_summary}."),
        format!("Its sequences have {sequence_rows} rows."),
    ];
    lines[2] += &format!(" It starts afresh every {reset} bytes, from the last {prime} bytes of text.");
    if let Some(adapt) = &info.adapt {
        lines.push(format!("It learns every {} rows, from a rate of {}.", adapt.every_rows, adapt.rate));
    }
    for (place, mixers) in [("before", &info.online_before), ("after", &info.online_after)] {
        let Some(mixers) = mixers else { continue };
        let selectors = Vec::from_iter(mixers.selectors.iter().map(|parts| parts.join(" + ").replace("text:", "")));
        lines.push(format!("It has online mixers {place} its network, selected by {selectors:?}."));
    }
    lines.extend((!regions.is_empty()).then(|| match &info.regions_by {
        Some(column) => format!("Other weights take over where {column} is one of {regions:?}."),
        None => format!("Other weights take over at the bytes {regions:?}."),
    }));
    let backup = if info.mode == Mode::Residual { "final_p" } else { "an online mixer" };
    let fallback =
        if info.fallback { format!(", and it gives way to {backup} while it is doing worse") } else { String::new() };
    lines.push(format!("Its probabilities have {} bits{fallback}.", info.probability_bits));
    lines.push(format!("Its tables take {} bytes.", count(info.table_bytes)));
    lines.push(format!("It was trained on {} blocks. Data set: {}.", info.training_blocks, info.dataset_digest));
    lines.extend(info.credit.clone());
    lines.join("\n")
}

fn trace(info @ TraceInfo { baseline, has_text, column_summary, .. }: &TraceInfo) -> String {
    let (flag, share) =
        if info.is_res_v3 { ("The override decided", info.override_rate) } else { ("It skips", info.skip_rate) };
    let [whole, costed, sampled] = [info.rows, info.costed_rows, info.sampled_rows].map(|rows| length(rows, *has_text));
    let streams =
        if info.stream_count == 1 { "stream".into() } else { format!("{} streams", count(info.stream_count)) };
    let extent = if *has_text { format!("{whole} of") } else { "the coded rows of its".into() };
    format!(
        "A trace from {baseline}: {extent} {streams}, {} rows, columns {column_summary}.\n\
         Its first {costed} cost {:#}. {flag} {:.2}% of the rows of the first {sampled}.",
        count(info.rows),
        rate(info.cmix_bpb, *has_text),
        100.0 * share
    )
}

fn data_set(info @ DataInfo { baseline, blocks, columns, missing_files, .. }: &DataInfo) -> [String; 6] {
    let mut shown: Vec<&ColumnInfo> = columns.iter().collect();
    let mut extent = "Each column alone".to_owned();
    if columns.len() > COLUMNS_SHOWN {
        let cost = |column: &ColumnInfo| column.bpb.unwrap_or(f64::MAX);
        shown.sort_by(|a, b| cost(a).total_cmp(&cost(b)));
        shown[16..].sort_by(|a, b| b.at_bound_rate.unwrap_or(0.0).total_cmp(&a.at_bound_rate.unwrap_or(0.0)));
        shown.truncate(24);
        extent =
            format!("The 16 best of {} columns, and the 8 most often at the bound (--json has all)", columns.len());
    }
    let source = if info.is_sampled { "a sample of the readable blocks" } else { "the readable blocks" };
    let cost = |cost: Option<f64>| cost.map_or("-".into(), |cost| rate(cost, info.has_text).to_string());
    let share = |rate: Option<f64>| rate.map_or("-".into(), |rate| format!("{:.4}%", 100.0 * rate));
    let splits = info.splits.iter().map(|own| {
        [own.split.to_string(), count(own.blocks), count(own.readable), cost(own.recorded_bpb), cost(own.cmix_bpb)]
    });
    let shown = shown.into_iter().map(|own| {
        let role = own.range.map_or(own.role.to_string(), |[offset, scale]| format!("side, {offset} ± {scale}"));
        [own.name.clone(), role, cost(own.bpb), share(own.clip_rate), share(own.at_bound_rate)]
    });
    let [block, context, warmup] =
        [info.block_bytes, info.ctx_bytes, info.warmup_bytes].map(|bytes| length(8 * bytes as u64, info.has_text));
    let whole = match info.stream_count {
        1 => "The whole stream has".into(),
        streams => format!("Its {} streams have", count(streams)),
    };
    let mut absent = vec![format!("Missing files: {}.", missing_files.len())];
    absent.extend(missing_files.iter().take(MISSING_SHOWN).cloned());
    absent.extend((missing_files.len() > MISSING_SHOWN).then(|| "and more, which --json lists".into()));
    let heading = cost_heading(info.has_text);
    [
        format!(
            "A data set from {baseline}: {blocks} blocks of {block}, {} rows of {} columns.\n\
             Each block has {context} of context and {warmup} of warm-up. {whole} {}.",
            count(info.rows),
            columns.len(),
            length(8 * info.corpus_bytes, info.has_text)
        ),
        table(["split", "blocks", "readable", &format!("recorded {heading}"), "on the scored rows"], splits),
        format!("{extent}. The manifest counts the clips; the other figures are from {source}."),
        table(["column", "role", &heading, "clipped", "at the bound"], shown),
        if info.cut_short { "Its pipe was cut short, so it has only the start of a recording." } else { "" }.into(),
        absent.join("\n  "),
    ]
}
