//! Sixteen floats at a time. These fixed-length loops compile to whole vector instructions inside
//! [`Isa::dispatch`](mixtrain_runtime::isa::Isa::dispatch), and let the runtime's scalar maths serve here too.

use mixtrain_runtime::layout::LANES;

pub type Lanes = [f32; LANES];

/// Builds a vector from an expression in the lane's index.
macro_rules! lanes {
    (|$lane:ident| $value:expr) => {{
        let mut out = [0.0f32; mixtrain_runtime::layout::LANES];
        #[allow(clippy::needless_range_loop)]
        for $lane in 0..mixtrain_runtime::layout::LANES {
            out[$lane] = $value;
        }
        out
    }};
}
pub(crate) use lanes;

#[inline(always)]
pub fn load(values: &[f32], at: usize) -> Lanes {
    values[at..at + LANES].try_into().expect("the range is one vector long")
}

#[inline(always)]
pub fn store(values: &mut [f32], at: usize, vector: Lanes) {
    values[at..at + LANES].copy_from_slice(&vector);
}

#[inline(always)]
pub fn sum(v: Lanes) -> f32 {
    let half: [f32; 8] = std::array::from_fn(|i| v[i] + v[i + 8]);
    let quarter: [f32; 4] = std::array::from_fn(|i| half[i] + half[i + 4]);
    (quarter[0] + quarter[2]) + (quarter[1] + quarter[3])
}

/// The inner product of two slices that are whole vectors long.
#[inline(always)]
pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    let mut total = [0.0; LANES];
    for (a, b) in a.as_chunks::<LANES>().0.iter().zip(b.as_chunks::<LANES>().0) {
        total = lanes!(|i| total[i] + a[i] * b[i]);
    }
    sum(total)
}
