//! What a new user meets: `demo`, `init`, the help and the completions.

use std::fs;

use crate::site::{Site, number, prose, repository, text};

#[test]
fn the_demo_gains_on_unseen_blocks_and_leaves_no_trace() {
    let site = Site::empty();
    site.write("text", prose(40_000));
    let said = site.says("demo text");
    assert!(said.contains("512 KiB") && said.contains("mixtrain-demo/report.html") && !said.contains("cmix"), "{said}");
    site.write("mixtrain-demo/.mixtrain-scratch/left-by-a-kill", "");
    let demo = site.json("demo text");
    assert!(demo["baseline"] == "built-in compressor" && number(&demo["saved_percent"]) > 0.0, "{demo}");
    assert_eq!(site.json("eval mixtrain-demo/run --cache-dir elsewhere")["bpb"], demo["bpb"]);
    let mut left: Vec<_> =
        fs::read_dir(site.path("mixtrain-demo")).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    left.sort();
    assert_eq!(left, [".lock", ".mixtrain-demo", "data", "report.html", "run"]);
    assert!(!site.path("cache").exists() && !text(&site.read("mixtrain-demo/report.html")).contains("cmix"));
    site.write("short", "abc");
    site.refuses("demo short", &["short", "too few"]);
    site.json("verify mixtrain-demo/data");
}

#[test]
fn a_second_demo_deletes_only_what_the_first_wrote() {
    let site = Site::empty();
    let demo = "demo text --out .";
    site.write("text", prose(2000));
    site.json(demo);
    for name in ["data/notes.txt", "run/mine/model.h"] {
        site.write(name, "mine");
        site.refuses(demo, &[name, "another --out"]);
        assert!(site.read(name) == b"mine" && site.path("data/manifest.json").exists());
        fs::remove_file(site.path(name)).unwrap();
    }
    for name in ["data/manifest.json", "run/model.safetensors", "report.html"] {
        site.while_edited(name, |bytes| bytes[20] ^= 1, || site.refuses(demo, &[name, "another --out"]));
    }
    fs::remove_dir_all(site.path("data")).unwrap();
    site.json(demo);
    site.json("eval run");
}

#[test]
fn every_shipped_config_is_written_out_and_trains() {
    let site = Site::new();
    for entry in fs::read_dir(repository().join("configs")).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        site.json(&format!("init {name}"));
        assert_eq!(site.read(&format!("{name}.toml")), fs::read(&path).unwrap());
        let outcome = site.json(&format!("train {name}.toml --data data --set train.max_steps=2"));
        assert_eq!(outcome["mode"], if name == "residual" || name.ends_with("-head") { "residual" } else { "replace" });
    }
}

#[test]
fn every_command_has_an_example_and_completes() {
    let site = Site::empty();
    let help = site.says("--help");
    let script = site.says("completions bash");
    let listed = help.split("Commands:\n").nth(1).unwrap().lines().map_while(|line| line.split_whitespace().next());
    let commands: Vec<&str> = listed.filter(|&command| command != "help").collect();
    assert_eq!(commands.len(), 18);
    for command in commands {
        let help = site.says(&format!("{command} --help"));
        assert!(
            help.split("Example").nth(1).unwrap().contains(&format!("mixtrain {command}")) && script.contains(command)
        );
    }
}
