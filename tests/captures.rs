//! `eval --capture`, `fidelity`, and captures in `compare`.

use std::fs;

use mixtrain_support::files::sha256;
use serde_json::json;

use crate::site::{BLOCK_BYTES, Site, example, list, number, records, text};

#[test]
fn a_capture_describes_its_files() {
    let site = Site::trained();
    let score = site.json("eval run --capture a");
    let manifest = site.read_json("a/manifest.json");
    let coverage = json!({"complete": true, "declared_records": 2, "present_records": 2, "missing_indices_sample": []});
    assert!(manifest["coverage"] == coverage && manifest["model_digest"] == site.model("run").digest());
    for (index, record) in list(&manifest["records"]).iter().enumerate() {
        let file = site.read(&format!("a/{}", record["file"].as_str().unwrap()));
        assert!(record["index"] == index && record["sha256"] == sha256(&file) && record["size_bytes"] == file.len());
        assert_eq!(record["payload_sha256"], sha256(&file[file.len() - 16 * BLOCK_BYTES..]));
        assert!(
            record["dtype"] == "U16"
                && record["shape"] == json!([8 * BLOCK_BYTES])
                && record["scored_rows"] == score["blocks"][index]["rows"]
        );
    }
    assert_eq!(site.json("compare a --data data")["entries"][4]["bpb"], score["bpb"]);
    site.refuses("compare a --data data --split val", &["b003", "--split"]);
}

#[test]
fn an_interrupted_capture_is_incomplete_and_goes_on() {
    let site = Site::trained();
    site.json("eval run --capture whole");
    site.json("eval run --capture cut");
    // A folder in the way stops the capture after its first block.
    site.edit_json("cut/manifest.json", |manifest| manifest["records"] = json!([]));
    fs::remove_file(site.path("cut/b007.safetensors"))
        .and_then(|()| fs::create_dir(site.path("cut/b007.safetensors")))
        .unwrap();
    site.refuses("eval run --capture cut", &["b007.safetensors"]);
    assert_eq!(site.read_json("cut/manifest.json")["coverage"]["missing_indices_sample"], json!([1]));
    site.refuses("fidelity whole cut", &["incomplete"]);
    fs::remove_dir(site.path("cut/b007.safetensors")).unwrap();
    assert!(site.says("eval run --capture cut").contains("holds 1 of 2"));
    assert_eq!(site.read("cut/manifest.json"), site.read("whole/manifest.json"));
    assert!(site.says("eval run --capture cut").contains("holds 2 of 2"));
}

#[test]
fn fidelity_is_the_divergence_of_sound_captures_of_one_data_set() {
    let site = Site::trained();
    site.json("export run --out small --precision int8");
    site.json("eval run --capture a");
    site.json("eval small --data data --capture b");
    let [a, b] = ["a", "b"].map(|folder| ["b002", "b007"].map(|id| site.captured(folder, id)).concat());
    let divergence = |(&p, &q): (&u16, &u16)| {
        let p = f64::from(p) / 65536.0;
        let q = f64::from(q) / 65536.0;
        p * (p / q).log2() + (1.0 - p) * ((1.0 - p) / (1.0 - q)).log2()
    };
    let found = site.json("fidelity a b");
    let mean = a.iter().zip(&b).map(divergence).sum::<f64>() / a.len() as f64;
    assert!(found["rows"] == a.len() && (number(&found["mean_kl_bits"]) / mean - 1.0).abs() < 1e-6);
    assert_eq!(found["max_abs_diff"], a.iter().zip(&b).map(|(p, q)| p.abs_diff(*q)).max().unwrap());
    assert_eq!(site.json("fidelity a a")["mean_kl_bits"], 0.0);
    site.while_edited(
        "b/b002.safetensors",
        |bytes| bytes[200] ^= 1,
        || site.refuses("fidelity a b", &["b002.safetensors", "sha256"]),
    );

    let other = Site::of(&records(2));
    site.tool("cp", &["-r", other.path("data").to_str().unwrap(), "other"]);
    site.json("eval run --data other --capture c");
    site.refuses("fidelity a c", &["different data"]);
    site.refuses("compare run c", &["different data"]);
}

#[test]
#[ignore = "needs Python with numpy and safetensors"]
fn python_reads_our_files_and_the_manuals_script_writes_a_capture() {
    let site = Site::trained();
    site.json("eval run --capture ours");
    site.tool("mv", &["data", "blocks"]);
    site.tool("python3", &["-c", &example("scoring", "python")]);
    // The script's stand-in for another head is the recorded compressor itself.
    let compared = site.json("compare theirs run --data blocks");
    assert!(compared["entries"][4]["saved_percent"] == 0.0 && number(&compared["differences"][0]["points"]) > 5.0);
    for precision in ["f32", "f16", "int8"] {
        let exported = site.json(&format!("export run --out file --precision {precision}"));
        let script =
            "from safetensors.numpy import load_file; print(sum(t.nbytes for t in load_file('file').values()))";
        let bytes: f64 = text(&site.tool("python3", &["-c", script])).trim().parse().unwrap();
        assert_eq!(bytes, list(&exported["families"]).iter().map(|family| number(&family["bytes"])).sum::<f64>());
    }
}
