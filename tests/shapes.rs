//! Layers, sequences and contexts from a config.

use crate::site::{CONFIG, Site, number};

#[test]
fn the_short_forms_are_lists_of_layers() {
    let site = Site::trained();
    site.json("train tiny.toml --out listed --set model.layers=[\"dense:8\",\"Recurrent:8\"]");
    assert_eq!(site.model("listed").weights(), site.model("run").weights());
    site.write("listed.toml", CONFIG.replace("width = 8", "layers = [\"dense:8\"]"));
    site.refuses("train listed.toml --set model.width=4", &["model.layers"]);
    site.refuses("train tiny.toml --set model.layers=[\"lstm:8\"]", &["lstm", "dense and recurrent"]);
    site.refuses(&format!("train tiny.toml --set model.layers=[{}]", "\"dense:2\",".repeat(9)), &["limit of 8"]);
}

#[test]
fn a_deep_model_with_long_sequences_learns_and_runs_alike_in_the_runtime() {
    let site = Site::new();
    let shape =
        "--set model.layers=[\"dense:12\",\"recurrent:9\",\"recurrent:5\",\"dense:7\"] --set model.sequence_rows=1024";
    site.json(&format!("train tiny.toml --out run {shape} --set train.epochs=6 --set model.reset_bytes=200"));
    let [fused, runtime] = ["", "--runtime"].map(|flag| site.json(&format!("eval run {flag}")));
    assert!(number(&fused["saved_percent"]) > 5.0 && (number(&fused["bpb"]) - number(&runtime["bpb"])).abs() < 1e-5);
}

#[test]
fn every_change_of_inputs_meets_features_of_its_own() {
    let site = Site::new();
    let changes = [
        "features.table_bits=12",
        "features.letters=[\"0-127\"]",
        "features.contexts=[{key=[\"byte4\",\"third_word\"],errors=false}]",
        "features.specialist=mixer.0",
        "model.sequence_rows=128",
        "model.drop=[\"mixer.0\"]",
    ];
    let costs = changes.map(|change| {
        let train = |run: &str, cache: &str| {
            site.json(&format!("train tiny.toml --out {run}{change} --set {change} --cache-dir {cache}"))
        };
        let shared = train("a", "shared");
        let fresh = train("b", &format!("fresh{change}"));
        assert_eq!(shared["val_bpb"], fresh["val_bpb"], "{change}");
        number(&shared["val_bpb"])
    });
    assert!(costs[1..].iter().all(|cost| *cost != costs[0]));
}
