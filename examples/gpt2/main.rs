//! Generates text with GPT-2, always taking the likeliest token. The weights and the cache of keys and
//! values stay on the device, and only each token leaves it.
//!
//! `cargo run --release --example gpt2 -- [DEVICE] [FORMAT] [PROMPT] [FOLDER]`
//!
//! The format is `f32`, `q8_0`, `q4_0` or `per_channel`. The folder holds a checkpoint's `config.json`,
//! `vocab.json` and `model.safetensors`. Without one, `curl` fetches openai-community/gpt2 (550 MB) from
//! Hugging Face into the user's cache.

pub(crate) mod model;
pub(crate) mod tokenizer;

use std::fs;
use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use etcetera::BaseStrategy;
use tilewise::{Context, WeightFormat};

use self::model::Model;
use self::tokenizer::Tokenizer;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const HUB: &str = "https://huggingface.co/openai-community/gpt2/resolve/main";
const PROMPT: &str = "The fastest way to multiply two matrices is";
const NEW_TOKENS: usize = 64;

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let context = Context::on(arguments.next().as_deref().unwrap_or("auto").parse()?)?;
    let format = match arguments.next().as_deref() {
        None | Some("f32") => None,
        Some(name) => {
            let known = WeightFormat::ALL
                .iter()
                .find(|format| format.name() == name);
            Some(*known.ok_or("the format is f32, q8_0, q4_0 or per_channel")?)
        }
    };
    let prompt = arguments.next().unwrap_or(PROMPT.into());
    let folder = arguments.next().map_or_else(download, |it| Ok(it.into()))?;

    let tokenizer = Tokenizer::read(&folder)?;
    let mut model = Model::read(&context, &folder, format)?;
    let mut token = model.next_token(&tokenizer.encode(&prompt)?)?;
    print!("{prompt}");
    // The first steps build a GPU's pipelines, so the median stands for the speed.
    let mut steps = Vec::new();
    while Some(token) != model.end_of_text {
        stdout().write_all(tokenizer.decode(token))?;
        stdout().flush()?;
        if steps.len() + 1 == NEW_TOKENS || model.room() == 0 {
            break;
        }
        let start = Instant::now();
        token = model.next_token(&[token])?;
        steps.push(start.elapsed());
    }
    println!();
    steps.sort();
    if let Some(median) = steps.get(steps.len() / 2) {
        let (rate, device) = (median.as_secs_f64().recip(), &context.device().name);
        eprintln!("{rate:.0} tokens a second on {device}");
    }
    Ok(())
}

fn download() -> Result<PathBuf> {
    let folder = etcetera::choose_base_strategy()?
        .cache_dir()
        .join("tilewise/gpt2");
    for name in ["config.json", "vocab.json", "model.safetensors"] {
        let (file, partial) = (folder.join(name), folder.join(format!("{name}.partial")));
        if !file.exists() {
            let mut curl = Command::new("curl");
            curl.args([
                "--fail",
                "--location",
                "--progress-bar",
                "--create-dirs",
                "--output",
            ]);
            let status = curl.arg(&partial).arg(format!("{HUB}/{name}")).status();
            if !status.is_ok_and(|status| status.success()) {
                return Err(format!(
                    "curl could not fetch {HUB}/{name}; name a folder that holds it"
                )
                .into());
            }
            fs::rename(partial, file)?;
        }
    }
    Ok(folder)
}
