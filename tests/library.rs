//! The library as a program calls it.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use mixtrain::{Config, Context, Device, EvalOptions, ExportOptions, PruneOptions, Scope, SweepOptions, TrainOptions};
use mixtrain::{Inspection, PackOptions, TraceOptions};
use mixtrain_data::DataSet;
use serde_json::json;

use crate::site::{Site, prose};

fn context(site: &Site) -> Context {
    let mut context = Context::default();
    context.device = Device::Cpu;
    context.cache_dir = Some(site.path("cache"));
    context
}

#[test]
fn it_returns_what_the_commands_print_and_a_callback_can_stop_it() {
    let site = Site::trained();
    let rows = Arc::new(AtomicU64::new(0));
    let config = Config::read(site.path("tiny.toml")).unwrap();
    let mut options = TrainOptions::new(site.path("own"));
    let seen = Arc::clone(&rows);
    let impatient = context(&site).on_progress(move |progress| {
        let done = if progress.stage == "training" { progress.done } else { 0 };
        seen.store(done, Ordering::Relaxed);
        if done > 5000 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    assert!(mixtrain::train(&config, &options, &impatient).unwrap_err().to_string().contains("interrupted and saved"));
    assert!((5000..6000).contains(&rows.load(Ordering::Relaxed)));
    options.resume = true;
    let trained = mixtrain::train(&config, &options, &context(&site)).unwrap();
    assert_eq!(site.read("own/model.safetensors"), site.read("run/model.safetensors"));
    let score = mixtrain::evaluate(&trained.run, &EvalOptions::default(), &context(&site)).unwrap();
    let comparison = mixtrain::compare(&[&trained.run], &Scope::default(), &context(&site)).unwrap();
    assert!(
        site.json("eval run")["bpb"] == score.summary.bpb && comparison.entries[4].summary.bpb == score.summary.bpb
    );
}

#[test]
fn a_file_is_recorded_packed_verified_and_inspected() {
    let site = Site::empty();
    let context = context(&site);
    let plain = TraceOptions::default();
    let [trace, data] = ["text.res", "data"].map(|name| site.path(name));
    site.write("text", prose(6000));
    let recorded = mixtrain::record(site.path("text"), &trace, &context).unwrap();
    assert_eq!((recorded.bytes, recorded.rows), (6000, 48_000));

    let mut options = PackOptions::default();
    options.plan.all = true;
    options.plan.block_bytes = Some(1000);
    assert!(mixtrain::pack(&[""; 0], &data, &options, &context).is_err());
    assert_eq!(mixtrain::pack(&[&trace], &data, &options, &context).unwrap().blocks, 6);

    let verdict = mixtrain::verify(&data, &plain, &context).unwrap();
    assert!(verdict.ok && verdict.blocks == Some(6));
    assert_eq!(json!(verdict)["recorded_covers"], site.json("verify data")["recorded_covers"]);

    let inspection = mixtrain::inspect(&data, &plain, &context).unwrap();
    assert!(matches!(&inspection, Inspection::Data(info) if info.rows == 48_000 && info.has_text));
    assert_eq!(json!(inspection), site.json("inspect data"));
    let Inspection::Trace(info) = mixtrain::inspect(&trace, &plain, &context).unwrap() else { panic!("not a trace") };
    assert!((info.cmix_bpb - recorded.bpb).abs() < 1e-6);
}

#[test]
fn a_bad_value_is_an_error_and_no_panic() {
    let site = Site::trained();
    let config = Config::read(site.path("tiny.toml")).unwrap();
    let context = context(&site);
    let run = site.path("run");
    for (seeds, shard, values) in
        [(0, None, 1), (usize::MAX, None, 1), (1, Some((0, 0)), 1), (1, Some((3, 2)), 1), (1, None, 0)]
    {
        let mut options = SweepOptions::new(site.path("swept"));
        options.seeds = seeds;
        options.shard = shard;
        options.grid = vec![("train.seed".into(), vec!["1".into(); values])];
        assert!(mixtrain::sweep(&config, &options, &context).is_err());
    }
    for (warmup_bytes, period) in [(usize::MAX, "8"), (0, "0"), (0, "9223372036854775807")] {
        let mut options = EvalOptions::default();
        options.scope.warmup_bytes = Some(warmup_bytes);
        options.scope.set = vec![("model.reset_bytes".into(), period.into())];
        assert!(mixtrain::evaluate(&run, &options, &context).is_err());
    }
    assert!(mixtrain::export(&run, &ExportOptions::default(), &context).is_err());
    assert!(mixtrain::compare(&[""; 0], &Scope::default(), &context).is_err());
    assert!(mixtrain::prune(&config, &PruneOptions::new(site.path("pruned"), 0), &context).is_err());
    assert!(config.set("", "").is_err() && Config::shipped("none").is_err() && "gpu:-1".parse::<Device>().is_err());
    let data = DataSet::open(&site.path("data")).unwrap();
    let block = data.open_block(0).unwrap();
    assert!(data.open_blocks(&[0, 8]).is_err() && block.logits(usize::MAX).is_none() && block.logits(0).is_some());
}

#[test]
fn errors_can_be_matched_and_name_options_as_the_caller_knows_them() {
    let site = Site::trained();
    let mut context = Context::default();
    context.device = mixtrain::Device::Cpu;
    context.cache_dir = Some(site.path("cache"));
    let config = Config::read(site.path("tiny.toml")).unwrap();
    let taken = mixtrain::train(&config, &TrainOptions::new(site.path("run")), &context).unwrap_err();
    assert!(matches!(&taken, mixtrain::Error::File(error) if error.path() == site.path("run")));
    assert!(taken.to_string().contains("`resume`") && !taken.to_string().contains(" --"));
    site.refuses("train tiny.toml --out run", &["--resume", "--out"]);

    let mut options = EvalOptions::default();
    options.scope.warmup_bytes = Some(1 << 20);
    assert!(matches!(mixtrain::evaluate(site.path("run"), &options, &context), Err(mixtrain::Error::Invalid(_))));
    let stopping = context.on_progress(|_| std::ops::ControlFlow::Break(()));
    let stopped = mixtrain::train(&config, &TrainOptions::new(site.path("new")), &stopping);
    assert!(matches!(stopped, Err(mixtrain::Error::Interrupted(_))));
}

/// It has only to compile: a program that was written against a release names these fields, with these types.
#[test]
fn released_results_keep_their_fields_and_types() {
    macro_rules! pin {
        ($($result:ident { $($field:ident: $type:ty),* })*) => {
            $($(let _: fn(mixtrain::$result) -> $type = |result| result.$field;)*)*
        };
    }
    pin! {
        Summary { bpb: f64, cmix_bpb: f64, recorded_bpb: f64, frozen_bpb: Option<f64>, rival_bpb: Option<f64> }
        BlockScore { bpb: f64, cmix_bpb: f64, recorded_bpb: f64, frozen_bpb: Option<f64>, common_bpb: Option<f64> }
        Evaluation { data: String, split: String, baseline: String, warnings: Vec<String> }
        Evaluation { prize: bool, has_text: bool, has_every_bit: bool, engine: &'static str, device: &'static str }
        Comparison { data: String, split: String, baseline: String, warnings: Vec<String> }
        Comparison { prize: bool, has_text: bool, has_every_bit: bool, is_trace: bool }
        Training { has_text: bool }
        Outcome { engine: &'static str, device: &'static str, val_bpb: Option<f64>, val_cmix_bpb: Option<f64> }
        SetScore { val_bpb: f64, val_cmix_bpb: f64 }
        Rounding { val_bpb_before: f64, val_bpb: f64, has_text: bool }
        Pruned { has_text: bool }
        PruneStep { val_bpb: f64 }
        Ranking { has_text: bool }
        Combination { val_bpb: Option<f64> }
        SweepRun { val_bpb: Option<f64> }
        Setup { engine: &'static str }
        Benchmark { device: &'static str }
    }
    let _: fn(&mixtrain::Price) -> usize = mixtrain::Price::prize_bytes;
    let _: fn(&mixtrain::Trained) -> usize = mixtrain::Trained::parameters;
    let _: fn(&std::path::Path) -> bool = mixtrain::Trained::is_built_in;
    let _: fn(&DataSet, f64, f64) -> mixtrain::SetScore = mixtrain::SetScore::new;
    let _ = mixtrain::Summary::of_half;
    let _ = Context::reporter;
}
