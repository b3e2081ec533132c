//! The processor's multiply-add limit, which the benchmark measures training against.

use std::hint::black_box;
use std::time::Instant;

use mixtrain_runtime::vector::isa::Isa;
use pulp::{Simd, WithSimd};

const ROUNDS: usize = 20_000_000;
/// Independent sums: enough to hide the latency of two multiply-add units.
const CHAINS: usize = 12;

struct Spin;

impl WithSimd for Spin {
    type Output = usize;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> usize {
        let half = simd.splat_f32s(black_box(0.5));
        let mut sums = black_box([half; CHAINS]);
        for _ in 0..ROUNDS {
            for sum in &mut sums {
                *sum = simd.mul_add_e_f32s(*sum, half, half);
            }
        }
        black_box(sums);
        2 * ROUNDS * CHAINS * S::F32_LANES
    }
}

pub fn peak_flops(isa: Isa) -> f64 {
    let trial = |_| {
        let start = Instant::now();
        let operations: usize = rayon::broadcast(|_| isa.dispatch(Spin)).into_iter().sum();
        operations as f64 / start.elapsed().as_secs_f64()
    };
    (0..5).map(trial).fold(0.0, f64::max)
}
