//! A run to make, or to go on with.

use std::path::Path;
use std::time::Instant;

use mixtrain_runtime::Model;
use mixtrain_support::Result;
use mixtrain_support::progress::Progress;

use crate::arithmetic::Choices;
use crate::cache::Cache;
use crate::config::Config;
use crate::engine::Engine;
use crate::sets::Set;

/// Everything that the loop is given.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Job<'a> {
    pub config: &'a Config,
    /// The config's data sets.
    pub sets: &'a [Set],
    pub out: &'a Path,
    pub resume: bool,
    /// The model to start from.
    pub init: Option<&'a Path>,
    /// Whether this run tunes a region, so that its starting model is no choice of the user's.
    pub is_region: bool,
    /// Opens that model.
    pub open: fn(&Path) -> Result<Model>,
    pub engine: &'a dyn Engine,
    /// Opens the engine that takes over a model which that one cannot train.
    pub substitute_engine: &'a (dyn Fn() -> Result<Box<dyn Engine>> + Sync),
    /// What the engine was opened with.
    pub choices: &'a Choices,
    pub cache: &'a Cache,
    pub progress: &'a dyn Progress,
    /// When the command began.
    pub started: Instant,
}
