//! Runs that stopped short, go on in another way, or were moved.

use std::fs;

use serde_json::Value;

use crate::site::{BLOCK_BYTES, Site, list, text};

const REGIONS: &str = "--set regions.starts=[0,2068]";

/// A run's log without its times.
fn log(site: &Site, run: &str) -> Vec<Value> {
    let entry = |line: &str| {
        let mut entry: Value = line.parse().unwrap();
        entry["seconds"].take();
        entry["train_bpb"] = format!("{:.9}", entry["train_bpb"].as_f64().unwrap()).into();
        entry
    };
    text(&site.read(&format!("{run}/log.jsonl"))).lines().map(entry).collect()
}

#[test]
fn a_run_that_max_steps_stopped_goes_on_to_the_model_of_an_undisturbed_one() {
    let site = Site::new();
    for (name, settings) in [("plain", ""), ("regions", REGIONS)] {
        let train = format!("train tiny.toml {settings} --resume");
        site.json(&format!("{train} --out whole-{name}"));
        // An epoch has 32 steps.
        for steps in [0, 5, 32, 40] {
            assert_eq!(site.json(&format!("{train} --out {name} --set train.max_steps={steps}"))["steps"], steps);
        }
        site.json(&format!("{train} --out short-{name} --set train.max_steps=40"));
        let model = |run: &str| site.read(&format!("{run}/model.safetensors"));
        assert!(model(name) == model(&format!("short-{name}")));
        site.refuses(&format!("{train} --out {name} --set train.max_steps=39"), &["step 40", "train.max_steps"]);
        site.json(&format!("{train} --out {name}"));
        assert!(model(name) == model(&format!("whole-{name}")));
        assert_eq!(log(&site, name), log(&site, &format!("whole-{name}")));
        assert!(site.read_json(&format!("{name}/config.json"))["train"]["max_steps"].is_null());
    }
}

#[test]
fn a_run_does_not_go_on_with_other_products() {
    let site = Site::new();
    let start =
        |name: &str| site.json(&format!("train tiny.toml --out {name} --products {name} --set train.max_steps=3"));
    start("f32");
    site.refuses("train tiny.toml --out f32 --resume", &["--products was f32 and is now auto"]);
    site.json("train tiny.toml --out f32 --resume --products f32");
    let line = "train tiny.toml --out auto --resume --products f32";
    if start("auto")["products"] == "int16" {
        site.refuses(line, &["--products was auto, which took int16, and is now f32"]);
    } else {
        site.json(line);
    }
}

#[test]
fn a_run_that_stopped_in_its_regions_is_neither_scored_nor_exported() {
    let site = Site::new();
    let train = format!("train tiny.toml {REGIONS} --resume");
    site.json(&format!("{train} --out whole"));
    site.json(&format!("{train} --out run"));
    // This is what a kill leaves once the first region is done.
    site.write("run/model.safetensors", site.model("run").common().unwrap().to_bytes());
    fs::remove_dir_all(site.path("run/regions/2")).unwrap();
    for line in ["eval run", "compare run", "roundtrip run", "export run --out file", "sweep run --grid adapt.rate=0"] {
        site.refuses(line, &["unfinished", "its regions", "--resume"]);
    }
    site.json("eval run/model.safetensors --data data");
    site.json(&format!("{train} --out run"));
    assert!(site.read("run/model.safetensors") == site.read("whole/model.safetensors"));
    assert!(!site.says("eval run").contains("unfinished"));

    // A resume that fails in a region takes nothing from a model that was complete.
    site.write("run/regions/2/checkpoint.safetensors", "damaged");
    site.refuses(&format!("{train} --out run"), &["checkpoint.safetensors"]);
    assert!(site.read("run/model.safetensors") == site.read("whole/model.safetensors"));
}

#[test]
fn a_run_that_stopped_between_epochs_says_so() {
    let site = Site::empty();
    site.tool("cp", &["-r", crate::site::repository().join("tests/golden/.").to_str().unwrap(), "."]);
    site.warns("export run-v2 --out file --data data-v2", &["run-v2 is unfinished"]);
}

#[test]
fn regions_keep_within_the_configs_bounds_and_own_up_to_their_blocks() {
    let site = Site::new();
    let end = 64 + 5 * BLOCK_BYTES;
    site.json(&format!("train tiny.toml --out run {REGIONS} --set data.within=[500,{end}]"));
    let blocks = |run: &str| site.read_json(&format!("{run}/run.json"))["blocks"][0].clone();
    assert_eq!(list(&blocks("run/regions/1")), ["b001"]);
    assert_eq!(list(&blocks("run/regions/2")), ["b004"]);
    assert_eq!(site.json("eval run --split all")["trained_on_blocks"], blocks("run"));
    site.refuses(&format!("train tiny.toml --out none {REGIONS} --set data.within=[0,2000]"), &["empty", "2068"]);

    site.json(&format!("train tiny.toml --out few {REGIONS} --set data.train_fraction=0.25"));
    assert_eq!(list(&blocks("few")), ["b000"]);
    assert_eq!(list(&site.json("eval few --split all")["trained_on_blocks"]), ["b000", "b004"]);
}

#[test]
fn a_model_too_large_to_read_is_refused_before_any_work() {
    let site = Site::new();
    let layers = ["\"recurrent:512\""; 8].join(",");
    let settings = format!("--set model.layers=[{layers}] --set regions.starts=[0,500,2068] --out run");
    site.refuses(&format!("train tiny.toml {settings}"), &["64 MiB", "regions.starts"]);
    let sweep = format!("sweep tiny.toml --set regions.starts=[0,500,2068] --grid model.layers=[],[{layers}]");
    site.refuses(&format!("{sweep} --out run"), &["64 MiB"]);
    assert!(!site.path("run").exists() && !site.path("cache").exists());
}

#[test]
fn a_run_finds_the_data_that_moved_with_it() {
    let site = Site::new();
    site.json("pack trace.res --out old/sets/blocks");
    site.json("train tiny.toml --data old/sets/blocks --out old/runs/first --set train.max_steps=3");
    let before = site.json("eval old/runs/first");
    fs::rename(site.path("old"), site.path("new")).unwrap();
    // Other data now lies where the run's did.
    fs::create_dir_all(site.path("old/sets")).unwrap();
    fs::rename(site.path("data"), site.path("old/sets/blocks")).unwrap();
    assert_eq!(site.json("eval new/runs/first")["bpb"], before["bpb"]);
    fs::remove_dir_all(site.path("old")).unwrap();
    assert!(site.json("compare new/runs/first")["data"].as_str().unwrap().ends_with("new/sets/blocks"));
    fs::remove_dir_all(site.path("new/sets")).unwrap();
    site.refuses("eval new/runs/first", &["give --data"]);
}
