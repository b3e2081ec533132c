//! Training on rounded weights, and integer products.

use mixtrain_data::DataSet;
use mixtrain_runtime::Model;
use mixtrain_runtime::header::packed_weight_bytes;

use crate::site::{Site, number};

#[test]
fn what_is_stored_is_what_was_validated() {
    let site = Site::new();
    let mut sizes = Vec::new();
    for bits in [3, 4, 8] {
        let run = site.json(&format!("train tiny.toml --out {bits} --set model.weight_bits={bits}"));
        let exported = site.json(&format!("export {bits} --out {bits}.safetensors"));
        assert_eq!(exported["precision"], "int8");
        for (flag, tolerance) in [("", 1e-9), ("--runtime", 1e-4)] {
            let score = site.json(&format!("eval {bits}.safetensors --data data --split val {flag}"));
            assert!((number(&score["bpb"]) / number(&run["val_bpb"]) - 1.0).abs() < tolerance, "{bits} {flag}");
        }
        let model = site.model(&format!("{bits}.safetensors"));
        let first = model.spec().shape().matrices[0];
        let mut column: Vec<f32> = model.weights().iter().step_by(first.cols).take(first.inputs).copied().collect();
        column.sort_by(f32::total_cmp);
        column.dedup();
        assert!(column.len() < 1 << bits && column.len() > 4);
        sizes.push(packed_weight_bytes(&model));
        assert!(8 * sizes[sizes.len() - 1] < (bits + 2) * model.spec().shape().parameters(), "{sizes:?}");
    }
    assert!(sizes.is_sorted_by(|a, b| a < b));
    site.refuses("train tiny.toml --set model.weight_bits=2", &["weight_bits", "3 to 8"]);
}

#[test]
fn the_last_steps_see_rounded_weights_and_survive_a_stop() {
    let site = Site::new();
    let train = |out: &str, flags: &str| {
        site.json(&format!("train tiny.toml --out {out} --set model.weight_bits=3 --set train.epochs=1 {flags}"));
        site.model(out).weights().to_vec()
    };
    let steps = |out: &str, steps: usize, flags: &str| train(out, &format!("--set train.max_steps={steps} {flags}"));
    let unrounded = "--set train.rounded_share=0";
    assert_eq!(steps("early", 20, ""), steps("early-plain", 20, unrounded));
    let whole = train("whole", "");
    assert_ne!(whole, train("plain", unrounded));
    steps("stopped", 28, "");
    assert_eq!(train("stopped", "--resume"), whole);
}

#[test]
fn regions_keep_their_own_levels_and_cost_little() {
    let site = Site::new();
    site.json("train tiny.toml --out run --set model.weight_bits=4 --set regions.starts=[0,2000]");
    let whole = site.model("run");
    let block = DataSet::open(&site.path("data")).unwrap().open_block(7).unwrap();
    let probabilities = |model: &Model| mixtrain_score::replay::probabilities(model, &block).unwrap();
    assert_eq!(probabilities(&whole), probabilities(&site.model("run/regions/2")));
    assert!(packed_weight_bytes(&whole) < 2 * packed_weight_bytes(&whole.common().unwrap()));
}

#[test]
fn an_int8_export_gets_integer_products_unless_it_learns() {
    let site = Site::trained();
    site.json("export run --out frozen --precision int8");
    site.json("export run --out learning --precision int8 --set adapt.rate=1e-4");
    site.json("export frozen --out floats --precision f32");
    let is_integer = ["frozen", "learning", "floats"].map(|name| site.model(name).spec().is_integer());
    assert_eq!(is_integer, [true, false, false]);
    assert_eq!(site.model("frozen").weights(), site.model("floats").weights());
}
