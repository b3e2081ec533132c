//! How a model goes on learning in the compressor.

use mixtrain_support::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::layers::Layer;

/// The `[adapt]` table of a config.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Adapt {
    /// The learning rate at a stream's start, which the model then adapts. 0 is a frozen model.
    pub rate: f64,
    /// Coded rows between two steps.
    pub every_rows: usize,
    /// The names of the layers that learn; all do unless this is given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub layers: Option<Vec<String>>,
}

impl Default for Adapt {
    fn default() -> Self {
        Self { rate: 3e-5, every_rows: 64, layers: None }
    }
}

impl Adapt {
    /// These settings, or `None` if they would leave every weight frozen.
    pub fn if_active(self) -> Option<Self> {
        (self.rate != 0.0 && self.layers.as_ref().is_none_or(|layers| !layers.is_empty())).then_some(self)
    }

    /// Whether each of `hidden` layers learns, and then the output layer.
    pub fn learners(&self, hidden: usize) -> Vec<bool> {
        let learns = |name: &str| self.layers.as_ref().is_none_or(|own| own.iter().any(|own| own == name));
        Layer::names(hidden).into_iter().map(learns).collect()
    }

    /// Says what is out of bounds for a model of `hidden` layers.
    pub fn check(&self, hidden: usize) -> Result<()> {
        let Self { rate, every_rows, .. } = *self;
        let is_within = rate == 0.0 || (1e-8..=0.01).contains(&rate);
        ensure!(is_within, "adapt.rate is {rate}, but must be 0, or from 1e-8 to 0.01");
        ensure!((1..=4096).contains(&every_rows), "adapt.every_rows is {every_rows}, outside the limits of 1 to 4096");
        let names = Layer::names(hidden);
        match self.layers.iter().flatten().find(|name| !names.contains(&name.as_str())) {
            Some(name) => bail!("adapt.layers has {name:?}, but the model's layers are {names:?}"),
            None => Ok(()),
        }
    }
}
