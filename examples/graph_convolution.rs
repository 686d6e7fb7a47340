//! A graph convolutional network of two layers: `Y = Â·relu(Â·X·W₁ + b)·W₂`.
//!
//! `cargo run --release --example graph_convolution -- [DEVICE] [FILE]`
//!
//! `Â` is the pattern of the file's square matrix plus the identity, normalised by the degrees.

use std::error::Error;

use tilewise::sparse::generate;
use tilewise::{Activation, Context, Coo, Csr, MatmulOptions, SparseTensor, Tensor, io};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const FEATURES: usize = 48;
const HIDDEN: usize = 32;
const CLASSES: usize = 7;

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let context = Context::on(arguments.next().as_deref().unwrap_or("auto").parse()?)?;
    println!("{:.3}", run(&context, arguments.next().as_deref())?);
    Ok(())
}

pub(crate) fn run(context: &Context, file: Option<&str>) -> Result<Tensor<f32>> {
    let graph = normalized(&match file {
        Some(file) => io::read(file)?.into_sparse()?,
        None => generate::rmat(11, 8, 1)?,
    })?;
    let mut rng = fastrand::Rng::with_seed(1);
    let mut random = |rows, columns| Tensor::from_fn([rows, columns], |_| rng.f32() - 0.5);
    let (x, bias) = (random(graph.shape().0, FEATURES)?, random(1, HIDDEN)?);
    let (w1, w2) = (random(FEATURES, HIDDEN)?, random(HIDDEN, CLASSES)?);

    let y = {
        let a = context.upload(&graph)?;
        let [x, bias, w1, w2] = [&x, &bias, &w1, &w2].map(|tensor| context.upload(tensor));
        let bias = bias?;
        let layer = MatmulOptions::new()
            .with_bias(&bias)
            .with_activation(Activation::Relu);
        // Multiplying by the weights first leaves fewer columns for the sparse product to read.
        let hidden = context.matmul_with(&a, &context.matmul(&x?, &w1?)?, layer)?;
        let y = context.matmul(&a, &context.matmul(&hidden, &w2?)?)?;
        context.download(&y)?.into_tensor()?
    };

    let mut hidden = convolve(&graph, x.as_slice(), &w1);
    for (value, bias) in hidden.iter_mut().zip(bias.as_slice().iter().cycle()) {
        *value = (*value + bias).max(0.0);
    }
    let expected = convolve(&graph, &hidden, &w2);
    let agree =
        |(found, expected): (&f32, &f32)| (found - expected).abs() <= 1e-3 * (1.0 + expected.abs());
    match y.as_slice().iter().zip(&expected).all(agree) {
        true => Ok(y),
        false => Err("the result is not that of plain loops".into()),
    }
}

/// `D^-½·(A + I)·D^-½`
fn normalized(a: &Csr<f32>) -> Result<Csr<f32>> {
    let loops = (0..a.shape().0).map(|vertex| (vertex, vertex));
    let edges = a.entries().map(|(i, j, _)| (i, j)).chain(loops);
    let degree = |vertex| a.row(vertex).map_or(0, |(neighbours, _)| neighbours.len()) as f32 + 1.0;
    let weighted = edges.map(|(i, j)| (i, j, 1.0 / (degree(i) * degree(j)).sqrt()));
    Ok(Coo::from_triplets(a.shape(), weighted)?.to_csr()?)
}

/// `graph·x·w` in plain loops, for the check.
fn convolve(graph: &Csr<f32>, x: &[f32], w: &Tensor<f32>) -> Vec<f32> {
    let (depth, width) = (w.shape()[0], w.shape()[1]);
    let mut y = vec![0.0; graph.shape().0 * width];
    for (i, j, weight) in graph.entries() {
        for (feature, row) in x[j * depth..].iter().zip(w.as_slice().chunks(width)) {
            y[i * width..]
                .iter_mut()
                .zip(row)
                .for_each(|(y, w)| *y += weight * feature * w);
        }
    }
    y
}
