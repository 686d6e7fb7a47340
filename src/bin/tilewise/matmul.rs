//! `tilewise matmul`.

use std::path::PathBuf;

use anyhow::{Result, bail};
use tilewise::{Device, Semiring};

use crate::files::one_of;
use crate::product::Options;
use crate::{console, files};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Sparse times sparse is sparse; any other product is dense. Vectors and batches follow NumPy's rules.

Examples:
  tilewise matmul A.mtx.gz x.npy -o y.npy
  tilewise matmul A.npz A.npz --transpose-b -o gram.npz --verify
  tilewise matmul queries.npz names.npz --transpose-b --top 10 -o matches.npz
  tilewise matmul L.mtx L.mtx --semiring plus_pair --mask L.mtx -o triangles.mtx
  tilewise matmul x.npy model.safetensors:up.weight --transpose-b -o h.npy --device vulkan
  tilewise matmul x.npy model.gguf:blk.0.ffn_up.weight --transpose-b --precision int8 -o h.npy")]
pub(crate) struct Args {
    /// The left operand
    a: PathBuf,
    /// The right operand
    b: PathBuf,
    /// The file for the product; it is written whole or not at all
    #[arg(short, long, value_name = "C")]
    output: PathBuf,
    /// How terms are summed and made; any but plus_times needs a sparse operand
    #[arg(long, default_value_t, value_parser = one_of(Semiring::ALL, Semiring::name))]
    #[expect(clippy::doc_markdown, reason = "the comment is the option's help")]
    semiring: Semiring,
    /// Compute only the positions at which this sparse matrix stores an entry
    #[arg(long, value_name = "FILE")]
    mask: Option<PathBuf>,
    /// Compute the positions that the mask lacks instead
    #[arg(long, requires = "mask")]
    complement: bool,
    /// Keep only the N largest entries in each row of a product of sparse matrices, on the CPU
    #[arg(long, value_name = "N", conflicts_with_all = ["verify", "kernel", "semiring", "mask"])]
    top: Option<usize>,
    #[command(flatten)]
    options: Options,
}

pub(crate) fn run(
    Args {
        a,
        b,
        output,
        semiring,
        mask,
        complement,
        top,
        options,
    }: &Args,
) -> Result<()> {
    let writer = options.resources.writer(output)?;
    options.keep_trace_from(writer.file())?;
    let device = match (top, options.device) {
        (None, device) => device,
        (Some(_), Device::Auto | Device::Cpu) => Device::Cpu,
        (Some(_), device) => bail!("--top runs only on the CPU, not on {device}"),
    };
    let context = options.context(device)?;
    let mask = mask.as_deref().map(|path| options.open(path)).transpose()?;
    let [a, b] = options.operands(&context, [a, b])?;
    let mask = mask.map(|input| {
        let dtype = input.reader.dtype();
        input.read_sparse(&context, dtype)
    });
    let (mask, product) = (mask.transpose()?, options.matmul().with_semiring(*semiring));
    let product = match &mask {
        Some(mask) if *complement => product.with_complemented_mask(mask),
        Some(mask) => product.with_mask(mask),
        None => product,
    };
    let (c, account) = options.with_trace(|trace| {
        options.account(&context, trace, |context| match *top {
            Some(n) => context.top_n(&a, &b, n),
            None => context.matmul_with(&a, &b, product),
        })
    })?;
    let device = account.device(&context);
    options.explain(device, &account)?;
    if options.json {
        console::print(account.json(&context, device, [&a, &b, &c]))?;
    }
    // Last, so that no failure can follow a change to the output.
    files::write(writer, &c)
}
