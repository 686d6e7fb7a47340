//! An operand that carries what planning found out about it.

use core::any::Any;

use spin::mutex::{SpinMutex, SpinMutexGuard};
use tilewise_core::{DType, Shape};

use crate::dispatch::{Array, DispatchKeySet, HostView, HostViewMut, Operand};

/// Passes for its `array` with every operator. The kernels that know of `P` also use the plan.
pub(super) struct Planned<P> {
    array: Array,
    state: SpinMutex<State<P>>,
}

pub(super) struct State<P> {
    pub(super) plan: P,
    /// Whether the array's values may have been written since the plan last took them.
    pub(super) is_stale: bool,
}

impl<P> Planned<P> {
    pub(super) fn new(array: Array, plan: P) -> Self {
        Self {
            array,
            state: SpinMutex::new(State {
                plan,
                is_stale: false,
            }),
        }
    }

    pub(super) fn parts(&mut self) -> (&mut Array, &mut P) {
        (&mut self.array, &mut self.state.get_mut().plan)
    }

    /// `None` while another thread runs the plan: planning afresh is better than spinning.
    pub(super) fn claim(&self) -> Option<SpinMutexGuard<'_, State<P>>> {
        self.state.try_lock()
    }
}

impl<P: Send + 'static> Operand for Planned<P> {
    fn keys(&self) -> DispatchKeySet {
        self.array.keys()
    }
    fn dtype(&self) -> DType {
        self.array.dtype()
    }
    fn shape(&self) -> Shape {
        self.array.shape()
    }
    fn stored(&self) -> usize {
        self.array.stored()
    }
    fn host(&self) -> Option<HostView<'_>> {
        self.array.host()
    }
    fn host_mut(&mut self) -> Option<HostViewMut<'_>> {
        self.state.get_mut().is_stale = true;
        self.array.host_mut()
    }
    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
    fn as_any_mut(&mut self) -> Option<&mut dyn Any> {
        Some(self)
    }
}
