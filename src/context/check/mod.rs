//! Known-answer tests of a device's kernels, by which a user can vouch for it.

mod answers;
mod graphs;
mod kernels;
mod weights;

use tilewise_core::c64;
use tilewise_sparse::dispatch::Product;

use self::answers::{Matrix, largest};
use self::kernels::{Kernels, is_summed};
use super::Context;
use crate::{Array, DType, Format, MatmulOptions, Result, Tensor};

// No size is a multiple of a tile, so each kernel also runs its ragged edges.
const ROWS: usize = 70;
const DEPTH: usize = 149;
const COLUMNS: usize = 83;
/// The side of the sparse matrices.
const ORDER: usize = 92;
/// The largest entry of a right factor.
const SMALL: i32 = 4;

/// The outcome of one kernel's known-answer test. See [`Context::check_kernels`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelCheck {
    /// What was computed, such as `sparse · vector`.
    pub operation: &'static str,
    /// A product's kernel, as [`MatmulOptions::with_kernel`] takes it, or another operator's name.
    pub kernel: &'static str,
    /// The operands' type.
    pub dtype: DType,
    /// The first wrong entry, or why the kernel did not run. `None` if the answer is right.
    pub failure: Option<String>,
}

impl Context {
    /// Runs each kernel of the context's [`device`](Self::device), in each type that it has, on
    /// small operands whose answers are known.
    pub fn check_kernels(&self) -> Vec<KernelCheck> {
        let mut checks = Vec::new();
        for &dtype in &self.device().dtypes {
            let mut tester = Tester {
                context: self,
                dtype,
                checks: &mut checks,
            };
            let kernels = Kernels::of(self, dtype);
            tester.dense(&kernels);
            if dtype == DType::F32 {
                tester.weights();
            }
            tester.sparse(&kernels);
            tester.semirings(&kernels);
            if kernels.has_sparse_operators && !dtype.is_integer() {
                tester.solves();
            }
            if is_summed(dtype) {
                tester.operators(&kernels);
            }
        }
        checks
    }
}

/// Runs the tests of one element type.
struct Tester<'a> {
    context: &'a Context,
    dtype: DType,
    checks: &'a mut Vec<KernelCheck>,
}

impl Tester<'_> {
    fn dense(&mut self, kernels: &Kernels) {
        let a = self.left([ROWS, DEPTH]);
        for &(kernel, precision) in &kernels.dense {
            let b = self.right([
                DEPTH,
                if kernel == "matrix-vector" {
                    1
                } else {
                    COLUMNS
                },
            ]);
            let options = forcing(kernel).with_precision(precision);
            self.check("dense · dense", kernel, &a.times(&b), &|this| {
                (this.context).matmul_with(&this.upload(&a)?, &this.upload(&b)?, options)
            });
        }
    }

    fn sparse(&mut self, kernels: &Kernels) {
        let a = self.left([ORDER; 2]).banded();
        let products = [
            (
                "sparse · vector",
                &kernels.spmv,
                self.right([ORDER, 1]),
                false,
            ),
            (
                "sparse · dense",
                &kernels.spmm,
                self.right([ORDER, COLUMNS]),
                false,
            ),
            (
                "sparse · sparse",
                &kernels.spgemm,
                self.right([ORDER; 2]).banded(),
                true,
            ),
        ];
        for (operation, kernels, b, is_sparse) in products {
            let expected = a.times(&b);
            for kernel in kernels {
                self.check(operation, kernel, &expected, &|this| {
                    let b = if is_sparse {
                        this.upload_sparse(&b)?
                    } else {
                        this.upload(&b)?
                    };
                    (this.context).matmul_with(&this.upload_sparse(&a)?, &b, forcing(kernel))
                });
            }
        }

        let mask = Matrix::random([ORDER; 2], self.dtype, 1).banded();
        let (a, b) = (self.left([ORDER, ROWS]), self.right([ROWS, ORDER]));
        let full = a.times(&b);
        let expected = Matrix::from_fn(full.shape, |i, j| mask.at(i, j) * full.at(i, j));
        for kernel in &kernels.sddmm {
            self.check("sampled", kernel, &expected, &|this| {
                let (mask, a, b) = (
                    this.upload_sparse(&mask)?,
                    this.upload(&a)?,
                    this.upload(&b)?,
                );
                let product = Product::new(&a, &b, forcing(kernel))?;
                this.context.multiply(|op| &op.sddmm, (&mask as _, product))
            });
        }
    }

    fn operators(&mut self, kernels: &Kernels) {
        const OTHER: &str = "other";
        let (a, b) = (self.left([ORDER; 2]).banded(), self.right([ORDER; 2]));
        let square = |entry: &dyn Fn(usize, usize) -> c64| Matrix::from_fn([ORDER; 2], entry);

        let products = square(&|i, j| a.at(i, j) * b.at(i, j));
        self.check(OTHER, "mul", &products, &|this| {
            this.context.mul(&this.upload(&a)?, &this.upload(&b)?)
        });
        let sums = Matrix::from_fn([ORDER, 1], |i, _| (0..ORDER).map(|j| a.at(i, j)).sum());
        self.check(OTHER, "sum", &sums, &|this| {
            this.context.sum_along(&this.upload(&a)?, 1)
        });
        let upside_down = square(&|i, j| a.at(ORDER - 1 - i, j));
        self.check(OTHER, "gather", &upside_down, &|this| {
            let indices = Vec::from_iter((0..ORDER as i32).rev());
            this.context.gather_rows(&this.upload(&a)?, &indices)
        });
        if !kernels.has_sparse_operators {
            return;
        }
        self.check(OTHER, "sparse-sum", &sums, &|this| {
            this.context.sum_along(&this.upload_sparse(&a)?, 1)
        });
        self.check(
            OTHER,
            "sparse-transpose",
            &square(&|i, j| a.at(j, i)),
            &|this| this.context.transpose(&this.upload_sparse(&a)?),
        );
        self.check(
            OTHER,
            "sparse-add",
            &square(&|i, j| a.at(i, j) + b.at(i, j)),
            &|this| (this.context).add(&this.upload_sparse(&a)?, &this.upload_sparse(&b)?),
        );
    }

    fn check(
        &mut self,
        operation: &'static str,
        kernel: &'static str,
        expected: &Matrix,
        run: &dyn Fn(&Self) -> Result<Array>,
    ) {
        let failure = match run(self).and_then(|result| self.read(&result)) {
            Ok(found) => expected.compare(&found).err(),
            Err(error) => Some(error.to_string()),
        };
        self.checks.push(KernelCheck {
            operation,
            kernel,
            dtype: self.dtype,
            failure,
        });
    }

    fn left(&self, shape: [usize; 2]) -> Matrix {
        Matrix::random(shape, self.dtype, largest(self.dtype))
    }

    fn right(&self, shape: [usize; 2]) -> Matrix {
        Matrix::random(shape, self.dtype, SMALL)
    }

    fn on_host(&self, matrix: &Matrix) -> Result<Array> {
        let wide = Tensor::from_vec(matrix.values.clone(), matrix.shape)?;
        self.context.cast(&wide, self.dtype)
    }

    fn upload(&self, matrix: &Matrix) -> Result<Array> {
        self.context.upload(&self.on_host(matrix)?)
    }

    fn upload_sparse(&self, matrix: &Matrix) -> Result<Array> {
        let sparse = self
            .context
            .to_sparse(&self.on_host(matrix)?, Format::Csr)?;
        self.context.upload(&sparse)
    }

    /// Converts on the host, so that no other kernel of the device touches the result.
    fn read(&self, result: &Array) -> Result<Vec<c64>> {
        let context = self.context;
        let dense = context.to_dense(&context.download(result)?)?;
        context.to_vec(&context.cast(&dense, DType::C64)?)
    }
}

fn forcing(kernel: &str) -> MatmulOptions<'_> {
    MatmulOptions::new().with_kernel(kernel)
}
