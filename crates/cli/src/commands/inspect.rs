//! `mixtrain inspect`.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use mixtrain::Trained;
use mixtrain_data::trace::Trace;
use mixtrain_data::{Block, DataSet, Split, check_size};
use mixtrain_runtime::spec::{Column, Role, Spec};
use mixtrain_score::baseline::column_costs;
use mixtrain_support::At;
use mixtrain_train::config::Body;
use mixtrain_train::run;
use rayon::prelude::*;
use serde_json::json;

use crate::args::{Common, LayoutArg};
use crate::output::{Output, bpb, count, families, table};

/// Without a `.bytes` file, a trace's cost comes from this many bytes at its start: 470 MB of records.
const TRACE_SAMPLE_BYTES: u64 = 1 << 20;
/// Missing files beyond these are listed in the JSON alone.
const MISSING_SHOWN: usize = 12;

/// Say what is in a data set, a trace or a model
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mixtrain inspect blocks/manifest.json")]
pub struct Args {
    /// A data set's folder or manifest, a trace, a run folder, a model file, or cmix-lex for the built-in model
    path: PathBuf,
    #[command(flatten)]
    layout: LayoutArg,
}

impl Args {
    pub fn run(&self, common: &Common) -> Result<Output> {
        let (path, layout) = (&self.path, self.layout.layout.as_deref());
        if layout.is_none() && is_model(path)? {
            model(path)
        } else if path.is_dir() || (layout.is_none() && !DataSet::is_trace(path)) {
            data_set(path)
        } else {
            trace(&Trace::open(path, layout)?, common)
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
    let (model, provenance) = (&trained.model, trained.model.provenance());
    let spec @ Spec { mode, sequence_rows, reset_bytes, prime_bytes, adapt, regions, .. } = model.spec();
    let (inputs, blocks, precision) = (spec.shape().inputs(), provenance.trained_on.len(), model.precision());
    let (layers, (body, width)) =
        (Vec::from_iter(spec.layers.iter().map(ToString::to_string)), Body::of(&spec.layers).unzip());
    let mut lines = vec![
        format!(
            "A model in {mode} mode: {inputs} inputs, layers {layers:?}, {} weights in {precision}.",
            count(trained.parameters())
        ),
        format!("It takes the columns {}.", model.columns().join(", ")),
        format!(
            "Its sequences have {sequence_rows} rows. It starts afresh every {} bytes, from the last {} bytes of text.",
            count(*reset_bytes),
            count(*prime_bytes)
        ),
    ];
    lines.extend(
        adapt.as_ref().map(|own| format!("It learns every {} rows, from a rate of {}.", own.every_rows, own.rate)),
    );
    lines.extend((!regions.is_empty()).then(|| format!("Other weights take over at the bytes {regions:?}.")));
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
        "credit": provenance.credit,
        "inputs": inputs,
        "parameters": trained.parameters(),
        "precision": precision,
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
    let (mut costed, mut bits, mut overrides, mut skipped) = (trace.bytes.min(TRACE_SAMPLE_BYTES), 0.0, 0, 0);
    trace.stream(0..costed, false, |rows| {
        (bits, overrides) = (bits + rows.bits(), overrides + rows.overrides);
        skipped += rows.skipped.iter().filter(|&&flag| flag != 0).count();
        Ok(())
    })?;
    let (sampled, override_rate, mut cost) = (costed, overrides as f64 / (8 * costed) as f64, bits / costed as f64);
    if trace.byte_costs.is_some() {
        (costed, cost) = (trace.bytes, trace.bits_per_byte(&common.context().reporter())?);
    }
    let (baseline, names, skip_rate) =
        (trace.baseline(), trace.columns().names(), skipped as f64 / (8 * sampled) as f64);
    let (flag, rate) =
        if trace.layout.is_res_v3() { ("The override decided", override_rate) } else { ("It skips", skip_rate) };
    let text = format!(
        "A trace from {baseline}: {} bytes of stream, {} rows, columns {}.\n\
         Its first {} bytes cost {} bits per byte. {flag} {:.2}% of the rows of the first {}.",
        count(trace.bytes),
        count(8 * trace.bytes),
        names.join(", "),
        count(costed),
        bpb(cost),
        100.0 * rate,
        count(sampled)
    );
    let keys = json!({
        "kind": "trace",
        "baseline": baseline,
        "bytes": trace.bytes,
        "rows": 8 * trace.bytes,
        "slots": trace.columns().slots(),
        "columns": names,
        "skip_rate": skip_rate,
        "warnings": trace.warnings,
        "cmix_bpb": cost,
        "costed_bytes": costed,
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
    let (mut blocks, mut missing, mut faults) = (Vec::new(), Vec::new(), Vec::new());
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
    let (manifest, (blocks, missing, faults)) = (data.manifest(), survey(&data));
    let splits = Split::ALL.map(|split| {
        let costs: Vec<f64> =
            data.indices(split).iter().map(|&index| manifest.blocks[index].cmix_bits_per_byte).collect();
        let readable = blocks.iter().filter(|block| block.entry().split == split).count();
        (split, costs.len(), readable, (!costs.is_empty()).then(|| costs.iter().sum::<f64>() / costs.len() as f64))
    });
    let lengths =
        (0..manifest.blocks.len()).map(|index| manifest.bytes(index)).map(|bytes| 8 * (bytes.end - bytes.start));
    let (rows, costs) = (lengths.sum::<u64>(), column_costs(&blocks, 0));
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

    let cost = |cost: Option<f64>| cost.map_or("-".into(), bpb);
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
            "A data set from {}: {} blocks of {} bytes, {} rows of {} columns.\n\
             Each block has {} bytes of context and {} of warm-up. The whole stream has {} bytes.",
            manifest.baseline(),
            manifest.blocks.len(),
            count(manifest.block_bytes),
            count(rows),
            columns.len(),
            count(manifest.ctx_bytes),
            count(manifest.warmup_bytes),
            count(manifest.corpus_bytes)
        ),
        table(
            ["split", "blocks", "readable", "recorded bits/byte"],
            splits.map(|(split, all, readable, recorded)| {
                [split.to_string(), count(all), count(readable), cost(recorded)]
            }),
        ),
        "Each column alone. The manifest counts the clips; the other figures are from the readable blocks.".into(),
        table(
            ["column", "role", "bits/byte", "clipped", "at the bound"],
            columns.iter().map(|&(column, own, clipped, at_bound)| {
                [column.name.clone(), role(column), cost(own), share(clipped), share(at_bound)]
            }),
        ),
        absent.join("\n  "),
    ];
    let splits = splits.map(|(split, all, readable, recorded)| json!({"split": split, "blocks": all, "readable": readable, "recorded_bpb": recorded}));
    let columns = columns.iter().map(|(column, own, clipped, at_bound)| json!({"name": column.name, "role": column.role, "slot": column.slot, "bpb": own, "clip_rate": clipped, "at_bound_rate": at_bound}));
    let keys = json!({
        "kind": "data",
        "baseline": manifest.baseline(),
        "dataset_digest": data.digest(),
        "corpus_bytes": manifest.corpus_bytes,
        "blocks": manifest.blocks.len(),
        "block_bytes": manifest.block_bytes,
        "rows": rows,
        "splits": splits,
        "columns": columns.collect::<Vec<_>>(),
        "missing_files": missing,
        "faults": faults,
    });
    Ok(Output::new(keys, paragraphs).failing((!faults.is_empty()).then(|| faults.join("\n  "))))
}
