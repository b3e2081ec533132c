//! A column that knows its own bit is refused, and the twin check tells it from a strong one.

use mixtrain_train::random::Random;

use crate::made_up::{Recording, Row};
use crate::site::{CONFIG, Site, list, prose, text};

const SIDE: &str = "role = \"side\"";

fn error(row: &Row) -> f32 {
    (f64::from(u8::from(row.bit)) - row.p) as f32
}

/// How many bits in a row `final_p` has got right, with or without the row's own.
fn match_length(is_after_the_update: bool) -> impl FnMut(&Row) -> f32 {
    let mut length = 0.0;
    move |row| {
        let before = length;
        length = if row.bit == (row.p > 0.5) { length + 1.0 } else { 0.0 };
        if is_after_the_update { length } else { before }
    }
}

#[test]
fn every_command_refuses_a_column_of_any_role_that_knows_its_bit() {
    let honest = Recording::of_text(&prose(6000));
    let site = honest.clone().with_column("extra", SIDE, match_length(false)).packed("");
    site.json("train tiny.toml --out run --set train.max_steps=1");
    let answer = |row: &Row| crate::made_up::stretch(row.p) as f32 + error(row);
    let leaks = [
        honest.clone().with_column("extra", SIDE, match_length(true)),
        honest.clone().with_column("extra", "role = \"context\"", match_length(true)),
        honest.clone().with_column("extra", "role = \"final\"", answer),
        honest.clone().with_column("extra", "role = \"expert\"", |row| row.values[1] + 3.0 * error(row)),
    ];
    let words = ["extra", "after the update", "--twin", "vouched"];
    for (at, mut leak) in leaks.into_iter().enumerate() {
        let trace = leak.write(&site, "leak", "");
        for command in ["pack --out refused", "verify", "inspect", "eval run --data", "compare run --data"] {
            site.refuses(&format!("{command} {trace}"), &words);
        }
        leak.columns[4].1 += "\nvouched = true";
        site.json(&format!("pack {} --out set{at}", leak.write(&site, "leak", "")));
        site.json(&format!("train tiny.toml --data set{at} --out run{at} --set train.max_steps=1"));
        // A data set that was packed before there was any check.
        site.edit_json(&format!("set{at}/manifest.json"), |manifest| {
            manifest["vouched_columns"] = serde_json::json!([])
        });
        site.refuses(&format!("verify set{at}"), &words);
        site.refuses(&format!("train tiny.toml --data set{at} --out refused"), &words);
        for command in ["eval", "compare", "roundtrip"] {
            site.refuses(&format!("{command} run{at} --data set{at}"), &words);
        }
    }
    assert!(!site.path("refused").exists());
}

#[test]
#[ignore = "needs the real recordings"]
fn a_real_mixer_that_is_read_after_its_update_is_refused() {
    let site = Site::real();
    let real = Recording::real(&site);
    let honest = real.clone().with_column("match length", SIDE, match_length(false)).write(&site, "honest", "");
    assert_eq!(site.json(&format!("verify {honest}"))["warnings"], serde_json::json!([]));
    for (column, rate) in [(5, 0.1), (17, 0.1), (24, 0.1), (0, 0.3), (22, 0.3), (23, 1.0)] {
        let leak = real.clone().with_rows(|row| row.values[column] += rate * error(row)).write(&site, "leak", "");
        site.refuses(&format!("pack {leak} --out data"), &[&real.columns[column].0, "after the update"]);
    }
    let leak = real.with_column("match length", SIDE, match_length(true)).write(&site, "leak", "");
    site.refuses(&format!("pack {leak} --out data"), &["match length", "after the update"]);
}

#[test]
fn twins_name_just_the_values_that_were_read_too_late() {
    let site = Site::empty();
    let mut other = prose(700);
    other[600] ^= 4;
    let write = |change: fn(Recording) -> Recording| {
        change(Recording::of_text(&other)).write(&site, "b", "");
        format!("verify {} --twin b", change(Recording::of_text(&prose(650))).write(&site, "a", ""))
    };
    let sound = site.json(&write(|own| own.with_column("early", SIDE, match_length(false))));
    assert!(sound["ok"] == true && sound["first_differing_row"] == 8 * 600 + 5);

    let line = write(|own| {
        let own = own.with_column("early", SIDE, match_length(false)).with_column("late", SIDE, match_length(true));
        own.with_rows(|row| row.values[2] += 0.01 * error(row)).with_rows(|row| row.p += 0.001 * f64::from(error(row)))
    });
    site.refuses(&line, &["final_p", "order.2", "late", "after the update"]);
    let found: serde_json::Value = text(&site.run(&format!("{line} --json")).stdout).parse().unwrap();
    assert_eq!(list(&found["differences"]).len(), 3);
    site.refuses("verify a --layout a.toml --twin a", &["proves nothing"]);
}

#[test]
fn twins_claim_only_the_places_at_which_they_part() {
    let site = Site::empty();
    let on_the_last_bit = |row: &Row| if row.position % 8 == 7 { error(row) } else { 0.0 };
    let write = |name: &str, text: &[u8]| {
        Recording::of_text(text).with_column("late", SIDE, on_the_last_bit).write(&site, name, "")
    };
    let mut line = format!("verify {}", write("a", &prose(300)));
    for place in 0..8 {
        let mut other = prose(300);
        other[200] ^= 128 >> place;
        write(&format!("b{place}"), &other);
        line += &format!(" --twin b{place}");
        if place < 7 {
            assert_eq!(site.json(&line)["unchecked_places"], serde_json::json!(Vec::from_iter(place + 1..8)));
            assert!(site.says(&line).contains("no proof yet"));
        }
    }
    site.refuses(&line, &["late", "after the update"]);
    write("other", &[&[255], &prose(300)[1..]].concat());
    site.refuses("verify a --layout a.toml --twin other", &["row 0", "proves nothing"]);
}

#[test]
fn the_recorders_own_traces_verify_whatever_the_file() {
    let site = Site::empty();
    let mut random = Random::new(1, 0);
    let sparse: Vec<u8> = (0..9000).map(|_| if random.below(100) == 0 { random.word() as u8 } else { 0 }).collect();
    let files = [
        ("zeros", vec![0; 9000]),
        ("ones", vec![255; 3000]),
        ("period", b"abcdefg".repeat(1300)),
        ("counter", (0..2200u32).flat_map(u32::to_le_bytes).collect()),
        ("ramp", (0..9000).map(|at| at as u8).collect()),
        ("sparse", sparse),
        ("random", (0..9000).map(|_| random.word() as u8).collect()),
        ("prose", prose(9000)),
    ];
    for (name, bytes) in files {
        site.write(name, bytes);
        site.json(&format!("record {name} --out {name}.res"));
        site.json(&format!("pack {name}.res --out {name}-data"));
        for recording in [format!("{name}.res"), format!("{name}-data")] {
            assert_eq!(site.json(&format!("verify {recording}"))["ok"], true);
        }
    }
}

#[test]
fn unused_inputs_get_a_warning_and_do_not_fail() {
    let unused = |own: Recording, at: usize| own.with_column(&format!("unused.{at}"), "", |_| 0.0);
    let site = (0..9).fold(Recording::of_text(&prose(4000)), unused).packed("");
    site.warns("verify data", &["unused.0", "constant"]);
    site.write("tiny.toml", CONFIG);
    site.json("train tiny.toml --out run --set train.max_steps=2");
}
