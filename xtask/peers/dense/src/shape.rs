//! The size and layouts of a timed product.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Error, Result};

/// It is written `SIDE` or `MxNxK`, then perhaps `:tn`, `:nt` or `:tt` for column-major operands, or
/// `:COUNT` for a batch. C is row-major.
#[derive(Clone, Copy)]
pub struct Shape {
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub batch: usize,
    /// Whether A is column-major, and whether B is.
    pub transposed: [bool; 2],
}

const LAYOUTS: [(&str, [bool; 2]); 3] = [
    ("tn", [true, false]),
    ("nt", [false, true]),
    ("tt", [true, true]),
];

impl Shape {
    /// The row and column strides of A and of B.
    pub fn strides(self) -> [[usize; 2]; 2] {
        let Self { m, n, k, .. } = self;
        [
            if self.transposed[0] { [1, m] } else { [k, 1] },
            if self.transposed[1] { [1, k] } else { [n, 1] },
        ]
    }

    /// The elements in all of C, of A and of B.
    pub fn lengths(self) -> [usize; 3] {
        let Self { m, n, k, batch, .. } = self;
        [m * n, m * k, k * n].map(|length| batch * length)
    }

    pub fn multiply_adds(self) -> usize {
        self.lengths()[0] * self.k
    }
}

impl FromStr for Shape {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let (sides, rest) = name.split_once(':').unwrap_or((name, "1"));
        let sides: Vec<usize> = sides.split('x').map(str::parse).collect::<Result<_, _>>()?;
        let [m, n, k] = match sides[..] {
            [side] => [side; 3],
            _ => sides.try_into().ok().context("give one side or three")?,
        };
        let (batch, transposed) = match LAYOUTS.iter().find(|layout| layout.0 == rest) {
            Some(&(_, transposed)) => (1, transposed),
            None => (rest.parse()?, [false; 2]),
        };
        Ok(Self {
            m,
            n,
            k,
            batch,
            transposed,
        })
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}x{}", self.m, self.n, self.k)?;
        match LAYOUTS.iter().find(|layout| layout.1 == self.transposed) {
            Some((name, _)) => write!(f, ":{name}"),
            None if self.batch > 1 => write!(f, ":{}", self.batch),
            None => Ok(()),
        }
    }
}
