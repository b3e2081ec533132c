//! A model as files for a compressor.

use std::path::{Path, PathBuf};

use mixtrain_cpu::Cpu;
use mixtrain_data::Split;
use mixtrain_runtime::Model;
use mixtrain_runtime::file::{FORMAT, Family, Precision};
use mixtrain_runtime::header::{self, Form};
use mixtrain_runtime::spec::Mode;
use mixtrain_score::Summary;
use mixtrain_support::files::sha256;
use mixtrain_support::guard::{Guard, Kind, mentions};
use mixtrain_support::replace::replace_all;
use mixtrain_support::{At, Result, ensure};
use serde::Serialize;

use crate::context::Context;
use crate::scope::Scope;
use crate::scoring::{Runner, score_alone};
use crate::selection::{Blocks, Selection};
use crate::trained::Trained;

/// The options of [`export`]. At least one file must be named.
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
#[non_exhaustive]
pub struct ExportOptions {
    /// The safetensors file to write.
    #[cfg_attr(feature = "clap", arg(long, value_name = "FILE", required_unless_present = "c_header"))]
    pub out: Option<PathBuf>,
    /// The type of the stored weights. By default they keep theirs, which for a run is f32.
    #[cfg_attr(feature = "clap", arg(skip))]
    pub precision: Option<Precision>,
    /// Write the model as one C99 header.
    #[cfg_attr(feature = "clap", arg(long, value_name = "FILE"))]
    pub c_header: Option<PathBuf>,
    /// Put the code, the weights and one state in this C file, which the header then only declares.
    #[cfg_attr(feature = "clap", arg(long, value_name = "FILE", requires = "c_header"))]
    pub c_source: Option<PathBuf>,
    /// Name the C functions NAME_init and so on, and the macros in capitals; by default the name is mixtrain.
    #[cfg_attr(feature = "clap", arg(long, value_name = "NAME", requires = "c_header"))]
    pub c_prefix: Option<String>,
    /// Measure the rounding on this data set's val blocks; by default on the run's own.
    #[cfg_attr(feature = "clap", arg(long))]
    pub data: Option<PathBuf>,
    /// Keys and values for `model.reset_bytes`, `model.fallback`, `features.table_bits` and the keys of `adapt`.
    #[cfg_attr(feature = "clap", arg(skip))]
    pub set: Vec<(String, String)>,
}

/// The score on `val`, before and after the rounding.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Rounding {
    pub val_bpb_before: f64,
    pub val_bpb: f64,
    pub val_saved_percent_before: f64,
    pub val_saved_percent: f64,
    /// Whether the model was fitted on any of those blocks.
    pub trained_on: bool,
    /// Whether the streams have text. If not, each `bpb` is the cost of eight rows.
    pub has_text: bool,
}

/// What [`export`] wrote.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Exported {
    /// The size of the model file.
    pub bytes: usize,
    /// The type of its weights.
    pub precision: Precision,
    /// The bits of each, if they are integers.
    pub weight_bits: Option<u32>,
    /// Its SHA-256.
    pub sha256: String,
    /// Whether the model replaces the final mixer or corrects it.
    pub mode: Mode,
    /// The names of the values that it takes, in order.
    pub columns: Vec<String>,
    /// The count and size of each layer, and of each region's differences.
    pub families: Vec<Family>,
    /// What the rounding cost, if there was data to measure it on.
    pub rounding: Option<Rounding>,
}

fn measure(trained: &Trained, rounded: &Model, data: Option<PathBuf>, context: &Context) -> Result<Rounding> {
    let scope = Scope { data, split: Some(Split::Val), ..Scope::default() };
    let selection = Selection::Blocks(Blocks::open(&scope, &[trained])?);
    let runner = Runner::Engine(Box::new(Cpu::exact(context.isa)), context.cache()?);
    let score = |model: &Model| {
        score_alone(model, &selection, &runner, None, context).map(|scores| Summary::new(&scores.blocks))
    };
    let before = score(&trained.model)?;
    let after = score(rounded)?;
    Ok(Rounding {
        val_bpb_before: before.bpb,
        val_bpb: after.bpb,
        val_saved_percent_before: before.saved_percent,
        val_saved_percent: after.saved_percent,
        trained_on: !after.trained_on_blocks.is_empty(),
        has_text: selection.recording().has_text,
    })
}

/// Writes a model as one file, as C, or both. Nothing is written unless all of it can be.
///
/// `model` is a run folder, a model file, or `cmix-lex` for the built-in one.
pub fn export(model: impl AsRef<Path>, options: &ExportOptions, context: &Context) -> Result<Exported> {
    let path = model.as_ref();
    let ExportOptions { out, c_header, c_source, c_prefix, data, .. } = options;
    ensure!(out.is_some() || c_header.is_some(), "name a file to write, with `out` or `c_header`");
    let needs_header = c_source.is_some() || c_prefix.is_some();
    ensure!(c_header.is_some() || !needs_header, "`c_source` and `c_prefix` need `c_header`");
    let trained = Trained::open(path, &options.set)?;
    trained.model.spec().check_native().at(path)?;
    let model = trained.model.rounded(options.precision.unwrap_or(trained.model.precision())).at(path)?;

    let bytes = model.to_bytes();
    let prefix = c_prefix.as_deref().unwrap_or(header::PREFIX);
    let is_model = |start: &[u8]| start.get(8) == Some(&b'{') && mentions(start, &format!("\"format\":\"{FORMAT}\""));
    let mut guard = Guard::new([path]);
    let mut files = Vec::new();
    if let Some(path) = out {
        guard.check_output(path, &Kind { name: "a model file", matches: &is_model })?;
        files.push((path, bytes.clone()));
    }
    let form = if c_source.is_some() { Form::Declarations } else { Form::Whole };
    for (path, form) in [(c_header, form), (c_source, Form::Source)] {
        if let Some(path) = path {
            guard.check_output(path, &Kind { name: form.name(), matches: &|start| form.starts(start) })?;
            files.push((path, header::write(&model, form, prefix)?.into_bytes()));
        }
    }
    let rounding = match measure(&trained, &model, data.clone(), context) {
        Err(error) if data.is_none() => {
            if model.precision() != trained.model.precision() || trained.is_run() {
                tracing::warn!("the cost of the rounding is not measured: {error}");
            }
            None
        }
        measured => Some(measured?),
    };
    replace_all(&files)?;
    Ok(Exported {
        bytes: bytes.len(),
        precision: model.precision(),
        weight_bits: model.spec().weight_bits.map(|bits| bits.get()),
        sha256: sha256(&bytes),
        mode: model.spec().mode,
        columns: model.columns().into_iter().map(String::from).collect(),
        families: model.families(),
        rounding,
    })
}
