//! Sixteen floats at a time. These fixed-length loops compile to whole vector instructions inside
//! [`Isa::dispatch`](super::isa::Isa::dispatch), and give the same results at any vector width.

/// Floats in the widest vector register.
pub const LANES: usize = 16;

/// `count` rounded up to whole vectors.
pub const fn padded(count: usize) -> usize {
    count.next_multiple_of(LANES)
}

pub type Lanes = [f32; LANES];

/// Builds a vector from an expression in the lane's index.
#[macro_export]
macro_rules! lanes {
    (|$lane:ident| $value:expr) => {{
        let mut out = [0.0f32; $crate::vector::lanes::LANES];
        #[allow(clippy::needless_range_loop)]
        for $lane in 0..$crate::vector::lanes::LANES {
            out[$lane] = $value;
        }
        out
    }};
}

/// Keeps the compiler from vectorising the enclosing loop across its iterations, which it would do with
/// gathers. Those are several times slower than plain vectors within each iteration.
#[inline(always)]
pub fn stop_loop_vectoriser() {
    std::hint::black_box(());
}

/// The vector that starts at `at`.
#[inline(always)]
pub fn load(values: &[f32], at: usize) -> Lanes {
    values[at..at + LANES].try_into().expect("the range is one vector long")
}

/// Overwrites the vector that starts at `at`.
#[inline(always)]
pub fn store(values: &mut [f32], at: usize, vector: Lanes) {
    values[at..at + LANES].copy_from_slice(&vector);
}

/// Adds the upper half to the lower until one lane is left.
#[inline(always)]
pub fn sum(v: Lanes) -> f32 {
    // Otherwise the compiler works back from the last additions, and makes `v` two lanes at a time.
    let v = std::hint::black_box(v);
    let half: [f32; 8] = std::array::from_fn(|i| v[i] + v[i + 8]);
    let quarter: [f32; 4] = std::array::from_fn(|i| half[i] + half[i + 4]);
    (quarter[0] + quarter[2]) + (quarter[1] + quarter[3])
}

/// The largest lane. None may be NaN.
#[inline(always)]
pub fn largest(v: Lanes) -> f32 {
    let v = std::hint::black_box(v);
    let half: [f32; 8] = std::array::from_fn(|i| larger(v[i], v[i + 8]));
    let quarter: [f32; 4] = std::array::from_fn(|i| larger(half[i], half[i + 4]));
    larger(larger(quarter[0], quarter[2]), larger(quarter[1], quarter[3]))
}

/// One instruction, where `f32::max` takes three to deal with NaN.
#[inline(always)]
pub fn larger(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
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
