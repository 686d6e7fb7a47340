//! Looking up rows of a table by their indices.

use tilewise_core::{DType, Element, Error, Executor, Result, Shape, TensorView, TensorViewMut};

use super::walk::{Operand, Walk};
use super::{BLOCK, map, same_shape};

/// `out[i…, j…] = table[indices[i…], j…]`: replaces each index by that row of the table.
///
/// The indices are `i32` or `i64`, in any shape. A row is all of the table at one coordinate of its
/// first axis, so the shape of `out` is that of `indices` followed by the table's other axes.
///
/// # Errors
///
/// If an index is negative or beyond the table, the indices have another type, the table is a
/// scalar, or `out` has another shape. The output is untouched.
pub fn gather_rows<T: Element, I: Element>(
    out: TensorViewMut<'_, T>,
    table: TensorView<'_, T>,
    indices: TensorView<'_, I>,
    executor: &dyn Executor,
) -> Result<()> {
    if !matches!(I::DTYPE, DType::I32 | DType::I64) {
        return Err(Error::Undefined {
            operation: "indexing",
            dtype: I::DTYPE,
        });
    }
    let shapes = [out.shape(), table.shape(), indices.shape()];
    let operands = [
        Operand::of(&out),
        Operand::of(&table),
        Operand::of(&indices),
    ];
    // SAFETY: they are views of these shapes and of suitable types, and the first is mutable.
    unsafe { gather(shapes, operands, executor) }
}

unsafe fn gather(
    [out_shape, table_shape, shape]: [Shape; 3],
    [out, table, indices]: [Operand; 3],
    executor: &dyn Executor,
) -> Result<()> {
    let (&rows, row_shape) = table_shape
        .split_first()
        .ok_or(Error::NoSuchAxis { axis: 0, rank: 0 })?;
    let mut sizes = [0; 2 * Shape::MAX_RANK];
    for (slot, &size) in sizes.iter_mut().zip(shape.iter().chain(row_shape)) {
        *slot = size;
    }
    same_shape(
        Shape::new(&sizes[..shape.rank() + row_shape.len()])?,
        out_shape,
    )?;
    if shape.contains(&0) {
        return Ok(());
    }

    let size = indices.size;
    // SAFETY: the caller's promise, since it is only given the addresses of indices.
    let read = |index: *mut u8| unsafe {
        match size {
            4 => index.cast::<i32>().read().into(),
            _ => index.cast::<i64>().read(),
        }
    };
    let mut walk = Walk::new(&shape, &[indices, out], BLOCK);
    let mut stray = None;
    for number in 0..walk.blocks() {
        walk.block(number).for_each_piece([1, 1], |one| {
            let index = read(one.planes[0].start);
            if !usize::try_from(index).is_ok_and(|index| index < rows) {
                stray.get_or_insert(index);
            }
        });
    }
    if let Some(index) = stray {
        return Err(Error::NoSuchRow { index, rows });
    }
    if row_shape.contains(&0) {
        return Ok(());
    }

    let row_operands = [out.skipping(shape.rank()), table.skipping(1)];
    let row = Walk::new(row_shape, &row_operands, BLOCK);
    let (first, blocks, stride) = (row.block(0), row.blocks(), table.strides[0]);
    let batch = (BLOCK / row_shape.iter().product::<usize>()).max(1);
    walk.resize(batch);
    walk.for_each_block(batch, executor, &|block| {
        block.for_each_piece([1, 1], |one| {
            let from = read(one.planes[0].start) as isize * stride;
            let to = one.planes[1]
                .start
                .addr()
                .wrapping_sub(first.planes[0].start.addr()) as isize;
            for number in 0..blocks {
                let mut part = row.block(number);
                part.planes[0] = part.planes[0].offset(to);
                part.planes[1] = part.planes[1].offset(from);
                // SAFETY: the index was checked, and no other index has this row of the output.
                unsafe { map::copy(&row, &part) };
            }
        });
    });
    Ok(())
}
