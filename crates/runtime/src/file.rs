//! The model file: a spec, weights in one precision, and where they came from.

pub mod container;
mod precision;
mod provenance;
mod v1;

use std::collections::BTreeSet;

use mixtrain_support::{Error, Result, ensure};
use serde::Serialize;

use self::container::Container;
pub use self::precision::Precision;
pub(crate) use self::precision::scale_name;
pub use self::provenance::{Passage, Provenance, Stream};
use crate::probability::ProbabilityBits;
use crate::spec::shape::{Matrix, Tensor};
use crate::spec::{Spec, WeightBits};

pub const FORMAT: &str = "mixtrain-model";
/// The newest version. A file has the oldest that can describe its spec.
pub const FORMAT_VERSION: u32 = 4;
/// No sum in the network can overflow while the weights stay below this.
const MAX_WEIGHT: f32 = 1024.0;

/// The tensors of one layer, or of one region.
#[derive(Clone, Debug, Serialize)]
pub struct Family {
    /// The layer or the region.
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
    slots: Vec<u8>,
    precision: Precision,
    provenance: Provenance,
    /// The common weights, flat, and then each region's differences from them. With `weight_bits`, a region has its
    /// whole weights instead, since integer products need each set's own quantised values.
    sets: Vec<Vec<f32>>,
    file: Container,
}

/// The tensors of the common weights, or of the `set`th region's differences.
pub(crate) fn tensors_of(spec: &Spec, set: usize) -> Vec<Tensor> {
    let prefix = if set == 0 { String::new() } else { format!("region{set}.") };
    let rename = |tensor: Tensor| Tensor { name: format!("{prefix}{}", tensor.name), ..tensor };
    spec.shape().tensors().into_iter().map(rename).collect()
}

/// `weights` plus `sign` times `others`.
fn combine(weights: &[f32], sign: f32, others: &[f32]) -> Vec<f32> {
    weights.iter().zip(others).map(|(weight, other)| weight + sign * other).collect()
}

impl Model {
    /// Reads the content of a file that `mixtrain export` wrote.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let model = Self::with_any_layers(bytes)?;
        model.spec.check_native().map_err(Error::invalid).map(|()| model)
    }

    /// The name of each value that [`Predictor::predict`](crate::Predictor::predict) takes, in order.
    pub fn columns(&self) -> Vec<&str> {
        self.spec.columns.names()[..self.spec.columns.given()].to_vec()
    }

    /// The trace slot of each of those. It is empty unless the model was trained on `res_v3`.
    pub fn slots(&self) -> &[u8] {
        &self.slots
    }

    /// The bits of the `final_p` that it takes, and of the probability that it gives.
    pub fn probability_bits(&self) -> ProbabilityBits {
        self.spec.probability_bits
    }

    fn load(file: Container) -> Result<Self> {
        let is_v1 = file.version()? == 1;
        let spec: Spec = if is_v1 { file.get::<v1::Definition>("definition")?.into() } else { file.get("definition")? };
        spec.check().map_err(Error::damaged)?;
        let precision: Precision = file.get("precision")?;
        if spec.weight_bits.is_some() && precision != Precision::Int8 {
            return Err(Error::damaged("it has weight_bits, but its weights are no integers"));
        }
        let load_set = |set: usize| {
            let mut weights = vec![0.0; spec.shape().flat_len()];
            for tensor in tensors_of(&spec, set) {
                let values = precision.load(spec.weight_bits.unwrap_or(WeightBits::EIGHT), &tensor, &file)?;
                for (&index, value) in tensor.indices.iter().zip(values) {
                    // A NaN fails this comparison too.
                    ensure!(
                        value.abs() <= MAX_WEIGHT,
                        "{} holds the weight {value}, beyond ±{MAX_WEIGHT}",
                        tensor.name
                    );
                    weights[index] = value;
                }
            }
            Ok(weights)
        };
        let sets = (0..spec.selector.sets()).map(load_set).collect::<Result<_, _>>()?;
        Ok(Self { slots: spec.columns.slots(), spec, precision, provenance: file.get("provenance")?, sets, file })
    }

    fn empty_file(spec: &Spec, precision: Precision, provenance: &Provenance) -> Container {
        let mut file = Container::new(FORMAT, spec.format_version());
        file.set("definition", spec);
        file.set("precision", &precision);
        file.set("provenance", &provenance.shortened());
        file
    }
}

/// For mixtrain's own crates. These may change in any release.
#[doc(hidden)]
impl Model {
    /// Reads a file that may have layers which only burn can run.
    pub fn with_any_layers(bytes: &[u8]) -> Result<Self> {
        Self::load(Container::from_bytes(bytes, FORMAT, FORMAT_VERSION)?)
    }

    /// Rounds flat weights to a precision. `sets` has the common weights, then each region's differences.
    /// A spec with `weight_bits` is always stored in int8.
    pub fn new(spec: &Spec, sets: &[Vec<f32>], precision: Precision, provenance: &Provenance) -> Result<Self> {
        let precision = if spec.weight_bits.is_some() { Precision::Int8 } else { precision };
        let mut file = Self::empty_file(spec, precision, provenance);
        for (set, weights) in sets.iter().enumerate() {
            let is_whole = set > 0 && spec.weight_bits.is_some();
            let weights = if is_whole { &combine(&sets[0], 1.0, weights) } else { weights };
            for tensor in tensors_of(spec, set) {
                let values: Vec<f32> = tensor.indices.iter().map(|&index| weights[index]).collect();
                precision.store(spec.weight_bits.unwrap_or(WeightBits::EIGHT), &tensor, &values, &mut file);
            }
        }
        Self::load(file)
    }

    /// The same weights, run with a spec that `change` has altered in a way that leaves their shape alone.
    pub fn with_spec(&self, change: impl FnOnce(&mut Spec)) -> Result<Self> {
        let mut spec = self.spec.clone();
        change(&mut spec);
        if spec == self.spec {
            return Ok(self.clone());
        }
        spec.check().map_err(Error::invalid)?;
        let mut file = Self::empty_file(&spec, self.precision, &self.file.get("provenance")?);
        file.tensors.clone_from(&self.file.tensors);
        Ok(Self { provenance: self.provenance.clone(), ..Self::load(file)? })
    }

    /// The model in another precision. One that becomes int8 gets integer products.
    pub fn rounded(&self, precision: Precision) -> Result<Self> {
        if precision == self.precision {
            return Ok(self.clone());
        }
        let spec =
            Spec { weight_bits: (precision == Precision::Int8).then_some(WeightBits::EIGHT), ..self.spec.clone() };
        let mut sets = self.sets.clone();
        if self.spec.weight_bits.is_some() {
            sets[1..].iter_mut().for_each(|set| *set = combine(set, -1.0, &self.sets[0]));
        }
        Self::new(&spec, &sets, precision, &self.provenance)
    }

    /// The same model and file, with other hashes by which to recognise its training text.
    pub fn with_passages(mut self, passages: BTreeSet<Passage>) -> Self {
        self.provenance.passages = passages;
        self
    }

    /// The same model without online learning, or `None` if it has none.
    pub fn frozen(&self) -> Option<Self> {
        self.spec.adapt.as_ref().and_then(|_| self.with_spec(|spec| spec.adapt = None).ok())
    }

    /// The same model with only its common weights, or `None` if it has no regions.
    pub fn common(&self) -> Option<Self> {
        let spec = Some(Spec { selector: self.spec.selector.with_regions(Vec::new()), ..self.spec.clone() })
            .filter(|spec| *spec != self.spec)?;
        Self::new(&spec, &self.sets[..1], Precision::F32, &self.provenance).ok()
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.file.to_bytes()
    }

    /// Identifies the file's whole content.
    pub fn digest(&self) -> String {
        self.file.checksum()
    }

    pub fn spec(&self) -> &Spec {
        &self.spec
    }

    pub fn precision(&self) -> Precision {
        self.precision
    }

    pub fn provenance(&self) -> &Provenance {
        &self.provenance
    }

    /// The common weights, flat, as rounded.
    pub fn weights(&self) -> &[f32] {
        &self.sets[0]
    }

    /// The flat weights of a region, or the common ones for 0.
    pub(crate) fn whole_set(&self, set: usize) -> Vec<f32> {
        let is_difference = set > 0 && self.spec.weight_bits.is_none();
        if is_difference { combine(&self.sets[0], 1.0, &self.sets[set]) } else { self.sets[set].clone() }
    }

    /// The quantised weights of one tensor of an int8 model.
    pub(crate) fn levels(&self, tensor: &Tensor) -> Vec<i8> {
        let bits = self.spec.weight_bits.unwrap_or(WeightBits::EIGHT);
        precision::load_levels(bits, tensor, &self.file).expect("the tensor was read when the model was")
    }

    /// The quantised weights of one matrix of a set, and each output's scale. A matrix without inputs has neither.
    pub(crate) fn integers(&self, set: usize, matrix: &Matrix) -> (Vec<i8>, Vec<f32>) {
        let is_own = |tensor: &Tensor| tensor.shape.len() == 2 && matrix.span().contains(&tensor.indices[0]);
        let Some(tensor) = tensors_of(&self.spec, set).into_iter().find(is_own) else { return Default::default() };
        (self.levels(&tensor), precision::widen(&self.file.tensors[&scale_name(&tensor)].bytes))
    }

    pub(crate) fn file(&self) -> &Container {
        &self.file
    }

    /// The count and size of each layer, and then of each region's differences.
    pub fn families(&self) -> Vec<Family> {
        let tensors: Vec<Tensor> = (0..self.sets.len()).flat_map(|set| tensors_of(&self.spec, set)).collect();
        let family = |name: String| {
            let is_own = |tensor: &str| tensor.split('.').next() == Some(&name);
            Family {
                parameters: tensors.iter().filter(|own| is_own(&own.name)).map(|own| own.indices.len()).sum(),
                bytes: self.file.tensors.iter().filter(|own| is_own(own.0)).map(|own| own.1.bytes.len()).sum(),
                name,
            }
        };
        let layers = self.spec.shape().families().into_iter().map(String::from);
        layers.chain((1..self.sets.len()).map(|set| format!("region{set}"))).map(family).collect()
    }
}
