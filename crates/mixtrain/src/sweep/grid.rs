//! The combinations of a grid, and the folders of their runs.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use mixtrain_support::files::sha256;
use mixtrain_support::{Result, ensure};

use crate::keys;

const MAX_RUNS: usize = 10_000;
/// A name of at most this many bytes fits every file system.
const MAX_NAME_BYTES: usize = 255;

/// A config key and the text of its value.
pub type Assignment = (String, String);

/// Every choice of one value for each key. Of several spellings of a value, such as `0.01` and `1e-2`, the first stays.
pub fn combinations(grid: &[(String, Vec<String>)], seeds: usize) -> Result<Vec<Vec<Assignment>>> {
    let mut combinations = vec![Vec::new()];
    ensure!((1..=MAX_RUNS).contains(&seeds), "`seeds` must be from 1 to the limit of {MAX_RUNS} runs");
    for (at, (key, values)) in grid.iter().enumerate() {
        let is_new = grid[..at].iter().all(|(other, _)| other != key);
        ensure!(is_new, "`grid` names {key:.100} twice; list its values once");
        ensure!(!values.is_empty(), "`grid` gives {key:.100} no value");
        let runs = combinations.len().saturating_mul(values.len()).saturating_mul(seeds);
        ensure!(runs <= MAX_RUNS, "the sweep is over the limit of {MAX_RUNS} runs; shorten `grid` or lower `seeds`");
        let mut seen = HashSet::new();
        let distinct =
            values.iter().filter(|value| keys::meaning(key, value).map_or(true, |meaning| seen.insert(meaning)));
        let choices: Vec<Assignment> = distinct.map(|value| (key.clone(), value.clone())).collect();
        let extend = |earlier: &Vec<Assignment>| {
            choices.iter().map(|choice| [&earlier[..], std::slice::from_ref(choice)].concat()).collect::<Vec<_>>()
        };
        combinations = combinations.iter().flat_map(extend).collect();
    }
    Ok(combinations)
}

pub fn name(settings: &[Assignment]) -> String {
    let pairs: Vec<String> = settings.iter().map(|(key, value)| format!("{key}={value}")).collect();
    if pairs.is_empty() { "default".into() } else { pairs.join(",") }
}

/// A run's folder, which does not depend on the order of the grid's keys. A name that cannot be a
/// folder's as it is gets a hash, unless the folder without one `holds_run` already.
pub fn folder(out: &Path, settings: &[Assignment], seed: u64, holds_run: impl Fn(&Path) -> bool) -> PathBuf {
    let mut sorted = settings.to_vec();
    sorted.sort();
    let full = name(&sorted);
    let run = format!("seed{seed}");
    let plain = full.replace(|c: char| !c.is_alphanumeric() && !"=,._+-".contains(c), "_");
    let unhashed = out.join(&plain).join(&run);
    if (plain == full && plain.len() <= MAX_NAME_BYTES) || holds_run(&unhashed) {
        return unhashed;
    }
    out.join(format!("{}~{:.16}", &plain[..plain.floor_char_boundary(160)], sha256(full))).join(run)
}
