//! Side columns, skipped rows, the final column, dropping and pruning.

use mixtrain_testkit::foreign::Foreign;
use serde_json::json;

use crate::layouts::PLAIN;
use crate::site::{Site, list, number, text};

const PACK: &str = "--layout layout.toml --all --block-bytes 1000 --splits ttvs";

/// Changes the floats of each record, which start with `final_p`.
fn edit_rows(site: &Site, compressor: &Foreign, mut change: impl FnMut(u8, &mut [f32])) {
    site.edit("trace.bin", |bytes| {
        for record in bytes[Foreign::HEADER_BYTES..].chunks_mut(compressor.record_bytes()) {
            let mut floats: Vec<f32> = bytemuck::pod_collect_to_vec(&record[4..]);
            change(record[0], &mut floats);
            record[4..].copy_from_slice(bytemuck::cast_slice(&floats));
        }
    });
}

#[test]
fn a_side_column_far_from_zero_is_learnt_from_and_gets_no_gate() {
    let compressor = Foreign { sides: 1, ..PLAIN };
    let site = Site::foreign(&compressor);
    let [with, without] = ["[]", "[\"hint.0\"]"].map(|drop| {
        site.json(&format!("train tiny.toml --out run{} --set train.epochs=8 --set model.drop={drop}", drop.len()))
    });
    assert!(number(&with["val_saved_percent"]) > number(&without["val_saved_percent"]) + 5.0, "{with} {without}");
    assert_eq!(number(&with["parameters"]) - number(&without["parameters"]), 16.0);

    // Another recording has another range, and the model still reads the column as it was trained to.
    edit_rows(&site, &compressor, |_, floats| floats[1] = floats[1].max(40_002.0));
    site.json(&format!("pack trace.bin {PACK} --out narrow"));
    let [blocks, trace] = ["narrow --split all", "trace.bin --layout layout.toml"]
        .map(|data| site.json(&format!("eval run2 --warmup-bytes 0 --data {data}")));
    assert!((number(&blocks["bpb"]) / number(&trace["bpb"]) - 1.0).abs() < 2e-3);
}

#[test]
fn a_replace_model_never_reads_the_final_column_and_needs_none() {
    let site = Site::foreign(&PLAIN);
    site.json("train tiny.toml --out run");
    edit_rows(&site, &PLAIN, |flags, floats| floats[1] = f32::from(flags) - 4.0);
    site.write("layout.toml", PLAIN.layout().replace("role = \"final\"", "role = \"final\"\nvouched = true"));
    site.json(&format!("pack trace.bin {PACK} --out leaky"));
    site.json("train tiny.toml --data leaky --out other");
    assert_eq!(site.model("run").weights(), site.model("other").weights());

    let bare = Site::foreign(&Foreign { has_final: false, ..PLAIN });
    bare.write("model", site.read("run/model.safetensors"));
    assert_eq!(bare.json("eval model --data data")["bpb"], site.json("eval run")["bpb"]);
    bare.json("train tiny.toml --out run --set model.mode=residual");
    assert!(
        bare.says("compare run --html page").contains("best expert (expert.4)")
            && text(&bare.read("page")).contains("expert.4")
    );
}

#[test]
fn skipped_rows_are_scored_on_neither_side_and_still_move_the_contexts() {
    let compressor = Foreign { skipped: 0.4, ..PLAIN };
    let site = Site::foreign(&compressor);
    let [mut coded, mut all] = [[0.0; 2]; 2];
    edit_rows(&site, &compressor, |flags, floats| {
        let p = f64::from((1.0 + 65534.0 * floats[0]).floor()) / 65536.0;
        let bits = -(if flags & 8 == 0 { 1.0 - p } else { p }).log2();
        all = [all[0] + bits, all[1] + 1.0];
        coded = if flags & 2 == 0 { [coded[0] + bits, coded[1] + 1.0] } else { coded };
    });
    // The fallback learns along a whole trace, and starts afresh in each block.
    site.json("train tiny.toml --out run --set model.fallback=false");
    let ways = ["--split all", "--split all --runtime", "--data trace.bin --layout layout.toml"];
    let scores = ways.map(|way| site.json(&format!("eval run --warmup-bytes 0 {way}")));
    for score in &scores {
        assert!(number(&score["rows"]) == coded[1] && number(&score["skipped_rows"]) == all[1] - coded[1]);
        assert!((number(&score["cmix_bpb"]) - 8.0 * coded[0] / coded[1]).abs() < 1e-9);
        assert!(
            (number(&score["stream_saved_percent"]) - number(&score["saved_percent"]) * coded[0] / all[0]).abs() < 1e-9
        );
        assert!((number(&score["bpb"]) - number(&scores[0]["bpb"])).abs() < 1e-5);
    }
    assert_eq!(site.json("roundtrip run")["identical"], true);

    site.edit("trace.bin", |bytes| {
        let flags = bytes[Foreign::HEADER_BYTES..].iter_mut().step_by(compressor.record_bytes());
        flags.filter(|flags| **flags & 2 != 0).step_by(50).for_each(|flags| *flags ^= 8);
    });
    let flipped = site.json(&format!("eval run {}", ways[2]));
    assert!(flipped["cmix_bpb"] == scores[2]["cmix_bpb"] && flipped["bpb"] != scores[2]["bpb"]);
}

#[test]
fn a_dropped_column_is_asked_for_nowhere() {
    let site = Site::new();
    site.json("train tiny.toml --out run --set model.drop=[\"mixer.1\"]");
    assert_eq!(
        site.json("export run --c-header mixer.h")["columns"],
        json!(["mixer.0", "mixer.2", "mixer.3", "final"])
    );
    assert!(["COLUMNS 4\n", "SLOTS {0, 2, 3, 25}"].iter().all(|line| text(&site.read("mixer.h")).contains(line)));
    site.write("without.res", site.read("trace.res"));
    site.write("without.meta", "slots=3,0,2,25");
    let [with, without] = ["trace", "without"].map(|name| site.json(&format!("eval run --data {name}.res")));
    assert_eq!(with["bpb"], without["bpb"]);
    site.refuses("train tiny.toml --set model.drop=[\"mixer.9\"]", &["mixer.9"]);
}

#[test]
fn prune_drops_junk_and_one_of_two_copies() {
    // Experts 3 and 4 are the best. 0 becomes junk, 1 a copy of 4, and 2 stays as a weaker one.
    let site = Site::foreign(&PLAIN);
    let mut random = mixtrain_train::random::Random::new(9, 0);
    edit_rows(&site, &PLAIN, |_, floats| {
        (floats[2], floats[3]) = (random.signed(), floats[6] + 0.02 * random.signed())
    });
    site.json(&format!("pack trace.bin {PACK} --out copies"));
    let pruned = site.json("prune tiny.toml --data copies --keep 3 --out pruned");
    let mut dropped: Vec<&str> = list(&pruned["dropped"]).iter().map(|name| name.as_str().unwrap()).collect();
    dropped.sort();
    assert!(matches!(dropped[..], ["expert.0", "expert.1" | "expert.4"]), "{pruned}");
    assert_eq!(list(&pruned["steps"]).iter().map(|step| &step["experts"]).collect::<Vec<_>>(), [5, 4, 3]);
    assert_eq!(site.json("train pruned/pruned.toml --out again")["val_bpb"], pruned["steps"][2]["val_bpb"]);
    assert!(text(&site.read("pruned/pruning.svg")).contains("experts kept"));
    assert_eq!(
        list(&site.json("prune tiny.toml --data copies --keep 2 --out pruned")["dropped"])[..2],
        *list(&pruned["dropped"])
    );
    site.refuses("prune tiny.toml --keep 6", &["--keep", "5 experts"]);
}
