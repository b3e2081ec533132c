//! The real cmix recordings.

use serde_json::Value;

use crate::site::{Site, list, number};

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

#[test]
#[ignore = "needs the real recordings"]
fn the_recommended_models_save_what_the_manual_says() {
    let site = Site::real();
    assert_eq!(site.json("verify wikipedia")["ok"], true);
    for (mode, floor) in [("replace", 0.58), ("residual", 0.60)] {
        let outcome = site.json(&format!("train configs/{mode}.toml --data wikipedia --out {mode}"));
        assert!(number(&outcome["parameters"]) <= 32_000.0);
        let saved = number(&site.json(&format!("eval {mode}"))["saved_percent"]);
        // A figure far above the floor would be a leak, not a discovery.
        assert!((floor..1.0).contains(&saved), "{mode}: {saved}");
        site.json(&format!("export {mode} --out small --precision int8"));
        assert!(number(&site.json("eval small --data wikipedia")["saved_percent"]) >= 0.98 * saved);

        let (trip, score) =
            (site.json("roundtrip small --data wikipedia"), site.json("eval small --data wikipedia --warmup-bytes 0"));
        assert_eq!(trip["identical"], true);
        for (coded, promised) in list(&trip["blocks"]).iter().zip(list(&score["blocks"])) {
            assert!((number(&coded["coded_bytes"]) - number(&promised["bpb"]) * 32768.0 / 8.0).abs() <= 8.0);
            assert!((number(&promised["cmix_bpb"]) - number(&promised["recorded_bpb"])).abs() <= 1e-6);
        }
    }
}
