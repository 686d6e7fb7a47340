//! The Vulkan backend's kernels for the library's operators.

mod product;
mod sparse;
mod storage;
mod streamed;
mod transfer;
mod tuning;
mod vector;

use std::sync::{Arc, OnceLock};

use tilewise_core::DType;
use tilewise_sparse::dispatch::{
    Arguments, Call, DispatchError, DispatchKey, DispatchKeySet, Dispatcher, Operator, Returns,
};
use tilewise_vulkan::{DeviceClass, DeviceSparseOptions};

use crate::{Device, DeviceInfo, DeviceKind, Precision};

type Result<T> = std::result::Result<T, DispatchError>;
type Vulkan = tilewise_vulkan::Device;

const DENSE: DispatchKey = DispatchKey::VULKAN;
const SPARSE: DispatchKey = DispatchKey::SPARSE_VULKAN;

pub(crate) fn list() -> Vec<DeviceInfo> {
    let devices = tilewise_vulkan::devices().unwrap_or_default();
    devices
        .iter()
        .enumerate()
        .map(|(index, info)| describe(index, info))
        .collect()
}

fn describe(index: usize, info: &tilewise_vulkan::DeviceInfo) -> DeviceInfo {
    let limits = info.limits();
    let dtypes = [DType::F16, DType::BF16, DType::F32]
        .into_iter()
        .chain(limits.f64.then_some(DType::F64));
    DeviceInfo {
        device: Device::VulkanAt(index),
        name: info.name().into(),
        kind: match info.class() {
            DeviceClass::Discrete => DeviceKind::Discrete,
            DeviceClass::Software => DeviceKind::Software,
            _ => DeviceKind::Integrated,
        },
        memory: limits.memory,
        dtypes: dtypes.collect(),
        precisions: if limits.matrix_cores {
            Precision::ALL.into()
        } else {
            vec![Precision::Exact]
        },
    }
}

/// A context's Vulkan device, which is opened when it is first needed.
#[derive(Clone)]
pub(crate) struct Gpu {
    wanted: Device,
    opened: Arc<OnceLock<std::result::Result<(Vulkan, DeviceInfo), String>>>,
}

impl Gpu {
    /// No download may take more than `memory_limit` bytes.
    pub(crate) fn register(
        dispatcher: &Dispatcher,
        wanted: Device,
        memory_limit: u64,
    ) -> Result<Self> {
        let gpu = Self {
            wanted,
            opened: Arc::default(),
        };
        let registrar = Registrar {
            dispatcher,
            gpu: &gpu,
        };
        transfer::register(&registrar, memory_limit)?;
        vector::register(&registrar)?;
        product::register(&registrar)?;
        sparse::register(&registrar)?;
        Ok(gpu)
    }

    /// Works on `device`, in place of one that it would open.
    pub(crate) fn adopt(&self, device: Vulkan) {
        let listed = tilewise_vulkan::devices().unwrap_or_default();
        let index = listed
            .iter()
            .position(|info| info.name() == device.info().name());
        let mut info = describe(index.unwrap_or(0), device.info());
        if index.is_none() {
            info.device = Device::Vulkan;
        }
        self.opened.get_or_init(|| Ok((device, info)));
    }

    pub(crate) fn device(&self) -> std::result::Result<&Vulkan, &str> {
        self.opened().map(|(device, _)| device)
    }

    pub(crate) fn is_open(&self) -> bool {
        matches!(self.opened.get(), Some(Ok(_)))
    }

    /// The device, or why there is none.
    pub(crate) fn open(&self) -> std::result::Result<&DeviceInfo, &str> {
        self.opened().map(|(_, info)| info)
    }

    fn opened(&self) -> std::result::Result<&(Vulkan, DeviceInfo), &str> {
        let opened = self.opened.get_or_init(|| {
            let all = tilewise_vulkan::devices().map_err(|error| error.to_string())?;
            let index = if let Device::VulkanAt(index) = self.wanted {
                index
            } else {
                0
            };
            let missing = || {
                format!(
                    "the Vulkan devices are numbered from 0 to {}",
                    all.len() - 1
                )
            };
            let info = all.get(index).ok_or_else(missing)?;
            if self.wanted == Device::Auto && info.class() == DeviceClass::Software {
                return Err("the only Vulkan drivers run in software".into());
            }
            Ok((
                info.open().map_err(|error| error.to_string())?,
                describe(index, info),
            ))
        });
        opened.as_ref().map_err(String::as_str)
    }
}

struct Registrar<'a> {
    dispatcher: &'a Dispatcher,
    gpu: &'a Gpu,
}

impl Registrar<'_> {
    fn on<A: Arguments, R: Returns>(
        &self,
        keys: impl Into<DispatchKeySet>,
        operator: Operator<A, R>,
        kernel: impl Fn(&Vulkan, &Call<'_>, A::Borrowed<'_>) -> Result<R> + Send + Sync + 'static,
    ) -> Result<()> {
        self.where_able(keys, operator, |_, _| true, kernel)
    }

    /// Registers a kernel that leaves to the CPU fallback the calls that it is not `able` to serve.
    fn where_able<A: Arguments, R: Returns>(
        &self,
        keys: impl Into<DispatchKeySet>,
        operator: Operator<A, R>,
        able: impl Fn(&Vulkan, &A::Borrowed<'_>) -> bool + Send + Sync + 'static,
        kernel: impl Fn(&Vulkan, &Call<'_>, A::Borrowed<'_>) -> Result<R> + Send + Sync + 'static,
    ) -> Result<()> {
        let gpu = self.gpu.clone();
        let kernel = operator.kernel(move |call, arguments| {
            let (device, _) = gpu.opened().map_err(DispatchError::kernel)?;
            match able(device, &arguments) {
                true => kernel(device, call, arguments),
                false => call.fall_back::<A, R>(arguments),
            }
        });
        for key in keys.into().iter() {
            self.dispatcher
                .register_impl(operator.name(), key, kernel.clone(), "tilewise Vulkan")?
                .keep();
        }
        Ok(())
    }
}

fn sparse_options(kernel: Option<&str>) -> DeviceSparseOptions<'_> {
    kernel
        .into_iter()
        .fold(DeviceSparseOptions::new(), DeviceSparseOptions::with_kernel)
}

/// Gives an error of the backend the dispatcher's type.
trait OrKernelError<T> {
    fn or_kernel_error(self) -> Result<T>;
}

impl<T> OrKernelError<T> for tilewise_vulkan::Result<T> {
    fn or_kernel_error(self) -> Result<T> {
        self.map_err(|error| match error {
            tilewise_vulkan::Error::Core(error) => error.into(),
            tilewise_vulkan::Error::Sparse(error) => error.into(),
            other => DispatchError::kernel(other),
        })
    }
}

/// [`with_dtype`](crate::with_dtype), for the types that shaders compute in.
macro_rules! with_float {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_float!(@arms $dtype, $T, $body, F16 $crate::f16, BF16 $crate::bf16, F32 f32, F64 f64)
    };
    (@arms $dtype:expr, $T:ident, $body:expr, $($variant:ident $type:ty),*) => {
        match $dtype {
            $($crate::DType::$variant => {
                type $T = $type;
                $body
            })*
            other => Err($crate::dispatch::DispatchError::wrong_operand("a real float type", other)),
        }
    };
}
use with_float;
