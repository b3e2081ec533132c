//! The C function that writes a layout's record.

use mixtrain_runtime::spec::{Column, Role, Type, Unit};

use crate::layout::{Flag, Layout};

const PUT: &str = "\
static void trace_put(unsigned char *to, unsigned long value, int bytes) {
    for (; bytes--; value >>= 8) *to++ = (unsigned char)value;
}
";

const BITS: &str = "\
static unsigned long trace_f32(float value) {
    union { float f; unsigned u; } word;
    word.f = value;
    return word.u;
}
";

/// These round to the nearest, ties to even. Integer arithmetic keeps them safe from fast-math flags.
const F16: &str = "\
static unsigned long trace_f16(float value) {
    const unsigned long sign = trace_f32(value) >> 16 & 0x8000, size = trace_f32(value) & 0x7fffffff;
    const int is_normal = size >= 0x38800000, shift = is_normal ? 13 : 126 - (int)(size >> 23);
    const unsigned long digits = is_normal ? size - 0x38000000 : (size & 0x7fffff) | 0x800000;
    if (size >= 0x477ff000) return sign | (size > 0x7f800000 ? 0x7e00 : 0x7c00);
    return shift > 24 ? sign : sign | (digits + (1ul << (shift - 1)) - 1 + (digits >> shift & 1)) >> shift;
}
";

const BF16: &str = "\
static unsigned long trace_bf16(float value) {
    const unsigned long bits = trace_f32(value);
    return (bits & 0x7fffffff) > 0x7f800000 ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
";

const WHOLE: &str = "\
static unsigned long trace_whole(float value, float least, float most) {
    if ((trace_f32(value) & 0x7fffffff) > 0x7f800000) return 0;
    return (trace_f32((value < least ? least : value > most ? most : value) + 12582912.0f) - 0x4b400000) & 0xffff;
}
";

/// The statement that stores `count` columns like `column`, from the `first` on, side by side from `offset`.
fn store(column: &Column, first: usize, count: usize, offset: usize) -> String {
    let (field, bytes) = (column.field, column.field.kind.bytes());
    let scaled = if field.scale == 1.0 { String::new() } else { format!(" / {:e}f", field.scale) };
    let value = format!("columns[{first} + at]{scaled}");
    let number = match (field.kind, field.kind.limits()) {
        (_, Some([least, most])) => format!("trace_whole({value}, {least:.1}f, {most:.1}f)"),
        (Type::F16, _) => format!("trace_f16({value})"),
        (Type::Bf16, _) => format!("trace_bf16({value})"),
        _ => format!("trace_f32({value})"),
    };
    format!("    for (at = 0; at < {count}; at++) trace_put(record + {offset} + {bytes} * at, {number}, {bytes});\n")
}

fn describe(at: usize, column: &Column) -> String {
    let meaning = match (column.role, column.field.unit) {
        (Role::Side, _) => "any number",
        (_, Unit::Logit) => "a natural-log logit",
        (_, Unit::Probability) => "the probability of a 1",
    };
    format!(" *     {at:4}  {}: {meaning}\n", column.name)
}

/// C99 that also compiles as C++.
pub fn writer(layout: &Layout) -> String {
    let Layout { header_bytes, record_bytes, final_p, columns, offsets, .. } = layout;
    let mut body = String::new();
    let places: Vec<usize> = (0..columns.len()).collect();
    let continues = |&a: &usize, &b: &usize| {
        columns[a].field == columns[b].field && offsets[a] + columns[a].field.kind.bytes() == offsets[b]
    };
    for run in places.chunk_by(continues) {
        body += &store(&columns[run[0]], run[0], run.len(), offsets[run[0]]);
    }
    let flags = [("bit", Some(layout.bit)), ("skipped", layout.skip), ("overridden", layout.overridden)];
    let flags: Vec<(&str, Flag)> = flags.into_iter().filter_map(|(name, flag)| Some((name, flag?))).collect();
    for (name, Flag { offset, mask }) in &flags {
        body += &format!("    if ({name}) record[{offset}] |= {mask};\n");
    }
    let (p_type, p_meaning, p_value) = match final_p.kind {
        Type::F32 => ("float", "from 0 to 1", "trace_f32(final_p)"),
        _ => ("unsigned", "out of 65536", "final_p"),
    };
    body += &format!("    trace_put(record + {}, {p_value}, {});\n", final_p.offset, final_p.kind.bytes());
    let used = [("trace_f16", F16), ("trace_bf16", BF16), ("trace_whole", WHOLE)].into_iter();
    let helpers: Vec<&str> =
        [PUT, BITS].into_iter().chain(used.filter(|own| body.contains(own.0)).map(|own| own.1)).collect();
    let (start, header) = match header_bytes {
        0 => (String::new(), ""),
        _ => (
            format!("    if (ftell(trace) == 0)\n        for (at = 0; at < {header_bytes}; at++) fputc(0, trace);\n"),
            "\n * If the file is still empty, it first fills the layout's header with zeros.",
        ),
    };
    format!(
        "#include <stdio.h>\n\n{helpers}\n\
         /* Call this for every bit of the stream, from the first, on a file opened with \"wb\".{header}\n \
         * `final_p` is the compressor's probability of a 1, {p_meaning}. `columns` has:\n *\n{names} */\n\
         static void trace_bit(FILE *trace, {p_type} final_p, {flags}const float columns[{count}]) {{\n    \
         unsigned char record[{record_bytes}] = {{0}};\n    int at;\n{body}{start}    \
         fwrite(record, sizeof record, 1, trace);\n}}",
        helpers = helpers.join("\n"),
        names = columns.iter().enumerate().map(|(at, column)| describe(at, column)).collect::<String>(),
        flags = flags.iter().map(|(name, _)| format!("int {name}, ")).collect::<String>(),
        count = columns.len(),
    )
}
