//! Steps on rounded weights.

use mixtrain_runtime::spec::WeightBits;

use super::*;
use crate::model::Model;

fn all_bits() -> impl Iterator<Item = WeightBits> {
    (3..=8).map(|bits| WeightBits::try_from(bits).unwrap())
}

fn rounded_on(device: &Device, fixture: &Fixture, weights: &[f32], bits: WeightBits) -> Vec<f32> {
    let model = Model::new(device, &fixture.shape, weights, false).unwrap();
    model.round(device, bits);
    device.read(&model.operands, weights.len()).unwrap()
}

#[test]
#[ignore = "needs Vulkan"]
fn weights_round_as_on_the_cpu_and_rounded_ones_stay() {
    let ([Gpu { device, .. }, _], _turn) = gpus();
    let fixture = Fixture::wide().next().unwrap();
    for (bits, factor) in all_bits().flat_map(|bits| [1.0, 1e-4, 0.0].map(|factor| (bits, factor))) {
        let weights: Vec<f32> = fixture.weights.iter().map(|weight| factor * weight).collect();
        let expected = bits.rounded(&fixture.shape, &weights);
        assert!(rounded_on(&device, &fixture, &weights, bits) == expected, "{bits:?}, times {factor}");
        assert!(rounded_on(&device, &fixture, &expected, bits) == bits.rounded(&fixture.shape, &expected));
    }
}

#[test]
#[ignore = "needs Vulkan"]
fn ties_and_their_neighbours_round_as_on_the_cpu() {
    let ([Gpu { device, .. }, _], _turn) = gpus();
    let fixture = Fixture::usual();
    let matrix = fixture.shape.matrices[0];
    for bits in all_bits().skip(3) {
        let most = f32::from(bits.highest_level());
        let mut weights = fixture.weights.clone();
        for column in 0..matrix.cols {
            let nudge = |value: f32, turn: usize| [value, value.next_up(), value.next_down()][turn % 3];
            // An f16 has 11 bits. Every other column's scale lies between two of those, and so does its bias.
            let exact = (1024 + 21 * column) as f32 / 65536.0;
            let scale = if column % 2 == 0 { exact } else { exact + 0.5 / 65536.0 };
            weights[column] = if column % 2 == 0 { most * scale } else { nudge(most * scale, column / 2) };
            weights[matrix.bias_row * matrix.cols + column] = -nudge(scale, column / 2);
            for row in 1..matrix.inputs {
                let tie = (row / 3) as f32 % (2.0 * most) - most + 0.5;
                weights[row * matrix.cols + column] = nudge(tie * exact, row);
            }
        }
        assert!(rounded_on(&device, &fixture, &weights, bits) == bits.rounded(&fixture.shape, &weights), "{bits:?}");
    }
}

#[test]
#[ignore = "needs Vulkan"]
fn the_gradient_is_taken_at_rounded_weights_for_as_long_as_that_is_asked() {
    let ([_, fused], _turn) = gpus();
    let fixture = Fixture::small();
    let [found, expected] = [&fused as &dyn Engine, &cpu()].map(|engine| {
        let mut trainer = engine.trainer(&fixture.shape, &fixture.corpus, 3, &fixture.state(false)).unwrap();
        [all_bits().next(), None].map(|bits| {
            trainer.round_weights(bits).unwrap();
            trainer.backward(&[0, 1, 2], DROPOUT).unwrap();
            trainer.gradient().unwrap()
        })
    });
    assert!(expected[0] != expected[1]);
    found.iter().zip(&expected).for_each(|(found, expected)| fixture.assert_close(found, expected, 1e-4));
}
