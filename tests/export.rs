//! `export` and `roundtrip`.

use mixtrain_data::DataSet;
use mixtrain_score::replay;
use mixtrain_support::files::sha256;

use crate::site::{BLOCK_BYTES, Site, list, number, repository};

#[test]
fn an_export_scores_as_it_says() {
    let site = Site::trained();
    let own = site.json("eval run --split val");
    for (precision, tolerance) in [("f32", 0.0), ("f16", 1e-3), ("int8", 1e-2)] {
        let exported = site.json(&format!("export run --out {precision} --precision {precision}"));
        assert!(exported["bytes"] == site.read(precision).len() && exported["sha256"] == sha256(site.read(precision)));
        let parameters: f64 = list(&exported["families"]).iter().map(|family| number(&family["parameters"])).sum();
        let score = site.json(&format!("eval {precision} --data data --split val"));
        assert!(parameters == number(&own["parameters"]) && exported["rounding"]["val_bpb"] == score["bpb"]);
        assert!((number(&score["bpb"]) - number(&own["bpb"])).abs() <= tolerance);
    }
    assert!(site.read("int8").len() < site.read("f16").len() && site.read("f16").len() < site.read("f32").len());
    std::fs::remove_dir_all(site.path("data")).unwrap();
    assert!(site.says("export run --out alone").contains("not measured"));
}

#[test]
fn a_round_trip_costs_what_eval_promised() {
    let site = Site::new();
    for mode in ["replace", "residual"] {
        site.json(&format!("train tiny.toml --out {mode} --set model.mode={mode} --set model.reset_bytes=200"));
        let trip = site.json(&format!("roundtrip {mode}"));
        let score = site.json(&format!("eval {mode} --warmup-bytes 0"));
        assert!(trip["identical"] == true && trip["rows"] == score["rows"]);
        for (coded, promised) in list(&trip["blocks"]).iter().zip(list(&score["blocks"])) {
            for (bytes, bpb) in [("coded_bytes", "bpb"), ("cmix_coded_bytes", "cmix_bpb")] {
                assert!((number(&coded[bytes]) - number(&promised[bpb]) * BLOCK_BYTES as f64 / 8.0).abs() < 3.0);
            }
        }
    }
}

#[test]
fn a_decoder_that_differs_is_caught_at_its_row() {
    let site = Site::trained();
    let model = site.model("run");
    let block = DataSet::open(&site.path("data")).unwrap().open_block(2).unwrap();
    let bits = model.probability_bits();
    let mut probabilities = replay::probabilities(&model, &block).unwrap();
    assert_eq!(replay::first_mismatch(&model, &block, &replay::encode(&block, &probabilities, bits)).unwrap(), None);
    probabilities[1000] = mixtrain_runtime::Probability::new(probabilities[1000].numerator(bits) ^ 1, bits);
    let row = replay::first_mismatch(&model, &block, &replay::encode(&block, &probabilities, bits));
    assert!((1000..1200).contains(&row.unwrap().unwrap()));
}

#[test]
fn the_reset_period_is_set_without_a_change_of_weights() {
    let site = Site::trained();
    site.json("export run --out short --set model.reset_bytes=80");
    assert!(
        site.json("inspect short")["reset_bytes"] == 80 && site.model("short").weights() == site.model("run").weights()
    );
    let [set, exported, own] =
        ["run --set model.reset_bytes=80", "short --data data", "run"].map(|model| site.json(&format!("eval {model}")));
    assert!(set["bpb"] == exported["bpb"] && set["bpb"] != own["bpb"]);
    site.refuses("eval run --set model.width=9", &["model.width", "without training again"]);
    site.warns("train tiny.toml --out heir --init short", &["model.reset_bytes", "was 80 bytes", "is 504 bytes"]);
}

#[test]
fn the_built_in_model_is_the_shipped_file() {
    let site = Site::empty();
    let file = std::fs::read(repository().join("models/cmix-lex.safetensors")).unwrap();
    site.json("export cmix-lex --out copy --c-header mixer.h");
    let found = site.json("inspect cmix-lex");
    assert!(
        site.read("copy") == file && file.len() <= 48_000 && found["mode"] == "replace" && found["precision"] == "int8"
    );
    for name in ["cmix-lex", "cmix-lex-wide"] {
        assert!(site.json(&format!("inspect {name}"))["credit"].as_str().unwrap().contains("Wikipedia"));
    }
}
