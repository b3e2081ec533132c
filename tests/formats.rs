//! What a release stored must open in every later one. The files in `golden` never change.

use crate::site::{Site, number, repository};

fn golden() -> Site {
    let site = Site::empty();
    site.tool("cp", &["-r", repository().join("tests/golden/.").to_str().unwrap(), "."]);
    site
}

#[test]
fn a_version_1_data_set_run_and_capture_open_and_agree() {
    let site = golden();
    assert_eq!(site.json("verify data-v1")["ok"], true);
    site.json("eval run-v1 --runtime --capture fresh");
    assert_eq!(site.json("fidelity capture-v1 fresh")["max_abs_diff"], 0);
    let entries = &site.json("compare run-v1 capture-v1 --html page")["entries"];
    assert!((number(&entries[4]["bpb"]) - number(&entries[5]["bpb"])).abs() < 1e-4);
}

#[test]
fn a_version_1_checkpoint_goes_on() {
    let site = golden();
    let log = site.read("run-v1/log.jsonl");
    let resumed = site.json("train run-v1/config.json --data data-v1 --out run-v1 --resume");
    let whole = site.json("train run-v1/config.json --data data-v1 --out whole");
    assert!(!resumed["seconds_to_first_step"].is_null() && resumed["rows_trained"] == whole["rows_trained"]);
    assert!((number(&resumed["val_bpb"]) - number(&whole["val_bpb"])).abs() < 2e-4);
    assert!(site.read("run-v1/log.jsonl").starts_with(&log), "the run started again");
}

#[test]
fn newer_runs_and_captures_ask_for_an_upgrade() {
    let site = golden();
    for file in ["run-v1/run.json", "capture-v1/manifest.json"] {
        site.edit_json(file, |record| record["format_version"] = 2.into());
    }
    site.refuses("eval run-v1", &["run.json", "upgrade"]);
    site.refuses("fidelity capture-v1 capture-v1", &["manifest.json", "upgrade"]);
}
