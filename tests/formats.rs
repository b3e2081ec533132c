//! What a release stored must open in every later one. The files in `golden` never change.

use serde_json::Value;

use crate::site::{Site, number, repository, text};

fn golden() -> Site {
    let site = Site::empty();
    site.tool("cp", &["-r", repository().join("tests/golden/.").to_str().unwrap(), "."]);
    site
}

#[test]
fn each_versions_data_set_run_and_capture_open_and_agree() {
    let site = golden();
    for (run, data, capture) in [
        ("run-v1", "data-v1", "capture-v1"),
        ("run-v2", "data-v2", "capture-v1-of-run-v2"),
        ("run-v3", "data-v3", "capture-v2"),
        ("run-v4", "data-v3", "capture-v2-of-run-v4"),
    ] {
        assert_eq!(site.json(&format!("verify {data}"))["ok"], true);
        site.json(&format!("eval {run} --runtime --capture fresh-{run}"));
        assert_eq!(site.json(&format!("fidelity {capture} fresh-{run}"))["max_abs_diff"], 0);
        let entries = &site.json(&format!("compare {run} {capture} --html page"))["entries"];
        assert!((number(&entries[4]["saved_percent"]) - number(&entries[5]["saved_percent"])).abs() < 1e-3);
    }
}

#[test]
fn each_versions_checkpoint_goes_on() {
    let site = golden();
    for version in ["v1", "v2"] {
        let log = format!("run-{version}/log.jsonl");
        let train = format!("train run-{version}/config.json --data data-{version}");
        let before = site.read(&log);
        let resumed = site.json(&format!("{train} --out run-{version} --resume"));
        let whole =
            site.json(&format!("{train} --out whole-{version} --set features.turned=false --set model.fallback=false"));
        assert!(!resumed["seconds_to_first_step"].is_null() && resumed["rows_trained"] == whole["rows_trained"]);
        assert!((number(&resumed["val_bpb"]) - number(&whole["val_bpb"])).abs() < 2e-4);
        // Version 2 adds a key to each line.
        let seconds = |log: &[u8]| -> Vec<f64> {
            text(log).lines().map(|line| number(&line.parse::<Value>().unwrap()["seconds"])).collect()
        };
        assert!(seconds(&site.read(&log)).starts_with(&seconds(&before)), "the run started again");
    }
}

#[test]
fn a_model_of_version_3_gives_the_probabilities_that_it_first_gave() {
    let site = golden();
    site.json("eval model-v3-regions-f16.safetensors --data data-v3 --capture fresh");
    assert_eq!(site.json("fidelity capture-v2-of-model-v3 fresh")["max_abs_diff"], 0);
}

#[test]
fn a_data_set_of_version_4_has_its_rival() {
    let site = golden();
    assert_eq!(site.json("verify data-v4")["ok"], true);
    let recorded = &site.json("compare --data data-v4 --split all")["entries"][0];
    assert!((number(&recorded["rival_bpb"]) - 4.393539).abs() < 1e-6, "{recorded}");
}

#[test]
fn a_data_set_of_version_4_has_its_online_logits() {
    let site = golden();
    assert_eq!(site.json("verify data-v4-online")["ok"], true);
    let score = site.json("eval model-v4-online.safetensors --data data-v4-online --split all");
    assert!((number(&score["bpb"]) - 6.525621896730798).abs() < 1e-9, "{score}");
}

#[test]
fn runs_of_versions_3_and_4_go_on() {
    let site = golden();
    for run in ["run-v3", "run-v4"] {
        let train = format!("train {run}/config.json --data data-v3 --device cpu --set train.max_steps=70");
        let resumed = site.json(&format!("{train} --out {run} --resume"));
        let whole = site.json(&format!("{train} --out whole-{run}"));
        assert!(resumed["steps"] == 70 && resumed["rows_trained"] == whole["rows_trained"]);
        assert!((number(&resumed["val_saved_percent"]) - number(&whole["val_saved_percent"])).abs() < 0.01);
    }
}

#[test]
fn newer_runs_captures_and_data_sets_ask_for_an_upgrade() {
    let site = golden();
    for file in ["run-v1/run.json", "capture-v1/manifest.json", "data-v1/manifest.json"] {
        site.edit_json(file, |record| record["format_version"] = 99.into());
    }
    site.refuses("eval run-v1", &["run.json", "upgrade"]);
    site.refuses("verify data-v1", &["manifest.json", "upgrade"]);
    site.refuses("fidelity capture-v1 capture-v1", &["manifest.json", "upgrade"]);
}
