//! `record`, `pack`, `verify` and `inspect`.

use std::fs;

use mixtrain_data::trace::TraceRecord;
use serde_json::json;

use crate::site::{Site, list, number, prose, records};

#[test]
fn a_recorded_file_packs_into_its_own_bytes() {
    let site = Site::empty();
    let source = prose(20_000);
    site.write("source", &source);
    let recorded = site.json("record source --out t.res");
    assert!(number(&recorded["bpb"]) < 2.5 && site.read("t.res").len() == 448 * source.len());
    assert_eq!(site.json("inspect t.res")["bytes"], source.len());
    site.json("pack t.res --out data --splits tvs --block-bytes 1000 --ctx-bytes 300 --first-byte 500");
    assert_eq!(site.read("data/blocks/b000/bytes_ctx.bin"), source[200..1500]);
    assert_eq!(site.read("data/blocks/b002/bytes_ctx.bin"), source[source.len() - 1300..]);
    let manifest = site.read_json("data/manifest.json");
    assert!((number(&manifest["anchors"]["cmix_full_corpus_bits_per_byte"]) - number(&recorded["bpb"])).abs() < 1e-6);
    assert_eq!(site.json("verify data")["ok"], true);
    assert!(!site.says("compare --data data").contains("cmix"));
}

#[test]
fn pack_keeps_the_blocks_that_verify() {
    let site = Site::new();
    let line = "pack trace.res --out again --blocks 6";
    assert_eq!(site.json(line)["skipped"], 0);
    let manifest = site.read("again/manifest.json");
    fs::remove_file(site.path("again/manifest.json")).unwrap();
    fs::remove_dir_all(site.path("again/blocks/b005")).unwrap();
    site.edit("again/blocks/b001/experts_i8.bin", |bytes| bytes[3] ^= 1);
    assert_eq!(site.json(line)["skipped"], 4);
    assert!(site.read("again/manifest.json") == manifest && site.json("verify again")["ok"] == true);
}

#[test]
fn pack_reads_only_its_blocks_when_the_anchor_is_skipped() {
    let site = Site::new();
    site.edit("trace.res", |bytes| *bytes = [bytes.repeat(2), vec![0; 448 * 10_000]].concat());
    fs::remove_file(site.path("trace.meta")).unwrap();
    site.refuses("pack trace.res --out one --blocks 1 --block-bytes 100", &["record 65152"]);
    site.json("pack trace.res --out one --blocks 1 --block-bytes 100 --skip-anchor");
    assert!(site.read_json("one/manifest.json")["anchors"]["cmix_full_corpus_bits_per_byte"].is_null());
}

#[test]
fn pack_checks_the_trace_and_its_side_files() {
    let site = Site::new();
    let all = records(1);
    site.while_edited(
        "trace.res",
        |bytes| bytes.extend([1; 70]),
        || assert!(site.says("pack trace.res --out torn").contains("torn")),
    );
    site.while_edited(
        "trace.res",
        |bytes| bytes.truncate(448_000),
        || site.refuses("pack trace.res --out x", &["trace.meta", "total_bit_records"]),
    );
    site.while_edited(
        "trace.meta",
        |bytes| bytes.extend(b"elem=f32\r\n"),
        || site.refuses("pack trace.res --out x", &["elem"]),
    );
    site.refuses("pack trace.res --out x --blocks 5 --block-bytes 1000", &["overlap"]);
    site.write("prose.res", "not a trace at all. ".repeat(500));
    site.refuses("pack prose.res --out x", &["prose.res", "not a res_v3 trace"]);
    assert!(!site.path("x").exists());

    let entries = all.chunks(8).map(|bits| {
        let byte = bits.iter().fold(0, |byte, record| byte << 1 | record.label());
        (byte, 1.001 * bits.iter().map(TraceRecord::bits).sum::<f64>() as f32)
    });
    site.write(
        "trace.bytes",
        entries.flat_map(|(byte, cost)| [&[byte][..], &cost.to_le_bytes()].concat()).collect::<Vec<u8>>(),
    );
    site.json("pack trace.res --out costed");
    let anchor = |data: &str| {
        number(&site.read_json(&format!("{data}/manifest.json"))["anchors"]["cmix_full_corpus_bits_per_byte"])
    };
    assert!((anchor("costed") / anchor("data") - 1.001).abs() < 1e-5);
    site.edit("trace.bytes", |bytes| bytes[5 * (all.len() / 8 - 1)] ^= 1);
    site.refuses("pack trace.res --out y", &["trace.bytes"]);
}

#[test]
fn verify_lists_every_fault() {
    let site = Site::new();
    site.edit("data/blocks/b000/experts_i8.bin", |bytes| bytes[0] ^= 1);
    site.edit("data/blocks/b001/labels_u8.bin", |bytes| bytes[0] ^= 1);
    fs::remove_file(site.path("data/blocks/b005/bytes_ctx.bin")).unwrap();
    site.edit_json("data/manifest.json", |manifest| {
        manifest["blocks"][7]["byte_start"] = json!(number(&manifest["blocks"][6]["byte_start"]) as u64 + 1);
        manifest["blocks"][3]["cmix_bits_per_byte"] = json!(3);
    });
    let faults = [
        "b000/experts_i8.bin: its SHA",
        "b001/bytes_ctx.bin",
        "b003/final_p",
        "b005/bytes_ctx",
        "anchors.val_mean",
        "b007 overlaps train block b006",
    ];
    site.refuses("verify data", &faults);
}

#[test]
fn inspect_describes_what_is_there_and_lists_what_is_not() {
    let site = Site::trained();
    fs::remove_dir_all(site.path("data/blocks/b001")).unwrap();
    let data = site.json("inspect data");
    assert!(
        data["splits"][0]["blocks"] == 4
            && data["splits"][0]["readable"] == 3
            && list(&data["missing_files"]).len() == 4
    );
    assert!(list(&data["columns"])[..4].is_sorted_by_key(|column| -number(&column["bpb"])));
    site.json("export run --out file --precision int8");
    assert_eq!(["run", "file"].map(|name| site.json(&format!("inspect {name}"))["precision"].clone()), ["f32", "int8"]);
}

#[test]
fn only_the_streams_start_cuts_a_context_short() {
    let site = Site::new();
    site.json("pack trace.res --out cut --first-byte 0 --block-bytes 500 --splits ttvs");
    assert_eq!(["b000", "b001"].map(|id| site.read(&format!("cut/blocks/{id}/bytes_ctx.bin")).len()), [500, 1000]);
    site.json("verify cut");
    site.json("train tiny.toml --data cut --out run");
}

#[test]
fn all_takes_every_byte_but_what_is_kept_out() {
    let site = Site::new();
    let covered = |data: &str| -> Vec<u64> {
        let blocks = site.read_json(&format!("{data}/manifest.json"))["blocks"].clone();
        list(&blocks)
            .iter()
            .flat_map(|block| number(&block["byte_start"]) as u64..number(&block["byte_end"]) as u64)
            .collect()
    };
    site.json("pack trace.res --out whole --all --block-bytes 700");
    assert_eq!(covered("whole"), Vec::from_iter(0..4072));
    // The val and test blocks of `data` are bytes 1066 to 2068, 2569 to 3070, and from 3571 on.
    site.json("pack trace.res --out rest --all --block-bytes 300 --keep-out data --margin-bytes 50 --splits t");
    assert_eq!(covered("rest"), Vec::from_iter((0..1016).chain(2118..2519).chain(3120..3521)));
    site.json("pack trace.res --out some --blocks 4 --block-bytes 200 --keep-out data --margin-bytes 50");
    assert!(covered("some").len() == 800 && covered("some").iter().all(|byte| covered("rest").contains(byte)));

    let outcome = site.json("train tiny.toml --data rest --val-data data --out run");
    assert!(outcome["rows_trained"] == 2 * 8 * covered("rest").len() && site.json("verify rest")["ok"] == true);
    let score = site.json("eval run --data data --split val");
    assert!(
        score["trained_on_blocks"] == json!([]) && (number(&score["bpb"]) - number(&outcome["val_bpb"])).abs() < 1e-12
    );
}
