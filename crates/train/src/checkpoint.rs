//! Everything that a run needs in order to go on, in one file.

use std::path::{Path, PathBuf};

use mixtrain_runtime::file::Provenance;
use mixtrain_runtime::file::container::{Container, Stored};
use mixtrain_runtime::spec::{Features, Spec};
use mixtrain_support::files::read_limited;
use mixtrain_support::replace::replace;
use mixtrain_support::{At, Error, Result, ensure_at};
use safetensors::Dtype;
use serde::{Deserialize, Serialize};

use crate::arithmetic::Arithmetic;
use crate::config::Config;
use crate::engine::State;
use crate::log::LogEntry;
use crate::run::RunRecord;

const FORMAT: &str = "mixtrain-checkpoint";
const FORMAT_VERSION: u32 = 4;

/// How far a run has come.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Position {
    pub step: usize,
    pub rows_trained: u64,
    pub seconds: f64,
    /// The training loss and the rows since the last validation.
    pub nats: f64,
    pub rows: u64,
    pub log: Vec<LogEntry>,
    /// Whether the log's last entry is there only because `max_steps` stopped the run within an epoch. The loss above
    /// and the best weights take no account of such an entry, so the run can go on as if it had never stopped.
    #[serde(default)]
    pub is_cut_short: bool,
    /// The device, kernel and products of the latest steps. Older checkpoints lack them.
    #[serde(default)]
    pub arithmetic: Option<Arithmetic>,
}

#[derive(Clone, Debug)]
pub struct Checkpoint {
    pub spec: Spec,
    /// The run that it belongs to.
    pub record: RunRecord,
    pub position: Position,
    pub provenance: Provenance,
    pub state: State,
    /// The best weights at the end of any epoch. See [`Self::best_weights`] for a run that stopped within an epoch.
    pub best: Vec<f32>,
}

/// A checkpoint as it was read, before it is known to belong to this run.
pub struct CheckpointFile {
    path: PathBuf,
    file: Container,
}

impl CheckpointFile {
    pub fn read(path: PathBuf) -> Result<Self> {
        let bytes = read_limited(&path, 1 << 30, "checkpoint")?;
        Ok(Self { file: Container::from_bytes(&bytes, FORMAT, FORMAT_VERSION).at(&path)?, path })
    }

    /// The spec that the run began with. It may differ from `current`, which the config gives, because defaults change
    /// between releases and because a run inherits parts of its `init` model.
    pub fn spec(&self, current: Spec, config: &Config, context_bytes: usize) -> Result<Spec> {
        let Self { path, file } = self;
        if file.version().at(path)? == 1 {
            let features = Features { table_bits: config.features.table_bits, ..current.features };
            return Ok(Spec { features, prime_bytes: context_bytes, fallback: false, backup_mixer: None, ..current });
        }
        let spec: Spec = file.get("definition").at(path)?;
        spec.check().map_err(Error::damaged).at(path)?;
        let is_of_config = spec.mode == current.mode
            && spec.columns.names() == current.columns.names()
            && spec.sequence_rows == current.sequence_rows;
        // For another run's checkpoint, `Checkpoint::load` will say how the two runs differ.
        Ok(if is_of_config && spec.layers == current.layers { spec } else { current })
    }
}

impl Checkpoint {
    /// The weights of the run's model.
    pub fn best_weights(&self) -> &[f32] {
        let Position { log, is_cut_short, .. } = &self.position;
        if *is_cut_short && log.last().is_some_and(|entry| entry.best) { &self.state.weights } else { &self.best }
    }

    fn tensors(&mut self) -> [(&'static str, &mut Vec<f32>); 6] {
        let State { weights, optimizer } = &mut self.state;
        [
            ("weights", weights),
            ("best", &mut self.best),
            ("first_moment", &mut optimizer.first),
            ("second_moment", &mut optimizer.second),
            ("spreads", &mut optimizer.covariances),
            ("bases", &mut optimizer.bases),
        ]
    }

    pub fn save(&mut self, path: &Path) -> Result<()> {
        let mut file = Container::new(FORMAT, FORMAT_VERSION);
        file.set("definition", &self.spec);
        file.set("run", &self.record.without_stamps());
        file.set("position", &self.position);
        file.set("provenance", &self.provenance);
        for (name, values) in self.tensors() {
            let stored =
                Stored { dtype: Dtype::F32, shape: vec![values.len()], bytes: bytemuck::cast_slice(values).to_vec() };
            file.tensors.insert(name.into(), stored);
        }
        replace(path, file.to_bytes())
    }

    /// How the run that wrote `file` differs from this one.
    fn differences(&self, file: &Container) -> Result<Vec<String>> {
        if file.version()? > 1 {
            return Ok(self.record.changes_from(&file.get("run")?));
        }
        // A version 1 file has no run record, so its provenance is compared instead.
        let old: Provenance = file.get("provenance")?;
        let config: Config = serde_json::from_value(old.config).map_err(Error::damaged)?;
        let mut changes = self.record.config.changes_from(&Config { data: self.record.config.data.clone(), ..config });
        if (&old.dataset_digest, &old.moved) != (&self.provenance.dataset_digest, &self.provenance.moved) {
            changes.push("it was trained on other blocks".into());
        }
        Ok(changes)
    }

    /// Restores the state from a checkpoint file, after checking that this run wrote it.
    pub fn load(&mut self, CheckpointFile { path, file }: &CheckpointFile) -> Result<()> {
        let differences = self.differences(file).at(path)?.join(", and ");
        let cure = "put this run's own back, or choose another `out`";
        ensure_at!(differences.is_empty(), path, "is another run's checkpoint: {differences}; {cure}");
        self.position = file.get("position").at(path)?;
        let own = std::mem::replace(&mut self.provenance, file.get("provenance").at(path)?);
        self.provenance.inherit(&own);
        // The model file records the `max_steps` that the run ends with.
        if self.provenance.config["train"]["max_steps"] != own.config["train"]["max_steps"] {
            self.provenance.config = own.config;
        }
        for (name, values) in self.tensors() {
            *values = bytemuck::pod_collect_to_vec(file.tensor(name, Dtype::F32, &[values.len()]).at(path)?);
        }
        Ok(())
    }
}
