//! The real cmix recordings.

use mixtrain_data::DataSet;
use mixtrain_runtime::Predictor;
use serde_json::{Value, json};

use crate::site::{Site, list, number};

/// Just under the figure in `docs/model.md`.
const SHIPPED_FLOOR: f64 = 1.16;

fn assert_has_keys(found: &Value, expected: &Value) {
    for (key, inner) in expected.as_object().into_iter().flatten() {
        assert_has_keys(found.get(key).unwrap_or_else(|| panic!("{key} is missing")), inner);
    }
}

#[test]
#[ignore = "needs the real recordings"]
fn pack_reproduces_the_excerpts_manifest() {
    let site = Site::real();
    site.json("pack excerpt.res --out data --block-bytes 2048 --ctx-bytes 512 --first-byte 512 --warmup-bytes 256 --splits tvs");
    let [found, expected, users] =
        ["data/manifest.json", "excerpt-manifest.json", "enwik9-manifest.json"].map(|name| site.read_json(name));
    for key in ["blocks", "int8_scales", "int8_clip_counts_per_col", "anchors"] {
        assert_eq!(found[key], expected[key], "{key}");
    }
    assert_has_keys(&found, &users);
    assert_has_keys(&found["blocks"][0], &users["blocks"][0]);
}

#[test]
#[ignore = "needs the real recordings"]
fn the_enwik9_manifest_is_described_without_its_blocks() {
    let found = Site::real().json("inspect enwik9-manifest.json");
    assert!(found["rows"] == 402_653_184 && list(&found["missing_files"]).len() == 4 * 48);
    assert!((number(&found["splits"][2]["recorded_bpb"]) - 1.467019).abs() < 1e-6);
}

/// Holds `eval`'s probabilities on a test block to those of a runtime that is handed each row's logits, and
/// only then its bit. A replace model is given nothing of the compressor's answer.
fn assert_no_leak(site: &Site, name: &str) {
    site.json(&format!("eval {name} --data wikipedia --capture {name}-captured"));
    let block = DataSet::open(&site.path("wikipedia")).unwrap().open_block(5).unwrap();
    let model = site.model(name);
    let mut predictor = Predictor::new(&model).unwrap();
    let is_blind = model.spec().mode == mixtrain::Mode::Replace;
    predictor.prime(block.context());
    for (row, captured) in site.captured(&format!("{name}-captured"), block.id()).into_iter().enumerate() {
        let logits: Vec<f32> = block.logits(row).unwrap().take(if is_blind { 24 } else { 25 }).collect();
        let p = predictor.predict(&logits, if is_blind { 1 } else { block.final_p()[row] }).unwrap();
        assert!(p.abs_diff(captured) <= 1, "{name}, row {row}");
        predictor.update(block.labels()[row] == 1).unwrap();
    }
}

#[test]
#[ignore = "needs the real recordings"]
fn the_shipped_model_saves_what_the_manual_says_and_fine_tunes() {
    let site = Site::real();
    site.json("export cmix-lex --out shipped");
    let score = site.json("eval shipped --data wikipedia");
    assert!(number(&score["saved_percent"]) >= SHIPPED_FLOOR && score["trained_on_blocks"] == json!([]), "{score}");
    // These blocks are like its training text, so learning has nothing to find, and must cost next to nothing.
    assert!(number(&score["bpb"]) < 1.0001 * number(&score["frozen_bpb"]));
    assert_no_leak(&site, "shipped");
    assert_eq!(
        list(&site.json("eval shipped --data wikipedia --split train --set adapt.rate=0")["trained_on_blocks"]).len(),
        20
    );
    let heir = site.json("train configs/cmix-lex.toml --data wikipedia --init cmix-lex --set train.max_steps=0 --set data.train_fraction=0.1");
    assert_eq!(heir["val_bpb"], site.json("eval shipped --data wikipedia --split val")["bpb"]);
    let config = site.model("shipped").provenance().config["model"].clone();
    assert!(config["body"].is_null() && config["width"].is_null() && list(&config["layers"]).len() == 3);
}

#[test]
#[ignore = "needs the real recordings"]
fn the_recommended_models_save_what_the_manual_says() {
    let site = Site::real();
    assert_eq!(site.json("verify wikipedia")["warnings"], json!([]));
    for (mode, floor) in [("replace", 0.59), ("residual", 0.61)] {
        let outcome = site.json(&format!("train configs/{mode}.toml --data wikipedia --out {mode}"));
        assert!(number(&outcome["parameters"]) <= 32_000.0);
        let saved = number(&site.json(&format!("eval {mode}"))["saved_percent"]);
        assert!(saved >= floor, "{mode}: {saved}");
        assert_no_leak(&site, mode);
        site.json(&format!("export {mode} --out small --precision int8"));
        assert!(number(&site.json("eval small --data wikipedia")["saved_percent"]) >= 0.98 * saved);

        let trip = site.json("roundtrip small --data wikipedia");
        let score = site.json("eval small --data wikipedia --warmup-bytes 0");
        assert_eq!(trip["identical"], true);
        for (coded, promised) in list(&trip["blocks"]).iter().zip(list(&score["blocks"])) {
            assert!((number(&coded["coded_bytes"]) - number(&promised["bpb"]) * 32768.0 / 8.0).abs() <= 8.0);
            assert!((number(&promised["cmix_bpb"]) - number(&promised["recorded_bpb"])).abs() <= 1e-6);
        }
    }
}

#[test]
#[ignore = "needs the real recordings"]
fn the_built_in_model_knows_a_short_piece_of_its_training_text() {
    let site = Site::real();
    site.write("piece.res", &site.read("excerpt.res")[448 * 3001..][..448 * 1024]);
    for (trace, bytes) in [("excerpt.res", 8192), ("piece.res", 1024)] {
        assert_eq!(site.json(&format!("eval cmix-lex --data {trace} --set adapt.rate=0"))["trained_on_bytes"], bytes);
    }
    // Its file alone has too few windows for that, and says so.
    site.json("export cmix-lex --out file");
    assert!(site.json("eval file --data piece.res")["trained_on_bytes"].is_null());
}
