//! Models that go on learning, and weights by region.

use mixtrain_data::cost::row_bits;
use mixtrain_data::trace::TraceRecord;
use mixtrain_runtime::spec::Adapt;
use mixtrain_runtime::{Model, Predictor};
use mixtrain_train::random::Random;

use crate::site::{BLOCK_BYTES, Site, list, number, records, text};

/// The same recording, in which the best expert has become the worst from byte `from` on.
fn swapped(mut records: Vec<TraceRecord>, from: usize) -> Vec<TraceRecord> {
    records[8 * from..].iter_mut().for_each(|record| record.slots.swap(0, 3));
    records
}

#[test]
fn it_gains_where_the_experts_have_changed_and_every_command_agrees() {
    let trained = Site::trained();
    let site = Site::of(&swapped(records(2), 0));
    site.write("frozen", trained.read("run/model.safetensors"));
    site.json("export frozen --out model --set adapt.rate=3e-3 --set adapt.every_rows=16 --set model.fallback=false");
    let [blocks, trace] =
        ["data --split all", "trace.res"].map(|data| site.json(&format!("eval model --warmup-bytes 0 --data {data}")));
    // Along the trace, what was learnt carries on.
    let gain = |score: &serde_json::Value| 1.0 - number(&score["bpb"]) / number(&score["frozen_bpb"]);
    assert!(gain(&blocks) > 0.01 && gain(&trace) > gain(&blocks) + 0.01, "{} {}", gain(&blocks), gain(&trace));
    assert_eq!(site.json("eval model --data trace.res --set adapt.rate=0")["bpb"], trace["frozen_bpb"]);
    assert_eq!(site.json("eval model --data data --warmup-bytes 0")["blocks"][1]["bpb"], blocks["blocks"][7]["bpb"]);

    let trip = site.json("roundtrip model --data data --split all");
    for (bytes, bpb) in [("coded_bytes", "bpb"), ("frozen_coded_bytes", "frozen_bpb")] {
        assert!(
            trip["identical"] == true
                && (number(&trip[bytes]) - number(&blocks[bpb]) * BLOCK_BYTES as f64).abs() < 12.0
        );
    }
    assert_eq!(
        site.json("compare model --data trace.res --html page")["entries"][1]["frozen_bpb"],
        trace["frozen_bpb"]
    );
    assert!(text(&site.read("page")).contains("frozen"));
}

#[test]
fn only_the_named_layers_move() {
    let model = Site::trained().model("run");
    for learner in ["first", "second", "output"] {
        let adapt = Adapt { layers: Some(vec![learner.into()]), ..Adapt::default() };
        let mut predictor = Predictor::new(&model.with_spec(|spec| spec.adapt = Some(adapt)).unwrap()).unwrap();
        let before = predictor.weights().to_vec();
        crate::runtime::predict(&mut predictor, b"", &crate::runtime::rows(5, 6400));
        for tensor in model.spec().shape().tensors() {
            let far = |&index: &usize| (predictor.weights()[index] - before[index]).abs() > 1e-6;
            assert_eq!(tensor.indices.iter().any(far), tensor.family == learner, "{}", tensor.name);
        }
    }
}

/// Feeds a predictor stretches of one byte, of random bytes, and of saturated experts that are right or wrong.
pub fn abuse(predictor: &mut Predictor, columns: usize, rows: usize) {
    let mut random = Random::new(4, 0);
    let mut logits = vec![0.0; columns];
    for row in 0..rows {
        let kind = row / (rows / 10) % 5;
        let coin = random.below(2) == 1;
        let bit = if kind == 0 || kind == 4 { row % 8 == 1 } else { coin };
        let sure = if bit { 12.3 } else { -12.3 };
        logits.fill_with(|| [sure, 6.0 * random.signed(), -sure, 20.0 * random.signed().signum(), 0.0][kind]);
        predictor.predict(&logits, 32768).unwrap();
        predictor.update(bit).unwrap();
    }
    assert!(predictor.weights().iter().all(|weight| *weight == 0.0 || weight.is_normal() && weight.abs() < 100.0));
}

/// After `rows` rows of abuse, the cost of later sound rows as a share of the frozen model's.
fn share_after_abuse(model: &Model, rows: usize) -> f64 {
    let sound = mixtrain_testkit::synthetic::records(3, 40_000, 4);
    let [learning, frozen] = [Some(Adapt::default()), None].map(|adapt| {
        let mut predictor = Predictor::new(&model.with_spec(|spec| spec.adapt = adapt.clone()).unwrap()).unwrap();
        abuse(&mut predictor, 5, if adapt.is_some() { rows } else { 8 * 504 * 10 });
        let cost = |record: &TraceRecord| {
            let p =
                predictor.predict(&[0, 1, 2, 3, 25].map(|slot| record.slots[slot].to_f32()), record.final_p).unwrap();
            predictor.update(record.label() == 1).unwrap();
            row_bits(p.into(), record.label())
        };
        sound.iter().map(cost).collect::<Vec<f64>>()[sound.len() / 2..].iter().sum::<f64>()
    });
    learning / frozen
}

#[test]
fn the_cost_comes_back_after_abuse() {
    let share = share_after_abuse(&Site::trained().model("run"), 1_000_000);
    assert!(share < 1.002, "{share}");
}

#[test]
#[ignore = "takes minutes"]
fn the_cost_comes_back_after_100_million_rows_of_abuse() {
    let share = share_after_abuse(&Site::trained().model("run"), 100_000_000);
    assert!(share < 1.002, "{share}");
}

#[test]
#[cfg(target_arch = "x86_64")]
#[allow(deprecated)]
fn no_operation_meets_a_subnormal() {
    use std::arch::x86_64::{_mm_getcsr, _mm_setcsr};
    /// Flush-to-zero, under which every subnormal result sets the flag of an underflow, even an exact one. Operands are
    /// flushed too, because the spare lanes of a compiler's vectors may hold anything.
    const FLUSHING: u32 = 0x8040;
    const UNDERFLOW: u32 = 0x10;
    let model = mixtrain::Trained::open("cmix-lex".as_ref(), &[("adapt.rate".into(), "1e-3".into())]).unwrap().model;
    let mut predictor = Predictor::new(&model).unwrap();
    // SAFETY: the mode is put back, and changes no result unless the test fails.
    let flags = unsafe {
        let before = _mm_getcsr();
        _mm_setcsr(before & !UNDERFLOW | FLUSHING);
        abuse(&mut predictor, model.columns().len(), 300_000);
        let after = _mm_getcsr();
        _mm_setcsr(before);
        after & UNDERFLOW
    };
    assert_eq!(flags, 0);
}

#[test]
fn regions_take_over_at_their_offsets_and_are_charged_for() {
    let site = Site::of(&swapped(records(1), 64 + 4 * BLOCK_BYTES));
    let train = "train tiny.toml --out run --set regions.starts=[0,2068] --set regions.epochs=4 \
                 --set regions.learning_rate=0.01 --set model.fallback=false";
    let outcome = site.json(train);
    let score = site.json("eval run");
    assert!(
        number(&score["bpb"]) < 0.99 * number(&score["common_bpb"]) && outcome["parameters"] == score["parameters"]
    );
    assert_eq!(site.json(&format!("{train} --resume"))["val_bpb"], site.json("eval run --split val")["bpb"]);
    for (block, region) in list(&score["blocks"]).iter().zip([1, 2]) {
        let own = site.json(&format!("eval run/regions/{region}"));
        assert!((number(&block["bpb"]) - number(&own["blocks"][region - 1]["bpb"])).abs() < 1e-5);
    }
    let exported = site.json("export run --out file --precision int8");
    let found = site.json("eval file --data trace.res");
    let common = site.json("eval run/regions/1 --data trace.res");
    let stored = number(&exported["families"][3]["bytes"]) + number(&exported["families"][4]["bytes"]);
    let added = number(&found["regions"]["added_bytes"]);
    let gross = (number(&found["common_bpb"]) - number(&found["bpb"])) * number(&found["rows"]) / 64.0;
    assert!(
        (0.1 * stored..stored).contains(&added)
            && (number(&found["regions"]["net_bytes"]) - gross + 2.0 * added).abs() < 1e-6
    );
    assert!(number(&found["stretches"][3]["bpb"]) < 0.99 * number(&common["stretches"][3]["bpb"]));
    site.refuses("train tiny.toml --out none --set regions.starts=[0,9000]", &["train split is empty", "9000"]);
}

#[test]
fn regions_on_several_devices_make_the_model_of_one() {
    let site = Site::new();
    let train = "train tiny.toml --set regions.starts=[0,500,2068] --set train.epochs=1";
    let [one, two] = [("one", "cpu"), ("two", "cpu,cpu")]
        .map(|(out, devices)| site.json(&format!("{train} --out {out} --device {devices}")));
    assert_eq!(one["rows_trained"], two["rows_trained"]);
    assert!(site.read("one/model.safetensors") == site.read("two/model.safetensors"));
    site.refuses("train tiny.toml --out none --device cpu,cpu", &["only regions", "sweep"]);
}
