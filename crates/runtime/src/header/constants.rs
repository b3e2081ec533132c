//! What a model puts into the header's templates: its sizes, its tables and its weights.

use std::fmt::Display;

use crate::file::container::Stored;
use crate::file::{Model, Precision, scale_name, tensors_of};
use crate::spec::{Column, Kind, Mode, Role, Spec, Table, Unit};
use crate::vector::lanes::{LANES, padded};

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

/// An array of floats that is read in vectors of up to eight, so ones follow its values.
fn floats(name: &str, values: impl Iterator<Item = f32>) -> String {
    array(&format!("float mixtrain_{name}"), values.chain([1.0; 6]).map(literal), "1")
}

/// A tensor's elements: counts for int8, bit patterns for floats.
fn elements(tensor: &Stored) -> Vec<i64> {
    let element = |bytes: &[u8]| match bytes {
        &[count] => i64::from(count as i8),
        _ => bytes.iter().rev().fold(0, |word, &byte| word << 8 | i64::from(byte)),
    };
    tensor.bytes.chunks(tensor.dtype.bitsize() / 8).map(element).collect()
}

/// The weights of every set; and each layer's biases, followed by its scales if the weights are int8.
fn weights(model: &Model) -> [Vec<i64>; 2] {
    let (stored, mut weights, mut extras, mut scales) = (&model.file().tensors, Vec::new(), Vec::new(), Vec::new());
    for tensor in (0..=model.spec().regions.len()).flat_map(|set| tensors_of(model.spec(), set)) {
        if tensor.shape.len() == 1 {
            extras.extend(elements(&stored[&tensor.name]));
            extras.append(&mut scales);
        } else {
            weights.extend(elements(&stored[&tensor.name]));
            scales = stored.get(&scale_name(&tensor)).map(elements).unwrap_or_default();
        }
    }
    [weights, extras]
}

/// The rows of `mixtrain_layers`, and the floats that all layers take: of weights, of a row of the window, and of cells.
fn layers(spec: &Spec) -> (Vec<String>, [usize; 3]) {
    let (shape, [mut weights_at, mut row_at, mut cell_at]) = (spec.shape(), [0; 3]);
    let learners = spec.adapt.as_ref().map(|adapt| adapt.learners(spec.layers.len()));
    let rows = shape.matrices.iter().map(|matrix| {
        let layer = spec.layers.get(matrix.layer);
        let kind = Kind::NATIVE.iter().position(|kind| layer.is_some_and(|layer| layer.kind == *kind)).unwrap_or(0);
        let learns = usize::from(learners.as_ref().is_some_and(|learners| learners[matrix.layer]));
        let sums_at = row_at + if matrix.layer == 0 { padded(shape.inputs()) + LANES } else { padded(matrix.inputs) };
        let (inputs, units, hidden, cols) = (matrix.inputs, matrix.units, matrix.hidden(), matrix.cols);
        let row =
            [inputs, units, matrix.parts * units, hidden, cols, kind, learns, weights_at, row_at, sums_at, cell_at];
        // A layer's sums are followed by room for one more part.
        [weights_at, row_at, cell_at] = [weights_at + (inputs + 1) * cols, sums_at + cols + hidden, cell_at + hidden];
        format!("{{{}}}", row.map(|number| number.to_string()).join(","))
    });
    (rows.collect(), [weights_at, row_at, cell_at])
}

/// The columns that the model reads: the gated ones, then the side ones.
fn columns_read(spec: &Spec) -> Vec<usize> {
    [spec.gated(), spec.columns.positions(|role| role == Role::Side)].concat()
}

/// For each column of the contexts, 16 times its place among a context's ten, plus the context.
fn picks(tables: &[Table]) -> Vec<usize> {
    let holders = |(column, kind): (usize, usize)| {
        (0..tables.len()).filter(move |&table| tables[table].kinds()[kind]).map(move |table| 16 * column + table)
    };
    Table::KINDS.into_iter().enumerate().flat_map(holders).collect()
}

/// The macros of the interface.
pub fn sizes(model: &Model) -> String {
    let (spec, shape, features) = (model.spec(), model.spec().shape(), &model.spec().features);
    let ([weights, row, cells], sets) = (layers(spec).1, 1 + spec.regions.len());
    let [set_weights, set_extras] = self::weights(model).map(|values| values.len() / sets);
    let precision = match model.precision() {
        Precision::F32 => 32,
        Precision::F16 => 16,
        Precision::Int8 => 8,
    };
    let sides = columns_read(spec).len() - shape.experts();
    let sizes = [
        ("RESIDUAL", usize::from(spec.mode == Mode::Residual)),
        ("PROBABILITY_BITS", spec.probability_bits.get() as usize),
        ("FALLBACK", usize::from(spec.fallback)),
        ("COLUMNS", spec.columns.len()),
        ("RESET_BYTES", spec.reset_bytes),
        ("PRIME_BYTES", spec.prime_bytes),
        ("SEQUENCE_ROWS", spec.sequence_rows),
        ("PRECISION", precision),
        ("LEARNS", usize::from(spec.adapt.is_some())),
        ("REGIONS", spec.regions.len()),
        ("BY_COLUMN", usize::from(spec.regions_by.is_some())),
        ("EXPERTS", shape.experts()),
        ("SIDES", sides),
        ("TURNED_SIDES", if features.turns_sides { sides } else { 0 }),
        ("INTEGERS", usize::from(spec.columns.iter().any(|column| matches!(column.role, Role::Context | Role::Place)))),
        // Without such a column, this is past the last.
        ("PLACE", spec.columns.place().unwrap_or(spec.columns.len())),
        ("PLACE_INPUTS", usize::from(features.place_inputs && spec.columns.place().is_some())),
        ("LACKS_TEXT", usize::from(features.lacks_text)),
        ("PLAIN", usize::from(columns_read(spec).iter().all(|&column| spec.columns[column].is_plain()))),
        // Without one, this is the place of a lead that is always 0.
        ("SPECIALIST", spec.specialist().unwrap_or(shape.experts())),
        ("INPUTS", shape.inputs()),
        ("MEANS", features.means.len()),
        ("BYTE_INPUTS", usize::from(features.byte_inputs)),
        ("TABLES", features.tables.len()),
        ("TEXT_TABLES", features.text_tables()),
        ("TABLE_COLUMNS", picks(&features.tables).len()),
        ("TABLE_BITS", features.table_bits as usize),
        ("TABLE_SLOTS", features.slots()),
        ("SPREAD", usize::from(features.spread)),
        ("SPANS", usize::from(features.spans)),
        ("LAYERS", spec.layers.len()),
        ("WIDEST", shape.matrices.iter().map(|matrix| matrix.cols).max().unwrap_or(0)),
        ("TAMES", usize::from(shape.is_deep() || spec.adapt.is_some())),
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
    let sizes = sizes.map(|(name, value)| format!("#define MIXTRAIN_{name} {value}\n")).concat();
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
    let key = |table: &Table| {
        table
            .key_columns
            .iter()
            .filter_map(|name| spec.columns.find(name))
            .chain([spec.columns.len()])
            .collect::<Vec<_>>()
    };
    if keyed.is_empty() {
        String::new()
    } else {
        array("unsigned short mixtrain_key_columns", keyed.iter().flat_map(key), "0")
    }
}

/// Where each region starts; or how to read the column that chooses one, and the range of each one's keys.
fn regions(spec: &Spec) -> String {
    let Some(column) = spec.regions_by.as_ref().and_then(|name| spec.columns.find(name)) else {
        let words = spec.regions.iter().flat_map(|start| [*start as u32, (start >> 32) as u32]);
        let starts = array("unsigned mixtrain_regions", words.map(|word| format!("{word}u")), "0");
        return if spec.regions.is_empty() { String::new() } else { starts };
    };
    let key = match (spec.columns[column].role, columns_read(spec).iter().position(|&read| read == column)) {
        (Role::Side, Some(at)) => format!(
            "mixtrain_first(mixtrain_rounds(mixtrain_all(mixtrain_level(logits[{column}], mixtrain_fields + {at}, \
             mixtrain_scales[{at}]))))"
        ),
        (Role::Place, _) => "MIXTRAIN_PLACE_IN(logits)".into(),
        _ => format!("mixtrain_integer(logits[{column}])"),
    };
    let ranges = array("int mixtrain_region_keys", spec.region_keys().as_flattened(), "0");
    format!("#define MIXTRAIN_REGION_KEY(logits) (int){key}\n{ranges}")
}

/// The constants of the code.
pub fn tables(model: &Model) -> String {
    let (spec, features, read) = (model.spec(), &model.spec().features, columns_read(model.spec()));
    let (weight, extra) = match model.precision() {
        Precision::F32 => ("unsigned", "unsigned"),
        Precision::F16 => ("unsigned short", "unsigned short"),
        Precision::Int8 => ("signed char", "unsigned short"),
    };
    let ([weights, extras], (layers, sizes)) = (weights(model), layers(spec));
    let index = if sizes.iter().all(|&size| size <= 0xffff) { "unsigned short" } else { "int" };
    let key_bits = |table: &Table| table.key.iter().map(|&atom| 1 << atom as u16).sum::<u16>();
    let parts = [
        "/* The gated columns, then the side columns. */\n".into(),
        array("unsigned short mixtrain_columns", &read, "0"),
        floats("scales", read.iter().map(|&column| spec.columns[column].scale)),
        array("unsigned char mixtrain_ordinary", spec.ordinary().into_iter().map(u8::from), "0"),
        "#if !MIXTRAIN_PLAIN\n/* Types: 0 f32, 1 f16, 2 bf16, 3 to 6 integers, 7 u32. Meanings: 0 logit, 1 probability, 2 side. */\n".into(),
        "typedef struct { unsigned char type, meaning; float step, least, most, offset; } mixtrain_field;\n".into(),
        array("mixtrain_field mixtrain_fields", read.iter().map(|&column| field(&spec.columns[column])), "{0,0,0,0,0,0}"),
        "#endif\n/* The running means. Sources: 0 cost, 1 surprise, 2 miss. */\n".into(),
        array("unsigned char mixtrain_sources", features.means.iter().map(|mean| mean.source as u8), "0"),
        array("float mixtrain_rates", features.means.iter().map(|mean| literal(mean.rate)), "0"),
        floats("gains", features.means.iter().map(|mean| mean.gain)),
        "/* For each context, a bit for each atom of its key; then a bit for each byte that is a letter. */\n".into(),
        array("unsigned short mixtrain_tables", features.tables.iter().map(key_bits), "0"),
        array("unsigned mixtrain_letters", features.letter_bits().map(|bits| format!("{bits}u")), "0"),
        array("unsigned char mixtrain_picks", picks(&features.tables), "0"),
        format!(
            "typedef struct {{\n    {index} inputs, units, outputs, hidden, cols, kind, learns, weights_at, inputs_at, \
             sums_at, cell_at;\n}} mixtrain_layer;\n"
        ),
        array("mixtrain_layer mixtrain_layers", layers, "{0,0,0,0,0,0,0,0,0,0,0}"),
        dispatch(spec),
        key_columns(spec),
        regions(spec),
        spec.adapt.as_ref().map_or(String::new(), |adapt| format!("#define MIXTRAIN_RATE {}\n", literal(adapt.rate as f32))),
        "/* The common weights, then each region's differences. */\n".into(),
        array(&format!("{weight} mixtrain_weights"), weights, "0"),
        "/* Each layer's biases, and then its scales if the weights are int8. */\n".into(),
        array(&format!("{extra} mixtrain_extras"), extras, "0"),
    ];
    parts.concat() + "\n"
}
