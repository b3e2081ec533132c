//! `mixtrain inspect`.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use mixtrain::Trained;
use mixtrain_data::cost::{BitRate, Cost};
use mixtrain_data::trace::Trace;
use mixtrain_data::{Block, DataSet, Split, check_size};
use mixtrain_runtime::spec::{Column, Role, Spec};
use mixtrain_score::baseline::column_costs;
use mixtrain_support::At;
use mixtrain_train::config::Body;
use mixtrain_train::run;
use rayon::prelude::*;
use serde_json::json;

use crate::args::{Common, TraceArgs};
use crate::output::{Output, cost_heading, count, families, length, table, weight_type};

/// Without a `.bytes` file, a trace's cost comes from this many rows at its start: 470 MB of records.
const TRACE_SAMPLE_ROWS: u64 = 8 << 20;
/// The columns' figures come from a sample of about so many values, where the blocks have more.
const SAMPLE_VALUES: usize = 1 << 28;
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
    trace: TraceArgs,
}

impl Args {
    pub fn run(&self, common: &Common) -> Result<Output> {
        let path = &self.path;
        if !self.trace.is_given() && is_model(path)? {
            model(path)
        } else if path.is_dir() || (!self.trace.is_given() && !DataSet::is_trace(path)) {
            data_set(path)
        } else {
            trace(&Trace::open_all(&self.trace.files(vec![path.clone()]))?, common)
        }
    }
}

/// Whether `path` names a trained model.
pub fn is_model(path: &Path) -> Result<bool> {
    Ok(run::is_run(path) || Trained::is_built_in(path) || (path.is_file() && is_safetensors(path)?))
}

/// Such a file starts with the length of its JSON header, and then that header.
fn is_safetensors(path: &Path) -> Result<bool> {
    let mut start = Vec::new();
    File::open(path).and_then(|file| file.take(10).read_to_end(&mut start)).at(path)?;
    Ok(start.ends_with(b"\0\0\0\0{\"") || path.extension().is_some_and(|extension| extension == "safetensors"))
}

fn model(path: &Path) -> Result<Output> {
    let trained = Trained::open(path, &[])?;
    let model = &trained.model;
    let provenance = trained.model.provenance();
    let spec @ Spec { mode, sequence_rows, reset_bytes, prime_bytes, adapt, selector, .. } = model.spec();
    let regions = selector.regions();
    let inputs = spec.shape().inputs();
    let blocks = provenance.trained_on.len();
    let precision = model.precision();
    let weight_bits = spec.weight_bits.map(|bits| bits.get());
    let layers = Vec::from_iter(spec.layers.iter().map(ToString::to_string));
    let (body, width) = Body::of(&spec.layers).unzip();
    let mut lines = vec![
        format!(
            "A model in {mode} mode: {inputs} inputs, layers {layers:?}, {} weights in {}.",
            count(trained.parameters()),
            weight_type(precision, weight_bits)
        ),
        format!("It takes the columns {}.", spec.columns.summary()),
        format!(
            "Its sequences have {sequence_rows} rows. It starts afresh every {} bytes, from the last {} bytes of text.",
            count(*reset_bytes),
            count(*prime_bytes)
        ),
    ];
    lines.extend(
        adapt.as_ref().map(|own| format!("It learns every {} rows, from a rate of {}.", own.every_rows, own.rate)),
    );
    lines.extend((!regions.is_empty()).then(|| match selector.column_name() {
        Some(column) => format!("Other weights take over where {column} is one of {regions:?}."),
        None => format!("Other weights take over at the bytes {regions:?}."),
    }));
    let fallback = if spec.fallback { ", and it gives way to final_p while it is doing worse" } else { "" };
    lines.push(format!("Its probabilities have {} bits{fallback}.", spec.probability_bits.get()));
    lines.push(format!("Its tables take {} bytes.", count(64 * spec.features.slots())));
    lines.push(format!("It was trained on {blocks} blocks. Data set: {}.", provenance.dataset_digest));
    lines.extend(provenance.credit.clone());
    let keys = json!({
        "kind": "model",
        "mode": mode,
        "body": body,
        "width": width,
        "layers": layers,
        "sequence_rows": sequence_rows,
        "columns": model.columns(),
        "adapt": adapt,
        "regions": regions,
        "regions_by": selector.column_name(),
        "probability_bits": spec.probability_bits,
        "fallback": spec.fallback,
        "table_bits": spec.features.table_bits,
        "needs_text": spec.features.needs_text(),
        "credit": provenance.credit,
        "inputs": inputs,
        "parameters": trained.parameters(),
        "precision": precision,
        "weight_bits": weight_bits,
        "slots": model.slots(),
        "reset_bytes": reset_bytes,
        "prime_bytes": prime_bytes,
        "families": model.families(),
        "model_digest": model.digest(),
        "dataset_digest": provenance.dataset_digest,
        "config": provenance.config,
    });
    Ok(Output::new(keys, [lines.join("\n"), families(&model.families())]))
}

fn trace(trace: &Trace, common: &Common) -> Result<Output> {
    let mut bits = 0.0;
    let [mut sampled, mut overrides, mut skipped] = [0; 3];
    for stream in &trace.streams {
        stream.read(&trace.layout, 0..TRACE_SAMPLE_ROWS - sampled, false, |rows| {
            bits += rows.bits();
            sampled += rows.labels.len() as u64;
            overrides += rows.overrides;
            skipped += rows.skipped.iter().filter(|&&flag| flag != 0).count() as u64;
            Ok(())
        })?;
    }
    let mut costed = sampled;
    if trace.streams.iter().all(|stream| stream.byte_costs.is_some()) {
        costed = trace.rows();
        bits = trace.total_bits(&common.context().reporter())?;
    }
    let cost = BitRate { per_row: bits / costed as f64, kind: trace.kind };
    let [override_rate, skip_rate] = [overrides, skipped].map(|rows| rows as f64 / sampled as f64);
    let (flag, rate) =
        if trace.layout.is_res_v3() { ("The override decided", override_rate) } else { ("It skips", skip_rate) };
    let size = |rows: u64| length(rows, trace.kind);
    let streams =
        if trace.streams.len() == 1 { "stream".into() } else { format!("{} streams", count(trace.streams.len())) };
    let extent = if trace.kind.is_text() {
        format!("{} of {streams}", size(trace.rows()))
    } else {
        format!("the coded rows of its {streams}")
    };
    let text = format!(
        "A trace from {}: {extent}, {} rows, columns {}.\n\
         Its first {} cost {cost:#}. {flag} {:.2}% of the rows of the first {}.",
        trace.baseline(),
        count(trace.rows()),
        trace.columns().summary(),
        size(costed),
        100.0 * rate,
        size(sampled)
    );
    let keys = json!({
        "kind": "trace",
        "baseline": trace.baseline(),
        "has_text": trace.kind.is_text(),
        "stream_count": trace.streams.len(),
        "bytes": trace.kind.is_text().then(|| trace.bytes()),
        "rows": trace.rows(),
        "slots": trace.columns().slots(),
        "columns": trace.columns().names(),
        "skip_rate": skip_rate,
        "warnings": trace.warnings,
        "cmix_bpb": cost,
        "costed_bytes": trace.kind.is_text().then_some(costed / 8),
        "override_rate": override_rate,
    });
    Ok(Output::new(keys, [text]))
}

/// The blocks that open, the files that are not there, and what is wrong with the other blocks.
fn survey(data: &DataSet) -> (Vec<Block>, Vec<String>, Vec<String>) {
    let look = |index: usize| {
        let files =
            data.manifest().file_sizes(index).into_iter().map(|(name, size)| (data.folder(index).join(name), size));
        let (present, absent): (Vec<_>, Vec<_>) = files.partition(|(path, _)| path.exists());
        let opened = if absent.is_empty() {
            data.open_block(index).map(Some)
        } else {
            present.iter().try_for_each(|(path, size)| check_size(path, *size)).map(|()| None)
        };
        (opened, absent)
    };
    let mut blocks = Vec::new();
    let mut missing = Vec::new();
    let mut faults = Vec::new();
    for (opened, absent) in (0..data.manifest().blocks.len()).into_par_iter().map(look).collect::<Vec<_>>() {
        missing.extend(
            absent.iter().map(|(path, _)| path.strip_prefix(data.root()).unwrap_or(path).display().to_string()),
        );
        match opened {
            Ok(block) => blocks.extend(block),
            Err(fault) => faults.push(fault.to_string()),
        }
    }
    (blocks, missing, faults)
}

fn data_set(path: &Path) -> Result<Output> {
    let data = DataSet::open(path)?;
    let manifest = data.manifest();
    let (blocks, missing, faults) = survey(&data);
    let splits = Split::ALL.map(|split| {
        let indices = data.indices(split);
        let recorded = |&index: &usize| {
            let rows = manifest.rows(index);
            Cost { bits: manifest.blocks[index].cmix_bits_per_byte * rows as f64 / 8.0, rows }
        };
        let readable: Vec<&Block> = blocks.iter().filter(|block| block.entry().split == split).collect();
        let scored: Vec<Cost> = readable.par_iter().map(|block| block.recorded_cost(block.warmup_rows())).collect();
        let scored = Some(scored).filter(|_| readable.len() == indices.len()).unwrap_or_default();
        let mean = |cost: Cost| (cost.rows > 0).then(|| cost.rate(manifest.kind()));
        (split, indices.len(), readable.len(), mean(indices.iter().map(recorded).sum()), mean(scored.into_iter().sum()))
    });
    let rows: usize = (0..manifest.blocks.len()).map(|index| manifest.rows(index)).sum();
    let stride = (blocks.iter().map(Block::rows).sum::<usize>() * manifest.columns().len()).div_ceil(SAMPLE_VALUES);
    let costs = column_costs(&blocks, 0, stride.max(1));
    let figures = |at: usize| {
        let clipped = manifest.int8_clip_counts_per_col.as_ref().and_then(|counts| counts.get(at));
        let at_bound = costs.get(at).map(|cost| cost.at_bound_rate);
        (
            &manifest.columns()[at],
            costs.get(at).and_then(|cost| cost.bpb),
            clipped.map(|&clipped| clipped as f64 / rows as f64),
            at_bound,
        )
    };
    let columns: Vec<_> = (0..manifest.columns().len()).map(figures).collect();

    let mut shown: Vec<_> = columns.iter().collect();
    let mut extent = "Each column alone".to_owned();
    if columns.len() > COLUMNS_SHOWN {
        shown.sort_by(|a, b| {
            a.1.map_or(f64::MAX, |cost| cost.per_row).total_cmp(&b.1.map_or(f64::MAX, |cost| cost.per_row))
        });
        shown[16..].sort_by(|a, b| b.3.unwrap_or(0.0).total_cmp(&a.3.unwrap_or(0.0)));
        shown.truncate(24);
        extent =
            format!("The 16 best of {} columns, and the 8 most often at the bound (--json has all)", columns.len());
    }
    let source = if stride > 1 { "a sample of the readable blocks" } else { "the readable blocks" };

    let cost = |cost: Option<BitRate>| cost.map_or("-".into(), |cost| cost.to_string());
    let size = |bytes: u64| length(8 * bytes, manifest.kind());
    let whole = match manifest.streams.len() {
        1 => "The whole stream has".into(),
        streams => format!("Its {} streams have", count(streams)),
    };
    let share = |rate: Option<f64>| rate.map_or("-".into(), |rate| format!("{:.4}%", 100.0 * rate));
    let role = |column: &Column| match column.role {
        Role::Side => format!("side, {} ± {}", column.offset, column.scale),
        role => role.to_string(),
    };
    let mut absent = vec![format!("Missing files: {}.", missing.len())];
    absent.extend(missing.iter().take(MISSING_SHOWN).cloned());
    absent.extend((missing.len() > MISSING_SHOWN).then(|| "and more, which --json lists".into()));
    let paragraphs = [
        format!(
            "A data set from {}: {} blocks of {}, {} rows of {} columns.\n\
             Each block has {} of context and {} of warm-up. {whole} {}.",
            manifest.baseline(),
            manifest.blocks.len(),
            size(manifest.block_bytes as u64),
            count(rows),
            columns.len(),
            size(manifest.ctx_bytes as u64),
            size(manifest.warmup_bytes as u64),
            size(manifest.corpus_bytes)
        ),
        table(
            [
                "split",
                "blocks",
                "readable",
                &format!("recorded {}", cost_heading(manifest.kind())),
                "on the scored rows",
            ],
            splits.map(|(split, all, readable, recorded, scored)| {
                [split.to_string(), count(all), count(readable), cost(recorded), cost(scored)]
            }),
        ),
        format!("{extent}. The manifest counts the clips; the other figures are from {source}."),
        table(
            ["column", "role", &cost_heading(manifest.kind()), "clipped", "at the bound"],
            shown.into_iter().map(|&(column, own, clipped, at_bound)| {
                [column.name.clone(), role(column), cost(own), share(clipped), share(at_bound)]
            }),
        ),
        if manifest.cut_short {
            "Its pipe was cut short, so it has only the start of a recording.".into()
        } else {
            String::new()
        },
        absent.join("\n  "),
    ];
    let splits = splits.map(|(split, all, readable, recorded, scored)| json!({"split": split, "blocks": all, "readable": readable, "recorded_bpb": recorded, "cmix_bpb": scored}));
    let columns = columns.iter().map(|(column, own, clipped, at_bound)| json!({"name": column.name, "role": column.role, "slot": column.slot, "bpb": own, "clip_rate": clipped, "at_bound_rate": at_bound}));
    let keys = json!({
        "kind": "data",
        "baseline": manifest.baseline(),
        "dataset_digest": data.digest(),
        "has_text": manifest.kind().is_text(),
        "stream_count": manifest.streams.len(),
        "probability_bits": manifest.probability_bits,
        "corpus_bytes": manifest.corpus_bytes,
        "blocks": manifest.blocks.len(),
        "block_bytes": manifest.block_bytes,
        "rows": rows,
        "splits": splits,
        "columns": columns.collect::<Vec<_>>(),
        "cut_short": manifest.cut_short,
        "missing_files": missing,
        "faults": faults,
    });
    Ok(Output::new(keys, paragraphs).failing((!faults.is_empty()).then(|| faults.join("\n  "))))
}
