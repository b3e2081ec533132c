//! Records, decoded by their layout and checked.

use std::ops::Range;

use half::{bf16, f16};
use mixtrain_runtime::Probability;
use mixtrain_runtime::spec::{Column, Field, Role, Type, Unit};
use mixtrain_support::{Error, Result, bail, ensure};

use crate::cost::total_bits;
use crate::layout::{DEAD_SLOT, FINAL_P, FinalP, Layout};

/// Consecutive rows of one stream.
#[derive(Debug, Default)]
pub struct TraceRows {
    /// The compressor's probabilities. A skipped row without one costs next to nothing.
    pub final_p: Vec<Probability>,
    /// The rival's probabilities, if the layout has one. A skipped row has `final_p`.
    pub rival_p: Vec<Probability>,
    pub labels: Vec<u8>,
    /// 1 for each row that the model never codes.
    pub skipped: Vec<u8>,
    /// Each row's columns, if they were asked for. A skipped row has zeros.
    pub values: Vec<f32>,
    /// Rows on which cmix's LSTM overrode its mixer.
    pub overrides: u64,
    /// The largest value in the slot of `res_v3` that cmix leaves unused.
    pub dead_slot_peak: f32,
}

/// Packs bits into bytes, the highest bit first. The last byte is padded with zeros.
pub fn spell(labels: &[u8]) -> impl Iterator<Item = u8> {
    labels.chunks(8).map(|bits| bits.iter().fold(0, |byte, bit| byte << 1 | bit & 1) << (8 - bits.len()))
}

#[inline(always)]
pub(super) fn number(kind: Type, bytes: &[u8]) -> f32 {
    let pair = || [bytes[0], bytes[1]];
    let word = || [bytes[0], bytes[1], bytes[2], bytes[3]];
    match kind {
        Type::F32 => f32::from_le_bytes(word()),
        Type::F16 => f16::from_le_bytes(pair()).to_f32(),
        Type::Bf16 => bf16::from_le_bytes(pair()).to_f32(),
        Type::I16 => i16::from_le_bytes(pair()).into(),
        Type::U16 => u16::from_le_bytes(pair()).into(),
        Type::I8 => (bytes[0] as i8).into(),
        Type::U8 => bytes[0].into(),
        Type::U32 => u32::from_le_bytes(word()) as f32,
    }
}

/// Appends the values of some numbers of one type. The loop vectorises where `kind` is a constant.
#[inline(always)]
fn decode(kind: Type, scale: f32, bytes: &[u8], values: &mut Vec<f32>) {
    values.extend(bytes.chunks_exact(kind.bytes()).map(|bytes| number(kind, bytes) * scale));
}

/// A layout's recorded columns, in runs that lie side by side in a record and are read alike.
pub(super) fn column_runs(layout: &Layout) -> Vec<Range<usize>> {
    let continues = |&before: &usize, &next: &usize| {
        let [(a, at_a), (b, at_b)] = [before, next].map(|at| (&layout.columns[at], layout.locations[at]));
        (a.role, a.field, at_a.is_in_second) == (b.role, b.field, at_b.is_in_second)
            && at_a.offset + a.field.kind.bytes() == at_b.offset
    };
    Vec::from_iter(0..layout.locations.len()).chunk_by(continues).map(|run| run[0]..run[0] + run.len()).collect()
}

/// A record's probability as the coder uses it, or the number if it is out of range. A float is rounded as in cmix.
#[inline(always)]
fn probability(FinalP { offset, kind, bits }: FinalP, record: &[u8]) -> Result<Probability, f64> {
    let bytes = &record[offset..][..kind.bytes()];
    let numerator = match (kind, number(kind, bytes)) {
        (Type::F32, p @ 0.0..=1.0) if bits.is_narrow() => (1.0 + 65534.0 * p) as u32,
        (Type::F32, p @ 0.0..=1.0) => (1.0 + f64::from(bits.largest() - 1) * f64::from(p)) as u32,
        (Type::F32, p) => return Err(p.into()),
        _ => bytes.iter().rfold(0, |number, &byte| number << 8 | u32::from(byte)),
    };
    (1..=bits.largest()).contains(&numerator).then(|| Probability::new(numerator, bits)).ok_or(numerator.into())
}

fn no_probability(key: &str, field: FinalP, number: f64) -> Error {
    Error::Invalid(format!(
        "{key} is {number}, out of the range of a probability: 0 to 1 as f32, 1 to {} as an integer; check its offset, \
         type and bits, and header_bytes, and that it is not a logit",
        field.bits.largest()
    ))
}

#[inline(always)]
fn check_value(column: &Column, value: f32) -> Result<()> {
    let problem = match column.role {
        role if value.is_nan() || (!role.is_prediction() && value.is_infinite()) => {
            " in a coded row; check its offset and type, or mark such rows with skip"
        }
        Role::Context if value.fract() != 0.0 || value.abs() >= Column::INTEGER_LIMIT => {
            ", but a context is a whole number below 2^24; check its offset and type, or record its low 24 bits"
        }
        // A scale such as 1 / 65535 is rounded.
        _ if column.field.unit == Unit::Probability && !(0.0..=1.0001).contains(&value) => {
            ", which is no probability; check its unit, scale and type"
        }
        _ => return Ok(()),
    };
    bail!("the column {:?} is {value}{problem}", column.name)
}

impl TraceRows {
    /// The rows' bits as bytes. The first row must start a byte.
    pub fn text(&self) -> Vec<u8> {
        spell(&self.labels).collect()
    }

    /// The compressor's cost in bits, skipped rows included.
    pub fn bits(&self) -> f64 {
        total_bits(self.final_p.iter().copied(), &self.labels)
    }

    /// The indices of the rows that the model codes.
    pub fn coded(&self) -> impl Iterator<Item = usize> + Clone {
        (0..self.labels.len()).filter(|&row| self.skipped[row] == 0)
    }

    pub fn values_of(&self, row: usize) -> &[f32] {
        let columns = self.values.len() / self.labels.len();
        &self.values[row * columns..][..columns]
    }

    pub(crate) fn append(&mut self, later: &Self) {
        self.final_p.extend(&later.final_p);
        self.rival_p.extend(&later.rival_p);
        self.labels.extend(&later.labels);
        self.skipped.extend(&later.skipped);
        self.values.extend(&later.values);
    }

    /// Keeps the first `rows` rows, of `columns` values each.
    pub(crate) fn truncate(&mut self, rows: usize, columns: usize) {
        self.values.truncate(rows * columns);
        self.final_p.truncate(rows);
        self.rival_p.truncate(rows);
        self.labels.truncate(rows);
        self.skipped.truncate(rows);
    }

    pub(super) fn clear(&mut self) {
        self.overrides = 0;
        self.dead_slot_peak = 0.0;
        self.truncate(0, 0);
    }

    pub(super) fn push_skipped(&mut self, layout: &Layout, bit: bool, p: Option<Probability>, with_values: bool) {
        let p = p.unwrap_or(Probability::surest(bit, layout.final_p.bits));
        self.final_p.push(p);
        self.rival_p.extend(layout.rival.as_ref().map(|_| p));
        self.labels.push(bit.into());
        self.skipped.push(1);
        self.values.resize(self.values.len() + if with_values { layout.columns.len() } else { 0 }, 0.0);
    }

    /// Adds the row of a record, and of the second file's record that goes with it. `place` is the bit's, if known,
    /// and `runs` are the layout's [`column_runs`].
    #[inline(always)]
    pub(super) fn push(
        &mut self,
        layout: &Layout,
        runs: &[Range<usize>],
        [record, second]: [&[u8]; 2],
        place: Option<u8>,
        with_values: bool,
    ) -> Result<()> {
        let bit = layout.bit.of(record);
        let p = probability(layout.final_p, record);
        if let Some(overridden) = layout.overridden {
            let flags = record[overridden.offset];
            ensure!(
                p.is_ok() && flags <= 3,
                "has final_p {} and flags {flags}, where a trace has 1 to 65535 and 0 to 3; check the path, unpack it \
                 if it is compressed, or give its `layout`",
                number(Type::U16, record)
            );
            self.overrides += u64::from(overridden.of(record));
            let dead = number(Type::F16, &record[4 + 2 * usize::from(DEAD_SLOT)..]);
            self.dead_slot_peak = self.dead_slot_peak.max(dead.abs().clamp(0.0, 100.0));
        }
        if layout.skip.is_some_and(|skip| skip.of(record)) {
            self.push_skipped(layout, bit, p.ok(), with_values);
            return Ok(());
        }
        self.final_p.push(p.map_err(|number| no_probability(FINAL_P, layout.final_p, number))?);
        if let Some((_, field)) = layout.rival {
            self.rival_p.push(probability(field, record).map_err(|number| no_probability("rival", field, number))?);
        }
        self.labels.push(bit.into());
        self.skipped.push(0);
        if !with_values {
            return Ok(());
        }
        for run in runs {
            let Column { role, field: Field { kind, unit, scale }, .. } = layout.columns[run.start];
            let at = layout.locations[run.start];
            let bytes = &(if at.is_in_second { second } else { record })[at.offset..][..run.len() * kind.bytes()];
            let first = self.values.len();
            match kind {
                Type::F32 => decode(Type::F32, scale, bytes, &mut self.values),
                Type::I16 => decode(Type::I16, scale, bytes, &mut self.values),
                Type::I8 => decode(Type::I8, scale, bytes, &mut self.values),
                _ => decode(kind, scale, bytes, &mut self.values),
            }
            // A logit can be anything but NaN, which `res_v3` reads as 0.
            let values = &self.values[first..];
            let has_nan = || values.iter().fold(false, |found, value| found | value.is_nan());
            if !layout.is_res_v3() && (!role.is_prediction() || unit != Unit::Logit || has_nan()) {
                layout.columns[run.clone()]
                    .iter()
                    .zip(values)
                    .try_for_each(|(column, &value)| check_value(column, value))?;
            }
        }
        self.values.extend(place.filter(|_| layout.columns.len() > layout.locations.len()).map(f32::from));
        Ok(())
    }
}
