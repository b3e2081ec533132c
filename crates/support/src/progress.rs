//! Progress reports from long jobs, which print nothing themselves.

/// Receives the progress of one stage at a time.
pub trait Progress: Sync {
    /// Begins a stage of `total` units (rows or bytes).
    fn start(&self, _stage: &str, _total: u64, _unit: &str) {}
    /// Adds finished units.
    fn advance(&self, _units: u64) {}
    /// Whether the user has asked the job to stop.
    fn interrupted(&self) -> bool {
        false
    }
}

/// Ignores all progress.
pub struct Silent;

impl Progress for Silent {}
