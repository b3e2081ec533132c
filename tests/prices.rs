//! Net bytes, time, and in-sample fits.

use serde_json::Value;

use crate::site::{Site, list, number, text};

fn names(ranking: &Value) -> Vec<&str> {
    list(&ranking["entries"]).iter().map(|entry| entry["name"].as_str().unwrap()).collect()
}

#[test]
fn a_sweep_ranks_by_net_bytes_under_a_limit_on_time() {
    let site = Site::new();
    let sweep = |flags: &str| {
        site.json(&format!("sweep tiny.toml --out sweep --grid model.width=2,160 --set train.epochs=1 {flags}"))
    };
    let ranking = sweep("--rank net");
    assert_eq!(names(&ranking), ["model.width=2", "model.width=160"]);
    let small = &ranking["entries"][0];
    let alone = site.json(&format!("eval {} --split val", small["runs"][0]["run"].as_str().unwrap()));
    assert!((number(&small["net_bytes"]) - number(&alone["projection"]["net_bytes"])).abs() < 0.01);
    assert_eq!(small["price"]["weight_bytes"], alone["price"]["weight_bytes"]);

    // On a long enough stream, the weights count for nothing.
    assert_eq!(names(&sweep("--rank net --stream-bytes 1000000000000000")), names(&sweep("")));

    // No bit takes a picosecond, and none an hour.
    for (limit, too_slow) in [("1e-6", true), ("4e9", false)] {
        assert!(
            list(&sweep(&format!("--max-time {limit}"))["entries"]).iter().all(|entry| entry["too_slow"] == too_slow)
        );
    }
}

#[test]
fn a_traces_net_is_its_archives_difference_less_twice_the_price() {
    let site = Site::trained();
    let score = site.json("eval run --data trace.res");
    let spent = 2.0 * (number(&score["price"]["weight_bytes"]) + number(&score["price"]["code_bytes"]));
    let saved = number(&score["cmix_coded_bytes"]) - number(&score["coded_bytes"]);
    assert!((number(&score["projection"]["net_bytes"]) - (saved - spent)).abs() < 3.0);
    site.edit_json("data/manifest.json", |manifest| manifest["prize"] = true.into());
    assert!(site.says("compare run --html report.html").contains("net bytes"));
    assert!(text(&site.read("report.html")).contains("Net bytes against time"));
    site.refuses("eval run --cc no-such-compiler", &["--cc", "no-such-compiler"]);
}

#[test]
#[ignore = "needs gcc, clang and xz"]
fn the_estimated_price_is_near_the_measured_one() {
    let site = Site::new();
    for (run, flags) in
        ["--set model.weight_bits=4 --set model.sure_logit=4", "--set adapt.rate=1e-4"].into_iter().enumerate()
    {
        site.json(&format!("train tiny.toml --out {run} --set model.width=48 --set train.max_steps=20 {flags}"));
        let size = |score: &Value| number(&score["price"]["weight_bytes"]) + number(&score["price"]["code_bytes"]);
        let estimated = site.json(&format!("eval {run}"));
        for compiler in ["gcc", "clang"] {
            let measured = site.json(&format!("eval {run} --cc {compiler}"));
            assert_eq!(measured["price"]["compiler"], compiler);
            assert!((size(&estimated) / size(&measured) - 1.0).abs() < 0.15, "{estimated} and {measured}");
            assert!(number(&measured["price"]["ns_per_bit"]).is_finite());
        }
    }
}

#[test]
fn an_in_sample_fit_takes_every_block_and_always_says_so() {
    let site = Site::new();
    let said = site.says("train tiny.toml --out run --set train.in_sample=true");
    assert!(said.contains("Best in-sample") && !said.contains("on val"), "{said}");
    let config = site.read_json("run/config.json");
    assert!(config["train"]["dropout"] == 0.0 && number(&config["train"]["weight_decay"]) < 0.05);
    let run = site.json("train run/config.json --out run --resume");
    let score = site.json("eval run --split all");
    assert!(run["in_sample"] == true && score["in_sample"] == true);
    assert_eq!(list(&score["trained_on_blocks"]).len(), crate::site::SPLITS.len());
    assert!((number(&score["bpb"]) / number(&run["val_bpb"]) - 1.0).abs() < 1e-9);
    assert!(site.says("compare run").contains("run (in-sample)"));

    let sweep = "sweep tiny.toml --out sweep --set train.epochs=1 --grid";
    let ranking = site.json(&format!("{sweep} train.dropout=0.3 --set train.in_sample=true"));
    assert!(ranking["split"] == "train" && ranking["entries"][0]["in_sample"] == true);
    let run = ranking["entries"][0]["runs"][0]["run"].as_str().unwrap();
    assert_eq!(site.read_json(&format!("{run}/config.json"))["train"]["dropout"], 0.3);
    site.refuses(&format!("{sweep} train.in_sample=true,false"), &["held-out"]);
    site.refuses("train tiny.toml --set train.in_sample=true --set data.val=[\"b001\"]", &["data.val"]);
}

#[test]
fn the_regions_net_bytes_follow_the_length_of_the_stream() {
    let site = Site::new();
    site.json("train tiny.toml --out run --set regions.starts=[0,2000] --set regions.learning_rate=0.01");
    for data in ["data", "trace.res"] {
        let gross = |bytes: u64| {
            let regions = &site.json(&format!("eval run --data {data} --stream-bytes {bytes}"))["regions"];
            number(&regions["net_bytes"]) + 2.0 * number(&regions["added_bytes"])
        };
        let first = gross(1_000_000);
        assert!(((gross(7_000_000) - first) / (gross(2_000_000) - first) - 6.0).abs() < 1e-6);
        assert!((gross(2000) / gross(1000) - 2.0).abs() < 1e-6);
    }
}
