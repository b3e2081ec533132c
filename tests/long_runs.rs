//! Kills, interrupts, rivals and failures in the middle of a run.

use std::process::{Child, Stdio};
use std::time::Duration;

use crate::site::{Site, text};

const LONG: &str = "train tiny.toml --set train.epochs=12 --set train.checkpoint_seconds=0 --threads 1";

fn start(site: &Site, line: &str) -> Child {
    site.command(line).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap()
}

/// Waits until the checkpoint of `run` is no longer `old`.
fn await_checkpoint(site: &Site, child: &mut Child, old: Option<Vec<u8>>) {
    while std::fs::read(site.path("run/checkpoint.safetensors")).ok() == old {
        assert!(child.try_wait().unwrap().is_none(), "the run ended early");
        std::thread::sleep(Duration::from_millis(1));
    }
}

fn signal(site: &Site, child: &Child, name: &str) {
    site.tool("sh", &["-c", &format!("kill -{name} {}", child.id())]);
}

#[test]
fn a_killed_run_ends_with_the_weights_of_an_undisturbed_one() {
    let site = Site::new();
    let whole = site.json(&format!("{LONG} --out whole"));
    for round in 0..8 {
        let old = std::fs::read(site.path("run/checkpoint.safetensors")).ok();
        let mut child = start(&site, &format!("{LONG} --out run --resume"));
        // The first kills come before anything has been saved.
        if round >= 3 {
            await_checkpoint(&site, &mut child, old);
        }
        std::thread::sleep(Duration::from_millis(3 * round));
        child.kill().and_then(|()| child.wait()).unwrap();
    }
    let resumed = site.json(&format!("{LONG} --out run --resume --set train.checkpoint_seconds=60"));
    assert!(!resumed["seconds_to_first_step"].is_null(), "the kills came too late");
    assert_eq!(site.read("run/model.safetensors"), site.read("whole/model.safetensors"));
    assert!(["rows_trained", "val_bpb"].iter().all(|key| resumed[key] == whole[key]));
    assert_eq!(text(&site.read("run/log.jsonl")).lines().count(), 12);
}

#[test]
fn ctrl_c_saves_first_and_a_rival_is_refused() {
    let site = Site::new();
    let line = "train tiny.toml --set train.epochs=60 --threads 1";
    let mut child = start(&site, &format!("{line} --out run"));
    await_checkpoint(&site, &mut child, None);
    signal(&site, &child, "STOP");
    site.refuses(&format!("{line} --out run --resume"), &["another process"]);
    signal(&site, &child, "INT");
    signal(&site, &child, "CONT");
    let output = child.wait_with_output().unwrap();
    assert!(output.status.code() == Some(1) && text(&output.stderr).contains("interrupted and saved"));
    site.json(&format!("{line} --out run --resume"));
    site.json(&format!("{line} --out whole"));
    assert_eq!(site.read("run/model.safetensors"), site.read("whole/model.safetensors"));
}

#[test]
fn a_hang_up_saves_and_stops_a_run_unless_it_is_under_nohup() {
    for line in ["train tiny.toml --out run", "sweep tiny.toml --out sweep"] {
        for (launcher, survives) in [("nohup", true), ("env --default-signal=HUP", false)] {
            let site = Site::new();
            let words = format!("{launcher} {{}} {line} --set train.epochs=40 --threads 1");
            let mut words = words.split(' ').map(|word| word.replace("{}", env!("CARGO_BIN_EXE_mixtrain")));
            let mut command = site.program(words.next().unwrap());
            let mut child = command.args(words).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
            while !["run", "sweep/default/seed0"].iter().any(|run| site.path(run).join("log.jsonl").exists()) {
                assert!(child.try_wait().unwrap().is_none(), "the run ended early");
                std::thread::sleep(Duration::from_millis(1));
            }
            ["STOP", "HUP", "CONT"].iter().for_each(|name| signal(&site, &child, name));
            let output = child.wait_with_output().unwrap();
            assert_eq!(output.status.success(), survives, "{launcher} {line}");
            assert_eq!(text(&output.stderr).contains("interrupted and saved"), !survives);
        }
    }
}

#[test]
fn a_schedulers_warning_saves_and_stops_a_run_however_often_it_comes() {
    for warning in ["USR1", "USR2", "XCPU"] {
        let site = Site::new();
        let mut child = start(&site, "train tiny.toml --out run --set train.epochs=100000 --threads 1");
        await_checkpoint(&site, &mut child, None);
        ["STOP", warning, "USR1", "TERM", "CONT"].iter().for_each(|name| signal(&site, &child, name));
        let output = child.wait_with_output().unwrap();
        assert!(output.status.code() == Some(1) && text(&output.stderr).contains("interrupted and saved"), "{warning}");
    }
}

#[test]
fn resume_names_what_has_changed() {
    let site = Site::trained();
    let line = "train tiny.toml --out run --resume";
    site.refuses(&format!("{line} --set train.seed=4"), &["train.seed was 0 and is now 4"]);
    let block = "data/blocks/b000/experts_i8.bin";
    site.while_edited(
        block,
        |bytes| bytes[9] ^= 1,
        || site.refuses(line, &["data has changed", "b000/experts_i8.bin"]),
    );
    site.json(line);
    site.edit_json("data/manifest.json", |manifest| manifest["int8_scales"][0] = 0.1.into());
    site.refuses(line, &["digest"]);
}

#[test]
fn divergence_stops_the_run_and_the_good_checkpoint_stays() {
    let site = Site::trained();
    site.refuses(
        "train tiny.toml --out wild --init run --set train.learning_rate=1e30",
        &["not finite", "train.learning_rate", "checkpoint is kept"],
    );
    site.refuses("train tiny.toml --out first --set train.learning_rate=1e30", &["no checkpoint had been written"]);
    assert_eq!(site.model("wild").weights(), site.model("run").weights());
}

#[test]
fn a_failed_write_stops_the_run_and_the_good_checkpoint_stays() {
    let site = Site::new();
    let mut child = start(&site, &format!("{LONG} --out run"));
    await_checkpoint(&site, &mut child, None);
    child.kill().and_then(|()| child.wait()).unwrap();
    let good = site.read("run/checkpoint.safetensors");
    // A limit on file sizes fails a write as a full disk does.
    let output = site.run_after("trap '' XFSZ; ulimit -f 16", &format!("{LONG} --out run --resume"));
    assert!(output.status.code() == Some(1) && text(&output.stderr).contains("checkpoint.safetensors: cannot write"));
    assert_eq!(site.read("run/checkpoint.safetensors"), good);
}

#[test]
fn another_runs_checkpoint_is_refused() {
    let site = Site::trained();
    site.json("train tiny.toml --out seeded --set train.seed=1");
    site.json("train tiny.toml --out heir --init seeded");
    site.json("train tiny.toml --out half --set data.train_fraction=0.5");
    for other in ["seeded", "heir", "half"] {
        site.write("run/checkpoint.safetensors", site.read(&format!("{other}/checkpoint.safetensors")));
        site.refuses("train tiny.toml --out run --resume", &["another run's checkpoint"]);
    }
}
