//! The fused step against the runtime and against itself. `mixtrain-burn` holds it to stock autodiff.

use mixtrain_runtime::spec::Mode;
use mixtrain_runtime::vector::isa::Isa;
use mixtrain_testkit::fixture::{DROPOUT, Fixture};
use mixtrain_train::optimizer::OptimizerState;

use crate::Cpu;
use crate::int16::Int16Isa;

#[test]
fn probabilities_are_the_runtimes() {
    for fixture in Fixture::variety().chain(Fixture::wide()) {
        Isa::available().into_iter().for_each(|isa| fixture.assert_probabilities(&Cpu::exact(isa)));
    }
}

#[test]
fn integer_products_give_nearly_the_exact_gradient() {
    for fixture in Fixture::variety().chain(Fixture::wide()) {
        for (batch, isa) in
            fixture.batches().iter().flat_map(|batch| Isa::available().into_iter().map(move |isa| (batch, isa)))
        {
            let is_rounded = Int16Isa::new(isa).is_some() && !fixture.shape.layers.is_empty();
            let [exact, found] = [true, false].map(|exact| fixture.gradient(&Cpu::new(isa, exact), batch, DROPOUT));
            assert!((found.0 / exact.0 - 1.0).abs() < 1e-4, "{}: {}, not {}", fixture.name, found.0, exact.0);
            fixture.assert_close(&found.1, &exact.1, if fixture.shape.front.outputs > 0 { 1e-2 } else { 5e-3 });
            assert_eq!(found.1 != exact.1, is_rounded, "{}", fixture.name);
        }
    }
}

#[test]
fn the_preconditioner_finds_orthonormal_eigenvectors() {
    let fixture = Fixture::small();
    let OptimizerState { covariances, bases, .. } = fixture.trained(&Cpu::exact(Isa::best()), true, 4, 400).optimizer;
    let n = fixture.shape.matrices[0].rows;
    let rows = |all: &[f32]| -> Vec<Vec<f32>> { all[..n * n].chunks(n).map(<[f32]>::to_vec).collect() };
    let columns = 0..n;
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
    let covariance = rows(&covariances);
    let basis = rows(&bases);
    let off_diagonal = |basis: &[Vec<f32>]| -> f32 {
        let iterated: Vec<Vec<f32>> =
            basis.iter().map(|vector| covariance.iter().map(|row| dot(row, vector)).collect()).collect();
        columns
            .clone()
            .flat_map(|i| (0..i).map(move |j| (i, j)))
            .map(|(i, j)| dot(&basis[i], &iterated[j]).powi(2))
            .sum()
    };
    for (i, j) in (0..n * n).map(|at| (at / n, at % n)) {
        assert!((dot(&basis[i], &basis[j]) - f32::from(i == j)).abs() < 1e-3);
    }
    assert!(off_diagonal(&basis) < 0.05 * off_diagonal(&rows(&fixture.state(true).optimizer.bases)));
}

#[test]
fn weights_do_not_depend_on_the_thread_count() {
    let fixture = Fixture::usual();
    for exact in [true, false] {
        let [one, two, seven] = [1, 2, 7].map(|threads| {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            pool.install(|| fixture.trained(&Cpu::new(Isa::best(), exact), true, 22, 25))
        });
        assert!(one == two && one == seven && one.weights != fixture.weights);
    }
}

#[test]
fn rows_that_defy_every_expert_give_finite_numbers() {
    for fixture in [Mode::Replace, Mode::Residual].map(Fixture::with_confident_misses) {
        for engine in [true, false].map(|exact| Cpu::new(Isa::best(), exact)) {
            let (loss, gradient) = fixture.gradient(&engine, &(0..26).collect::<Vec<_>>(), DROPOUT);
            assert!(loss.is_finite() && loss > 100.0 && gradient.iter().all(|value| value.is_finite()));
        }
    }
}
