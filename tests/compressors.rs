//! `--compressor`: mixtrain runs a compressor itself, proves its trace, and checks its wiring.

use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::Value;

use crate::site::{CONFIG, Site, assert_says, list, number, prose, repository, text};

const RECORDER: &str = concat!("'", env!("CARGO_BIN_EXE_mixtrain"), "' record {input} --out {trace}");
const TOY_LAYOUT: &str = r#"
record_bytes = 20
final_p = { offset = 2, type = "u16" }
bit = { offset = 0, mask = 1 }
skip = { offset = 0, mask = 2 }
columns = [
  { name = "order", offset = 4, type = "f32", count = 3 },
  { name = "side", offset = 16, type = "f32", role = "side" },
]
"#;
const STATE: &str = r#"{ name = "state", file = "second", offset = 0, type = "f32", role = "side" },
]
second = { record_bytes = 4, every_rows = 8 }"#;
const TEXTS: [&str; 3] = ["a.txt", "b.txt", "c.txt"];

/// Has the `TEXTS`, and `tiny.toml`.
fn site() -> Site {
    let site = Site::empty();
    let all = prose(18_000);
    for (name, range) in TEXTS.into_iter().zip([0..7000, 7000..13_000, 13_000..18_000]) {
        site.write(name, &all[range]);
    }
    site.write("tiny.toml", CONFIG);
    site
}

/// Also has `toy`, with the layouts `toy.toml`, `second.toml` and `coded.toml`.
fn toy_site() -> Site {
    let site = site();
    build_toy(&site, &["-o", "toy"]);
    let with_second = TOY_LAYOUT.replace("\n]", &format!("\n{STATE}"));
    let coded = "rows = \"coded\"\nplace = { offset = 1, type = \"u8\" }";
    site.write("toy.toml", TOY_LAYOUT);
    site.write("coded.toml", with_second.replace("skip = { offset = 0, mask = 2 }", coded));
    site.write("second.toml", with_second);
    site
}

fn build_toy(site: &Site, more: &[&str]) {
    let source = repository().join("tests/toy.c");
    site.tool("gcc", &[&["-O2", "-I.", source.to_str().unwrap()], more, &["-lm"]].concat());
}

fn toy(habits: &str) -> String {
    format!("./toy {habits} {{input}} {{output}} {{trace}}")
}

fn command(site: &Site, line: &str, compressor: &str) -> Command {
    let mut command = site.command(line);
    command.args(["--compressor", compressor]).env("TMPDIR", site.path("temporary"));
    std::fs::create_dir_all(site.path("temporary")).unwrap();
    command
}

#[track_caller]
fn result(command: &mut Command) -> Value {
    let output = command.arg("--json").output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", text(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[track_caller]
fn assert_refused(mut command: Command, words: &[&str]) {
    assert_says(&command.output().unwrap(), 1, words);
}

/// All that two data sets must share: their blocks, with each file's hash, and their columns' ranges.
fn blocks(site: &Site, folder: &str) -> [Value; 2] {
    let manifest = site.read_json(&format!("{folder}/manifest.json"));
    assert!(!list(&manifest["blocks"]).is_empty());
    ["blocks", "columns"].map(|key| manifest[key].clone())
}

/// The runs of the toy on the file with this name, and not on its twins.
fn runs_on(site: &Site, name: &str) -> Vec<String> {
    let log = text(&std::fs::read(site.path("runs.log")).unwrap_or_default());
    let is_own = |line: &&str| line.ends_with(name) && !line.contains("mixtrain-twin");
    log.lines().filter(is_own).map(|line| line.split(' ').next().unwrap().into()).collect()
}

#[test]
fn the_built_in_compressor_gives_the_blocks_and_scores_that_its_traces_give() {
    let site = site();
    TEXTS.iter().for_each(|name| drop(site.json(&format!("record {name} --out {name}.res"))));
    for (out, inputs, flags) in [("one", &TEXTS[..1], "--block-bytes 900"), ("data", &TEXTS[..], "--splits ttv")] {
        let packed = result(&mut command(&site, &format!("pack {} --out {out} {flags}", inputs.join(" ")), RECORDER));
        site.json(&format!("pack {}.res --out by-hand-{out} {flags}", inputs.join(".res ")));
        assert_eq!(blocks(&site, out), blocks(&site, &format!("by-hand-{out}")));
        assert!(packed["proved"] == true && site.json(&format!("verify {out}"))["proved"] == true);
    }
    assert_eq!(site.json("train tiny.toml --out run")["proved"], true);
    let run = result(&mut command(&site, "eval run --data c.txt --data b.txt", RECORDER));
    let by_hand = site.json("eval run --data c.txt.res --data b.txt.res");
    for key in ["/bpb", "/saved_percent_by_quarter/0", "/saved_percent_by_quarter/3"] {
        assert!((number(run.pointer(key).unwrap()) - number(by_hand.pointer(key).unwrap())).abs() < 1e-9, "{key}");
    }
    for key in ["coded_bytes", "cmix_coded_bytes", "rows", "trained_on_bytes"] {
        assert!(run[key] == by_hand[key] && !run[key].is_null(), "{key}: {} {}", run[key], by_hand[key]);
    }
    assert!(run["proved"] == true && by_hand["proved"] == false);
    assert_eq!(result(&mut command(&site, "verify a.txt", RECORDER))["proved"], true);
    assert_eq!(std::fs::read_dir(site.path("temporary")).unwrap().count(), 0);
}

#[test]
fn a_files_name_stays_one_argument_and_a_name() {
    let site = site();
    let names = ["a b;$(touch x).txt", "-rf", "{trace} 'é\"\n"];
    names.iter().zip(TEXTS).for_each(|(name, own)| site.write(name, site.read(own)));
    let mut pack = command(&site, "pack --out data --json --splits ttv", RECORDER);
    assert_says(&pack.arg("--").args(names).output().unwrap(), 0, &[]);
    assert_eq!(site.json("inspect data")["rows"], 8 * 18_000);
    assert!(!site.path("x").exists());
}

#[test]
fn a_bad_command_is_refused_before_anything_is_made() {
    let site = site();
    site.write("empty", "");
    for (inputs, compressor, words) in [
        ("a.txt", "./absent {input} {trace}", ["cannot start", "absent"]),
        ("a.txt", "cat {input}", ["--compressor", "{trace}"]),
        ("a.txt", "cat '{input} {trace}", ["--compressor", "quot"]),
        ("a.txt", "cat {input} {trace} {second}", ["{second}", "layout"]),
        ("a.txt ./a.txt", RECORDER, ["a.txt", "twice"]),
        ("a.txt empty", RECORDER, ["empty", "is empty"]),
        ("a.txt temporary", RECORDER, ["temporary", "not a file"]),
    ] {
        assert_refused(command(&site, &format!("pack {inputs} --out data"), compressor), &words);
    }
    assert!(!site.path("data").exists());
}

#[test]
#[ignore = "needs gcc"]
fn no_leak_passes_the_proof_and_no_honest_compressor_fails_it() {
    let site = toy_site();
    let leaks = [
        ("half-update", ["order.1", "after the update"]),
        ("last-place", ["order.2", "after the update"]),
        ("own-byte", ["side", "the trace leaks"]),
        ("far-ahead", ["side", "later bytes"]),
        ("late-second", ["state", "one record late"]),
        ("late-final", ["final_p", "after the update"]),
        ("own-skip", ["skip", "own bit"]),
        ("process-id", ["side", "not deterministic"]),
    ];
    for (layout, habits) in [("second", ""), ("second", "skips"), ("second", "transform"), ("coded", "skips,coded")] {
        let verify = |leak: &str| {
            let compressor = toy(&format!("{habits},{leak}")) + " {second}";
            command(&site, &format!("verify a.txt --layout {layout}.toml"), &compressor)
        };
        let honest = result(&mut verify(""));
        assert!(honest["ok"] == true && honest["proved"] == true, "{habits}: {honest}");
        for (leak, words) in leaks {
            // With coded rows alone, a row that is left out or a late final_p shows only in that no twin agrees.
            let is_unnamed = layout == "coded" && ["own-skip", "late-final"].contains(&leak);
            assert_refused(verify(leak), if is_unnamed { &["a.txt"] } else { &words });
        }
    }
    assert_refused(command(&site, "pack a.txt --layout toy.toml --out data", &toy("half-update")), &["order.1"]);
    assert!(!site.path("data").exists());
}

#[test]
#[ignore = "needs gcc"]
fn a_second_file_and_side_columns_are_packed_as_by_hand() {
    let site = toy_site();
    for (layout, habits) in [("second", "skips"), ("coded", "skips,coded")] {
        // Without a proof, one of the toy's honest columns looks like a leak.
        let vouched = text(&site.read(&format!("{layout}.toml"))).replace("count = 3", "count = 3, vouched = true");
        site.write("vouched.toml", vouched);
        let flags = format!("--layout {layout}.toml --splits ttv");
        let mut by_hand = format!("pack --layout vouched.toml --splits ttv --out by-hand-{layout}");
        for name in TEXTS {
            site.tool("./toy", &[habits, name, "archive", &format!("{name}.trace"), &format!("{name}.second")]);
            by_hand += &format!(" {name}.trace --second {name}.second");
        }
        site.json(&by_hand);
        let pack = format!("pack {} {flags} --out {layout} --jobs 3", TEXTS.join(" "));
        result(&mut command(&site, &pack, &(toy(habits) + " {second}")));
        assert_eq!(blocks(&site, layout), blocks(&site, &format!("by-hand-{layout}")));
    }
}

#[test]
#[ignore = "needs gcc"]
fn data_without_a_proof_is_called_unproved() {
    let site = toy_site();
    for (out, flag, proved) in [("proved", "", true), ("unproved", "--no-proof", false)] {
        let pack = format!("pack {} --layout toy.toml --splits tvs --out {out} {flag}", TEXTS.join(" "));
        assert_eq!(result(&mut command(&site, &pack, &toy("honest")))["proved"], proved);
        let train = format!("train tiny.toml --data {out} --out run-{out}");
        for line in [train, format!("eval run-{out}"), format!("compare run-{out} --html {out}.html")] {
            assert_eq!(site.says(&line).matches("Unproved").count(), usize::from(!proved), "{line}");
        }
        assert_eq!(text(&site.read(&format!("{out}.html"))).contains("Unproved"), !proved);
        assert_eq!(site.json(&format!("eval run-{out}"))["proved"], proved);
    }
}

#[test]
#[ignore = "needs gcc"]
fn an_archive_that_is_not_the_traces_cost_is_reported() {
    let site = toy_site();
    for (habit, cause) in [("half-trace", "bits are missing"), ("timid-final", "not what the coder used")] {
        assert_refused(command(&site, "verify a.txt --layout toy.toml", &toy(habit)), &["the archive of", cause]);
    }
    let mut pack = command(&site, "pack a.txt --layout toy.toml --out data", &toy("half-trace"));
    assert_says(&pack.output().unwrap(), 0, &["bits are missing"]);
}

#[test]
#[ignore = "needs gcc"]
fn a_failure_names_its_file_and_keeps_the_others() {
    for (word, deed) in [("crash", "out of luck"), ("mute", "wrote no trace"), ("hang", "seems to hang")] {
        let site = toy_site();
        site.write("bad.txt", [word.as_bytes(), &prose(3000)].concat());
        let pack = |out: &str| {
            let line =
                format!("pack a.txt bad.txt b.txt c.txt --layout toy.toml --timeout 2 --splits tttv --out {out}");
            command(&site, &line, &toy("honest"))
        };
        assert_refused(pack("data"), &["bad.txt", deed, "3 of 4 files are done"]);
        assert!(site.json("verify data")["ok"] == true && site.json("inspect data")["rows"] == 8 * 18_000);

        site.write("mended", "");
        assert_eq!(result(&mut pack("data"))["proved"], true);
        result(&mut pack("data"));
        assert_eq!(["a.txt", "bad.txt", "c.txt"].map(|name| runs_on(&site, name).len()), [1, 2, 1]);
        result(&mut pack("at-once"));
        assert_eq!(blocks(&site, "data"), blocks(&site, "at-once"));
        assert_refused(command(&site, "pack a.txt --layout toy.toml --out data", &toy("honest")), &["other files"]);
    }
}

#[test]
#[ignore = "needs gcc"]
fn the_start_of_a_lone_file_outlives_its_crash_and_any_worse_attempt() {
    let site = toy_site();
    let pack = |input: &str| {
        let line = format!("pack {input} --layout toy.toml --all --block-bytes 500 --out data");
        command(&site, &line, &toy("tires"))
    };
    assert_refused(pack("a.txt"), &["a.txt", "blocks are kept"]);
    let kept = site.read_json("data/manifest.json");
    assert!(list(&kept["blocks"]).len() >= 9 && !kept["vouched_columns"].to_string().contains("final_p"));
    assert_refused(pack("c.txt"), &["a recording of a.txt"]);
    site.write("sooner", "");
    assert_refused(pack("a.txt --no-proof"), &["a.txt", "failed"]);
    assert!(site.read_json("data/manifest.json") == kept && site.json("verify data")["ok"] == true);
}

#[test]
#[ignore = "needs gcc"]
fn a_compressor_that_was_built_again_is_not_taken_for_the_old_one() {
    let site = toy_site();
    let pack = || command(&site, "pack a.txt --layout toy.toml --out data", &format!("env A=b {}", toy("honest")));
    assert!(result(&mut pack())["skipped"] == 0 && result(&mut pack())["skipped"] != 0);
    build_toy(&site, &["-O0", "-o", "toy"]);
    assert_refused(pack(), &["another compressor"]);
}

#[test]
#[ignore = "needs gcc"]
fn a_signal_ends_the_compressor_and_the_same_command_goes_on() {
    for signal in ["-INT", "-KILL"] {
        let site = toy_site();
        site.write("bad.txt", [b"hang", &prose(3000)[..]].concat());
        let mut pack = command(&site, "pack a.txt b.txt bad.txt --layout toy.toml --jobs 1 --out data", &toy("honest"));
        let mut packing = pack.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let wait_until = |is_so: &dyn Fn() -> bool| {
            assert!((0..6000).any(|_| (std::thread::sleep(Duration::from_millis(10)), is_so()).1), "{signal}");
        };
        wait_until(&|| !runs_on(&site, "bad.txt").is_empty());
        site.tool("kill", &[signal, &packing.id().to_string()]);
        assert!(!packing.wait().unwrap().success());
        let status = format!("/proc/{}/stat", runs_on(&site, "bad.txt")[0]);
        wait_until(&|| std::fs::read_to_string(&status).map_or(true, |status| status.contains(") Z")));

        site.write("mended", "");
        assert!(pack.status().unwrap().success());
        assert_eq!(["a.txt", "b.txt", "bad.txt"].map(|name| runs_on(&site, name).len()), [1, 1, 2]);
        assert_eq!(site.json("verify data")["ok"], true);
    }
}

#[test]
#[ignore = "needs gcc"]
fn roundtrip_tells_right_wiring_from_each_wrong_one() {
    let site = toy_site();
    result(&mut command(&site, "pack a.txt b.txt --layout toy.toml --splits tv --out data", &toy("honest")));
    site.json("train tiny.toml --out run --set train.epochs=6");
    site.json("export run --out model --c-header mixer.h --c-source mixer.c");
    build_toy(&site, &["-DWIRED", "mixer.c", "-o", "wired"]);
    let roundtrip = |encoder: &str, decoder: &str, has_stock: bool| {
        let wired = format!("./wired {encoder} {{input}} {{output}}{}", if has_stock { "" } else { " {trace}" });
        let mut command = command(&site, "roundtrip model --data c.txt --data b.txt --layout toy.toml", &wired);
        command.args(["--decompressor", &format!("./wired -d {decoder} {{input}} {{output}}")]);
        command.args(["--stock".into(), toy("honest")].into_iter().filter(|_| has_stock));
        command
    };
    let expected = result(&mut command(&site, "eval model --data c.txt --layout toy.toml", &toy("honest")));
    for has_stock in [false, true] {
        let found = result(&mut roundtrip("right", "right", has_stock));
        assert!(found["identical"] == true && found["size_agrees"] == true);
        assert_eq!(found["files"][0]["coded_bytes"], expected["coded_bytes"]);
        assert_refused(roundtrip("unused", "unused", has_stock), &["c.txt", "the stock size"]);
        assert_refused(roundtrip("right", "swapped", has_stock), &["c.txt", "does not come back"]);
    }
    assert_refused(roundtrip("swapped", "swapped", true), &["c.txt", "MIXTRAIN_COLUMN_NAMES"]);
}
