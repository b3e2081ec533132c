//! No output replaces an input, a part of a run, data set or capture, or a file of another kind.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use crate::site::{Site, prose, records};

/// Every file under a folder, but the cache.
fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths =
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).filter(|path| !path.ends_with("cache"));
    paths
        .flat_map(|path| if path.is_dir() { contents(&path) } else { [(path.clone(), fs::read(path).unwrap())].into() })
        .collect()
}

#[test]
fn a_refused_output_leaves_every_file_as_it_was() {
    let site = Site::trained();
    site.write("book.txt", prose(600));
    site.write("notes.meta", prose(600));
    for line in [
        "train tiny.toml --out run2",
        "export run --out m --c-header m.h",
        "eval run --capture captured",
        "record book.txt --out t.res",
    ] {
        site.json(line);
    }
    symlink("run2/model.safetensors", site.path("link")).unwrap();
    let before = contents(&site.path(""));
    let targets = [
        "data/manifest.json",
        "data/blocks/b000/new",
        "run2/model.safetensors",
        "run2/log.jsonl",
        "link",
        "captured/b002.safetensors",
        "book.txt",
        "trace.res",
        "m",
        "nope/../m",
    ];
    for target in targets {
        for line in [
            "export m --out",
            "export m --out x --c-header",
            "export m --c-header x --c-source",
            "compare m --data data --html",
            "init --out",
        ] {
            site.refuses(&format!("{line} {target}"), &["choose another name"]);
        }
    }
    for line in [
        "export run --out m.h",
        "export run --c-header m",
        "record t.res --out book.txt",
        "record notes.meta --out notes.res",
        "record book.txt --out notes.res",
        "record book.txt --out trace.res",
        "pack trace.res --out run",
        "pack trace.res --out captured",
        "pack trace.res --out data/blocks/b000",
        "train tiny.toml --out data/blocks/new",
        "eval run --capture run/regions",
    ] {
        site.refuses(line, &["choose another"]);
    }
    assert!(contents(&site.path("")) == before);
}

#[test]
fn pack_replaces_no_set_of_another_trace() {
    let site = Site::new();
    let mut changed = records(1);
    changed[8 * 3000..].copy_from_slice(&records(2)[8 * 3000..]);
    site.json("pack trace.res --out set");
    let before = contents(&site.path("set/blocks"));
    for (name, trace, meta) in
        [("same", records(1), "0,1,2,3,25"), ("late", changed, "0,1,2,3,25"), ("slots", records(1), "0,1,25")]
    {
        site.write(&format!("{name}.res"), bytemuck::cast_slice(&trace));
        site.write(&format!("{name}.meta"), format!("slots={meta}"));
    }
    for name in ["late", "slots"] {
        site.refuses(&format!("pack {name}.res --out set"), &["another trace"]);
    }
    assert!(contents(&site.path("set/blocks")) == before);
    site.json("pack same.res --out set");
}

#[test]
fn its_own_earlier_output_is_replaced_with_its_mode_and_through_a_link() {
    let site = Site::trained();
    site.write("book.txt", prose(600));
    for line in
        ["export run --out", "export run --c-header", "compare run --html", "init --out", "record book.txt --out"]
    {
        for name in ["file", "run/extra"] {
            site.json(&format!("{line} {name}"));
            fs::set_permissions(site.path(name), fs::Permissions::from_mode(0o640)).unwrap();
            site.json(&format!("{line} {name}"));
            assert_eq!(site.path(name).metadata().unwrap().permissions().mode() & 0o777, 0o640);
            fs::remove_file(site.path(name)).unwrap();
        }
    }
    symlink("real", site.path("link")).unwrap();
    for precision in ["f32", "int8"] {
        site.json(&format!("export run --out link --precision {precision}"));
        assert!(site.path("link").is_symlink() && site.json("inspect real")["precision"] == precision);
    }
    site.tool("mkfifo", &["pipe"]);
    std::thread::scope(|scope| {
        let reader = scope.spawn(|| site.read("pipe"));
        site.json("export run --out pipe --precision int8");
        assert!(
            reader.join().unwrap() == site.read("real") && site.path("pipe").metadata().unwrap().file_type().is_fifo()
        );
    });
}

#[test]
fn what_a_kill_left_goes_and_a_living_writers_file_stays() {
    let site = Site::trained();
    ["out/.partial-Abc123", "cache/mixtrain/.partial-Abc123", "out/.partial-Living", "out/.partial-notes.txt"]
        .iter()
        .for_each(|name| site.write(name, "x"));
    let living = fs::File::open(site.path("out/.partial-Living")).unwrap();
    living.lock().unwrap();
    site.json("compare run --html out/page");
    assert!(!site.path("out/.partial-Abc123").exists() && !site.path("cache/mixtrain/.partial-Abc123").exists());
    assert!(site.path("out/.partial-Living").exists() && site.path("out/.partial-notes.txt").exists());
}
