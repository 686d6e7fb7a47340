//! Packed binary arrays: the data of `.npy`, `.npz` and `.safetensors` files.

use std::io::{self, Read, Write};

use tilewise_core::{Element, Shape, Tensor};

use super::error::Result;
use super::job::{Job, Summary};
use super::matrix::Order;
use super::memory::{grow, volume};
use super::number::Number;
use super::scalar::Scalar;

/// The elements converted at a time; their [`Number`]s fit in the second-level cache.
const CHUNK: usize = 8192;

/// What a header says about the bytes that follow it.
#[derive(Clone, Debug)]
pub(super) struct Array {
    pub(super) scalar: Scalar,
    pub(super) is_big_endian: bool,
    pub(super) order: Order,
    pub(super) shape: Shape,
}

impl Array {
    pub(super) fn summary(&self) -> Summary {
        let Self { scalar, shape, .. } = *self;
        Summary::new(scalar.dtype(), scalar.name, shape, scalar.is_integer())
    }

    pub(super) fn read<T: Element>(
        &self,
        input: &mut dyn Read,
        job: &mut Job,
    ) -> Result<Tensor<T>> {
        let count = volume(&self.shape).saturating_mul(self.order.copies());
        job.limit.admit(&[(count, size_of::<T>())])?;
        self.order.tensor(self.values(input, job)?, self.shape)
    }

    /// The elements in the order of the file.
    fn values<T: Element>(&self, input: &mut dyn Read, job: &mut Job) -> Result<Vec<T>> {
        if self.scalar.element != Some(T::DTYPE) {
            return self.convert(input, |number| number.to_element(&mut job.warnings));
        }
        self.collect(input, |bytes, values| {
            let stored = bytes.chunks_exact(size_of::<T>());
            values.extend(stored.map(bytemuck::pod_read_unaligned::<T>));
            Ok(())
        })
    }

    /// The elements in the order of the file, each passed through `convert`.
    pub(super) fn convert<T>(
        &self,
        input: &mut dyn Read,
        mut convert: impl FnMut(Number) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut numbers = Vec::new();
        self.collect(input, |bytes, values| {
            self.scalar.decode(bytes, &mut numbers);
            numbers
                .drain(..)
                .try_for_each(|number| convert(number).map(|value| values.push(value)))
        })
    }

    /// Grows the result as data arrives, so that a header alone cannot claim memory.
    fn collect<T>(
        &self,
        input: &mut dyn Read,
        mut append: impl FnMut(&[u8], &mut Vec<T>) -> Result<()>,
    ) -> Result<Vec<T>> {
        let total = usize::try_from(volume(&self.shape)).unwrap_or(usize::MAX);
        let mut buffer = vec![0; CHUNK.min(total) * self.scalar.size];
        let mut values = Vec::new();
        while values.len() < total {
            let count = CHUNK.min(total - values.len());
            let bytes = &mut buffer[..count * self.scalar.size];
            match input.read_exact(bytes) {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => bail!(
                    CutShort,
                    "it has fewer than the {total} values that its header gives"
                ),
                outcome => outcome?,
            }
            if self.is_big_endian != cfg!(target_endian = "big") {
                self.scalar.swap_bytes(bytes);
            }
            grow(&mut values, count, total)?;
            append(bytes, &mut values)?;
        }
        Ok(values)
    }
}

/// Writes values of type `scalar`, given in this machine's byte order, as little-endian.
pub(super) fn write_values(output: &mut dyn Write, scalar: Scalar, bytes: &[u8]) -> io::Result<()> {
    if cfg!(target_endian = "little") {
        return output.write_all(bytes);
    }
    bytes.chunks(CHUNK * scalar.size).try_for_each(|chunk| {
        let mut chunk = chunk.to_vec();
        scalar.swap_bytes(&mut chunk);
        output.write_all(&chunk)
    })
}
