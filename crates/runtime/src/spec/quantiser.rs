//! Turns a row of a compressor's values into a stored row.

use std::ops::Range;

use super::{Column, Columns, Field, Role, Type, Unit};
use crate::vector::math::round_i8;

/// Quantises rows of some columns. Neighbouring predictions of one type and scale are done a vector at a time.
pub struct Quantiser {
    /// Each run of such columns, or any other column alone, and its first column.
    runs: Vec<(Range<usize>, Column)>,
    columns: usize,
}

/// Quantises logits that their trace records as `kind`. The loop vectorises where `kind` is a constant.
#[inline(always)]
fn quantise_logits(kind: Type, column: &Column, values: &[f32], stored: &mut [i8]) {
    let field = Field { kind, ..column.field };
    let scale = column.scale;
    for (stored, &value) in stored.iter_mut().zip(values) {
        *stored = round_i8(field.recorded(value) / scale);
    }
}

impl Quantiser {
    pub fn new(columns: &Columns) -> Self {
        let are_alike = |a: &Column, b: &Column| {
            a.role.is_prediction() && b.role.is_prediction() && (a.field, a.scale) == (b.field, b.scale)
        };
        let mut end = 0;
        let runs = columns[..columns.given()].chunk_by(are_alike).map(|run| {
            end += run.len();
            (end - run.len()..end, run[0].clone())
        });
        Self { runs: runs.collect(), columns: columns.len() }
    }

    /// Makes a stored row of a value for each of the compressor's columns. Columns past the last value are left alone.
    #[inline(always)]
    pub fn store(&self, values: &[f32], stored: &mut [i8]) {
        let mut upper_bytes = self.columns;
        for (range, column) in self.runs.iter().take_while(|run| run.0.start < values.len()) {
            let values = &values[range.start..range.end.min(values.len())];
            let own = &mut stored[range.clone()];
            let is_logit = column.role.is_prediction() && column.field.unit == Unit::Logit;
            match column.field.kind {
                Type::F32 if is_logit => quantise_logits(Type::F32, column, values, own),
                Type::F16 if is_logit => quantise_logits(Type::F16, column, values, own),
                Type::I16 if is_logit => quantise_logits(Type::I16, column, values, own),
                Type::I8 if is_logit => quantise_logits(Type::I8, column, values, own),
                _ => own.iter_mut().zip(values).for_each(|(stored, &value)| *stored = column.quantise(value)),
            }
            if column.role == Role::Context {
                stored[upper_bytes] = (Column::integer(values[0]) >> 8) as i8;
                stored[upper_bytes + 1] = (Column::integer(values[0]) >> 16) as i8;
                upper_bytes += 2;
            }
        }
    }
}
