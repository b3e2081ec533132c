//! The integer products at their limits.

use mixtrain_runtime::vector::isa::Isa;
use mixtrain_train::random::Random;
use pulp::Scalar;

use super::{Int16Isa, IntegerRows, Weights};

fn sets() -> impl Iterator<Item = Int16Isa> {
    Isa::available().into_iter().filter_map(Int16Isa::new)
}

fn rounded(values: &[f32], cols: usize, phase: usize) -> IntegerRows {
    let mut rows = IntegerRows::new(cols);
    rows.fill(Scalar::new(), (values, cols), values.len() / cols, phase);
    rows
}

#[track_caller]
fn assert_all(found: &[f32], expected: f32) {
    assert!(found.iter().all(|found| (found / expected - 1.0).abs() < 1e-2), "{}, not {expected}", found[0]);
}

#[test]
fn the_largest_sums_do_not_overflow() {
    for (int16, sign) in sets().flat_map(|int16| [(int16, 1.0), (int16, -1.0)]) {
        for inputs in [16, 128, 1536] {
            let rows = rounded(&vec![3.0 * sign; 64 * inputs], inputs, 0);
            let mut out = vec![0.0; 64 * 16];
            rows.times(int16, &Weights::new(Scalar::new(), &vec![-0.5; inputs * 16], 16), &mut out);
            assert_all(&out, -1.5 * sign * inputs as f32);
            let mut gradient = vec![0.0; inputs * 16];
            rows.transposed_times(int16, &rounded(&[-2.0; 64 * 16], 16, 0), &mut gradient, false);
            assert_all(&gradient, -384.0 * sign);
        }
    }
}

#[test]
fn gradients_far_under_one_step_still_add_up() {
    // Row `r` has the input `r` alone, so that each is seen by itself. One step is 1.7e-4.
    let inputs: Vec<f32> = (0..64 * 64).map(|at| f32::from(at % 65 == 0)).collect();
    let small = 8.0 / 64.0 / 5791.0;
    let sums: Vec<f32> = (0..64 * 16).map(|at| if at < 16 { -1.0 } else { small }).collect();
    for int16 in sets() {
        let mut gradient = vec![0.0; 64 * 16];
        for phase in 0..64 {
            rounded(&inputs, 64, phase).transposed_times(int16, &rounded(&sums, 16, phase), &mut gradient, true);
        }
        assert_all(&gradient[16..], 64.0 * small);
    }
}

#[test]
fn a_value_that_is_not_finite_spoils_the_product() {
    let mut random = Random::new(3, 0);
    let sound: Vec<f32> = (0..16 * 16).map(|_| random.signed()).collect();
    for (int16, fault) in sets().flat_map(|int16| [(int16, f32::NAN), (int16, f32::NEG_INFINITY)]) {
        let spoilt = [&sound[..255], &[fault]].concat();
        for [rows, weights] in [[&spoilt, &sound], [&sound, &spoilt]] {
            let mut out = [0.0; 16 * 16];
            rounded(rows, 16, 0).times(int16, &Weights::new(Scalar::new(), weights, 16), &mut out);
            assert!(!out[255].is_finite());
        }
    }
}
