//! The matrices of a timed product, and the check of its result.

use anyhow::Result;
use tilewise::Element;
use tilewise::base::{AlignedVec, c64};

use crate::shape::Shape;

/// The weights of a thin product are taken in turn from copies that add up to this many bytes, so
/// that no cache holds them.
const ROTATED_BYTES: usize = 256 << 20;

/// The random values repeat with this period, a prime, since drawing them all would take longer than
/// the products.
const PERIOD: usize = 65_521;

fn copies<T>(shape: &Shape) -> usize {
    let weights = shape.lengths()[2];
    let is_thin = shape.m <= 32 && shape.batch == 1 && weights >= 1 << 22;
    if is_thin {
        (ROTATED_BYTES / size_of::<T>() / weights).max(1)
    } else {
        1
    }
}

/// Room for the largest of some products, with random operands. Each part starts on a cache line.
pub struct Values<T: Element> {
    a: AlignedVec<T>,
    b: AlignedVec<T>,
    c: AlignedVec<T::Acc>,
}

impl<T: Element> Values<T> {
    /// Integers take all the values of an `i8`, and floats lie within ±½.
    pub fn random(shapes: &[Shape]) -> Result<Self> {
        let mut random = fastrand::Rng::with_seed(1);
        let scale = if T::DTYPE.is_integer() { 256.0 } else { 1.0 };
        let most = |length: &dyn Fn(&Shape) -> usize| shapes.iter().map(length).max().unwrap_or(0);
        let mut filled = |length| -> Result<_> {
            let mut part = || scale * (random.f64() - 0.5);
            let period = Vec::from_iter((0..PERIOD).map(|_| T::from_c64(c64::new(part(), part()))));
            let mut values = AlignedVec::zeroed(length)?;
            for chunk in values.chunks_mut(PERIOD) {
                chunk.copy_from_slice(&period[..chunk.len()]);
            }
            Ok(values)
        };
        Ok(Self {
            a: filled(most(&|shape| shape.lengths()[1]))?,
            b: filled(most(&|shape| shape.lengths()[2] * copies::<T>(shape)))?,
            c: AlignedVec::zeroed(most(&|shape| shape.lengths()[0]))?,
        })
    }

    pub fn operands(&mut self, shape: Shape) -> Operands<'_, T> {
        let [c, a, b] = shape.lengths();
        Operands {
            shape,
            a: &self.a[..a],
            b: self.b.chunks(b).take(copies::<T>(&shape)).collect(),
            c: &mut self.c[..c],
        }
    }

    /// The operands, with a value in C that no product gives.
    pub fn poisoned(&mut self, shape: Shape) -> Operands<'_, T> {
        let operands = self.operands(shape);
        operands.c.fill(Element::from_f64(f64::INFINITY));
        operands
    }
}

/// One product's share of the values.
pub struct Operands<'a, T: Element> {
    pub shape: Shape,
    pub a: &'a [T],
    /// The copies of B, which hold different values.
    pub b: Vec<&'a [T]>,
    pub c: &'a mut [T::Acc],
}

impl<T: Element> Operands<'_, T> {
    /// Whether every element was written, and random ones are right. Integers must be exact.
    pub fn is_right(&self, copy: usize) -> bool {
        let (Shape { m, n, k, .. }, [a_strides, b_strides]) = (self.shape, self.shape.strides());
        let is_right = |index: usize| {
            let (nth, row, column) = (index / (m * n), index / n % m, index % n);
            let a = &self.a[nth * m * k + row * a_strides[0]..];
            let b = &self.b[copy][nth * k * n + column * b_strides[1]..];
            let term =
                |step: usize| a[step * a_strides[1]].to_c64() * b[step * b_strides[0]].to_c64();
            let error = (0..k).map(term).sum::<c64>() - self.c[index].to_c64();
            error.magnitude() <= 4.0 * T::Acc::DTYPE.epsilon() * k as f64
        };
        let (unwritten, samples) = (
            Element::from_f64(f64::INFINITY),
            ((1 << 17) / k).clamp(1, 1024),
        );
        !self.c.contains(&unwritten)
            && (0..samples).all(|_| is_right(fastrand::usize(..self.c.len())))
    }
}
