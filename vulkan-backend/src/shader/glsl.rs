//! GLSL to SPIR-V. The build script and the `glsl` feature share this file.

use glslang::include::{IncludeHandler, IncludeResult, IncludeType};
use glslang::{
    Compiler, CompilerOptions, ShaderInput, ShaderSource, ShaderStage, SpirvVersion, Target,
    VulkanVersion,
};

/// Finds the text of an included file.
struct Includes<'a>(&'a dyn Fn(&str) -> Option<String>);

impl IncludeHandler for Includes<'_> {
    fn include(&mut self, _: IncludeType, name: &str, _: &str, _: usize) -> Option<IncludeResult> {
        let (data, name) = (self.0(name)?, name.to_owned());
        Some(IncludeResult { name, data })
    }
}

/// Compiles a compute shader for Vulkan 1.2 with `macros` defined, or returns the compiler's log.
pub(crate) fn compile(
    source: &str,
    macros: &[&str],
    includes: &dyn Fn(&str) -> Option<String>,
) -> Result<Vec<u32>, String> {
    if source.contains('\0') {
        return Err("the source contains a null character".into());
    }
    let compiler = Compiler::acquire().ok_or("glslang did not start")?;
    let options = CompilerOptions {
        target: Target::Vulkan {
            version: VulkanVersion::Vulkan1_2,
            spirv_version: SpirvVersion::SPIRV1_5,
        },
        ..CompilerOptions::default()
    };
    let macros: Vec<_> = macros.iter().map(|&name| (name, Some("1"))).collect();
    let (source, mut includes) = (ShaderSource::from(source), Includes(includes));
    let stage = ShaderStage::Compute;
    ShaderInput::new(&source, stage, &options, Some(&macros), Some(&mut includes))
        .and_then(|input| compiler.create_shader(input)?.compile())
        .map_err(|error| error.to_string())
}
