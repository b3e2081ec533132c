//! Traces that have a record only for the bits that a model sees.

use serde_json::Value;

use crate::made_up::{CODED, PLACE, POSITION, Recording, SKIP};
use crate::site::{CONFIG, Site, list, number, prose};

fn unsure() -> Recording {
    Recording::of_text(&prose(6000)).skipping_beyond(4.0)
}

fn has_bits_per_byte(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_bits_per_byte),
        Value::Object(keys) => {
            keys.iter().any(|(key, own)| (key.contains("bpb") && !own.is_null()) || has_bits_per_byte(own))
        }
        _ => false,
    }
}

#[test]
fn without_the_text_its_inputs_are_off_and_no_cost_is_per_byte() {
    let recording = unsure().coded_only();
    let site = recording.packed(&[CODED, PLACE].concat());
    site.warns("train tiny.toml --out run --set model.mode=residual", &["no text", "--text"]);
    let model = site.json("inspect run");
    assert!(
        model["needs_text"] == false
            && model["prime_bytes"] == 0
            && site.model("run").spec().features.tables.is_empty()
    );
    let trace = "trace --layout trace.toml";
    let lines = ["train tiny.toml --out other", "eval run", "compare run", "inspect data", "export run --out model"];
    for line in
        lines.map(String::from).into_iter().chain([format!("eval run --data {trace}"), format!("inspect {trace}")])
    {
        let said = site.says(&line).to_lowercase();
        assert!(!said.contains("per byte") && !said.contains("/byte"), "{line}: {said}");
        assert!(!has_bits_per_byte(&site.json(&line.replace("other", "third"))), "{line}");
    }
    let along = site.json(&format!("eval run --data {trace}"));
    assert_eq!(along["rows"], recording.rows.len());
    assert!((number(&along["cost_bytes"]) - number(&along["coded_bytes"])).abs() < 3.0);
    let [engine, runtime] = ["", "--runtime"].map(|flag| number(&site.json(&format!("eval run {flag}"))["cost_bytes"]));
    assert!((engine - runtime).abs() < 0.01);
    assert_eq!(site.json("roundtrip run")["identical"], true);
}

#[test]
fn positions_and_the_text_give_what_skip_flags_do() {
    let site = unsure().packed(SKIP);
    site.write("text", prose(6000));
    let coded = unsure().coded_only().write(&site, "coded", &[CODED, POSITION].concat()) + " --text text";
    site.json(&format!("pack {coded} --out joined"));
    site.json("train tiny.toml --out run --set model.mode=residual");
    site.json("train tiny.toml --out same --data joined --set model.mode=residual");
    assert_eq!(site.model("run").weights(), site.model("same").weights());
    let [flagged, joined] =
        ["trace --layout trace.toml", &coded].map(|trace| site.json(&format!("eval run --data {trace}")));
    assert!(["bpb", "cmix_bpb", "rows", "skipped_rows"].iter().all(|key| flagged[key] == joined[key]));

    site.refuses("eval run --data coded --layout coded.toml", &["reads the text", "--text"]);
    site.write("text", &prose(6001)[1..]);
    site.refuses(&format!("pack {coded} --out wrong"), &["text"]);
}

#[test]
fn records_that_do_not_fall_into_bytes_are_pointed_out() {
    let site = Site::empty();
    let mut recording = unsure().coded_only().with_column("where", "role = \"side\"", |row| (row.position % 8) as f32);
    recording.rows.truncate(recording.rows.len() / 8 * 8);
    for keys in ["", PLACE] {
        let output = site.run(&format!("verify {}", recording.write(&site, "trace", keys)));
        assert!(!output.status.success() && crate::site::text(&output.stderr).contains("rows = \"coded\""), "{keys}");
    }
}

/// Fills the two files of cmix-neif's layout through the function that `writer` prints.
const NEIF_MAIN: &str = r#"
#include <math.h>
#include <stdlib.h>
int main(void) {
    FILE *trace = fopen("trace.bin", "wb"), *second = fopen("channel.bin", "wb");
    for (int row = 0; row < 20003; row++) {
        float columns[77], logit = 8.0f * rand() / RAND_MAX - 4;
        for (int at = 0; at < 77; at++) columns[at] = logit + 1.0f * rand() / RAND_MAX - 0.5f;
        for (int at = 24; at < 75; at++) columns[at] = at == 35 ? columns[at] : (float)(rand() % 3);
        columns[0] = logit;
        columns[43] = (float)(row / 8 % 5);
        columns[75] = (float)(row / 4000 % 2);
        columns[76] = (float)(row * 3 % 8);
        const float p = 1 / (1 + expf(-logit));
        trace_bit(trace, second, (unsigned)(65536 * p), 1.0f * rand() / RAND_MAX < p, row % 100 == 99, columns);
    }
    return fclose(trace) | fclose(second);
}
"#;

#[test]
#[ignore = "needs gcc"]
fn the_leaders_two_files_go_from_the_writer_into_a_model() {
    let site = Site::empty();
    site.json("init cmix-neif");
    assert!(crate::site::text(&site.read("cmix-neif.toml")).contains("description"));
    site.write("writer.c", site.says("writer --layout cmix-neif.toml") + NEIF_MAIN);
    site.tool("gcc", &["-Wall", "-Wextra", "-Werror", "writer.c", "-o", "writer", "-lm"]);
    site.tool(site.path("writer"), &[]);
    assert_eq!([site.read("trace.bin").len(), site.read("channel.bin").len()], [20 + 164 * 20_003, 28 + 148 * 2501]);
    site.refuses("pack trace.bin --layout cmix-neif.toml --out data", &["--second"]);
    let files = "trace.bin --second channel.bin --layout cmix-neif.toml";
    site.json(&format!("pack {files} --out data"));
    let block = mixtrain_data::DataSet::open(&site.path("data")).unwrap().open_block(0).unwrap();
    let values = |row: usize| [43, 76].map(|column| block.logits(row).unwrap().nth(column).unwrap().round() as usize);
    assert!((0..99).all(|row| values(row) == [row / 8 % 5, row * 3 % 8]));
    site.write("tiny.toml", CONFIG);
    site.json("train tiny.toml --out run --set model.mode=residual --set regions.by=zone");
    assert_eq!(list(&site.json("inspect run")["regions"]).len(), 2);
    assert_eq!(site.json(&format!("eval run --data {files}"))["rows"], 19_803);
    site.edit("channel.bin", |bytes| bytes.truncate(1000));
    site.refuses(&format!("pack {files} --out short"), &["channel.bin"]);
}

#[test]
#[ignore = "needs gcc"]
fn the_writer_gives_a_pipe_its_header_and_each_record_its_position() {
    let site = Site::empty();
    let keys = ["header_bytes = 7\n", CODED, POSITION, PLACE].concat();
    let mut recording =
        Recording::calibrated(1, 1, 1).with_rows(|row| (row.bit, row.p, row.values) = (true, 0.25, vec![1.5]));
    recording.rows = vec![recording.rows[3].clone(), recording.rows[6].clone()];
    site.write("mine.toml", recording.layout(&keys));
    let main = "int main(void) { const float one[] = {1.5f}; trace_bit(stdout, 16384, 1, 3, one); trace_bit(stdout, 16384, 1, 6, one); }";
    site.write("writer.c", site.says("writer --layout mine.toml") + main);
    site.tool("gcc", &["-Wall", "-Wextra", "-Werror", "writer.c", "-o", "writer"]);
    assert_eq!(site.tool(site.path("writer"), &[]), [vec![0; 7], recording.trace()].concat());
}
