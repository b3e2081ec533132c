//! `mixtrain compare`.

use std::path::PathBuf;

use anyhow::Result;
use mixtrain_data::files::replace;
use serde_json::json;

use crate::args::{BlockArgs, DeviceArgs};
use crate::comparison::{Comparison, Contender};
use crate::context::Context;
use crate::output::{Output, merged};
use crate::report;
use crate::scoring::{Engine, Selection, Trained};

/// Put models beside the recorded compressor and the baselines
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mixtrain compare runs/first runs/second --split val --html report.html")]
pub struct Args {
    /// Run folders, model files or captures; each later one is paired with the first
    #[arg(value_name = "MODEL")]
    models: Vec<PathBuf>,
    #[command(flatten)]
    blocks: BlockArgs,
    /// Also write a report that needs no network or script
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    #[command(flatten)]
    device: DeviceArgs,
}

impl Args {
    pub fn run(&self, context: &Context) -> Result<Output> {
        let contenders: Vec<Contender> = self.models.iter().map(|path| Contender::open(path)).collect::<Result<_>>()?;
        let models: Vec<&Trained> = contenders.iter().filter_map(Contender::model).collect();
        let selection = Selection::open(&self.blocks, &models, None)?;
        let engine = Engine::Fused(context.device(&self.device)?, context.cache()?);
        let (comparison, split) = (Comparison::new(&contenders, &selection, &engine)?, self.blocks.split);
        let mut paragraphs = [vec![comparison.headline(split)], comparison.paragraphs()].concat();
        paragraphs.push(selection.recorded_note(&comparison.entries[0].blocks));
        if let Some(path) = &self.html {
            replace(path, report::page(&comparison, split)?)?;
            paragraphs.push(format!("Report: {}", path.display()));
        }
        Ok(Output::new(merged(&comparison, json!({"split": split})), paragraphs))
    }
}
