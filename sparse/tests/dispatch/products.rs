//! The CPU backend that has only products.

use tilewise_core::{Serial, Tensor};
use tilewise_sparse::dispatch::{
    ArrayView, CpuBackend, DispatchError, Dispatcher, MatmulOptions, Operand, Product, Scope, ops,
};
use tilewise_sparse::{Csr, Format, SparseTensor};

fn with_products() -> Dispatcher {
    let dispatcher = Dispatcher::new();
    ops::define(&dispatcher).unwrap();
    let backend = CpuBackend::new(Serial).with_products::<f32>();
    backend.register(&dispatcher).unwrap();
    dispatcher
}

fn matmul(
    a: &dyn Operand,
    b: &dyn Operand,
    options: MatmulOptions<'_>,
) -> Result<Vec<f32>, DispatchError> {
    let matmul = ops::MATMUL.handle(&with_products())?;
    let c = matmul.call(&Scope::new(), Product::new(a, b, options)?)?;
    Ok(c.into_tensor()?.as_slice().to_vec())
}

fn matrix() -> Tensor<f32> {
    Tensor::from_vec(vec![1.0, 0.0, 2.0, 0.0, 3.0, 4.0], [2, 3]).unwrap()
}

#[test]
fn matrices_and_vectors_multiply_on_either_side() {
    let (dense, plain) = (matrix(), MatmulOptions::new());
    let csr: Csr<f32> = Csr::from_dense(dense.matrix().unwrap()).unwrap();
    let csc = csr.to_format(Format::Csc).unwrap();
    let transposed = ArrayView::new(&dense).transposed();
    let backwards = [100.0f32, 0.0, 10.0, 0.0, 1.0];
    let strided = ArrayView::new(&backwards).stepped(0, -2).unwrap();
    for a in [&dense as &dyn Operand, &csr, &csc] {
        assert_eq!(matmul(a, &strided, plain).unwrap(), [201.0, 430.0]);
        assert_eq!(
            matmul(&[1.0f32, 10.0], a, plain).unwrap(),
            [1.0, 30.0, 42.0]
        );
        assert_eq!(
            matmul(a, &transposed, plain).unwrap(),
            [5.0, 8.0, 8.0, 25.0]
        );
        let biased = plain.with_bias(&[1.0f32, 2.0]);
        assert_eq!(matmul(a, &strided, biased).unwrap(), [202.0, 432.0]);
    }
    assert_eq!(matmul(&strided, &strided, plain).unwrap(), [10_101.0]);
}

/// This backend cannot copy an operand, so it succeeds only by reading the matrix as it is stored.
#[test]
fn any_format_is_transposed_for_a_vector_with_no_copy() {
    let csr: Csr<f32> = Csr::from_dense(matrix().matrix().unwrap()).unwrap();
    let (x, plain) = ([1.0f32, 10.0], MatmulOptions::new());
    for &format in Format::ALL {
        let a = csr.to_format(format).unwrap();
        let transposed = ArrayView::new(&a).transposed();
        for product in [matmul(&transposed, &x, plain), matmul(&x, &a, plain)] {
            assert_eq!(product.unwrap(), [1.0, 30.0, 42.0], "{format}");
        }
    }
}

#[test]
fn what_was_left_out_is_refused_by_name() {
    let (dense, plain) = (matrix(), MatmulOptions::new());
    let csr: Csr<f32> = Csr::from_dense(dense.matrix().unwrap()).unwrap();
    let batch = Tensor::filled([4, 3, 2], 1.0f32).unwrap();
    for a in [&dense as &dyn Operand, &csr] {
        let forced = matmul(a, &[1.0f32; 3], plain.with_kernel("any"));
        for refused in [matmul(a, &batch, plain), forced] {
            let message = refused.unwrap_err().to_string();
            assert!(message.contains("`with_type::<f32>`"), "{message}");
        }
    }
    let other_type = matmul(&[1.0f64], &[1.0f64], plain).unwrap_err();
    assert!(other_type.to_string().ends_with("without f64"));
    let norm = ops::NORM.handle(&with_products()).unwrap();
    let missing = norm.call(&Scope::new(), (&dense,));
    assert!(matches!(missing, Err(DispatchError::NoKernel { .. })));
}
