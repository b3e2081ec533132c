//! Bad input gets exit 1, with the file or key and the cure, and leaves nothing behind.

use serde_json::{Value, json};

use crate::site::{BLOCK_BYTES, CONFIG, SLOTS, Site, text};

const TRAIN: &str = "train tiny.toml --out new";

#[test]
fn a_damaged_or_misread_block_is_named_with_its_cause() {
    let site = Site::new();
    let transpose = |bytes: &mut Vec<u8>| {
        *bytes = (0..SLOTS.len()).flat_map(|column| bytes[column..].iter().step_by(SLOTS.len()).copied()).collect();
    };
    type Change = fn(&mut Vec<u8>);
    let cases: [(&str, Change, &str); _] = [
        ("experts_i8.bin", |bytes| bytes.truncate(5000), "cut short"),
        ("final_p_u16.bin", |bytes| bytes.push(0), "8017 bytes"),
        ("labels_u8.bin", |bytes| bytes.clear(), "0 bytes"),
        ("experts_i8.bin", |bytes| *bytes = b"version https://git-lfs.github.com/spec/v1\n".into(), "git lfs pull"),
        ("labels_u8.bin", |bytes| bytes[77] = 2, "row 77"),
        ("final_p_u16.bin", |bytes| bytes[20..22].fill(0), "row 10"),
        ("bytes_ctx.bin", |bytes| bytes.rotate_right(BLOCK_BYTES), "swapped"),
        ("labels_u8.bin", |bytes| bytes.chunks_mut(8).for_each(<[u8]>::reverse), "lowest bit first"),
        ("experts_i8.bin", transpose, "transposed"),
    ];
    for (file, change, cause) in cases {
        site.while_edited(&format!("data/blocks/b003/{file}"), change, || {
            for line in [TRAIN, "verify data", "inspect data"] {
                site.refuses(line, &["b003", file, cause]);
            }
        });
    }
    std::fs::remove_file(site.path("data/blocks/b001/labels_u8.bin")).unwrap();
    site.refuses(TRAIN, &["b001/labels_u8.bin", "missing"]);
    assert!(!site.path("new").exists());
}

#[test]
fn a_wrong_manifest_key_is_named() {
    let site = Site::new();
    let sound = site.read_json("data/manifest.json");
    let cases: [(&str, Value, &str); _] = [
        ("/int8_scales", json!([0.1]), "int8_scales"),
        ("/int8_scales/1", json!(0), "int8_scales"),
        ("/bit_order", json!("LSB-first"), "bit_order"),
        ("/blocks/0/id", json!("../../run"), "../../run"),
        ("/blocks/1/id", json!("b000"), "two blocks"),
        ("/blocks/1/split", json!("dev"), "blocks[1].split"),
        ("/block_bytes", json!(u64::MAX), "block_bytes"),
        ("/block_bits", json!(1u64 << 62), "block_bits"),
        ("/ctx_bytes", json!(-1), "ctx_bytes"),
        ("/n_expert_cols", json!(100_000), "n_expert_cols"),
        ("/warmup_bytes", json!(BLOCK_BYTES), "warmup_bytes"),
        ("/blocks", json!(vec![&sound["blocks"][0]; 20_001]), "limits"),
    ];
    for (pointer, value, word) in cases {
        let mut manifest = sound.clone();
        *manifest.pointer_mut(pointer).unwrap() = value;
        site.write("data/manifest.json", manifest.to_string());
        site.refuses(TRAIN, &["manifest.json", word]);
    }
    site.write("data/manifest.json", &sound.to_string()[..900]);
    site.refuses(TRAIN, &["manifest.json", "not a whole JSON"]);
    std::fs::File::create(site.path("data/manifest.json")).unwrap().set_len(1 << 36).unwrap();
    site.refuses(TRAIN, &["manifest.json", "64 MiB limit"]);
}

#[test]
fn only_a_split_that_is_needed_must_have_blocks() {
    let site = Site::trained();
    site.json("pack trace.res --out ts --splits ts");
    site.json("eval run --data ts");
    site.refuses("eval run --data ts --split val", &["val split is empty"]);
    site.refuses("train tiny.toml --data ts", &["val split is empty"]);
}

#[test]
fn a_wrong_config_key_is_named() {
    let site = Site::new();
    for (wrong, word) in [
        ("epocs = 2", "epocs"),
        ("epochs = 2.5", "train.epochs"),
        ("epochs = 0", "train.epochs"),
        ("epochs = ", "line 8"),
        ("max_steps = nan", "train.max_steps"),
    ] {
        site.write("wrong.toml", CONFIG.replace("epochs = 2", wrong));
        site.refuses("train wrong.toml", &["wrong.toml", word]);
    }
    for key in [
        "train.epocs=1",
        "trian.epochs=1",
        "model.mode=both",
        "model.width=513",
        "train.dropout=nan",
        "train.seed=-1",
        "train=1",
        "train.max_steps=nan",
        "train.max_steps=inf",
        "train[-1]=1",
        "train[99999999999]=1",
        "model.layers=[\"dense\"]",
        "model.sequence_rows=4097",
        "adapt.rate=-1",
    ] {
        site.refuses(&format!("{TRAIN} --set {key}"), &[key.split('=').next().unwrap()]);
    }
    site.refuses(&format!("{TRAIN} --set {}=1", ".".repeat(100_000)), &["a key is a table and a name"]);
    site.refuses(&format!("{TRAIN} --set train.epochs={}", "[".repeat(100_000)), &["train.epochs"]);
    site.write("bare.toml", "");
    site.refuses("train bare.toml", &["--data"]);
    site.refuses("train absent.toml", &["absent.toml"]);
}

#[test]
fn a_wrong_model_is_named() {
    let site = Site::trained();
    let file = "run/model.safetensors";
    let newer = |bytes: &mut Vec<u8>| {
        let key = b"\"format_version\":\"";
        let at = bytes.windows(key.len()).position(|window| window == key).unwrap();
        bytes[at + key.len()] = b'9';
    };
    site.while_edited(file, newer, || site.refuses("eval run", &[file, "upgrade"]));
    site.while_edited(file, |bytes| bytes.truncate(999), || site.refuses("inspect run", &[file, "damaged"]));
    site.while_edited(
        file,
        |bytes| *bytes.last_mut().unwrap() ^= 1,
        || site.refuses("roundtrip run", &[file, "checksum"]),
    );
    site.refuses("eval tiny.toml", &["tiny.toml", "damaged"]);
    site.refuses(&format!("eval {file}"), &["--data"]);
    site.write("other.res", site.read("trace.res"));
    site.write("other.meta", "slots=0,1,25");
    site.json("pack other.res --out other");
    for line in ["eval run --data other", "eval run --data other.res", "compare run --data other"] {
        site.refuses(line, &["columns"]);
    }
}

#[test]
fn nothing_of_the_users_is_written_over() {
    let site = Site::trained();
    let kept = ["run/model.safetensors", "tiny.toml", "data/manifest.json"];
    let before = kept.map(|name| site.read(name));
    site.refuses("train tiny.toml --out run", &["another run", "--resume"]);
    site.refuses("train tiny.toml --out data", &["other files"]);
    site.refuses("eval run --capture data", &["other files"]);
    site.refuses("export run --out run/model.safetensors --precision int8", &["another name"]);
    site.refuses("export run --out same --c-header ./same", &["another name"]);
    site.refuses("pack trace.res --out data --blocks 3", &["another --out"]);
    site.refuses("record tiny.toml --out tiny.toml", &["is the input"]);
    site.refuses("init --out tiny.toml", &["exists"]);
    site.refuses("demo --out .", &["another --out"]);
    assert_eq!(kept.map(|name| site.read(name)), before);
}

#[test]
fn a_wrong_call_exits_with_2() {
    let site = Site::empty();
    for line in [
        "",
        "trian",
        "eval",
        "eval run --split dev",
        "train c --set epochs",
        "devices --threads 0",
        "init nothing",
        "export r --out f --precision f8",
    ] {
        assert_eq!(site.run(line).status.code(), Some(2), "{line}");
    }
}

#[test]
fn a_large_unknown_key_takes_little_memory() {
    let site = Site::trained();
    site.json("eval run --capture captured");
    for (file, line) in
        [("data/manifest.json", "verify data"), ("captured/manifest.json", "fidelity captured captured")]
    {
        site.edit(file, |bytes| {
            drop(bytes.splice(1..1, format!("\"note\":[{}0],", "0,".repeat(30 << 20)).into_bytes()))
        });
        let output = site.run_after("ulimit -d 400000", line);
        assert!(output.status.success(), "{line}: {}", text(&output.stderr));
    }
}

#[test]
fn no_memory_for_the_tables_is_an_error() {
    let site = Site::new();
    let train = "train tiny.toml --device cpu --threads 1 --set features.table_bits=24 --set model.reset_bytes=100000000 --set data.train_fraction=0.1";
    site.json(&format!("{train} --set train.max_steps=0 --out run"));
    for line in [
        &format!("{train} --out new --cache-dir empty"),
        "eval run --runtime",
        "roundtrip run",
        "eval run --data trace.res",
    ] {
        let output = site.run_after("ulimit -v 1000000", line);
        assert!(output.status.code() == Some(1) && text(&output.stderr).contains("features.table_bits"), "{line}");
    }
}

#[test]
fn a_trace_where_blocks_are_needed_is_sent_to_pack() {
    let site = Site::trained();
    for line in
        ["train tiny.toml --data trace.res", "roundtrip run --data trace.res", "export run --out x --data trace.res"]
    {
        site.refuses(line, &["trace.res", "mixtrain pack"]);
    }
}

#[test]
fn only_an_option_is_spelt_as_a_flag() {
    let site = Site::new();
    site.refuses("train tiny.toml --set train.split=1", &["unknown field \"split\""]);
    site.write("layout.toml", "layout = 1");
    site.refuses("pack trace.res --layout layout.toml --out other", &["unknown field \"layout\""]);
    site.refuses("verify a`out`", &["a`out`"]);
    site.edit_json("data/manifest.json", |manifest| {
        drop(manifest["blocks"][0].as_object_mut().unwrap().remove("split"))
    });
    site.refuses("eval cmix-lex --data data", &["missing field \"split\""]);
}

#[test]
fn regions_do_not_warn_of_an_init_that_nobody_gave() {
    let said = Site::new().says("train tiny.toml --out run --set regions.starts=[0,2000] --set adapt.rate=1e-4");
    assert!(!said.contains("--init"), "{said}");
}
