//! A folder in which to run the program as a user would.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use mixtrain_data::trace::TraceRecord;
use mixtrain_testkit::foreign::Foreign;
use mixtrain_testkit::synthetic;
use serde_json::Value;
use tempfile::TempDir;

pub const EXPERTS: usize = 4;
pub const SLOTS: [u8; 5] = [0, 1, 2, 3, 25];
/// Not a multiple of 8, so each block ends in a short sequence.
pub const BLOCK_BYTES: usize = 501;
pub const SPLITS: &str = "ttsvtvts";
pub const CONFIG: &str = "[data]\npath = \"data\"\n[model]\nwidth = 8\n[features]\ntable_bits = 12\n\
                          [train]\nepochs = 2\nbatch_rows = 512\nlearning_rate = 0.01\n";

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// The first block of code in `language` on a page of the manual.
pub fn example(page: &str, language: &str) -> String {
    let page = fs::read_to_string(repository().join(format!("docs/{page}.md"))).unwrap();
    page.split(&format!("```{language}\n")).nth(1).unwrap().split("```").next().unwrap().to_owned()
}

pub fn records(seed: u64) -> Vec<TraceRecord> {
    synthetic::records(seed, 64 + SPLITS.len() * BLOCK_BYTES, EXPERTS)
}

/// Seeded prose of `bytes` bytes, from a small vocabulary.
pub fn prose(bytes: usize) -> Vec<u8> {
    let mut random = mixtrain_train::random::Random::new(5, 0);
    let word = |_| (0..2 + random.below(7)).map(|_| b"etaoinshrdlucm"[random.below(14)]).chain([b' ']).collect();
    let words: Vec<Vec<u8>> = (0..200).map(word).collect();
    let pick = || {
        let reach = 1 + random.below(words.len());
        &words[random.below(reach)]
    };
    std::iter::repeat_with(pick).flatten().copied().take(bytes).collect()
}

pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is not a list"))
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// A program must have exited with `status`, and said each of `words` on standard error.
#[track_caller]
pub fn assert_says(output: &Output, status: i32, words: &[&str]) {
    let said = text(&output.stderr);
    assert!(output.status.code() == Some(status) && words.iter().all(|word| said.contains(word)), "{words:?}: {said}");
}

pub struct Site {
    folder: TempDir,
    vulkan: bool,
}

impl Site {
    /// An empty folder, on a machine without a Vulkan driver.
    pub fn empty() -> Self {
        Self { folder: TempDir::with_prefix("mixtrain é ").unwrap(), vulkan: false }
    }

    /// Has `trace.res`, `data` and `tiny.toml`.
    pub fn of(records: &[TraceRecord]) -> Self {
        let site = Self::empty();
        synthetic::data_set(site.folder.path(), records, &SLOTS, SPLITS).unwrap();
        site.write("tiny.toml", CONFIG);
        site
    }

    pub fn new() -> Self {
        Self::of(&records(1))
    }

    /// Has a made-up compressor's `trace.bin` and `layout.toml`, their `data`, and `tiny.toml`.
    pub fn foreign(compressor: &Foreign) -> Self {
        let site = Self::empty();
        compressor.write(site.folder.path(), 8000);
        site.json("pack trace.bin --layout layout.toml --out data --all --block-bytes 1000 --splits ttvs");
        site.write("tiny.toml", CONFIG);
        site
    }

    /// Also has `run`.
    pub fn trained() -> Self {
        let site = Self::new();
        site.json("train tiny.toml --out run");
        site
    }

    /// Has the real `wikipedia` blocks, `excerpt.res`, their manifests, and `configs`.
    pub fn real() -> Self {
        let site = Self::empty();
        let traces = std::env::var_os("MIXTRAIN_TRACES").expect("MIXTRAIN_TRACES names the recordings");
        let entries = fs::read_dir(std::path::absolute(traces).unwrap()).unwrap().map(|entry| entry.unwrap().path());
        for path in entries.chain([repository().join("configs")]) {
            site.tool("ln", &["-s", path.to_str().unwrap(), "."]);
        }
        site
    }

    #[cfg(feature = "gpu")]
    pub fn with_vulkan(self) -> Self {
        Self { vulkan: true, ..self }
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn read_json(&self, name: &str) -> Value {
        serde_json::from_slice(&self.read(name)).unwrap()
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    pub fn edit(&self, name: &str, change: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = self.read(name);
        change(&mut bytes);
        self.write(name, bytes);
    }

    pub fn edit_json(&self, name: &str, change: impl FnOnce(&mut Value)) {
        let mut value = self.read_json(name);
        change(&mut value);
        self.write(name, value.to_string());
    }

    /// Runs `check` on a changed file, and then puts the file back.
    pub fn while_edited(&self, name: &str, change: impl FnOnce(&mut Vec<u8>), check: impl FnOnce()) {
        let sound = self.read(name);
        self.edit(name, change);
        check();
        self.write(name, sound);
    }

    /// Any program, in this folder.
    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.folder.path())
            .env("XDG_CACHE_HOME", self.path("cache"))
            .env("XDG_RUNTIME_DIR", self.folder.path());
        if !self.vulkan {
            command.env("VK_DRIVER_FILES", "/none").env("VK_ICD_FILENAMES", "/none").env("CUDA_VISIBLE_DEVICES", "");
        }
        command
    }

    /// Runs a program that must succeed, and returns its standard output.
    #[track_caller]
    pub fn tool(&self, program: impl AsRef<std::ffi::OsStr>, args: &[&str]) -> Vec<u8> {
        let output = self.program(program).args(args).output().unwrap();
        assert!(output.status.success(), "{args:?}: {}", text(&output.stderr));
        output.stdout
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = self.program(env!("CARGO_BIN_EXE_mixtrain"));
        command.args(line.split_whitespace());
        command
    }

    pub fn run(&self, line: &str) -> Output {
        self.command(line).output().unwrap()
    }

    /// Standard output, then standard error, of a command that must succeed.
    #[track_caller]
    pub fn says(&self, line: &str) -> String {
        let output = self.run(line);
        assert!(output.status.success(), "{line}: {}", text(&output.stderr));
        text(&[output.stdout, output.stderr].concat())
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        let output = self.run(&format!("{line} --json"));
        assert!(output.status.success(), "{line}: {}", text(&output.stderr));
        serde_json::from_slice(&output.stdout).unwrap()
    }

    /// The command must exit with 1, and say each of `words`.
    #[track_caller]
    pub fn refuses(&self, line: &str, words: &[&str]) {
        let output = self.run(line);
        let said = text(&output.stderr);
        assert_eq!(output.status.code(), Some(1), "{line}: {said}");
        assert!(words.iter().all(|word| said.contains(word)), "{line}: {words:?} are not all in: {said}");
    }

    /// The command must succeed, and say each of `words` on standard error.
    #[track_caller]
    pub fn warns(&self, line: &str, words: &[&str]) {
        let output = self.run(line);
        let said = text(&output.stderr);
        assert!(output.status.success() && words.iter().all(|word| said.contains(word)), "{line}: {words:?}: {said}");
    }

    /// Runs the program after a line of shell, such as a `ulimit`.
    pub fn run_after(&self, shell: &str, line: &str) -> Output {
        let script = format!("{shell}; exec \"$0\" {line}");
        self.program("sh").args(["-c", &script, env!("CARGO_BIN_EXE_mixtrain")]).output().unwrap()
    }

    pub fn model(&self, name: &str) -> mixtrain_runtime::Model {
        mixtrain_train::run::open_model(&self.path(name)).unwrap()
    }

    /// The probabilities of a block in a capture.
    pub fn captured(&self, folder: &str, id: &str) -> Vec<u16> {
        let capture = mixtrain_score::capture::Capture::open(&self.path(folder)).unwrap();
        let all = capture.probabilities(capture.records().iter().find(|record| record.id == id).unwrap()).unwrap();
        all.into_iter().map(|p| p.numerator(mixtrain_runtime::ProbabilityBits::NARROW) as u16).collect()
    }
}
