//! A data set's columns as a model's, matched by name.

use super::columns::{Column, Columns, Role};
use super::{Mode, Spec};

/// Where each of a model's columns is in a stored row.
pub struct Binding {
    /// A column that the model never reads has no place.
    places: Vec<Option<usize>>,
    /// The side columns whose range differs, each with its new count for every old one.
    recodings: Vec<(usize, [i8; 256])>,
    is_identity: bool,
    counts: Vec<i8>,
}

impl Binding {
    /// Says how `data` differs if the model cannot read it.
    pub fn new(spec: &Spec, data: &Columns) -> Result<Self, String> {
        let find = |own: &Column| match data.find(&own.name).map(|at| (at, &data[at])) {
            _ if own.role == Role::Final && spec.mode == Mode::Replace => Ok(None),
            None => Err(format!("the data has no column {:?}", own.name)),
            Some((_, other)) if other.role != own.role => {
                Err(format!("the role of {:?} is {} in the data, not {}", own.name, other.role, own.role))
            }
            // A manifest may spell a scale with fewer digits than another.
            Some((_, other)) if own.role != Role::Side && (own.scale / other.scale - 1.0).abs() > 1e-5 => {
                Err(format!("{:?} has another of the int8_scales in the data", own.name))
            }
            Some((at, _)) => Ok(Some(at)),
        };
        let places: Vec<Option<usize>> = spec.columns.iter().map(find).collect::<Result<_, _>>().map_err(|problem| {
            format!(
                "the model is for other columns: {problem}; train a model on this data, or give this model the data \
                 it was made for"
            )
        })?;
        let recoding = |(at, place): (usize, &Option<usize>)| Some((at, spec.columns[at].recoding(&data[(*place)?])?));
        let recodings: Vec<_> = places.iter().enumerate().filter_map(recoding).collect();
        let in_place = places.iter().enumerate().all(|(at, place)| place.is_none_or(|place| place == at));
        let is_identity = in_place && recodings.is_empty() && places.len() == data.len();
        Ok(Self { counts: vec![0; places.len()], places, recodings, is_identity })
    }

    /// A stored row's counts, as the model's.
    #[inline(always)]
    pub fn counts<'a>(&'a mut self, stored: &'a [i8]) -> &'a [i8] {
        if self.is_identity {
            return stored;
        }
        Self::gather(&self.places, stored, &mut self.counts);
        for (at, recoding) in &self.recodings {
            self.counts[*at] = recoding[self.counts[*at] as u8 as usize];
        }
        &self.counts
    }

    /// Appends the counts of some stored rows, each `columns` long.
    pub fn extend(&mut self, stored: &[i8], columns: usize, counts: &mut Vec<i8>) {
        if self.is_identity {
            return counts.extend_from_slice(stored);
        }
        stored.chunks_exact(columns).for_each(|row| counts.extend_from_slice(self.counts(row)));
    }

    /// Writes a trace row's values in the model's order.
    pub fn values(&self, recorded: &[f32], values: &mut [f32]) {
        Self::gather(&self.places, recorded, values);
    }

    fn gather<T: Copy + Default>(places: &[Option<usize>], from: &[T], to: &mut [T]) {
        to.iter_mut().zip(places).for_each(|(value, place)| *value = place.map_or(T::default(), |place| from[place]));
    }
}
