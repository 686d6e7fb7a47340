//! The tests of products over a semiring, and of triangular solves.

use tilewise_core::c64;

use super::answers::Matrix;
use super::kernels::Kernels;
use super::{COLUMNS, ORDER, Tester, forcing};
use crate::{Semiring, Triangle};

impl Tester<'_> {
    pub(super) fn semirings(&mut self, kernels: &Kernels) {
        let (a, b) = (self.left([ORDER; 2]).banded(), self.right([ORDER; 2]));
        let least = |i, j| {
            let stored = (0..ORDER).filter(|&p| a.at(i, p) != c64::ZERO);
            let terms = stored.map(|p| a.at(i, p).re + b.at(p, j).re);
            c64::from(terms.fold(f64::INFINITY, f64::min))
        };
        let whole = Matrix::from_fn([ORDER; 2], least);
        let masked = whole.banded();
        for &kernel in &kernels.semiring {
            let options = forcing(kernel).with_semiring(Semiring::MinPlus);
            let is_dense = matches!(kernel, "rows" | "columns");
            let expected = if is_dense { &whole } else { &masked };
            self.check("min-plus", kernel, expected, &|this| {
                let (context, a) = (this.context, this.upload_sparse(&a)?);
                match is_dense {
                    true => context.matmul_with(&a, &this.upload(&b)?, options),
                    false => {
                        context.matmul_with(&a, &this.upload_sparse(&b)?, options.with_mask(&a))
                    }
                }
            });
        }
    }

    pub(super) fn solves(&mut self) {
        let (a, x) = (self.left([ORDER; 2]).banded(), self.right([ORDER, COLUMNS]));
        // Dividing by a power of two is exact, so no error can grow from row to row.
        let lower = Matrix::from_fn(a.shape, |i, j| match i == j {
            true => c64::from(2.0),
            false => a.at(i, j) * f64::from(j < i),
        });
        let b = lower.times(&x);
        self.check("solve", "levels", &x, &|this| {
            let (context, b) = (this.context, this.upload(&b)?);
            let mut plan =
                context.plan_triangular(&this.upload_sparse(&lower)?, Triangle::Lower)?;
            let mut x = context.zeros(b.shape(), b.dtype())?;
            plan.run(&mut x, &b).map(|()| x)
        });
    }
}
