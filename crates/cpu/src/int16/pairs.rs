//! The instruction sets that multiply pairs of 16-bit integers faster than floats.

#[cfg(target_arch = "x86_64")]
pub use x86::Int16Isa;

/// This processor has no such instruction.
#[cfg(not(target_arch = "x86_64"))]
#[derive(Clone, Copy, Debug)]
pub enum Int16Isa {}

#[cfg(not(target_arch = "x86_64"))]
impl Int16Isa {
    pub fn new(_: mixtrain_runtime::vector::isa::Isa) -> Option<Self> {
        None
    }

    pub fn run(self, _: crate::matmul::Product, _: f32) {
        match self {}
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::_mm512_dpwssd_epi32;

    use mixtrain_runtime::vector::isa::Isa;
    use pulp::x86::{V3, V4};
    use pulp::{Simd, cast, f32x8, f32x16};

    use crate::matmul::{Arithmetic, Product};

    /// Proof that the processor has the instructions.
    #[derive(Clone, Copy, Debug)]
    pub struct Int16Isa(Set);

    #[derive(Clone, Copy, Debug)]
    enum Set {
        Avx2(V3),
        Vnni(V4),
    }

    impl Int16Isa {
        /// AVX-512 needs VNNI: without it, the separate additions cost as much as the integer products save.
        pub fn new(isa: Isa) -> Option<Self> {
            let set = match isa.name() {
                "avx2" => Set::Avx2(V3::try_new()?),
                "avx512" if is_x86_feature_detected!("avx512vnni") => Set::Vnni(V4::try_new()?),
                _ => return None,
            };
            Some(Self(set))
        }

        /// Runs a product whose operands are words of two integers. The integer sums are multiplied by `unit`.
        #[inline(never)]
        pub fn run(self, product: Product, unit: f32) {
            match self.0 {
                // SAFETY: `new` found AVX2 and FMA.
                Set::Avx2(simd) => unsafe { on_avx2(simd, product, unit) },
                // SAFETY: `new` found AVX-512 and VNNI.
                Set::Vnni(simd) => unsafe { on_vnni(simd, product, unit) },
            }
        }
    }

    #[target_feature(enable = "avx2,fma")]
    fn on_avx2(simd: V3, product: Product, unit: f32) {
        product.multiply(simd, IntegerSums(unit));
    }

    #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
    fn on_vnni(simd: V4, product: Product, unit: f32) {
        product.multiply(simd, IntegerSums(unit));
    }

    /// Sums of 32 bits, with the scale that turns them into floats.
    #[derive(Clone, Copy)]
    struct IntegerSums(f32);

    impl Arithmetic<V3> for IntegerSums {
        const UNROLL: usize = 1;

        #[inline(always)]
        fn add_product(self, simd: V3, a: f32x8, b: f32x8, sum: f32x8) -> f32x8 {
            cast(simd.avx2._mm256_add_epi32(cast(sum), simd.avx2._mm256_madd_epi16(cast(a), cast(b))))
        }

        #[inline(always)]
        fn finish(self, simd: V3, sum: f32x8, old: Option<f32x8>) -> f32x8 {
            let sum = cast(simd.avx._mm256_cvtepi32_ps(cast(sum)));
            simd.mul_add_f32s(sum, simd.splat_f32s(self.0), old.unwrap_or(simd.splat_f32s(0.0)))
        }
    }

    impl Arithmetic<V4> for IntegerSums {
        const UNROLL: usize = 1;

        #[inline(always)]
        fn add_product(self, _: V4, a: f32x16, b: f32x16, sum: f32x16) -> f32x16 {
            // SAFETY: only `on_vnni` makes integer sums for this set.
            cast(unsafe { _mm512_dpwssd_epi32(cast(sum), cast(a), cast(b)) })
        }

        #[inline(always)]
        fn finish(self, simd: V4, sum: f32x16, old: Option<f32x16>) -> f32x16 {
            let sum = cast(simd.avx512f._mm512_cvtepi32_ps(cast(sum)));
            simd.mul_add_f32s(sum, simd.splat_f32s(self.0), old.unwrap_or(simd.splat_f32s(0.0)))
        }
    }
}
