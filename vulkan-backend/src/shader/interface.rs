//! Checks a user's shader against the argument layout.

use vulkano::shader::ShaderModule;
use vulkano::shader::spirv::{
    Decoration, ExecutionMode, ExecutionModel, Id, Instruction, Spirv, StorageClass,
};

use super::Arguments;
use crate::Limits;

/// `first_group`, a gap, and the address of the views.
pub(crate) const HEADER_BYTES: usize = 16;

/// What a launch has to know of a shader.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Interface {
    pub(crate) invocations: usize,
    /// The bytes of push constants after the header.
    pub(crate) scalar_bytes: usize,
}

impl Interface {
    /// Reads the interface of `module`, which is made from `spirv`, or says what is wrong with it.
    pub(crate) fn of(
        module: &std::sync::Arc<ShaderModule>,
        spirv: &Spirv,
        limits: Limits,
    ) -> Result<Self, String> {
        let entry_point = module.entry_point_with_execution("main", ExecutionModel::GLCompute);
        let entry_point = entry_point.ok_or("it has no compute entry point named `main`")?;
        let info = entry_point.info();
        if !info.descriptor_binding_requirements.is_empty() {
            return Err("it binds descriptors, but operands are passed by address".into());
        }
        let end = info
            .push_constant_requirements
            .map_or(0, |range| (range.offset + range.size) as usize);
        if !has_header(spirv) {
            return Err(
                "its push constants do not start with `uint first_group; Views views;`".into(),
            );
        } else if end > Arguments::MAX_BYTES {
            return Err(format!(
                "it has {end} bytes of push constants, and {} are allowed",
                Arguments::MAX_BYTES
            ));
        }

        let size = spirv
            .execution_modes()
            .iter()
            .find_map(|instruction| match *instruction {
                Instruction::ExecutionMode {
                    mode:
                        ExecutionMode::LocalSize {
                            x_size,
                            y_size: 1,
                            z_size: 1,
                        },
                    ..
                } => Some(x_size as usize),
                _ => None,
            });
        match size.ok_or("its workgroups must have a literal `local_size_x`, and no other size")? {
            invocations if invocations > limits.invocations => Err(format!(
                "its workgroups have {invocations} invocations, and the device allows {}",
                limits.invocations
            )),
            invocations => Ok(Self {
                invocations,
                scalar_bytes: end.saturating_sub(HEADER_BYTES),
            }),
        }
    }
}

/// Whether the push constants have a 32-bit integer at offset 0, and an address at offset 8.
fn has_header(spirv: &Spirv) -> bool {
    let block = spirv
        .types()
        .iter()
        .find_map(|instruction| match *instruction {
            Instruction::TypePointer {
                storage_class: StorageClass::PushConstant,
                ty,
                ..
            } => match spirv.id(ty).instruction() {
                Instruction::TypeStruct { member_types, .. } => Some((spirv.id(ty), member_types)),
                _ => None,
            },
            _ => None,
        });
    let Some((block, types)) = block else {
        return false;
    };
    let member = |index: usize, at: u32| -> Option<Id> {
        let is_at = |instruction: &Instruction| matches!(*instruction, Instruction::MemberDecorate { decoration: Decoration::Offset { byte_offset }, .. } if byte_offset == at);
        block
            .members()
            .get(index)?
            .decorations()
            .iter()
            .any(is_at)
            .then(|| types[index])
    };
    let [first_group, views] =
        [member(0, 0), member(1, 8)].map(|id| Some(spirv.id(id?).instruction()));
    matches!(first_group, Some(Instruction::TypeInt { width: 32, .. }))
        && matches!(
            views,
            Some(Instruction::TypePointer {
                storage_class: StorageClass::PhysicalStorageBuffer,
                ..
            })
        )
}
