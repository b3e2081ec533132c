//! Everything that a run needs in order to go on, in one file.

use std::path::Path;

use mixtrain_data::files::{read_limited, replace};
use mixtrain_data::{At, Result};
use mixtrain_runtime::Provenance;
use mixtrain_runtime::container::{Container, Stored};
use safetensors::Dtype;
use serde::{Deserialize, Serialize};

use crate::engine::State;
use crate::run::LogEntry;

const FORMAT: &str = "mixtrain-checkpoint";
const FORMAT_VERSION: u32 = 1;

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
}

#[derive(Clone, Debug)]
pub struct Checkpoint {
    pub position: Position,
    pub provenance: Provenance,
    pub state: State,
    /// The weights of the log's last entry that is marked as the best.
    pub best: Vec<f32>,
}

impl Checkpoint {
    fn tensors(&mut self) -> [(&'static str, &mut Vec<f32>); 6] {
        let State { weights, optimizer } = &mut self.state;
        [
            ("weights", weights),
            ("best", &mut self.best),
            ("first_moment", &mut optimizer.first),
            ("second_moment", &mut optimizer.second),
            ("spreads", &mut optimizer.spreads),
            ("bases", &mut optimizer.bases),
        ]
    }

    pub fn save(&mut self, path: &Path) -> Result<()> {
        let mut file = Container::new(FORMAT, FORMAT_VERSION);
        file.set("position", &self.position);
        file.set("provenance", &self.provenance);
        for (name, values) in self.tensors() {
            let stored =
                Stored { dtype: Dtype::F32, shape: vec![values.len()], bytes: bytemuck::cast_slice(values).to_vec() };
            file.tensors.insert(name.into(), stored);
        }
        replace(path, file.to_bytes())
    }

    /// Takes on the content of a file whose tensors must have the sizes of this checkpoint's.
    pub fn load(&mut self, path: &Path) -> Result<()> {
        let file =
            Container::from_bytes(&read_limited(path, 1 << 30, "checkpoint")?, FORMAT, FORMAT_VERSION).at(path)?;
        (self.position, self.provenance) = (file.get("position").at(path)?, file.get("provenance").at(path)?);
        for (name, values) in self.tensors() {
            *values = bytemuck::pod_collect_to_vec(file.tensor(name, Dtype::F32, &[values.len()]).at(path)?);
        }
        Ok(())
    }
}
