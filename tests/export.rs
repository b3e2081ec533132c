//! `export` and `roundtrip`.

use mixtrain_data::DataSet;
use mixtrain_data::files::sha256;
use mixtrain_score::replay;

use crate::site::{BLOCK_BYTES, Site, list, number};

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
        let (trip, score) =
            (site.json(&format!("roundtrip {mode}")), site.json(&format!("eval {mode} --warmup-bytes 0")));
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
    let (model, block) = (site.model("run"), DataSet::open(&site.path("data")).unwrap().open_block(2).unwrap());
    let mut probabilities = replay::probabilities(&model, &block);
    assert_eq!(replay::first_mismatch(&model, &block, &replay::encode(&block, &probabilities)), None);
    probabilities[1000] ^= 1;
    let row = replay::first_mismatch(&model, &block, &replay::encode(&block, &probabilities));
    assert!((1000..1200).contains(&row.unwrap()));
}
