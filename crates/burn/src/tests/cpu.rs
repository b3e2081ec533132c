//! The fused step on the CPU, on every instruction set.

use mixtrain_cpu::Cpu;
use mixtrain_runtime::vector::isa::Isa;
use mixtrain_testkit::fixture::Fixture;
use mixtrain_train::engine::Engine;

use super::reference::{assert_adamw, assert_gradients};

#[test]
fn loss_and_gradients_are_stock_autodiffs() {
    let engines: Vec<Cpu> = Isa::available().into_iter().map(Cpu::exact).collect();
    let engines: Vec<&dyn Engine> = engines.iter().map(|engine| engine as _).collect();
    for fixture in Fixture::variety().chain(Fixture::wide()) {
        assert_gradients(&fixture, &engines);
        engines.iter().for_each(|engine| fixture.assert_probabilities(*engine));
    }
}

#[test]
fn clipping_and_adamw_are_burns() {
    Isa::available().into_iter().for_each(|isa| assert_adamw(&Cpu::exact(isa)));
}
