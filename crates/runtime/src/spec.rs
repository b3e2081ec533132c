//! A model's description: everything but its weights. Every engine follows it.

mod adapt;
mod binding;
mod columns;
mod features;
mod field;
mod front;
mod groups;
mod layers;
mod online;
mod quantiser;
mod selector;
pub mod shape;
mod sides;
mod stream_kind;
mod sure;
pub mod weight_bits;

use std::fmt;

use mixtrain_support::{Error, Result, bail, ensure};
use serde::{Deserialize, Serialize};

pub use self::adapt::Adapt;
pub use self::binding::Binding;
pub use self::columns::{Column, Columns, IntegerColumn, Role};
pub use self::features::{Atom, Features, Mean, Source, Table};
pub use self::field::{Field, Type, Unit, as_f16};
pub use self::front::{Front, FrontKind, FrontShape, Pools, ReferenceKind};
pub use self::groups::{GroupEntry, GroupSwitches};
pub use self::layers::{Body, Kind, Layer, OUTPUT};
pub use self::online::{BackupMixer, Mixer, Mixers, Online, Part};
pub use self::quantiser::Quantiser;
pub use self::selector::{BoundSelector, KeyColumn, Selector};
pub use self::shape::Shape;
pub use self::sides::SideInput;
pub use self::stream_kind::StreamKind;
pub use self::sure::Sure;
pub use self::weight_bits::WeightBits;
use crate::probability::ProbabilityBits;
use crate::vector::lanes::padded;

/// Leaves a key with its default value out of a file, so that a model which needs no newer version gets none.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Puts the name of a config's table before an error that starts with one of its keys.
pub fn in_table(table: &str) -> impl Fn(Error) -> Error {
    move |error| Error::Invalid(format!("{table}.{error}; correct it"))
}

/// Whether the model takes the place of the compressor's final mixer or corrects it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Reads neither the final mixer's column nor `final_p`.
    #[default]
    Replace,
    /// Starts from `final_p`, and reads every column.
    Residual,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// All that a runtime needs besides the weights.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spec {
    /// Decides the reference, which is the logit that the network corrects.
    pub mode: Mode,
    pub columns: Columns,
    pub features: Features,
    /// The hidden layers. With none, the gates are constants.
    pub layers: Vec<Layer>,
    /// Recurrent layers start afresh after this many coded rows, and at each reset.
    pub sequence_rows: usize,
    /// Running means and tables start afresh after this many bytes.
    pub reset_bytes: usize,
    /// After a reset they read this many earlier bytes, as they read a block's context in training.
    pub prime_bytes: usize,
    /// Online learning in the compressor. A frozen model has none.
    pub adapt: Option<Adapt>,
    /// What chooses each row's set of weights.
    #[serde(flatten)]
    pub selector: Selector,
    /// The width of the `final_p` that the model takes, and of the probability that it gives.
    #[serde(default, skip_serializing_if = "is_default")]
    pub probability_bits: ProbabilityBits,
    /// Whether the output falls back, while the model is doing worse, towards `final_p` or an online mixer.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fallback: bool,
    /// What a replace model falls back on, unless it has online mixers before its network.
    #[serde(rename = "online_mixer", default, skip_serializing_if = "is_default")]
    pub backup_mixer: Option<BackupMixer>,
    /// The online mixers before and after the network.
    #[serde(default, skip_serializing_if = "is_default")]
    pub online: Online,
    /// The front, which turns the experts' logits into the network's inputs.
    #[serde(rename = "pools", default, skip_serializing_if = "is_default")]
    pub front: Front,
    /// The rows that skip the network.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sure: Option<Sure>,
    /// The number of bits that the weights are quantised to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub weight_bits: Option<WeightBits>,
}

impl Spec {
    /// The largest `reset_bytes`.
    pub const MAX_PERIOD: usize = 1 << 30;
    pub const SEQUENCE_ROWS: std::ops::RangeInclusive<usize> = 8..=4096;

    pub fn gated(&self) -> Vec<usize> {
        let is_gated = |column: &usize| match self.columns[*column].role {
            Role::Expert => self.front.gates(*column),
            Role::Online => true,
            role => role == Role::Final && self.mode == Mode::Residual,
        };
        (0..self.columns.len()).filter(is_gated).collect()
    }

    /// Turns falling back on or off. A model with neither `final_p` nor online mixers to fall back on gets a mixer.
    pub fn set_fallback(&mut self, fallback: bool) {
        let mixer = self.backup_mixer.unwrap_or(BackupMixer::for_experts(self.columns.experts().len()));
        self.backup_mixer = (fallback && self.has_frozen_reference()).then_some(mixer);
        self.fallback = fallback;
    }

    /// Gives the model the online mixers before its network that a config's settings describe. It must have their columns.
    pub fn set_online_before(&mut self, settings: Option<Mixers>) -> Result<()> {
        self.online.before = Mixers::before(settings, &self.columns, self.features.stream_kind())?;
        Ok(())
    }

    /// The same for those after its network.
    pub fn set_online_after(&mut self, settings: Option<Mixers>) -> Result<()> {
        let inputs = |own: &Mixers| self.online_after_runs(Some(own)).map(padded).iter().sum();
        let fit = |own: Mixers| own.fitted_to(&self.columns, self.features.stream_kind(), inputs(&own));
        let mixers = settings.and_then(Mixers::if_active).map(fit).transpose().map_err(in_table("online_after"))?;
        self.online.after = mixers.filter(|mixers| !mixers.selectors.is_empty());
        Ok(())
    }

    /// The lengths of the three runs of inputs that some online mixers after the network would read.
    pub(crate) fn online_after_runs(&self, mixers: Option<&Mixers>) -> [usize; 3] {
        let shape = self.shape();
        let experts = if mixers.is_some_and(|own| own.without_experts) { 0 } else { shape.front.inputs };
        [shape.layers.last().map_or(0, |layer| layer.width), shape.gates() - 1, experts]
    }

    /// The length of a weight vector of its online mixers after the network.
    pub fn online_after_inputs(&self) -> usize {
        self.online_after_runs(self.online.after.as_ref()).map(padded).iter().sum()
    }

    /// The number of weights that its online mixers before and after the network learn.
    pub fn online_weights(&self) -> [usize; 2] {
        [(&self.online.before, self.columns.experts().len()), (&self.online.after, self.online_after_inputs())]
            .map(|(mixers, inputs)| mixers.as_ref().map_or(0, |mixers| mixers.weights(&self.columns, inputs)))
    }

    /// The memory that its contexts' statistics and its online mixers' weights take.
    pub fn table_bytes(&self) -> usize {
        64 * self.features.slots() + size_of::<f32>() * self.online_weights().iter().sum::<usize>()
    }

    /// Whether the rows must be all the bits of a stream.
    pub fn needs_text(&self) -> bool {
        let mut groups = [&self.online.before, &self.online.after].into_iter().flatten();
        self.features.needs_text() || groups.any(|mixers| mixers.needs_text(&self.columns))
    }

    /// Whether the reference is a fixed sum of the experts, which cannot learn the stream.
    pub fn has_frozen_reference(&self) -> bool {
        self.mode == Mode::Replace && self.online.before.is_none()
    }

    /// The reference: the logit that the network corrects.
    pub fn reference(&self) -> ReferenceKind<'_> {
        match self.mode {
            Mode::Residual => ReferenceKind::FinalP,
            Mode::Replace if self.online.before.is_some() => ReferenceKind::Online,
            Mode::Replace => self.front.reference(),
        }
    }

    /// Whether matrix products are in integers. Online learning rules that out: its steps are far below one quantum.
    pub fn is_integer(&self) -> bool {
        self.weight_bits.is_some() && self.adapt.is_none()
    }

    /// Whether the runtime bounds each layer's output, since sums could otherwise overflow. Integer products bound
    /// their own inputs.
    pub fn clamps_outputs(&self) -> bool {
        let is_deep = self.layers.len() > 2 || self.layers.first().is_some_and(|first| first.kind != Kind::Dense);
        !self.is_integer() && (is_deep || self.adapt.is_some() || self.front.shape(&self.columns).outputs > 0)
    }

    /// The specialist's place among the gated columns.
    pub fn specialist(&self) -> Option<usize> {
        self.gated().iter().position(|&column| Some(&self.columns[column].name) == self.features.specialist.as_ref())
    }

    /// For each gated column, whether it counts towards the highest and lowest lead (logit less reference).
    pub fn ordinary(&self) -> Vec<bool> {
        let specialist = self.specialist();
        let is_ordinary = |(at, column): (usize, usize)| match self.columns[column] {
            Column { role: Role::Expert | Role::Online, .. } => Some(at) != specialist,
            // Version 1 files took every slot before the specialist's, and must give the same bits for ever.
            Column { slot, .. } => slot.is_some() && Some(at) < specialist,
        };
        self.gated().into_iter().enumerate().map(is_ordinary).collect()
    }

    /// The column that chooses the set of weights, if one does.
    pub fn key_column(&self) -> Option<KeyColumn> {
        self.selector.bind(&self.columns).key_column()
    }

    /// The oldest version of the model file that can describe it.
    pub fn format_version(&self) -> u32 {
        let Features { has_signed_sides, lacks_text, .. } = self.features;
        let is_new_column =
            |column: &Column| matches!(column.role, Role::Context | Role::Place) || column.field.kind == Type::U32;
        let has_new_inputs = has_signed_sides || lacks_text || self.columns.iter().any(is_new_column);
        let has_new_network = !is_default(&self.front) || self.sure.is_some() || self.weight_bits.is_some();
        let has_new_output = !self.probability_bits.is_narrow() || self.fallback;
        let is_new = has_new_inputs || has_new_network || has_new_output || self.selector.column_name().is_some();
        let has_online_mixers = self.backup_mixer.is_some() || !is_default(&self.online);
        let versions = self.features.groups.active().map(|group| group.version).chain(has_online_mixers.then_some(4));
        versions.fold(if is_new { 3 } else { 2 }, u32::max)
    }

    /// Flat weights, rounded if it has `weight_bits`.
    pub fn stored_weights(&self, flat: &[f32]) -> Vec<f32> {
        self.weight_bits.map_or_else(|| flat.to_vec(), |bits| bits.rounded(&self.shape(), flat))
    }

    pub fn shape(&self) -> Shape {
        Shape::new(self)
    }

    /// The same spec without the parts that have no bearing on a row's inputs or its reference.
    pub fn inputs_alone(&self) -> Self {
        Self {
            layers: Vec::new(),
            fallback: false,
            backup_mixer: None,
            front: self.front.inputs_alone(),
            sure: self.sure.map(|sure| Sure::beyond(sure.logit)),
            weight_bits: None,
            ..self.plain()
        }
    }

    /// The same spec with one frozen set of weights, which is what an engine trains.
    pub fn plain(&self) -> Self {
        let online = Online { after: None, ..self.online.clone() };
        Self { adapt: None, online, selector: self.selector.with_regions(Vec::new()), ..self.clone() }
    }

    /// Says what is out of bounds, so that no spec can make an engine panic.
    pub fn check(&self) -> Result<()> {
        Layer::check_all(&self.layers)?;
        let rows = self.sequence_rows;
        ensure!(Self::SEQUENCE_ROWS.contains(&rows), "sequence_rows is {rows}, outside {:?}", Self::SEQUENCE_ROWS);
        let period = Self::MAX_PERIOD;
        ensure!((1..=period).contains(&self.reset_bytes), "reset_bytes must be from 1 to {period}");
        ensure!(self.prime_bytes <= period >> 4, "prime_bytes is over the limit of {}", period >> 4);
        self.columns.check()?;
        self.front.check(&self.columns, self.has_frozen_reference(), self.layers.len())?;
        self.sure.as_ref().map_or(Ok(()), Sure::check)?;
        let lacks = |role: Role, name: &str| self.columns.find(name).is_none_or(|at| self.columns[at].role != role);
        if let Some(name) = self.features.specialist.as_ref().filter(|name| lacks(Role::Expert, name)) {
            bail!("features.specialist is {name:?}, which is none of the model's experts");
        }
        let mut key_columns = self.features.tables.iter().flat_map(|table| &table.key_columns);
        if let Some(name) = key_columns.find(|name| lacks(Role::Context, name)) {
            bail!(
                "a key of features.contexts has {name:?}, which is not byte1 to byte6, word, previous_word, third_word \
                 or one of the model's columns with the role context"
            );
        }
        self.selector.check(&self.columns)?;
        self.adapt.as_ref().map_or(Ok(()), |adapt| adapt.check(self.layers.len()))?;
        self.features.check()?;
        self.check_online()
    }

    fn check_online(&self) -> Result<()> {
        let needs_backup = self.fallback && self.has_frozen_reference();
        ensure!(needs_backup == self.backup_mixer.is_some(), "its fallback does not match its online mixer");
        self.backup_mixer.as_ref().map_or(Ok(()), BackupMixer::check)?;
        let Online { before, after } = &self.online;
        let columns = &self.columns;
        let outputs = before.iter().flat_map(Mixers::output_columns);
        let has_outputs = outputs.eq(columns[columns.given()..].iter().cloned());
        ensure!(has_outputs, "the number of online_before.selectors cannot change without training again");
        let groups =
            [("online_before", before, columns.experts().len()), ("online_after", after, self.online_after_inputs())];
        groups.into_iter().try_for_each(|(table, mixers, inputs)| {
            mixers.as_ref().map_or(Ok(()), |mixers| mixers.check(columns, inputs).map_err(in_table(table)))
        })
    }

    /// Says which layer has no code outside burn.
    pub fn check_native(&self) -> Result<()> {
        match self.layers.iter().find(|layer| matches!(layer.kind, Kind::Foreign { .. })) {
            Some(layer) => bail!(
                "the runtime has no layer of the kind {:?}: only the burn engine of the program that defines it can \
                 run this model; write its twins for the runtime and the C header, or use dense and recurrent layers",
                layer.kind.name()
            ),
            None => Ok(()),
        }
    }
}
