//! Noticing that the device waits for its rows.

use std::time::Duration;

use crate::staging::Sent;

/// This many consecutive windows must find the device idle, since the first after a validation or a checkpoint always
/// does.
const WINDOWS: usize = 16;

/// The latest windows that found the device idle.
#[derive(Default)]
pub struct Starvation {
    windows: usize,
    bytes: usize,
    copying: Duration,
    elapsed: Duration,
    is_reported: bool,
}

impl Starvation {
    /// Records a window that came `elapsed` after the last. The first time that copying limits the run, it returns the
    /// copying rate in bytes a second.
    pub fn note(&mut self, sent: Sent, elapsed: Duration) -> Option<f64> {
        if !sent.found_idle || self.windows == WINDOWS {
            *self = Self { is_reported: self.is_reported, ..Self::default() };
        }
        self.windows += usize::from(sent.found_idle);
        self.bytes += sent.bytes;
        self.copying += sent.copying;
        self.elapsed += elapsed;
        // A device also idles when its steps are shorter than the time to queue them, which a faster feed cannot fix.
        let is_starved = self.windows == WINDOWS && 2 * self.copying >= self.elapsed;
        let is_first_report = is_starved && !std::mem::replace(&mut self.is_reported, true);
        is_first_report.then(|| self.bytes as f64 / self.copying.as_secs_f64())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What 100 windows of a second each report, if the device is idle for all but every `busy_every`th.
    fn reports(copying: f64, busy_every: usize) -> Vec<f64> {
        let mut starvation = Starvation::default();
        let copying = Duration::from_secs_f64(copying);
        let sent = |window: usize| Sent { bytes: 300, copying, found_idle: !window.is_multiple_of(busy_every) };
        (1..=100).filter_map(|window| starvation.note(sent(window), Duration::from_secs(1))).collect()
    }

    #[test]
    fn only_an_idle_device_behind_a_busy_host_is_reported_and_only_once() {
        assert_eq!(reports(0.75, 1000), [400.0]);
        assert_eq!(reports(0.75, 10), [0.0; 0]);
        assert_eq!(reports(0.25, 1000), [0.0; 0]);
    }
}
