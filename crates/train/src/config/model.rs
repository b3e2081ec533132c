//! The `[model]` table.

use mixtrain_runtime::ProbabilityBits;
use mixtrain_runtime::spec::{Body, Kind, Layer, Mode, WeightBits};
use mixtrain_support::{Error, Result};
use serde::{Deserialize, Serialize};

/// The model's kind and size.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Model {
    pub mode: Mode,
    pub body: Body,
    pub width: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub layers: Option<Vec<String>>,
    pub sequence_rows: usize,
    pub drop: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reset_bytes: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub probability_bits: Option<ProbabilityBits>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fallback: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sure_logit: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weight_bits: Option<WeightBits>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pools: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gates: Option<usize>,
}

impl Default for Model {
    fn default() -> Self {
        Self {
            mode: Mode::Replace,
            body: Body::Recurrent,
            width: 48,
            layers: None,
            sequence_rows: 64,
            drop: Vec::new(),
            reset_bytes: None,
            probability_bits: None,
            fallback: None,
            sure_logit: None,
            weight_bits: None,
            pools: None,
            gates: None,
        }
    }
}

impl Model {
    /// A model with more experts than this has pools, unless the config says otherwise.
    pub const MOST_UNPOOLED_EXPERTS: usize = 128;

    /// The table as a model file records it. `body` and `width` are left out where `layers` overrides them.
    pub fn provenance(&self) -> serde_json::Value {
        let mut table = serde_json::json!(self);
        if let (Some(keys), Some(_)) = (table.as_object_mut(), &self.layers) {
            keys.retain(|key, _| key != "body" && key != "width");
        }
        table
    }

    /// The hidden layers. A layer that is not native has no `maps` yet, since only an open engine knows them.
    pub fn layers(&self) -> Result<Vec<Layer>> {
        let Some(texts) = &self.layers else { return Ok(self.body.layers(self.width)) };
        let layer = |text: &String| {
            let (name, width) = text.split_once(':')?;
            let name = name.trim().to_lowercase();
            let native = Kind::NATIVE.into_iter().find(|kind| kind.name() == name);
            let kind = native.unwrap_or(Kind::Foreign { name, maps: Vec::new() });
            Some(Layer { kind, width: width.trim().parse().ok()? })
        };
        let wrong = |text| format!("layers has {text:?}, which is not a kind and a width such as \"dense:64\"");
        let layers = texts.iter().map(|text| layer(text).ok_or_else(|| Error::Invalid(wrong(text))));
        let layers: Vec<Layer> = layers.collect::<Result<_>>()?;
        Layer::check_all(&layers).map(|()| layers)
    }
}
