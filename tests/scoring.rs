//! `eval`, `compare` and the report.

use std::fs;

use mixtrain_runtime::header::{packed_code_bytes, packed_weight_bytes};
use serde_json::json;

use crate::site::{BLOCK_BYTES, SPLITS, Site, list, number, records, text};

/// Bits per byte from first principles, of a block's rows after `warmup_bytes`.
fn cost(block: usize, warmup_bytes: usize, probabilities: Option<&[u16]>) -> f64 {
    let rows = records(1).into_iter().skip(8 * (64 + block * BLOCK_BYTES)).take(8 * BLOCK_BYTES).enumerate();
    let bits = rows.skip(8 * warmup_bytes).map(|(row, record)| {
        let p = f64::from(probabilities.map_or(record.final_p, |own| own[row])) / 65536.0;
        -(if record.label() == 1 { p } else { 1.0 - p }).log2()
    });
    bits.sum::<f64>() / (BLOCK_BYTES - warmup_bytes) as f64
}

#[test]
fn model_and_baseline_are_costed_on_the_same_rows() {
    let site = Site::trained();
    for (flag, warmup) in [("", 8), ("--warmup-bytes 0", 0), ("--warmup-bytes 333", 333)] {
        let score = site.json(&format!("eval run {flag} --capture captured"));
        assert_eq!(score["rows"], 2 * 8 * (BLOCK_BYTES - warmup));
        for (block, index) in list(&score["blocks"]).iter().zip([2, 7]) {
            let own = site.captured("captured", block["id"].as_str().unwrap());
            assert!((number(&block["bpb"]) - cost(index, warmup, Some(&own))).abs() < 1e-9);
            assert!((number(&block["cmix_bpb"]) - cost(index, warmup, None)).abs() < 1e-9);
            assert!((number(&block["recorded_bpb"]) - cost(index, 0, None)).abs() < 1e-6);
        }
        let saved = number(&score["saved_percent"]);
        assert!(
            saved > 5.0 && (saved - 100.0 * (1.0 - number(&score["bpb"]) / number(&score["cmix_bpb"]))).abs() < 1e-9
        );
        assert!(number(&score["saved_percent_ci95"][0]) < saved && saved < number(&score["saved_percent_ci95"][1]));
        assert_eq!(score["halves"]["late"]["bpb"], score["blocks"][1]["bpb"]);
    }
    site.refuses("eval run --warmup-bytes 501", &["--warmup-bytes"]);
}

#[test]
fn either_reading_of_the_warm_up_is_accepted_and_named() {
    let site = Site::trained();
    assert!(site.says("eval run").contains("the whole block in 2 of 2"));
    site.edit_json("data/manifest.json", |manifest| {
        manifest["anchors"] = json!({});
        (0..SPLITS.len())
            .for_each(|block| manifest["blocks"][block]["cmix_bits_per_byte"] = json!(cost(block, 8, None)));
    });
    assert!(site.says("eval run").contains("after the warm-up in 2 of 2"));
    assert!(site.says("verify data").contains("after the warm-up in 8 of 8"));
    site.edit_json("data/manifest.json", |manifest| manifest["blocks"][2]["cmix_bits_per_byte"] = json!(1));
    assert!(site.says("eval run").contains("differs from the recomputed cost of b002"));
}

#[test]
fn all_three_folder_layouts_score_alike_with_the_test_blocks_alone() {
    let site = Site::trained();
    let expected = site.json("eval run")["blocks"].clone();
    for parent in ["flat", "split/test"] {
        fs::create_dir_all(site.path(parent)).unwrap();
        for id in ["b002", "b007"] {
            site.tool("cp", &["-r", &format!("data/blocks/{id}"), parent]);
        }
        let manifest = format!("{}/manifest.json", parent.trim_end_matches("/test"));
        site.write(&manifest, site.read("data/manifest.json"));
        assert_eq!(site.json(&format!("eval run --data {manifest}"))["blocks"], expected);
    }
}

#[test]
fn the_projection_counts_weights_and_code_twice() {
    let site = Site::trained();
    let near = |found: &serde_json::Value, expected: f64| (number(found) - expected).abs() < 1e-6;
    let manifest = site.read_json("data/manifest.json");
    let score = site.json("eval run");
    let anchor = number(&manifest["anchors"]["cmix_full_corpus_bits_per_byte"]);
    let gross = number(&score["saved_percent"]) / 100.0 * anchor * number(&manifest["corpus_bytes"]) / 8.0;
    assert!(near(&score["projection"]["gross_bytes"], gross));
    assert!(near(
        &score["projection"]["net_bytes"],
        gross - 2.0 * (packed_weight_bytes(&site.model("run")) + packed_code_bytes(site.model("run").spec())) as f64
    ));
    site.json("export run --out half --precision f16");
    let half = number(&site.json("eval half --data data")["projection"]["weight_bytes"]);
    assert!((1.5..2.0).contains(&(half / number(&score["parameters"]))));
    site.edit_json("data/manifest.json", |manifest| manifest["prize"] = true.into());
    for said in ["eval run", "compare run"].map(|line| site.says(line)) {
        assert!(
            said.contains("net is negative") && said.contains("Worst block") && !said.contains(&format!("{anchor:.6}"))
        );
    }
}

#[test]
fn compare_ranks_the_baselines_and_pairs_the_models() {
    let site = Site::trained();
    let baselines = site.json("compare --data data");
    let names: Vec<_> = list(&baselines["entries"]).iter().map(|entry| entry["name"].as_str().unwrap()).collect();
    assert_eq!(names, ["synthetic", "best expert (mixer.3)", "mean of 4 experts", "online mixer, replayed"]);
    // The synthetic baseline is the experts' mean, before the rounding to int8.
    assert!(
        baselines["entries"][0]["saved_percent"] == 0.0
            && number(&baselines["entries"][2]["saved_percent"]).abs() < 0.3
    );

    site.json("train tiny.toml --out short --set train.max_steps=1");
    let both = site.json("compare short run --split all");
    assert_eq!(both["entries"][5]["bpb"], site.json("eval run --split all")["bpb"]);
    let gap = number(&both["entries"][5]["saved_percent"]) - number(&both["entries"][4]["saved_percent"]);
    assert!(
        (number(&both["differences"][0]["points"]) - gap).abs() < 1e-9
            && number(&both["differences"][0]["ci95"][0]) > 0.0
    );
    assert_eq!(site.json("compare run run")["differences"][0]["ci95"], json!([0.0, 0.0]));
}

#[test]
fn a_trace_streams_as_its_blocks_score() {
    // Blocks that lie end to end, each as long as the reset period, see what one stream sees. Only the fallback, which
    // is never reset, would differ.
    let site = Site::empty();
    let mut all = records(1);
    all.truncate(8 * 4000);
    site.write("t.res", bytemuck::cast_slice(&all));
    site.write("tiny.toml", crate::site::CONFIG);
    site.write("t.meta", "slots=0,1,2,3,25");
    site.json("pack t.res --out data --splits ttvs --block-bytes 1000 --ctx-bytes 0 --first-byte 0 --warmup-bytes 0");
    site.json("train tiny.toml --out run --set model.fallback=false");
    let scores = ["--runtime", "--carry-state"].map(|flag| {
        let [blocks, stream] =
            ["--split all", "--data t.res"].map(|data| site.json(&format!("eval run {data} {flag}")));
        assert!(stream["rows"] == 32000 && list(&stream["stretches"]).len() == 4);
        assert!(["bpb", "cmix_bpb"].iter().all(|key| (number(&blocks[key]) - number(&stream[key])).abs() < 1e-9));
        number(&stream["bpb"])
    });
    assert_ne!(scores[0], scores[1]);
}

#[test]
fn the_report_stands_alone_and_names_stay_text() {
    let site = Site::new();
    site.edit_json("data/manifest.json", |manifest| {
        manifest["dataset"] = json!("<script>a()</script>");
        manifest["source"] = json!("\"><img src=x>\u{1b}[2J");
    });
    site.json("train tiny.toml --out <b>run");
    assert!(!site.says("compare <b>run --html out/report.html").contains('\u{1b}'));
    let page = text(&site.read("out/report.html")).replace("xmlns=\"http://www.w3.org/2000/svg\"", "");
    assert_eq!(page.matches("<svg").count(), 7);
    assert!(page.contains("&lt;script&gt;") && page.contains("&lt;b&gt;run"));
    assert!(["<script", "<img", "<b>run", "<link", "http", "NaN"].iter().all(|active| !page.contains(active)));
    site.json("compare --data data --html baselines.html");
    assert!(text(&site.read("baselines.html")).contains("online mixer"));
}

#[test]
fn carried_state_reads_the_text_between_two_blocks() {
    // Both traces have the same two test blocks. They differ in the context of the second alone.
    let mut changed = records(1);
    let before = 8 * (64 + 7 * BLOCK_BYTES);
    changed[before - 8 * 64..before].copy_from_slice(&records(2)[..8 * 64]);
    let site = Site::trained();
    let other = Site::of(&changed);
    other.write("model", site.read("run/model.safetensors"));
    let [own, other] = [site.json("eval run --carry-state"), other.json("eval model --data data --carry-state")];
    assert!(
        own["blocks"][0]["bpb"] == other["blocks"][0]["bpb"] && own["blocks"][1]["bpb"] != other["blocks"][1]["bpb"]
    );
}

#[test]
fn compare_names_its_data_and_takes_a_trace() {
    let site = Site::trained();
    site.json("pack trace.res --out other --splits ttvs");
    site.json("train tiny.toml --data other --out second");
    site.warns("compare run second", &["second was trained on another data set", "--data"]);
    assert!(site.json("compare second run")["data"].as_str().unwrap().ends_with("other"));
    assert!(!site.says("compare run second --data data").contains("another data set"));
    let both = site.json("compare run second --data trace.res --html page");
    let own = site.json("eval second --data trace.res");
    assert!(both["entries"][0]["bpb"] == own["cmix_bpb"] && both["entries"][2]["bpb"] == own["bpb"]);
}

#[test]
fn a_traces_score_gives_the_size_of_its_archive() {
    let site = Site::trained();
    let mut coder = mixtrain_score::coder::Encoder::new(Default::default());
    records(1).iter().for_each(|record| coder.encode(record.final_p.into(), record.label() == 1));
    let score = site.json("eval run --data trace.res");
    assert_eq!(score["cmix_coded_bytes"], coder.finish().len());
    assert!((number(&score["coded_bytes"]) - number(&score["bpb"]) * number(&score["rows"]) / 64.0).abs() < 3.0);
}

#[test]
fn the_saving_is_given_by_quarter_and_projected_from_the_last() {
    let site = Site::trained();
    let score = site.json("eval run --data trace.res --warmup-bytes 0");
    let stretches = list(&score["stretches"]);
    let quarters: Vec<f64> = stretches.iter().map(|stretch| number(&stretch["quarter"])).collect();
    assert_eq!(quarters, [1.0, 2.0, 3.0, 4.0]);
    let last = number(&score["saved_percent_by_quarter"][3]);
    assert!((last - number(&stretches[3]["saved_percent"])).abs() < 1e-9);
    assert!(site.says("eval run --data trace.res").contains("By quarter"));

    let recorded = &score["projection"];
    let twice = 2 * recorded["corpus_bytes"].as_u64().unwrap();
    let longer = site.json(&format!("eval run --data trace.res --warmup-bytes 0 --stream-bytes {twice}"));
    let added = number(&longer["projection"]["gross_bytes"]) - number(&recorded["gross_bytes"]);
    assert!((added - last / 100.0 * number(&score["cmix_cost_bytes"])).abs() < 1e-6);

    let blocks = site.json("eval run --split all");
    assert!(list(&blocks["saved_percent_by_quarter"]).iter().all(serde_json::Value::is_number));
}
