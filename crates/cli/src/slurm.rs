//! A sweep as Slurm jobs: an array of shards, and then the ranking.

use std::ffi::{OsStr, OsString};
use std::io::{Seek, Write};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::output::Output;

#[derive(clap::Args)]
pub struct SlurmArgs {
    /// Submit the sweep to Slurm as an array of N shards, and the ranking as a job that waits for it
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    slurm: Option<u16>,
    /// Options for both jobs, as on an #SBATCH line: --sbatch='--gpus=1 --time=2:00:00'
    #[arg(long, value_name = "OPTIONS", allow_hyphen_values = true, requires = "slurm")]
    sbatch: Vec<String>,
    /// Print the array's script, and submit nothing
    #[arg(long, requires = "slurm")]
    dry_run: bool,
}

/// The command line without the flags of [`SlurmArgs`]. No other flag takes a value that could be mistaken for them.
fn without_own_flags(words: &[OsString]) -> Vec<&OsStr> {
    let (mut words, mut kept) = (words.iter().map(OsString::as_os_str), Vec::new());
    while let Some(word) = words.next() {
        match word.to_string_lossy().split('=').collect::<Vec<_>>()[..] {
            ["--slurm" | "--sbatch"] => drop(words.next()),
            ["--slurm" | "--sbatch" | "--dry-run", ..] => {}
            ["--"] => kept.extend([word].into_iter().chain(words.by_ref())),
            _ => kept.push(word),
        }
    }
    kept
}

fn quoted(words: &[&OsStr]) -> Result<String> {
    let texts: Option<Vec<&str>> = words.iter().map(|word| word.to_str()).collect();
    Ok(shlex::try_join(texts.context("a job's script can hold only paths and values that are UTF-8")?)?)
}

/// Hands a script to `sbatch`, and returns the job's id.
fn sbatch(script: &str, options: &[String]) -> Result<String> {
    let mut file = tempfile::tempfile()?;
    file.write_all(script.as_bytes()).and_then(|()| file.rewind())?;
    let output = Command::new("sbatch").arg("--parsable").args(options).stdin(file).output();
    let output = output.context("cannot run sbatch; use a node that has Slurm, or see the script with --dry-run")?;
    ensure!(output.status.success(), "sbatch refused the job: {}", String::from_utf8_lossy(&output.stderr).trim());
    // A cluster's name may follow the id.
    Ok(String::from_utf8_lossy(&output.stdout).split(';').next().unwrap_or_default().trim().to_owned())
}

impl SlurmArgs {
    pub fn is_asked(&self) -> bool {
        self.slurm.is_some()
    }

    /// A script that runs this program here, with `more` among the sweep's flags. A requeued job resumes its runs.
    fn script(&self, own: &[String], words: &[OsString], more: &str) -> Result<String> {
        let is_line = |options: &String| options.trim_start().starts_with('-') && !options.contains(char::is_control);
        ensure!(self.sbatch.iter().all(is_line), "--sbatch takes options on one line, such as --sbatch=--time=2:00:00");
        let (program, here, words) = (std::env::current_exe()?, std::env::current_dir()?, without_own_flags(words));
        let (flags, rest) = words.split_at(words.iter().position(|&word| word == "--").unwrap_or(words.len()));
        let usual = ["--requeue".to_owned(), "--open-mode=append".to_owned()];
        let directives: String =
            own.iter().chain(&usual).chain(&self.sbatch).map(|line| format!("#SBATCH {line}\n")).collect();
        let [here, program, flags, rest] = [&[here.as_os_str()], &[program.as_os_str()], flags, rest].map(quoted);
        Ok(format!("#!/bin/sh\n{directives}cd {} || exit 1\nexec {} {}{more} {}", here?, program?, flags?, rest?)
            .trim_end()
            .into())
    }

    /// Submits the sweep of `runs` runs that the command line `words` asks for.
    pub fn submit(&self, runs: usize, words: &[OsString]) -> Result<Output> {
        let shards = self.slurm.unwrap_or(1);
        let own = ["--job-name=mixtrain-sweep".into(), format!("--array=1-{shards}")];
        let array = self.script(&own, words, &format!(" --shard \"$SLURM_ARRAY_TASK_ID/{shards}\""))?;
        let ranking =
            self.script(&["--job-name=mixtrain-ranking".into(), "--kill-on-invalid-dep=yes".into()], words, "")?;
        let mut keys = json!({"shards": shards, "runs": runs, "script": array, "ranking_script": ranking});
        if self.dry_run {
            return Ok(Output::new(keys, [array]));
        }
        let array_job = sbatch(&(array + "\n"), &[])?;
        let ranking_job = sbatch(&(ranking + "\n"), &[format!("--dependency=afterok:{array_job}")]);
        let ranking_job =
            ranking_job.with_context(|| format!("the shards are job {array_job}, but the ranking is not submitted"))?;
        let text = format!(
            "Submitted {runs} runs in {shards} shards as job {array_job}. Job {ranking_job} then prints the ranking to \
             its output file."
        );
        (keys["array_job"], keys["ranking_job"]) = (json!(array_job), json!(ranking_job));
        Ok(Output::new(keys, [text]))
    }
}
