//! GPT-2's layers, on a device.

use std::path::Path;

use serde::de::DeserializeOwned;
use tilewise::io::{self, ReadOptions};
use tilewise::{
    Array, Context, DType, MatmulOptions, Operand, Plan, Precision, Quantized, Tensor, TensorView,
    WeightFormat,
};

use super::Result;

#[derive(serde::Deserialize)]
struct Config {
    n_layer: usize,
    n_head: usize,
    n_embd: usize,
    n_positions: usize,
    layer_norm_epsilon: f64,
    eos_token_id: Option<i32>,
}

pub(crate) struct Model {
    context: Context,
    token_table: Array,
    position_table: Array,
    blocks: Vec<Block>,
    final_norm: Norm,
    logits: Linear,
    /// The number of each token, as `f32`.
    numbers: Array,
    /// The tokens that the caches hold.
    seen: usize,
    pub(crate) end_of_text: Option<i32>,
}

struct Block {
    attention_norm: Norm,
    queries_keys_values: Linear,
    /// The keys and the values, each by head, position and channel.
    caches: [Array; 2],
    attention_out: Linear,
    feed_forward_norm: Norm,
    up: Linear,
    down: Linear,
}

struct Norm {
    gain: Array,
    bias: Array,
    epsilon: f64,
}

struct Linear {
    weights: Plan<'static>,
    bias: Array,
    precision: Precision,
}

impl Model {
    pub(crate) fn read(
        context: &Context,
        folder: &Path,
        format: Option<WeightFormat>,
    ) -> Result<Self> {
        let config: Config = read_json(&folder.join("config.json"))?;
        let file = folder.join("model.safetensors");
        let has_prefix = ReadOptions::new()
            .list(&file)?
            .contains_key("transformer.wte.weight");
        let prefix = if has_prefix { "transformer." } else { "" };
        let read = |name: &str| -> Result<Tensor<f32>> {
            Ok(io::read(format!("{}:{prefix}{name}", file.display()))?.into_dense()?)
        };
        let stored = |rows: TensorView<'_, f32>| -> Result<Array> {
            Ok(match format {
                Some(format) => {
                    context.upload(&Quantized::from_matrix(format, rows.into_matrix()?)?)?
                }
                None => context.upload(&rows)?,
            })
        };
        let linear = |rows: &Array, bias: &Tensor<f32>| -> Result<Linear> {
            Ok(Linear {
                weights: context.prepare_right(&rows.view().transposed())?,
                bias: context.upload(bias)?,
                precision: format.map_or(Precision::Exact, |_| Precision::Int8),
            })
        };
        // The checkpoint has a column for each output, and blocks are along rows.
        let layer = |name: &str| {
            let rows = stored(read(&format!("{name}.weight"))?.view().transposed())?;
            linear(&rows, &read(&format!("{name}.bias"))?)
        };
        let norm = |name: &str| -> Result<Norm> {
            Ok(Norm {
                gain: context.upload(&read(&format!("{name}.weight"))?)?,
                bias: context.upload(&read(&format!("{name}.bias"))?)?,
                epsilon: config.layer_norm_epsilon,
            })
        };
        let head = config
            .n_embd
            .checked_div(config.n_head)
            .ok_or("n_head is zero")?;
        let cache = || context.zeros([config.n_head, config.n_positions, head], DType::F32);
        let block = |nth| -> Result<Block> {
            Ok(Block {
                attention_norm: norm(&format!("h.{nth}.ln_1"))?,
                queries_keys_values: layer(&format!("h.{nth}.attn.c_attn"))?,
                caches: [cache()?, cache()?],
                attention_out: layer(&format!("h.{nth}.attn.c_proj"))?,
                feed_forward_norm: norm(&format!("h.{nth}.ln_2"))?,
                up: layer(&format!("h.{nth}.mlp.c_fc"))?,
                down: layer(&format!("h.{nth}.mlp.c_proj"))?,
            })
        };
        let token_table = stored(read("wte.weight")?.view())?;
        let vocabulary = [token_table.shape()[0]];
        Ok(Self {
            context: context.clone(),
            position_table: context.upload(&read("wpe.weight")?)?,
            blocks: (0..config.n_layer).map(block).collect::<Result<_>>()?,
            final_norm: norm("ln_f")?,
            logits: linear(&token_table, &Tensor::zeros(vocabulary)?)?,
            numbers: context.upload(&Tensor::from_fn(vocabulary, |[token]| token as f32)?)?,
            token_table,
            seen: 0,
            end_of_text: config.eos_token_id,
        })
    }

    /// How many more tokens it can take.
    pub(crate) fn room(&self) -> usize {
        self.position_table.shape()[0] - self.seen
    }

    /// The likeliest token after these, which follow all that it has been given before.
    pub(crate) fn next_token(&mut self, tokens: &[i32]) -> Result<i32> {
        if !(1..=self.room()).contains(&tokens.len()) {
            return Err(format!(
                "the model takes 1 to {} tokens, not {}",
                self.room(),
                tokens.len()
            )
            .into());
        }
        let (context, places) = (&self.context, self.seen..self.seen + tokens.len());
        let positions = self.position_table.view().sliced(0, places.clone())?;
        let mut x = context.add(
            &context.gather_rows(&self.token_table, &tokens)?,
            &positions,
        )?;
        for block in &mut self.blocks {
            block.attend(context, &mut x, self.seen)?;
            let hidden = block
                .up
                .apply(context, &block.feed_forward_norm.apply(context, &x)?)?;
            block.down.run(&mut x, &context.gelu_tanh(&hidden)?, 1.0)?;
        }
        self.seen = places.end;

        let last = x.view().sliced(0, tokens.len() - 1..tokens.len())?;
        let logits = self
            .logits
            .apply(context, &self.final_norm.apply(context, &last)?)?;
        let is_best = context.equal(&logits, &context.max_along(&logits, 1)?)?;
        let best = context.max_along(&context.mul(&is_best, &self.numbers)?, 1)?;
        Ok(context.to_f64(&best)? as i32)
    }
}

impl Block {
    /// Adds self-attention to `x`, whose rows follow `seen` earlier ones.
    fn attend(&mut self, context: &Context, x: &mut Array, seen: usize) -> Result<()> {
        let (rows, [heads, channels]) = (
            x.shape()[0],
            [0, 2].map(|axis| self.caches[0].shape()[axis]),
        );
        let all = self
            .queries_keys_values
            .apply(context, &self.attention_norm.apply(context, x)?)?;
        let all = all
            .view()
            .reshaped([rows, 3, heads, channels])?
            .permuted([1, 2, 0, 3])?;
        for (part, cache) in (1..).zip(&mut self.caches) {
            context.copy(
                &mut cache.view_mut().sliced(1, seen..seen + rows)?,
                &all.select(0, part)?,
            )?;
        }
        let [keys, values] = self
            .caches
            .each_ref()
            .map(|cache| cache.view().sliced(1, 0..seen + rows));
        let scaled = MatmulOptions::new().with_alpha((channels as f64).sqrt().recip());
        let scores = context.matmul_with(&all.select(0, 0)?, &keys?.transposed(), scaled)?;

        let mut mixed = context.zeros(x.shape(), DType::F32)?;
        let mut by_head = mixed
            .view_mut()
            .reshaped([rows, heads, channels])?
            .permuted([1, 0, 2])?;
        context.matmul_into(
            &mut by_head,
            &context.causal_softmax(&scores)?,
            &values?,
            MatmulOptions::new(),
        )?;
        self.attention_out.run(x, &mixed, 1.0)
    }
}

impl Norm {
    fn apply(&self, context: &Context, x: &dyn Operand) -> Result<Array> {
        Ok(context.layer_norm(x, &self.gain, &self.bias, self.epsilon)?)
    }
}

impl Linear {
    fn apply(&mut self, context: &Context, x: &Array) -> Result<Array> {
        let mut y = context.zeros([x.shape()[0], self.bias.stored()], DType::F32)?;
        self.run(&mut y, x, 0.0).map(|()| y)
    }

    /// `y = x·weights + bias + beta·y`.
    fn run(&mut self, y: &mut Array, x: &Array, beta: f64) -> Result<()> {
        let options = MatmulOptions::new().with_bias(&self.bias).with_beta(beta);
        Ok(self
            .weights
            .run_with(y, x, options.with_precision(self.precision))?)
    }
}

pub(crate) fn read_json<T: DeserializeOwned>(file: &Path) -> Result<T> {
    let parsed = || -> Result<T> { Ok(serde_json::from_slice(&std::fs::read(file)?)?) };
    parsed().map_err(|error| format!("{}: {error}", file.display()).into())
}
