//! What a model puts into the header's templates: its sizes, its tables and its weights.

use std::fmt::Display;

use super::online;
use super::packing::{entropy_bytes, pack};
use crate::file::container::Stored;
use crate::file::{Model, Precision, scale_name, tensors_of};
use crate::spec::shape::Matrix;
use crate::spec::{
    Atom, BoundSelector, Column, Features, Field, Kind, Mode, ReferenceKind, Role, Spec, Table, Type, Unit,
};
use crate::vector::lanes::{LANES, padded};

/// A constant array. It ends in a spare zero, since C has no empty arrays.
pub(super) fn array(declaration: &str, values: impl IntoIterator<Item = impl Display>, zero: &str) -> String {
    let values: Vec<String> = values.into_iter().map(|value| value.to_string()).chain([zero.into()]).collect();
    let lines: Vec<String> = values.chunks(20).map(|line| format!("    {},\n", line.join(","))).collect();
    format!("static const {declaration}[] = {{\n{}}};\n", lines.concat())
}

/// The shortest decimal that gives this very float back.
pub(super) fn literal(value: f32) -> String {
    format!("{value:e}f")
}

/// An array of floats, padded with ones because the C reads it in vectors of up to eight.
fn floats(name: &str, values: impl Iterator<Item = f32>) -> String {
    array(&format!("float mixtrain_{name}"), values.chain([1.0; 6]).map(literal), "1")
}

/// The bit patterns of a tensor of floats.
fn elements(tensor: &Stored) -> Vec<i64> {
    let element = |bytes: &[u8]| bytes.iter().rev().fold(0, |word, &byte| word << 8 | i64::from(byte));
    tensor.bytes.chunks(tensor.dtype.bitsize() / 8).map(element).collect()
}

/// The weights of every set; and each layer's biases, followed by its scales if the weights are int8.
fn weights(model: &Model) -> [Vec<i64>; 2] {
    let stored = &model.file().tensors;
    let mut weights = Vec::new();
    let mut extras = Vec::new();
    let mut scales = Vec::new();
    for tensor in (0..model.spec().selector.sets()).flat_map(|set| tensors_of(model.spec(), set)) {
        if tensor.shape.len() == 1 {
            extras.extend(elements(&stored[&tensor.name]));
            extras.append(&mut scales);
        } else {
            match model.precision() {
                Precision::Int8 => weights.extend(model.levels(&tensor).into_iter().map(i64::from)),
                Precision::F16 | Precision::F32 => weights.extend(elements(&stored[&tensor.name])),
            }
            scales = stored.get(&scale_name(&tensor)).map(elements).unwrap_or_default();
        }
    }
    [weights, extras]
}

/// The elements of `mixtrain_weights`: every set's weights, arithmetically coded if the model has `weight_bits`.
fn packed(model: &Model, weights: Vec<i64>) -> Vec<i64> {
    let Some(bits) = model.spec().weight_bits else { return weights };
    let length = weights.len() / model.spec().selector.sets();
    let levels = |set: &[i64]| set.iter().map(|&level| level as i8).collect();
    let sets: Vec<Vec<i8>> = weights.chunks(length.max(1)).map(levels).collect();
    pack(&sets, bits).into_iter().map(i64::from).collect()
}

/// The bits of a stored weight. Biases and scales have as many, but at least 16.
fn weight_width(precision: Precision) -> usize {
    match precision {
        Precision::F32 => 32,
        Precision::F16 => 16,
        Precision::Int8 => 8,
    }
}

/// Estimates the bytes of the header's weights, biases and scales once the executable is compressed.
pub fn packed_weight_bytes(model: &Model) -> usize {
    let [weights, extras] = weights(model);
    let weight_bytes = weight_width(model.precision()) / 8;
    let reference: Vec<i64> = match model.spec().reference() {
        ReferenceKind::Weighted(weights, _) => weights.iter().map(|&weight| weight.into()).collect(),
        _ => Vec::new(),
    };
    let own = match model.spec().weight_bits {
        Some(_) => packed(model, weights).len(),
        None => entropy_bytes(&weights, weight_bytes),
    };
    own + entropy_bytes(&extras, weight_bytes.max(2)) + entropy_bytes(&reference, 2)
}

/// The rows of `mixtrain_layers`, and the floats that all layers take: of weights, of a row of the window, and of cells.
fn layers(spec: &Spec) -> (Vec<String>, [usize; 3]) {
    let shape = spec.shape();
    let learners = spec.adapt.as_ref().map(|adapt| adapt.learners(spec.layers.len())).unwrap_or_default();
    let [mut weights_at, mut row_at, mut cell_at] = [0; 3];
    let mut rows = Vec::new();
    for matrix in &shape.matrices {
        let Matrix { inputs, units, cols, .. } = *matrix;
        let hidden = matrix.hidden();
        let layer = spec.layers.get(matrix.layer);
        let kind = Kind::NATIVE.iter().position(|kind| layer.is_some_and(|layer| layer.kind == *kind)).unwrap_or(0);
        let learns = usize::from(learners.get(matrix.layer) == Some(&true));
        let sums_at = row_at + if matrix.layer == 0 { padded(shape.inputs()) + LANES } else { padded(inputs) };
        let row =
            [inputs, units, matrix.parts * units, hidden, cols, kind, learns, weights_at, row_at, sums_at, cell_at];
        rows.push(format!("{{{}}}", row.map(|number| number.to_string()).join(",")));
        weights_at += cols * if spec.is_integer() { 2 + padded(inputs) / 4 } else { inputs + 1 };
        // The front has no place in a row. A layer's sums are followed by room for one more part.
        if Some(*matrix) != shape.front_matrix() {
            row_at = sums_at + cols + hidden;
            cell_at += hidden;
        }
    }
    (rows, [weights_at, row_at, cell_at])
}

/// Every expert, if the front or the online mixers before the network read them all.
fn pooled(spec: &Spec) -> Vec<usize> {
    if spec.online.before.is_some() { spec.columns.experts() } else { spec.front.columns(&spec.columns) }
}

/// The columns that the model reads: the gated ones, then the side ones, then the pooled ones.
fn columns_read(spec: &Spec) -> Vec<usize> {
    [spec.gated(), spec.columns.positions(|role| role == Role::Side), pooled(spec)].concat()
}

/// Those of them that are the compressor's predictions.
fn predictions_read(spec: &Spec) -> impl Iterator<Item = &Column> {
    let columns = columns_read(spec).into_iter().map(|column| &spec.columns[column]);
    columns.filter(|column| matches!(column.role, Role::Expert | Role::Final))
}

/// The predictions' field, if the trace has them all as logits of one type, which the C can quantise in vectors.
fn uniform_field(spec: &Spec) -> Option<Field> {
    let mut fields = predictions_read(spec).map(|column| column.field);
    let first = fields.next().filter(|first| first.unit == Unit::Logit && first.kind != Type::U32)?;
    fields.all(|field| field == first).then_some(first)
}

/// The macros for the predictions' common field, for the sure rows, and for a weighted reference.
fn reference_macros(spec: &Spec) -> String {
    let field = uniform_field(spec).map(|Field { kind, scale, .. }| {
        let is_quantised = kind == Type::I8 && predictions_read(spec).all(|column| column.scale == scale);
        let [least, most] = kind.limits().unwrap_or_default().map(|limit| limit.abs().to_bits());
        format!(
            "#define MIXTRAIN_FIELD_TYPE {}\n#define MIXTRAIN_FIELD_STEP {}\n#define MIXTRAIN_FIELD_STEP_IS_ONE {}\n\
             #define MIXTRAIN_FIELD_LEAST {least}\n#define MIXTRAIN_FIELD_MOST {most}\n\
             #define MIXTRAIN_FIELD_IS_QUANTISED {}\n",
            kind as u8,
            literal(scale),
            u8::from(scale == 1.0),
            u8::from(is_quantised)
        )
    });
    let sure = spec.sure.map(|sure| {
        let [one, margin, lead] = sure.weights.map(literal);
        format!(
            "#define MIXTRAIN_SURE_LOGIT {}\n\
             #define MIXTRAIN_SURE_MARGIN(margin, lead) ({one} + {margin} * (margin) + {lead} * (lead))\n",
            literal(sure.logit)
        )
    });
    let reference = match spec.front.reference() {
        ReferenceKind::Weighted(weights, unit) => {
            let weights = array("short mixtrain_reference", weights, "0");
            Some(format!("#define MIXTRAIN_REFERENCE_UNIT {}\n{weights}", literal(unit)))
        }
        _ => None,
    };
    [field, sure, reference].into_iter().flatten().collect()
}

/// For each input from the tables, 16 times the index of its column among a context's ten, plus the context's index.
fn picks(features: &Features) -> Vec<usize> {
    let holders = features.holders();
    let columns = Table::KINDS.into_iter().enumerate();
    columns.flat_map(|(column, kind)| holders[kind].iter().map(move |table| 16 * column + table)).collect()
}

/// The macros of the interface.
pub fn sizes(model: &Model) -> String {
    let spec = model.spec();
    let shape = spec.shape();
    let features = &spec.features;
    let [weights, row, cells] = layers(spec).1;
    let sets = spec.selector.sets();
    let [set_weights, set_extras] = self::weights(model).map(|values| values.len() / sets);
    let sides = spec.columns.positions(|role| role == Role::Side).len();
    let sizes = [
        ("RESIDUAL", usize::from(spec.mode == Mode::Residual)),
        ("PROBABILITY_BITS", spec.probability_bits.get() as usize),
        ("FALLBACK", usize::from(spec.fallback)),
        ("COLUMNS", spec.columns.given()),
        ("RESET_BYTES", spec.reset_bytes),
        ("PRIME_BYTES", spec.prime_bytes),
        ("SEQUENCE_ROWS", spec.sequence_rows),
        ("PRECISION", weight_width(model.precision())),
        ("WEIGHT_BITS", spec.weight_bits.map_or(0, |bits| bits.get() as usize)),
        ("INTEGER", usize::from(spec.is_integer())),
        ("HAS_SURE_ROWS", usize::from(spec.sure.is_some())),
        ("LEARNS", usize::from(spec.adapt.is_some())),
        ("REGIONS", sets - 1),
        ("BY_COLUMN", usize::from(spec.selector.column_name().is_some())),
        ("EXPERTS", shape.experts()),
        ("POOLS", shape.front.outputs),
        ("POOLED", pooled(spec).len()),
        ("SIDES", sides),
        ("SIGNED_SIDES", if features.has_signed_sides { sides } else { 0 }),
        ("INTEGERS", usize::from(spec.columns.iter().any(|column| matches!(column.role, Role::Context | Role::Place)))),
        // If no column gives the bit's place, this index is past the last column.
        ("PLACE", spec.columns.place().unwrap_or(spec.columns.len())),
        ("PLACE_INPUTS", usize::from(features.place_inputs && spec.columns.place().is_some())),
        ("LACKS_TEXT", usize::from(features.lacks_text)),
        ("UNIFORM", usize::from(uniform_field(spec).is_some())),
        // If there is no specialist, this is the index of a lead that is always 0.
        ("SPECIALIST", spec.specialist().unwrap_or(shape.gates() - 1)),
        ("INPUTS", shape.inputs()),
        ("MEANS", features.means.len()),
        ("BYTE_INPUTS", usize::from(features.byte_inputs)),
        ("TABLES", features.tables.len()),
        ("TEXT_TABLES", features.text_tables()),
        ("TABLE_COLUMNS", picks(features).len()),
        ("HOLDERS_COME_FIRST", usize::from(features.holders_come_first())),
        ("TABLE_BITS", features.table_bits as usize),
        ("TABLE_SLOTS", features.slots()),
        ("LAYERS", spec.layers.len()),
        ("MATRICES", shape.matrices.len()),
        ("MOST_INPUTS", shape.matrices.iter().map(|matrix| matrix.rows).max().unwrap_or(0)),
        ("WIDEST", shape.matrices.iter().map(|matrix| matrix.cols).max().unwrap_or(0)),
        ("CLAMPS_OUTPUTS", usize::from(spec.clamps_outputs())),
        ("WEIGHTS", weights),
        ("LEARNT", if spec.adapt.is_some() { shape.flat_len() } else { LANES }),
        ("WINDOW", spec.adapt.as_ref().map_or(1, |adapt| adapt.every_rows)),
        ("ROW", row),
        ("CELLS", cells),
        ("SET_WEIGHTS", set_weights),
        ("SET_EXTRAS", set_extras),
    ];
    let slots: Vec<String> = model.slots().iter().map(u8::to_string).collect();
    let slots =
        if slots.is_empty() { String::new() } else { format!("#define MIXTRAIN_SLOTS {{{}}}\n", slots.join(", ")) };
    let groups = features.groups.entries().map(|group| (group.key, usize::from(group.is_on)));
    let define = |(name, value): (&str, usize)| format!("#define MIXTRAIN_{} {value}\n", name.to_uppercase());
    let sizes: String = sizes.into_iter().chain(online::sizes(spec)).chain(groups).map(define).collect();
    format!("/* Model {}. */\n#define MIXTRAIN_COLUMN_NAMES {{@NAMES@}}\n{slots}{sizes}", model.digest())
}

fn field(column: &Column) -> String {
    let meaning = if column.role == Role::Side { 2 } else { u8::from(column.field.unit == Unit::Probability) };
    let [least, most] = column.field.kind.limits().unwrap_or_default();
    let numbers = [column.field.scale, least, most, column.offset].map(literal).join(",");
    format!("{{{},{meaning},{numbers}}}", column.field.kind as u8)
}

/// The macro that calls the function of a layer's kind. A kind that the model lacks leaves no code.
fn dispatch(spec: &Spec) -> String {
    let used = Kind::NATIVE.iter().enumerate().filter(|(_, kind)| spec.layers.iter().any(|layer| layer.kind == **kind));
    let cases = used.map(|(at, kind)| format!("if (kind == {at}) mixtrain_{}##pass arguments; else ", kind.name()));
    let cases: String = cases.collect();
    format!("#define MIXTRAIN_BY_KIND(kind, pass, arguments) {cases}(void)0\n")
}

/// The columns in the key of each context that has any, with one past the last column after each key.
fn key_columns(spec: &Spec) -> String {
    let keyed = &spec.features.tables[spec.features.text_tables()..];
    if keyed.is_empty() {
        return String::new();
    }
    let keys = keyed.iter().flat_map(|table| {
        table.key_columns.iter().filter_map(|name| spec.columns.find(name)).chain([spec.columns.len()])
    });
    array("unsigned short mixtrain_key_columns", keys, "0")
}

/// Where each region starts; or how to read the column that chooses one, and the range of each one's keys.
fn regions(spec: &Spec) -> String {
    let (column, ranges) = match spec.selector.bind(&spec.columns) {
        BoundSelector::ByColumn(column, ranges) => (column.at, ranges),
        BoundSelector::ByOffset(starts) if starts.is_empty() => return String::new(),
        BoundSelector::ByOffset(starts) => {
            let words = starts.iter().flat_map(|start| [*start as u32, (start >> 32) as u32]);
            return array("unsigned mixtrain_regions", words.map(|word| format!("{word}u")), "0");
        }
    };
    let key = match (spec.columns[column].role, columns_read(spec).iter().position(|&read| read == column)) {
        (Role::Side, Some(at)) => format!(
            "mixtrain_first(mixtrain_rounds(mixtrain_all(mixtrain_level(logits[{column}], mixtrain_fields + {at}, \
             mixtrain_scales[{at}]))))"
        ),
        (Role::Place, _) => "MIXTRAIN_PLACE_IN(logits)".into(),
        _ => format!("mixtrain_integer(logits[{column}])"),
    };
    let ranges = array("int mixtrain_region_keys", ranges.as_flattened(), "0");
    format!("#define MIXTRAIN_REGION_KEY(logits) (int){key}\n{ranges}")
}

/// The constants of the code.
pub fn tables(model: &Model) -> String {
    let spec = model.spec();
    let features = &spec.features;
    let read = columns_read(spec);
    let (weight, extra) = match model.precision() {
        Precision::F32 => ("unsigned", "unsigned"),
        Precision::F16 => ("unsigned short", "unsigned short"),
        Precision::Int8 if spec.weight_bits.is_some() => ("unsigned char", "unsigned short"),
        Precision::Int8 => ("signed char", "unsigned short"),
    };
    let [weights, extras] = weights(model);
    let (layers, sizes) = layers(spec);
    let index = if sizes.iter().all(|&size| size <= 0xffff) { "unsigned short" } else { "int" };
    let key = |at: usize| {
        let atoms = features.tables.get(at).into_iter().flat_map(|table| &table.key);
        (at << Atom::COUNT) + atoms.map(|&atom| 1 << atom as usize).sum::<usize>()
    };
    let parts = [
        "/* The gated columns, then the side columns, then the pooled experts. */\n".into(),
        array("unsigned short mixtrain_columns", &read, "0"),
        floats("scales", read.iter().map(|&column| spec.columns[column].scale)),
        array("unsigned char mixtrain_ordinary", spec.ordinary().into_iter().map(u8::from), "0"),
        "#if !MIXTRAIN_UNIFORM || MIXTRAIN_SIDES\n/* Types: 0 f32, 1 f16, 2 bf16, 3 to 6 integers, 7 u32. Meanings: 0 logit, 1 probability, 2 side. */\n".into(),
        "typedef struct { unsigned char type, meaning; float step, least, most, offset; } mixtrain_field;\n".into(),
        array("mixtrain_field mixtrain_fields", read.iter().map(|&column| field(&spec.columns[column])), "{0,0,0,0,0,0}"),
        "#endif\n/* The running means. Sources: 0 cost, 1 surprise, 2 miss. */\n".into(),
        array("unsigned char mixtrain_sources", features.means.iter().map(|mean| mean.source as u8), "0"),
        array("float mixtrain_rates", features.means.iter().map(|mean| literal(mean.rate)), "0"),
        floats("gains", features.means.iter().map(|mean| mean.gain)),
        "/* For each context, its number above a bit for each atom of its key; then a bit for each byte that is a letter. */\n".into(),
        array("unsigned mixtrain_tables", (0..padded(features.tables.len())).map(key), "0"),
        array("unsigned mixtrain_letters", features.letter_bits().map(|bits| format!("{bits}u")), "0"),
        match features.holders_come_first() {
            true => array("unsigned char mixtrain_holders", Table::KINDS.map(|kind| features.holders()[kind].len()), "0"),
            false => array("unsigned char mixtrain_picks", picks(features), "0"),
        },
        format!(
            "typedef struct {{\n    {index} inputs, units, outputs, hidden, cols, kind, learns, weights_at, inputs_at, \
             sums_at, cell_at;\n}} mixtrain_layer;\n"
        ),
        array("mixtrain_layer mixtrain_layers", layers, "{0,0,0,0,0,0,0,0,0,0,0}"),
        dispatch(spec),
        reference_macros(spec),
        key_columns(spec),
        regions(spec),
        online::tables(spec),
        spec.adapt.as_ref().map_or(String::new(), |adapt| format!("#define MIXTRAIN_RATE {}\n", literal(adapt.rate as f32))),
        "/* The common weights, then each region's differences. Rounded weights are arithmetically coded. */\n".into(),
        array(&format!("{weight} mixtrain_weights"), packed(model, weights), "0"),
        "/* Each layer's biases, and then its scales if the weights are int8. */\n".into(),
        array(&format!("{extra} mixtrain_extras"), extras, "0"),
    ];
    parts.concat() + "\n"
}
