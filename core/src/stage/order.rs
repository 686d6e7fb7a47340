//! The sequence in which a contiguous stage stores its tiles.

/// Numbers the tiles of a grid of R rows and C columns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TileOrder {
    /// `r · C + c`.
    #[default]
    RowMajor,
    /// `c · R + r`.
    ColumnMajor,
    /// Each plane's `g = R / planes` rows of tiles lie together, in column-major order:
    /// `(r div g) · g · C + c · g + (r mod g)`.
    Ordered,
}

impl TileOrder {
    /// All three orders are column-major within bands of this many rows.
    #[inline]
    const fn band(self, rows: usize, planes: usize) -> usize {
        match self {
            Self::RowMajor => 1,
            Self::ColumnMajor => rows,
            Self::Ordered => rows / planes,
        }
    }

    #[inline]
    pub(super) const fn nth(
        self,
        [row, column]: [usize; 2],
        [rows, columns]: [usize; 2],
        planes: usize,
    ) -> usize {
        match self {
            // The general form, without its divisions.
            Self::RowMajor => row * columns + column,
            Self::ColumnMajor => column * rows + row,
            Self::Ordered => {
                let band = self.band(rows, planes);
                (row / band * columns + column) * band + row % band
            }
        }
    }

    pub(super) const fn position(
        self,
        nth: usize,
        [rows, columns]: [usize; 2],
        planes: usize,
    ) -> [usize; 2] {
        let band = self.band(rows, planes);
        [
            nth / (band * columns) * band + nth % band,
            nth / band % columns,
        ]
    }
}
