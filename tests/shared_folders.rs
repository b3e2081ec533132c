//! Folders that several processes or nodes write at once.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use mixtrain_support::replace::Replacement;

use crate::site::{Site, text};

fn cached(site: &Site) -> Vec<PathBuf> {
    fs::read_dir(site.path("cache/mixtrain")).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn a_block_that_another_process_is_preparing_is_waited_for() {
    let site = Site::trained();
    let files = cached(&site);
    fs::rename(&files[0], site.path("finished")).unwrap();
    files[1..].iter().for_each(|file| fs::remove_file(file).unwrap());
    let claim = File::create(files[0].with_extension("claim")).unwrap();
    claim.lock().unwrap();

    let mut child =
        site.command("train tiny.toml --out again").stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut said = BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(said.any(|line| line.unwrap().contains("waiting for another process")));
    assert!(!files[0].exists() && files[1..].iter().all(|file| file.exists()));
    let inode = site.path("finished").metadata().unwrap().ino();
    fs::rename(site.path("finished"), &files[0]).unwrap();
    claim.unlock().unwrap();
    assert!(child.wait().unwrap().success());
    assert!(files[0].metadata().unwrap().ino() == inode && cached(&site).len() == files.len());
    assert!(site.read("again/model.safetensors") == site.read("run/model.safetensors"));
}

#[test]
fn a_file_that_may_be_mapped_is_not_replaced() {
    let site = Site::empty();
    let [first, second] = ["first", "second"].map(|content| {
        let mut file = Replacement::new(&site.path("out/file")).unwrap();
        file.write(content.as_bytes()).unwrap();
        file
    });
    assert!(first.finish_mapped().unwrap().is_some() && second.finish_mapped().unwrap().is_none());
    assert!(site.read("out/file") == b"first" && fs::read_dir(site.path("out")).unwrap().count() == 1);
}

#[test]
fn another_hosts_partial_file_stays_until_it_is_old() {
    let site = Site::empty();
    let [fresh, old] = ["Fresh1", "Stale1"].map(|letters| site.path(format!(".partial-{letters}@0123abcd")));
    File::create(&fresh).unwrap();
    File::create(&old).unwrap().set_modified(SystemTime::now() - Duration::from_secs(25 * 3600)).unwrap();
    // The limit on file sizes kills this writer, which leaves a partial file with this host's tag.
    assert!(site.run_after("ulimit -c 0; ulimit -f 1", "export cmix-lex --out model").status.code().is_none());
    assert!(!old.exists() && fs::read_dir(site.path("")).unwrap().count() == 2);
    site.json("export cmix-lex --out model");
    assert!(fresh.exists() && fs::read_dir(site.path("")).unwrap().count() == 2);
}

#[test]
#[ignore = "needs gcc and clang"]
fn a_file_system_without_locks_is_only_warned_of() {
    let site = Site::new();
    site.write("lockless.c", "#include <errno.h>\nint flock(int file, int how) { errno = ENOLCK; return -1; }");
    site.tool("gcc", &["-shared", "-fPIC", "lockless.c", "-o", "lockless.so"]);
    for line in ["pack trace.res --out set", "train tiny.toml --out run", "eval run --capture captured"] {
        let output = site.command(line).env("LD_PRELOAD", "./lockless.so").output().unwrap();
        let said = text(&output.stderr);
        assert!(output.status.success() && said.contains("cannot be locked"), "{line}: {said}");
    }
}
