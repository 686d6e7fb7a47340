//! Compiles each `shaders/<family>/<name>.comp` to SPIR-V, once for every combination of the macros
//! in each of its `#pragma variants(…)` lines, and writes a `static` for it to `shaders.rs`.

#[path = "src/shader/glsl.rs"]
mod glsl;

use std::collections::BTreeMap;
use std::error::Error;
use std::fmt::Write;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::{env, fs};

/// The macros that select a variant, in the order of the bits of `shader::Variant`.
const MACROS: [&str; 7] = [
    "REAL_IS_F64",
    "HAS_SHUFFLES",
    "REAL_IS_I32",
    "HAS_DOT_PRODUCTS",
    "FACTORS_ARE_BF16",
    "IN_REGISTER_ORDER",
    "HAS_BLOCKS",
];

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The text of each file in a folder, by name.
type Files = BTreeMap<String, String>;

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed=shaders");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let common = read_folder("include")?;
    let (mut table, mut hasher) = (String::new(), DefaultHasher::new());
    for family in ["dense", "sparse", "tensor"] {
        let (kernels, mut includes): (Files, Files) = read_folder(family)?
            .into_iter()
            .partition(|(file, _)| file.ends_with(".comp"));
        includes.extend(common.clone());
        (&kernels, &includes).hash(&mut hasher);
        for (file, source) in &kernels {
            let name = format!("{family}_{}", file.trim_end_matches(".comp"));
            match declare(&name, source, &includes, &out) {
                Ok(declaration) => table += &declaration,
                Err(error) => println!(
                    "cargo::error={name}: {}",
                    error.to_string().replace('\n', " ")
                ),
            }
        }
    }
    let hash = hasher.finish();
    writeln!(table, "pub(crate) const SOURCE_HASH: u64 = {hash};")?;
    Ok(fs::write(out.join("shaders.rs"), table)?)
}

fn read_folder(name: &str) -> Result<Files> {
    fs::read_dir(Path::new("shaders").join(name))?
        .map(|entry| {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            Ok((name, fs::read_to_string(entry.path())?))
        })
        .collect()
}

/// Compiles the variants that no earlier build has, and returns the shader's declaration.
fn declare(name: &str, source: &str, includes: &Files, out: &Path) -> Result<String> {
    let mut hasher = DefaultHasher::new();
    (source, includes).hash(&mut hasher);
    let hash = hasher.finish();

    let bits = || (0..MACROS.len()).map(|bit| (1u8 << bit, MACROS[bit]));
    let masks: Vec<u8> = source
        .lines()
        .filter(|line| line.starts_with("#pragma variants"))
        .map(|line| {
            let named = bits().filter(|(_, name)| line.contains(name));
            named.map(|(bit, _)| bit).sum()
        })
        .collect();
    let is_offered = |&variant: &u8| variant == 0 || masks.iter().any(|mask| variant & !mask == 0);

    let mut variants = String::new();
    for variant in (0..1 << MACROS.len()).filter(is_offered) {
        let path = out.join(format!("{name}-{variant}-{hash:016x}.spv"));
        if !path.exists() {
            let chosen = bits().filter(|(bit, _)| variant & bit != 0);
            let macros: Vec<_> = chosen.map(|(_, name)| name).collect();
            let words = glsl::compile(source, &macros, &|file| includes.get(file).cloned())?;
            let bytes: Vec<u8> = words.into_iter().flat_map(u32::to_le_bytes).collect();
            let partial = path.with_extension("partial");
            fs::write(&partial, bytes)?;
            fs::rename(partial, &path)?;
        }
        write!(variants, "(Variant({variant}), include_bytes!({path:?})), ")?;
    }
    Ok(format!(
        "pub(crate) static {}: Shader = \
         Shader {{ name: {name:?}, hash: {hash}, variants: &[{variants}] }};\n",
        name.to_uppercase()
    ))
}
