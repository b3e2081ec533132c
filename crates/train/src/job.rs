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

/// Everything that the training loop needs from its caller.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Job<'a> {
    pub config: &'a Config,
    pub sets: &'a [Set],
    pub out: &'a Path,
    pub resume: bool,
    /// The model to start from.
    pub init: Option<&'a Path>,
    /// Whether this run tunes a region, in which case `init` is the parent run and not the user's choice.
    pub is_region: bool,
    /// Opens the model that `init` names.
    pub open: fn(&Path) -> Result<Model>,
    pub engine: &'a dyn Engine,
    /// The user's choice of engine, kernel and products, which a resumed run must keep.
    pub choices: &'a Choices,
    pub cache: &'a Cache,
    pub progress: &'a dyn Progress,
    /// When the command began.
    pub started: Instant,
}
