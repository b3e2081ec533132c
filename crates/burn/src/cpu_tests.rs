use mixtrain_runtime::isa::Isa;
use mixtrain_runtime::spec::Mode;
use mixtrain_simd::{Dropout, Fused, OptimizerState};

use super::fixture::{BATCHES, Fixture};
use super::stock::{self, DROPOUT};
use crate::cpu::{self, CpuEngine};
use crate::engine::{Engine, State};

fn backward(fixture: &Fixture, isa: Isa, ids: &[u32], dropout: Dropout) -> (f64, Vec<f32>) {
    let mut model = Fused::new(isa, &fixture.layout, &fixture.weights);
    let loss = model.backward(&ids.iter().map(|&id| fixture.corpus().sequence(id)).collect::<Vec<_>>(), dropout);
    (loss, model.weights_and_gradient().1.to_vec())
}

fn trained(fixture: &Fixture, isa: Isa, rotated: bool, batch: usize, steps: usize) -> State {
    let mut engine = CpuEngine::new(isa, &fixture.layout, fixture.corpus(), &fixture.state(rotated));
    fixture.steps(&mut engine, &fixture.schedule(batch, steps), 0);
    engine.state().unwrap()
}

#[test]
fn loss_and_gradients_are_stock_autodiffs() {
    for fixture in Fixture::variety() {
        for (ids, dropout) in BATCHES.into_iter().zip([DROPOUT, Dropout::default()]) {
            let (loss, gradient) = stock::gradient(&fixture, &fixture.weights, ids, dropout);
            for isa in Isa::available() {
                let found = backward(&fixture, isa, ids, dropout);
                assert!((found.0 / loss - 1.0).abs() < 1e-5, "{}: {}, not {loss}", fixture.name, found.0);
                fixture.assert_close(&found.1, &gradient, 1e-4);
            }
        }
    }
}

#[test]
fn probabilities_are_the_runtimes() {
    for fixture in Fixture::variety() {
        for isa in Isa::available() {
            let model = Fused::new(isa, &fixture.layout, &fixture.weights);
            stock::assert_probabilities(&fixture, &cpu::probabilities(&model, &fixture.blocks[1]));
        }
    }
}

#[test]
fn clipping_and_adamw_are_burns() {
    let fixture = Fixture::small();
    let expected = stock::movement(&fixture, &stock::adamw(&fixture, &fixture.schedule(4, 7)));
    for isa in Isa::available() {
        fixture.assert_close(&stock::movement(&fixture, &trained(&fixture, isa, false, 4, 7).weights), &expected, 2e-3);
    }
}

#[test]
fn the_preconditioner_finds_orthonormal_eigenvectors() {
    let fixture = Fixture::small();
    let OptimizerState { spreads, bases, .. } = trained(&fixture, Isa::best(), true, 4, 400).optimizer;
    let n = fixture.layout.matrices()[0].rows;
    let (rows, columns) =
        (|all: &[f32]| -> Vec<Vec<f32>> { all[..n * n].chunks(n).map(<[f32]>::to_vec).collect() }, 0..n);
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
    let (spread, basis) = (rows(&spreads), rows(&bases));
    let off_diagonal = |basis: &[Vec<f32>]| -> f32 {
        let pulled: Vec<Vec<f32>> =
            basis.iter().map(|vector| spread.iter().map(|row| dot(row, vector)).collect()).collect();
        columns.clone().flat_map(|i| (0..i).map(move |j| (i, j))).map(|(i, j)| dot(&basis[i], &pulled[j]).powi(2)).sum()
    };
    for (i, j) in (0..n * n).map(|at| (at / n, at % n)) {
        assert!((dot(&basis[i], &basis[j]) - f32::from(i == j)).abs() < 1e-3);
    }
    assert!(off_diagonal(&basis) < 0.05 * off_diagonal(&rows(&fixture.state(true).optimizer.bases)));
}

#[test]
fn weights_do_not_depend_on_the_thread_count() {
    let fixture = Fixture::variety().next().unwrap();
    let [one, two, seven] = [1, 2, 7].map(|threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| trained(&fixture, Isa::best(), true, 22, 25))
    });
    assert!(one == two && one == seven && one.weights != fixture.weights);
}

#[test]
fn rows_that_defy_every_expert_give_finite_numbers() {
    for fixture in [Mode::Replace, Mode::Residual].map(Fixture::with_outrages) {
        let (loss, gradient) = backward(&fixture, Isa::best(), &(0..26).collect::<Vec<_>>(), DROPOUT);
        assert!(loss.is_finite() && loss > 100.0 && gradient.iter().all(|value| value.is_finite()));
    }
}
