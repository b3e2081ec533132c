//! `mixtrain eval` on a whole trace.

use std::path::Path;

use anyhow::Result;
use mixtrain_data::trace::Trace;
use mixtrain_runtime::spec::Spec;
use mixtrain_score::replay::{self, Stretch};
use serde_json::json;

use crate::output::{Output, bpb, count, merged, percent, table};
use crate::scoring::Trained;
use crate::terminal::Terminal;

pub fn run(trained: &Trained, path: &Path, warmup_bytes: usize, carry_state: bool) -> Result<Output> {
    let (trace, spec) = (Trace::open(path)?, trained.model.spec());
    let reset_bytes = if carry_state { Spec::MAX_PERIOD } else { spec.reset_bytes };
    let (all, stretches) = replay::stream(&trained.model, &trace, reset_bytes, warmup_bytes as u64, &Terminal)?;
    let row = |name: String, own: &Stretch| {
        [name, count(own.rows), bpb(own.bpb), bpb(own.cmix_bpb), percent(own.saved_percent)]
    };
    let rows = stretches.iter().map(|own| row(count(own.byte_start), own)).chain([row("all".into(), &all)]);
    let paragraphs = [
        format!(
            "{}: {} mode, reset every {} bytes. Bits per byte along {}:",
            trained.path.display(),
            spec.mode,
            count(reset_bytes),
            path.display()
        ),
        table(["from byte", "rows", "model", trace.baseline(), "saved"], rows),
        "If the training blocks were cut from this trace, this score includes them and is not held out.".into(),
    ];
    let keys = json!({
        "mode": spec.mode,
        "split": "all",
        "device": "cpu",
        "engine": "runtime",
        "baseline": trace.baseline(),
        "parameters": trained.parameters(),
        "reset_bytes": reset_bytes,
        "stretches": stretches,
    });
    Ok(Output::new(merged(all, keys), paragraphs))
}
