//! The commands that print a comparison: `compare`, and `demo`, which ends with one.

use std::path::PathBuf;

use anyhow::Result;
use mixtrain::support::{Guard, replace};
use mixtrain::{Comparison, Entry, Error, Pricing};

use crate::args::{Common, DeviceArgs, ScopeArgs};
use crate::notes::{
    comparison_cells, comparison_header, entry_notes, headline, pair_note, readings_note, unproved_note,
};
use crate::output::{Output, count, table};
use crate::{report, terminal};

/// Put models beside the recorded compressor and the baselines
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mixtrain compare runs/first runs/second --split val --html report.html")]
pub struct Compare {
    /// Run folders, model files or captures; each later one is paired with the first
    #[arg(value_name = "MODEL")]
    models: Vec<PathBuf>,
    #[command(flatten)]
    scope: ScopeArgs,
    /// Also write a report that needs no network or script
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    #[command(flatten)]
    pricing: Pricing,
    #[command(flatten)]
    device: DeviceArgs,
}

/// A comparison as text.
fn paragraphs(comparison: &Comparison) -> Vec<String> {
    let notes = |entry: &Entry| {
        let lines = entry_notes(comparison, entry);
        if lines.is_empty() { String::new() } else { format!("{}\n  {}", entry.name, lines.join("\n  ")) }
    };
    let differences = comparison.differences.iter().map(pair_note).collect::<Vec<_>>().join("\n");
    let rows = comparison.entries.iter().map(|entry| comparison_cells(comparison, entry));
    let unproved = unproved_note(comparison.proof).unwrap_or_default();
    let start = [headline(comparison), unproved, table(comparison_header(comparison), rows), differences];
    start.into_iter().chain(comparison.contenders().map(notes)).collect()
}

impl Compare {
    pub fn run(&self, common: &Common) -> Result<Output> {
        let mut scope = self.scope.scope();
        scope.pricing = self.pricing.clone();
        if let Some(path) = &self.html {
            let traces = scope.data.iter().chain(&scope.more).chain(&scope.seconds).chain(&scope.texts);
            Guard::new(self.models.iter().chain(traces).chain(&scope.layout)).check_output(path, &report::PAGE)?;
        }
        let comparison = mixtrain::compare(&self.models, &scope, &self.device.context(common))?;
        let mut paragraphs = paragraphs(&comparison);
        let blocks = comparison.entries[0].blocks.iter();
        paragraphs.push(readings_note(blocks.filter(|_| !comparison.is_trace).map(|block| block.recorded_covers)));
        if let Some(path) = &self.html {
            replace(path, report::page(&comparison)?)?;
            paragraphs.push(format!("Report: {}", path.display()));
        }
        Ok(Output::new(&comparison, paragraphs))
    }
}

/// Record, pack, train, evaluate and compare, with nothing to download
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mixtrain demo book.txt --out demo")]
pub struct Demo {
    /// The file to record, of which at most 512 KiB are taken [default: the middle of this program]
    file: Option<PathBuf>,
    /// The folder for the blocks, the run and the report; an earlier demo there is replaced, if it is unchanged
    #[arg(long, value_name = "DIR", default_value = "mixtrain-demo")]
    out: PathBuf,
    #[command(flatten)]
    device: DeviceArgs,
}

impl Demo {
    pub fn run(&self, common: &Common) -> Result<Output> {
        terminal::catch_interrupts()?;
        let context = self.device.context(common);
        let render = |found: &Comparison| report::page(found).map_err(Error::invalid);
        let demo = mixtrain::demo(self.file.as_deref(), &self.out, render, &context)?;
        let recorded = format!("Recorded {} bytes of {}.\n", count(demo.recorded_bytes), demo.file.display());
        let mut paragraphs = paragraphs(&demo.comparison);
        paragraphs[0].insert_str(0, &recorded);
        paragraphs.push(format!("Report: {}", demo.report));
        Ok(Output::new(&demo, paragraphs))
    }
}
