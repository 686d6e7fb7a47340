//! The one description of a product, which every mode and backend is given.

mod boxing;
mod options;
mod precision;
mod prepared;
mod semiring;

use alloc::format;

use tilewise_core::{DType, Mnk, ProductShape};

pub use self::options::{Algorithm, MatmulOptions, ProductEpilogue};
pub use self::precision::Precision;
pub use self::prepared::{Outline, Prepared};
pub use self::semiring::{SemiringArguments, SemiringProduct};
use super::{ArrayView, DispatchError, Number, Operand};

type Result<T> = core::result::Result<T, DispatchError>;

/// Two factors and the options of their product, known to fit one another in shape and type.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Product<'a> {
    /// The left factor.
    pub a: &'a dyn Operand,
    /// The right factor.
    pub b: &'a dyn Operand,
    /// Their element type, which is `f32` if one is `f32` and the other `f16` or `bf16`.
    pub dtype: DType,
    /// Their sizes.
    pub shape: ProductShape,
    /// What becomes of the sums, and how they are computed.
    pub options: MatmulOptions<'a>,
}

/// Which factor of a product an operand is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The A of `A·B`.
    Left,
    /// The B of `A·B`.
    Right,
}

impl Side {
    /// Both sides.
    pub const ALL: &[Self] = &[Self::Left, Self::Right];

    /// The name in lower case.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Left => "left",
            Self::Right => "right",
        }
    }

    /// The opposite side.
    #[must_use]
    pub const fn other(self) -> Self {
        match self {
            Self::Left => Self::Right,
            Self::Right => Self::Left,
        }
    }

    /// A sparse factor on this side, as the left factor of the product that runs: A stays as it is,
    /// and B becomes the Bᵀ of `Cᵀ = Bᵀ·Aᵀ`.
    pub fn on_the_left(self, x: &dyn Operand) -> ArrayView<'_> {
        match self {
            Self::Left => x.view(),
            Self::Right => x.view().transposed(),
        }
    }

    /// A and B, given the factor on this side and the other.
    pub fn arrange<T>(self, own: T, other: T) -> [T; 2] {
        match self {
            Self::Left => [own, other],
            Self::Right => [other, own],
        }
    }
}

/// What a product adds to its sums, by the axis along which it varies.
#[derive(Clone, Copy, Debug)]
pub enum Bias<'a> {
    /// One element for each row.
    PerRow(&'a dyn Operand),
    /// One element for each column.
    PerColumn(&'a dyn Operand),
}

/// The type of a product whose factors differ in theirs.
#[cold]
fn mixed_type(a: &dyn Operand, b: &dyn Operand) -> Result<DType> {
    let is_dense = !a.is_sparse() && !b.is_sparse();
    match (a.dtype(), b.dtype()) {
        (DType::F32, DType::F16 | DType::BF16) | (DType::F16 | DType::BF16, DType::F32)
            if is_dense =>
        {
            Ok(DType::F32)
        }
        (a, b) => Err(DispatchError::MixedTypes { a, b }),
    }
}

impl<'a> Product<'a> {
    /// Describes `a·b` with these options.
    ///
    /// # Errors
    /// Says which shapes, types or options do not fit.
    pub fn new(a: &'a dyn Operand, b: &'a dyn Operand, options: MatmulOptions<'a>) -> Result<Self> {
        Self::with(a, b, options, Ok)
    }

    /// Calls `then` with what [`new`](Self::new) returns. Moving a product through a `Result` takes
    /// as long as a tiny multiplication, and this does not.
    #[doc(hidden)]
    #[inline(always)]
    pub fn with<R, E: From<DispatchError>>(
        a: &'a dyn Operand,
        b: &'a dyn Operand,
        options: MatmulOptions<'a>,
        then: impl FnOnce(Self) -> core::result::Result<R, E>,
    ) -> core::result::Result<R, E> {
        let shape = ProductShape::of(a.shape(), b.shape()).map_err(DispatchError::from)?;
        let dtype = match a.dtype() {
            dtype if dtype == b.dtype() => dtype,
            _ => mixed_type(a, b)?,
        };
        let product = || Self {
            a,
            b,
            dtype,
            shape,
            options,
        };
        if !options.epilogue.is_linear() || options.output.is_some() || !options.is_ordinary() {
            product().check_options()?;
        }
        then(product())
    }

    fn check_options(&self) -> Result<()> {
        let (epilogue, sums) = (&self.options.epilogue, self.dtype.accumulator());
        if !self.options.is_ordinary() {
            let expected = "plus-times and no mask, in a plan or in an ordinary product's operator";
            return Err(DispatchError::wrong_operand(
                expected,
                "a semiring or a mask",
            ));
        }
        if self.has_sparse_result() {
            let expected =
                "a dense operand beside a bias, an activation, a quantisation or a narrow output";
            return Err(DispatchError::wrong_operand(expected, "two sparse ones"));
        }
        epilogue.check_sums(sums)?;
        if let Some(output) = self
            .options
            .output
            .filter(|output| output.accumulator() != sums)
        {
            let expected = format_args!("an output type that is summed in {sums}");
            return Err(DispatchError::wrong_operand(expected, output));
        }
        let Some(bias) = epilogue.bias() else {
            return Ok(());
        };
        let Mnk { m, n, .. } = self.shape.size;
        let expected = match self.bias() {
            None if self.shape.right_is_vector => format!("a dense bias of shape {m}"),
            None => format!("a dense bias of shape {n} or {m}×1"),
            Some(_) if bias.dtype() == sums => return Ok(()),
            Some(_) => format!(
                "a bias of {sums}, in which {} products are summed",
                self.dtype
            ),
        };
        Err(DispatchError::wrong_operand(
            expected,
            format_args!("{bias:?}"),
        ))
    }

    /// The factor on one side.
    #[inline]
    pub fn factor(&self, side: Side) -> &'a dyn Operand {
        match side {
            Side::Left => self.a,
            Side::Right => self.b,
        }
    }

    /// The side of the sparse factor; the left if both are sparse.
    #[inline]
    pub fn sparse_side(&self) -> Option<Side> {
        let mut sides = Side::ALL.iter().copied();
        sides.find(|&side| self.factor(side).is_sparse())
    }

    /// In a product of `f32`, the side of a factor that is narrower: a quantised one if there is one,
    /// and otherwise one of `f16` or `bf16`.
    pub fn weights_side(&self) -> Option<Side> {
        let side_that = |is: &dyn Fn(&dyn Operand) -> bool| {
            [Side::Right, Side::Left]
                .into_iter()
                .find(|&side| is(self.factor(side)))
        };
        side_that(&|x| x.weight_format().is_some())
            .or_else(|| side_that(&|x| x.dtype() != self.dtype))
    }

    /// Whether both factors are sparse, which makes the result sparse too.
    #[inline]
    pub fn has_sparse_result(&self) -> bool {
        self.a.is_sparse() && self.b.is_sparse()
    }

    /// The columns of the dense factor when the one on `side` is sparse, and a sparse B runs as
    /// `Cᵀ = Bᵀ·Aᵀ`.
    pub fn dense_columns(&self, side: Side) -> usize {
        match side {
            Side::Left => self.shape.size.n,
            Side::Right => self.shape.size.m,
        }
    }

    /// The bias, which lines up with the last axes of the result as if it were broadcast.
    #[inline]
    pub fn bias(&self) -> Option<Bias<'a>> {
        let bias = self
            .options
            .epilogue
            .bias()
            .filter(|bias| !bias.is_sparse())?;
        let Mnk { m, n, .. } = self.shape.size;
        match (&*bias.shape(), self.shape.right_is_vector) {
            (&[len], true) | (&[len, 1], false) if len == m => Some(Bias::PerRow(bias)),
            (&[len] | &[1, len], false) if len == n => Some(Bias::PerColumn(bias)),
            _ => None,
        }
    }

    /// Whether the output's old values count, as they do unless beta is zero.
    #[inline]
    pub fn reads_output(&self) -> bool {
        self.options.epilogue.beta() != Number::ZERO
    }

    /// The element type of a new result: the one asked for, or `i8` after a requantisation, or
    /// that of the sums.
    pub fn output_dtype(&self) -> DType {
        let requantized = self.options.epilogue.requantization().map(|_| DType::I8);
        let asked = self.options.output.or(requantized);
        asked.unwrap_or(self.dtype.accumulator())
    }

    /// How many multiplications it takes, if sparse entries are spread evenly.
    pub fn multiplications(&self) -> f64 {
        let Mnk { m, n, k } = self.shape.size;
        let density = |x: &dyn Operand| match *x.shape() {
            [rows, columns] if x.is_sparse() => {
                x.stored() as f64 / (rows as f64 * columns as f64).max(1.0)
            }
            _ => 1.0,
        };
        let dense: f64 = [self.shape.count(), m, n, k]
            .map(|size| size as f64)
            .iter()
            .product();
        dense * density(self.a) * density(self.b)
    }

    /// Checks that `c` can hold a dense result: it must have the result's shape, and the same
    /// accumulator type as the factors.
    ///
    /// # Errors
    /// Says what is expected.
    #[inline]
    pub fn check_output(&self, c: &dyn Operand) -> Result<()> {
        let fits = self.shape.has_result(&c.shape())
            && c.dtype().accumulator() == self.dtype.accumulator()
            && !c.is_sparse();
        match fits && !self.has_sparse_result() {
            true => Ok(()),
            false => Err(self.wrong_output(c)),
        }
    }

    #[cold]
    fn wrong_output(&self, c: &dyn Operand) -> DispatchError {
        if self.has_sparse_result() {
            let expected = "a dense operand beside a dense output";
            return DispatchError::wrong_operand(expected, "two sparse ones");
        }
        let (dtype, shape) = (self.output_dtype(), self.shape.result());
        DispatchError::wrong_operand(
            format_args!("a dense {dtype} output of shape {shape}"),
            format_args!("{c:?}"),
        )
    }

    /// Checks that the product can be sampled at the entries of `mask`.
    ///
    /// # Errors
    /// Unless the factors are dense matrices, the mask is sparse and has the result's shape, and
    /// the options leave the sums as they are.
    pub fn check_mask(&self, mask: &dyn Operand) -> Result<()> {
        let (shape, epilogue) = (self.shape.result(), &self.options.epilogue);
        if !mask.is_sparse() || mask.shape() != shape {
            let expected = format_args!("a sparse mask of shape {shape}");
            return Err(DispatchError::wrong_operand(
                expected,
                format_args!("{mask:?}"),
            ));
        }
        if let Some(side) = self.sparse_side().or_else(|| self.weights_side()) {
            let found = format_args!("{:?}", self.factor(side));
            return Err(DispatchError::wrong_operand(
                "dense factors of one type to sample",
                found,
            ));
        }
        if !epilogue.is_linear() || epilogue.alpha() != Number::ONE || self.options.output.is_some()
        {
            let expected = "a sampled product with nothing applied to its sums";
            return Err(DispatchError::wrong_operand(expected, "an epilogue"));
        }
        Ok(())
    }
}
