//! Many files, each a stream from a cold start.

use std::io::Write;
use std::process::Stdio;

use mixtrain_runtime::file::container::Container;
use serde_json::Value;

use crate::made_up::{NEW_STREAM, Recording};
use crate::site::{CONFIG, Site, list, number, prose, text};

const LENGTHS: [usize; 6] = [2100, 1, 1700, 13, 1500, 900];
const FILES: &str = "f0 f1 f2 f3 f4 f5 --layout f0.toml";

fn files() -> Site {
    let site = Site::empty();
    for (at, bytes) in LENGTHS.into_iter().enumerate() {
        Recording::of_text(&prose(3000 * at + bytes)[3000 * at..]).write(&site, &format!("f{at}"), NEW_STREAM);
    }
    site.write("joined", (0..6).flat_map(|at| site.read(&format!("f{at}"))).collect::<Vec<u8>>());
    site.write("tiny.toml", CONFIG);
    site
}

fn block_keys(site: &Site, data: &str, key: &str) -> Vec<Value> {
    list(&site.read_json(&format!("{data}/manifest.json"))["blocks"]).iter().map(|block| block[key].clone()).collect()
}

fn pipe(site: &Site, line: &str, input: &[u8]) {
    let mut child =
        site.command(line).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{}", text(&output.stderr));
}

#[test]
fn the_letters_of_splits_go_to_whole_files() {
    let site = files();
    site.json(&format!("pack {FILES} --out data --splits tttvvs --block-bytes 1000"));
    let splits = ["train"; 6].into_iter().chain(["val"; 3]).chain(["test"]);
    assert_eq!(block_keys(&site, "data", "split"), splits.collect::<Vec<_>>());
    assert_eq!(site.json("verify data")["ok"], true);
    site.refuses(&format!("pack {FILES} --out other --splits tttttvs"), &["more letters", "6 streams"]);
}

#[test]
fn files_a_flag_and_a_pipe_give_the_same_blocks() {
    let site = files();
    site.json(&format!("pack {FILES} --out files"));
    site.json("pack joined --layout f0.toml --out flagged");
    pipe(&site, "pack - --layout f0.toml --out piped", &site.read("joined"));
    for (data, key) in [("flagged", "files"), ("flagged", "split"), ("piped", "files"), ("piped", "split")] {
        assert_eq!(block_keys(&site, data, key), block_keys(&site, "files", key));
    }
}

#[test]
fn a_pipe_too_long_to_hold_gives_the_blocks_of_its_file() {
    let site = Site::empty();
    let stream = Recording::calibrated(1, 3000, 250);
    stream.write(&site, "one", NEW_STREAM);
    let trace = stream.trace().repeat(3);
    site.write("all", &trace);
    let flags = "--layout one.toml --block-bytes 700 --splits tvs";
    site.json(&format!("pack all --out file {flags}"));
    pipe(&site, &format!("pack - --out piped {flags}"), &trace);
    for key in ["files", "split", "stream", "byte_start", "cmix_bits_per_byte"] {
        assert_eq!(block_keys(&site, "piped", key), block_keys(&site, "file", key));
    }
}

#[test]
fn each_stream_is_scored_from_a_cold_start() {
    let site = files();
    site.json(&format!("pack {FILES} --out data --splits tttvvs"));
    site.json("train tiny.toml --out run --set model.mode=residual --set adapt.rate=1e-3");
    let eval = |data: &str| site.json(&format!("eval run --layout f0.toml --data {data}"));
    let together = eval("f0 --data f1 --data f2 --data f3 --data f4 --data f5");
    let joined = eval("joined");
    for key in ["coded_bytes", "cmix_coded_bytes"] {
        let alone: Vec<Value> = (0..6).map(|at| eval(&format!("f{at}"))[key].clone()).collect();
        for found in [&together, &joined] {
            assert_eq!(list(&found["streams"]).iter().map(|stream| stream[key].clone()).collect::<Vec<_>>(), alone);
            assert_eq!(number(&found[key]), alone.iter().map(number).sum::<f64>());
        }
    }
    let blocks = site.json("eval run --split all");
    assert!((number(&blocks["bpb"]) - number(&together["bpb"])).abs() < 1e-9);
    site.refuses("eval run --data data --data data", &["only for traces"]);
}

#[test]
fn a_short_first_data_set_does_not_set_the_reset_period() {
    let site = files();
    site.json("pack f0 --layout f0.toml --out short --all --block-bytes 16");
    site.json("pack f2 --layout f0.toml --out long --all --block-bytes 400 --splits ttv");
    site.json("train tiny.toml --data short --data long --out run --set train.max_steps=1");
    assert_eq!(site.json("inspect run")["reset_bytes"], 400);
}

#[test]
fn twenty_thousand_streams_pack_train_resume_and_score() {
    let site = Site::empty();
    let recording = Recording::calibrated(1, 40_000, 2).with_rows(|row| row.position %= 16);
    let trace = recording.write(&site, "trace", NEW_STREAM);
    assert_eq!(site.json(&format!("pack {trace} --out data"))["blocks"], 20_000);
    site.write("tiny.toml", CONFIG);
    site.json("train tiny.toml --out run --set train.max_steps=2");
    // Longer streams each add their hashes to the checkpoint's header.
    site.edit("run/checkpoint.safetensors", |bytes| {
        let mut file = Container::from_bytes(bytes, "mixtrain-checkpoint", u32::MAX).unwrap();
        file.set("filler", &"x".repeat(20_000 * 400));
        *bytes = file.to_bytes();
    });
    assert_eq!(site.json("train tiny.toml --out run --resume --set train.max_steps=3")["steps"], 3);
    assert_eq!(list(&site.json(&format!("eval run --data {trace}"))["streams"]).len(), 20_000);
}

#[test]
fn inspect_gives_the_cost_of_val_that_train_does() {
    let site = files();
    site.json(&format!("pack {FILES} --out data --splits tvvvts"));
    let trained = number(&site.json("train tiny.toml --out run --set train.max_steps=1")["val_cmix_bpb"]);
    let val = &site.json("inspect data")["splits"][1];
    assert!(
        (number(&val["recorded_bpb"]) - trained).abs() < 1e-6 && (number(&val["cmix_bpb"]) - trained).abs() < 1e-12
    );
}

#[test]
fn a_residual_model_does_not_lose_on_a_stream_unlike_its_own() {
    // Here the first expert is right and `final_p` is timid. On the other stream it is the reverse.
    let timid = Recording::calibrated(1, 6000, 2).with_column(
        "bold",
        "vouched = true",
        |row| if row.bit { 0.5 } else { -0.5 } + row.values[0],
    );
    let site = timid.packed("");
    let unlike = Recording::calibrated(2, 8000, 2)
        .with_column("bold", "vouched = true", |row| row.values[1])
        .write(&site, "unlike", "");
    let sizes = |settings: &str| {
        site.json(&format!("train tiny.toml --out run{} --set model.mode=residual {settings}", settings.len()));
        let found = site.json(&format!("eval run{} --data {unlike}", settings.len()));
        ["coded_bytes", "cmix_coded_bytes"].map(|key| number(&found[key]))
    };
    let [own, stock] = sizes("");
    assert!(own <= 1.001 * stock + 2.0, "{own} and {stock}");
    assert!(sizes("--set model.fallback=false")[0] > 1.01 * stock);
    assert!(number(&site.json("eval run0")["saved_percent"]) > 5.0);
}
