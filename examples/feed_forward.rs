//! A transformer's feed-forward block, `gelu(X·Uᵀ + b)·Dᵀ + c`, with dense and with pruned weights.
//!
//! `cargo run --release --example feed_forward -- [DEVICE] [FILE.safetensors [UP DOWN]]`
//!
//! The file holds two of PyTorch's linear layers, named `up` and `down` unless you name others:
//! `UP.weight`, `UP.bias`, `DOWN.weight` and `DOWN.bias`, of any float type.

use std::error::Error;

use tilewise::base::Scalar;
use tilewise::{Activation, Array, Context, Format, MatmulOptions, Tensor, io};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const TOKENS: usize = 32;
/// The share of the weights that pruning keeps.
const DENSITY: f32 = 0.1;

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let argument = |place: usize| arguments.get(place).map(String::as_str);
    let context = Context::on(argument(0).unwrap_or("auto").parse()?)?;
    run(
        &context,
        argument(1),
        [argument(2).unwrap_or("up"), argument(3).unwrap_or("down")],
    )
}

pub(crate) fn run(context: &Context, file: Option<&str>, names: [&str; 2]) -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut random = |shape: &[usize]| {
        let values = (0..shape.iter().product()).map(|_: usize| 0.2 * (rng.f32() - 0.5));
        Tensor::from_vec(values.collect(), shape)
    };
    let folder = tempfile::tempdir()?;
    let made_up = folder
        .path()
        .join("block.safetensors")
        .display()
        .to_string();
    if file.is_none() {
        for (name, shape) in names.into_iter().zip([[512, 128], [128, 512]]) {
            io::write(format!("{made_up}:{name}.weight"), &random(&shape)?)?;
            io::write(format!("{made_up}:{name}.bias"), &random(&shape[..1])?)?;
        }
    }
    let [up, down] = names.map(|name| Linear::read(file.unwrap_or(&made_up), name));
    let (mut up, mut down) = (up?, down?);
    let x = random(&[TOKENS, up.weight.shape()[1]])?;

    for is_pruned in [false, true] {
        if is_pruned {
            up.prune();
            down.prune();
        }
        let hidden = up.forward(context, &context.upload(&x)?, Activation::Gelu, is_pruned)?;
        let y = down.forward(context, &hidden, Activation::Identity, is_pruned)?;
        let y = context.download(&y)?.into_tensor::<f32>()?;

        let hidden: Vec<_> = up
            .by_plain_loops(x.as_slice())
            .into_iter()
            .map(f32::gelu)
            .collect();
        let agree = |(found, expected): (&f32, f32)| {
            (found - expected).abs() <= 1e-4 * (1.0 + expected.abs())
        };
        if !y
            .as_slice()
            .iter()
            .zip(down.by_plain_loops(&hidden))
            .all(agree)
        {
            return Err("the result is not that of plain loops".into());
        }
        println!(
            "{} weights give\n{y:.3}",
            if is_pruned { "pruned" } else { "dense" }
        );
    }
    Ok(())
}

struct Linear {
    /// One row for each output.
    weight: Tensor<f32>,
    bias: Tensor<f32>,
}

impl Linear {
    fn read(file: &str, name: &str) -> Result<Self> {
        let part =
            |part| -> Result<_> { Ok(io::read(format!("{file}:{name}.{part}"))?.into_dense()?) };
        Ok(Self {
            weight: part("weight")?,
            bias: part("bias")?,
        })
    }

    /// Zeroes all but the largest weights.
    fn prune(&mut self) {
        let mut sizes: Vec<_> = self.weight.as_slice().iter().map(|w| w.abs()).collect();
        let dropped = ((1.0 - DENSITY) * sizes.len() as f32) as usize;
        let least = *sizes.select_nth_unstable_by(dropped, f32::total_cmp).1;
        self.weight
            .as_mut_slice()
            .iter_mut()
            .filter(|w| w.abs() < least)
            .for_each(|w| *w = 0.0);
    }

    fn forward(
        &self,
        context: &Context,
        x: &Array,
        activation: Activation,
        is_sparse: bool,
    ) -> Result<Array> {
        let weight = self.weight.view().transposed();
        let weight = match is_sparse {
            true => context.upload(&context.to_sparse(&weight, Format::Csc)?)?,
            false => context.upload(&weight)?,
        };
        let bias = context.upload(&self.bias)?;
        let options = MatmulOptions::new()
            .with_bias(&bias)
            .with_activation(activation);
        Ok(context.matmul_with(x, &weight, options)?)
    }

    fn by_plain_loops(&self, x: &[f32]) -> Vec<f32> {
        let depth = self.weight.shape()[1];
        let outputs = || {
            self.weight
                .as_slice()
                .chunks(depth)
                .zip(self.bias.as_slice())
        };
        let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
        x.chunks(depth)
            .flat_map(|token| outputs().map(move |(row, bias)| dot(token, row) + bias))
            .collect()
    }
}
