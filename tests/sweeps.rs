//! `sweep`: its grid, its folders and its shards.

use std::collections::BTreeSet;
use std::process::Stdio;

use crate::site::{Site, list, number};

#[test]
fn a_sweep_ranks_on_val_and_skips_finished_runs() {
    let site = Site::new();
    let grid = "--grid train.learning_rate=1e-6,1e9,0.01 features.words=true,false";
    let first = site.json(&format!("sweep tiny.toml {grid} --seeds 1"));
    let second = site.json(&format!("sweep tiny.toml {grid} --seeds 2"));
    assert_eq!([&first["skipped"], &second["skipped"]], [0, 4]);
    let entries = list(&second["entries"]);
    let rates: Vec<_> = entries.iter().map(|entry| &entry["settings"]["train.learning_rate"]).collect();
    assert_eq!(rates, ["0.01", "0.01", "1e-6", "1e-6", "1e9", "1e9"]);
    assert!(entries[5]["val_bpb"].is_null() && entries[0]["parameters"] != entries[1]["parameters"]);
    let [a, b] = [0, 1].map(|seed| number(&entries[0]["runs"][seed]["val_saved_percent"]));
    assert!(a != b && (number(&entries[0]["spread"]) - (a - b).abs() / 2f64.sqrt()).abs() < 1e-9);
    site.refuses("sweep tiny.toml --out other --grid model.width=8,9999", &["model.width"]);
    assert!(!site.path("other").exists());
}

#[test]
fn a_value_is_one_run_however_it_is_spelt() {
    let site = Site::trained();
    let sweep = |grid: &str| site.json(&format!("sweep tiny.toml --set train.max_steps=2 --grid {grid}"));
    let first = sweep("train.learning_rate=0.01,1e-2,0.010,0.02 model.width=8,8.0 model.mode=replace,Replace");
    assert_eq!(list(&first["entries"]).len(), 2);
    let second = sweep("train.learning_rate=1e-2,2e-2,3e-2");
    assert!(list(&second["entries"]).len() == 3 && second["skipped"] == 2);
    assert_eq!(list(&site.json("sweep run --grid adapt.rate=0,0.0,1e-3,0.001")["entries"]).len(), 2);
}

#[test]
fn every_combination_has_a_folder_of_its_own() {
    let site = Site::new();
    let groups = "costs bytes orders words errors recency counts spread spans".split(' ');
    let many: String = groups.map(|group| format!("features.{group}=true ")).collect();
    let line = format!(
        "sweep tiny.toml --grid {many} train.max_steps=1 train.precondition_every=0 train.checkpoint_seconds=100 model.sequence_rows=64"
    );
    assert_eq!([site.json(&line)["skipped"].clone(), site.json(&line)["skipped"].clone()], [0, 1]);

    ["a/b", "a_b"].iter().for_each(|out| {
        drop(site.json(&format!("pack trace.res --out {out} --blocks {}", 3 + usize::from(out.contains('/')))))
    });
    let found =
        site.json("sweep tiny.toml --out both --grid data.path=a/b,a_b model.layers=[],[\"dense:4\",\"dense:3\"]");
    let folders: BTreeSet<&str> =
        list(&found["entries"]).iter().map(|entry| entry["runs"][0]["run"].as_str().unwrap()).collect();
    assert!(folders.len() == 4 && found["skipped"] == 0);
}

#[test]
fn shards_run_at_once_on_an_empty_cache_and_a_plain_sweep_ranks_them() {
    let site = Site::new();
    let line = "sweep tiny.toml --grid model.width=4,8 features.words=true,false --seeds 2";
    let start = |share: usize| {
        site.command(&format!("{line} --shard {share}/3")).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap()
    };
    for shard in [1, 2, 3].map(start) {
        let output = shard.wait_with_output().unwrap();
        assert!(output.status.success(), "{}", crate::site::text(&output.stderr));
    }
    let ranked = site.json(line);
    let alone = site.json(&format!("{line} --out alone --device cpu,cpu"));
    assert!(ranked["skipped"] == 8 && alone["skipped"] == 0);
    assert!(list(&ranked["entries"]).iter().zip(list(&alone["entries"])).all(|(a, b)| a["val_bpb"] == b["val_bpb"]));
    assert!(
        ["0/3", "4/3", "1"].iter().all(|share| site.run(&format!("{line} --shard {share}")).status.code() == Some(2))
    );
}

#[test]
fn rates_of_learning_are_ranked_without_training_again() {
    let site = Site::trained();
    let [of_model, of_config] =
        ["run", "tiny.toml"].map(|subject| site.json(&format!("sweep {subject} --grid adapt.rate=0,1e-3")));
    for (own, other) in list(&of_model["entries"]).iter().zip(list(&of_config["entries"])) {
        let score = site.json(&format!("eval run --split val --runtime --set {}", own["name"].as_str().unwrap()));
        assert!(own["val_bpb"] == score["bpb"] && other["val_bpb"] == score["bpb"]);
    }
    assert_eq!(std::fs::read_dir(site.path("runs/tiny-sweep")).unwrap().count(), 1);
    site.refuses("sweep run --grid model.width=4", &["without training again"]);
}
