//! Layout files: reading any record, writing it from C, and refusing what cannot be right.

use mixtrain_data::DataSet;
use mixtrain_data::trace::TraceRecord;
use mixtrain_testkit::foreign::Foreign;

use crate::header::{BUILDS, differences};
use crate::runtime::{EARLIER, rows};
use crate::site::{CONFIG, Site, example, list, number};

pub const PLAIN: Foreign = Foreign { seed: 1, experts: 5, sides: 0, has_final: true, skipped: 0.0 };

/// A column of every type, out of order.
const TYPES: &str = r#"
header_bytes = 5
record_bytes = 21
final_p = { offset = 17, type = "f32" }
bit = { offset = 0, mask = 8 }
skip = { offset = 0, mask = 2 }
columns = [
  { name = "single", offset = 13, type = "f32" },
  { name = "half", offset = 1, type = "f16" },
  { name = "brain", offset = 3, type = "bf16", role = "final" },
  { name = "short", offset = 5, type = "i16", scale = 0.00390625 },
  { name = "chance", offset = 7, type = "u16", unit = "probability", scale = 1.52590219e-5 },
  { name = "byte", offset = 9, type = "i8", scale = 0.1, count = 2 },
  { name = "length", offset = 11, type = "u8", role = "side" },
]
"#;

#[test]
fn res_v3_as_a_layout_file_packs_the_same_blocks() {
    let site = Site::new();
    let columns = "[{ name = \"m\", offset = 4, type = \"f16\", count = 4 }, { name = \"f\", offset = 54, type = \"f16\", role = \"final\" }]";
    let text = format!(
        "record_bytes = 56\nfinal_p = {{ offset = 0, type = \"u16\" }}\nbit = {{ offset = 2, mask = 1 }}\ncolumns = {columns}"
    );
    site.write("saved.toml", format!("\u{feff}{}", text.replace('\n', "\r\n")));
    let [plain, named, own] = ["", "--layout res_v3", "--layout saved.toml"].map(|flag| {
        let out = format!("set{}", flag.len());
        site.json(&format!("pack trace.res --out {out} {flag}"));
        list(&site.read_json(&format!("{out}/manifest.json"))["blocks"])
            .iter()
            .map(|block| block["files"].clone())
            .collect::<Vec<_>>()
    });
    assert!(plain == named && plain == own);
}

#[test]
fn a_layout_that_cannot_be_right_is_refused_by_field_and_row() {
    let site = Site::empty();
    let pack = "pack trace.bin --layout layout.toml --out data";
    PLAIN.write(&site.path(""), 2000);
    for (old, new, words) in [
        ("offset = 12", "offset = 10", ["expert.0", "overlaps"]),
        ("offset = 12", "offset = 16", ["expert.4", "outside"]),
        ("record_bytes = 32", "record_bytes = 33", ["whole number", "33"]),
        ("mask = 8", "mask = 4", ["worse than a coin", "mask"]),
        ("mask = 8", "mask = 0", ["mask of bit", "0"]),
        ("type = \"f32\" }", "type = \"u16\" }", ["final_p", "type"]),
        ("count = 5", "count = 4096", ["expert", "4096 columns"]),
        ("count = 5", "count = 5\nunit = \"probability\"", ["row 0", "no probability"]),
        ("role = \"final\"", "role = \"last\"", ["last", "side"]),
        ("name = \"answer\"", "name = \"a*/b\"", ["a*/b", "letters"]),
        ("name = \"answer\"", "name = \"expert.1\"", ["expert.1", "twice"]),
    ] {
        site.write("layout.toml", PLAIN.layout().replace(old, new));
        site.refuses(pack, &words);
    }
    site.write("layout.toml", PLAIN.layout());
    let record = Foreign::HEADER_BYTES + 15_001 * PLAIN.record_bytes();
    for (offset, value, field) in [(4, 1.5, "final_p"), (16, f32::NAN, "expert.1")] {
        let change = |bytes: &mut Vec<u8>| bytes[record + offset..][..4].copy_from_slice(&f32::to_le_bytes(value));
        site.while_edited("trace.bin", change, || site.refuses(pack, &["row 15001", field]));
    }
    assert!(!site.path("data").exists());
    assert_eq!(site.json(pack)["warnings"], serde_json::json!([]));
}

#[test]
fn the_manuals_layout_is_sound() {
    let site = Site::empty();
    site.write("mine.toml", example("layouts", "toml"));
    assert!(list(&site.json("writer --layout mine.toml")["columns"]).contains(&"mixer.22".into()));
}

#[test]
#[ignore = "needs gcc and clang"]
fn the_writer_rounds_as_a_real_f16_does() {
    let site = Site::empty();
    let slots = [0.1, -3.0, 1e-7, 3e-8, 6.1e-5, 65519.0, 65520.0, -1e9, 1.000_488_3, 1.001_464_8, 1e-30, 7.3];
    let values = slots.map(|value: f32| format!("{value:e}f")).join(",");
    let main = format!(
        "int main(void) {{ const float columns[25] = {{{values}, [24] = 2}}; trace_bit(stdout, 40000, 1, 0, columns); }}"
    );
    site.write("writer.c", site.says("writer") + &main);
    site.tool("gcc", &["-Wall", "-Werror", "-O2", "-ffast-math", "writer.c", "-o", "writer"]);
    let expected = std::array::from_fn(|slot| if slot == 25 { 2.0 } else { slots.get(slot).copied().unwrap_or(0.0) });
    assert_eq!(site.tool(site.path("writer"), &[]), bytemuck::bytes_of(&TraceRecord::new(40000, true, expected)));
}

#[test]
#[ignore = "needs gcc and clang"]
fn every_type_goes_from_the_writer_through_training_into_the_header() {
    let site = Site::empty();
    site.write("types.toml", TYPES);
    site.write("tiny.toml", CONFIG);
    let main = "#include <math.h>\n#include <stdlib.h>\nint main(void) {\n  FILE *trace = fopen(\"trace.bin\", \"wb\");\n\
        for (int row = 0; row < 32000; row++) {\n  const float x = (float)(row % 97 - 48) / 10, p = 1 / (1 + expf(-x));\n\
        const float columns[8] = {x + 0.5f, x - 0.5f, x, x + 1, p, x - 1, x + 2, (float)(row % 97)};\n\
        trace_bit(trace, 1 / (1 + expf(-0.9f * x)), rand() / (double)RAND_MAX < p, row % 5 == 4, columns);\n}\n  return fclose(trace);\n}";
    site.write("writer.c", site.says("writer --layout types.toml") + main);
    for compiler in [&["gcc", "-std=c99", "-pedantic"][..], &["clang++", "-xc++", "-O2"]] {
        site.tool(
            compiler[0],
            &[&compiler[1..], &["-Wall", "-Wextra", "-Werror", "writer.c", "-o", "writer", "-lm"]].concat(),
        );
    }
    site.tool(site.path("writer"), &[]);
    site.json("pack trace.bin --layout types.toml --out data --all --block-bytes 1000 --splits ttvs --warmup-bytes 0");
    let block = DataSet::open(&site.path("data")).unwrap().open_block(0).unwrap();
    let expected = [1.7, 0.7, 1.2, 2.2, 1.2, 0.2, 3.2, 60.0];
    assert!(
        block
            .logits(60)
            .unwrap()
            .zip(expected)
            .all(|(found, expected)| (found - expected).abs() < 0.07 + 0.01 * expected)
    );
    assert_eq!(block.skipped().unwrap()[..5], [0, 0, 0, 0, 1]);

    site.json("train tiny.toml --out run --set model.mode=residual --set model.fallback=false");
    let [blocks, trace] = ["--split all", "--data trace.bin --layout types.toml"]
        .map(|data| site.json(&format!("eval run --runtime {data}")));
    assert!((number(&blocks["bpb"]) - number(&trace["bpb"])).abs() < 1e-9 && trace["skipped_rows"] == 6400);
    site.json("export run --out model --c-header mixer.h");
    let mut rows = rows(8, 5000);
    rows.iter_mut().step_by(2).for_each(|row| row.logits[4] = 0.5 + row.logits[4] / 20.0);
    BUILDS.iter().for_each(|build| assert_eq!(differences(&site, build, EARLIER, &rows), 0, "{build}"));
}
