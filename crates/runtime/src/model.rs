//! The model file: a definition, weights in one precision, and where they came from.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::container::{Container, Error};
use crate::precision::Precision;
use crate::spec::Spec;

const FORMAT: &str = "mixtrain-model";
const FORMAT_VERSION: u32 = 1;
/// No sum in the network can overflow while the weights stay below this.
const MAX_WEIGHT: f32 = 1024.0;

/// What a model was fitted on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Provenance {
    /// The digest of its data set.
    pub dataset_digest: String,
    /// The fingerprint of every block that it, or a model that it started from, was fitted on.
    pub trained_on: BTreeSet<String>,
    /// The split of each block that its config moved, by block id.
    pub moved: BTreeMap<String, String>,
    /// The config's `model`, `features` and `train` tables.
    pub config: serde_json::Value,
}

/// The tensors of one layer.
#[derive(Clone, Debug, Serialize)]
pub struct Family {
    /// The layer.
    pub name: String,
    /// Its weights and biases.
    pub parameters: usize,
    /// What they take in the file, scales included.
    pub bytes: usize,
}

/// A trained mixer.
#[derive(Clone, Debug)]
pub struct Model {
    spec: Spec,
    precision: Precision,
    provenance: Provenance,
    weights: Vec<f32>,
    file: Container,
}

impl Model {
    /// Reads the content of a file that `mixtrain export` wrote.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        Self::load(Container::from_bytes(bytes, FORMAT, FORMAT_VERSION)?)
    }

    /// The trace slot of each logit that [`Predictor::predict`](crate::Predictor::predict) takes, in order.
    pub fn slots(&self) -> &[u8] {
        &self.spec.columns.slots
    }

    fn load(file: Container) -> Result<Self, Error> {
        let (spec, precision): (Spec, Precision) = (file.get("definition")?, file.get("precision")?);
        spec.check().map_err(Error::damaged)?;
        let layout = spec.layout();
        let mut weights = vec![0.0; layout.flat_len()];
        for tensor in layout.tensors() {
            for (&index, value) in tensor.indices.iter().zip(precision.load(&tensor, &file)?) {
                if value.is_nan() || value.abs() > MAX_WEIGHT {
                    return Err(Error::new(format!("{} holds the weight {value}, beyond ±{MAX_WEIGHT}", tensor.name)));
                }
                weights[index] = value;
            }
        }
        Ok(Self { spec, precision, provenance: file.get("provenance")?, weights, file })
    }
}

#[doc(hidden)]
impl Model {
    /// Rounds flat `weights` to a precision.
    pub fn new(spec: &Spec, weights: &[f32], precision: Precision, provenance: &Provenance) -> Result<Self, Error> {
        let mut file = Container::new(FORMAT, FORMAT_VERSION);
        file.set("definition", spec);
        file.set("precision", &precision);
        file.set("provenance", provenance);
        for tensor in spec.layout().tensors() {
            let values: Vec<f32> = tensor.indices.iter().map(|&index| weights[index]).collect();
            precision.store(&tensor, &values, &mut file);
        }
        Self::load(file)
    }

    /// The file.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.file.to_bytes()
    }

    /// Names its whole content.
    pub fn digest(&self) -> String {
        self.file.checksum()
    }

    /// Its definition.
    pub fn spec(&self) -> &Spec {
        &self.spec
    }

    /// How its weights are stored.
    pub fn precision(&self) -> Precision {
        self.precision
    }

    /// What it was fitted on.
    pub fn provenance(&self) -> &Provenance {
        &self.provenance
    }

    /// The flat weights, as rounded.
    pub fn weights(&self) -> &[f32] {
        &self.weights
    }

    /// The stored tensors.
    pub(crate) fn file(&self) -> &Container {
        &self.file
    }

    /// Each layer's count and size.
    pub fn families(&self) -> Vec<Family> {
        let tensors = self.spec.layout().tensors();
        let family = |name: &str| Family {
            name: name.into(),
            parameters: tensors
                .iter()
                .filter(|tensor| tensor.name.starts_with(name))
                .map(|tensor| tensor.indices.len())
                .sum(),
            bytes: self
                .file
                .tensors
                .iter()
                .filter(|(own, _)| own.starts_with(name))
                .map(|(_, tensor)| tensor.bytes.len())
                .sum(),
        };
        ["first", "second", "output"].map(family).into_iter().filter(|family| family.parameters > 0).collect()
    }
}
