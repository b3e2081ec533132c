//! What is in a model, a trace or a data set. The results' fields have the names of the JSON keys.
#![allow(missing_docs)]

use std::path::Path;

use mixtrain_data::cost::Cost;
use mixtrain_data::trace::Trace;
use mixtrain_data::{Block, DataSet, Split, check_size};
use mixtrain_runtime::file::{Family, Precision};
use mixtrain_runtime::spec::{Adapt, Body, Mixers, Mode, Role};
use mixtrain_score::baseline::column_costs;
use mixtrain_support::Result;
use rayon::prelude::*;
use serde::Serialize;

use crate::context::Context;
use crate::recordings::TraceOptions;
use crate::trained::{Trained, is_model};

/// Without a `.bytes` file, a trace's cost comes from this many rows at its start: 470 MB of records.
const TRACE_SAMPLE_ROWS: u64 = 8 << 20;
/// The columns' figures come from a sample of about so many values, where the blocks have more.
const SAMPLE_VALUES: usize = 1 << 28;

/// What [`inspect`] found.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Inspection {
    /// A run folder, a model file or a built-in model.
    Model(Box<ModelInfo>),
    /// A trace.
    Trace(TraceInfo),
    /// A block data set.
    Data(DataInfo),
}

/// A model. Most fields have the names of config keys.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ModelInfo {
    pub mode: Mode,
    pub body: Option<Body>,
    pub width: Option<usize>,
    pub layers: Vec<String>,
    pub sequence_rows: usize,
    pub columns: Vec<String>,
    pub adapt: Option<Adapt>,
    pub online_before: Option<Mixers>,
    pub online_after: Option<Mixers>,
    pub regions: Vec<u64>,
    pub regions_by: Option<String>,
    pub probability_bits: u32,
    pub fallback: bool,
    pub table_bits: u32,
    pub needs_text: bool,
    pub credit: Option<String>,
    pub inputs: usize,
    pub parameters: usize,
    pub precision: Precision,
    pub weight_bits: Option<u32>,
    pub slots: Vec<u8>,
    pub reset_bytes: usize,
    pub prime_bytes: usize,
    pub families: Vec<Family>,
    pub model_digest: String,
    pub dataset_digest: String,
    pub config: serde_json::Value,
    #[serde(skip)]
    pub column_summary: String,
    /// The memory that its contexts' statistics and its online mixers' weights take.
    pub table_bytes: usize,
    #[serde(skip)]
    pub training_blocks: usize,
}

/// A trace. Its cost is that of the first `costed_rows`, and its rates are shares of the first `sampled_rows`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TraceInfo {
    pub baseline: String,
    pub has_text: bool,
    pub stream_count: usize,
    pub bytes: Option<u64>,
    pub rows: u64,
    pub slots: Vec<u8>,
    pub columns: Vec<String>,
    pub skip_rate: f64,
    pub warnings: Vec<String>,
    pub cmix_bpb: f64,
    pub costed_bytes: Option<u64>,
    pub override_rate: f64,
    #[serde(skip)]
    pub column_summary: String,
    #[serde(skip)]
    pub costed_rows: u64,
    #[serde(skip)]
    pub sampled_rows: u64,
    #[serde(skip)]
    pub is_res_v3: bool,
}

/// A data set. `faults` says what is wrong with the blocks that are there but do not open.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DataInfo {
    pub baseline: String,
    pub dataset_digest: String,
    pub has_text: bool,
    pub stream_count: usize,
    pub probability_bits: u32,
    pub corpus_bytes: u64,
    pub blocks: usize,
    pub block_bytes: usize,
    pub rows: usize,
    pub splits: [SplitInfo; 3],
    pub columns: Vec<ColumnInfo>,
    pub cut_short: bool,
    pub missing_files: Vec<String>,
    pub faults: Vec<String>,
    #[serde(skip)]
    pub ctx_bytes: usize,
    #[serde(skip)]
    pub warmup_bytes: usize,
    /// Whether the columns' figures are from a sample of the rows.
    #[serde(skip)]
    pub is_sampled: bool,
}

/// A split. `recorded_bpb` is the manifest's cost; `cmix_bpb` is that of the scored rows, if every block is readable.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SplitInfo {
    pub split: Split,
    pub blocks: usize,
    pub readable: usize,
    pub recorded_bpb: Option<f64>,
    pub cmix_bpb: Option<f64>,
}

/// A column: its cost alone, and the shares of its values that were clipped and that sit at the int8 bound.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ColumnInfo {
    pub name: String,
    pub role: Role,
    pub slot: Option<u8>,
    pub bpb: Option<f64>,
    pub clip_rate: Option<f64>,
    pub at_bound_rate: Option<f64>,
    /// The offset and the scale of a side column.
    #[serde(skip)]
    pub range: Option<[f32; 2]>,
}

/// Says what is in a data set, a trace or a model. `options` are for a trace.
pub fn inspect(path: impl AsRef<Path>, options: &TraceOptions, context: &Context) -> Result<Inspection> {
    let path = path.as_ref();
    Ok(if options.is_empty() && is_model(path)? {
        Inspection::Model(model(&Trained::open(path, &[])?).into())
    } else if path.is_dir() || (options.is_empty() && !DataSet::is_trace(path)) {
        Inspection::Data(data_set(&DataSet::open(path)?))
    } else {
        Inspection::Trace(trace(&Trace::open_all(&options.files([path]))?, context)?)
    })
}

fn model(trained @ Trained { model, .. }: &Trained) -> ModelInfo {
    let spec = model.spec();
    let provenance = model.provenance().clone();
    let (body, width) = Body::of(&spec.layers).unzip();
    ModelInfo {
        mode: spec.mode,
        body,
        width,
        layers: spec.layers.iter().map(ToString::to_string).collect(),
        sequence_rows: spec.sequence_rows,
        columns: model.columns().into_iter().map(String::from).collect(),
        adapt: spec.adapt.clone(),
        online_before: spec.online.before.clone(),
        online_after: spec.online.after.clone(),
        regions: spec.selector.regions().to_vec(),
        regions_by: spec.selector.column_name().map(String::from),
        probability_bits: spec.probability_bits.get(),
        fallback: spec.fallback,
        table_bits: spec.features.table_bits,
        needs_text: spec.needs_text(),
        credit: provenance.credit,
        inputs: spec.shape().inputs(),
        parameters: trained.parameters(),
        precision: model.precision(),
        weight_bits: spec.weight_bits.map(|bits| bits.get()),
        slots: model.slots().to_vec(),
        reset_bytes: spec.reset_bytes,
        prime_bytes: spec.prime_bytes,
        families: model.families(),
        model_digest: model.digest(),
        dataset_digest: provenance.dataset_digest,
        config: provenance.config,
        column_summary: spec.columns.summary(),
        table_bytes: spec.table_bytes(),
        training_blocks: provenance.trained_on.len(),
    }
}

fn trace(trace: &Trace, context: &Context) -> Result<TraceInfo> {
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
        bits = trace.total_bits(&context.reporter())?;
    }
    Ok(TraceInfo {
        baseline: trace.baseline().into(),
        has_text: trace.kind.is_text(),
        stream_count: trace.streams.len(),
        bytes: trace.kind.is_text().then(|| trace.bytes()),
        rows: trace.rows(),
        slots: trace.columns().slots(),
        columns: trace.columns().iter().map(|column| column.name.clone()).collect(),
        skip_rate: skipped as f64 / sampled as f64,
        warnings: trace.warnings.clone(),
        cmix_bpb: 8.0 * bits / costed as f64,
        costed_bytes: trace.kind.is_text().then_some(costed / 8),
        override_rate: overrides as f64 / sampled as f64,
        column_summary: trace.columns().summary(),
        costed_rows: costed,
        sampled_rows: sampled,
        is_res_v3: trace.layout.is_res_v3(),
    })
}

/// The blocks that open, the files that are not there, and what is wrong with the other blocks.
fn survey(data: &DataSet) -> (Vec<Block>, Vec<String>, Vec<String>) {
    let look = |index: usize| {
        let folder = data.folder(index);
        let files = data.manifest().file_sizes(index).into_iter().map(|(name, size)| (folder.join(name), size));
        let (present, absent): (Vec<_>, Vec<_>) = files.partition(|(path, _)| path.exists());
        let opened = match absent.is_empty() {
            true => data.open_block(index).map(Some),
            false => present.iter().try_for_each(|(path, size)| check_size(path, *size)).map(|()| None),
        };
        (opened, absent)
    };
    let (opened, absent): (Vec<_>, Vec<_>) = (0..data.manifest().blocks.len()).into_par_iter().map(look).unzip();
    let missing = absent.iter().flatten().map(|(path, _)| path.strip_prefix(data.root()).unwrap_or(path));
    let missing = missing.map(|path| path.display().to_string()).collect();
    let faults = opened.iter().filter_map(|opened| opened.as_ref().err().map(ToString::to_string)).collect();
    let blocks = opened.into_iter().flatten().flatten().collect();
    (blocks, missing, faults)
}

fn data_set(data: &DataSet) -> DataInfo {
    let manifest = data.manifest();
    let (blocks, missing_files, faults) = survey(data);
    let mean = |cost: Cost| (cost.rows > 0).then(|| cost.bpb());
    let recorded = |&index: &usize| {
        let rows = manifest.rows(index);
        Cost { bits: manifest.blocks[index].cmix_bits_per_byte * rows as f64 / 8.0, rows }
    };
    let splits = Split::ALL.map(|split| {
        let indices = data.indices(split);
        let readable = blocks.par_iter().filter(|block| block.entry().split == split);
        let scored: Vec<Cost> = readable.map(|block| block.recorded_cost(block.warmup_rows())).collect();
        let recorded_bpb = mean(indices.iter().map(recorded).sum());
        let cmix_bpb = mean(scored.iter().copied().sum()).filter(|_| scored.len() == indices.len());
        SplitInfo { split, blocks: indices.len(), readable: scored.len(), recorded_bpb, cmix_bpb }
    });
    let rows: usize = (0..manifest.blocks.len()).map(|index| manifest.rows(index)).sum();
    let stride = (blocks.iter().map(Block::rows).sum::<usize>() * manifest.columns().len()).div_ceil(SAMPLE_VALUES);
    let costs = column_costs(&blocks, 0, stride.max(1));
    let clips = manifest.int8_clip_counts_per_col.as_deref().unwrap_or_default();
    let columns = manifest.columns().iter().enumerate().map(|(at, column)| ColumnInfo {
        name: column.name.clone(),
        role: column.role,
        slot: column.slot,
        bpb: costs.get(at).and_then(|cost| cost.bpb),
        clip_rate: clips.get(at).map(|&clipped| clipped as f64 / rows as f64),
        at_bound_rate: costs.get(at).map(|cost| cost.at_bound_rate),
        range: (column.role == Role::Side).then_some([column.offset, column.scale]),
    });
    DataInfo {
        baseline: manifest.baseline().into(),
        dataset_digest: data.digest(),
        has_text: manifest.kind().is_text(),
        stream_count: manifest.streams.len(),
        probability_bits: manifest.probability_bits.get(),
        corpus_bytes: manifest.corpus_bytes,
        blocks: manifest.blocks.len(),
        block_bytes: manifest.block_bytes,
        rows,
        splits,
        columns: columns.collect(),
        cut_short: manifest.cut_short,
        missing_files,
        faults,
        ctx_bytes: manifest.ctx_bytes,
        warmup_bytes: manifest.warmup_bytes,
        is_sampled: stride > 1,
    }
}
