//! The vectorised routines under a product, gathered in one table for each element type and
//! instruction set.
//!
//! The tables are built here, so the routines are compiled once and not in every crate that
//! multiplies. A program links only the tables of the types it uses.
#![allow(unsafe_code)]

mod matvec;
mod micro;
mod pack;
mod pairs;
mod tile;
mod write;

use core::any::Any;
use core::marker::PhantomData;

pub(crate) use matvec::MatrixVector;
pub(crate) use pack::{Conversion, Pack};
pub(crate) use tile::{Ahead, MicroKernels, Run, TileProduct, largest_tile};
use tilewise_core::simd::{Isa, Kernel, Simd};
use tilewise_core::{DType, Element, bf16, c32, c64, f16};
pub(crate) use write::{Finish, Write};

pub(crate) const CACHE_LINE: usize = 64;

/// Runs `kernel` as compiled for `S`, which the CPU must have.
unsafe fn enter<S: Simd, K: Kernel<Output = ()>>(kernel: K) {
    // SAFETY: the caller's promise.
    unsafe { S::assume() }.vectorize(kernel);
}

/// The routines for operands or outputs of type `T`.
///
/// Invariant: the CPU has their instruction set, since only [`Kernels::on`] hands out a table.
pub(crate) struct Kernels<T: Element> {
    pub(crate) micro: MicroKernels<T::Acc>,
    pack: for<'a> unsafe fn(Pack<'a, T>),
    matrix_vector: for<'a> unsafe fn(MatrixVector<'a, T>),
    write: for<'a> unsafe fn(Write<'a, T>),
    finish: for<'a> unsafe fn(Finish<'a, T::Acc>),
}

/// How many steps along k share one staged element: `i8` is staged as pairs of `i16`.
pub(crate) const fn depth_per_element<T: Element>() -> usize {
    if matches!(T::DTYPE, DType::I8) { 2 } else { 1 }
}

impl<T: Element> Kernels<T> {
    #[inline(always)]
    pub(crate) fn on(isa: Isa) -> &'static Self {
        macro_rules! tables {
            ($($dtype:ident => $type:ty),*) => {
                match T::DTYPE {
                    $(DType::$dtype => {
                        #[inline(never)]
                        fn table(isa: Isa) -> &'static Kernels<$type> {
                            isa.run(Table(PhantomData))
                        }
                        table(isa) as &dyn Any
                    })*
                    _ => &(),
                }
            };
        }
        let table = tables!(
            F16 => f16, BF16 => bf16, F32 => f32, F64 => f64, C32 => c32, C64 => c64,
            I8 => i8, I32 => i32
        );
        table.downcast_ref().expect("every element type is listed")
    }

    pub(crate) fn pack(&self, job: Pack<'_, T>) {
        // SAFETY: the table's invariant.
        unsafe { (self.pack)(job) }
    }

    pub(crate) fn matrix_vector(&self, job: MatrixVector<'_, T>) {
        // SAFETY: the table's invariant.
        unsafe { (self.matrix_vector)(job) }
    }

    pub(crate) fn write(&self, job: Write<'_, T>) {
        // SAFETY: the table's invariant.
        unsafe { (self.write)(job) }
    }

    pub(crate) fn finish(&self, job: Finish<'_, T::Acc>) {
        // SAFETY: the table's invariant.
        unsafe { (self.finish)(job) }
    }
}

/// Finds the table of the instruction set that it is run on.
struct Table<T>(PhantomData<T>);

impl<T: Element> Kernel for Table<T> {
    type Output = &'static Kernels<T>;

    #[inline(always)]
    fn run<S: Simd>(self, _: S) -> Self::Output {
        // SAFETY (each closure): it is only called as a routine, on a CPU that has `S`.
        #[allow(clippy::undocumented_unsafe_blocks)]
        const {
            &Kernels {
                micro: if depth_per_element::<T>() == 2 {
                    MicroKernels::new::<S, true>()
                } else {
                    MicroKernels::new::<S, false>()
                },
                pack: |job| unsafe { enter::<S, _>(job) },
                matrix_vector: |job| unsafe { enter::<S, _>(job) },
                write: |job| unsafe { enter::<S, _>(job) },
                finish: |job| unsafe { enter::<S, _>(job) },
            }
        }
    }
}
