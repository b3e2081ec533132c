//! Standard error: the log, the progress bar, and Ctrl-C.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressState, ProgressStyle};
use mixtrain::Progress;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

use crate::output::plain;

static BAR: LazyLock<ProgressBar> = LazyLock::new(ProgressBar::hidden);
static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Puts progress on a bar, which shows only on a terminal, and breaks once Ctrl-C has been pressed.
pub fn show(Progress { stage, unit, done, total, .. }: &Progress) -> ControlFlow<()> {
    if *done == 0 {
        let rate = |state: &ProgressState, out: &mut dyn std::fmt::Write| {
            write!(out, "{:.2} M", state.per_sec() / 1e6).ok();
        };
        let template = format!("{stage} {{wide_bar}} {{percent:>3}}%  {{rate}} {unit}/s  {{eta}} left");
        BAR.set_style(ProgressStyle::with_template(&template).expect("the template is sound").with_key("rate", rate));
        BAR.set_length(*total);
        BAR.reset();
        BAR.set_draw_target(ProgressDrawTarget::stderr());
    }
    BAR.set_position(*done);
    if is_interrupted() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
}

/// Takes the bar off the screen.
pub fn clear() {
    BAR.finish_and_clear();
}

/// Whether the job has been asked to stop.
pub fn is_interrupted() -> bool {
    INTERRUPTED.load(Ordering::Relaxed)
}

/// From here on the first Ctrl-C, termination or hang-up asks the job to stop, and the second ends the process.
/// A scheduler's warnings ask it to stop too, but never end it, since they may be repeated while it saves.
pub fn catch_interrupts() -> Result<()> {
    let has_had_signal = Arc::new(AtomicBool::new(false));
    let mut stop_signals = vec![SIGINT, SIGTERM];
    #[cfg(unix)]
    {
        use signal_hook::consts::{SIGHUP, SIGUSR1, SIGUSR2, SIGXCPU};
        // SAFETY: ignoring a signal installs no code to run.
        let is_under_nohup = unsafe { libc::signal(SIGHUP, libc::SIG_IGN) == libc::SIG_IGN };
        stop_signals.extend((!is_under_nohup).then_some(SIGHUP));
        for warning in [SIGUSR1, SIGUSR2, SIGXCPU] {
            flag::register(warning, Arc::clone(&INTERRUPTED))?;
        }
    }
    for signal in stop_signals {
        flag::register_conditional_shutdown(signal, 1, Arc::clone(&has_had_signal))?;
        flag::register(signal, Arc::clone(&has_had_signal))?;
        flag::register(signal, Arc::clone(&INTERRUPTED))?;
    }
    Ok(())
}

/// Standard error, with the bar lifted for each write.
struct AboveBar;

impl Write for AboveBar {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        BAR.suspend(|| io::stderr().write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The library names an option in backticks, as `warmup_bytes`. On the command line that is `--warmup-bytes`.
fn spell_flags(message: &str, flags: &BTreeSet<String>) -> String {
    // An option is a word of its own. Backticks within a word are part of a file's name, or of a quoted value.
    let spell = |word: &str| {
        let (name, rest) = word.strip_prefix('`')?.split_once('`')?;
        let flag = name.replace('_', "-");
        (flags.contains(&flag) && rest.chars().all(|c| ",.;:) \n".contains(c))).then(|| format!("--{flag}{rest}"))
    };
    message.split_inclusive([' ', '\n']).map(|word| spell(word).unwrap_or_else(|| word.into())).collect()
}

/// A message alone, or after `warning:` or `error:`.
struct Line {
    flags: BTreeSet<String>,
}

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N> for Line {
    fn format_event(&self, context: &FmtContext<S, N>, mut out: Writer, event: &Event) -> std::fmt::Result {
        let prefix = match *event.metadata().level() {
            Level::ERROR => "error: ",
            Level::WARN => "warning: ",
            _ => "",
        };
        let mut message = String::new();
        context.format_fields(Writer::new(&mut message), event)?;
        writeln!(out, "{prefix}{}", plain(&spell_flags(&message, &self.flags)))
    }
}

pub fn start_logging(program: &clap::Command) {
    let arguments = program.get_subcommands().flat_map(clap::Command::get_arguments).chain(program.get_arguments());
    let line = Line { flags: arguments.filter_map(clap::Arg::get_long).map(String::from).collect() };
    tracing_subscriber::fmt().log_internal_errors(false).with_writer(|| AboveBar).event_format(line).init();
}
