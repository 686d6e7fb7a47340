//! The kernels that a device has, by the names that force them.

use tilewise_sparse::KernelDispatcher;
use tilewise_stage::Method;

use crate::{Context, DType, Precision};

/// The kernels for each product in one element type.
#[derive(Default)]
pub(super) struct Kernels {
    pub(super) dense: Vec<(&'static str, Precision)>,
    pub(super) spmv: Vec<&'static str>,
    pub(super) spmm: Vec<&'static str>,
    pub(super) spgemm: Vec<&'static str>,
    pub(super) sddmm: Vec<&'static str>,
    pub(super) semiring: Vec<&'static str>,
    /// Whether it has the operators that follow a sparse pattern.
    pub(super) has_sparse_operators: bool,
}

impl Kernels {
    pub(super) fn of(context: &Context, dtype: DType) -> Self {
        match context.device().kind {
            #[cfg(feature = "vulkan")]
            kind if kind != crate::DeviceKind::Cpu => context
                .vulkan()
                .map(|device| Self::vulkan(device.info(), dtype))
                .unwrap_or_default(),
            _ => Self::cpu(dtype),
        }
    }

    fn cpu(dtype: DType) -> Self {
        let converts = |method: &Method| matches!(method, Method::MatrixVector | Method::Packed);
        let methods = Method::ALL
            .iter()
            .filter(|method| is_summed(dtype) || converts(method));
        let dense = methods
            .map(|method| (method.name(), Precision::Exact))
            .collect();
        if !is_summed(dtype) {
            // The sparse kernels take a narrow type only after widening it.
            return Self {
                dense,
                ..Self::default()
            };
        }
        Self {
            dense,
            spmv: KernelDispatcher::SPMV_KERNELS.into(),
            spmm: KernelDispatcher::SPMM_KERNELS.into(),
            spgemm: KernelDispatcher::SPGEMM_KERNELS.into(),
            sddmm: KernelDispatcher::SDDMM_KERNELS.into(),
            semiring: match dtype.is_complex() {
                true => Vec::new(),
                false => [KernelDispatcher::SEMIRING_KERNELS, &["rows", "columns"]].concat(),
            },
            has_sparse_operators: true,
        }
    }

    #[cfg(feature = "vulkan")]
    fn vulkan(device: &tilewise_vulkan::DeviceInfo, dtype: DType) -> Self {
        use tilewise_vulkan::{DevicePlanner, GemmKernel};

        let plain = [GemmKernel::Tiled, GemmKernel::MatrixVector];
        let mut dense = Vec::from(plain.map(|kernel| (kernel.name(), Precision::Exact)));
        let on_cores = match dtype {
            DType::F64 | DType::C64 | DType::I8 => DType::I8,
            _ => DType::F16,
        };
        if device.matrix_shape_for(on_cores).is_some() {
            dense.push((GemmKernel::MatrixCores.name(), Precision::Split));
        }
        let mixed = KernelDispatcher::DEVICE_SPMM_KERNELS;
        let takes_columns = |name: &&str| !["segmented", "ell", "diagonal"].contains(name);
        let (spmv, spmm) = match dtype {
            DType::I8 => (vec![], vec![]),
            DType::F32 | DType::F64 => (
                mixed.into(),
                mixed.iter().copied().filter(takes_columns).collect(),
            ),
            DType::C32 | DType::C64 => (vec!["rows"], vec!["rows"]),
            _ => (vec!["rows", "segmented"], vec!["rows"]),
        };
        let is_full = matches!(dtype, DType::F32 | DType::F64);
        let if_full = |names: &[&'static str]| if is_full { names.into() } else { Vec::new() };
        Self {
            dense,
            spmv,
            spmm,
            spgemm: if_full(KernelDispatcher::DEVICE_SPGEMM_KERNELS),
            sddmm: if_full(KernelDispatcher::DEVICE_SDDMM_KERNELS),
            semiring: if_full(&["dots", "symbolic", "rows"]),
            has_sparse_operators: is_full,
        }
    }
}

/// Whether sums of `dtype` are taken in that type.
pub(super) fn is_summed(dtype: DType) -> bool {
    dtype.accumulator() == dtype
}
