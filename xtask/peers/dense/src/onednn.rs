//! oneDNN's matmul primitive, through the C interface of version 3. The environment sets its
//! threads. Making the primitive for a shape is not timed, and nothing is freed.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::Path;
use std::ptr::{null, null_mut};

use anyhow::{Context, Result};
use libloading::Library;
use tilewise::{DType, Element};

use crate::operands::Operands;
use crate::shape::Shape;
use crate::{Multiply, Prepare};

type Handle = *mut c_void;

const CPU: c_int = 1;
const IN_ORDER: c_int = 1;
const QUERY_IMPLEMENTATION: c_int = 8;

/// The numbers of the arguments C, A and B.
const ARGUMENTS: [c_int; 3] = [17, 1, 33];

#[repr(C)]
struct Argument(c_int, Handle);

/// Calls a function whose signature is that of the arguments, and gives `None` if it fails.
macro_rules! call {
    ($library:expr, $name:literal($($argument:expr => $type:ty),*)) => {{
        let function = $library.get::<unsafe extern "C" fn($($type),*) -> c_int>($name.as_bytes());
        function.ok().and_then(|function| (function($($argument),*) == 0).then_some(()))
    }};
}

pub fn open<T: Element>(object: &Path) -> Result<Prepare<T>> {
    let (mut engine, mut stream) = (null_mut(), null_mut());
    // SAFETY: the object is oneDNN, which stays loaded, and these are its signatures.
    let library = unsafe {
        let library = &*Box::leak(Box::new(Library::new(object)?));
        call!(library, "dnnl_engine_create"(&mut engine => &mut Handle, CPU => c_int, 0 => usize))
            .context("oneDNN has no CPU engine")?;
        call!(library, "dnnl_stream_create"(&mut stream => &mut Handle, engine => Handle, IN_ORDER => c_int))
            .context("oneDNN made no stream")?;
        library
    };
    // SAFETY: as above.
    Ok(Box::new(move |operands| unsafe {
        prepare(library, [engine, stream], operands)
    }))
}

fn data_type(dtype: DType) -> Option<c_int> {
    let known = [DType::F16, DType::BF16, DType::F32, DType::I32, DType::I8];
    Some(1 + known.iter().position(|&known| known == dtype)? as c_int)
}

unsafe fn prepare<'a, T: Element>(
    library: &'static Library,
    [engine, stream]: [Handle; 2],
    Operands { shape, a, b, c }: Operands<'a, T>,
) -> Option<Multiply<'a>> {
    let (Shape { m, n, k, batch, .. }, [a_strides, b_strides]) = (shape, shape.strides());
    let matrices = [
        (T::Acc::DTYPE, [m, n], [n, 1]),
        (T::DTYPE, [m, k], a_strides),
        (T::DTYPE, [k, n], b_strides),
    ];
    let (mut layouts, mut arguments) = (Vec::new(), Vec::new());
    let (mut description, mut primitive, mut name) = (null_mut(), null_mut(), null());
    // SAFETY: the caller's promise. The memories get their addresses before each run.
    unsafe {
        for ((dtype, [rows, columns], [down, across]), number) in
            matrices.into_iter().zip(ARGUMENTS)
        {
            let [sizes, strides] = [[batch, rows, columns], [rows * columns, down, across]];
            let (first, mut layout, mut memory) = (usize::from(batch == 1), null_mut(), null_mut());
            call!(library, "dnnl_memory_desc_create_with_strides"(
                &mut layout => &mut Handle, 3 - first as c_int => c_int, sizes[first..].as_ptr() => *const usize,
                data_type(dtype).unwrap_or(0) => c_int, strides[first..].as_ptr() => *const usize
            ))?;
            call!(library, "dnnl_memory_create"(
                &mut memory => &mut Handle, layout => Handle, engine => Handle, null_mut() => Handle
            ))?;
            layouts.push(layout);
            arguments.push(Argument(number, memory));
        }
        call!(library, "dnnl_matmul_primitive_desc_create"(
            &mut description => &mut Handle, engine => Handle, layouts[1] => Handle, layouts[2] => Handle,
            null_mut() => Handle, layouts[0] => Handle, null_mut() => Handle
        ))?;
        call!(library, "dnnl_primitive_desc_query"(
            description => Handle, QUERY_IMPLEMENTATION => c_int, 0 => c_int, &mut name => &mut *const c_char
        ))?;
        // The reference code is there to check the others, and would take minutes.
        if CStr::from_ptr(name).to_bytes().starts_with(b"ref") {
            return None;
        }
        call!(library, "dnnl_primitive_create"(&mut primitive => &mut Handle, description => Handle))?;

        type Place = unsafe extern "C" fn(Handle, *const c_void) -> c_int;
        type Execute = unsafe extern "C" fn(Handle, Handle, c_int, *const Argument) -> c_int;
        let place = *library.get::<Place>(b"dnnl_memory_set_data_handle").ok()?;
        let execute = *library.get::<Execute>(b"dnnl_primitive_execute").ok()?;
        Some(Box::new(move |copy| {
            let addresses = [
                c.as_mut_ptr().cast_const().cast(),
                a.as_ptr().cast(),
                b[copy].as_ptr().cast(),
            ];
            for (argument, address) in arguments.iter().zip(addresses) {
                place(argument.1, address);
            }
            // On a CPU with OpenMP, the product is done when this returns.
            assert_eq!(execute(primitive, stream, 3, arguments.as_ptr()), 0);
        }))
    }
}
