//! `mixtrain eval` on a block data set.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use mixtrain_data::Block;
use mixtrain_data::manifest::Half;
use mixtrain_score::capture::{CaptureWriter, Subject};
use mixtrain_score::projection::Projection;
use mixtrain_score::{BlockScore, Summary};
use serde_json::json;

use super::eval_trace;
use crate::args::{BlockArgs, DeviceArgs};
use crate::context::Context;
use crate::notes::caveats;
use crate::output::{Output, bpb, count, interval, merged, percent, table};
use crate::scoring::{Engine, Selection, Trained};
use crate::settings::is_json;

/// Score a model against the recorded compressor, on blocks or on a whole trace
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  mixtrain eval runs/first\n  mixtrain eval mixer.safetensors --data enc.res")]
pub struct Args {
    /// A run folder or a model file
    model: PathBuf,
    #[command(flatten)]
    blocks: BlockArgs,
    /// Leave the start of each block unscored [default: the manifest's; 0 for a trace]
    #[arg(long, value_name = "N")]
    warmup_bytes: Option<usize>,
    /// Store every row's 16-bit probability in this folder
    #[arg(long, value_name = "DIR")]
    capture: Option<PathBuf>,
    /// Use the bit-exact runtime, as a compressor would
    #[arg(long)]
    runtime: bool,
    /// Run the runtime through all the blocks, or the trace, without a reset
    #[arg(long)]
    carry_state: bool,
    #[command(flatten)]
    device: DeviceArgs,
}

impl Args {
    pub fn run(&self, context: &Context) -> Result<Output> {
        let trained = Trained::open(&self.model)?;
        if let Some(trace) = self.blocks.data.as_ref().filter(|path| path.is_file() && !is_json(path)) {
            ensure!(self.capture.is_none(), "--capture stores blocks; `mixtrain pack` the trace first");
            return eval_trace::run(&trained, trace, self.warmup_bytes.unwrap_or(0), self.carry_state);
        }
        let selection = Selection::open(&self.blocks, &[&trained], self.warmup_bytes)?;
        let engine = match (self.carry_state, self.runtime) {
            (true, _) => Engine::Chained,
            (_, true) => Engine::Runtime,
            _ => Engine::Fused(context.device(&self.device)?, context.cache()?),
        };
        let scores = self.score(&trained, &selection, &engine)?;
        Ok(self.describe(&trained, &selection, &engine, &scores))
    }

    /// Scores each block, from the capture where an earlier attempt stored it.
    fn score(&self, trained: &Trained, selection: &Selection, engine: &Engine) -> Result<Vec<BlockScore>> {
        let Selection { data, blocks, warmup_rows } = selection;
        let subject = Subject {
            model_digest: trained.model.digest(),
            dataset_digest: data.digest(),
            mode: Some(trained.model.spec().mode.to_string()),
            engine: Some(engine.name().into()),
            split: Some(self.blocks.split.to_string()),
        };
        let mut capture =
            self.capture.as_ref().map(|folder| CaptureWriter::new(folder, subject, blocks.len())).transpose()?;
        let mut scores = HashMap::new();
        if let Some(capture) = capture.as_ref().filter(|_| !self.carry_state) {
            for block in blocks {
                let stored = capture.stored(block, block.rows() - warmup_rows);
                scores.extend(stored.map(|stored| (block.index(), trained.score(block, &stored, *warmup_rows))));
            }
            tracing::info!("the capture already holds {} of {} blocks", scores.len(), blocks.len());
        }
        let missing: Vec<Block> = blocks.iter().filter(|block| !scores.contains_key(&block.index())).cloned().collect();
        engine.predict(&trained.model, data, &missing, |block, probabilities| {
            let score = trained.score(block, probabilities, *warmup_rows);
            if let Some(capture) = &mut capture {
                capture.store(
                    blocks.partition_point(|other| other.index() < block.index()),
                    block,
                    probabilities,
                    &score,
                )?;
            }
            scores.insert(block.index(), score);
            Ok(())
        })?;
        Ok(blocks.iter().filter_map(|block| scores.remove(&block.index())).collect())
    }

    fn describe(&self, trained: &Trained, selection: &Selection, engine: &Engine, scores: &[BlockScore]) -> Output {
        let (summary, baseline, mode, split) =
            (Summary::new(scores), selection.baseline(), trained.model.spec().mode, self.blocks.split);
        let of_half = |half: Half| Some((half.to_string(), Summary::of_half(scores, half)?));
        let halves: BTreeMap<String, Summary> = Half::ALL.into_iter().filter_map(of_half).collect();
        let price = trained.price(&selection.sample(&trained.model));
        let projection = Projection::new(selection.data.manifest(), &summary, Some(price));

        let row = |name: &str, half: String, own: &Summary| {
            let ends = own.saved_percent_ci95.map_or(String::new(), |ends| interval(Some(ends), percent));
            [
                name.into(),
                half,
                bpb(own.bpb),
                bpb(own.cmix_bpb),
                bpb(own.recorded_bpb),
                percent(own.saved_percent),
                ends,
            ]
        };
        let blocks = scores
            .iter()
            .map(|score| row(&score.id, score.half.to_string(), &Summary::new(std::slice::from_ref(score))));
        let totals =
            halves.iter().map(|(half, own)| row("all", half.clone(), own)).chain([row("all", "both".into(), &summary)]);
        let paragraphs = [
            format!(
                "{}: {mode} mode, {} weights. Bits per byte on {} rows of the {split} split:",
                self.model.display(),
                count(trained.parameters()),
                count(summary.rows)
            ),
            table(["block", "half", "model", baseline, "recorded", "saved", "95% interval"], blocks.chain(totals)),
            [vec![selection.recorded_note(scores)], caveats(&summary, projection.as_ref())].concat().join("\n"),
        ];
        let (device, adapter) = match engine {
            Engine::Fused(device, _) => (device.name(), Some(device.adapter())),
            Engine::Runtime | Engine::Chained => ("cpu", None),
        };
        let keys = json!({
            "mode": mode,
            "split": split,
            "device": device,
            "adapter": adapter,
            "engine": engine.name(),
            "baseline": baseline,
            "parameters": trained.parameters(),
            "warmup_bytes": selection.warmup_rows / 8,
        });
        let details = json!({"halves": halves, "projection": projection, "blocks": scores});
        Output::new(merged(details, merged(&summary, keys)), paragraphs)
    }
}
