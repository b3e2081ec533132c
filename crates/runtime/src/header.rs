//! A model as one C header: `header/mixer.h`, with the model's sizes, tables and weights put in.

use std::fmt::Display;

use crate::container::Stored;
use crate::features::{Mean, Table};
use crate::model::Model;
use crate::precision::{Precision, scale_name};
use crate::spec::Mode;

/// The most that the header's code and constants take at `-Os`, beside the weights. A test holds it to this.
pub const CODE_BYTES: usize = 7500;

const TEMPLATE: &str = include_str!("header/mixer.h");

/// A constant array. It ends in a spare zero, since C has no empty arrays.
fn array(declaration: &str, values: impl IntoIterator<Item = impl Display>, zero: &str) -> String {
    let values: Vec<String> = values.into_iter().map(|value| value.to_string()).chain([zero.into()]).collect();
    let lines: Vec<String> = values.chunks(20).map(|line| format!("    {},\n", line.join(","))).collect();
    format!("static const {declaration}[] = {{\n{}}};\n", lines.concat())
}

/// The shortest decimal that gives this very float back.
fn literal(value: f32) -> String {
    format!("{value:e}f")
}

/// A tensor's elements: counts for int8, bit patterns for floats.
fn elements(tensor: &Stored) -> Vec<i64> {
    let element = |bytes: &[u8]| match bytes {
        &[count] => i64::from(count as i8),
        _ => bytes.iter().rev().fold(0, |word, &byte| word << 8 | i64::from(byte)),
    };
    tensor.bytes.chunks(tensor.dtype.bitsize() / 8).map(element).collect()
}

/// A bit for each atom of the key.
fn key_bits(table: &Table) -> u8 {
    table.key.iter().map(|&atom| 1 << atom as u8).sum()
}

fn weights(model: &Model) -> String {
    let (stored, tensors) = (&model.file().tensors, model.spec().layout().tensors());
    let (mut weights, mut extras, mut scales) = (Vec::new(), Vec::new(), Vec::new());
    for tensor in &tensors {
        if tensor.shape.len() == 1 {
            extras.extend(elements(&stored[&tensor.name]));
            extras.append(&mut scales);
        } else {
            weights.extend(elements(&stored[&tensor.name]));
            scales = stored.get(&scale_name(tensor)).map(elements).unwrap_or_default();
        }
    }
    let (weight, extra) = match model.precision() {
        Precision::F32 => ("unsigned", "unsigned"),
        Precision::F16 => ("unsigned short", "unsigned short"),
        Precision::Int8 => ("signed char", "unsigned short"),
    };
    array(&format!("{weight} mixtrain_weights"), weights, "0")
        + "/* Each layer's biases, and then its scales if the weights are int8. */\n"
        + &array(&format!("{extra} mixtrain_extras"), extras, "0")
}

/// The header's text.
pub fn header(model: &Model) -> String {
    let (spec, layout) = (model.spec(), model.spec().layout());
    let features = &spec.features;
    let precision = match model.precision() {
        Precision::F32 => 32,
        Precision::F16 => 16,
        Precision::Int8 => 8,
    };
    let sizes = [
        ("RESIDUAL", usize::from(spec.mode == Mode::Residual)),
        ("COLUMNS", layout.stored_columns),
        ("RESET_BYTES", spec.reset_bytes),
        ("PRIME_BYTES", spec.prime_bytes),
        ("PRECISION", precision),
        ("EXPERTS", layout.experts.len()),
        ("SPECIALIST", spec.specialist()),
        ("INPUTS", layout.inputs()),
        ("WIDTH", spec.width),
        ("PARTS", spec.body.parts()),
        ("MEANS", features.means.len()),
        ("BYTE_INPUTS", usize::from(features.byte_inputs)),
        ("TABLES", features.tables.len()),
        ("WITH_ERRORS", features.tables_with(0)),
        ("WITH_RECENCY", features.tables_with(1)),
        ("WITH_COUNTS", features.tables_with(2)),
        ("TABLE_BITS", features.table_bits as usize),
        ("TABLE_SLOTS", features.slots()),
        ("SPREAD", usize::from(features.spread)),
        ("SPANS", usize::from(features.spans)),
    ];
    let slots: Vec<String> = spec.columns.slots.iter().map(u8::to_string).collect();
    let mean = |mean: &Mean| format!("{{{},{},{}}}", mean.source as u8, literal(mean.rate), literal(mean.gain));
    let parts = [
        format!("/* Model {}. */\n#define MIXTRAIN_SLOTS {{{}}}\n", model.digest(), slots.join(", ")),
        sizes.map(|(name, value)| format!("#define MIXTRAIN_{name} {value}\n")).concat(),
        array("unsigned char mixtrain_columns", &layout.experts, "0"),
        array("float mixtrain_scales", layout.scales.iter().map(|&scale| literal(scale)), "0"),
        "/* Sources: 0 cost, 1 surprise, 2 miss. */\n".into(),
        "typedef struct { int source; float rate, gain; } mixtrain_mean;\n".into(),
        array("mixtrain_mean mixtrain_means", features.means.iter().map(mean), "{0,0,0}"),
        "/* For each context, a bit for each atom of its key. */\n".into(),
        array("unsigned char mixtrain_tables", features.tables.iter().map(key_bits), "0"),
        weights(model),
    ];
    TEMPLATE.replace("/* MODEL */\n", &parts.concat())
}
