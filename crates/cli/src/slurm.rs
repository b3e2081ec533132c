//! A sweep as Slurm jobs: an array of shards, and then the ranking.

use std::ffi::OsString;
use std::io::{Seek, Write};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::output::Output;

const NOT_TEXT: &str = "a job's script can hold only paths and values that are UTF-8";

#[derive(clap::Args)]
pub struct SlurmArgs {
    /// Submit the sweep to Slurm as an array of N shards, and the ranking as a job that waits for it
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    slurm: Option<u16>,
    /// Options for the jobs, as on an #SBATCH line: --sbatch='--gpus=1 --cpus-per-task=8 --mem=64G --time=2:00:00'
    #[arg(long, value_name = "OPTIONS", allow_hyphen_values = true, requires = "slurm")]
    sbatch: Vec<String>,
    /// Print the array's script, and submit nothing
    #[arg(long, requires = "slurm")]
    dry_run: bool,
}

/// A shard is warned this long before its time limit, and then has itself requeued.
const WARNING_SECONDS: u32 = 60;
/// A time limit that is too short for any progress would otherwise requeue a shard for ever.
const MAX_RESTARTS: u32 = 100;

/// The sweep's flags that only a job with a card can take.
const CARD_FLAGS: [&str; 3] = ["--device", "--kernel", "--gpu-memory"];

/// A line of `sbatch`'s options for a job that needs no card. What it asks for with each card, it then asks for once.
fn without_cards(line: &str) -> Result<String> {
    let mut words = shlex::split(line).context("--sbatch has an unclosed quote")?.into_iter();
    let mut kept = Vec::new();
    while let Some(word) = words.next() {
        let (name, joined) =
            word.split_once('=').map_or((&*word, None), |(name, value)| (name, Some(value.to_owned())));
        let value = || joined.or_else(|| words.next()).unwrap_or_default();
        match name {
            "--cpus-per-gpu" => kept.push(format!("--cpus-per-task={}", value())),
            "--mem-per-gpu" => kept.push(format!("--mem={}", value())),
            "--gres" | "--tres-per-task" => {
                let list = value();
                let is_card = |resource: &&str| resource.split([':', '=', '/']).any(|part| part == "gpu");
                let others: Vec<&str> = list.split(',').filter(|resource| !is_card(resource)).collect();
                kept.extend((!others.is_empty()).then(|| format!("{name}={}", others.join(","))));
            }
            "-G" | "--ntasks-per-gpu" | "--gres-flags" => drop(value()),
            _ if name.starts_with("--gpu") => drop(value()),
            _ if name.starts_with("-G") => {}
            _ => kept.push(word.clone()),
        }
    }
    quoted(&kept)
}

/// The command line without the flags of [`SlurmArgs`], nor any of `dropped`, which each take a value. No other flag takes
/// a value that could be mistaken for them.
fn without_own_flags(words: &[OsString], dropped: &[&str]) -> Result<Vec<String>> {
    let texts: Option<Vec<&str>> = words.iter().map(|word| word.to_str()).collect();
    let mut words = texts.context(NOT_TEXT)?.into_iter().peekable();
    let mut kept = Vec::new();
    while let Some(word) = words.next() {
        match word.split('=').collect::<Vec<_>>()[..] {
            ["--slurm" | "--sbatch"] => drop(words.next()),
            ["--slurm" | "--sbatch" | "--dry-run", ..] => {}
            [flag] if dropped.contains(&flag) => drop(words.next()),
            [flag, ..] if dropped.contains(&flag) => {}
            // `--grid` takes every word up to the next flag, and that flag may be one that is removed here.
            ["--grid"] => {
                while let Some(values) = words.next_if(|word| !word.starts_with('-')) {
                    kept.push(format!("--grid={values}"));
                }
            }
            ["--"] => kept.extend([word].into_iter().chain(words.by_ref()).map(String::from)),
            _ => kept.push(word.into()),
        }
    }
    Ok(kept)
}

fn quoted(words: &[String]) -> Result<String> {
    Ok(shlex::try_join(words.iter().map(String::as_str))?)
}

fn quoted_path(path: &Path) -> Result<String> {
    quoted(&[path.to_str().context(NOT_TEXT)?.into()])
}

/// The lines that run a shard's command. Slurm requeues no job that times out, so the script asks for that in time.
/// The requeue sends the command SIGTERM, on which it saves, and the shell has to outlive it.
fn requeued_at_time_limit(command: &str) -> String {
    format!(
        r#"requeue() {{
    [ "${{SLURM_RESTART_COUNT:-0}}" -lt {MAX_RESTARTS} ] && scontrol requeue "${{SLURM_ARRAY_JOB_ID}}_$SLURM_ARRAY_TASK_ID"
}}
trap requeue USR1
trap : TERM
{command} &
shard=$!
while wait "$shard"; status=$?; kill -0 "$shard" 2>/dev/null; do :; done
exit "$status""#
    )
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

/// A script that runs `body` in the current folder. The user's options come last, and so win over `own`.
fn script(own: &[String], users: &[String], body: &str) -> Result<String> {
    let usual = ["--requeue".to_owned(), "--open-mode=append".to_owned()];
    let lines = own.iter().chain(&usual).chain(users).filter(|line| !line.is_empty());
    let directives: String = lines.map(|line| format!("#SBATCH {line}\n")).collect();
    Ok(format!("#!/bin/sh\n{directives}cd {} || exit 1\n{body}", quoted_path(&std::env::current_dir()?)?))
}

/// This program with the sweep's `words`, and `more` among its flags.
fn command(words: &[String], more: &str) -> Result<String> {
    let (flags, rest) = words.split_at(words.iter().position(|word| word == "--").unwrap_or(words.len()));
    let program = quoted_path(&std::env::current_exe()?)?;
    Ok(format!("{program} {} {more} {}", quoted(flags)?, quoted(rest)?).trim_end().into())
}

impl SlurmArgs {
    pub fn is_requested(&self) -> bool {
        self.slurm.is_some()
    }

    /// Whether `--sbatch` gives an option that starts in one of these ways.
    fn has_option(&self, starts: &[&str]) -> bool {
        let mut words = self.sbatch.iter().flat_map(|options| options.split_whitespace());
        words.any(|word| starts.iter().any(|start| word.starts_with(start)))
    }

    /// The flags that a shard gets beside the sweep's `words`.
    fn shard_flags(&self, words: &[String], shards: u16) -> String {
        // A job that holds a card and cannot use it should fail, where `auto` would take the CPU.
        let mut flags = words.iter().take_while(|word| *word != "--");
        let names_device = flags.any(|flag| flag.split('=').next() == Some("--device"));
        let has_card = self.has_option(&["--gpus", "-G", "--gres=gpu", "gpu:"]);
        let device = if has_card && !names_device { "--device gpu " } else { "" };
        format!("{device}--shard \"$SLURM_ARRAY_TASK_ID/{shards}\"")
    }

    /// Warns if the jobs ask for no CPUs or no memory, since Slurm's defaults for both are small.
    fn check_resources(&self, threads: Option<u16>) {
        if threads.is_none() && !self.has_option(&["--cpus-per", "-c", "--exclusive"]) {
            tracing::warn!("each job will get one CPU; ask for more with --threads, or --sbatch=--cpus-per-task=8");
        }
        if !self.has_option(&["--mem"]) {
            tracing::warn!(
                "each job will get the cluster's default memory; ask for enough, as with --sbatch=--mem=32G"
            );
        }
    }

    /// Submits the sweep of `runs` runs that the command line `words` asks for, each job with `threads` CPUs.
    pub fn submit(&self, runs: usize, threads: Option<u16>, words: &[OsString]) -> Result<Output> {
        let is_line = |options: &String| options.trim_start().starts_with('-') && !options.contains(char::is_control);
        ensure!(self.sbatch.iter().all(is_line), "--sbatch takes options on one line, such as --sbatch=--time=2:00:00");
        let shards = self.slurm.unwrap_or(1);
        // Slurm refuses this option beside --cpus-per-gpu.
        let cpus =
            threads.filter(|_| !self.has_option(&["--cpus-per"])).map(|threads| format!("--cpus-per-task={threads}"));
        let mut own = vec![
            "--job-name=mixtrain-sweep".into(),
            format!("--array=1-{shards}"),
            format!("--signal=B:USR1@{WARNING_SECONDS}"),
        ];
        own.extend(cpus.clone());
        let for_shard = without_own_flags(words, &[])?;
        let shard = command(&for_shard, &self.shard_flags(&for_shard, shards))?;
        let array = script(&own, &self.sbatch, &requeued_at_time_limit(&shard))?;
        let mut own = vec!["--job-name=mixtrain-ranking".into(), "--kill-on-invalid-dep=yes".into()];
        own.extend(cpus);
        // The ranking only reads finished runs.
        let options = self.sbatch.iter().map(|line| without_cards(line)).collect::<Result<Vec<_>>>()?;
        let ranking = command(&without_own_flags(words, &CARD_FLAGS)?, "--device cpu")?;
        let ranking = script(&own, &options, &format!("exec {ranking}"))?;
        self.check_resources(threads);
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
        keys["array_job"] = json!(array_job);
        keys["ranking_job"] = json!(ranking_job);
        Ok(Output::new(keys, [text]))
    }
}
