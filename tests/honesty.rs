//! The ways to report a gain that is not there.

use mixtrain_data::trace::TraceRecord;
use mixtrain_train::random::Random;
use serde_json::json;

use crate::site::{BLOCK_BYTES, SPLITS, Site, number, records, text};

fn with_bit(record: &TraceRecord, bit: bool) -> TraceRecord {
    TraceRecord::new(record.final_p, bit, record.slots.map(|logit| logit.to_f32()))
}

#[test]
fn later_bits_change_no_earlier_prediction() {
    let site = Site::new();
    let block_start = 8 * (64 + 2 * BLOCK_BYTES);
    for (mode, engine, row) in [
        ("replace", "", 1003),
        ("residual", "", 2048),
        ("replace", "--runtime", 1007),
        ("replace", "--set adapt.rate=3e-3 --set adapt.every_rows=1", 1001),
    ] {
        let mut changed = records(1);
        // The row's own bit changes too; after it, so does all that was recorded.
        changed[block_start + row] = with_bit(&changed[block_start + row], changed[block_start + row].label() == 0);
        changed[block_start + row + 1..].copy_from_slice(&records(2)[block_start + row + 1..]);
        site.json(&format!("train tiny.toml --out {mode} --resume --set model.mode={mode}"));
        let other = Site::of(&changed);
        other.write("model", site.read(&format!("{mode}/model.safetensors")));
        site.json(&format!("eval {mode} {engine} --capture {row}"));
        other.json(&format!("eval model --data data {engine} --capture {row}"));
        let [before, after] = [&site, &other].map(|site| site.captured(&row.to_string(), "b002"));
        assert_eq!(before[..=row], after[..=row]);
        assert_ne!(before[row + 1..], after[row + 1..]);
    }
}

#[test]
fn coin_flips_cost_eight_bits_a_byte() {
    let mut random = Random::new(7, 0);
    let flip = |_| {
        let logits = std::array::from_fn(|_| 0.1 * random.signed());
        TraceRecord::new(32768, random.below(2) == 1, logits)
    };
    let site = Site::of(&(0..8 * (64 + SPLITS.len() * 4096)).map(flip).collect::<Vec<_>>());
    for mode in ["replace", "residual"] {
        site.json(&format!("train tiny.toml --out {mode} --set model.mode={mode} --set train.epochs=4"));
        let bpb = number(&site.json(&format!("eval {mode}"))["bpb"]);
        assert!((7.995..8.1).contains(&bpb), "{bpb}");
    }
}

#[test]
fn a_replace_model_reads_neither_the_final_mixer_nor_final_p() {
    let mut scrambled = records(1);
    for (record, other) in scrambled.iter_mut().zip(records(2)) {
        let mut logits = record.slots.map(|logit| logit.to_f32());
        logits[25] += 0.1 * other.slots[25].to_f32();
        *record = TraceRecord::new(mixtrain_testkit::synthetic::probability(logits[25]), record.label() == 1, logits);
    }
    let sites = [Site::new(), Site::of(&scrambled)];
    for (mode, is_blind) in [("replace", true), ("residual", false)] {
        for site in &sites {
            site.json(&format!("train tiny.toml --out {mode} --set model.mode={mode}"));
        }
        assert_eq!(sites[0].model(mode).weights() == sites[1].model(mode).weights(), is_blind);
        for engine in ["", "--runtime"] {
            let [clean, other] = sites.each_ref().map(|site| site.json(&format!("eval {mode} {engine}")));
            assert_eq!(clean["bpb"] == other["bpb"], is_blind);
            assert_ne!(clean["cmix_bpb"], other["cmix_bpb"]);
        }
    }
}

#[test]
fn train_and_sweep_never_open_a_test_block() {
    let site = Site::new();
    for id in ["b002", "b007"] {
        std::fs::remove_dir_all(site.path("data/blocks").join(id)).unwrap();
    }
    site.json("train tiny.toml --out run");
    site.json("sweep tiny.toml --grid train.max_steps=2");
    site.refuses("eval run", &["b002", "missing"]);
}

#[test]
fn a_score_on_blocks_that_were_trained_on_says_so() {
    let site = Site::trained();
    assert_eq!(site.json("eval run")["trained_on_blocks"], json!([]));
    assert!(!site.says("eval run").contains("trained on"));
    assert_eq!(site.json("eval run --split all")["trained_on_blocks"], json!(["b000", "b001", "b004", "b006"]));

    let outcome = site.json("train tiny.toml --out final --set data.train=[\"all\"]");
    assert!(outcome["val_bpb"].is_null() && outcome["rows_trained"] == 2 * 8 * 8 * BLOCK_BYTES);
    site.json("export final --out file");
    site.json("train tiny.toml --out heir --init file");
    site.json("eval final --capture captured");
    for line in [
        "eval final",
        "eval file --data data",
        "eval heir",
        "compare run final",
        "compare run captured",
        "roundtrip final",
    ] {
        assert!(text(&site.run(line).stdout).contains("trained on b002, b007"), "{line}");
    }
}

#[test]
fn a_config_moves_blocks_between_splits() {
    let site = Site::new();
    site.json("train tiny.toml --out run --set data.train=[\"b002\"] --set data.test=[\"b000\"]");
    let score = site.json("eval run");
    assert_eq!([&score["blocks"][0]["id"], &score["blocks"][1]["id"]], ["b000", "b007"]);
    assert_eq!(score["trained_on_blocks"], json!([]));
    site.refuses("train tiny.toml --set data.val=[\"b999\"]", &["b999", "data.val"]);
}

#[test]
fn text_that_was_trained_on_is_known_at_other_offsets_and_on_its_trace() {
    let site = Site::trained();
    site.json("export run --out file");
    // Its test block, bytes 300 to 700, lies in the first two training blocks of `data`.
    site.json("pack trace.res --out moved --first-byte 300 --block-bytes 400 --splits stv");
    assert_eq!(site.json("eval file --data moved")["trained_on_blocks"], json!(["b000"]));
    assert!(site.says("compare file --data moved").contains("trained on b000"));
    site.warns("train tiny.toml --data moved --init file --out heir", &["trained on text of b000"]);
    site.warns("train tiny.toml --data data --data moved --out both", &["trained on text of b000"]);

    site.write("start.res", &site.read("trace.res")[..448 * 1000]);
    site.write("start.meta", "slots=0,1,2,3,25");
    assert_eq!(site.json("eval file --data trace.res")["trained_on_bytes"], 4 * BLOCK_BYTES);
    assert_eq!(site.json("eval file --data start.res")["trained_on_bytes"], 1000 - 64);
    assert!(site.says("compare file --data trace.res").contains("Not a held-out score"));
    let other = Site::of(&records(2));
    other.write("file", site.read("file"));
    assert_eq!(other.json("eval file --data trace.res")["trained_on_bytes"], 0);
    assert_eq!(other.json("eval file --data data --split all")["trained_on_blocks"], json!([]));
}
