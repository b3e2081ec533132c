//! The choice of instruction set.

use pulp::{Arch, WithSimd};

/// An instruction set that this processor has.
#[derive(Clone, Copy, Debug)]
pub struct Isa(Arch);

impl Isa {
    /// Every usable set, the widest first.
    pub fn available() -> Vec<Self> {
        let mut sets = vec![Self(Arch::new())];
        #[cfg(target_arch = "x86_64")]
        sets.extend(pulp::x86::V3::try_new().map(|avx2| Self(Arch::V3(avx2))));
        sets.push(Self(Arch::Scalar));
        sets.dedup_by_key(|set| set.name());
        sets
    }

    pub fn best() -> Self {
        Self(Arch::new())
    }

    /// `avx512`, `avx2`, `neon` or `scalar`.
    pub fn name(&self) -> &'static str {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Arch::V4(_) => "avx512",
            #[cfg(target_arch = "x86_64")]
            Arch::V3(_) => "avx2",
            #[cfg(target_arch = "aarch64")]
            Arch::Neon(_) => "neon",
            _ => "scalar",
        }
    }

    /// Runs `work` compiled for this set.
    #[inline(always)]
    pub fn dispatch<Work: WithSimd>(self, work: Work) -> Work::Output {
        self.0.dispatch(work)
    }

    /// The same for a closure, which must be `#[inline(always)]`. Without this bound it would be called
    /// through a shim that is compiled for no set at all.
    #[inline(always)]
    pub fn run<Output>(self, work: impl FnOnce() -> Output) -> Output {
        self.0.dispatch(work)
    }
}

/// Starts to bring a value into the cache. Any address will do.
#[allow(clippy::not_unsafe_ptr_arg_deref)]
#[inline(always)]
pub fn prefetch<T>(value: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch changes nothing that a program can see.
    unsafe {
        std::arch::x86_64::_mm_prefetch(value.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    let _ = value;
}
