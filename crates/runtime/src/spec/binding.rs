//! A data set's columns as a model's, matched by name.

use mixtrain_support::{Error, Result, bail};

use super::columns::{Column, Columns, Role};
use super::{Mode, Spec, StreamKind, Type};

/// Where each byte of a model's stored row is in the data's.
pub struct Binding {
    /// A column that the model never reads has no place.
    places: Vec<Option<usize>>,
    /// The side columns whose range differs, each with its new quantised value for every old one.
    recodings: Vec<(usize, [i8; 256])>,
    /// The model's columns, and for each the data's if that is in another unit.
    columns: Columns,
    other_units: Vec<(usize, Column)>,
    is_identity: bool,
    data_row_bytes: usize,
    quantised: Vec<i8>,
    values: Vec<f32>,
}

/// The place of a model's column among the data's.
fn find(own: &Column, mode: Mode, data: &Columns) -> Result<Option<usize>> {
    match data.find(&own.name).map(|at| (at, &data[at])) {
        _ if own.role == Role::Final && mode == Mode::Replace => Ok(None),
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
    /// Says how the data differs if the model cannot read it.
    pub fn new(spec: &Spec, data: &Columns, kind: StreamKind) -> Result<Self> {
        if spec.features.needs_text() && !kind.is_text() {
            bail!(
                "the model reads the text, and these rows spell none; give the trace its position and `text`, \
                        or train a model on this data"
            );
        }
        let places: Result<Vec<_>, _> = spec.columns.iter().map(|own| find(own, spec.mode, data)).collect();
        let mut places = places.map_err(|problem| {
            Error::Invalid(format!(
                "the model is for other columns: {problem}; train a model on this data, or give this model the data \
                 it was made for"
            ))
        })?;
        let pairs =
            || places.iter().enumerate().filter_map(|(at, place)| Some((at, &spec.columns[at], &data[(*place)?])));
        let recodings: Vec<_> = pairs().filter_map(|(at, own, other)| Some((at, own.recoding(other)?))).collect();
        let other_units = pairs().filter(|(_, own, other)| own.field.unit != other.field.unit);
        let other_units = other_units.map(|(at, _, other)| (at, other.clone())).collect();
        for context in spec.columns.positions(|role| role == Role::Context) {
            let upper = places[context].map(|place| data.upper_bytes_of(place));
            places.extend([upper, upper.map(|at| at + 1)]);
        }
        let in_place = places.iter().enumerate().all(|(at, place)| place.is_none_or(|place| place == at));
        Ok(Self {
            is_identity: in_place && recodings.is_empty() && places.len() == data.row_bytes(),
            data_row_bytes: data.row_bytes(),
            quantised: vec![0; places.len()],
            values: vec![0.0; spec.columns.len()],
            columns: spec.columns.clone(),
            places,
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
        let mut pairs = self.columns.iter().zip(&self.places).filter_map(|(own, place)| Some((own, &data[(*place)?])));
        pairs.find(|(own, other)| !is_alike(own, other)).map(|(own, _)| own.name.as_str())
    }

    /// A stored row of the data, as the model's.
    #[inline(always)]
    pub fn quantised_row<'a>(&'a mut self, stored: &'a [i8]) -> &'a [i8] {
        if self.is_identity {
            return stored;
        }
        Self::gather(&self.places, stored, &mut self.quantised);
        for (at, recoding) in &self.recodings {
            self.quantised[*at] = recoding[self.quantised[*at] as u8 as usize];
        }
        &self.quantised
    }

    /// Appends some stored rows of the data, as the model's.
    pub fn extend(&mut self, stored: &[i8], quantised: &mut Vec<i8>) {
        if self.is_identity {
            return quantised.extend_from_slice(stored);
        }
        stored.chunks_exact(self.data_row_bytes).for_each(|row| quantised.extend_from_slice(self.quantised_row(row)));
    }

    /// The stored row that the model makes of a trace row's values, as it would in the compressor. A value in
    /// another unit than the model's is taken as `pack` would store it.
    pub fn quantise_values(&mut self, recorded: &[f32]) -> &[i8] {
        Self::gather(&self.places, recorded, &mut self.values);
        self.columns.store(&self.values, &mut self.quantised);
        for (at, column) in &self.other_units {
            self.quantised[*at] = column.quantise(self.values[*at]);
        }
        &self.quantised
    }

    fn gather<T: Copy + Default>(places: &[Option<usize>], from: &[T], to: &mut [T]) {
        to.iter_mut().zip(places).for_each(|(value, place)| *value = place.map_or(T::default(), |place| from[place]));
    }
}
