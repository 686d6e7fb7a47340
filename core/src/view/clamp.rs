//! Loads and stores that may fall outside a view.

use super::{Buffer, Shape, TensorViewBase, TensorViewMut};
use crate::{Element, Error, Result};

/// What a load outside a view gives. The examples are indices 4, 5 and 6 of an axis of length 4.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum ClampMode<T> {
    /// This value. The default is zero, which an empty view also gives in every other mode.
    Constant(T),
    /// The nearest element: 3, 3, 3.
    Edge,
    /// The view over again: 0, 1, 2.
    Repeat,
    /// The view reflected about its end elements: 2, 1, 0.
    MirroredRepeat,
}

impl<T: Element> Default for ClampMode<T> {
    fn default() -> Self {
        Self::Constant(T::ZERO)
    }
}

impl<T> ClampMode<T> {
    /// The index that a load at `index` reads along an axis of `len` elements, or `None` if it
    /// gives the constant.
    pub fn resolve(&self, index: isize, len: usize) -> Option<usize> {
        self.resolve_wide(index as i128, len)
    }

    /// Works in `i128`, so that neither a tile's offset plus a coordinate nor the mirror's period
    /// of `2 · (len − 1)` can overflow.
    fn resolve_wide(&self, index: i128, len: usize) -> Option<usize> {
        let last = len.checked_sub(1)? as i128;
        let resolved = match self {
            _ if (0..=last).contains(&index) => index,
            Self::Constant(_) => return None,
            Self::Edge => index.clamp(0, last),
            Self::Repeat => index.rem_euclid(last + 1),
            Self::MirroredRepeat => last - (index.rem_euclid((2 * last).max(1)) - last).abs(),
        };
        Some(resolved as usize)
    }
}

type Position = [i128; Shape::MAX_RANK];

fn position(shape: Shape, coordinates: impl ExactSizeIterator<Item = i128>) -> Result<Position> {
    let (expected, found) = (shape.rank(), coordinates.len());
    if expected != found {
        return Err(Error::RankMismatch { expected, found });
    }
    let mut position = Position::default();
    position
        .iter_mut()
        .zip(coordinates)
        .for_each(|(slot, index)| *slot = index);
    Ok(position)
}

fn resolve<T>(mode: &ClampMode<T>, position: Position, shape: Shape) -> Option<Shape> {
    let mut coordinates = shape;
    for (slot, index) in coordinates.sizes_mut().iter_mut().zip(position) {
        *slot = mode.resolve_wide(index, *slot)?;
    }
    Some(coordinates)
}

impl<B: Buffer> TensorViewBase<B> {
    /// The element at `coordinates`; outside the view, what the clamp mode gives.
    ///
    /// # Errors
    ///
    /// If there is not one coordinate for each axis.
    pub fn load(&self, coordinates: impl AsRef<[isize]>) -> Result<B::Element> {
        Ok(self.load_at(self.position(coordinates.as_ref())?))
    }

    /// A window that starts at `offsets` and may overhang the view on any side.
    ///
    /// # Errors
    ///
    /// If the ranks differ.
    pub fn tile(self, offsets: impl AsRef<[isize]>, shape: impl AsRef<[usize]>) -> Result<Tile<B>> {
        self.layout().expect_rank(shape.as_ref().len())?;
        Ok(Tile {
            start: self.position(offsets.as_ref())?,
            shape: Shape::new(shape)?,
            view: self,
        })
    }

    fn position(&self, coordinates: &[isize]) -> Result<Position> {
        position(self.shape(), coordinates.iter().map(|&index| index as i128))
    }

    fn load_at(&self, position: Position) -> B::Element {
        let mode = self.clamp_mode();
        let element = resolve(&mode, position, self.shape()).and_then(|inside| self.get(inside));
        element.unwrap_or(match mode {
            ClampMode::Constant(constant) => constant,
            _ => Element::ZERO,
        })
    }
}

impl<T: Element> TensorViewMut<'_, T> {
    /// Writes the element at `coordinates`. A store outside the view is dropped, in every mode.
    ///
    /// # Errors
    ///
    /// If there is not one coordinate for each axis.
    pub fn store(&mut self, coordinates: impl AsRef<[isize]>, value: T) -> Result<()> {
        self.store_at(self.position(coordinates.as_ref())?, value);
        Ok(())
    }

    fn store_at(&mut self, position: Position, value: T) {
        let inside = resolve(&ClampMode::Constant(()), position, self.shape());
        if let Some(element) = inside.and_then(|inside| self.get_mut(inside)) {
            *element = value;
        }
    }
}

/// A window on a view that may overhang it; see [`TensorViewBase::tile`].
#[derive(Clone, Copy, Debug)]
pub struct Tile<B: Buffer> {
    view: TensorViewBase<B>,
    start: Position,
    shape: Shape,
}

impl<B: Buffer> Tile<B> {
    /// The size of each of the window's axes.
    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// The element at `coordinates` in the window; where it overhangs, what the clamp mode gives.
    ///
    /// # Errors
    ///
    /// If the coordinates are outside the window itself.
    pub fn load(&self, coordinates: impl AsRef<[usize]>) -> Result<B::Element> {
        Ok(self.view.load_at(self.position(coordinates.as_ref())?))
    }

    fn position(&self, coordinates: &[usize]) -> Result<Position> {
        let mut position = position(self.shape, coordinates.iter().map(|&index| index as i128))?;
        for (axis, (&start, &size)) in coordinates.iter().zip(self.shape.iter()).enumerate() {
            if start >= size {
                return Err(Error::OutOfRange {
                    axis,
                    start,
                    len: 1,
                    size,
                });
            }
            position[axis] += self.start[axis];
        }
        Ok(position)
    }
}

impl<T: Element> Tile<&mut [T]> {
    /// Writes the element at `coordinates` in the window, unless it overhangs there.
    ///
    /// # Errors
    ///
    /// If the coordinates are outside the window itself.
    pub fn store(&mut self, coordinates: impl AsRef<[usize]>, value: T) -> Result<()> {
        self.view
            .store_at(self.position(coordinates.as_ref())?, value);
        Ok(())
    }
}
