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
mod panels;
mod tile;
mod write;

use core::any::Any;
use core::marker::PhantomData;

pub(crate) use matvec::{MatrixVector, Traversal};
pub(crate) use pack::{Conversion, Pack};
pub(crate) use panels::{PANEL_AHEAD, Panels, STRIPS};
pub(crate) use tile::{Ahead, MicroKernels, Registers, Run, TileProduct, largest_tile};
use tilewise_core::simd::{Isa, Kernel, Simd};
use tilewise_core::{DType, Element, Scalar, with_dtype};
pub(crate) use write::{Finish, Output};

pub(crate) const CACHE_LINE: usize = 64;

/// Runs `kernel` as compiled for `S`, which the CPU must have.
#[inline(always)]
unsafe fn enter<S: Simd, K: Kernel<Output = ()>>(kernel: K) {
    // SAFETY: the caller's promise.
    unsafe { S::assume() }.vectorize(kernel);
}

/// The routines for operands of type `T`.
///
/// Invariant: the CPU has their instruction set, since only [`Kernels::on`] hands out a table.
pub(crate) struct Kernels<T: Element> {
    pub(crate) micro: MicroKernels<T::Acc>,
    pack: for<'a> unsafe fn(Pack<'a, T>),
    matrix_vector: for<'a> unsafe fn(MatrixVector<'a, T>),
    finish: for<'a> unsafe fn(Finish<'a, T::Acc>),
}

/// How many steps along k share one staged element: `i8` is staged as pairs of `i16`.
pub(crate) const fn depth_per_element(dtype: DType) -> usize {
    if matches!(dtype, DType::I8) { 2 } else { 1 }
}

impl<T: Element> Kernels<T> {
    #[inline(always)]
    pub(crate) fn on(isa: Isa) -> &'static Self {
        let table = with_dtype!(T::DTYPE, E => {
            #[inline(never)]
            fn table(isa: Isa) -> &'static Kernels<E> {
                isa.run(Table(PhantomData))
            }
            table(isa) as &dyn Any
        });
        table.downcast_ref().expect("it is the table of `T`")
    }

    pub(crate) fn pack(&self, job: Pack<'_, T>) {
        // SAFETY: the table's invariant.
        unsafe { (self.pack)(job) }
    }

    pub(crate) fn matrix_vector(&self, job: MatrixVector<'_, T>) {
        // SAFETY: the table's invariant.
        unsafe { (self.matrix_vector)(job) }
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
        const {
            &Kernels {
                micro: if depth_per_element(T::DTYPE) == 2 {
                    MicroKernels::new::<S, true>()
                } else {
                    MicroKernels::new::<S, false>()
                },
                pack: pack::<S, T>,
                matrix_vector: matrix_vector::<S, T>,
                finish: finish::<S, T::Acc>,
            }
        }
    }
}

macro_rules! routines {
    ($($name:ident($job:ident<$bound:ident>);)*) => {$(
        /// The CPU must have `S`.
        unsafe fn $name<S: Simd, T: $bound>(job: $job<'_, T>) {
            // SAFETY: the caller's promise.
            unsafe { enter::<S, _>(job) }
        }
    )*};
}

routines! {
    pack(Pack<Element>);
    matrix_vector(MatrixVector<Element>);
    finish(Finish<Scalar>);
}
