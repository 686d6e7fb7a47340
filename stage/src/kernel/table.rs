//! The tables of routines, and which of them each instruction set has.

use core::any::Any;
use core::marker::PhantomData;

use tilewise_core::simd::{Extension, IS_MICROCONTROLLER, Isa, Kernel, Simd, WordVector};
use tilewise_core::{DType, Element, Scalar, with_dtype};

use super::pack_words::PackWords;
use super::thin::decode::{Decoder, SplitBf16, SplitQuad, Whole};
use super::word::{Bf16Pair, Quad, Single, WidePair, Word};
use super::{
    Conversion, Finish, LeastExponent, MicroKernels, Pack, Scan, ThinProduct, Unpack, enter,
    stored_terms, thin,
};

/// What the choice of blocks needs to know of a table.
#[derive(Clone, Copy)]
pub(crate) struct Geometry {
    /// The sums in a vector.
    pub(crate) lanes: usize,
    /// The rows and columns of the largest micro-kernel.
    pub(crate) largest: [usize; 2],
    /// The steps along k in a packed word.
    pub(crate) terms: usize,
    /// Whether narrow elements are multiplied without being widened.
    pub(crate) keeps_width: bool,
    /// Whether the sums are kept in AMX's tiles.
    pub(crate) has_tiles: bool,
    /// Whether the micro-kernels flush subnormals to zero.
    pub(crate) flushes: bool,
}

type Packer<T> = for<'a> unsafe fn(Pack<'a, T>) -> LeastExponent;

/// The routines for operands of type `T`.
///
/// Invariant: the CPU has their instruction set and their extension, since only [`Kernels::with`]
/// hands out a table.
pub(crate) struct Kernels<T: Element> {
    pub(crate) extension: Extension,
    pub(crate) micro: MicroKernels<T::Acc>,
    /// The steps along k in a packed word.
    pub(crate) terms: usize,
    /// Whether the micro-kernels read the bytes of A as unsigned.
    has_unsigned_left: bool,
    pack: Packer<T>,
    store: Packer<T>,
    unpack: for<'a> unsafe fn(Unpack<'a, T>),
    scan: for<'a> unsafe fn(Scan<'a, T>) -> LeastExponent,
    thin: for<'a> unsafe fn(ThinProduct<'a, T>),
    finish: for<'a> unsafe fn(Finish<'a, T::Acc>),
}

impl<T: Element> Kernels<T> {
    /// The table that uses no extension.
    #[inline(always)]
    pub(crate) fn on(isa: Isa) -> &'static Self {
        Self::with(isa, Extension::None)
    }

    /// Panics unless the extension is one of those that the CPU has for `T`.
    #[inline(always)]
    pub(crate) fn with(isa: Isa, extension: Extension) -> &'static Self {
        let table = with_dtype!(T::DTYPE, E => {
            #[inline(never)]
            fn table(isa: Isa, extension: Extension) -> &'static Kernels<E> {
                assert!(extension.serves(E::DTYPE) && isa.has(extension));
                isa.run(Table(extension, PhantomData))
            }
            table(isa, extension) as &dyn Any
        });
        table.downcast_ref().expect("it is the table of `T`")
    }

    pub(crate) fn geometry(&self) -> Geometry {
        Geometry {
            lanes: self.micro.lanes(),
            largest: self.micro.largest(),
            terms: self.terms,
            keeps_width: self.keeps_width(),
            has_tiles: self.extension == Extension::Amx,
            flushes: self.flushes(),
        }
    }

    /// Whether the micro-kernels multiply narrow elements without widening them.
    #[inline(always)]
    fn keeps_width(&self) -> bool {
        let stored = const { stored_terms(T::DTYPE) };
        stored > 1 && self.terms == stored
    }

    /// Whether the micro-kernels flush subnormals to zero.
    #[inline(always)]
    pub(crate) fn flushes(&self) -> bool {
        T::DTYPE == DType::BF16 && self.keeps_width()
    }

    /// The conversions that packing can apply to A and B, when these are wanted. They differ only
    /// in the zero points of bytes that are not widened.
    #[inline(always)]
    pub(crate) fn conversions(&self, wanted: [Conversion<T::Acc>; 2]) -> [Conversion<T::Acc>; 2] {
        match T::DTYPE == DType::I8 && self.keeps_width() {
            true if self.has_unsigned_left => [Conversion::unsigned(), Conversion::NONE],
            true => [Conversion::NONE; 2],
            false => wanted,
        }
    }

    /// Whether the micro-kernels can read panels that need this conversion where they lie.
    #[inline(always)]
    pub(crate) fn reads_panels(&self, conversion: Conversion<T::Acc>) -> bool {
        self.keeps_width() || (size_of::<T>() == size_of::<T::Acc>() && conversion.is_none())
    }

    /// Packs into the words that the micro-kernels multiply.
    pub(crate) fn pack(&self, job: Pack<'_, T>) -> LeastExponent {
        // SAFETY: the table's invariant.
        unsafe { (self.pack)(job) }
    }

    /// Packs into the words that [`Panels`](super::Panels) hold, which must be as wide as a sum.
    pub(crate) fn store(&self, job: Pack<'_, T>) -> LeastExponent {
        // SAFETY: the table's invariant.
        unsafe { (self.store)(job) }
    }

    pub(crate) fn unpack(&self, job: Unpack<'_, T>) {
        // SAFETY: the table's invariant.
        unsafe { (self.unpack)(job) }
    }

    pub(crate) fn scan(&self, job: Scan<'_, T>) -> LeastExponent {
        // SAFETY: the table's invariant.
        unsafe { (self.scan)(job) }
    }

    /// With an extension for `i8`, the factors must have no zero point.
    pub(crate) fn thin(&self, job: ThinProduct<'_, T>) {
        // SAFETY: the table's invariant.
        unsafe { (self.thin)(job) }
    }

    pub(crate) fn finish(&self, job: Finish<'_, T::Acc>) {
        // SAFETY: the table's invariant.
        unsafe { (self.finish)(job) }
    }

    /// The table whose micro-kernels multiply `W` and whose thin products decode by `D`.
    const fn new<S: Simd, W: Word, D: Decoder>(
        extension: Extension,
        micro: MicroKernels<T::Acc>,
    ) -> Self {
        Self {
            extension,
            micro,
            terms: W::TERMS,
            has_unsigned_left: matches!(extension, Extension::Vnni) && S::I32::HAS_UNSIGNED_LEFT,
            pack: pack::<S, T, W>,
            store: pack::<S, T, D::Stored>,
            unpack: unpack::<S, T>,
            scan: scan::<S, T>,
            thin: thin::multiply::<S, T, D>,
            finish: finish::<S, T::Acc>,
        }
    }

    /// [`new`](Self::new), with micro-kernels that sum in vectors.
    const fn of<S: Simd, W: Word, D: Decoder>(extension: Extension) -> Self {
        Self::new::<S, W, D>(extension, MicroKernels::new::<S, W>())
    }

    /// The table for an extension. An instruction set that cannot have it gets its plain table, so
    /// that no kernels are compiled for it.
    const fn choose<S: Simd>(extension: Extension) -> Self {
        let bits = 8 * size_of::<S::I32>();
        match (T::DTYPE, extension) {
            // A thin product is too small for tiles. Every CPU that has AMX also has VNNI.
            #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
            (DType::I8, Extension::Amx) if bits == 512 => {
                Self::new::<S, Quad, Whole<Quad>>(extension, MicroKernels::amx::<S>())
            }
            #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
            (DType::BF16, Extension::Amx) if bits == 512 => {
                Self::new::<S, Bf16Pair, SplitBf16>(extension, MicroKernels::amx::<S>())
            }
            (DType::I8, Extension::Vnni) if bits >= 256 => {
                Self::of::<S, Quad, Whole<Quad>>(extension)
            }
            (DType::I8, Extension::NeonDot) if cfg!(target_arch = "aarch64") => {
                Self::of::<S, Quad, Whole<Quad>>(extension)
            }
            (DType::BF16, Extension::Bf16) if bits == 512 => {
                Self::of::<S, Bf16Pair, SplitBf16>(extension)
            }
            (DType::I8, _) => Self::of::<S, WidePair, SplitQuad>(Extension::None),
            (DType::BF16, _) => Self::of::<S, Single, SplitBf16>(Extension::None),
            _ => Self::of::<S, Single, Whole<Single>>(Extension::None),
        }
    }
}

/// Finds an extension's table for the instruction set that it is run on.
struct Table<T>(Extension, PhantomData<T>);

impl<T: Element> Kernel for Table<T> {
    type Output = &'static Kernels<T>;

    #[inline(always)]
    fn run<S: Simd>(self, _: S) -> Self::Output {
        macro_rules! tables {
            ($($extension:ident),*) => {
                match self.0 {
                    $(Extension::$extension
                        if const { Extension::$extension.serves(T::DTYPE) && !IS_MICROCONTROLLER } =>
                    {
                        const { &Kernels::choose::<S>(Extension::$extension) }
                    })*
                    _ => const { &Kernels::choose::<S>(Extension::None) },
                }
            };
        }
        tables!(Amx, Vnni, Bf16, NeonDot)
    }
}

/// Each routine below is safe to call if the CPU has `S`.
unsafe fn pack<S: Simd, T: Element, W: Word>(job: Pack<'_, T>) -> LeastExponent {
    // SAFETY: the caller's promise.
    unsafe {
        if const { W::TERMS > 1 } {
            return enter::<S, _>(PackWords::<T, W>(job, PhantomData));
        }
        enter::<S, _>(job);
    }
    LeastExponent::NONE
}

unsafe fn unpack<S: Simd, T: Element>(job: Unpack<'_, T>) {
    if const { stored_terms(T::DTYPE) == 1 } {
        unreachable!("a word of one element is packed like any matrix");
    }
    // SAFETY: the caller's promise.
    unsafe { enter::<S, _>(job) }
}

unsafe fn scan<S: Simd, T: Element>(job: Scan<'_, T>) -> LeastExponent {
    if const { matches!(T::DTYPE, DType::BF16) } {
        // SAFETY: the caller's promise.
        unsafe { enter::<S, _>(job) }
    } else {
        LeastExponent::NONE
    }
}

unsafe fn finish<S: Simd, A: Scalar>(job: Finish<'_, A>) {
    // SAFETY: the caller's promise.
    unsafe { enter::<S, _>(job) }
}
