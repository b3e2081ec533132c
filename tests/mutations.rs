//! Seeded damage to manifests, traces and model files gives a result or an error, never a panic.

use mixtrain_data::DataSet;
use mixtrain_data::pack::{Options, pack};
use mixtrain_data::progress::Silent;
use mixtrain_data::trace::Trace;
use mixtrain_runtime::container::Container;
use mixtrain_runtime::{Model, Predictor};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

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

#[test]
fn manifests() {
    let site = Site::trained();
    check(150, mutants(site.read_json("data/manifest.json")), |manifest| {
        site.write("data/manifest.json", manifest.to_string());
        for output in ["verify data", "inspect data", "compare run --split all --html page"].map(|line| site.run(line))
        {
            assert!(matches!(output.status.code(), Some(0 | 1)), "{}", text(&output.stderr));
        }
    });
}

#[test]
fn traces() {
    let site = Site::new();
    check(60, damaged(site.read("trace.res")[..448 * 40].to_vec()), |bytes| {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("t.res"), bytes).unwrap();
        let out = folder.path().join("data");
        if Trace::open(&folder.path().join("t.res"))
            .and_then(|trace| pack(&trace, &out, &Options::default(), &Silent))
            .is_ok()
        {
            // What was packed is whole, though a damaged record may make its experts look misread.
            let faults = mixtrain_data::verify::verify(&DataSet::open(&out).unwrap(), &Silent).faults;
            assert!(faults.iter().all(|fault| fault.to_string().contains("experts' mean")), "{faults:?}");
        }
    });
}

#[test]
fn a_damaged_model_file_is_refused_or_unchanged() {
    let site = Site::trained();
    let digest = site.model("run").digest();
    check(500, damaged(site.read("run/model.safetensors")), |bytes| {
        assert!(Model::from_bytes(&bytes).ok().is_none_or(|model| model.digest() == digest));
    });
}

#[test]
fn a_model_with_any_definition_that_opens_also_predicts() {
    let sound = Container::from_bytes(&Site::trained().read("run/model.safetensors"), "mixtrain-model", 1).unwrap();
    check(500, mutants(sound.get("definition").unwrap()), |definition| {
        let mut file = sound.clone();
        file.set("definition", &definition);
        if let Ok(model) = Model::from_bytes(&file.to_bytes()) {
            let mut predictor = Predictor::new(&model);
            for row in 0..100u8 {
                assert_ne!(predictor.predict(&vec![f32::from(row) - 50.0; model.slots().len()], row.into()), 0);
                predictor.update(row % 3 == 0);
            }
        }
    });
}
