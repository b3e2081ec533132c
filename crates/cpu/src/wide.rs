//! Floats that stay in whole vector registers, where the compiler would not find them or would not fuse their products.

use std::f32::consts::LOG2_E;
use std::ops::{Add, Mul, Sub};

use bytemuck::{bytes_of, cast_slice, cast_slice_mut, pod_read_unaligned};
use mixtrain_runtime::vector::lanes::{LANES, Lanes};
use mixtrain_runtime::vector::math::{EXP_LIMIT, EXP2_TERMS, ROUNDER};
use pulp::Simd;

/// `N` floats, or the bits of as many words.
#[derive(Clone, Copy)]
pub struct Wide<S, const N: usize = LANES> {
    simd: S,
    pub lanes: [f32; N],
}

/// Applies an operation of `Simd` to each register of some operands, whatever type it takes their bits for.
macro_rules! each {
    ($first:ident $(, $other:ident)* => |$simd:ident| $value:expr) => {{
        let mut out = $first;
        let $simd = $first.simd;
        let bytes = size_of::<S::f32s>();
        for register in 0..N / S::F32_LANES {
            let span = register * bytes..(register + 1) * bytes;
            let $first = pod_read_unaligned(&cast_slice(&$first.lanes)[span.clone()]);
            $(let $other = pod_read_unaligned(&cast_slice(&$other.lanes)[span.clone()]);)*
            cast_slice_mut(&mut out.lanes)[span].copy_from_slice(bytes_of(&$value));
        }
        out
    }};
}

/// Methods of two operands.
macro_rules! binary {
    ($($visibility:vis $name:ident: $operation:ident),*) => {$(
        #[inline(always)]
        $visibility fn $name(self, b: Self) -> Self {
            let a = self;
            each!(a, b => |simd| simd.$operation(a, b))
        }
    )*};
}

impl<S: Simd, const N: usize> Add for Wide<S, N> {
    type Output = Self;
    binary!(add: add_f32s);
}

impl<S: Simd, const N: usize> Sub for Wide<S, N> {
    type Output = Self;
    binary!(sub: sub_f32s);
}

impl<S: Simd, const N: usize> Mul for Wide<S, N> {
    type Output = Self;
    binary!(mul: mul_f32s);
}

impl<S: Simd, const N: usize> Wide<S, N> {
    #[inline(always)]
    pub fn new(simd: S, lanes: [f32; N]) -> Self {
        Self { simd, lanes }
    }

    /// `value` in every lane.
    #[inline(always)]
    pub fn splat(self, value: f32) -> Self {
        let mut out = self;
        for lanes in out.lanes.chunks_exact_mut(S::F32_LANES) {
            cast_slice_mut(lanes).copy_from_slice(bytes_of(&self.simd.splat_f32s(value)));
        }
        out
    }

    /// The bits of `word` in every lane.
    #[inline(always)]
    pub fn bits(self, word: u32) -> Self {
        self.splat(f32::from_bits(word))
    }

    binary!(divided_by: div_f32s, min: min_f32s, max: max_f32s);
    binary!(pub and: and_u32s, pub or: or_u32s, pub xor: xor_u32s);
    binary!(pub add_words: add_u32s, pub mul_words: mul_u32s, pub max_words: max_u32s);
    binary!(shift_left: wrapping_dyn_shl_u32s, shift_right: wrapping_dyn_shr_u32s);

    #[inline(always)]
    pub fn shl(self, places: u32) -> Self {
        self.shift_left(self.bits(places))
    }

    #[inline(always)]
    pub fn shr(self, places: u32) -> Self {
        self.shift_right(self.bits(places))
    }

    /// `self * b + c`, rounded once if the set can do that.
    #[inline(always)]
    pub fn mul_add(self, b: Self, c: Self) -> Self {
        let a = self;
        each!(a, b, c => |simd| simd.mul_add_e_f32s(a, b, c))
    }

    /// `value` where a word is at least `least`, and 0 elsewhere.
    #[inline(always)]
    pub fn if_at_least(self, least: u32, value: f32) -> Self {
        let a = self;
        each!(a => |simd| {
            let mask = simd.greater_than_or_equal_u32s(a, simd.splat_u32s(least));
            simd.select_f32s(mask, simd.splat_f32s(value), simd.splat_f32s(0.0))
        })
    }

    /// The runtime's logistic function, up to rounding.
    #[inline(always)]
    pub fn sigmoid(self) -> Self {
        let x = self.max(self.splat(-EXP_LIMIT)).min(self.splat(EXP_LIMIT));
        // With the exponent's bias in it, the whole part needs only a shift to become its power of two.
        let slope = x.splat(-LOG2_E);
        let rounder = x.splat(ROUNDER + 127.0);
        let one = x.splat(1.0);
        let shifted = x.mul_add(slope, rounder);
        let fraction = x.mul_add(slope, rounder - shifted);
        let mut power = x.splat(EXP2_TERMS[4]);
        for term in [EXP2_TERMS[3], EXP2_TERMS[2], EXP2_TERMS[1], EXP2_TERMS[0], 1.0] {
            power = power.mul_add(fraction, x.splat(term));
        }
        one.divided_by(power.mul_add(shifted.shl(23), one))
    }
}

/// The logistic function of two vectors. Their instructions are interleaved, which hides the latency of each one's
/// dependency chain.
#[inline(always)]
pub fn sigmoids<S: Simd>(simd: S, both: [Lanes; 2]) -> [Wide<S>; 2] {
    let [a, b]: [Lanes; 2] = bytemuck::cast(Wide::<S, { 2 * LANES }>::new(simd, bytemuck::cast(both)).sigmoid().lanes);
    [Wide::new(simd, a), Wide::new(simd, b)]
}

/// The vectors of a slice that is whole vectors long.
#[inline(always)]
pub fn vectors(values: &[f32]) -> &[Lanes] {
    values.as_chunks().0
}

#[inline(always)]
pub fn vectors_mut(values: &mut [f32]) -> &mut [Lanes] {
    values.as_chunks_mut().0
}
