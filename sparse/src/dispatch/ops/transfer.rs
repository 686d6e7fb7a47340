//! Running a call on another backend than the one that holds its operands. The choice of a device,
//! the CPU fallback and plans all move operands this one way.

use alloc::vec::Vec;

use super::{DOWNLOAD, DOWNLOAD_INTO, OVERWRITES, UPLOAD, UPLOAD_INTO, ZEROS, shape_argument};
use crate::dispatch::{
    Arguments, Array, BackendKeys, Call, DispatchError, Operand, Outline, Returns, Stack, Value,
};

type Result<T, E = DispatchError> = core::result::Result<T, E>;

/// Passes a call on to the kernel of `backend`, with its operands moved as by [`visit`].
///
/// # Errors
/// If a transfer or the kernel fails.
pub fn run_on(backend: BackendKeys, call: &Call<'_>, stack: &mut Stack<'_>) -> Result<()> {
    visit(backend, call, stack, &mut |stack| {
        let has_sparse = stack.iter().any(|value| value.keys().has_sparse());
        let key = if has_sparse {
            backend.sparse()
        } else {
            backend.dense()
        };
        call.operator()
            .redispatch_boxed(call.scope(), key.into(), stack)
    })
}

/// [`run_on`] for a typed kernel. It boxes the arguments only if some have to move.
///
/// # Errors
/// As for `run_on`.
#[inline]
pub fn call_on<A: Arguments, R: Returns>(
    backend: BackendKeys,
    call: &Call<'_>,
    arguments: A::Borrowed<'_>,
) -> Result<R> {
    if (call.keys_below() - backend.both()).is_empty() {
        return call.redispatch::<A, R>(arguments);
    }
    call.by_boxing::<A, R>(arguments, &|stack| run_on(backend, call, stack))
}

/// Lets `run` serve a call with every operand on `backend`.
///
/// Operands that are elsewhere are copied there, and the written ones are copied back afterwards.
/// The results end up on the call's own backend: a device's if an operand is on one, and otherwise
/// the CPU.
///
/// # Errors
/// If the operands are on two devices, or a transfer or `run` fails.
pub fn visit(
    backend: BackendKeys,
    call: &Call<'_>,
    stack: &mut Stack<'_>,
    run: &mut dyn FnMut(&mut Stack<'_>) -> Result<()>,
) -> Result<()> {
    let home = call.backend();
    let parameters = call.schema().arguments();
    let skips_output = call.operator().tags().iter().any(|tag| tag == OVERWRITES)
        && !call
            .product(stack)
            .is_ok_and(|product| product.reads_output());

    let mut copies = Stack::new();
    for (parameter, value) in parameters.iter().zip(&mut *stack) {
        let is_blank = skips_output && parameter.is_written();
        copies.push(moved(value.reborrow(), &|x| {
            copy_to(backend, call, home, x, is_blank && !x.is_sparse())
        })?);
    }
    let mut inner: Stack<'_> = copies.iter_mut().map(Value::reborrow).collect();
    run(&mut inner)?;
    let results = owned_results(call, inner)?;

    // An operand that was not moved still borrows the original, so `into_owned` gives `None` for
    // it.
    let copies: Vec<_> = copies.into_iter().map(Value::into_owned).collect();
    for ((parameter, original), copy) in parameters.iter().zip(&mut *stack).zip(copies) {
        if let Some(copy) = copy.filter(|_| parameter.is_written()) {
            write_back(call, original, &copy)?;
        }
    }
    let bring_home = |result| moved(result, &|x| copy_to(home, call, backend, x, false));
    *stack = results.into_iter().map(bring_home).collect::<Result<_>>()?;
    Ok(())
}

/// `value`, with each tensor replaced by its `copy`, if it needs one.
fn moved<'v>(
    value: Value<'v>,
    copy: &dyn Fn(&dyn Operand) -> Result<Option<Array>>,
) -> Result<Value<'v>> {
    if let Value::List(items) = value {
        let items = items.into_iter().map(|item| moved(item, copy));
        return items.collect::<Result<_>>().map(Value::List);
    }
    let copy = value.as_tensor().map(copy).transpose()?.flatten();
    Ok(copy.map_or(value, Value::Array))
}

/// A copy of `x` on the backend `to`, or `None` if it is there already. `x` must be on the CPU, or
/// be going from `from` to the CPU. With `is_blank`, the copy has the shape and type of `x`, but
/// not its values.
fn copy_to(
    to: BackendKeys,
    call: &Call<'_>,
    from: BackendKeys,
    x: &dyn Operand,
    is_blank: bool,
) -> Result<Option<Array>> {
    let at = x.keys().backend().unwrap_or(to);
    if at == to || x.downcast_ref::<Outline>().is_some() {
        return Ok(None);
    }
    if at != BackendKeys::CPU && (at != from || to != BackendKeys::CPU) {
        let device = if at == from { to } else { from };
        let [first, second] = [device, at].map(|it| call.dispatcher().key_name(it.dense()));
        return Err(DispatchError::MixedDevices { first, second });
    }
    let copy = match to {
        _ if is_blank => {
            let zeros = (shape_argument(&x.shape())?, x.dtype().name());
            ZEROS.call_from(call, to.dense(), zeros)
        }
        BackendKeys::CPU => DOWNLOAD.call_from(call, x.keys(), (x,)),
        device => UPLOAD.call_from(call, device.key_for(x), (x,)),
    };
    copy.map(Some)
}

fn write_back(call: &Call<'_>, original: &mut Value<'_>, copy: &Value<'_>) -> Result<()> {
    if let (Value::List(originals), Value::List(copies)) = (&mut *original, copy) {
        let mut pairs = originals.iter_mut().zip(copies);
        return pairs.try_for_each(|(to, from)| write_back(call, to, from));
    }
    let (Some(original), Some(copy)) = (original.as_tensor_mut(), copy.as_tensor()) else {
        return Ok(());
    };
    match original.keys().backend() {
        Some(BackendKeys::CPU) => DOWNLOAD_INTO.call_from(call, copy.keys(), (original, copy)),
        _ => UPLOAD_INTO.call_from(call, original.keys(), (original, copy)),
    }
}

/// Detaches the results of a call on [reborrowed](Value::reborrow) arguments from the lifetime of
/// those arguments.
///
/// # Errors
/// If a result borrows an argument.
pub fn owned_results<'a>(call: &Call<'_>, results: Stack<'_>) -> Result<Stack<'a>> {
    let owned = results
        .into_iter()
        .map(Value::into_owned)
        .collect::<Option<_>>();
    owned.ok_or_else(|| {
        call.schema()
            .misfit("a result that borrows an argument cannot be passed on".into())
    })
}
