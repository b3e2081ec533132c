//! `train`, configs and the feature cache.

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
fn products_are_f32_when_asked_and_close_to_that_otherwise() {
    let site = Site::new();
    let train = "train tiny.toml --set train.max_steps=12 --set train.precondition_every=0";
    let [auto, exact] = ["auto", "f32"].map(|name| site.json(&format!("{train} --products {name} --out {name}")));
    assert!(exact["products"] == "f32" && (auto["products"] == "int16") == (auto["val_bpb"] != exact["val_bpb"]));
    assert!((number(&auto["val_bpb"]) - number(&exact["val_bpb"])).abs() < 1e-4, "{auto} {exact}");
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
    let config = CONFIG
        .replace("[model]", "[model]\nmode = \"Replace\"")
        .replace("0.01", "1e-2\nclip = 1 # whole")
        .replace("512", "5.12e2")
        .replace('\n', "\r\n");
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
#[cfg(unix)]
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
    let refused = || site.refuses("train tiny.toml --out c --cache-dir kept", &["b000/experts_i8.bin", "SHA-256"]);
    site.while_edited("data/blocks/b000/experts_i8.bin", |bytes| bytes[0] ^= 1, refused);
    train("c", "");
    assert_eq!(files().len(), 7);
    let limit = 8 * first[0].2;
    train("d", &format!("--set features.table_bits=13 --cache-limit {limit}B"));
    assert_eq!(files().len(), 8);
    site.refuses("train tiny.toml --out e --cache-limit 1KiB", &["--cache-limit"]);
    site.refuses("train tiny.toml --out e --cache-dir data/cache", &["--cache-dir"]);
}

#[test]
fn damage_to_a_cache_file_or_a_block_changes_no_score() {
    let site = Site::trained();
    let sound = site.json("eval run")["bpb"].clone();
    for entry in fs::read_dir(site.path("cache/mixtrain")).unwrap() {
        site.edit(entry.unwrap().path().to_str().unwrap(), |bytes| bytes[5000..9000].fill(0));
    }
    assert_eq!(site.json("eval run")["bpb"], sound);
    let refused = || {
        ["eval run", "eval run --runtime", "roundtrip run", "compare --data data"]
            .iter()
            .for_each(|line| site.refuses(line, &["b002", "SHA-256"]))
    };
    site.while_edited("data/blocks/b002/experts_i8.bin", |bytes| bytes[4096..8192].fill(0), refused);
    assert_eq!(site.json("eval run")["bpb"], sound);
}

#[test]
fn several_data_sets_train_one_model_and_each_is_reported() {
    let site = Site::new();
    let other = Site::of(&crate::site::records(2));
    site.tool("cp", &["-r", other.path("data").to_str().unwrap(), "second"]);
    let outcome = site.json("train tiny.toml --data data --data second --out run");
    assert!(outcome["rows_trained"] == 2 * 2 * 4 * 8 * BLOCK_BYTES && list(&outcome["sets"]).len() == 2);
    for (set, data) in list(&outcome["sets"]).iter().zip(["data", "second"]) {
        assert!(
            (number(&set["val_bpb"]) - number(&site.json(&format!("eval run --data {data} --split val"))["bpb"])).abs()
                < 1e-12
        );
    }
    site.refuses("train tiny.toml --data data --out run --resume", &["cannot resume"]);
    site.refuses("train tiny.toml --data data --data ./data", &["same data set"]);
    site.write("few.res", site.read("trace.res"));
    site.write("few.meta", "slots=0,1,25");
    site.json("pack few.res --out few");
    site.refuses("train tiny.toml --data data --data few", &["few", "no column \"mixer.2\""]);
}
