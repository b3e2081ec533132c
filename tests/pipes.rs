//! `pack` on a pipe, which cannot be read twice.

use std::fs::File;
use std::io::Write;
use std::process::{Child, ChildStdin, Output, Stdio};
use std::time::Duration;

use mixtrain_train::random::Random;
use serde_json::Value;

use crate::made_up::{CODED, NEW_STREAM, POSITION, Recording};
use crate::site::{CONFIG, Site, assert_says, list, number, prose, text};

const PACK: &str = "pack - --layout layout.toml --out data --all --block-bytes 500";
const SIDE: &str = "role = \"side\"";
/// A record of so many bytes makes a short stream outlast the 64 MiB that `pack` holds: this is at byte 4,096.
const LONG_RECORD: usize = 2048;
const RECORD_SIZES: [usize; 2] = [64, LONG_RECORD];
const STREAM_BYTES: usize = 6000;

fn recording() -> Recording {
    Recording::calibrated(1, STREAM_BYTES, 2)
}

/// A site with the layout of a recording whose records are padded to `record_bytes`, and that trace.
fn padded(recording: &Recording, keys: &str, record_bytes: usize) -> (Site, Vec<u8>) {
    let site = Site::empty();
    let own_bytes = 12 + 4 * recording.columns.len();
    let layout = recording.layout(keys);
    site.write("layout.toml", layout.replacen(&format!("bytes = {own_bytes}"), &format!("bytes = {record_bytes}"), 1));
    site.write("tiny.toml", CONFIG);
    let pad = |record: &[u8]| [record, &vec![0; record_bytes - own_bytes]].concat();
    (site, recording.trace().chunks(own_bytes).map(pad).collect::<Vec<_>>().concat())
}

fn start(site: &Site, line: &str) -> (Child, ChildStdin) {
    let mut child =
        site.command(line).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let pipe = child.stdin.take().unwrap();
    (child, pipe)
}

/// Whatever happens, the compressor must be able to write all of its trace.
fn piped(site: &Site, line: &str, trace: &[u8]) -> Output {
    let (child, mut pipe) = start(site, line);
    pipe.write_all(trace).unwrap();
    drop(pipe);
    child.wait_with_output().unwrap()
}

#[track_caller]
fn assert_fails(output: &Output, words: &[&str]) {
    assert_says(output, 1, words);
}

#[track_caller]
fn assert_trains_on(site: &Site, bytes: usize) {
    assert_eq!(site.json("inspect data")["rows"], 8 * bytes);
    assert_eq!(site.json("verify data")["ok"], true);
    site.json("train tiny.toml --out run --set train.max_steps=1");
}

fn files_of(site: &Site, data: &str) -> Vec<Value> {
    list(&site.read_json(&format!("{data}/manifest.json"))["blocks"])
        .iter()
        .map(|block| block["files"].clone())
        .collect()
}

#[test]
fn what_came_before_a_nan_trains() {
    for (record_bytes, byte) in [(64, 5300), (64, 300), (LONG_RECORD, 5300), (LONG_RECORD, 1700)] {
        let mut faulty = recording();
        faulty.rows[8 * byte + 3].values[1] = f32::NAN;
        let (site, trace) = padded(&faulty, "", record_bytes);
        assert_fails(&piped(&site, &format!("{PACK} --splits ttttvs"), &trace), &["NaN", "blocks are kept"]);
        assert_trains_on(&site, byte);
        assert!(site.says("inspect data").contains("cut short"));
    }
}

#[test]
fn what_came_before_a_torn_record_trains() {
    for record_bytes in RECORD_SIZES {
        let (site, trace) = padded(&recording(), "", record_bytes);
        assert_fails(&piped(&site, PACK, &trace[..trace.len() - 5]), &["torn", "blocks are kept"]);
        assert_trains_on(&site, STREAM_BYTES - 1);
    }
}

#[test]
fn letters_with_no_stream_to_go_to_give_way_to_the_default_ones() {
    for record_bytes in RECORD_SIZES {
        let (site, trace) = padded(&recording().with_rows(|row| row.position %= 16_000), NEW_STREAM, record_bytes);
        assert_fails(&piped(&site, &format!("{PACK} --splits ttttvs"), &trace), &["more letters", "blocks are kept"]);
        assert_trains_on(&site, STREAM_BYTES);
    }
}

#[test]
fn a_trace_that_ends_halfway_through_its_text_is_never_taken_for_the_whole() {
    let mut half = Recording::of_text(&prose(2 * STREAM_BYTES));
    half.rows.truncate(8 * STREAM_BYTES);
    for record_bytes in RECORD_SIZES {
        let (site, trace) = padded(&half, &[CODED, POSITION].concat(), record_bytes);
        site.write("text", prose(2 * STREAM_BYTES));
        let words = ["end at byte 6000 of the 12000", "first 6000 bytes"];
        assert_fails(&piped(&site, &format!("{PACK} --text text"), &trace), &words);
        assert_trains_on(&site, STREAM_BYTES);
        site.write("trace", trace);
        for command in ["eval run --data", "pack --out other", "inspect"] {
            site.refuses(&format!("{command} trace --layout layout.toml --text text"), &words);
        }
        // A compressor is sure of every bit in a long run, so that needs no record.
        site.write("text", [prose(STREAM_BYTES), vec![0; STREAM_BYTES]].concat());
        for data in ["data", "trace --layout layout.toml --text text"] {
            let said = site.says(&format!("eval run --data {data}"));
            assert!(said.contains("not of the whole archive") && !said.contains("archive takes"), "{said}");
        }
    }
}

#[test]
#[cfg(unix)]
fn the_finished_blocks_train_after_a_kill() {
    for signal in ["KILL", "TERM"] {
        let (site, trace) = padded(&recording(), "", LONG_RECORD);
        let (child, mut pipe) = start(&site, PACK);
        pipe.write_all(&trace[..8 * 5400 * LONG_RECORD]).unwrap();
        let listed = || std::fs::read(site.path("data/manifest.json")).is_ok_and(|own| text(&own).contains("b009"));
        while !listed() {
            std::thread::sleep(Duration::from_millis(5));
        }
        site.tool("sh", &["-c", &format!("kill -{signal} {}", child.id())]);
        assert!(!child.wait_with_output().unwrap().status.success());
        let bytes = number(&site.json("inspect data")["rows"]) as usize / 8;
        assert!((5000..=5400).contains(&bytes), "{bytes}");
        assert_trains_on(&site, bytes);
    }
}

#[test]
fn a_bad_command_is_refused_before_the_first_byte() {
    let (site, trace) = padded(&recording(), NEW_STREAM, 64);
    assert!(piped(&site, PACK, &trace).status.success());
    let cases = [
        ("--out data", "a data set already"),
        ("--out new --splits tx", "t, v and s"),
        ("--out new --blocks 4", "--block-bytes"),
        ("--out new --block-bytes 10 --warmup-bytes 10", "--warmup-bytes"),
        ("--out new --first-byte 9", "--first-byte"),
        ("--out new --second channel", "[second]"),
        ("--out tiny.toml/new", "tiny.toml"),
    ];
    for (flags, cause) in cases {
        // The pipe stays open and empty, so a command that read it first would never end.
        let (child, _pipe) = start(&site, &format!("pack - --layout layout.toml {flags}"));
        assert_fails(&child.wait_with_output().unwrap(), &[cause]);
    }
}

/// A site whose layout has a side column in a second file, with a record for each byte; its trace; and that file.
fn with_channel(record_bytes: usize) -> (Site, Vec<u8>, Vec<u8>) {
    let (site, trace) = padded(&recording(), "", record_bytes);
    let more = format!(
        "[[columns]]\nname = \"state\"\nfile = \"second\"\noffset = 0\ntype = \"f32\"\n{SIDE}\n\
         [second]\nheader_bytes = 4\nrecord_bytes = 4\nevery_rows = 8\n"
    );
    site.edit("layout.toml", |layout| layout.extend(more.bytes()));
    let mut random = Random::new(2, 0);
    (site, trace, (0..=STREAM_BYTES).flat_map(|_| random.signed().to_le_bytes()).collect())
}

#[test]
fn the_second_file_may_lag_behind_the_pipe() {
    for record_bytes in RECORD_SIZES {
        let (site, trace, channel) = with_channel(record_bytes);
        let (child, mut pipe) = start(&site, &format!("{PACK} --second channel"));
        let mut file = None;
        // The compressor makes the file late, and flushes each part of it only after the records that it serves.
        for (records, state) in trace.chunks(8000 * record_bytes).zip(channel.chunks(4000)) {
            pipe.write_all(records).unwrap();
            file.get_or_insert_with(|| File::create(site.path("channel")).unwrap()).write_all(state).unwrap();
        }
        drop(pipe);
        file.unwrap().write_all(&channel[4 * STREAM_BYTES..]).unwrap();
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success(), "{}", text(&output.stderr));
        site.write("trace", trace);
        site.json("pack trace --second channel --layout layout.toml --out file --all --block-bytes 500");
        assert_eq!(files_of(&site, "data"), files_of(&site, "file"));
    }
}

#[test]
fn the_second_file_of_another_recording_is_refused() {
    for record_bytes in RECORD_SIZES {
        let (site, trace, channel) = with_channel(record_bytes);
        site.write("channel", channel.repeat(2));
        assert_fails(&piped(&site, &format!("{PACK} --second channel"), &trace), &["channel", "same run", "rename"]);
        site.refuses("train tiny.toml --out run", &["manifest"]);
        assert!(site.path("data/refused-manifest.json").exists());
    }
}

#[test]
fn a_side_column_that_outgrows_the_start_is_stored_as_a_file_stores_it() {
    let grown = recording()
        .with_column("position", SIDE, |row| row.position.saturating_sub(33_000) as f32)
        .with_rows(|row| row.is_skipped = row.position % 11 == 0);
    let (site, trace) = padded(&grown, crate::made_up::SKIP, LONG_RECORD);
    assert!(piped(&site, PACK, &trace).status.success());
    site.write("trace", trace);
    site.json("pack trace --layout layout.toml --out file --all --block-bytes 500");
    assert_eq!(files_of(&site, "data"), files_of(&site, "file"));
    let [piped, file] = ["data", "file"].map(|data| site.read_json(&format!("{data}/manifest.json")));
    assert!(["named_columns", "int8_clip_counts_per_col"].iter().all(|key| piped[key] == file[key]));
    assert_eq!(site.json("verify data")["ok"], true);
}
