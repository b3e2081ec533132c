//! `train`, `sweep`, configs and the feature cache.

use std::fs;

use serde_json::{Value, json};

use crate::site::{BLOCK_BYTES, CONFIG, Site, list, number, text};

#[test]
fn a_run_keeps_its_best_epoch_and_describes_itself() {
    let site = Site::new();
    // So long a run at so high a rate overfits.
    let outcome = site.json("train tiny.toml --set train.epochs=12 --set train.dropout=0 --set train.weight_decay=0");
    let log: Vec<Value> = text(&site.read("runs/tiny/log.jsonl")).lines().map(|line| line.parse().unwrap()).collect();
    let costs: Vec<f64> = log.iter().map(|entry| number(&entry["val_bpb"])).collect();
    let best = costs.iter().copied().fold(f64::MAX, f64::min);
    assert!(costs.len() == 12 && best < costs[11] && outcome["val_bpb"] == best);
    assert!((number(&site.json("eval runs/tiny --split val")["bpb"]) - best).abs() < 1e-12);
    assert_eq!([&outcome["mode"], &outcome["device"]], ["replace", "cpu"]);
    assert_eq!(outcome["rows_trained"], 12 * 4 * 8 * BLOCK_BYTES);
    assert_eq!(site.read_json("runs/tiny/run.json")["dataset_digest"], site.json("inspect data")["dataset_digest"]);
    site.json("train runs/tiny/config.json --out again");
    assert_eq!(site.read("again/model.safetensors"), site.read("runs/tiny/model.safetensors"));
}

#[test]
fn the_seed_decides_the_weights_and_the_thread_count_does_not() {
    let site = Site::new();
    for (run, flags) in [("a", "--threads 1"), ("b", "--threads 5"), ("c", "--set train.seed=1")] {
        site.json(&format!("train tiny.toml --out {run} --set train.batch_rows=2000 {flags}"));
    }
    assert!(
        site.model("a").weights() == site.model("b").weights()
            && site.model("a").weights() != site.model("c").weights()
    );
}

#[test]
fn a_flag_wins_over_set_and_set_over_the_file() {
    let site = Site::new();
    assert_eq!(site.json("train tiny.toml --out a --set train.max_steps=9 --set train.max_steps=3")["steps"], 3);
    site.json("train tiny.toml --out b --set data.path=nowhere --data data");
    site.refuses("train tiny.toml --out c --set data.path=nowhere", &["nowhere"]);
    site.write("deep/tiny.toml", CONFIG.replace("\"data\"", "\"../data\""));
    site.json("train deep/tiny.toml --out d");
    site.json("train deep/tiny.toml --out e --set data.path=data");
}

#[test]
fn files_as_people_save_them_give_the_clean_result() {
    let site = Site::trained();
    let config = CONFIG.replace("0.01", "1e-2\nclip = 1 # whole").replace("512", "5.12e2").replace('\n', "\r\n");
    site.write("saved.toml", format!("\u{feff}{config}"));
    site.edit_json("data/manifest.json", |manifest| {
        (manifest["note"], manifest["blocks"][0]["note"]) = (json!("é"), json!([1]))
    });
    let manifest = serde_json::to_string_pretty(&site.read_json("data/manifest.json")).unwrap();
    site.write("data/manifest.json", format!("\u{feff}{}", manifest.replace('\n', "\r\n")));
    site.json("train saved.toml --out saved");
    assert_eq!(site.read("saved/model.safetensors"), site.read("run/model.safetensors"));
}

#[test]
fn init_starts_from_trained_weights() {
    let site = Site::trained();
    let heir = site.json("train tiny.toml --out heir --init run --set train.max_steps=0");
    assert_eq!(heir["val_bpb"], site.json("train tiny.toml --out run --resume")["val_bpb"]);
    site.refuses("train tiny.toml --out wide --init run --set model.width=9", &["model.width"]);
    assert!(!site.path("wide").exists());
}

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
fn the_cache_is_reused_renewed_and_capped() {
    let site = Site::new();
    let files = || -> Vec<(std::path::PathBuf, u64, u64)> {
        let describe = |entry: fs::DirEntry| {
            let metadata = entry.metadata().unwrap();
            (entry.path(), std::os::unix::fs::MetadataExt::ino(&metadata), metadata.len())
        };
        fs::read_dir(site.path("kept")).unwrap().flatten().map(describe).collect()
    };
    let train = |run: &str, flags: &str| site.json(&format!("train tiny.toml --out {run} --cache-dir kept {flags}"));
    train("a", "");
    let first = files();
    train("b", "--set model.width=4");
    assert!(first.len() == 6 && files() == first);
    site.edit("data/blocks/b000/experts_i8.bin", |bytes| bytes[0] ^= 1);
    train("c", "");
    assert_eq!(files().len(), 7);
    let limit = 8 * first[0].2;
    train("d", &format!("--set features.table_bits=13 --cache-limit {limit}B"));
    assert_eq!(files().len(), 8);
    site.refuses("train tiny.toml --out e --cache-limit 1KiB", &["--cache-limit"]);
    site.refuses("train tiny.toml --out e --cache-dir data/cache", &["--cache-dir"]);
}
