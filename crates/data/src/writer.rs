//! The C function that writes a layout's record.

use mixtrain_runtime::header::shield;
use mixtrain_runtime::spec::{Column, Role, Type, Unit};

use crate::layout::{Coverage, FinalP, Flag, Layout, Location, Place, Second};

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

/// Under fast-math flags a compiler would multiply by the reciprocal, and round a few values unlike the header.
const DIVIDE: &str = "\
static float trace_divide(float value, float scale) {
    volatile float divisor = scale;
    volatile float quotient = value / divisor;
    return quotient;
}
";

const WHOLE: &str = "\
static unsigned long trace_whole(float value, float least, float most) {
    if ((trace_f32(value) & 0x7fffffff) > 0x7f800000) return 0;
    return (trace_f32((value < least ? least : value > most ? most : value) + 12582912.0f) - 0x4b400000) & 0xffff;
}
";

const U32: &str = "\
static unsigned long trace_u32(float value) {
    return (trace_f32(value) & 0x7fffffff) > 0x7f800000 || value < 0 ? 0 : value >= 4294967296.0f ? 0xfffffffful : (unsigned long)value;
}
";

/// `ftell` fails on a pipe, so a pipe counts as empty the first time that it is seen.
const EMPTY: &str = "\
static int trace_is_empty(FILE *file, FILE **last) {
    const long position = ftell(file);
    const int is_new = file != *last;
    *last = file;
    return position == 0 || (position < 0 && is_new);
}
";

/// The C expression that encodes `value` as the type `kind`.
fn number(kind: Type, value: &str) -> String {
    match (kind, kind.limits()) {
        (_, Some([least, most])) => format!("trace_whole({value}, {least:.1}f, {most:.1}f)"),
        (Type::F16, _) => format!("trace_f16({value})"),
        (Type::Bf16, _) => format!("trace_bf16({value})"),
        (Type::U32, _) => format!("trace_u32({value})"),
        _ => format!("trace_f32({value})"),
    }
}

/// The statements that store the columns, with one loop for each run of adjacent columns of the same type.
fn store_columns(Layout { columns, locations, .. }: &Layout) -> String {
    let continues = |&a: &usize, &b: &usize| {
        let next = Location { offset: locations[a].offset + columns[a].field.kind.bytes(), ..locations[a] };
        columns[a].field == columns[b].field && locations[b] == next
    };
    let store = |run: &[usize]| {
        let field = columns[run[0]].field;
        let Location { is_in_second, offset } = locations[run[0]];
        let value = format!("columns[{} + at]", run[0]);
        let value = if field.scale == 1.0 { value } else { format!("trace_divide({value}, {:e}f)", field.scale) };
        let bytes = field.kind.bytes();
        let address = format!("{} + {offset} + {bytes} * at", if is_in_second { "slow" } else { "record" });
        let number = number(field.kind, &value);
        format!("    for (at = 0; at < {}; at++) trace_put({address}, {number}, {bytes});\n", run.len())
    };
    Vec::from_iter(0..locations.len()).chunk_by(continues).map(store).collect()
}

/// The function's parameters from `final_p` to before the columns, and the statements that store them.
fn store_fields(layout: &Layout) -> (String, String) {
    let mut parameters = String::new();
    let mut body = String::new();
    for (name, FinalP { offset, kind, .. }) in layout.probabilities() {
        let (c_type, value) = if kind == Type::F32 { ("float", number(kind, name)) } else { ("unsigned", name.into()) };
        parameters += &format!("{c_type} {name}, ");
        body += &format!("    trace_put(record + {offset}, {value}, {});\n", kind.bytes());
    }
    let flags = [
        ("bit", Some(layout.bit)),
        ("skipped", layout.skip),
        ("overridden", layout.overridden),
        ("new_stream", layout.new_stream),
    ];
    for (name, Flag { offset, mask }) in flags.into_iter().filter_map(|(name, flag)| Some((name, flag?))) {
        parameters += &format!("int {name}, ");
        body += &format!("    if ({name}) record[{offset}] |= {mask};\n");
    }
    if let Some(position) = layout.position {
        parameters += "unsigned long long position, ";
        let bytes = position.bytes();
        let byte = format!("record[{} + at]", position.offset);
        body += &format!("    for (at = 0; at < {bytes}; at++) {byte} = (unsigned char)(position >> 8 * at);\n");
    }
    if let Some(Place { offset, kind }) = layout.place {
        let value = match (layout.position, layout.columns.place()) {
            (Some(_), _) => "(float)(position % 8)".into(),
            (None, Some(column)) => format!("columns[{column}]"),
            (None, None) => "(float)(rows % 8)".into(),
        };
        body += &format!("    trace_put(record + {offset}, {}, {});\n", number(kind, &value), kind.bytes());
    }
    (parameters, body)
}

fn describe(at: usize, column: &Column) -> String {
    let meaning = match (column.role, column.field.unit) {
        (Role::Side, _) => "any number",
        (Role::Context, _) => "a whole number below 2^24",
        (Role::Place, _) => "the bit's place in its byte, from 0 for the highest",
        (_, Unit::Logit) => "a natural-log logit",
        (_, Unit::Probability) => "the probability of a 1",
    };
    format!(" *     {at:4}  {}: {meaning}\n", column.name)
}

/// The comment above the C function.
fn comment(layout: &Layout) -> String {
    let which = match layout.rows {
        Coverage::All => "every bit of the stream, from the first",
        Coverage::Coded => "each bit that the model is to see",
    };
    let mut lines = vec![format!("Call this for {which}, on a file opened with \"wb\".")];
    lines.push("Every value must be as it was before the compressor's update on that bit.".into());
    if layout.header_bytes > 0 {
        lines.push("If the file is still empty, it first fills the layout's header with zeros.".into());
    }
    if let Some(Second { every_rows, .. }) = layout.second {
        lines.push(format!("The first of every {every_rows} calls also writes a record to `second`."));
    }
    lines.extend(layout.position.map(|_| "`position` is the bit's offset in its stream, in bits.".into()));
    for ((name, field), whose) in layout.probabilities().zip(["compressor", "rival"]) {
        let largest = field.bits.largest();
        let unit = if field.kind == Type::F32 { "from 0 to 1".into() } else { format!("out of {}", largest + 1) };
        lines.push(format!("`{name}` is the {whose}'s probability of a 1, {unit}."));
    }
    lines.push("`columns` has:".into());
    let names: String = layout.columns.iter().enumerate().map(|(at, column)| describe(at, column)).collect();
    let lines = lines.join("\n * ");
    format!("/* {lines}\n *\n{names} *\n * This code may be used under any licence, and no notice need be kept. */\n")
}

/// C99 that also compiles as C++.
pub fn writer(layout: &Layout) -> String {
    let (parameters, fields) = store_fields(layout);
    let mut locals = format!("    unsigned char record[{}] = {{0}};\n    int at;\n", layout.record_bytes);
    let mut body = store_columns(layout) + &fields + "    fwrite(record, sizeof record, 1, trace);\n";
    let fill = |file: &str, bytes: u64| format!("        for (at = 0; at < {bytes}; at++) fputc(0, {file});\n");
    let mut start = if layout.header_bytes > 0 { fill("trace", layout.header_bytes) } else { String::new() };
    if let Some(Second { header_bytes, record_bytes, every_rows }) = layout.second {
        locals += &format!("    unsigned char slow[{record_bytes}] = {{0}};\n");
        start += &fill("second", header_bytes);
        body += &format!("    if (rows % {every_rows} == 0) fwrite(slow, sizeof slow, 1, second);\n");
    }
    if body.contains("rows %") {
        locals += "    static unsigned long long rows;\n";
        start += "        rows = 0;\n";
        body += "    rows++;\n";
    }
    if !start.is_empty() {
        locals += "    static FILE *last;\n";
        body = format!("    if (trace_is_empty(trace, &last)) {{\n{start}    }}\n{body}");
    }
    let optional = [
        ("trace_f16", F16),
        ("trace_bf16", BF16),
        ("trace_divide", DIVIDE),
        ("trace_whole", WHOLE),
        ("trace_u32", U32),
        ("trace_is_empty", EMPTY),
    ];
    let used = optional.into_iter().filter(|(name, _)| body.contains(name)).map(|(_, code)| code);
    let helpers: Vec<&str> = [PUT, BITS].into_iter().chain(used).collect();
    let code = format!(
        "{}\n{}static void trace_bit(FILE *trace, {}{parameters}const float columns[{}]) {{\n{locals}{body}}}\n",
        helpers.join("\n"),
        comment(layout),
        if layout.second.is_some() { "FILE *second, " } else { "" },
        layout.columns.len(),
    );
    let is_shared = |name: &str| name.starts_with("trace_") || ["FILE", "fputc", "ftell", "fwrite"].contains(&name);
    format!("#include <stdio.h>\n\n{}", shield(&code, is_shared))
}
