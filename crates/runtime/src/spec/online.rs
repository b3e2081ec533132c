//! What a spec says of its online mixers: linear mixers that start from zero, learn along the stream, and so store no
//! weights. The crate's `online` module runs them.

use mixtrain_support::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::{Atom, Column, Columns, Field, Role, StreamKind, Type, in_table, is_default};
use crate::vector::lanes::padded;

/// In a config, this selector stands for one selector for each context column.
const EVERY_COLUMN: &str = "column:*";
/// The radix of a part that has too many values to give each its own weight vector. It is large and odd, so it hashes.
const HASHING_RADIX: u32 = 0x9e37_79b1;

/// The online mixers that stand before and after the network.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Online {
    /// They read the compressor's experts, and the network reads their logits as further experts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub before: Option<Mixers>,
    /// They read what the network has computed, and correct its logit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub after: Option<Mixers>,
}

/// A group of online mixers, which is the `[online_before]` or `[online_after]` table of a config. Each mixer is a table
/// of weight vectors, of which its selector picks one for each row. Their dot products are added up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Mixers {
    /// For each mixer, the names of the values that together pick its weight vector.
    pub selectors: Vec<Vec<String>>,
    /// The learning rate at a stream's start. 0 turns the group off.
    pub rate: f64,
    /// The rate that it falls towards.
    pub last_rate: f64,
    /// The rate has fallen half of the way after so many rows.
    pub decay_rows: u32,
    /// The most weight vectors that a mixer has. Further values of its selector share them.
    pub max_vectors: u32,
    /// After a wide model's network: whether to leave its experts out of the inputs, of which they would be most.
    #[serde(skip_serializing_if = "is_default")]
    pub without_experts: bool,
}

impl Default for Mixers {
    fn default() -> Self {
        let selectors: [&[&str]; _] =
            [&["partial"], &["byte1"], &["confidence", "place"], &["byte2"], &["word"], &["previous_word"]];
        let selectors = selectors.map(|parts| parts.iter().map(|&part| part.into()).collect()).into();
        Self {
            selectors,
            rate: 0.008,
            last_rate: 0.002,
            decay_rows: 2_000_000,
            max_vectors: 4093,
            without_experts: false,
        }
    }
}

/// One of the values that make up a selector.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    /// A byte or a word of the preceding text.
    Text(Atom),
    /// The finished bits of the current byte, under a leading 1.
    Partial,
    /// The bit's place in its byte.
    Place,
    /// The whole part of the size of the logit that the group corrects, up to 7.
    Confidence,
    /// The context column at this place among the columns.
    Column(usize),
}

impl Part {
    /// The part with this name, in any case. `text:` or `column:` before it settles a name that could mean either.
    fn named(name: &str, columns: &Columns) -> Result<Self> {
        let lower = name.trim().to_lowercase();
        let built_in = match lower.strip_prefix("text:").unwrap_or(&lower) {
            "partial" => Some(Self::Partial),
            "place" => Some(Self::Place),
            "confidence" => Some(Self::Confidence),
            atom => serde_json::from_value(atom.into()).ok().map(Self::Text),
        };
        let column_name = lower.strip_prefix("column:").unwrap_or(&lower);
        let is_named = |column: &Column| column.role == Role::Context && column.name.to_lowercase() == column_name;
        match (built_in, columns.iter().position(is_named).map(Self::Column)) {
            (Some(part), None) | (None, Some(part)) => Ok(part),
            (Some(_), Some(_)) => {
                bail!(
                    "selectors has {name:?}, which is also a context column; write \"column:{name}\" or \"text:{name}\""
                )
            }
            (None, None) => bail!(
                "selectors has {name:?}, which is not byte1 to byte6, word, previous_word, third_word, partial, place, \
                 confidence or one of the model's columns with the role context"
            ),
        }
    }

    /// A name that [`Self::named`] reads as this part, whatever the columns are called.
    fn unambiguous_name(self, columns: &Columns) -> String {
        match self {
            Self::Text(atom) => format!("text:{}", serde_json::json!(atom).as_str().unwrap_or_default()),
            Self::Column(at) => format!("column:{}", columns[at].name),
            other => format!("text:{other:?}").to_lowercase(),
        }
    }

    /// A selector's index is a number with a digit for each part. This is the digit's base.
    pub fn radix(self, columns: &Columns) -> u32 {
        match self {
            Self::Place | Self::Confidence => 8,
            Self::Text(atom) if atom.is_word() => HASHING_RADIX,
            Self::Column(at) if columns[at].field.kind != Type::U8 || columns[at].field.scale != 1.0 => HASHING_RADIX,
            Self::Text(_) | Self::Partial | Self::Column(_) => 256,
        }
    }

    fn needs_text(self, columns: &Columns) -> bool {
        matches!(self, Self::Text(_) | Self::Partial) || (self == Self::Place && columns.place().is_none())
    }
}

/// One mixer of a checked group.
pub struct Mixer {
    pub parts: Vec<Part>,
    /// The number of its weight vectors.
    pub vectors: u32,
}

impl Mixers {
    pub const MAX: usize = 32;
    /// The most memory that a group's weights take.
    pub const MAX_BYTES: usize = 256 << 20;

    /// These settings, or `None` if they turn the group off.
    pub(super) fn if_active(self) -> Option<Self> {
        (self.rate != 0.0).then_some(self)
    }

    /// The group before the network that a config's settings give on some columns, unless they turn it off.
    pub fn before(settings: Option<Self>, columns: &Columns, kind: StreamKind) -> Result<Option<Self>> {
        let fit = |settings: Self| {
            ensure!(!settings.without_experts, "without_experts is for [online_after]: these mixers read nothing else");
            settings.fitted_to(columns, kind, columns.experts().len())
        };
        settings.and_then(Self::if_active).map(fit).transpose().map_err(in_table("online_before"))
    }

    /// The group that a config's settings give on some columns, with `inputs` weights in a vector. It lacks the mixers
    /// that these rows cannot select, and has few enough vectors for [`Self::MAX_BYTES`].
    pub(super) fn fitted_to(&self, columns: &Columns, kind: StreamKind, inputs: usize) -> Result<Self> {
        self.check_numbers()?;
        let (wildcards, named): (Vec<_>, Vec<_>) = self.selectors.iter().partition(|names| **names == [EVERY_COLUMN]);
        let parts = |names: &Vec<String>| names.iter().map(|name| Part::named(name, columns)).collect();
        let mut selectors: Vec<Vec<Part>> = named.into_iter().map(parts).collect::<Result<_>>()?;
        selectors.retain(|parts| kind.is_text() || !parts.iter().any(|part| part.needs_text(columns)));
        let contexts = columns.positions(|role| role == Role::Context && !wildcards.is_empty());
        let room = Self::MAX.saturating_sub(selectors.len());
        selectors.extend(contexts.into_iter().take(room).map(|at| vec![Part::Column(at)]));

        let names = |parts: &Vec<Part>| parts.iter().map(|part| part.unambiguous_name(columns)).collect();
        let fitting = Self::MAX_BYTES / (size_of::<f32>() * padded(inputs.max(1)) * selectors.len().max(1));
        // An even number of vectors would keep only the low bits of an index.
        let max_vectors = self.max_vectors.min((fitting as u32 - 1) | 1);
        let fitted = Self { selectors: selectors.iter().map(names).collect(), max_vectors, ..self.clone() };
        fitted.check(columns, inputs).map(|()| fitted)
    }

    /// The mixers of a checked group.
    pub fn each(&self, columns: &Columns) -> Vec<Mixer> {
        let mixer = |names: &Vec<String>| {
            let parts: Result<Vec<Part>> = names.iter().map(|name| Part::named(name, columns)).collect();
            let parts = parts.expect("the group has been checked");
            let values = parts.iter().map(|part| part.radix(columns)).fold(1, u32::saturating_mul);
            Mixer { parts, vectors: values.min(self.max_vectors) }
        };
        self.selectors.iter().map(mixer).collect()
    }

    /// The number of its weights, with `inputs` in a vector.
    pub fn weights(&self, columns: &Columns, inputs: usize) -> usize {
        self.each(columns).iter().map(|mixer| mixer.vectors as usize * padded(inputs)).sum()
    }

    pub(super) fn needs_text(&self, columns: &Columns) -> bool {
        self.each(columns).iter().flat_map(|mixer| &mixer.parts).any(|part| part.needs_text(columns))
    }

    /// The number of logits that the group gives the network when it stands before it: that of the mixer which has no
    /// selector, and then the running total after each other mixer.
    pub fn outputs(&self) -> usize {
        1 + self.selectors.len()
    }

    /// The columns in which the network finds those logits.
    pub fn output_columns(&self) -> impl Iterator<Item = Column> + use<> {
        (0..self.outputs()).map(|at| Column::new(format!("online mixer.{at}"), Role::Online, Field::default()))
    }

    /// Says which number is out of bounds. Within them no weight overflows, and no value is subnormal.
    pub fn check_numbers(&self) -> Result<()> {
        let Self { rate, last_rate, decay_rows, max_vectors, .. } = *self;
        ensure!(rate == 0.0 || (1e-6..=0.1).contains(&rate), "rate is {rate}, but must be 0, or from 1e-6 to 0.1");
        ensure!((1e-6..=0.1).contains(&last_rate), "last_rate is {last_rate}, outside the limits of 1e-6 to 0.1");
        ensure!(decay_rows > 0, "decay_rows must be at least 1");
        ensure!((1..=1 << 20).contains(&max_vectors), "max_vectors is {max_vectors}, outside the limits of 1 to 2^20");
        let fits = self.selectors.len() <= Self::MAX && self.selectors.iter().all(|parts| parts.len() <= 8);
        ensure!(fits, "selectors is over the limit of {} mixers, of 8 parts each", Self::MAX);
        Ok(())
    }

    pub fn check(&self, columns: &Columns, inputs: usize) -> Result<()> {
        self.check_numbers()?;
        self.selectors.iter().flatten().try_for_each(|name| Part::named(name, columns).map(drop))?;
        let fits = size_of::<f32>() * self.weights(columns, inputs) <= Self::MAX_BYTES;
        ensure!(fits, "max_vectors gives more than {} MiB of weights", Self::MAX_BYTES >> 20);
        Ok(())
    }
}

/// The online mixer that a replace model falls back on, if it has none before its network.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BackupMixer {
    /// A step moves the row's own logit by up to this times the error.
    pub rate: f32,
}

impl BackupMixer {
    /// More experts spread a step over more directions, so they take a higher rate. For cmix's 24 and 590 experts, this
    /// is near the best on text and on executables.
    pub fn for_experts(experts: usize) -> Self {
        Self { rate: (8.0 * (experts as f32).sqrt()).round() / 1000.0 }
    }

    /// Within these limits no weight overflows, and no value is subnormal.
    pub(super) fn check(&self) -> Result<()> {
        ensure!((1e-4..=1.0).contains(&self.rate), "its online mixer's rate is out of bounds");
        Ok(())
    }
}
