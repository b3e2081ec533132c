//! The kinds of layer. Each is an affine map to `parts` sums a unit, and then the kind's own activation.

use std::fmt;

use mixtrain_support::{Result, ensure};
use serde::{Deserialize, Serialize};

/// The name of the layer that gives the gates.
pub const OUTPUT: &str = "output";
const ORDINALS: [&str; 8] = ["first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth"];

/// What a layer computes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// `silu(sum)`.
    Dense,
    /// `cell = update + sigmoid(keep) * (cell - update)`, then `cell * silu(shown)`.
    Recurrent,
    /// A kind that the user's program defines as a burn module.
    Foreign {
        /// Its name in a config.
        name: String,
        /// The inputs and outputs of each of its affine maps.
        maps: Vec<[usize; 2]>,
    },
}

impl Kind {
    /// The kinds that every engine has.
    pub const NATIVE: [Self; 2] = [Self::Dense, Self::Recurrent];

    /// Its name in a config.
    pub fn name(&self) -> &str {
        match self {
            Self::Dense => "dense",
            Self::Recurrent => "recurrent",
            Self::Foreign { name, .. } => name,
        }
    }

    /// The number of pre-activations that each unit has.
    pub fn parts(&self) -> usize {
        if *self == Self::Recurrent { 3 } else { 1 }
    }
}

/// A hidden layer.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Layer {
    pub kind: Kind,
    pub width: usize,
}

impl Layer {
    pub const MAX: usize = ORDINALS.len();
    /// The most units in a layer.
    pub const MAX_WIDTH: usize = 512;

    /// The names of `hidden` layers and of the output layer.
    pub fn names(hidden: usize) -> Vec<&'static str> {
        ORDINALS.into_iter().take(hidden).chain([OUTPUT]).collect()
    }

    pub fn check_all(layers: &[Self]) -> Result<()> {
        ensure!(layers.len() <= Self::MAX, "layers has {} entries, over the limit of {}", layers.len(), Self::MAX);
        for layer in layers {
            let is_within = (1..=Self::MAX_WIDTH).contains(&layer.width);
            ensure!(is_within, "layers has {layer}, whose width is outside the limits of 1 to {}", Self::MAX_WIDTH);
            let Kind::Foreign { maps, .. } = &layer.kind else { continue };
            let is_within = maps.len() <= 8 && maps.as_flattened().iter().all(|side| (1..=2048).contains(side));
            ensure!(is_within, "layers has {layer}, which is over the limits of 8 maps of 1 to 2048 a side");
        }
        Ok(())
    }
}

impl fmt::Display for Layer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.kind.name(), self.width)
    }
}

/// A short form of a list of layers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Body {
    /// No hidden layer, so the gates are constants.
    Linear,
    /// Two dense layers.
    Dense,
    /// A dense layer, then a recurrent one.
    Recurrent,
}

impl Body {
    /// Its layers, each of this width.
    pub fn layers(self, width: usize) -> Vec<Layer> {
        let kinds = match self {
            Self::Linear => vec![],
            Self::Dense => vec![Kind::Dense, Kind::Dense],
            Self::Recurrent => vec![Kind::Dense, Kind::Recurrent],
        };
        kinds.into_iter().map(|kind| Layer { kind, width }).collect()
    }

    /// The short form of `layers`, if they have one.
    pub fn of(layers: &[Layer]) -> Option<(Self, usize)> {
        let width = layers.first().map_or(0, |layer| layer.width);
        let body = [Self::Linear, Self::Dense, Self::Recurrent].into_iter().find(|body| body.layers(width) == layers);
        body.zip(Some(width))
    }
}
