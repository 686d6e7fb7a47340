//! The symbolic pass, and the numeric one that it prepares.
//!
//! 1. Bound each row's products, and bin the rows by that.
//! 2. Count each row's columns, and scan the counts into offsets.
//! 3. List the columns in order, and bin the rows again by their number.
//! 4. For each set of values, accumulate.

use std::sync::Arc;

use tilewise_core::{DType, Layout};

use super::Kernel;
use super::bins::{BINS, Operands, Order, Tasks};
use super::scan::scan;
use crate::runtime::Work;
use crate::shader::Address;
use crate::sparse::pattern::Pattern;
use crate::tensor::RawView;
use crate::{Device, DeviceBuffer, DeviceClass, Error, Result};

pub(super) enum Product {
    Direct {
        /// A, B and C.
        patterns: [Arc<Pattern>; 3],
        tasks: Tasks,
        /// How many rows were in each bin of the symbolic pass.
        symbolic_rows: [usize; BINS],
    },
    /// A team walks a row of A entry by entry, so very long rows are cut into rows of their own:
    /// `A = S·A'`, where S is all ones and adds the pieces up, and `C = S·(A'·B)`.
    Cut { pieces: Box<Self>, sum: Box<Self> },
}

/// The longest row of A that is taken whole. lavapipe also ends any invocation's loops after 65,535
/// turns in all.
fn longest_row(device: &Device) -> u32 {
    if device.info().class() == DeviceClass::Software {
        1024
    } else {
        16_384
    }
}

/// Refuses a row that lavapipe might leave unfinished: it ends a loop without a word, at about
/// twice this many products.
fn check_heaviest_row(a: &Pattern, b: &Pattern) -> Result<()> {
    const LIMIT: u64 = 1 << 22;

    // A row uses each entry of B once at most.
    if a.device().info().class() != DeviceClass::Software || b.nnz() as u64 <= LIMIT {
        return Ok(());
    }
    let (inner, b_offsets) = (a.indices.to_vec()?, b.host_offsets()?);
    let b_len = |&row: &u32| u64::from(b_offsets[row as usize + 1] - b_offsets[row as usize]);
    let rows = a.host_offsets()?.windows(2);
    let products = rows.map(|span| {
        inner[span[0] as usize..span[1] as usize]
            .iter()
            .map(b_len)
            .sum()
    });
    match products.max() {
        Some(value) if value > LIMIT => Err(Error::TooLarge {
            what: "number of products in one row, on a software driver,",
            value,
            limit: LIMIT,
        }),
        _ => Ok(()),
    }
}

impl Product {
    pub(super) fn new(a: &Arc<Pattern>, b: &Arc<Pattern>, kernel: Kernel) -> Result<Self> {
        let (device, (rows, columns)) = (a.device(), (a.shape.0, b.shape.1));
        let mean_row = b.nnz() / b.shape.0.max(1);
        let (bins, offsets) = (
            DeviceBuffer::<u32>::new(device, rows)?,
            DeviceBuffer::<u32>::new(device, rows + 1)?,
        );
        // The bins' tallies, and one word more: A's longest row, and later C's number of entries.
        let tallies = DeviceBuffer::<u32>::new(device, BINS + 1)?;
        let operands = |work: &mut Work<'_>, indices: Address| {
            let ([a_offsets, a_indices], [b_offsets, b_indices], null) =
                (a.addresses(work)?, b.addresses(work)?, Address(0));
            let c = [work.address(offsets.block())?, indices, null];
            let matrices = [
                [a_offsets, a_indices, null],
                [b_offsets, b_indices, null],
                c,
            ];
            Ok::<_, Error>(Operands {
                dtype: DType::F32,
                matrices,
                factors: [0.0; 2],
                rows,
                bins: work.address(bins.block())?,
            })
        };

        let mut work = device.work();
        let (counting, zeroed) = (
            operands(&mut work, Address(0))?,
            work.zero(tallies.block())?,
        );
        Order::Products(kernel).sort(&mut work, &counting, zeroed, None)?;
        work.zero(offsets.block())?;
        work.queue()?;
        let by_products = tallies.to_vec()?;
        if by_products[BINS] > longest_row(device) {
            return Self::cut(a, b, kernel);
        }
        check_heaviest_row(a, b)?;

        let mut work = device.work();
        let (counting, zeroed) = (
            operands(&mut work, Address(0))?,
            work.zero(tallies.block())?,
        );
        let symbolic = Tasks::list(&mut work, &counting, Order::Products(kernel), &by_products)?;
        symbolic.find_columns(&mut work, &counting, false, columns, mean_row)?;
        scan(&mut work, offsets.block().address(), rows + 1)?;
        Order::Entries.sort(&mut work, &counting, zeroed, None)?;
        work.copy(word(&tallies, BINS)?, word(&offsets, rows)?)?;
        work.queue()?;
        let by_entries = tallies.to_vec()?;

        let nnz = Error::check_count("number of entries in the result", by_entries[BINS] as usize)?;
        let (indices, mut work) = (DeviceBuffer::new(device, nnz)?, device.work());
        let target = work.address(indices.block())?;
        let listing = operands(&mut work, target)?;
        symbolic.find_columns(&mut work, &listing, true, columns, mean_row)?;
        let tasks = Tasks::list(&mut work, &listing, Order::Entries, &by_entries)?;
        work.queue()?;
        let c = Pattern::new((rows, columns), offsets, indices.into());
        Ok(Self::Direct {
            patterns: [a.clone(), b.clone(), c.into()],
            tasks,
            symbolic_rows: symbolic.counts,
        })
    }

    fn cut(a: &Pattern, b: &Arc<Pattern>, kernel: Kernel) -> Result<Self> {
        let (device, piece) = (a.device(), longest_row(a.device()).min(2048) as usize);
        let (mut cuts, mut groups) = (Vec::new(), vec![0]);
        for span in a.host_offsets()?.windows(2) {
            cuts.extend((span[0]..span[1]).step_by(piece));
            groups.push(cuts.len() as u32);
        }
        let count = cuts.len();
        cuts.push(a.nnz() as u32);

        let pieces = Pattern::new(
            (count, a.shape.1),
            DeviceBuffer::from_slice(device, &cuts)?,
            a.indices.clone(),
        );
        let ones = Pattern::upload(
            device,
            (a.shape.0, count),
            groups,
            &Vec::from_iter(0..count as u32),
        )?;
        let pieces = Self::new(&pieces.into(), b, kernel)?;
        let sum = Self::new(&ones.into(), pieces.pattern(), kernel)?;
        Ok(Self::Cut {
            pieces: pieces.into(),
            sum: sum.into(),
        })
    }

    pub(super) fn pattern(&self) -> &Arc<Pattern> {
        match self {
            Self::Direct { patterns, .. } => &patterns[2],
            Self::Cut { sum, .. } => sum.pattern(),
        }
    }

    /// The rows whose columns were found by merging, in hash tables, and in bitmaps.
    pub(super) fn rows_by_method(&self) -> [usize; 3] {
        match self {
            Self::Direct {
                symbolic_rows: [few, several, many, hashed @ .., windowed],
                ..
            } => [few + several + many, hashed.iter().sum(), *windowed],
            Self::Cut { pieces, .. } => pieces.rows_by_method(),
        }
    }

    /// Adds the numeric pass, given where the values of A, B and C are, and alpha and beta.
    pub(super) fn accumulate(
        &self,
        work: &mut Work<'_>,
        dtype: DType,
        [a, b, c]: [Address; 3],
        factors: [f64; 2],
    ) -> Result<()> {
        match self {
            Self::Direct {
                patterns, tasks, ..
            } => {
                let mut matrices = [[a; 3], [b; 3], [c; 3]];
                for (matrix, pattern) in matrices.iter_mut().zip(patterns) {
                    [matrix[0], matrix[1]] = pattern.addresses(work)?;
                }
                tasks.accumulate(
                    work,
                    &Operands {
                        dtype,
                        matrices,
                        factors,
                        rows: patterns[0].shape.0,
                        bins: Address(0),
                    },
                )
            }
            Self::Cut { pieces, sum } => {
                let (count, nnz) = (pieces.pattern().shape.0, pieces.pattern().nnz());
                let (ones, partial) = (
                    work.filled_scratch(count, dtype, 1.0)?,
                    work.scratch(nnz, dtype.size())?,
                );
                pieces.accumulate(work, dtype, [a, b, partial], [1.0, 0.0])?;
                sum.accumulate(work, dtype, [ones, partial, c], factors)
            }
        }
    }
}

/// One word of an array, to be copied.
fn word(words: &DeviceBuffer<u32>, index: usize) -> Result<RawView<'_>> {
    Ok(RawView::new(
        words.block(),
        Layout::strided([1], [1], index)?,
        DType::I32,
    ))
}
