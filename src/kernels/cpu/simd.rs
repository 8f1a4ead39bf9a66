//! The instruction sets that the CPU kernels are compiled for, one of which is chosen at run time.

#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::*;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

/// An instruction set that this processor has: only [`Isa::available`] makes one.
#[derive(Clone, Copy, Debug)]
pub struct Isa(pub(super) Level);

#[derive(Clone, Copy, Debug)]
pub(super) enum Level {
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    Portable,
}

#[cfg(test)]
thread_local! {
    /// Lets a test run the slower kernels on a processor that has faster ones.
    pub(in crate::kernels) static FORCED: std::cell::Cell<Option<Isa>> =
        const { std::cell::Cell::new(None) };
}

impl Isa {
    /// Lists the instruction sets that this processor has, fastest first.
    pub fn available() -> Vec<Self> {
        let mut levels = Vec::new();
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
            if is_x86_feature_detected!("avx512f") {
                levels.push(Level::Avx512);
            }
            levels.push(Level::Avx2);
        }
        levels.push(Level::Portable);
        levels.into_iter().map(Self).collect()
    }

    /// Returns the fastest instruction set that this processor has.
    pub fn best() -> Self {
        #[cfg(test)]
        if let Some(isa) = FORCED.get() {
            return isa;
        }
        static BEST: std::sync::LazyLock<Isa> = std::sync::LazyLock::new(|| Isa::available()[0]);
        *BEST
    }

    pub fn name(self) -> &'static str {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => "AVX-512",
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => "AVX2",
            Level::Portable if cfg!(target_arch = "aarch64") => "NEON",
            Level::Portable => "portable",
        }
    }

    /// Runs `work`, which must be `#[inline(always)]`, compiled for this instruction set.
    #[inline(always)]
    pub fn run<R>(self, work: impl FnOnce(Math) -> R) -> R {
        // SAFETY: `available` found these features.
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => unsafe { avx512(work) },
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => unsafe { avx2(work) },
            Level::Portable => work(Math::PORTABLE),
        }
    }
}

/// Runs `work`, which is compiled for AVX-512 once it has been inlined here.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx2,fma")]
pub(super) fn avx512<R>(work: impl FnOnce(Math) -> R) -> R {
    work(Math { fused: true })
}

/// Runs `work`, which is compiled for AVX2 once it has been inlined here.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma")]
pub(super) fn avx2<R>(work: impl FnOnce(Math) -> R) -> R {
    work(Math { fused: true })
}

/// Calls an `#[inline(always)]` function that is generic over [`Vector`], with the widest vector
/// that an instruction set has.
macro_rules! with_vector {
    ($isa:expr, $function:ident $arguments:tt) => {{
        use $crate::kernels::cpu::simd;
        match $isa.0 {
            #[cfg(target_arch = "x86_64")]
            simd::Level::Avx512 => simd::avx512(
                #[inline(always)]
                move |_| $function::<std::arch::x86_64::__m512> $arguments,
            ),
            #[cfg(target_arch = "x86_64")]
            simd::Level::Avx2 => simd::avx2(
                #[inline(always)]
                move |_| $function::<std::arch::x86_64::__m256> $arguments,
            ),
            simd::Level::Portable => $function::<simd::Baseline> $arguments,
        }
    }};
}
pub(super) use with_vector;

/// Scalar arithmetic for loops that the compiler vectorises.
#[derive(Clone, Copy)]
pub struct Math {
    fused: bool,
}

impl Math {
    const PORTABLE: Self = Self {
        fused: cfg!(target_arch = "aarch64"),
    };

    /// Computes a · b + c. It is fused only where the processor has the instruction, since
    /// elsewhere that would be a slow library call.
    #[inline(always)]
    pub fn mul_add(self, a: f32, b: f32, c: f32) -> f32 {
        if self.fused {
            a.mul_add(b, c)
        } else {
            a * b + c
        }
    }
}

/// How many f32 values a cache line holds.
pub(in crate::kernels) const LINE: usize = 16;

/// One cache line of values, aligned for any vector.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub(super) struct Line(pub [f32; LINE]);

impl Line {
    pub const ZERO: Self = Self([0.0; LINE]);

    /// Views lines as their values, end to end.
    #[inline(always)]
    pub fn values(lines: &[Self]) -> &[f32] {
        // SAFETY: a line is nothing but its values.
        unsafe { std::slice::from_raw_parts(lines.as_ptr().cast(), LINE * lines.len()) }
    }

    /// Copies up to a line of `values`, and fills the rest with zeros.
    #[inline(always)]
    pub fn padded(values: &[f32]) -> Self {
        match values.try_into() {
            Ok(whole) => Self(whole),
            Err(_) => Self(std::array::from_fn(|lane| {
                values.get(lane).copied().unwrap_or(0.0)
            })),
        }
    }
}

/// Starts to fetch the cache line at any address.
#[inline(always)]
pub(in crate::kernels) fn prefetch<T>(_address: *const T) {
    // SAFETY: a prefetch never faults.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        _mm_prefetch::<_MM_HINT_T1>(_address.cast());
    }
}

/// A register of f32 lanes. Its methods need the processor to have its instruction set.
pub(super) trait Vector: Copy {
    const PER_LINE: usize = size_of::<Line>() / size_of::<Self>();
    unsafe fn splat(value: f32) -> Self;
    unsafe fn add(self, other: Self) -> Self;
    unsafe fn sub(self, other: Self) -> Self;
    unsafe fn mul(self, other: Self) -> Self;
    /// Computes self · factor + sum.
    unsafe fn mul_add(self, factor: Self, sum: Self) -> Self;
}

/// Implements [`Vector`] for a register type, from the names of its intrinsics.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! intrinsic_vector {
    ($type:ty: $splat:ident, $add:ident, $sub:ident, $mul:ident, $mul_add:expr) => {
        impl Vector for $type {
            #[inline(always)]
            unsafe fn splat(value: f32) -> Self {
                unsafe { $splat(value) }
            }

            #[inline(always)]
            unsafe fn add(self, other: Self) -> Self {
                unsafe { $add(self, other) }
            }

            #[inline(always)]
            unsafe fn sub(self, other: Self) -> Self {
                unsafe { $sub(self, other) }
            }

            #[inline(always)]
            unsafe fn mul(self, other: Self) -> Self {
                unsafe { $mul(self, other) }
            }

            #[inline(always)]
            unsafe fn mul_add(self, factor: Self, sum: Self) -> Self {
                unsafe { $mul_add(self, factor, sum) }
            }
        }
    };
}

#[cfg(target_arch = "x86_64")]
intrinsic_vector!(
    __m512: _mm512_set1_ps, _mm512_add_ps, _mm512_sub_ps, _mm512_mul_ps, _mm512_fmadd_ps
);
#[cfg(target_arch = "x86_64")]
intrinsic_vector!(
    __m256: _mm256_set1_ps, _mm256_add_ps, _mm256_sub_ps, _mm256_mul_ps, _mm256_fmadd_ps
);

#[cfg(target_arch = "aarch64")]
intrinsic_vector!(
    float32x4_t: vdupq_n_f32, vaddq_f32, vsubq_f32, vmulq_f32, |a, b, sum| vfmaq_f32(sum, a, b)
);

/// The vector that every processor of this kind has. NEON needs its own type, since the compiler
/// leaves much of the work on arrays scalar.
#[cfg(target_arch = "aarch64")]
pub(super) type Baseline = float32x4_t;
#[cfg(not(target_arch = "aarch64"))]
pub(super) type Baseline = [f32; 4];

impl Vector for [f32; 4] {
    #[inline(always)]
    unsafe fn splat(value: f32) -> Self {
        [value; 4]
    }

    #[inline(always)]
    unsafe fn add(self, other: Self) -> Self {
        [
            self[0] + other[0],
            self[1] + other[1],
            self[2] + other[2],
            self[3] + other[3],
        ]
    }

    #[inline(always)]
    unsafe fn sub(self, other: Self) -> Self {
        [
            self[0] - other[0],
            self[1] - other[1],
            self[2] - other[2],
            self[3] - other[3],
        ]
    }

    #[inline(always)]
    unsafe fn mul(self, other: Self) -> Self {
        [
            self[0] * other[0],
            self[1] * other[1],
            self[2] * other[2],
            self[3] * other[3],
        ]
    }

    #[inline(always)]
    unsafe fn mul_add(self, factor: Self, mut sum: Self) -> Self {
        for lane in 0..4 {
            sum[lane] = Math::PORTABLE.mul_add(self[lane], factor[lane], sum[lane]);
        }
        sum
    }
}
