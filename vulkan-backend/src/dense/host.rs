//! Products of host tensors, which may be larger than the device's memory.

use tilewise_core::{
    Channels, Element, Epilogue, EpilogueBase, Layout, Tensor, TensorView, TensorViewMut,
};

use super::problem::align;
use super::{GemmOptions, GemmPlan};
use crate::{Device, DeviceTensor, Error, Result};

/// A product that does not fit is cut no finer than this along any axis.
const SMALLEST_CUT: usize = 32;

impl Device {
    /// As [`gemm`](Self::gemm), for tensors in the host's memory. It waits for the result.
    ///
    /// A product that does not fit the device is halved, along a batch axis or its longest other
    /// one, until the parts do. The plan is that of the last part.
    ///
    /// # Errors
    /// As for [`gemm`](Self::gemm). If `beta` is zero, some parts of C may have been written; otherwise
    /// C is unchanged. Either way the product can be made again, here or on the CPU.
    pub fn gemm_host<'c, 'a, 'b, T: Element, O: Element<Acc = T::Acc>>(
        &self,
        c: impl Into<TensorViewMut<'c, O>>,
        a: impl Into<TensorView<'a, T>>,
        b: impl Into<TensorView<'b, T>>,
        epilogue: &Epilogue<'_, T::Acc>,
        options: GemmOptions,
    ) -> Result<GemmPlan> {
        let (c, a, b) = (c.into(), a.into(), b.into());
        self.recordings().forbid("a product of host tensors")?;
        let shape = align([*c.layout(), *a.layout(), *b.layout()])?[0].shape();
        epilogue.check(shape[shape.rank() - 2], shape[shape.rank() - 1])?;

        let uniform;
        let bias = match epilogue.bias() {
            None => None,
            Some(Channels::Uniform(value)) => {
                uniform = [value];
                Some(TensorView::new(&uniform[..], [1, 1]).finish()?)
            }
            Some(Channels::PerRow(values)) => {
                Some(TensorView::new(values, [values.len(), 1]).finish()?)
            }
            Some(Channels::PerColumn(values)) => {
                Some(TensorView::new(values, [1, values.len()]).finish()?)
            }
            Some(other) => return Err(Error::unknown_to_shaders(other)),
        };
        // Every operand gets the output's rank, with size 1 where it is broadcast.
        let ranked = |own: &[usize]| [&vec![1; shape.rank() - own.len()], own].concat();
        let product = HostProduct {
            device: self,
            a: a.reshaped(ranked(&a.shape()))?,
            b: if b.shape().rank() == 1 {
                b.reshaped(ranked(&[b.shape()[0], 1]))?
            } else {
                b.reshaped(ranked(&b.shape()))?
            },
            epilogue: epilogue.replacing_bias(
                bias.map(|bias| bias.reshaped(ranked(&bias.shape())))
                    .transpose()?,
            ),
            options,
        };
        let mut c = c.reshaped(shape)?;
        match product.run_whole(c.view_mut()) {
            Err(no_room @ Error::OutOfMemory { .. }) if epilogue.beta() == T::Acc::ZERO => {
                product.halve(c, no_room)
            }
            // The parts work on a copy, so that C keeps its old values if one of them fails.
            Err(no_room @ Error::OutOfMemory { .. }) => {
                let mut copy = Tensor::<O>::from_view(c.view())?;
                let plan = product.halve(copy.view_mut(), no_room)?;
                c.copy_from(copy.view())?;
                Ok(plan)
            }
            outcome => outcome,
        }
    }
}

#[derive(Clone, Copy)]
struct HostProduct<'a, T: Element> {
    device: &'a Device,
    a: TensorView<'a, T>,
    b: TensorView<'a, T>,
    epilogue: EpilogueBase<'a, T::Acc, TensorView<'a, T::Acc>>,
    options: GemmOptions,
}

/// The halves of a view along an axis. One that is broadcast there serves for both.
fn halves<T: Element>(view: TensorView<'_, T>, axis: usize) -> Result<[TensorView<'_, T>; 2]> {
    match view.shape()[axis] {
        1 => Ok([view; 2]),
        size => Ok(view.split_at(axis, size / 2)?.into()),
    }
}

impl<T: Element> HostProduct<'_, T> {
    fn run<O: Element<Acc = T::Acc>>(self, mut c: TensorViewMut<'_, O>) -> Result<GemmPlan> {
        match self.run_whole(c.view_mut()) {
            Err(no_room @ Error::OutOfMemory { .. }) => self.halve(c, no_room),
            outcome => outcome,
        }
    }

    /// Runs the product in two halves, or gives `no_room` back if it is too small to cut.
    fn halve<O: Element<Acc = T::Acc>>(
        self,
        c: TensorViewMut<'_, O>,
        no_room: Error,
    ) -> Result<GemmPlan> {
        let (shape, rows) = (c.shape(), c.shape().rank() - 2);
        let (m, n, k) = (shape[rows], shape[rows + 1], self.b.shape()[rows]);
        match shape[..rows].iter().position(|&size| size > 1) {
            Some(axis) => self.halve_output(c, axis),
            None if m.max(n).max(k) <= SMALLEST_CUT => Err(no_room),
            None if k > m.max(n) => self.halve_depth(c),
            None => self.halve_output(c, if m >= n { rows } else { rows + 1 }),
        }
    }

    fn run_whole<O: Element<Acc = T::Acc>>(self, c: TensorViewMut<'_, O>) -> Result<GemmPlan> {
        // All three operands are allocated first, so that a lack of memory is found before any
        // copy.
        let device = self.device;
        let mut output = device.allocate::<O>(c.shape())?;
        let (a, b) = (
            Stored::allocate(device, self.a)?,
            Stored::allocate(device, self.b)?,
        );
        let (a, b) = (a.fill()?, b.fill()?);
        if self.epilogue.beta() != T::Acc::ZERO {
            output.write(c.view())?;
        }
        let bias = self
            .epilogue
            .bias()
            .map(|bias| device.upload(bias))
            .transpose()?;
        let epilogue = self
            .epilogue
            .replacing_bias(bias.as_ref().map(DeviceTensor::view));
        let plan = device.gemm(&mut output, a.view(), b.view(), &epilogue, self.options)?;
        output.view().read_into(c).map(|()| plan)
    }

    fn halve_output<O: Element<Acc = T::Acc>>(
        self,
        c: TensorViewMut<'_, O>,
        axis: usize,
    ) -> Result<GemmPlan> {
        let (rank, half) = (c.shape().rank(), c.shape()[axis] / 2);
        let a = if axis == rank - 1 {
            [self.a; 2]
        } else {
            halves(self.a, axis)?
        };
        let b = if axis == rank - 2 {
            [self.b; 2]
        } else {
            halves(self.b, axis)?
        };
        let bias = self
            .epilogue
            .bias()
            .map(|bias| halves(bias, axis))
            .transpose()?;
        let part = |nth: usize| {
            let mut epilogue = self.epilogue.replacing_bias(bias.map(|bias| bias[nth]));
            if let Some(steps) = epilogue.requantization() {
                let own = |scales| <[_; 2]>::from(<[_]>::split_at(scales, half))[nth];
                epilogue = epilogue.with_requantization(steps.with_scales(match steps.scales() {
                    Channels::PerRow(scales) if axis == rank - 2 => Channels::PerRow(own(scales)),
                    Channels::PerColumn(scales) if axis == rank - 1 => {
                        Channels::PerColumn(own(scales))
                    }
                    whole => whole,
                }));
            }
            Self {
                a: a[nth],
                b: b[nth],
                epilogue,
                ..self
            }
        };
        let (front, back) = c.split_at(axis, half)?;
        part(0).run(front)?;
        part(1).run(back)
    }

    /// Runs the product in two halves of k. The first half's sums are kept on the host in the
    /// accumulator type, so they are not rounded.
    fn halve_depth<O: Element<Acc = T::Acc>>(
        self,
        mut c: TensorViewMut<'_, O>,
    ) -> Result<GemmPlan> {
        let rank = c.shape().rank();
        let (a, b) = (halves(self.a, rank - 1)?, halves(self.b, rank - 2)?);
        let mut sums = Tensor::<T::Acc>::from_view(c.view())?;
        let steps = self.epilogue.replacing_bias(None::<Channels<'_, T::Acc>>);
        let [left, right] = steps.zero_points().map(Element::cast);
        Self {
            a: a[0],
            b: b[0],
            epilogue: EpilogueBase::linear(steps.alpha(), steps.beta())
                .with_zero_points(left, right),
            ..self
        }
        .run(sums.view_mut())?;
        let plan = Self {
            a: a[1],
            b: b[1],
            epilogue: self.epilogue.with_beta(T::Acc::ONE),
            ..self
        }
        .run(sums.view_mut())?;
        c.copy_from(sums.view())?;
        Ok(plan)
    }
}

/// A factor's copy on the device. A column-major factor stays column-major, which spares the host a
/// transpose.
struct Stored<'a, T: Element> {
    source: TensorView<'a, T>,
    tensor: DeviceTensor<T>,
    transposed: bool,
}

impl<'a, T: Element> Stored<'a, T> {
    fn allocate(device: &Device, view: TensorView<'a, T>) -> Result<Self> {
        let last_stride = |layout: Layout| layout.strides()[layout.rank() - 1].unsigned_abs();
        let transposed =
            last_stride(view.layout().transposed()) == 1 && last_stride(*view.layout()) > 1;
        let source = if transposed { view.transposed() } else { view };
        Ok(Self {
            tensor: device.allocate(source.shape())?,
            source,
            transposed,
        })
    }

    fn fill(mut self) -> Result<Self> {
        self.tensor.write(self.source).map(|()| self)
    }

    fn view(&self) -> crate::TensorViewExpand<'_, T> {
        if self.transposed {
            self.tensor.view().transposed()
        } else {
            self.tensor.view()
        }
    }
}
