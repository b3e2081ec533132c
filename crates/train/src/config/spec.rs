//! The model that a config describes for some data sets.

use mixtrain_data::manifest::Manifest;
use mixtrain_data::trace::Trace;
use mixtrain_runtime::ProbabilityBits;
use mixtrain_runtime::spec::{
    Adapt, Atom, Columns, Features, Front, Kind, Mixers, Mode, Online, Pools, Spec, StreamKind, Sure, Table,
};
use mixtrain_support::{Error, Result, bail};

use super::{Config, Model};

/// The most that a model's f32 weights may take, those of its regions included.
pub const MAX_WEIGHT_BYTES: u64 = 64 << 20;
/// The most context that a reset needs to read if no table is keyed by the text.
const SHORT_PRIME_BYTES: usize = 256;

/// The pools of a wide model, and the experts that keep a gate. With the bias, their gates fill whole vectors.
const DEFAULT_POOLS: usize = 16;
const DEFAULT_GATES: usize = 31;

/// The front of a model, before [`crate::calibrate::fit_front`] has chosen its gated experts and its reference.
fn front(model: &Model, columns: &Columns, gives_reference: bool) -> Result<Front> {
    let experts = columns.experts();
    let is_wide = experts.len() > Model::MOST_UNPOOLED_EXPERTS && !model.layers()?.is_empty();
    let count = model.pools.unwrap_or(if is_wide || model.gates.is_some() { DEFAULT_POOLS } else { 0 });
    if count == 0 {
        let problem = "model.gates does nothing without model.pools, since every expert then has a gate; leave it out";
        return model.gates.map_or(Ok(Front::Gates), |_| Err(Error::invalid(problem)));
    }
    Ok(Front::Pools(Pools {
        count,
        gated: experts.iter().copied().take(model.gates.unwrap_or(DEFAULT_GATES)).collect(),
        reference: vec![1; if gives_reference { experts.len() } else { 0 }],
        unit: 1.0 / experts.len().max(1) as f32,
    }))
}

/// How many different contexts a table can have, unless they are too many to count.
fn context_count(table: &Table, columns: &Columns) -> Option<u64> {
    let of_atom = |atom: &Atom| (!atom.is_word()).then_some(1 << 8);
    let of_column = |name: &String| Some(1 << (8 * columns[columns.find(name)?].field.kind.bytes()));
    let mut parts = table.key.iter().map(of_atom).chain(table.key_columns.iter().map(of_column));
    parts.try_fold(1 << 8, |count: u64, part: Option<u64>| count.checked_mul(part?))
}

/// The `table_bits` at which the contexts seen between two resets seldom collide.
fn sufficient_table_bits(spec: &Spec) -> u32 {
    let rows = 8 * (spec.reset_bytes + spec.prime_bytes) as u64;
    // A table with few contexts reuses each many times, so a collision there is costly: it gets 32 slots a context,
    // where other tables get 4 a row.
    let slots =
        |table: &Table| context_count(table, &spec.columns).unwrap_or(u64::MAX).saturating_mul(32).min(4 * rows);
    spec.features.tables.iter().map(slots).sum::<u64>().next_power_of_two().ilog2().max(8)
}

/// Refuses weights that no model file could hold.
pub fn check_size(spec: &Spec, regions: usize) -> Result<()> {
    let bytes = (size_of::<f32>() * spec.shape().parameters() * (1 + regions)) as u64;
    if bytes <= MAX_WEIGHT_BYTES {
        return Ok(());
    }
    bail!(
        "the model's weights would take {} MiB, over the {} MiB limit for a model file; make model.layers smaller, or \
         regions.starts shorter: each region adds as much as the common weights",
        bytes.div_ceil(1 << 20),
        MAX_WEIGHT_BYTES >> 20
    )
}

/// What a model takes from the recordings that it is made for.
pub struct Recordings<'a> {
    columns: &'a Columns,
    kind: StreamKind,
    specialist: Option<String>,
    /// The sizes of their largest blocks and contexts.
    block_bytes: usize,
    context_bytes: usize,
    probability_bits: ProbabilityBits,
}

impl<'a> Recordings<'a> {
    /// A trace has no blocks, so a model for it has no periodic reset.
    pub fn of_trace(trace: &'a Trace) -> Self {
        Self {
            columns: trace.columns(),
            kind: trace.kind,
            specialist: trace.specialist.clone(),
            block_bytes: Spec::MAX_PERIOD,
            context_bytes: 0,
            probability_bits: trace.layout.final_p.bits,
        }
    }

    /// The columns are those of the first data set.
    fn of_sets(manifests: &[&'a Manifest]) -> Self {
        let largest = |size: fn(&Manifest) -> usize| manifests.iter().map(|manifest| size(manifest)).max().unwrap_or(0);
        Self {
            columns: manifests[0].columns(),
            kind: manifests[0].kind(),
            specialist: manifests[0].specialist(),
            block_bytes: largest(|manifest| manifest.block_bytes),
            context_bytes: largest(|manifest| manifest.ctx_bytes),
            probability_bits: manifests.iter().map(|manifest| manifest.probability_bits).max().unwrap_or_default(),
        }
    }
}

impl Config {
    /// The model for some data sets, before it has regions. It has the columns of the first. `foreign` gives the maps
    /// of a layer that is not native, from its kind, its inputs and its width.
    pub fn spec(
        &self,
        manifests: &[&Manifest],
        foreign: impl Fn(&str, usize, usize) -> Option<Vec<[usize; 2]>>,
    ) -> Result<Spec> {
        let trained_on = &manifests[..manifests.len().min(1 + self.data.more.len())];
        self.spec_for(Recordings::of_sets(trained_on), foreign)
    }

    /// As [`Self::spec`], for any recordings.
    pub fn spec_for(
        &self,
        recordings: Recordings,
        foreign: impl Fn(&str, usize, usize) -> Option<Vec<[usize; 2]>>,
    ) -> Result<Spec> {
        let model = &self.model;
        let mut columns = recordings.columns.clone();
        if let Some(name) = model.drop.iter().find(|name| columns.find(name).is_none()) {
            bail!("model.drop has {name:?}, which is none of the columns that `mixtrain inspect` lists");
        }
        columns.0.retain(|column| !model.drop.contains(&column.name));
        let specialist = recordings.specialist.filter(|name| !model.drop.contains(name));
        let features = self.features.features(&columns, recordings.kind, specialist)?;
        let before = Mixers::before(self.online_before.clone(), &columns, recordings.kind)?;
        columns.0.extend(before.iter().flat_map(Mixers::output_columns));
        let mut spec = Spec {
            mode: model.mode,
            layers: Vec::new(),
            sequence_rows: model.sequence_rows,
            reset_bytes: model.reset_bytes.unwrap_or(recordings.block_bytes).next_multiple_of(8),
            prime_bytes: prime_bytes(&features, recordings.context_bytes),
            adapt: self.adapt.clone().and_then(Adapt::if_active),
            selector: self.regions.selector(),
            probability_bits: model.probability_bits.unwrap_or(recordings.probability_bits),
            fallback: false,
            backup_mixer: None,
            front: front(model, &columns, model.mode == Mode::Replace && before.is_none())?,
            online: Online { before, after: None },
            sure: model.sure_logit.filter(|&logit| logit != 0.0).map(|logit| Sure::beyond(logit as f32)),
            weight_bits: model.weight_bits,
            columns,
            features,
        };
        spec.set_fallback(model.fallback.unwrap_or(true));
        spec.features.table_bits = spec.features.table_bits.min(sufficient_table_bits(&spec));
        for mut layer in model.layers()? {
            if let Kind::Foreign { name, maps } = &mut layer.kind {
                let inputs = spec.layers.last().map_or(spec.shape().inputs(), |below| below.width);
                let known = "the kinds are dense and recurrent, and under the burn engine those that a program adds";
                let unknown = || Error::Invalid(format!("model.layers has the unknown kind {name:?}; {known}"));
                *maps = foreign(name, inputs, layer.width).ok_or_else(unknown)?;
            }
            spec.layers.push(layer);
        }
        spec.set_online_after(self.online_after.clone())?;
        if spec.adapt.is_some() || spec.online.after.is_some() || self.regions.are_wanted() {
            spec.check_native()?;
        }
        spec.check()?;
        check_size(&spec, self.regions.starts.len()).map(|()| spec)
    }
}

/// How much of the `context_bytes` before a reset the inputs have any use for.
fn prime_bytes(features: &Features, context_bytes: usize) -> usize {
    match features.text_tables() {
        _ if !features.needs_text() => 0,
        0 => context_bytes.min(SHORT_PRIME_BYTES),
        _ => context_bytes,
    }
}
