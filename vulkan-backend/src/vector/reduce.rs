//! Operations that sum all elements into a scalar on the device.

use tilewise_core::Element;

use super::Pair;
use super::coefficient::scalar_address;
use crate::runtime::Work;
use crate::shader::{self, Address, Arguments};
use crate::tensor::{Operand, RawView};
use crate::{Device, Error, Result, TensorViewExpand, TensorViewExpandMut};

/// Enough workgroups on each compute unit to keep its loads in flight.
const GROUPS_PER_UNIT: usize = 8;

/// Numbered as in `reduce.comp`.
#[derive(Clone, Copy, PartialEq)]
enum Operation {
    Sum,
    AbsSum,
    Dot,
    Norm,
    FinishSum,
    FinishNorm,
}

macro_rules! sums {
    ($($(#[$doc:meta])* $name:ident: $operation:ident;)*) => {$(
        $(#[$doc])*
        pub fn $name<'r, 'x, T: Element>(
            &self,
            result: impl Into<TensorViewExpandMut<'r, T::Acc>>,
            x: impl Into<TensorViewExpand<'x, T>>,
        ) -> Result<()> {
            self.reduce(Operation::$operation, result.into().raw(), [x.into().raw(); 2])
        }
    )*};
}

/// Sums, which give the same bits on every run. Each fails unless `result` has one element, all
/// operands are on this device, and it has kernels for the type.
#[allow(
    clippy::missing_errors_doc,
    reason = "the block's documentation covers them"
)]
impl Device {
    sums! {
        /// The sum of the elements.
        sum: Sum;
        /// The sum of the elements' magnitudes: the 1-norm.
        abs_sum: AbsSum;
        /// The Euclidean length. It is right even where the elements' squares overflow or vanish.
        norm: Norm;
    }

    /// The sum of the products of the elements of two tensors of one shape.
    pub fn dot<'r, 'x, 'y, T: Element>(
        &self,
        result: impl Into<TensorViewExpandMut<'r, T::Acc>>,
        x: impl Into<TensorViewExpand<'x, T>>,
        y: impl Into<TensorViewExpand<'y, T>>,
    ) -> Result<()> {
        self.reduce(
            Operation::Dot,
            result.into().raw(),
            [x.into().raw(), y.into().raw()],
        )
    }

    fn reduce(
        &self,
        operation: Operation,
        result: RawView<'_>,
        views: [RawView<'_>; 2],
    ) -> Result<()> {
        Error::check_shape(views[0].shape(), views[1].shape())?;
        let mut work = self.work();
        let target = scalar_address(result, &mut work)?;
        let pairs = Pair::cover(&mut work, views)?;

        let wanted = GROUPS_PER_UNIT * self.info().compute_units();
        let groups = |pair: &Pair| pair.groups().min(wanted.div_ceil(pair.batch));
        let quads: usize = pairs.iter().map(|pair| pair.batch * groups(pair)).sum();
        let quad_size = 4 * result.dtype.size();
        let partial_sums = work.scratch(quads, quad_size)?;
        let mut next = partial_sums;
        for pair in &pairs {
            launch(&mut work, operation, pair, groups(pair), next)?;
            next = next.offset((pair.batch * groups(pair)) as isize, quad_size);
        }

        work.barrier();
        let all = Pair {
            operands: [Operand::rows(partial_sums, result.dtype, [0, 0]); 2],
            batch: 1,
            size: [1, Error::check_count("number of partial sums", 4 * quads)?],
        };
        let finish = if operation == Operation::Norm {
            Operation::FinishNorm
        } else {
            Operation::FinishSum
        };
        launch(&mut work, finish, &all, 1, target)?;
        work.queue()
    }
}

/// Sums each matrix of `pair` with `groups` workgroups.
fn launch(
    work: &mut Work<'_>,
    operation: Operation,
    pair: &Pair,
    groups: usize,
    target: Address,
) -> Result<()> {
    let arguments = Arguments::new()
        .counts([groups])
        .addresses([pair.operands[0].address, pair.operands[1].address, target])
        .strides(pair.strides())
        .counts(pair.size);
    let kernel = pair.kernel(&shader::TENSOR_REDUCE, operation as usize)?;
    work.launch_beside(&kernel, pair.batch * groups, arguments)
}
