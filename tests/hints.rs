//! What a compressor can tell a model besides its experts' logits, and in how many bits.

use mixtrain_runtime::Predictor;
use mixtrain_train::random::Random;

use crate::header::BUILDS;
use crate::made_up::{CODED, PLACE, Recording, Row, SKIP, squash, stretch, uniform};
use crate::site::{Site, list, number, text};

const CONTEXT: &str = "role = \"context\"\nvouched = true";

fn saved(site: &Site, run: &str, settings: &str) -> f64 {
    let fit = "--set model.mode=residual --set train.epochs=4 --set train.dropout=0";
    number(&site.json(&format!("train tiny.toml --out {run} {fit} {settings}"))["val_saved_percent"])
}

/// Draws each bit again, from its logit as `truth` changes it.
fn redrawn(recording: Recording, truth: impl Fn(&Row, f64) -> f64) -> Recording {
    let mut random = Random::new(7, 0);
    recording.with_rows(|row| row.bit = uniform(&mut random) < squash(truth(row, stretch(row.p))))
}

/// The column `state` takes 40 large values, each of which tilts the bit its own way.
fn with_states() -> Recording {
    let mut random = Random::new(4, 0);
    let recording =
        Recording::calibrated(1, 24_000, 2).with_column("state", CONTEXT, |_| (100_003 * random.below(40)) as f32);
    redrawn(recording, |row, logit| logit + if row.values[2] as u32 % 7 < 3 { 1.5 } else { -1.5 })
}

/// Where the column `zone` is 5, `final_p` is too sure, and where it is 0, too timid.
fn with_zones() -> Recording {
    let recording =
        Recording::calibrated(1, 12_000, 2).with_column("zone", CONTEXT, |row| (row.position / 300 % 2 * 5) as f32);
    redrawn(recording, |row, logit| logit * if row.values[2] == 0.0 { 1.6 } else { 0.6 })
}

#[test]
fn side_columns_that_point_at_a_bit_are_learnt() {
    let mut random = Random::new(3, 0);
    let recording = Recording::calibrated(1, 40_000, 2)
        .with_column("one", "role = \"side\"", |row| f32::from(row.bit && random.below(50) == 0))
        .with_column("zero", "role = \"side\"", |row| f32::from(!row.bit && random.below(50) == 0));
    let found = saved(&recording.packed(""), "run", "");
    assert!((1.5..2.5).contains(&found), "{found}");
}

#[test]
fn a_context_column_can_stand_in_a_key() {
    let site = with_states().packed(CODED);
    let [without, with] = [("plain", ""), ("keyed", "--set features.contexts=[{key=[\"state\"]}]")]
        .map(|(run, keys)| saved(&site, run, keys));
    assert!(without < 5.0 && with > 20.0, "{without} and {with}");
    let [engine, runtime] =
        ["", "--runtime"].map(|flag| number(&site.json(&format!("eval keyed {flag}"))["saved_percent"]));
    assert!((engine - runtime).abs() < 1e-3);
    site.refuses("train tiny.toml --out typo --set features.contexts=[{key=[\"stale\"]}]", &["stale", "context"]);
}

#[test]
fn a_column_can_choose_the_set_of_weights() {
    let site = with_zones().packed("");
    let linear = "--set model.body=linear --set regions.learning_rate=0.02 --set regions.epochs=3";
    let [common, chosen] = [("common", ""), ("chosen", "--set regions.by=zone")]
        .map(|(run, by)| saved(&site, run, &format!("{linear} {by}")));
    assert!(chosen > common + 2.0, "{common} and {chosen}");
    assert_eq!(site.json("inspect chosen")["regions"], serde_json::json!([0, 5]));
    assert_eq!(site.json("roundtrip chosen")["identical"], true);
    site.refuses("train tiny.toml --out both --set regions.by=zone --set regions.starts=[0,9]", &["keep one"]);
    site.refuses("train tiny.toml --out expert --set regions.by=expert.0", &["expert.0", "context or side"]);
}

#[test]
fn a_context_column_named_like_a_part_of_the_text_is_not_ignored() {
    let mut recording = with_states();
    recording.columns[2].0 = "word".into();
    let site = recording.packed("");
    let keyed = |key: &str| format!("--set features.contexts=[{{key=[\"{key}\"]}}]");
    site.refuses(&format!("train tiny.toml --out both {}", keyed("word")), &["column:word", "text:word"]);
    let [of_text, of_column] = ["text", "column"].map(|kind| saved(&site, kind, &keyed(&format!("{kind}:word"))));
    assert!(of_text < 5.0 && of_column > of_text + 5.0, "{of_text} and {of_column}");
}

#[test]
fn a_side_column_chooses_weights_only_if_its_values_stay_apart() {
    let train = "train tiny.toml --out run --set regions.by=zone --set train.max_steps=1";
    let with = |values: [f32; 4]| {
        let zone = |row: &Row| values[row.position as usize / 300 % 4];
        Recording::calibrated(1, 2000, 2).with_column("zone", "role = \"side\"", zone).packed("")
    };
    for values in [[0.0, 0.25, 0.5, 1.0], [0.0, 1.0, 1000.0, 1001.0]] {
        with(values).refuses(train, &["zone", "role = \"context\""]);
    }
    let site = with([0.0, 1.0, 2.0, 7.0]);
    site.json(train);
    assert_eq!(site.json("inspect run")["regions"], serde_json::json!([0, 1, 2, 7]));
}

#[test]
fn wide_probabilities_are_charged_what_they_cost() {
    let mut recording = Recording::calibrated(1, 62_500, 2)
        .with_rows(|row| (row.bit, row.p, row.values) = (false, 1e-7, vec![-16.1; 2]));
    recording.bits = 31;
    let site = recording.packed("");
    let bits = |run: &str, settings: &str| {
        site.json(&format!("train tiny.toml --out {run} --set model.mode=residual --set train.max_steps=1 {settings}"));
        let found = site.json(&format!("eval {run} --split all --warmup-bytes 0 --capture {run}.capture"));
        ["cost_bytes", "cmix_cost_bytes"].map(|key| 8.0 * number(&found[key]))
    };
    let [own, recorded] = bits("wide", "");
    assert!(own < 0.1 && (recorded - 0.072).abs() < 0.001, "{own} and {recorded}");
    assert!(bits("narrow", "--set model.probability_bits=16")[0] > 11.0);
    let compared = site.json("compare wide.capture --data data --split all");
    assert!(8.0 * number(&list(&compared["entries"])[4]["cost_bytes"]) < 0.1);
    site.refuses("train tiny.toml --out none --set model.probability_bits=32", &["16 to 31"]);
}

#[test]
fn a_model_may_have_4096_columns() {
    let site = Recording::calibrated(1, 120, 4096).packed("");
    site.json("train tiny.toml --out run --set train.max_steps=2");
    assert_eq!(site.json("roundtrip run")["identical"], true);
    assert!(site.says("inspect run").contains("expert.0 to expert.4095"));
    assert!(
        site.says("inspect data").lines().count() < 50 && list(&site.json("inspect data")["columns"]).len() == 4096
    );
}

#[test]
fn tables_are_no_larger_than_their_inputs_need_and_can_be_set_at_export() {
    let site = with_zones().packed("");
    site.json("train tiny.toml --out run --set train.max_steps=1 --set features.table_bits=24 --set features.contexts=[{key=[]}]");
    assert_eq!(site.json("inspect run")["table_bits"], 13);
    site.json("export run --out model --c-header mixer.h --set features.table_bits=9");
    assert_eq!(site.json("inspect model")["table_bits"], 9);
    assert!(text(&site.read("mixer.h")).contains("may be used under any licence"));
}

#[test]
fn the_prizes_accounting_is_only_for_those_who_are_in_it() {
    for (keys, is_in_it) in [("", false), ("prize = true\n", true)] {
        let site = Recording::calibrated(1, 2000, 2).packed(keys);
        site.json("train tiny.toml --out run --set train.max_steps=1 --set regions.starts=[0,900]");
        assert_eq!(site.says("eval run").contains("counted twice"), is_in_it);
    }
}

/// Reads the records of a made-up trace, and writes each coded row's probability as a u32.
const DRIVER: &str = r#"
#include <stdio.h>
#include "mixer.h"
static mixtrain_state mixer;
int main(void) {
    struct { unsigned char flags, place, spare[2]; unsigned final_p, position; float values[MIXTRAIN_COLUMNS]; } row;
    FILE *trace = fopen("trace", "rb");
    mixtrain_init(&mixer);
    while (fread(&row, sizeof row - 4 * HAS_PLACE, 1, trace)) {
        unsigned p;
        if (row.flags & 2) { mixtrain_skip(&mixer, row.flags & 1); continue; }
        if (HAS_PLACE) row.values[MIXTRAIN_COLUMNS - 1] = row.place;
        p = mixtrain_predict(&mixer, row.values, row.final_p);
        fwrite(&p, sizeof p, 1, stdout);
        mixtrain_update(&mixer, row.flags & 1);
    }
    return 0;
}
"#;

/// What the runtime gives on each coded row.
pub fn probabilities(model: &mixtrain_runtime::Model, recording: &Recording) -> Vec<u32> {
    let mut predictor = Predictor::new(model).unwrap();
    let step = |row: &Row| {
        if row.is_skipped {
            return predictor.skip(row.bit).map(|()| None).unwrap();
        }
        let place = (model.columns().len() > row.values.len()).then_some((row.position % 8) as f32);
        let values: Vec<f32> = row.values.iter().copied().chain(place).collect();
        let p = predictor.predict_wide(&values, (row.p * f64::from(1u32 << recording.bits)).round() as u32).unwrap();
        predictor.update(row.bit).unwrap();
        Some(p)
    };
    recording.rows.iter().filter_map(step).collect()
}

/// Has a column of every role that a model reads, and skipped rows.
pub fn with_everything(bits: u32, bytes: usize) -> Recording {
    let mut random = Random::new(6, 0);
    let mut recording = with_zones();
    recording.rows.truncate(8 * bytes);
    recording.bits = bits;
    recording
        .with_column("state", CONTEXT, |_| (70_001 * random.below(9)) as f32)
        .with_column("level", "role = \"side\"", |row| (row.position / 500 % 3) as f32)
        .skipping_beyond(3.5)
}

#[test]
#[ignore = "needs gcc and clang"]
fn the_header_gives_the_runtimes_probabilities_for_all_of_these() {
    let keyed = "--set features.contexts=[{key=[\"state\",\"byte1\"]},{key=[\"zone\"]},{key=[\"word\"]}]";
    let selectors = "selectors=[[\"state\",\"place\"],[\"column:*\"],[\"byte1\",\"zone\"],[\"confidence\"]]";
    let online = format!("--set online_before.{selectors} --set online_after.{selectors}");
    let cases = [
        (31, false, format!("--set model.mode=residual --set regions.by=zone {keyed}")),
        (22, true, format!("--set model.mode=residual --set regions.by=level --set adapt.rate=1e-3 {keyed}")),
        (16, true, "--set model.mode=residual".into()),
        (31, false, "--set model.mode=replace".into()),
        (31, false, format!("--set model.mode=residual {online}")),
        (16, true, format!("--set model.pools=2 --set model.sure_logit=3 --set regions.by=zone {online}")),
    ];
    for (at, (bits, is_coded_only, settings)) in cases.into_iter().enumerate() {
        let recording = with_everything(bits, 2000);
        let recording = if is_coded_only { recording.coded_only() } else { recording };
        let site = recording.packed(&if is_coded_only { [CODED, PLACE].concat() } else { SKIP.into() });
        site.json(&format!("train tiny.toml --out run {settings}"));
        site.json("export run --out model --c-header mixer.h");
        site.write("driver.c", DRIVER);
        for build in [BUILDS[at], BUILDS[(at + 4) % BUILDS.len()]] {
            let place = format!("-DHAS_PLACE={}", u8::from(is_coded_only));
            let words: Vec<&str> =
                build.split(' ').chain(["-Wall", "-Wextra", "-Werror", &place, "driver.c", "-o", "driver"]).collect();
            site.tool(words[0], &words[1..]);
            let found: Vec<u32> = bytemuck::pod_collect_to_vec(&site.tool(site.path("driver"), &[]));
            assert!(found == probabilities(&site.model("model"), &recording), "{build} with {settings}");
        }
    }
}
