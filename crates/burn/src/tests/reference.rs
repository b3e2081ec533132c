//! What burn's stock autodiff and AdamW make of a fixture, and the means to hold an engine to it.

use std::sync::{Mutex, MutexGuard, PoisonError};

use burn::module::{Module, Param};
use burn::optim::grad_clipping::GradientClippingConfig;
use burn::optim::{AdamWConfig, GradientsParams};
use burn::tensor::{Device, Tensor, TensorData};
use mixtrain_data::trace::Trace;
use mixtrain_runtime::vector::isa::Isa;
use mixtrain_support::progress::Silent;
use mixtrain_testkit::fixture::{DROPOUT, Fixture};
use mixtrain_testkit::foreign::Foreign;
use mixtrain_testkit::synthetic;
use mixtrain_train::Dropout;
use mixtrain_train::cache::Cache;
use mixtrain_train::config::{Config, Groups};
use mixtrain_train::engine::{Engine, State};
use mixtrain_train::prepared::Corpus;
use mixtrain_train::random::Random;
use tempfile::TempDir;

use crate::{Adapter, Burn, adapters};

pub fn stock() -> Burn {
    Burn::new(None, Isa::best(), Vec::new()).unwrap()
}

/// The first adapter, for one test at a time, since launches and memory are counted over the process.
pub fn adapter() -> (Adapter, MutexGuard<'static, ()>) {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    (adapters().into_iter().next().expect("a Vulkan driver is installed"), turn)
}

/// Two blocks that each hold a whole sequence and a short one, for layers whose foreign kinds `engine` knows.
pub fn shaped(experts: usize, layers: &[&str], sequence_rows: usize, engine: &dyn Engine) -> Fixture {
    let folder = TempDir::new().unwrap();
    let (path, compressor) = (folder.path(), Foreign { seed: 3, experts, sides: 0, has_final: false, skipped: 0.0 });
    compressor.write(path, 64 + 2 * (sequence_rows / 8 + 11));
    let trace = Trace::open(&path.join("trace.bin"), Some(&path.join("layout.toml"))).unwrap();
    let data = synthetic::pack_evenly(&trace, &path.join("data"), "tt").unwrap();
    let mut config =
        Config { features: Groups { costs: true, table_bits: 8, ..Groups::all(false) }, ..Config::default() };
    (config.model.layers, config.model.sequence_rows) =
        (Some(layers.iter().map(|&layer| layer.into()).collect()), sequence_rows);
    let spec = config.spec(&[data.manifest()], |kind, inputs, width| engine.foreign_maps(kind, inputs, width)).unwrap();
    let cache = Cache { folder: path.join("cache"), limit: 1 << 30 };
    let corpus = Corpus::new(cache.prepare(data.open_blocks(&[0, 1]).unwrap(), &spec, &Silent).unwrap());
    let (shape, mut random) = (spec.shape(), Random::new(1, 0));
    let mut weights = vec![0.0; shape.flat_len()];
    for tensor in shape.tensors() {
        let reach = if tensor.family == "output" { 0.1 } else { 1.5 } / (tensor.shape[0] as f32).sqrt();
        tensor.indices.iter().for_each(|&index| weights[index] = reach * random.signed());
    }
    Fixture {
        name: format!("{experts} columns, {layers:?}, {sequence_rows} rows"),
        spec,
        shape,
        corpus,
        weights,
        folder,
    }
}

/// Holds the loss and gradient of each engine to stock autodiff on the CPU, with dropout and without.
#[track_caller]
pub fn assert_gradients(fixture: &Fixture, engines: &[&dyn Engine]) {
    for (batch, dropout) in fixture.batches().iter().zip([DROPOUT, Dropout::default()]) {
        let (loss, gradient) = fixture.gradient(&stock(), batch, dropout);
        for engine in engines {
            let found = fixture.gradient(*engine, batch, dropout);
            assert!((found.0 / loss - 1.0).abs() < 1e-5, "{}: {}, not {loss}", fixture.name, found.0);
            fixture.assert_close(&found.1, &gradient, 1e-4);
        }
    }
}

/// How far each weight has moved.
pub fn movement(weights: &[f32], start: &[f32]) -> Vec<f32> {
    weights.iter().zip(start).map(|(now, start)| now - start).collect()
}

#[derive(Module, Debug)]
struct Flat {
    weights: Param<Tensor<1>>,
}

/// Holds an engine's first steps to burn's clipping and AdamW.
#[track_caller]
pub fn assert_adamw(engine: &dyn Engine) {
    let (fixture, plain, stock) = (Fixture::small(), Device::flex(), stock());
    let schedule = fixture.schedule(4, 7);
    let tensor = |values: &[f32], device: &Device| {
        Tensor::<1>::from_data(TensorData::new(values.to_vec(), [values.len()]), device)
    };
    let values = |flat: &Flat| flat.weights.val().into_data().try_into_vec::<f32>().unwrap();
    let (mut flat, first) = (
        Flat { weights: Param::from_tensor(tensor(&fixture.weights, &plain.clone().autodiff())) },
        schedule.update(0, 1),
    );
    let config = AdamWConfig::new().with_epsilon(1e-8).with_beta_1(first.betas[0]).with_beta_2(first.betas[1]);
    let clipping = GradientClippingConfig::Norm(first.clip);
    let mut optimizer = config.with_weight_decay(first.weight_decay).with_grad_clipping(Some(clipping)).init();
    for (step, ids) in schedule.order(0).chunks(schedule.batch).enumerate() {
        let state = State { weights: values(&flat), ..fixture.state(false) };
        let mut trainer = stock.trainer(&fixture.shape, &fixture.corpus, ids.len(), &state).unwrap();
        trainer.backward(ids, schedule.dropout(step)).unwrap();
        let (update, mut gradients) = (schedule.update(step, fixture.corpus.rows(ids)), GradientsParams::new());
        gradients.register(flat.weights.id, tensor(&trainer.gradient().unwrap(), &plain) * update.gradient_scale);
        flat = optimizer.step(f64::from(update.rate), flat, gradients);
    }
    let found = fixture.trained(engine, false, 4, 7).weights;
    fixture.assert_close(&movement(&found, &fixture.weights), &movement(&values(&flat), &fixture.weights), 2e-3);
}

/// Holds an engine to errors, and no panic, on values that do not belong together.
#[track_caller]
pub fn assert_refuses_bad_values(engine: &dyn Engine) {
    let (fixture, other) = (Fixture::small(), Fixture::usual());
    let Fixture { shape, corpus, weights, .. } = &fixture;
    let mixed = State { weights: weights.clone(), ..other.state(true) };
    for (corpus, batch, state) in [
        (corpus, 0, &fixture.state(true)),
        (corpus, 3, &other.state(true)),
        (corpus, 3, &mixed),
        (&other.corpus, 3, &fixture.state(true)),
        (&Corpus::new(Vec::new()), 3, &fixture.state(true)),
    ] {
        assert!(engine.trainer(shape, corpus, batch, state).is_err());
    }
    assert!(engine.scorer(shape, &weights[1..]).is_err());
    assert!(engine.scorer(shape, weights).unwrap()(&other.corpus.blocks()[0]).is_err());
    let mut trainer = engine.trainer(shape, corpus, 3, &fixture.state(true)).unwrap();
    trainer.plan(&[1, 26]);
    assert!(trainer.backward(&[1, 26], DROPOUT).is_err() && trainer.backward(&[], DROPOUT).is_err());
    // Neither the plan nor the size of a batch binds a caller.
    trainer.backward(&[5, 4, 3, 2], DROPOUT).unwrap();
    fixture.assert_close(&trainer.gradient().unwrap(), &fixture.gradient(&stock(), &[5, 4, 3, 2], DROPOUT).1, 1e-4);
}
