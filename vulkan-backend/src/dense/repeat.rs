//! A plan's latest run, to be queued again as it is. Describing a product takes longer on the host than
//! a thin one takes on the device.

use tilewise_core::{Activation, DType, Layout, WeightFormat, c64};

use super::{GemmOptions, GemmPlan, RawEpilogue};
use crate::Result;
use crate::runtime::{Launches, Work};
use crate::shader::Address;
use crate::tensor::RawView;

/// All that a product's launches depend on. It keeps no memory alive, so an equal one may be of other
/// blocks that have taken the same addresses.
#[derive(PartialEq)]
struct Call {
    /// C, A, B and the bias.
    views: [Option<View>; 4],
    factors: [c64; 2],
    activation: Activation,
    options: GemmOptions,
}

#[derive(PartialEq)]
struct View {
    memory: (Address, u64),
    layout: Layout,
    dtype: DType,
    is_conjugated: bool,
    format: Option<WeightFormat>,
}

impl View {
    fn of(view: RawView<'_>) -> Self {
        Self {
            memory: (view.block.address(), view.block.buffer().size()),
            layout: view.layout,
            dtype: view.dtype,
            is_conjugated: view.is_conjugated,
            format: view.format,
        }
    }
}

/// The latest run, if it used no memory but its operands'.
#[derive(Default)]
pub(crate) struct Repeat(Option<(Call, Launches, GemmPlan)>);

impl Repeat {
    /// Adds the product of the views C, A and B to `work`, which is empty. Unless that repeats the
    /// latest run, `describe` does so.
    pub(crate) fn add<'a>(
        &mut self,
        work: &mut Work<'a>,
        ([c, a, b], epilogue, options): ([RawView<'_>; 3], &RawEpilogue<'_>, GemmOptions),
        describe: impl FnOnce(&mut Work<'a>) -> Result<GemmPlan>,
    ) -> Result<GemmPlan> {
        if epilogue.is_quantized() {
            return describe(work);
        }
        let views = [Some(c), Some(a), Some(b), epilogue.bias()];
        let blocks = views.iter().flatten().map(|view| view.block);
        let call = Call {
            views: views.map(|view| view.map(View::of)),
            factors: [epilogue.alpha(), epilogue.beta()],
            activation: epilogue.activation(),
            options,
        };
        if let Some((latest, launches, plan)) = &self.0
            && *latest == call
        {
            return work.repeat(launches, blocks).map(|()| *plan);
        }
        let plan = describe(work)?;
        self.0 = work.launches(blocks).map(|launches| (call, launches, plan));
        Ok(plan)
    }
}
