//! A data set's columns as a model's, matched by name.

use mixtrain_support::{Error, Result, bail};

use super::columns::{Column, Columns, Role};
use super::{Mode, Quantiser, Spec, StreamKind, Type};
use crate::vector::isa::Isa;

/// Where each byte of a model's stored row is in the data's.
pub struct Binding {
    /// For each byte of the model's row, its index in the data's row. A column that the model never reads, or that its
    /// online mixers give, has none.
    sources: Vec<Option<usize>>,
    /// The same as runs of neighbours: a start in the model's row, a start in the data's, and a length.
    runs: Vec<[usize; 3]>,
    quantiser: Quantiser,
    /// The side columns whose range differs, each with its new quantised value for every old one.
    recodings: Vec<(usize, [i8; 256])>,
    columns: Columns,
    /// The data's columns that are in another unit, each with its index among the model's.
    other_units: Vec<(usize, Column)>,
    is_identity: bool,
    quantised: Vec<i8>,
    values: Vec<f32>,
}

/// The index of a model's column among the data's.
fn find(own: &Column, mode: Mode, data: &Columns) -> Result<Option<usize>> {
    match data.find(&own.name).map(|at| (at, &data[at])) {
        _ if own.role == Role::Online || (own.role == Role::Final && mode == Mode::Replace) => Ok(None),
        None => bail!("the data has no column {:?}", own.name),
        Some((_, other)) if other.role != own.role => {
            bail!("the role of {:?} is {} in the data, not {}", own.name, other.role, own.role)
        }
        // A manifest may spell a scale with fewer digits than another.
        Some((_, other)) if own.role.is_prediction() && (own.scale / other.scale - 1.0).abs() > 1e-5 => {
            bail!("{:?} has another of the int8_scales in the data", own.name)
        }
        Some((at, _)) => Ok(Some(at)),
    }
}

impl Binding {
    /// Matches the model's columns to the data's. The error says how the data differs if the model cannot read it.
    pub fn new(spec: &Spec, data: &Columns, kind: StreamKind) -> Result<Self> {
        if spec.needs_text() && !kind.is_text() {
            let cure = "give the trace its position and `text`, or train a model on this data";
            bail!("the model reads the text, and these rows spell none; {cure}");
        }
        let sources: Result<Vec<_>, _> = spec.columns.iter().map(|own| find(own, spec.mode, data)).collect();
        let cure = "train a model on this data, or give this model the data it was made for";
        let mut sources =
            sources.map_err(|why| Error::Invalid(format!("the model is for other columns: {why}; {cure}")))?;
        let pairs =
            || sources.iter().enumerate().filter_map(|(at, place)| Some((at, &spec.columns[at], &data[(*place)?])));
        let recodings: Vec<_> = pairs().filter_map(|(at, own, other)| Some((at, own.recoding(other)?))).collect();
        let other_units = pairs().filter(|(_, own, other)| own.field.unit != other.field.unit);
        let other_units = other_units.map(|(at, _, other)| (at, other.clone())).collect();
        for context in spec.columns.positions(|role| role == Role::Context) {
            let upper = sources[context].map(|place| data.upper_bytes_of(place));
            sources.extend([upper, upper.map(|at| at + 1)]);
        }
        let in_place = sources.iter().enumerate().all(|(at, place)| place.is_none_or(|place| place == at));
        let copies = Vec::from_iter(sources.iter().enumerate().filter_map(|(at, &place)| Some([at, place?])));
        let runs = copies.chunk_by(|a, b| a.map(|at| at + 1) == *b).map(|run| [run[0][0], run[0][1], run.len()]);
        let is_same_row = in_place && recodings.is_empty() && sources.len() == data.row_bytes();
        Ok(Self {
            is_identity: is_same_row && spec.online.before.is_none(),
            runs: runs.collect(),
            quantiser: Quantiser::new(&spec.columns),
            quantised: vec![0; sources.len()],
            values: vec![0.0; spec.columns.len()],
            columns: spec.columns.clone(),
            sources,
            recodings,
            other_units,
        })
    }

    /// A column that the data has rounded in a way that the model does not repeat. In the compressor, the model would
    /// then see slightly other values than the data shows it.
    pub fn differently_rounded(&self, data: &Columns) -> Option<&str> {
        let is_alike = |own: &Column, other: &Column| {
            let is_exact = |column: &Column| column.field.kind == Type::F32 && column.field.scale == 1.0;
            let has_the_models_steps =
                other.field.kind == Type::I8 && (other.field.scale / own.scale - 1.0).abs() < 1e-5;
            let is_prediction = own.role.is_prediction();
            !is_prediction || own.field == other.field || is_exact(other) || (is_exact(own) && has_the_models_steps)
        };
        let mut pairs = self.columns.iter().zip(&self.sources).filter_map(|(own, place)| Some((own, &data[(*place)?])));
        pairs.find(|(own, other)| !is_alike(own, other)).map(|(own, _)| own.name.as_str())
    }

    /// Converts a stored row of the data to the model's columns. `online` has the logits of the model's online mixers,
    /// or is empty if the caller will run those.
    #[inline(always)]
    pub fn quantised_row<'a>(&'a mut self, stored: &'a [i8], online: &[i8]) -> &'a [i8] {
        if self.is_identity {
            return stored;
        }
        for &[to, from, length] in &self.runs {
            self.quantised[to..][..length].copy_from_slice(&stored[from..][..length]);
        }
        for (at, recoding) in &self.recodings {
            self.quantised[*at] = recoding[self.quantised[*at] as u8 as usize];
        }
        self.quantised[self.columns.len() - online.len()..self.columns.len()].copy_from_slice(online);
        &self.quantised
    }

    /// Whether a stored row of the data is already the model's.
    pub fn is_identity(&self) -> bool {
        self.is_identity
    }

    /// The stored row that the model makes of a trace row's values, as it would in the compressor. A value in
    /// another unit than the model's is taken as `pack` would store it.
    pub fn quantise_values(&mut self, recorded: &[f32]) -> &[i8] {
        // A trace's row has no upper bytes of its context columns, so a run may end early.
        for &[to, from, length] in self.runs.iter().take_while(|run| run[0] < self.columns.len()) {
            let length = length.min(self.values.len() - to);
            self.values[to..][..length].copy_from_slice(&recorded[from..][..length]);
        }
        Isa::best().run(
            #[inline(always)]
            || self.quantiser.store(&self.values, &mut self.quantised),
        );
        for (at, column) in &self.other_units {
            self.quantised[*at] = column.quantise(self.values[*at]);
        }
        &self.quantised
    }
}
