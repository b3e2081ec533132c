//! Online mixers before and after the network.

use std::io::Write;
use std::process::Stdio;

use mixtrain_testkit::foreign::Foreign;
use mixtrain_train::random::Random;
use serde_json::json;

use crate::made_up::{CODED, Recording, SKIP};
use crate::site::{CONFIG, Site, list, number, prose, text};

const BEFORE: &str = "[online_before]\nselectors = [[\"byte1\"], [\"confidence\", \"place\"], [\"column:*\"]]\n";
const BLOCKS: &str = "--block-bytes 500 --ctx-bytes 100 --warmup-bytes 0";

/// Random bits with two experts, of which `zone` says which is right: the one numbered `zone + shift`, modulo 2.
fn zoned(seed: u64, bytes: usize, shift: u32) -> Recording {
    let mut random = Random::new(seed, 5);
    let zone = |position: u32| position / 24 % 2;
    Recording::calibrated(seed, bytes, 2)
        .with_rows(|row| row.values[(zone(row.position) + shift + 1) as usize % 2] = 4.0 * random.signed())
        .with_column("zone", "role = \"context\"", |row| zone(row.position) as f32)
}

/// A site with a `trace` of `recording`, and with `online.toml`, which is `tiny.toml` with mixers before the network.
fn site_of(recording: &Recording, keys: &str) -> Site {
    let site = Site::empty();
    recording.write(&site, "trace", keys);
    site.write("tiny.toml", CONFIG);
    site.write("online.toml", [CONFIG, BEFORE].concat());
    site
}

fn saved_in_last_quarter(site: &Site, line: &str) -> f64 {
    number(&site.json(line)["saved_percent_by_quarter"][3])
}

#[test]
fn they_learn_a_stream_that_is_unlike_the_training_data() {
    let site = site_of(&zoned(1, 4000, 0), "");
    site.json("pack trace --layout trace.toml --out data");
    let unseen = zoned(2, 8000, 1).write(&site, "unseen", "");
    let keyed = "--set features.contexts=[{key=[\"zone\"]}]";
    site.json(&format!("train tiny.toml --out frozen {keyed}"));
    site.json(&format!("train online.toml --out before {keyed}"));
    let saved = |model: &str| saved_in_last_quarter(&site, &format!("eval {model} --data {unseen}"));
    let frozen = saved("frozen");
    // `final_p` is each bit's true probability, so the best that a model can do is to save nothing.
    for found in [saved("before"), saved("frozen --set online_after.selectors=[[\"zone\"]]")] {
        assert!((-6.0..0.5).contains(&found) && found > frozen + 5.0, "{found} against {frozen}");
    }
}

#[test]
fn blocks_end_to_end_get_the_scores_of_their_trace() {
    let site = site_of(&zoned(1, 4000, 0).skipping_beyond(3.5), SKIP);
    site.json(&format!("pack trace --layout trace.toml --out data --all {BLOCKS} --splits ttvs"));
    site.json("init mixers");
    let trained = site.json("train mixers.toml --data data --out run --set model.fallback=false");
    let bpb = |flags: &str| number(&site.json(&format!("eval run {flags}"))["bpb"]);
    let along = bpb("--data trace --layout trace.toml");
    assert!((bpb("--split all --runtime") - along).abs() < 1e-9);
    assert!((bpb("--split all --device cpu") - along).abs() < 1e-4);
    assert!((number(&trained["val_bpb"]) - bpb("--split val --runtime")).abs() < 1e-4);
    let trip = site.json("roundtrip run --split all");
    let bytes = number(&site.json("eval run --data trace --layout trace.toml")["coded_bytes"]);
    assert!(trip["identical"] == true && (number(&trip["coded_bytes"]) - bytes).abs() < 20.0, "{trip}");
}

#[test]
fn a_test_block_changes_no_weight_and_need_not_be_there() {
    let site = site_of(&zoned(1, 4000, 0), "");
    site.json(&format!("pack trace --layout trace.toml --out data --all {BLOCKS} --splits tstv"));
    // The config makes one more block a test block.
    let train = "train online.toml --set data.test=[\"b002\"] --out";
    site.json(&format!("{train} whole"));
    for block in ["b001", "b002", "b005"] {
        std::fs::remove_dir_all(site.path(format!("data/blocks/{block}"))).unwrap();
    }
    site.json(&format!("{train} part --cache-dir other"));
    assert_eq!(site.model("whole").weights(), site.model("part").weights());
}

#[test]
fn sampled_blocks_keep_the_logits_of_mixers_that_saw_every_row() {
    // The start of a pipe is packed as a file is, so this trace is longer than that.
    let padding =
        |recording: Recording, at: usize| recording.with_column(&format!("pad.{at}"), "role = \"side\"", |_| 0.0);
    let site = site_of(&(0..250).fold(zoned(1, 9000, 0), padding), "");
    assert!(site.read("trace").len() > 64 << 20);
    let pack = |out: &str, flags: &str| format!("pack {flags} --layout trace.toml --out {out} {BLOCKS} --splits tv");
    site.json(&pack("all", "trace --all --online online.toml"));
    site.json(&pack("file", "trace --one-in 4 --online online.toml"));
    let mut child =
        site.command(&pack("pipe", "- --one-in 4 --online online.toml")).stdin(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(&site.read("trace")).unwrap();
    assert!(child.wait().unwrap().success());
    let logits = |data: &str, block: usize| site.read(&format!("{data}/blocks/b{block:03}/online_i8.bin"));
    for data in ["file", "pipe"] {
        assert_eq!(list(&site.read_json(&format!("{data}/manifest.json"))["blocks"]).len(), 5);
        assert!((0..5).all(|block| logits(data, block) == logits("all", 4 * block)), "{data}");
        assert_eq!(site.json(&format!("verify {data}"))["ok"], true);
    }

    // A run takes those logits, which are the ones that it would compute on every block. Without them it warns.
    let train = "train online.toml --set train.max_steps=0 --set features.turned=false --data";
    assert!(!site.says(&format!("{train} pipe --out run")).contains("younger"));
    site.json(&pack("plain", "trace --all"));
    let costs = |data: &str| site.json(&format!("eval run --split all --data {data}"))["blocks"].clone();
    let [sampled, whole] = ["pipe", "plain"].map(costs);
    assert!((0..5).all(|block| sampled[block]["bpb"] == whole[4 * block]["bpb"]));
    site.warns(&format!("{train} pipe --out other --set online_before.rate=0.01"), &["see only 29%", "--online"]);
    site.refuses(&pack("file", "trace --one-in 4"), &["online mixers"]);
    site.refuses(&pack("none", "trace --online tiny.toml"), &["tiny.toml", "[online_before]"]);
}

#[test]
fn a_sweep_ranks_selectors_and_rates_along_a_trace() {
    let site = site_of(&zoned(1, 8000, 0), "");
    site.json("init mixers");
    let grid = "online_before.selectors=[[\"byte1\"]],[[\"zone\"]] online_before.rate=1e-5,0.008";
    let sweep = format!("--data trace --layout trace.toml --set online_before.last_rate=1e-5 --grid {grid}");
    let ranking = site.json(&format!("sweep mixers.toml {sweep}"));
    let best = &ranking["entries"][0];
    assert_eq!(best["settings"], json!({"online_before.selectors": "[[\"zone\"]]", "online_before.rate": "0.008"}));
    assert!((-6.0..0.5).contains(&number(&best["saved_percent_in_last_quarter"])), "{best}");
    assert!(number(&ranking["entries"][1]["val_saved_percent"]) < -15.0 && !site.path("runs").exists());
    site.refuses(&format!("sweep online.toml {sweep}"), &["online mixers alone", "pack"]);
}

#[test]
fn the_wide_config_takes_few_and_many_experts_and_rows_without_text() {
    let train = "train wide.toml --data data --out run --set train.max_steps=3 --set train.batch_rows=512";
    for experts in [20, 2000] {
        let site = Site::empty();
        Foreign { seed: 1, experts, sides: 0, has_final: true, skipped: 0.0 }.write(&site.path(""), 400);
        site.json("pack trace.bin --layout layout.toml --out data --all --block-bytes 100 --splits ttvs");
        site.json("init wide");
        site.json(train);
        let model = site.json("inspect run");
        assert!(list(&model["columns"]).len() == experts + 1 && number(&model["table_bytes"]) < 600e6, "{experts}");
        assert_eq!(site.json("roundtrip run")["identical"], true);
    }
    let site = zoned(1, 2000, 0).skipping_beyond(3.5).coded_only().packed(CODED);
    site.json("init wide");
    site.json(train);
    assert_eq!(site.json("inspect run")["online_before"]["selectors"], json!([["column:zone"]]));
}

#[test]
fn they_stay_near_the_compressor_on_odd_data() {
    let site = Site::empty();
    site.write("prose", prose(20_000));
    site.write("zeros", [0; 20_000]);
    site.write("counters", (0..2500u32).flat_map(|step| (1000 + 3 * step).to_le_bytes()).collect::<Vec<_>>());
    site.json("record prose --out prose.res");
    site.json("pack prose.res --out data");
    site.json("init wide");
    site.json("train wide.toml --data data --out run --device cpu --set train.epochs=1 --set train.batch_rows=2048");
    for name in ["zeros", "counters"] {
        site.json(&format!("record {name} --out {name}.res"));
        let found = site.json(&format!("eval run --data {name}.res"));
        assert!(number(&found["coded_bytes"]) <= 1.03 * number(&found["cmix_coded_bytes"]) + 200.0, "{name}: {found}");
    }
}

#[test]
fn bad_settings_are_named() {
    let site = zoned(1, 1000, 0).with_column("word", "role = \"context\"", |_| 1.0).packed("");
    for (setting, words) in [
        ("online_before.selectors=[[\"nothing\"]]", &["online_before.selectors", "nothing"][..]),
        ("online_after.selectors=[[\"expert.0\"]]", &["online_after.selectors", "role context"]),
        ("online_after.selectors=[[\"word\"]]", &["column:word", "text:word"]),
        ("online_before.rate=2", &["online_before.rate", "0.1"]),
        ("online_after.decay_rows=0", &["online_after.decay_rows"]),
        ("online_before.without_experts=true", &["online_before.without_experts", "[online_after]"]),
        ("online_before.max_vectors=0", &["online_before.max_vectors"]),
    ] {
        site.refuses(&format!("train tiny.toml --out run --set {setting}"), words);
    }
    site.json("train tiny.toml --out run --set online_before.selectors=[[\"Column:Word\"],[\"TEXT:word\"]]");
    site.refuses("eval run --set online_before.selectors=[]", &["online_before.selectors", "training again"]);
    site.edit("trace.toml", |layout| *layout = text(layout).replace("\"context\"", "\"online\"").into());
    site.refuses("pack trace --layout trace.toml --out other", &["role online"]);
}
