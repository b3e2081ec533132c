//! `mixtrain export`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use mixtrain_data::At;
use mixtrain_data::files::{replace, resolved, sha256};
use mixtrain_runtime::Model;
use mixtrain_runtime::header::header;
use mixtrain_runtime::precision::Precision;
use mixtrain_score::Summary;
use mixtrain_train::device::{Choice, Device};
use mixtrain_train::run;
use serde::Serialize;
use serde_json::json;

use crate::args::{BlockArgs, SplitName};
use crate::context::Context;
use crate::output::{Output, count, families, percent};
use crate::scoring::{Engine, Selection, Trained};

/// Write one model file, and a C header for a compressor
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  mixtrain export runs/first --out mixer.safetensors --precision int8 --c-header mixer.h"
)]
pub struct Args {
    /// A run folder or a model file
    run: PathBuf,
    /// The safetensors file to write
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// The type of the stored weights
    #[arg(long, default_value = "f32")]
    #[arg(value_parser = PossibleValuesParser::new(["f32", "f16", "int8"]).try_map(|name| serde_json::from_value::<Precision>(name.into())))]
    precision: Precision,
    /// Also write the model as one C99 header
    #[arg(long, value_name = "FILE")]
    c_header: Option<PathBuf>,
    /// Measure the rounding on this data set's val blocks [default: the run's own]
    #[arg(long)]
    data: Option<PathBuf>,
}

/// The score on `val`, before and after the rounding.
#[derive(Serialize)]
struct Rounding {
    val_bpb_before: f64,
    val_bpb: f64,
    val_saved_percent_before: f64,
    val_saved_percent: f64,
    /// Whether the model was fitted on any of those blocks.
    trained_on: bool,
}

impl Rounding {
    fn sentence(&self) -> String {
        let (before, after) = (self.val_saved_percent_before, self.val_saved_percent);
        let kept =
            if before > 0.0 { format!(", which keeps {:.1}% of it", 100.0 * after / before) } else { String::new() };
        let warning = if self.trained_on { " The model was trained on those blocks." } else { "" };
        format!("Rounding takes the saving on val from {} to {}{kept}.{warning}", percent(before), percent(after))
    }
}

impl Args {
    pub fn run(&self, context: &Context) -> Result<Output> {
        let trained = Trained::open(&self.run)?;
        self.check_targets()?;
        let own = &trained.model;
        let model = Model::new(own.spec(), own.weights(), self.precision, own.provenance()).at(&self.run)?;
        let rounding = match self.measure(&trained, &model, context) {
            Err(error) if self.data.is_none() => {
                tracing::warn!("the cost of the rounding is not measured: {error:#}");
                None
            }
            measured => Some(measured?),
        };
        let bytes = model.to_bytes();
        replace(&self.out, &bytes)?;
        let mut written = format!("Wrote {}: {} bytes, {}.", self.out.display(), count(bytes.len()), self.precision);
        if let Some(path) = &self.c_header {
            replace(path, header(&model))?;
            written += &format!("\nWrote {}.", path.display());
        }
        let paragraphs = [families(&model), rounding.as_ref().map(Rounding::sentence).unwrap_or_default(), written];
        let keys = json!({
            "bytes": bytes.len(),
            "precision": self.precision,
            "sha256": sha256(&bytes),
            "mode": model.spec().mode,
            "families": model.families(),
            "rounding": rounding,
        });
        Ok(Output::new(keys, paragraphs))
    }

    /// Refuses to write over the source, or one output over the other.
    fn check_targets(&self) -> Result<()> {
        let source = resolved(&self.run)?;
        let mut taken: Vec<PathBuf> = run::FILES.iter().map(|name| source.join(name)).chain([source.clone()]).collect();
        for path in [Some(&self.out), self.c_header.as_ref()].into_iter().flatten() {
            let target = resolved(path)?;
            ensure!(
                !taken.contains(&target),
                "{}: this export reads or writes it already; choose another name",
                path.display()
            );
            ensure!(!target.is_dir(), "{}: is a folder; name a file", path.display());
            taken.push(target);
        }
        Ok(())
    }

    fn measure(&self, trained: &Trained, rounded: &Model, context: &Context) -> Result<Rounding> {
        let selection =
            Selection::open(&BlockArgs { data: self.data.clone(), split: SplitName::Val }, &[trained], None)?;
        let engine = Engine::Fused(Device::open(Choice::Cpu, context.isa, 0)?, context.cache()?);
        let score = |model: &Model| -> Result<Summary> {
            let mut scores = Vec::new();
            engine.predict(model, &selection.data, &selection.blocks, |block, probabilities| {
                scores.push(trained.score(block, probabilities, selection.warmup_rows));
                Ok(())
            })?;
            Ok(Summary::new(&scores))
        };
        let (before, after) = (score(&trained.model)?, score(rounded)?);
        Ok(Rounding {
            val_bpb_before: before.bpb,
            val_bpb: after.bpb,
            val_saved_percent_before: before.saved_percent,
            val_saved_percent: after.saved_percent,
            trained_on: !after.trained_on_blocks.is_empty(),
        })
    }
}
