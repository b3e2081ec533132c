//! Rows that skip the network.

use mixtrain_data::DataSet;
use mixtrain_testkit::foreign::Foreign;

use crate::site::{Site, number};

const COMPRESSOR: Foreign = Foreign { seed: 1, experts: 5, sides: 0, has_final: true, skipped: 0.2 };

fn cache_bytes(site: &Site, folder: &str) -> f64 {
    let files = std::fs::read_dir(site.path(folder)).unwrap();
    files.map(|file| file.unwrap().metadata().unwrap().len() as f64).sum()
}

#[test]
fn they_cost_training_and_the_cache_nothing_and_are_still_scored() {
    let site = Site::foreign(&COMPRESSOR);
    let all = site.json("train tiny.toml --out all --cache-dir whole");
    let some = site.json("train tiny.toml --out some --cache-dir part --set model.sure_logit=3");
    let share = number(&some["network_share"]);
    assert!((0.55..0.65).contains(&share) && all["network_share"] == 1.0, "{share}");
    assert!((number(&some["rows_trained"]) / number(&all["rows_trained"]) - share).abs() < 1e-9);
    assert!((cache_bytes(&site, "part") / cache_bytes(&site, "whole") - share).abs() < 0.03);

    let [all, some, exact] = ["all", "some", "some --runtime"].map(|run| site.json(&format!("eval {run}")));
    assert_eq!((&all["rows"], &all["cmix_bpb"]), (&some["rows"], &some["cmix_bpb"]));
    assert!((number(&some["network_share"]) - share).abs() < 0.03 && all["network_share"] == 1.0);
    assert!((number(&some["bpb"]) / number(&all["bpb"]) - 1.0).abs() < 0.01);
    assert!((number(&some["bpb"]) / number(&exact["bpb"]) - 1.0).abs() < 1e-5);
    let along = site.json("eval some --data trace.bin --layout layout.toml");
    assert!((number(&along["network_share"]) - share).abs() < 0.03);
    site.json("roundtrip some");

    // The training cost covers the sure rows too, which are the cheap ones.
    let log = crate::site::text(&site.read("some/log.jsonl"));
    let last: serde_json::Value = serde_json::from_str(log.lines().last().unwrap()).unwrap();
    assert!((number(&last["train_bpb"]) / number(&last["train_cmix_bpb"]) - 1.0).abs() < 0.03);
}

#[test]
fn a_residual_model_leaves_them_to_final_p() {
    let site = Site::foreign(&COMPRESSOR);
    site.json("train tiny.toml --out run --set model.mode=residual --set model.sure_logit=3");
    let block = DataSet::open(&site.path("data")).unwrap().open_block(3).unwrap();
    let found = mixtrain_score::replay::probabilities(&site.model("run"), &block).unwrap();
    let moved = |is_sure: bool| {
        let rows = (0..block.rows()).filter(|&row| (block.probability(row).logit().abs() > 3.0) == is_sure);
        rows.filter(|&row| found[row].rounded(Default::default()) != block.probability(row).rounded(Default::default()))
            .count()
    };
    assert!(moved(true) == 0 && moved(false) > 1000);
}

#[test]
fn their_coder_is_fitted_to_an_overconfident_reference() {
    let mut records = crate::site::records(1);
    for (at, record) in records.iter_mut().enumerate().filter(|(at, _)| at % 2 == 0) {
        *record = mixtrain_data::trace::TraceRecord::new(62_259, at % 40 != 0, [9.0; 26]);
    }
    let site = Site::of(&records);
    site.json("train tiny.toml --out run --set model.sure_logit=8.5 --set train.max_steps=0");
    let margin = site.model("run").spec().sure.unwrap().margin(9.0, 0.0);
    assert!((margin - 19f32.ln()).abs() < 0.2, "one row in 20 misses, but the margin is {margin}");
}

#[test]
fn a_threshold_that_leaves_no_row_or_is_none_is_refused() {
    let record = |at: usize| {
        let logit = [3.0, -4.0, 4.5, -3.5, 2.5][at % 5];
        let final_p = (65535.0 * mixtrain_runtime::vector::math::sigmoid(logit)) as u16;
        mixtrain_data::trace::TraceRecord::new(final_p, (logit > 0.0) != at.is_multiple_of(29), [logit; 26])
    };
    let site = Site::of(&(0..crate::site::records(1).len()).map(record).collect::<Vec<_>>());
    site.refuses("train tiny.toml --set model.sure_logit=1", &["model.sure_logit"]);
    site.refuses("train tiny.toml --set model.sure_logit=-7", &["model.sure_logit is -7"]);
}
