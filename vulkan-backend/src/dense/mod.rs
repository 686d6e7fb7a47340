//! Dense products.
//!
//! `problem` brings the views to one batch of matrices, `plan` picks a kernel and a tiling for it,
//! and `launch` queues that kernel, with a second one to add up the slices if k was cut.

mod cost;
mod epilogue;
mod host;
mod launch;
mod matvec;
mod options;
mod packed;
mod plan;
mod problem;
mod space;
mod tiled;

pub use epilogue::DeviceEpilogue;
pub use options::{GemmKernel, GemmOptions};
pub use plan::GemmPlan;
pub(crate) use plan::Plans;
pub use space::GemmSpace;
use tilewise_core::Element;

pub(crate) use self::epilogue::{RawEpilogue, activation_code, raw_epilogue};
use self::problem::Problem;
use crate::runtime::Work;
use crate::tensor::RawView;
use crate::{Device, Result, TensorViewExpand, TensorViewExpandMut};

impl Device {
    /// Queues `C = activation(alpha · A·B + beta · C + bias)` and returns the plan that it follows.
    ///
    /// Vectors and batches follow NumPy's `matmul` rules, and the factors' batch axes are broadcast
    /// to those of `c`. `f16` and `bf16` are summed in `f32`.
    ///
    /// # Errors
    /// If the shapes do not fit, an operand is on another device, the device has no kernels for the
    /// type or no room for scratch memory, or `options` force a kernel that cannot run. C is then
    /// unchanged.
    pub fn gemm<'c, 'a, 'b, T: Element, O: Element<Acc = T::Acc>>(
        &self,
        c: impl Into<TensorViewExpandMut<'c, O>>,
        a: impl Into<TensorViewExpand<'a, T>>,
        b: impl Into<TensorViewExpand<'b, T>>,
        epilogue: &DeviceEpilogue<'_, T::Acc>,
        options: GemmOptions,
    ) -> Result<GemmPlan> {
        let mut work = self.work();
        let plan = work.gemm(
            [c.into().raw(), a.into().raw(), b.into().raw()],
            raw_epilogue(epilogue),
            options,
        )?;
        work.queue().map(|()| plan)
    }

    /// The plan that [`gemm`](Self::gemm) would follow.
    ///
    /// # Errors
    /// As for [`gemm`](Self::gemm).
    pub fn plan_gemm<'c, 'a, 'b, T: Element, O: Element<Acc = T::Acc>>(
        &self,
        c: impl Into<TensorViewExpand<'c, O>>,
        a: impl Into<TensorViewExpand<'a, T>>,
        b: impl Into<TensorViewExpand<'b, T>>,
        options: GemmOptions,
    ) -> Result<GemmPlan> {
        let (c, a, b) = (c.into(), a.into(), b.into());
        self.plan_gemm_raw([c.raw(), a.raw(), b.raw()], options)
    }

    /// As [`plan_gemm`](Self::plan_gemm), for the views C, A and B.
    pub(crate) fn plan_gemm_raw(
        &self,
        views: [RawView<'_>; 3],
        options: GemmOptions,
    ) -> Result<GemmPlan> {
        let problems = Problem::cover(&mut self.work(), views, RawEpilogue::new())?;
        self.plans().get(self.info(), &problems[0], options)
    }
}

impl Work<'_> {
    /// Adds the product of the views C, A and B.
    pub(crate) fn gemm(
        &mut self,
        views: [RawView<'_>; 3],
        epilogue: RawEpilogue<'_>,
        options: GemmOptions,
    ) -> Result<GemmPlan> {
        let problems = Problem::cover(self, views, epilogue)?;
        let plan = self
            .device()
            .plans()
            .get(self.device().info(), &problems[0], options)?;
        problems
            .iter()
            .try_for_each(|problem| launch::product(self, problem, &plan))?;
        Ok(plan)
    }
}
