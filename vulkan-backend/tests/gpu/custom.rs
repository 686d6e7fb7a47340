//! Users' shaders, and the includes that they get, against the CPU's views and layouts.
#![allow(unsafe_code)]

use tilewise_core::{
    ClampMode, StageLayout, StageMemoryConfig, Swizzle, Tensor, TileOrder, TilingLayout, f16,
};
use tilewise_vulkan::{CustomKernel, Device, Error, KernelArguments};

use crate::support::{device, poisoned, random};

/// A kernel that runs `body` with `at` set to each position of its first view, `y`.
fn kernel(device: &Device, views: usize, scalars: &str, body: &str) -> CustomKernel {
    let source = format!(
        r#"#version 460
        #extension GL_GOOGLE_include_directive : require
        #include "stage.glsl"
        #include "view.glsl"
        layout(local_size_x = 32) in;
        layout(push_constant) uniform Arguments {{ uint first_group; Views views; {scalars} }};
        void main() {{
            View y = views.at[0];
            uint index = GROUP_INDEX * 32 + gl_LocalInvocationIndex;
            if (index >= y.len) return;
            Axes at = view_coordinates(y, index);
            {body}
        }}"#
    );
    // SAFETY: The bodies reach memory only through `view_load` and `view_store`.
    unsafe { CustomKernel::from_glsl(device, &source, views) }.unwrap()
}

#[test]
fn shaders_and_the_cpu_see_the_same_views() {
    let Some(device) = device() else { return };
    // The shader slices and permutes a view that the host has sliced and permuted already.
    let body = "View x = view_permuted(view_slice(views.at[1], axes(1, 0, 2), axes(4, 1, 3)), axes(2, 0, 1));
        view_store(y, at, view_load(x, axes(at[0] - margin, at[1] - margin, at[2] - 1)));
        view_store(y, axes(at[0], at[1] + y.shape[1], at[2]), 99.0);";
    let kernel = kernel(device, 2, "int margin;", body);
    let host = random::<f16>([7, 6, 13], 1);
    let tensor = device.upload(&host).unwrap();
    for mode in [
        ClampMode::Constant(f16::ONE),
        ClampMode::Edge,
        ClampMode::Repeat,
        ClampMode::MirroredRepeat,
    ] {
        let x = tensor
            .view()
            .slice([1, 2, 3], [6, 3, 9])
            .unwrap()
            .permuted([2, 1, 0])
            .unwrap()
            .stepped(0, -1)
            .unwrap();
        let mut y = poisoned::<f32>(device, [19, 20, 3]);
        let arguments = KernelArguments::new()
            .output(&mut y)
            .input(x.with_clamp_mode(mode))
            .scalar(8i32);
        kernel
            .launch(
                (19 * 20 * 3usize).div_ceil(kernel.workgroup_size()),
                arguments,
            )
            .unwrap();

        let x = host
            .view()
            .slice([1, 2, 3], [6, 3, 9])
            .unwrap()
            .permuted([2, 1, 0])
            .unwrap()
            .stepped(0, -1)
            .unwrap();
        let x = x
            .slice([1, 0, 2], [4, 1, 3])
            .unwrap()
            .permuted([2, 0, 1])
            .unwrap()
            .with_clamp_mode(mode);
        let load = |[i, j, k]: [usize; 3]| {
            x.load([i as isize - 8, j as isize - 8, k as isize - 1])
                .unwrap()
                .to_f32()
        };
        assert_eq!(
            y.to_host().unwrap(),
            Tensor::from_fn([19, 20, 3], load).unwrap(),
            "{mode:?}"
        );
    }
}

#[test]
fn shaders_and_the_cpu_lay_stages_out_alike() {
    let Some(device) = device() else { return };
    let body = "Stage stage = Stage(uvec2(2, 8), uvec2(4, 3), tiling, 2, 4);
        view_store(y, at, stage_swizzle(4 * stage_offset(stage, uvec2(at[0], at[1])), bits));";
    let kernel = kernel(device, 1, "uint tiling, bits;", body);
    let config = StageMemoryConfig::new([2, 8])
        .with_tiles_per_partition([4, 3])
        .with_planes(2)
        .with_vector_size(4);
    let contiguous = [
        TileOrder::RowMajor,
        TileOrder::ColumnMajor,
        TileOrder::Ordered,
    ]
    .map(TilingLayout::Contiguous);
    let tilings = contiguous
        .into_iter()
        .chain([TilingLayout::Strided { padding: 1 }]);
    for ((code, tiling), swizzle) in
        (0u32..)
            .zip(tilings)
            .zip([Swizzle::B128, Swizzle::B64, Swizzle::B32, Swizzle::None])
    {
        let (layout, mut y) = (
            StageLayout::new(config.finish().unwrap(), tiling).unwrap(),
            poisoned::<f32>(device, [8, 24]),
        );
        kernel
            .launch(
                6,
                KernelArguments::new()
                    .output(&mut y)
                    .scalar(code)
                    .scalar(swizzle.bits()),
            )
            .unwrap();
        let offset = |[row, column]: [usize; 2]| {
            swizzle.apply(4 * layout.offset(row, column).unwrap()) as f32
        };
        assert_eq!(
            y.to_host().unwrap(),
            Tensor::from_fn([8, 24], offset).unwrap(),
            "{tiling:?}"
        );
    }
}

#[test]
fn a_shader_or_a_launch_off_the_layout_is_refused() {
    let Some(device) = device() else { return };
    let refusal = |size: &str, declarations: &str, body: &str| {
        let source = format!(
            "#version 460\n#extension GL_GOOGLE_include_directive : require\n#include \"view.glsl\"\n\
             layout({size}) in; {declarations} void main() {{ {body} }}"
        );
        // SAFETY: None of these is ever launched.
        unsafe { CustomKernel::from_glsl(device, &source, 1) }
            .unwrap_err()
            .to_string()
    };
    let block = |members: &str| format!("layout(push_constant) uniform Arguments {{ {members} }};");
    let (size, header, store) = (
        "local_size_x = 32",
        block("uint first_group; Views views;"),
        "view_store(views.at[0], axes(0), 1.0);",
    );
    let bound = format!("{header} layout(binding = 0) buffer Bound {{ float x; }};");
    for (message, expected) in [
        (
            refusal(size, &block("Views views; uint first_group;"), store),
            "do not start with",
        ),
        (
            refusal(
                size,
                &block("uint first_group; Views views; float many[40];"),
                store,
            ),
            "176 bytes",
        ),
        (
            refusal(size, &bound, "x = first_group;"),
            "binds descriptors",
        ),
        (
            refusal("local_size_x = 8, local_size_y = 8", &header, store),
            "no other size",
        ),
        (refusal(size, &header, "nonsense();"), "nonsense"),
    ] {
        assert!(message.contains(expected), "{message}");
    }

    let (kernel, mut y) = (
        kernel(device, 1, "float value;", "view_store(y, at, value);"),
        poisoned::<f32>(device, [3]),
    );
    assert!(matches!(
        kernel.launch(1, KernelArguments::new().output(&mut y)),
        Err(Error::Shader { .. })
    ));
    assert!(matches!(
        kernel.launch(1, KernelArguments::new().scalar(1.0f32)),
        Err(Error::Shader { .. })
    ));
}
