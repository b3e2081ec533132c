//! Recordings and requests that must not make a model look better than it is.

use crate::made_up::{CODED, Recording, SKIP, squash, stretch};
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

#[test]
fn a_timid_final_p_can_be_vouched_for() {
    let site = Site::empty();
    let timid = Recording::calibrated(1, 30_000, 3).with_rows(|row| row.p = squash(0.7 * stretch(row.p)));
    let pack = format!("pack {} --out data", timid.write(&site, "trace", ""));
    site.refuses(&pack, &["would do better times", "give final_p vouched = true"]);
    site.write("trace.toml", timid.layout("").replace("bits = 16", "bits = 16, vouched = true"));
    site.warns(&pack, &["would do better times"]);
    site.write("tiny.toml", CONFIG);
    site.json("train tiny.toml --out run --set train.max_steps=1");
    assert_eq!(site.json("verify data")["ok"], true);
}

#[test]
fn training_rows_without_text_are_known_after_a_row_is_dropped() {
    let mut rows = Recording::calibrated(1, 12_000, 2);
    let site = rows.packed(CODED);
    site.json("train tiny.toml --out run --set train.max_steps=1");
    assert_eq!(site.json("eval run")["in_sample"], false);
    for dropped in 0..9 {
        let trace = rows.write(&site, "again", CODED);
        let seen = number(&site.json(&format!("eval run --data {trace}"))["trained_on_bytes"]);
        assert!((7700.0..=8008.0).contains(&seen), "{dropped}: {seen}");
        rows.rows.remove(5);
    }
    site.json(&format!("pack {} --out shifted --all --block-bytes 1000 --splits s", rows.write(&site, "again", CODED)));
    assert_eq!(site.json("eval run --data shifted")["in_sample"], true);
    let other = Recording::calibrated(2, 12_000, 2).write(&site, "other", CODED);
    assert_eq!(site.json(&format!("eval run --data {other}"))["trained_on_bytes"], 0);
}

#[test]
fn a_short_piece_of_a_long_training_text_is_known() {
    let site = Site::empty();
    let all = Recording::calibrated(1, 400_000, 1);
    site.json(&format!("pack {} --out data --all --block-bytes 100000 --splits tttv", all.write(&site, "all", "")));
    site.write("tiny.toml", CONFIG);
    site.json("train tiny.toml --out run --set train.max_steps=0 --set features.contexts=[]");
    for start in [1234, 99_500, 250_001, 350_000] {
        let piece = Recording { rows: all.rows[8 * start..][..8 * 1024].to_vec(), ..Recording::calibrated(1, 0, 1) };
        let score = site.json(&format!("eval run --data {}", piece.write(&site, "piece", "")));
        assert_eq!(score["trained_on_bytes"], if start < 300_000 { 1024 } else { 0 }, "{start}");
    }
}

#[test]
fn train_sweep_and_eval_agree_on_what_is_in_sample() {
    let site = Site::new();
    site.json("pack trace.res --out whole --all --splits t");
    for (data, in_sample) in [("--data data", false), ("--data whole --val-data data", true)] {
        let ranking = site.json(&format!("sweep tiny.toml {data} --out {in_sample} --grid train.max_steps=2"));
        let run = ranking["entries"][0]["runs"][0]["run"].as_str().unwrap();
        let trained = site.json(&format!("train {run}/config.json --out {run} --resume"));
        let scored = site.json(&format!("eval {run} --data data --split val"));
        assert!([&ranking["entries"][0], &trained, &scored].iter().all(|found| found["in_sample"] == in_sample));
    }
}
