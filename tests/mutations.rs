//! Seeded damage to manifests, traces and model files gives the sound result or an error, never a panic.
//! Damage that is harmless must be accepted, so that refusing everything does not pass.

use std::cell::Cell;

use mixtrain_data::DataSet;
use mixtrain_data::pack::{Options, pack};
use mixtrain_data::trace::Trace;
use mixtrain_runtime::file::container::Container;
use mixtrain_runtime::file::{FORMAT, FORMAT_VERSION};
use mixtrain_runtime::{Model, Predictor};
use mixtrain_support::progress::Silent;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

use crate::runtime::{EARLIER, predict, rows};
use crate::site::{Site, text};

fn check<S: Strategy>(cases: u32, strategy: S, test: impl Fn(S::Value)) {
    let config = Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let outcome = TestRunner::new(config).run(&strategy, |value| {
        test(value);
        Ok(())
    });
    outcome.unwrap();
}

/// The pointer to every value, with only the first two elements of each list.
fn pointers(value: &Value, at: &str) -> Vec<String> {
    let inner: Vec<(String, &Value)> = match value {
        Value::Object(keys) => keys.iter().map(|(key, inner)| (format!("{at}/{key}"), inner)).collect(),
        Value::Array(items) => {
            items.iter().take(2).enumerate().map(|(index, inner)| (format!("{at}/{index}"), inner)).collect()
        }
        _ => Vec::new(),
    };
    inner.iter().flat_map(|(at, inner)| pointers(inner, at)).chain([at.to_owned()]).collect()
}

/// `sound` with one value replaced by an awkward one.
fn mutants(sound: Value) -> impl Strategy<Value = Value> {
    let awkward = json!([null, 0, 1, 7, 25, -1, 0.5, 1e300, 1u64 << 61, u64::MAX, "", "..", "test", [], {}, true]);
    (select(pointers(&sound, "")), select(awkward.as_array().unwrap().clone())).prop_map(move |(pointer, value)| {
        let mut mutant = sound.clone();
        *mutant.pointer_mut(&pointer).unwrap() = value;
        mutant
    })
}

/// `sound` with a few bytes changed, and sometimes cut short.
fn damaged(sound: Vec<u8>) -> impl Strategy<Value = Vec<u8>> {
    (prop::collection::vec((any::<Index>(), 1..=255u8), 1..4), any::<Option<Index>>()).prop_map(move |(flips, cut)| {
        let mut bytes = sound.clone();
        flips.iter().for_each(|(at, mask)| bytes[at.index(sound.len())] ^= mask);
        bytes.truncate(cut.map_or(sound.len(), |at| at.index(sound.len())));
        bytes
    })
}

/// Whether no reader needs the value that differs between two manifests.
fn is_harmless(mutant: &Value, sound: &Value) -> bool {
    let unread =
        ["frac", "index", "bit_", "byte_end", "_ok", "rate", "min_gap", "split_", "bounds", "trace_", "total_rows"];
    let differs = |pointer: &String| mutant.pointer(pointer) != sound.pointer(pointer);
    let changed = pointers(sound, "").into_iter().find(|pointer| differs(pointer) && mutant.pointer(pointer).is_some());
    changed.is_none_or(|pointer| {
        !["bit_order", "slot"].iter().any(|read| pointer.contains(read))
            && unread.iter().any(|part| pointer.contains(part))
    })
}

#[test]
fn manifests() {
    let site = Site::trained();
    let line = "compare run --split all --html page --json";
    let harmless = Cell::new(0);
    let score = |output: &[u8]| serde_json::from_slice::<Value>(output).unwrap()["entries"][4]["bpb"].clone();
    let sound = site.read_json("data/manifest.json");
    let expected = score(&site.run(line).stdout);
    check(150, mutants(sound.clone()), |manifest| {
        site.write("data/manifest.json", manifest.to_string());
        let outputs = ["verify data", "inspect data", line].map(|line| site.run(line));
        let codes = if is_harmless(&manifest, &sound) { &[Some(0)][..] } else { &[Some(0), Some(1)] };
        outputs.iter().for_each(|output| assert!(codes.contains(&output.status.code()), "{}", text(&output.stderr)));
        if is_harmless(&manifest, &sound) {
            assert_eq!(score(&outputs[2].stdout), expected);
            harmless.set(harmless.get() + 1);
        }
    });
    assert!(harmless.get() >= 20);
}

#[test]
fn traces() {
    let site = Site::new();
    let accepted = Cell::new(0);
    let packed = |bytes: &[u8]| {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("t.res");
        let out = folder.path().join("data");
        std::fs::write(&path, bytes).unwrap();
        pack(&Trace::open(&path, None).ok()?, &out, &Options::default(), &Silent).ok()?;
        // What was packed is whole, though a damaged record may make its experts look misread.
        let data = DataSet::open(&out).unwrap();
        let faults = mixtrain_data::verify::verify(&data, &Silent).faults;
        assert!(faults.iter().all(|fault| fault.to_string().contains("experts' mean")), "{faults:?}");
        Some(data.digest())
    };
    let mut sound = site.read("trace.res")[..448 * 40].to_vec();
    check(60, damaged(sound.clone()), |bytes| accepted.set(accepted.get() + usize::from(packed(&bytes).is_some())));
    let expected = packed(&sound);
    // The reserved byte and the unused slot.
    sound.chunks_mut(56).for_each(|record| (record[3], record[51]) = (0xaa, 0x3c));
    assert!(accepted.get() >= 30 && expected.is_some() && packed(&sound) == expected);
}

#[test]
fn a_damaged_model_file_is_refused_or_unchanged() {
    let site = Site::trained();
    let digest = site.model("run").digest();
    assert_eq!(Model::from_bytes(&site.read("run/model.safetensors")).unwrap().digest(), digest);
    check(500, damaged(site.read("run/model.safetensors")), |bytes| {
        assert!(Model::from_bytes(&bytes).ok().is_none_or(|model| model.digest() == digest));
    });
}

#[test]
fn a_model_with_any_definition_that_opens_also_predicts() {
    let sound = Container::from_bytes(&Site::trained().read("run/model.safetensors"), FORMAT, FORMAT_VERSION).unwrap();
    let opened = Cell::new(0);
    let own = sound.get::<Value>("definition").unwrap();
    let probabilities = |definition: &Value| {
        let mut file = sound.clone();
        file.set("definition", definition);
        let model = Model::from_bytes(&file.to_bytes()).ok()?;
        Some(predict(&mut Predictor::new(&model).unwrap(), EARLIER, &rows(model.columns().len(), 100)))
    };
    check(500, mutants(own.clone()), |definition| {
        let found = probabilities(&definition).inspect(|found| assert!(!found.contains(&0)));
        opened.set(opened.get() + usize::from(found.is_some()));
    });
    let mut renamed = own.clone();
    renamed["columns"][0]["name"] = json!("another");
    renamed["note"] = json!([1]);
    assert!(opened.get() >= 25 && probabilities(&own).is_some() && probabilities(&renamed) == probabilities(&own));
}
