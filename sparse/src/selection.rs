//! The kernels of a product, and the record of which one was selected. Plans on the CPU and on a
//! device both use these.

use core::fmt;

use crate::{Result, SparseError};

/// An enum of the kernels of one product.
pub trait KernelSet: Copy + PartialEq + 'static {
    /// The product's name, such as `SpMV`.
    const PRODUCT: &'static str;
    /// Every kernel.
    const ALL: &'static [Self];
    /// Their names, in the same order.
    const NAMES: &'static [&'static str];

    /// The name by which the kernel is printed and forced.
    fn name(self) -> &'static str {
        Self::NAMES[Self::ALL.iter().take_while(|&&other| other != self).count()]
    }

    /// Selects this kernel.
    fn because(self, reason: &'static str) -> Selected<Self> {
        Selected {
            kernel: self,
            reason,
            name: self.name(),
            product: Self::PRODUCT,
        }
    }

    /// Selects the kernel that a caller forces.
    ///
    /// # Errors
    /// If no kernel has that name.
    fn named(name: &str) -> Result<Selected<Self>> {
        let unknown = SparseError::UnknownKernel {
            product: Self::PRODUCT,
            known: Self::NAMES,
        };
        let index = Self::NAMES.iter().position(|&known| known == name);
        Ok(Self::ALL[index.ok_or(unknown)?].because("it was asked for by name"))
    }
}

/// Declares a [`KernelSet`] with its public names.
macro_rules! kernel_set {
    ($(#[$doc:meta])* $set:ident of $product:literal { $($variant:ident = $name:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum $set {
            $($variant,)*
        }

        impl crate::selection::KernelSet for $set {
            const PRODUCT: &'static str = $product;
            const ALL: &'static [Self] = &[$(Self::$variant),*];
            const NAMES: &'static [&'static str] = &[$($name),*];
        }
    };
}
pub(crate) use kernel_set;

/// A kernel, and why it was selected. Printing it says both.
#[derive(Clone, Copy, Debug)]
pub struct Selected<K = ()> {
    /// The kernel, as a member of its [`KernelSet`].
    pub kernel: K,
    /// Why it was selected.
    pub reason: &'static str,
    name: &'static str,
    product: &'static str,
}

impl Selected {
    /// The record of a kernel that belongs to no set, since there is no other to select.
    pub(crate) const fn only(
        product: &'static str,
        name: &'static str,
        reason: &'static str,
    ) -> Self {
        Self {
            kernel: (),
            reason,
            name,
            product,
        }
    }
}

impl<K> Selected<K> {
    /// The name of the kernel.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The same record for callers, to whom a kernel is only a name.
    pub(crate) fn erased(&self) -> Selected {
        Selected {
            kernel: (),
            reason: self.reason,
            name: self.name,
            product: self.product,
        }
    }
}

impl<K> fmt::Display for Selected<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} by the {} kernel: {}",
            self.product, self.name, self.reason
        )
    }
}
