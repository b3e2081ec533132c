//! A compressor that has a stage of its own after `final_p`.

use crate::made_up::{Recording, squash, stretch};
use crate::site::{CONFIG, Site, number, text};

const RIVAL: &str = "prize = true\nrival = { name = \"its head\", offset = 20, type = \"f32\", packed_bytes = 700 }\n";

/// `final_p` is a little timid, and the rival has the true probability. Returns the bytes that the rival saves.
fn write(site: &Site) -> f64 {
    let recording = Recording::calibrated(1, 12_000, 2)
        .with_column("rival", "", |row| row.p as f32)
        .with_rows(|row| row.p = squash(0.85 * stretch(row.p)));
    site.write("trace", recording.trace());
    let layout = recording.layout(RIVAL);
    site.write("layout.toml", layout.split("[[columns]]\nname = \"rival\"").next().unwrap());
    site.write("tiny.toml", CONFIG);
    let bytes = |p: f64, bit: bool| -(if bit { p } else { 1.0 - p }).log2() / 8.0;
    recording.rows.iter().map(|row| bytes(row.p, row.bit) - bytes(row.values[2].into(), row.bit)).sum()
}

#[test]
fn bytes_are_counted_against_the_rival() {
    let site = Site::empty();
    let rivals_own = write(&site);
    site.json("pack trace --layout layout.toml --out data --warmup-bytes 0");
    site.json("train tiny.toml --out run --set model.mode=residual");
    for data in ["data --split all", "trace --layout layout.toml"] {
        let score = site.json(&format!("eval run --data {data}"));
        let over_final_p = number(&score["cmix_cost_bytes"]) - number(&score["cost_bytes"]);
        let projection = &score["projection"];
        let gross = number(&projection["gross_bytes"]);
        assert!(rivals_own > 30.0 && (over_final_p - gross - rivals_own).abs() < 0.5, "{score}");
        let spent = number(&projection["weight_bytes"]) + number(&projection["code_bytes"]) - 700.0;
        assert!((number(&projection["net_bytes"]) - (gross - 2.0 * spent)).abs() < 1e-6);
        assert!(number(&score["saved_percent_against_rival"]) < 0.05 && number(&score["saved_percent"]) > 0.0);
        assert!(site.says(&format!("compare run --data {data}")).contains("saved over its head"));
    }
    assert!(site.says("writer --layout layout.toml").contains("unsigned final_p, float rival, int bit"));
    site.edit("layout.toml", |layout| *layout = text(layout).replace("offset = 20", "offset = 16").into());
    site.refuses("pack trace --layout layout.toml --out other", &["overlaps rival"]);
}

#[test]
fn without_a_rival_a_score_says_what_it_is_measured_from() {
    let site = Site::trained();
    assert!(site.says("eval run").contains("saved over the recorded final_p"));
    assert!(site.json("eval run")["rival_bpb"].is_null());
}
