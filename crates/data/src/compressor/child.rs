//! One run of a user's program. Whoever reads its pipes also watches it, so a run needs no thread of its own.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Read};
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::process::{self, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use mixtrain_support::files::open_at;
use mixtrain_support::progress::Progress;
use mixtrain_support::{At, Error, Result, requoted};
use tempfile::TempDir;

use super::command::{CommandLine, Placeholder};
use super::outlet::Outlet;
use super::usage;

/// A reader that finds a pipe empty sleeps for the first of these, and then ever longer, up to the second.
const NAPS: [Duration; 2] = [Duration::from_micros(200), Duration::from_millis(3)];
/// The program's memory and time are looked up this often.
const LOOK_INTERVAL: Duration = Duration::from_millis(200);
/// By default a program has hung once it has written no trace for the first of these, or for the second while it has used no
/// processor either. cmix may prepare for many minutes before its first bit.
const SILENCE_LIMITS: [Duration; 2] = [Duration::from_secs(3600), Duration::from_secs(20)];
/// The most of one pipe that is held while the other catches up.
const MAX_BACKLOG_BYTES: usize = 64 << 20;
/// An error quotes so many of the last lines that the program printed, from within so many bytes.
const QUOTED_LINES: usize = 8;
const QUOTED_BYTES: u64 = 2000;

/// Starts a program as a process group of its own, so that a script's children can be ended with it.
fn spawn(mut command: Command) -> io::Result<process::Child> {
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    #[cfg(target_os = "linux")]
    // SAFETY: the closure makes one system call, which has the program killed if mixtrain is.
    unsafe {
        std::os::unix::process::CommandExt::pre_exec(&mut command, || {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            Ok(())
        });
    }
    command.spawn()
}

struct State {
    process: process::Child,
    status: Option<ExitStatus>,
    /// Why the run was given up.
    failure: Option<Error>,
    /// The trace's and the second file's.
    outlets: [Outlet; 2],
    peak_bytes: u64,
    /// When the program was last looked up, and the bytes that it had written and the ticks that it had used by then.
    looked_at: Option<Instant>,
    written: u64,
    ticks: Option<u64>,
    /// How long it has written nothing, and how long it has also used no processor.
    silences: [Duration; 2],
}

/// A running program, which is ended when this is dropped.
pub struct Child<'a> {
    command: CommandLine,
    input: PathBuf,
    output: PathBuf,
    timeout: Option<Duration>,
    progress: &'a dyn Progress,
    state: RefCell<State>,
    folder: TempDir,
}

impl<'a> Child<'a> {
    /// Starts `command` on `input`. Without an `output`, that is a temporary file.
    pub fn start(
        command: &CommandLine,
        input: &Path,
        output: Option<&Path>,
        timeout: Option<NonZeroU64>,
        progress: &'a dyn Progress,
    ) -> Result<Self> {
        let folder = TempDir::with_prefix("mixtrain-run-").at(&std::env::temp_dir())?;
        let output = output.map_or_else(|| folder.path().join("archive"), Into::into);
        let outlets = ["trace.res", "second"].map(|name| Outlet::new(folder.path().join(name)));
        // No program takes an absolute path for an option.
        let absolute_input = std::path::absolute(input).at(input)?;
        let mut program = command.with_paths(|placeholder| match placeholder {
            Placeholder::Input => absolute_input.clone(),
            Placeholder::Output => output.clone(),
            outlet => outlets[outlet_index(outlet)].path.clone(),
        });
        let log = File::create(folder.path().join("log")).at(folder.path())?;
        program.stdin(Stdio::null()).stdout(log.try_clone().at(folder.path())?).stderr(log);
        let refusal = |error: io::Error| format!("`{}` cannot start {:?}: {error}", command.option, command.words()[0]);
        let state = State {
            process: spawn(program).map_err(|error| Error::Invalid(refusal(error)))?,
            status: None,
            failure: None,
            outlets,
            peak_bytes: 0,
            looked_at: None,
            written: 0,
            ticks: None,
            silences: Default::default(),
        };
        let timeout = timeout.map(|seconds| Duration::from_secs(seconds.get()));
        Ok(Self {
            command: command.clone(),
            input: input.into(),
            output,
            timeout,
            progress,
            state: state.into(),
            folder,
        })
    }

    /// The error for what the program did, with its input and the last lines that it printed.
    pub fn error(&self, deed: &str) -> Error {
        let log = self.folder.path().join("log");
        let start = log.metadata().map_or(0, |file| file.len().saturating_sub(QUOTED_BYTES));
        let mut tail = Vec::new();
        open_at(&log, start).and_then(|file| file.take(QUOTED_BYTES).read_to_end(&mut tail)).ok();
        let tail = requoted(String::from_utf8_lossy(&tail));
        let lines: Vec<&str> = tail.split(['\n', '\r']).filter(|line| !line.trim().is_empty()).collect();
        let quoted = match &lines[lines.len().saturating_sub(QUOTED_LINES)..] {
            [] => "It printed nothing.".into(),
            last => format!("Its last lines:\n  {}", last.join("\n  ")),
        };
        Error::file(&self.input, format!("the {} {deed}. {quoted}", self.command.option))
    }

    /// Why the run has failed, if it has so far.
    pub fn failure(&self) -> Option<Error> {
        let state = self.state.borrow();
        let crash = state.status.filter(|status| !status.success());
        state.failure.clone().or_else(|| Some(self.error(&format!("failed, with {}", crash?))))
    }

    /// Fails if the program has hung, or the user has asked for a stop.
    fn watch(&self, state: &mut State) -> Result<()> {
        let written = state.outlets.iter().map(Outlet::written).sum();
        // A program has allocated its tables by the time of its first record.
        let is_first_record = state.written == 0 && written > 0;
        if !is_first_record && state.looked_at.is_some_and(|last| last.elapsed() < LOOK_INTERVAL) {
            return Ok(());
        }
        self.progress.advance(0);
        if self.progress.interrupted() {
            return Err(Error::interruption(&self.input, "recording"));
        }
        let usage = usage::of_family(state.process.id()).filter(|_| state.status.is_none());
        state.peak_bytes = state.peak_bytes.max(usage.filter(|_| written > 0).map_or(0, |usage| usage.bytes));
        let ticks = usage.map(|usage| usage.ticks);
        let is_silent = std::mem::replace(&mut state.written, written) == written;
        let is_idle = is_silent && std::mem::replace(&mut state.ticks, ticks) == ticks && ticks.is_some();
        // Intervals are counted, so that the time for which mixtrain was suspended is not.
        for (silence, goes_on) in state.silences.iter_mut().zip([is_silent, is_idle]) {
            *silence = if goes_on { *silence + LOOK_INTERVAL } else { Duration::ZERO };
        }
        state.looked_at = Some(Instant::now());
        let [silent, idle] = state.silences;
        let (waited, deed) = match self.command.has(Placeholder::Trace) {
            true if silent >= self.timeout.unwrap_or(SILENCE_LIMITS[0]) => (silent, "wrote nothing to {trace}"),
            _ if idle >= self.timeout.unwrap_or(SILENCE_LIMITS[1]) => (idle, "did nothing"),
            _ => return Ok(()),
        };
        Err(self.error(&format!("seems to hang: it {deed} for {} s, which `timeout` can raise", waited.as_secs())))
    }

    /// Waits for bytes from one outlet, or with `None` from either. It returns 0 once the program has ended.
    fn read(&self, wanted: Option<usize>, buffer: &mut [u8]) -> Result<usize> {
        let state = &mut *self.state.borrow_mut();
        let mut nap = NAPS[0];
        loop {
            let has_ended = state.status.is_some();
            let mut bytes = 0;
            for outlet in (0..2).filter(|&outlet| wanted.is_none_or(|wanted| wanted == outlet)) {
                bytes += state.outlets[outlet].read(buffer, has_ended).at(&self.input)?;
            }
            self.watch(state)?;
            if bytes > 0 || has_ended {
                return Ok(bytes);
            }
            if let Some(other) = wanted.map(|wanted| &mut state.outlets[1 - wanted]) {
                other.drain(buffer).at(&self.input)?;
                if other.backlog.len() > MAX_BACKLOG_BYTES {
                    return Err(
                        self.error("has one of {trace} and {second} over 64 MiB ahead; flush the other more often")
                    );
                }
            }
            state.status = state.process.try_wait().at(&self.input)?;
            if state.status.is_none() {
                std::thread::sleep(nap);
                nap = (2 * nap).min(NAPS[1]);
            }
        }
    }

    /// What the program writes to the trace or to the second file.
    pub fn reader(&self, outlet: Placeholder) -> impl Read {
        Tap { child: self, outlet: outlet_index(outlet) }
    }

    /// Waits for the program to end well, and discards whatever else it writes.
    pub fn finish(&self) -> Result<()> {
        let mut discarded = vec![0; 1 << 18];
        while self.read(None, &mut discarded)? > 0 {}
        self.failure().map_or(Ok(()), Err)
    }

    pub fn path(&self, outlet: Placeholder) -> PathBuf {
        self.state.borrow().outlets[outlet_index(outlet)].path.clone()
    }

    pub fn received(&self, outlet: Placeholder) -> u64 {
        self.state.borrow().outlets[outlet_index(outlet)].received
    }

    /// The most memory that the program was seen to take, or 0.
    pub fn peak_bytes(&self) -> u64 {
        self.state.borrow().peak_bytes
    }

    /// The size of what the program has left at `{output}`.
    pub fn archive_bytes(&self) -> Option<u64> {
        self.output.metadata().ok().filter(|file| file.is_file()).map(|file| file.len())
    }
}

fn outlet_index(outlet: Placeholder) -> usize {
    usize::from(outlet == Placeholder::Second)
}

impl Drop for Child<'_> {
    fn drop(&mut self) {
        let State { process, status, .. } = self.state.get_mut();
        // A script that has failed may have left its own children running.
        if !status.is_some_and(|status| status.success()) {
            #[cfg(unix)]
            // SAFETY: the call touches no memory. A group's number is not given out again while it has a member.
            unsafe {
                libc::killpg(process.id() as libc::pid_t, libc::SIGKILL);
            }
            process.kill().and_then(|()| process.wait()).ok();
        }
    }
}

struct Tap<'a> {
    child: &'a Child<'a>,
    outlet: usize,
}

impl Read for Tap<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.child.read(Some(self.outlet), buffer).map_err(|failure| {
            self.child.state.borrow_mut().failure = Some(failure.clone());
            io::Error::other(failure)
        })
    }
}
