//! `sweep --slurm`, against a one-node cluster that the test starts on the loopback address.

use std::net::TcpListener;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use crate::site::{Site, text};

/// A name that a shell would run, were it not quoted.
const OUT: &str = "out$(touch${IFS}ran);'x`touch${IFS}ran`";

#[test]
fn the_script_runs_a_shard_and_its_words_stay_text() {
    let site = Site::new();
    let line =
        format!("sweep tiny.toml --out {OUT} --slurm 2 --sbatch --time=5 --sbatch=--mem=1G --grid model.width=4,5,6");
    let script = site.run(&format!("{line} --dry-run")).stdout;
    assert!(
        ["--array=1-2\n", "#SBATCH --time=5\n", "#SBATCH --mem=1G\n"].iter().all(|part| text(&script).contains(part))
    );
    assert!(!site.path(OUT).exists());
    site.write("job.sh", script);
    site.tool("env", &["-C", "/", "SLURM_ARRAY_TASK_ID=2", "sh", site.path("job.sh").to_str().unwrap()]);
    assert!(
        site.path(OUT).join("model.width=5").exists()
            && !site.path(OUT).join("model.width=4").exists()
            && !site.path("ran").exists()
    );
    site.refuses(&format!("{line} --dry-run --set train.epochs=0"), &["train.epochs"]);
    let broken = site.command(&format!("{line} --dry-run")).arg("--sbatch=--time=5\ntouch ran").output().unwrap();
    assert!(text(&broken.stderr).contains("one line"));
}

#[test]
fn the_grid_does_not_swallow_a_config_that_follows_it() {
    let site = Site::new();
    let found = site.json("sweep --data data --grid model.width=4,5 train.max_steps=1 --slurm 2 --dry-run tiny.toml");
    for script in ["script", "ranking_script"] {
        site.write("job.sh", found[script].as_str().unwrap());
        site.tool("env", &["SLURM_ARRAY_TASK_ID=1", "sh", "job.sh"]);
    }
    assert!(site.path("runs/tiny-sweep/model.width=5,train.max_steps=1/seed0/model.safetensors").exists());
    // A shard that fails must keep the ranking from starting.
    site.write("job.sh", found["script"].as_str().unwrap());
    let failed = site.program("sh").arg("job.sh").env("SLURM_ARRAY_TASK_ID", "3").output().unwrap();
    assert_eq!(failed.status.code(), Some(2));
}

#[test]
fn a_job_gets_the_cpus_and_uses_the_card_that_it_was_given() {
    let site = Site::new();
    let script = |flags: &str| text(&site.run(&format!("sweep tiny.toml --slurm 2 --dry-run {flags}")).stdout);
    assert!(script("--threads 6").contains("#SBATCH --cpus-per-task=6\n"));
    assert!(script("--sbatch=--gpus=1").contains(" --device gpu "));
    assert!(!script("--sbatch=--gpus=1 --device wgpu").contains("--device gpu") && !script("").contains("--device"));
    site.warns("sweep tiny.toml --slurm 2 --dry-run", &["one CPU", "--mem"]);
}

#[test]
fn the_ranking_holds_no_card() {
    let site = Site::new();
    for (options, left) in [
        ("--gpus=1 --mem=8G -G 2 -Ga100:1 --gpu-bind closest -p gpu", "--mem=8G -p gpu"),
        ("--gres=gpu:a100:1,tmp:5G --cpus-per-gpu 4 --mem-per-gpu=9G", "--gres=tmp:5G --cpus-per-task=4 --mem=9G"),
        ("--gres gpu:1 --gpus-per-node=1 --comment='a gpu'", "--comment=a gpu"),
    ] {
        let mut command = site.command("sweep tiny.toml --slurm 2 --dry-run --json --device gpu:0 --kernel=fused");
        let found: serde_json::Value =
            serde_json::from_slice(&command.arg(format!("--sbatch={options}")).output().unwrap().stdout).unwrap();
        let ranking = found["ranking_script"].as_str().unwrap().replace('\'', "");
        assert!(ranking.contains(&format!("append\n#SBATCH {left}\ncd ")), "{ranking}");
        assert!(ranking.ends_with("tiny.toml --json --device cpu"), "{ranking}");
        assert!(found["script"].as_str().unwrap().contains(options));
    }
}

/// The daemons, which stop with it.
struct Cluster<'a> {
    site: &'a Site,
    daemons: Vec<Child>,
    /// Slurm cannot take the space in the site's own name.
    folder: tempfile::TempDir,
}

impl<'a> Cluster<'a> {
    fn start(site: &'a Site) -> Self {
        let mut cluster = Self { site, daemons: Vec::new(), folder: tempfile::tempdir().unwrap() };
        let folder = cluster.folder.path().display().to_string();
        let tool = |name, args| text(&site.tool(name, args)).trim().to_owned();
        let host = tool("hostname", &["-s"]);
        let user = tool("id", &["-un"]);
        let [control, node] =
            [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap()).map(|free| free.local_addr().unwrap().port());
        let settings = format!(
            "ClusterName=test\nSlurmctldHost={host}(127.0.0.1)\nSlurmctldPort={control}\nSlurmdPort={node}\n\
             SlurmUser={user}\nSlurmdUser={user}\nAuthType=auth/munge\nAuthInfo=socket={folder}/munge,cred_expire=5\n\
             StateSaveLocation={folder}\nSlurmdSpoolDir={folder}/spool\n\
             SlurmctldPidFile={folder}/control.pid\nSlurmdPidFile={folder}/node.pid\n\
             ProctrackType=proctrack/pgid\nTaskPlugin=task/none\nMpiDefault=none\nMailProg=/bin/true\n\
             SelectType=select/cons_tres\nSchedulerParameters=sched_interval=1,batch_sched_delay=0\n\
             SlurmdParameters=config_overrides\nNodeName={host} NodeAddr=127.0.0.1 CPUs=2\n\
             PartitionName=all Nodes=ALL Default=YES\n"
        );
        std::fs::write(format!("{folder}/slurm.conf"), settings).unwrap();
        tool("/usr/sbin/mungekey", &["--create", &format!("--keyfile={folder}/key")]);
        let files = ["socket=munge", "key-file=key", "pid-file=munge.pid", "seed-file=seed"]
            .map(|own| format!("--{}", own.replace('=', &format!("={folder}/"))));
        cluster.spawn(
            "/usr/sbin/munged",
            &[&["--foreground", "--force"], &files.each_ref().map(String::as_str)[..]].concat(),
        );
        wait_for("munge", || cluster.folder.path().join("munge").exists());
        cluster.spawn("/usr/sbin/slurmctld", &["-D"]);
        cluster.spawn("/usr/sbin/slurmd", &["-D"]);
        wait_for("the node", || cluster.ask("sinfo", &["-ho", "%t"]) == "idle");
        cluster
    }

    fn command(&self, program: &str) -> std::process::Command {
        let mut command = self.site.program(program);
        command.env("SLURM_CONF", self.folder.path().join("slurm.conf"));
        command
    }

    fn spawn(&mut self, program: &str, args: &[&str]) {
        self.daemons
            .push(self.command(program).args(args).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    }

    fn ask(&self, program: &str, args: &[&str]) -> String {
        text(&self.command(program).args(args).output().unwrap().stdout).trim().to_owned()
    }
}

impl Drop for Cluster<'_> {
    fn drop(&mut self) {
        self.ask("scancel", &["--partition=all"]);
        self.daemons.iter_mut().rev().for_each(|daemon| drop(daemon.kill().and_then(|()| daemon.wait())));
    }
}

#[track_caller]
fn wait_for(what: &str, mut is_there: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_there() {
        assert!(start.elapsed() < Duration::from_secs(240), "{what} did not come");
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[test]
#[ignore = "needs Slurm"]
fn a_shard_at_its_time_limit_is_requeued_and_resumes_and_the_ranking_follows() {
    let site = Site::new();
    let cluster = Cluster::start(&site);
    let line = format!("sweep tiny.toml --out {OUT} --threads 1 --set train.epochs=300 --grid model.width=4,5 --json");
    let submit = format!("{line} --slurm 2 --sbatch=--output=job-%j.txt");
    let jobs: serde_json::Value =
        cluster.ask(env!("CARGO_BIN_EXE_mixtrain"), &submit.split(' ').collect::<Vec<_>>()).parse().unwrap();
    let [array, ranking] = ["array_job", "ranking_job"].map(|key| jobs[key].as_str().unwrap());

    let log = site.path(OUT).join("model.width=4/seed0/log.jsonl");
    let shard = format!("{array}_1");
    let lines = || std::fs::read_to_string(&log).unwrap_or_default().lines().map(String::from).collect::<Vec<_>>();
    wait_for("the first epoch", || !lines().is_empty());
    let before = lines();
    // This is the warning that the script asks for, which Slurm would send a minute before the limit.
    assert!(jobs["script"].as_str().unwrap().contains("#SBATCH --signal=B:USR1@60\n"));
    cluster.ask("scancel", &["--batch", "--signal=USR1", &shard]);
    wait_for("the queue's end", || cluster.ask("squeue", &["-h"]).is_empty());
    assert!(cluster.ask("scontrol", &["show", "job", &shard]).contains("Restarts=1"));
    let outputs = std::fs::read_dir(site.path("")).unwrap().map(|entry| std::fs::read(entry.unwrap().path()));
    assert!(outputs.flatten().any(|output| text(&output).contains("interrupted and saved")));
    assert!(before.len() < 300 && lines().len() == 300 && lines().starts_with(&before));
    assert!(text(&site.read(&format!("job-{ranking}.txt"))).contains("\"skipped\": 2") && !site.path("ran").exists());
}
