//! Recordings and requests that must not make a model look better than it is.

use crate::made_up::{Recording, SKIP, squash, stretch};
use crate::site::{CONFIG, Site, list, number, prose};

/// The logit beyond which `share` of the rows lie.
fn limit_of(recording: &Recording, share: f64) -> f64 {
    let mut margins: Vec<f64> = recording.rows.iter().map(|row| stretch(row.p).abs()).collect();
    margins.sort_by(f64::total_cmp);
    margins[((1.0 - share) * margins.len() as f64) as usize]
}

fn wrong_final_p_is_refused(site: &Site, sound: Recording) {
    let skipping = |share: f64| sound.clone().skipping_beyond(limit_of(&sound, share));
    for share in [0.74, 0.975] {
        site.json(&format!("verify {}", skipping(share).write(site, "sound", SKIP)));
    }
    let cases = [
        (skipping(0.74).with_rows(|row| row.p = if row.is_skipped { row.p } else { 0.5 }), "final_p is constant"),
        (skipping(0.975).with_rows(|row| row.p /= 16.0), "final_p"),
        (sound.clone().with_rows(|row| row.p = squash(stretch(row.p) * std::f64::consts::LN_2)), "another base"),
    ];
    for (recording, cause) in cases {
        site.refuses(&format!("pack {} --out data", recording.write(site, "wrong", SKIP)), &[cause]);
    }
}

#[test]
fn a_wrong_final_p_is_refused_however_few_rows_are_coded() {
    wrong_final_p_is_refused(&Site::empty(), Recording::calibrated(1, 30_000, 3));
}

#[test]
#[ignore = "needs the real recordings"]
fn a_wrong_final_p_is_refused_on_real_rows() {
    let site = Site::real();
    let mut real = Recording::real(&site).with_rows(|row| row.values.truncate(24));
    real.columns.truncate(24);
    wrong_final_p_is_refused(&site, real);
}

#[test]
fn a_trace_is_scored_in_its_layouts_units() {
    let logits = Recording::of_text(&prose(4000));
    let site = logits.packed("");
    site.json("train tiny.toml --out run");
    let mut chances =
        logits.with_rows(|row| row.values.iter_mut().for_each(|value| *value = squash((*value).into()) as f32));
    chances.columns.iter_mut().for_each(|column| column.1 = "unit = \"probability\"".into());
    let traces = ["trace --layout trace.toml".into(), chances.write(&site, "chances", "")];
    let [expected, found] =
        traces.map(|trace| number(&site.json(&format!("eval run --data {trace}"))["saved_percent"]));
    assert!((found - expected).abs() < 0.02, "{found} and {expected}");
}

#[test]
fn training_text_is_known_at_any_offset_and_a_shared_licence_is_not() {
    let site = Site::empty();
    let all = prose(16_000);
    let (own, other) = all.split_at(8000);
    site.json(&format!(
        "pack {} --out data --all --block-bytes 2000 --splits tttv",
        Recording::of_text(own).write(&site, "own", "")
    ));
    site.write("tiny.toml", CONFIG);
    site.json("train tiny.toml --out run --set train.max_steps=1");
    let texts = [
        (own.to_vec(), 6000..=6000),
        (own[1..].to_vec(), 5999..=5999),
        ([b"\xef\xbb\xbf", own].concat(), 6000..=6003),
        ([&other[..3000], &own[1000..5000], &other[3000..]].concat(), 3400..=4000),
        ([&own[..792], &other[..2708]].concat(), 0..=0),
        (other.to_vec(), 0..=0),
    ];
    for (at, (text, expected)) in texts.into_iter().enumerate() {
        let trace = Recording::of_text(&text).write(&site, "again", "");
        let seen = site.json(&format!("eval run --data {trace}"))["trained_on_bytes"].as_u64().unwrap();
        assert!(expected.contains(&seen), "text {at}: {seen}");
        site.json(&format!("pack {trace} --out set{at}"));
        let blocks = site.json(&format!("eval run --data set{at} --split all"));
        assert_eq!(list(&blocks["trained_on_blocks"]).is_empty(), seen == 0, "text {at}");
    }
}

#[test]
fn a_stream_shorter_than_a_block_keeps_its_split() {
    let site = Site::empty();
    let trace = Recording::of_text(&prose(1499)).write(&site, "short", "");
    let packed = site.json(&format!("pack {trace} --out data --all --block-bytes 16384 --splits s"));
    assert_eq!(packed["splits"], serde_json::json!(["test"]));
}

#[test]
fn a_mostly_skipped_trace_gets_val_blocks_that_have_rows() {
    let recording = Recording::calibrated(2, 12_000, 3).with_rows(|row| row.is_skipped = row.position / 8000 % 6 >= 4);
    let site = recording.packed(SKIP);
    assert!(!site.json("train tiny.toml --out run")["val_bpb"].is_null());
    let line = "pack trace --layout trace.toml --out chosen --all --block-bytes 1000 --splits ttttvs";
    site.warns(line, &["no val block has a coded row"]);
    assert!(site.says(line).contains("0 val and 2 more with no row to use"));
    site.refuses("train tiny.toml --data chosen --out other", &["no val block has a coded row"]);
}
