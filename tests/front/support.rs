//! Contexts, operands and a plain reference for the tests.

use std::io::Write;
use std::sync::mpsc;

use tilewise::dispatch::{Choice, Subject};
use tilewise::{Context, Csr, Device, Element, Operand, SparseTensor, Tensor, c64, with_dtype};

/// Says so past the harness's capture, where `cargo xtask test` counts it.
pub(crate) fn skip(reason: impl std::fmt::Display) {
    let thread = std::thread::current();
    let line = format!("SKIPPED: {}: {reason}\n", thread.name().unwrap_or("a test"));
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}

pub(crate) fn cpu() -> Context {
    Context::builder()
        .with_device(Device::Cpu)
        .with_threads(2)
        .build()
        .unwrap()
}

/// `None` in a build without Vulkan, and after saying so on a machine without a driver.
pub(crate) fn vulkan() -> Option<Context> {
    cfg!(feature = "vulkan").then(|| Context::on(Device::Vulkan).map_err(skip).ok())?
}

pub(crate) fn every_device() -> impl Iterator<Item = Context> {
    [cpu()].into_iter().chain(vulkan())
}

/// What `work` returns, and what was chosen on the way.
pub(crate) fn choices<R>(context: &Context, work: impl FnOnce(&Context) -> R) -> (R, Vec<Choice>) {
    let (sender, heard) = mpsc::channel();
    let result = work(&context.observed(move |choice| drop(sender.send(choice))));
    (result, heard.try_iter().collect())
}

pub(crate) fn chosen(choices: &[Choice], subject: Subject) -> Option<&str> {
    choices
        .iter()
        .rfind(|choice| choice.subject == subject)
        .map(|choice| &*choice.name)
}

/// Whole numbers from −4 to 4, whose sums are exact in every type.
pub(crate) fn dense<T: Element>(shape: impl AsRef<[usize]>, seed: u64) -> Tensor<T> {
    let (mut tensor, mut random) = (
        Tensor::zeros(shape).unwrap(),
        fastrand::Rng::with_seed(seed),
    );
    let mut part = || f64::from(random.i8(-4..=4));
    tensor
        .as_mut_slice()
        .fill_with(|| T::from_c64(c64::new(part(), part())));
    tensor
}

/// Like [`dense`], with about a fifth of the entries. The pattern depends on the shape alone.
pub(crate) fn sparse<T: Element>([rows, columns]: [usize; 2], seed: u64) -> Csr<T> {
    let mut random = fastrand::Rng::with_seed((rows * 1000 + columns) as u64);
    let pattern = Tensor::from_fn([rows, columns], |_| f32::from(random.u8(..5) == 0)).unwrap();
    let pattern: Csr<f32> = Csr::from_dense(pattern.matrix().unwrap()).unwrap();
    let values = dense::<T>([pattern.nnz()], seed).into_vec();
    pattern.with_values(values).unwrap()
}

/// The elements of any host operand, zeros included.
pub(crate) fn elements(x: &dyn Operand) -> Tensor<c64> {
    if x.weight_format().is_some() {
        return elements(&cpu().to_dense(x).unwrap());
    }
    with_dtype!(x.dtype(), T => match x.sparse::<T>() {
        Ok(matrix) => matrix.to_dense().unwrap().cast().unwrap(),
        Err(_) => Tensor::from_view(x.dense::<T>().unwrap()).unwrap(),
    })
}

/// The product of two matrices by its definition.
pub(crate) fn reference(a: &dyn Operand, b: &dyn Operand) -> Tensor<c64> {
    let (a, b) = (elements(a), elements(b));
    let ([m, k], n) = ([a.shape()[0], a.shape()[1]], b.shape()[1]);
    let term = |i, j, inner| a.as_slice()[i * k + inner] * b.as_slice()[inner * n + j];
    Tensor::from_fn([m, n], |[i, j]| (0..k).map(|inner| term(i, j, inner)).sum()).unwrap()
}
