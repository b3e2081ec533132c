//! Checks that one engine agrees with another.

use mixtrain_train::Dropout;
use mixtrain_train::config::{Config, Groups};
use mixtrain_train::engine::{Engine, State};
use mixtrain_train::prepared::Corpus;
use mixtrain_train::random::Random;

use crate::fixture::{DROPOUT, Fixture};
use crate::foreign::Foreign;

/// Two blocks that each hold a whole sequence and a short one, for layers whose foreign kinds `engine` knows.
pub fn shaped(experts: usize, layers: &[&str], sequence_rows: usize, engine: &dyn Engine) -> Fixture {
    let compressor = Foreign { seed: 3, experts, sides: 0, has_final: false, skipped: 0.0 };
    let mut config =
        Config { features: Groups { costs: true, table_bits: 8, ..Groups::all(false) }, ..Config::default() };
    config.model.layers = Some(layers.iter().map(|&layer| layer.into()).collect());
    config.model.sequence_rows = sequence_rows;
    config.model.pools = Some(0);
    let fixture = Fixture::of_compressor(compressor, sequence_rows / 8 + 11, &config, Some(engine));
    let weights = Random::new(1, 0).weights(&fixture.shape, |tensor| {
        Some(if tensor.family == "output" { 0.1 } else { 1.5 } / (tensor.shape[0] as f32).sqrt())
    });
    Fixture { weights, ..fixture }
}

/// Asserts that each engine's loss and gradient match the reference's, with dropout and without.
#[track_caller]
pub fn assert_gradients(fixture: &Fixture, reference: &dyn Engine, engines: &[&dyn Engine]) {
    for (batch, dropout) in fixture.batches().iter().zip([DROPOUT, Dropout::default()]) {
        let (loss, gradient) = fixture.gradient(reference, batch, dropout);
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

/// Asserts that an engine returns errors, and does not panic, on a shape, corpus and state that do not match.
#[track_caller]
pub fn assert_refuses_bad_values(engine: &dyn Engine, reference: &dyn Engine) {
    let fixture = Fixture::small();
    let other = Fixture::usual();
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
    // A caller may depart from the planned order and from the batch size.
    trainer.backward(&[5, 4, 3, 2], DROPOUT).unwrap();
    fixture.assert_close(&trainer.gradient().unwrap(), &fixture.gradient(reference, &[5, 4, 3, 2], DROPOUT).1, 1e-4);
}
