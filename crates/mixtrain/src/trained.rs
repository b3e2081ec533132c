//! A model that a user names: a run, a file, or one that is built in.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use mixtrain_data::DataSet;
use mixtrain_runtime::Model;
use mixtrain_runtime::spec::{Adapt, Spec};
use mixtrain_support::files::resolved;
use mixtrain_support::{At, Error, Result};
use mixtrain_train::config::Config as Settings;
use mixtrain_train::run;
use serde_json::json;

use crate::keys;

/// The name and the file of each built-in model.
const BUILT_IN: [(&str, &[u8]); 2] = [
    ("cmix-lex", include_bytes!("../models/cmix-lex.safetensors")),
    ("cmix-lex-wide", include_bytes!("../models/cmix-lex-wide.safetensors")),
];

/// The text that both were trained on, in windows close enough to know any 1 KiB of it. The model files have
/// only a few, which keeps them small.
const PASSAGES: &str = include_str!("../models/passages.json");

const ONLY_TUNING: &str = "only model.reset_bytes, model.fallback, features.table_bits and the keys of adapt, online_after and \
                            online_before can change without training again";

/// Where the file that was at `old` lies if some folder above both it and `run` has been moved: each tail of its
/// path, the longest first, under each folder above the run.
fn places_after_move(run: &Path, old: &Path) -> Vec<PathBuf> {
    let run = resolved(run);
    let parts: Vec<_> = old.components().collect();
    let tails = (1..parts.len()).map(|start| parts[start..].iter().collect::<PathBuf>());
    tails.flat_map(|tail| run.ancestors().map(move |folder| folder.join(&tail))).collect()
}

/// Whether `path` names a trained model: a run folder, a model file, or a built-in model.
pub fn is_model(path: &Path) -> Result<bool> {
    if !path.is_file() {
        return Ok(run::is_run(path) || Trained::is_built_in(path));
    }
    // A safetensors file starts with the length of its JSON header, and then that header.
    let mut start = Vec::new();
    File::open(path).and_then(|file| file.take(10).read_to_end(&mut start)).at(path)?;
    Ok(start.ends_with(b"\0\0\0\0{\"") || path.extension().is_some_and(|extension| extension == "safetensors"))
}

/// Whether `path` is a file of records, and not a data set or its manifest.
pub fn is_trace(path: &Path) -> bool {
    DataSet::is_trace(path)
}

/// A run's best model, or a model file.
#[derive(Clone)]
#[allow(missing_docs)]
pub struct Trained {
    pub path: PathBuf,
    pub model: Model,
}

impl Trained {
    /// Whether `path` is a built-in model's name, and no run or file has that name. A folder of that name which
    /// is no run, such as a checkout of the compressor, does not hide the built-in model.
    pub fn is_built_in(path: &Path) -> bool {
        BUILT_IN.iter().any(|own| path.as_os_str() == own.0) && !path.is_file() && !run::is_run(path)
    }

    pub(crate) fn open_model(path: &Path) -> Result<Model> {
        let built_in = BUILT_IN.iter().find(|own| path.as_os_str() == own.0 && Self::is_built_in(path));
        let Some((_, file)) = built_in else { return run::open_model(path) };
        Ok(Model::from_bytes(file).at(path)?.with_passages(serde_json::from_str(PASSAGES).at(path)?))
    }

    /// Opens a model, and sets some of the keys that change no stored weight.
    pub fn open(path: &Path, set: &[(String, String)]) -> Result<Self> {
        let model = Self::open_model(path)?;
        if run::is_run(path) {
            run::check_finished(path, &model)?;
        }
        Self { path: path.into(), model }.tuned(set)
    }

    pub(crate) fn tuned(self, set: &[(String, String)]) -> Result<Self> {
        let Spec { reset_bytes, adapt, features, online, .. } = self.model.spec().clone();
        let mut tuning = json!({"features": {"table_bits": features.table_bits}, "adapt": adapt});
        tuning["online_before"] = json!(online.before);
        tuning["online_after"] = json!(online.after);
        for (key, value) in set {
            let is_tunable = ["model.reset_bytes", "model.fallback", "features.table_bits"].contains(&key.as_str());
            if !is_tunable && !matches!(key.split('.').next(), Some("adapt" | "online_before" | "online_after")) {
                return Err(keys::failure(key, value, ONLY_TUNING));
            }
            keys::set(&mut tuning, key, value)?;
        }
        let Settings { model, features, adapt, online_before, online_after, .. } = keys::typed(&tuning)?;
        let period = model.reset_bytes.filter(|&period| period != reset_bytes);
        let mut spec = self.model.spec().clone();
        spec.reset_bytes = period.map_or(reset_bytes, |own| own.checked_next_multiple_of(8).unwrap_or(0));
        spec.features.table_bits = features.table_bits;
        spec.set_fallback(model.fallback.unwrap_or(spec.fallback));
        spec.adapt = adapt.and_then(Adapt::if_active);
        spec.set_online_before(online_before).and_then(|()| spec.set_online_after(online_after)).at(&self.path)?;
        Ok(Self { model: self.model.with_spec(|old| *old = spec).at(&self.path)?, ..self })
    }

    pub(crate) fn is_run(&self) -> bool {
        self.path.is_dir() && !Self::is_built_in(&self.path)
    }

    /// The number of its weights, each region's differences included.
    pub fn parameters(&self) -> usize {
        self.model.spec().shape().parameters() * self.model.spec().selector.sets()
    }

    /// The first data set that a run was trained on, where it was then or where it has moved with the run.
    pub(crate) fn own_data(&self) -> Result<DataSet> {
        let record = run::RunRecord::read(&self.path)?;
        let recorded = record.config.data.path.unwrap_or_default();
        let places = std::iter::once(recorded.clone()).chain(places_after_move(&self.path, &recorded));
        let mut sets = places.filter(|place| place.is_file()).filter_map(|place| DataSet::open(&place).ok());
        if let Some(data) = sets.find(|data| data.digest() == record.dataset_digest) {
            return Ok(data);
        }
        let data = DataSet::open(&recorded)
            .map_err(|error| Error::invalid(format!("cannot open the run's own data set, so give `data`: {error}")))?;
        if data.digest() != record.dataset_digest {
            tracing::warn!("{} has changed since {} was trained on it", data.path().display(), self.path.display());
        }
        Ok(data)
    }
}
