//! Records, decoded by their layout and checked.

use half::{bf16, f16};
use mixtrain_runtime::spec::{Column, Role, Type, Unit};

use crate::cost::total_bits;
use crate::layout::{DEAD_SLOT, Layout};

/// Consecutive rows of a trace, whole bytes of its stream.
#[derive(Default)]
pub struct Rows {
    /// The compressor's probabilities. A skipped row without one costs next to nothing.
    pub final_p: Vec<u16>,
    /// The bits.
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

#[inline(always)]
fn number(kind: Type, bytes: &[u8]) -> f32 {
    let pair = || [bytes[0], bytes[1]];
    match kind {
        Type::F32 => f32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]),
        Type::F16 => f16::from_le_bytes(pair()).to_f32(),
        Type::Bf16 => bf16::from_le_bytes(pair()).to_f32(),
        Type::I16 => i16::from_le_bytes(pair()).into(),
        Type::U16 => u16::from_le_bytes(pair()).into(),
        Type::I8 => (bytes[0] as i8).into(),
        Type::U8 => bytes[0].into(),
    }
}

/// The 16 bits that a coder makes of a record's `final_p`, as cmix does, or the number that it cannot use.
fn final_p(layout: &Layout, record: &[u8]) -> Result<u16, f32> {
    match (layout.final_p.kind, number(layout.final_p.kind, &record[layout.final_p.offset..])) {
        (Type::F32, p @ 0.0..=1.0) => Ok((1.0 + 65534.0 * p) as u16),
        (Type::U16, count @ 1.0..) => Ok(count as u16),
        (_, number) => Err(number),
    }
}

fn check_value(column: &Column, value: f32) -> Result<(), String> {
    let name = &column.name;
    if value.is_nan() || (column.role == Role::Side && value.is_infinite()) {
        return Err(format!(
            "the column {name:?} is {value} in a coded row; check its offset and type, or mark such rows with skip"
        ));
    }
    // A scale such as 1 / 65535 is rounded.
    if column.field.unit == Unit::Probability && !(0.0..=1.0001).contains(&value) {
        return Err(format!("the column {name:?} is {value}, which is no probability; check its unit, scale and type"));
    }
    Ok(())
}

impl Rows {
    /// The bytes that the rows spell.
    pub fn text(&self) -> Vec<u8> {
        self.labels.chunks_exact(8).map(|bits| bits.iter().fold(0, |byte, bit| byte << 1 | bit)).collect()
    }

    /// What the compressor spent on them, the skipped ones too.
    pub fn bits(&self) -> f64 {
        total_bits(&self.final_p, &self.labels)
    }

    /// Decodes `records`, the first of which is row `first` of its trace.
    pub(super) fn decode(
        &mut self,
        layout: &Layout,
        records: &[u8],
        first: u64,
        with_values: bool,
    ) -> Result<(), String> {
        (self.overrides, self.dead_slot_peak) = (0, 0.0);
        self.final_p.clear();
        self.labels.clear();
        self.skipped.clear();
        self.values.clear();
        for (record, row) in records.chunks_exact(layout.record_bytes).zip(first..) {
            self.push(layout, record, with_values).map_err(|problem| match layout.is_res_v3() {
                true => format!("is not a res_v3 trace, or is damaged: record {row} {problem}"),
                false => format!("row {row}: {problem}"),
            })?;
        }
        Ok(())
    }

    #[inline(always)]
    fn push(&mut self, layout: &Layout, record: &[u8], with_values: bool) -> Result<(), String> {
        let (bit, is_skipped) = (layout.bit.of(record), layout.skip.is_some_and(|skip| skip.of(record)));
        let p = final_p(layout, record);
        if let Some(overridden) = layout.overridden {
            if p.is_err() || record[overridden.offset] > 3 {
                return Err(format!(
                    "has final_p {} and flags {}, where a trace has 1 to 65535 and 0 to 3; check the path, unpack it \
                     if it is compressed, or give its --layout",
                    p.unwrap_or(0),
                    record[overridden.offset]
                ));
            }
            self.overrides += u64::from(overridden.of(record));
            let dead = number(Type::F16, &record[4 + 2 * usize::from(DEAD_SLOT)..]);
            self.dead_slot_peak = self.dead_slot_peak.max(dead.abs().clamp(0.0, 100.0));
        }
        self.final_p.push(p.or_else(|number| match (is_skipped, bit) {
            (true, true) => Ok(65535),
            (true, false) => Ok(1),
            _ => Err(format!(
                "final_p is {number}, out of the range of a probability: 0 to 1 as f32, 1 to 65535 as u16; check its \
                 offset and type, and header_bytes, and that it is not a logit"
            )),
        })?);
        self.labels.push(bit.into());
        self.skipped.push(is_skipped.into());
        for (column, &offset) in layout.columns.iter().zip(&layout.offsets).filter(|_| with_values) {
            let value =
                if is_skipped { 0.0 } else { number(column.field.kind, &record[offset..]) * column.field.scale };
            // `res_v3` has always read a NaN as 0.
            if !layout.is_res_v3() {
                check_value(column, value)?;
            }
            self.values.push(value);
        }
        Ok(())
    }
}
