//! Dense products.
//!
//! `problem` brings the views to one batch of matrices, `plan` picks a kernel and a tiling for it,
//! and `launch` queues that kernel, with a second one to add up the slices if k was cut. `forms`
//! has the passes that come before a kernel, and `complex` turns a complex product into a real one.

mod complex;
mod cores;
mod cost;
mod epilogue;
mod forms;
mod host;
mod integer;
mod launch;
mod matvec;
mod options;
mod plan;
mod problem;
mod repeat;
mod shaders;
mod space;
mod tiled;
mod weights;

pub use epilogue::DeviceEpilogue;
pub use options::{GemmKernel, GemmOptions};
pub use plan::GemmPlan;
pub(crate) use plan::Plans;
pub use space::GemmSpace;
use tilewise_core::Element;

pub(crate) use self::epilogue::{RawEpilogue, activation_code, check_epilogue, raw_epilogue};
pub(crate) use self::forms::Kept;
use self::forms::Workspace;
use self::problem::Problem;
pub(crate) use self::repeat::Repeat;
use crate::device::Kernels;
use crate::runtime::Work;
use crate::tensor::RawView;
use crate::{Device, Result, TensorViewExpand, TensorViewExpandMut};

impl Device {
    /// Queues `C = requantize(activation(alpha · A·B + beta · C + bias))` and returns the plan that it
    /// follows.
    ///
    /// Vectors and batches follow NumPy's `matmul` rules, and the factors' batch axes are broadcast
    /// to those of `c`. `f16` and `bf16` are summed in `f32`, and `i8` in `i32`, which wraps.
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
        self.plan_gemm_raw(None, [c.raw(), a.raw(), b.raw()], options)
    }

    /// As [`plan_gemm`](Self::plan_gemm), for the views C, A and B. A factor may have its forms `kept`.
    pub(crate) fn plan_gemm_raw(
        &self,
        kept: Option<&mut Kept>,
        views: [RawView<'_>; 3],
        options: GemmOptions,
    ) -> Result<GemmPlan> {
        let (workspace, epilogue) = (Workspace::new(kept), RawEpilogue::new());
        self.work()
            .as_real_product(views, epilogue, &mut |work, views, epilogue| {
                let problems = Problem::cover(work, views, epilogue)?;
                self.plans()
                    .get(self.info(), &workspace.marking_kept(problems[0]), options)
            })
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
        self.gemm_keeping(None, views, epilogue, options)
    }

    /// As [`gemm`](Self::gemm), where one factor may have its forms `kept`.
    pub(crate) fn gemm_keeping(
        &mut self,
        kept: Option<&mut Kept>,
        views: [RawView<'_>; 3],
        epilogue: RawEpilogue<'_>,
        options: GemmOptions,
    ) -> Result<GemmPlan> {
        let (device, workspace) = (self.device(), &mut Workspace::new(kept));
        self.as_real_product(views, epilogue, &mut |work, views, epilogue| {
            let mut first_plan = None;
            for problem in Problem::cover(work, views, epilogue)? {
                let problem = workspace.marking_kept(problem);
                let plan = device.plans().get(device.info(), &problem, options)?;
                launch::product(work, workspace, &problem, &epilogue, &plan)?;
                first_plan.get_or_insert(plan);
            }
            Ok(first_plan.expect("even an empty product is one problem"))
        })
    }

    fn as_real_product(
        &mut self,
        views: [RawView<'_>; 3],
        epilogue: RawEpilogue<'_>,
        multiply: &mut complex::Multiply<'_>,
    ) -> Result<GemmPlan> {
        let dtype = views[1].dtype;
        if !dtype.is_complex() {
            return multiply(self, views, epilogue);
        }
        self.device().require(Kernels::Dense, dtype)?;
        epilogue.check_sums(dtype)?;
        complex::product(self, views, epilogue, multiply)
    }
}
