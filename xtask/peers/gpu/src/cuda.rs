//! The CUDA runtime and NVIDIA's libraries, loaded at run time so that building needs none of them.

use std::ffi::c_void;
use std::ptr;

use anyhow::{Context, Result};
use bytemuck::Pod;
use libloading::Library;
use tilewise_core::{DType, Element, Scalar};

/// Whatever CUDA hands out: a handle, a descriptor or a device address.
pub type Handle = *mut c_void;

/// `cudaDataType`.
pub const fn type_code(dtype: DType) -> i32 {
    match dtype {
        DType::F32 => 0,
        DType::F64 => 1,
        DType::F16 => 2,
        DType::I8 => 3,
        DType::C32 => 4,
        DType::C64 => 5,
        DType::I32 => 10,
        DType::BF16 => 14,
        _ => panic!("no peer takes this type"),
    }
}

/// An element type that the sparse products are timed in.
pub trait Real: Scalar + Element<Acc = Self> {
    /// Its `cudaDataType`.
    const CODE: i32 = type_code(Self::DTYPE);
    /// The relative error that a product may have.
    const TOLERANCE: f64;
}

impl Real for f32 {
    const TOLERANCE: f64 = 1e-5;
}

impl Real for f64 {
    const TOLERANCE: f64 = 1e-13;
}

/// `cudaMemcpyDefault`.
const ANY_DIRECTION: i32 = 4;

/// Calls a C function that returns a status. The arguments' types must be the declared ones.
macro_rules! call {
    ($library:expr, $name:ident($($argument:expr),* $(,)?)) => {{
        // SAFETY: Each use follows the function's declaration, and passes live handles and memory.
        let status = unsafe {
            let function = $library.get::<unsafe extern "C" fn($(call!(@type $argument)),*) -> i32>(
                concat!(stringify!($name), "\0").as_bytes(),
            )?;
            function($($argument),*)
        };
        anyhow::ensure!(status == 0, "{} failed with status {status}", stringify!($name));
    }};
    (@type $argument:expr) => { _ };
}
pub(crate) use call;

/// Loads `lib<name>.so` of any recent version.
pub fn load(name: &str) -> Result<Library> {
    let open = |suffix| {
        // SAFETY: NVIDIA's libraries do nothing unsound as they load.
        unsafe { Library::new(format!("lib{name}.so{suffix}")) }.ok()
    };
    ["", ".13", ".12"]
        .into_iter()
        .find_map(open)
        .with_context(|| format!("cannot load lib{name}.so"))
}

pub struct Cuda(Library);

impl Cuda {
    pub fn new() -> Result<Self> {
        let cuda = Self(load("cudart")?);
        cuda.wait()?;
        Ok(cuda)
    }

    pub fn wait(&self) -> Result<()> {
        call!(self.0, cudaDeviceSynchronize());
        Ok(())
    }

    pub fn allocate(&self, bytes: usize) -> Result<Memory<'_>> {
        let mut address: Handle = ptr::null_mut();
        let mut malloc = || {
            call!(self.0, cudaMalloc(&raw mut address, bytes.max(1)));
            Ok(())
        };
        // A failure would otherwise be reported again by an unrelated call.
        malloc().inspect_err(|_| drop(self.take_last_error()))?;
        Ok(Memory {
            cuda: self,
            address,
            bytes,
        })
    }

    pub fn upload<T: Pod>(&self, values: &[T]) -> Result<Memory<'_>> {
        self.repeat(values, values.len())
    }

    /// `len` elements that repeat `values`.
    pub fn repeat<T: Pod>(&self, values: &[T], len: usize) -> Result<Memory<'_>> {
        let (memory, period) = (self.allocate(len * size_of::<T>())?, size_of_val(values));
        call!(
            self.0,
            cudaMemcpy(memory.address, values.as_ptr(), period, ANY_DIRECTION)
        );
        for start in (period..memory.bytes).step_by(period.max(1)) {
            let (target, bytes) = (
                memory.address.wrapping_byte_add(start),
                period.min(memory.bytes - start),
            );
            call!(
                self.0,
                cudaMemcpy(target, memory.address, bytes, ANY_DIRECTION)
            );
        }
        Ok(memory)
    }

    pub fn zeros(&self, bytes: usize) -> Result<Memory<'_>> {
        let memory = self.allocate(bytes)?;
        call!(self.0, cudaMemset(memory.address, 0i32, bytes));
        Ok(memory)
    }

    pub fn duplicate(&self, source: &Memory<'_>) -> Result<Memory<'_>> {
        let copy = self.allocate(source.bytes)?;
        call!(
            self.0,
            cudaMemcpy(copy.address, source.address, source.bytes, ANY_DIRECTION)
        );
        Ok(copy)
    }

    /// The mean seconds of `runs` calls of `operation` on end, by the device's clock.
    pub fn time(&self, runs: u32, operation: &dyn Fn() -> Result<()>) -> Result<f64> {
        let [mut start, mut end, stream]: [Handle; 3] = [ptr::null_mut(); 3];
        call!(self.0, cudaEventCreate(&raw mut start));
        call!(self.0, cudaEventCreate(&raw mut end));
        call!(self.0, cudaEventRecord(start, stream));
        (0..runs).try_for_each(|_| operation())?;
        call!(self.0, cudaEventRecord(end, stream));
        self.wait()?;
        let mut milliseconds = 0.0f32;
        call!(
            self.0,
            cudaEventElapsedTime(&raw mut milliseconds, start, end)
        );
        call!(self.0, cudaEventDestroy(start));
        call!(self.0, cudaEventDestroy(end));
        Ok(f64::from(milliseconds) * 1e-3 / f64::from(runs))
    }

    fn take_last_error(&self) -> Result<()> {
        call!(self.0, cudaGetLastError());
        Ok(())
    }

    fn free(&self, address: Handle) -> Result<()> {
        call!(self.0, cudaFree(address));
        Ok(())
    }
}

/// A dense matrix without gaps.
#[derive(Clone, Copy)]
pub struct Dense {
    pub address: Handle,
    pub shape: [usize; 2],
    pub column_major: bool,
}

pub struct Memory<'a> {
    cuda: &'a Cuda,
    pub address: Handle,
    pub bytes: usize,
}

impl Memory<'_> {
    /// The memory as a matrix without gaps, row by row.
    pub fn rows(&self, shape: [usize; 2]) -> Dense {
        Dense {
            address: self.address,
            shape,
            column_major: false,
        }
    }

    /// The first `most` elements, or as many as there are.
    pub fn download<T: Pod>(&self, most: usize) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); most.min(self.bytes / size_of::<T>())];
        let bytes = size_of_val(&values[..]);
        call!(
            self.cuda.0,
            cudaMemcpy(values.as_mut_ptr(), self.address, bytes, ANY_DIRECTION)
        );
        Ok(values)
    }
}

impl Drop for Memory<'_> {
    fn drop(&mut self) {
        // The next call reports whatever is wrong with the device.
        let _ = self.cuda.free(self.address);
    }
}
