//! The kernels that a device has, by the names that force them.

use tilewise_sparse::KernelDispatcher;
use tilewise_stage::Method;

use crate::{DType, DeviceInfo, Precision};

/// The kernels for each product in one element type.
#[derive(Default)]
pub(super) struct Kernels {
    pub(super) dense: Vec<(&'static str, Precision)>,
    pub(super) spmv: Vec<&'static str>,
    pub(super) spmm: Vec<&'static str>,
    pub(super) spgemm: Vec<&'static str>,
    pub(super) sddmm: Vec<&'static str>,
}

impl Kernels {
    pub(super) fn of(device: &DeviceInfo, dtype: DType) -> Self {
        let all = match device.kind {
            #[cfg(feature = "vulkan")]
            kind if kind != crate::DeviceKind::Cpu => Self::vulkan(device, dtype),
            _ => Self::cpu(dtype),
        };
        match is_summed(dtype) {
            true => all,
            // The sparse kernels take a narrow type only after widening it.
            false => Self {
                dense: all.dense,
                ..Self::default()
            },
        }
    }

    fn cpu(dtype: DType) -> Self {
        let converts = |method: &Method| matches!(method, Method::MatrixVector | Method::Packed);
        let methods = Method::ALL
            .iter()
            .filter(|method| is_summed(dtype) || converts(method));
        Self {
            dense: methods
                .map(|method| (method.name(), Precision::Exact))
                .collect(),
            spmv: KernelDispatcher::SPMV_KERNELS.into(),
            spmm: KernelDispatcher::SPMM_KERNELS.into(),
            spgemm: KernelDispatcher::SPGEMM_KERNELS.into(),
            sddmm: KernelDispatcher::SDDMM_KERNELS.into(),
        }
    }

    #[cfg(feature = "vulkan")]
    fn vulkan(device: &DeviceInfo, dtype: DType) -> Self {
        use tilewise_vulkan::{DevicePlanner, GemmKernel};

        let plain = [GemmKernel::Tiled, GemmKernel::MatrixVector];
        let mut dense = Vec::from(plain.map(|kernel| (kernel.name(), Precision::Exact)));
        if dtype != DType::F64 && device.precisions.contains(&Precision::Split) {
            dense.push((GemmKernel::MatrixCores.name(), Precision::Split));
        }
        let mixed = KernelDispatcher::DEVICE_SPMM_KERNELS;
        let takes_columns = |name: &&str| !["segmented", "ell", "diagonal"].contains(name);
        Self {
            dense,
            spmv: mixed.into(),
            spmm: mixed.iter().copied().filter(takes_columns).collect(),
            spgemm: KernelDispatcher::DEVICE_SPGEMM_KERNELS.into(),
            sddmm: KernelDispatcher::DEVICE_SDDMM_KERNELS.into(),
        }
    }
}

/// Whether sums of `dtype` are taken in that type.
pub(super) fn is_summed(dtype: DType) -> bool {
    dtype.accumulator() == dtype
}
