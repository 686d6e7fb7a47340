//! Users' own compute shaders.
#![allow(unsafe_code)]

use std::fmt;
use std::sync::Arc;

use bytemuck::NoUninit;
use tilewise_core::Element;
use vulkano::Validated;
use vulkano::shader::spirv::Spirv;
use vulkano::shader::{ShaderModule, ShaderModuleCreateInfo};

use crate::runtime::Block;
use crate::shader::interface::Interface;
use crate::shader::{Arguments, Kernel};
use crate::{Device, Error, Result, TensorViewExpand, TensorViewExpandMut};

/// The most views of one launch.
const MAX_VIEWS: usize = 64;

/// A compute shader of the caller's, in the device's stream of operations.
///
/// Its push constants start with the two members below, and may go on with up to 112 bytes of
/// scalars. `views.at[i]` is the `i`-th view of the [`KernelArguments`].
///
/// ```glsl
/// #version 460
/// #extension GL_GOOGLE_include_directive : require
/// #include "view.glsl"
///
/// layout(local_size_x = 64) in;
/// layout(push_constant) uniform Arguments {
///     uint first_group;
///     Views views;
///     float factor;
/// };
///
/// void main() {
///     View y = views.at[0], x = views.at[1];
///     uint index = GROUP_INDEX * gl_WorkGroupSize.x + gl_LocalInvocationIndex;
///     if (index >= y.len) return;
///     Axes at = view_coordinates(y, index);
///     view_store(y, at, factor * view_load(x, at));
/// }
/// ```
#[derive(Clone)]
pub struct CustomKernel {
    device: Device,
    kernel: Kernel,
    interface: Interface,
    views: usize,
}

impl CustomKernel {
    /// The GLSL files that a shader may include, by name.
    pub const INCLUDES: &[(&str, &str)] = &[
        (
            "activation.glsl",
            include_str!("../shaders/include/activation.glsl"),
        ),
        (
            "memory.glsl",
            include_str!("../shaders/include/memory.glsl"),
        ),
        (
            "prelude.glsl",
            include_str!("../shaders/include/prelude.glsl"),
        ),
        ("stage.glsl", include_str!("../shaders/include/stage.glsl")),
        ("view.glsl", include_str!("../shaders/include/view.glsl")),
    ];

    /// Builds a kernel that takes `views` views.
    ///
    /// # Safety
    /// The words must be valid SPIR-V whose shared memory fits the device. Whatever views and
    /// scalars it is launched with, the shader must end, read only inside those views, and write
    /// only inside the outputs. `view_load` and `view_store` keep inside a view.
    ///
    /// # Errors
    /// If the shader does not follow the argument layout, or needs what the device lacks.
    pub unsafe fn from_spirv(device: &Device, words: &[u32], views: usize) -> Result<Self> {
        let refusal = |reason: String| Error::Shader { reason };
        if views > MAX_VIEWS {
            return Err(refusal(format!(
                "it takes {views} views, and {MAX_VIEWS} are allowed"
            )));
        }
        let spirv = Spirv::new(words).map_err(|error| refusal(error.to_string()))?;
        // SAFETY: The caller vouches for the words.
        let module = unsafe {
            ShaderModule::new(
                device.queue().device().clone(),
                ShaderModuleCreateInfo::new(words),
            )
        };
        let module = module.map_err(|error| match error {
            Validated::Error(error) => refusal(error.to_string()),
            Validated::ValidationError(error) => refusal(error.to_string()),
        })?;
        let interface = Interface::of(&module, &spirv, device.limits()).map_err(refusal)?;
        let kernel = Kernel::from_spirv(words);
        device.pipelines().get(&kernel)?;
        Ok(Self {
            device: device.clone(),
            kernel,
            interface,
            views,
        })
    }

    /// As [`from_spirv`](Self::from_spirv), from GLSL that may include any of [`INCLUDES`](Self::INCLUDES).
    ///
    /// # Safety
    /// As for [`from_spirv`](Self::from_spirv).
    ///
    /// # Errors
    /// Also if the source does not compile.
    #[cfg(feature = "glsl")]
    pub unsafe fn from_glsl(device: &Device, source: &str, views: usize) -> Result<Self> {
        let include = |name: &str| {
            Self::INCLUDES
                .iter()
                .find(|(known, _)| *known == name)
                .map(|(_, text)| (*text).to_owned())
        };
        let words = crate::shader::glsl::compile(source, &[], &include)
            .map_err(|reason| Error::Shader { reason })?;
        // SAFETY: glslang writes valid SPIR-V, and the caller answers for what it does.
        unsafe { Self::from_spirv(device, &words, views) }
    }

    /// The invocations in a workgroup.
    pub fn workgroup_size(&self) -> usize {
        self.interface.invocations
    }

    /// Queues `workgroups` workgroups, numbered by `GROUP_INDEX`, after all earlier operations.
    ///
    /// # Errors
    /// If the arguments are not those that the shader takes, or a view is on another device.
    pub fn launch(&self, workgroups: usize, arguments: KernelArguments) -> Result<()> {
        let KernelArguments {
            blocks,
            views,
            scalars,
        } = arguments;
        let (expected, found) = (
            (self.views, self.interface.scalar_bytes),
            (blocks.len(), scalars.len()),
        );
        if expected != found {
            let describe = |(views, bytes)| format!("{views} views and {bytes} bytes of scalars");
            return Err(Error::Shader {
                reason: format!("it takes {}, not {}", describe(expected), describe(found)),
            });
        }
        let mut work = self.device.work();
        blocks
            .iter()
            .try_for_each(|block| work.address(block).map(drop))?;
        let header = Arguments::new().addresses([work.table(&views?)?]);
        let word = |bytes: &[u8]| {
            u32::from_ne_bytes(std::array::from_fn(|byte| {
                bytes.get(byte).copied().unwrap_or(0)
            }))
        };
        work.launch(
            &self.kernel,
            workgroups,
            scalars.chunks(4).map(word).fold(header, Arguments::word),
        )?;
        work.queue()
    }
}

impl fmt::Debug for CustomKernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CustomKernel")
            .field("views", &self.views)
            .field("interface", &self.interface)
            .finish_non_exhaustive()
    }
}

/// The views and scalars for one launch of a [`CustomKernel`], each in the order of the calls.
#[derive(Debug)]
#[must_use]
pub struct KernelArguments {
    blocks: Vec<Arc<Block>>,
    /// The expanded views, or why one could not be.
    views: Result<Vec<u32>>,
    scalars: Vec<u8>,
}

impl Default for KernelArguments {
    fn default() -> Self {
        Self::new()
    }
}

impl KernelArguments {
    /// No arguments yet.
    pub fn new() -> Self {
        Self {
            blocks: Vec::new(),
            views: Ok(Vec::new()),
            scalars: Vec::new(),
        }
    }

    /// Adds a view that the shader reads.
    pub fn input<'a, T: Element>(mut self, view: impl Into<TensorViewExpand<'a, T>>) -> Self {
        let view = view.into();
        self.blocks.push(view.raw().block.clone());
        self.views = self
            .views
            .and_then(|words| Ok([words, view.expand()?].concat()));
        self
    }

    /// Adds a view that the shader may write.
    pub fn output<'a, T: Element>(self, view: impl Into<TensorViewExpandMut<'a, T>>) -> Self {
        self.input(view.into().view())
    }

    /// Adds a push constant, aligned as its Rust type is.
    pub fn scalar<T: NoUninit>(mut self, value: T) -> Self {
        self.scalars
            .resize(self.scalars.len().next_multiple_of(align_of::<T>()), 0);
        self.scalars.extend(bytemuck::bytes_of(&value));
        self
    }
}
