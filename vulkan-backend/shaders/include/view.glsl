// A tensor view inside a shader: what `TensorViewExpand` expands to.
#ifndef TILEWISE_VIEW
#define TILEWISE_VIEW

#include "memory.glsl"

const uint MAX_RANK = 6;
const uint CLAMP_CONSTANT = 0, CLAMP_EDGE = 1, CLAMP_REPEAT = 2, CLAMP_MIRRORED_REPEAT = 3;

// One value for each axis; those beyond the view's rank are ignored.
#define Axes int[MAX_RANK]

Axes axes(int a, int b, int c, int d) { return Axes(a, b, c, d, 0, 0); }
Axes axes(int a, int b, int c) { return axes(a, b, c, 0); }
Axes axes(int a, int b) { return axes(a, b, 0); }
Axes axes(int a) { return axes(a, 0); }

struct View {
    Address origin;     // of the element whose coordinates are all zero
    uvec2 constant;     // the bits of what `CLAMP_CONSTANT` gives: an f64 for `F64`, else an f32
    uint type;
    uint clamp_mode;
    uint rank;
    uint len;           // the number of elements
    Axes shape;
    Axes strides;       // in elements
};

layout(buffer_reference, buffer_reference_align = 8, std430) readonly buffer Views { View at[]; };

// The coordinates of the `index`-th element in row-major order.
Axes view_coordinates(View view, uint index) {
    Axes coordinates = axes(0);
    for (int axis = int(view.rank) - 1; axis >= 0; axis--) {
        coordinates[axis] = int(index % uint(view.shape[axis]));
        index /= uint(view.shape[axis]);
    }
    return coordinates;
}

bool view_contains(View view, Axes coordinates) {
    bool inside = true;
    for (uint axis = 0; axis < view.rank; axis++) {
        inside = inside && uint(coordinates[axis]) < uint(view.shape[axis]);
    }
    return inside;
}

Address view_address(View view, Axes coordinates) {
    Address address = view.origin;
    for (uint axis = 0; axis < view.rank; axis++) {
        address = stride_by(address, coordinates[axis], view.strides[axis], view.type);
    }
    return address;
}

// The index that a load at `index` reads along an axis of `size` elements.
int clamp_index(uint mode, int index, int size) {
    if (mode == CLAMP_EDGE) return clamp(index, 0, size - 1);
    uint distance = uint(abs(index)), last = uint(size - 1);
    if (mode == CLAMP_REPEAT) {
        return int(index < 0 ? last - (distance - 1) % uint(size) : distance % uint(size));
    }
    uint phase = distance % max(2 * last, 1u);
    return int(min(phase, 2 * last - phase));
}

// The element at `coordinates`; outside the view, what its clamp mode gives.
real view_load(View view, Axes coordinates) {
    if (!view_contains(view, coordinates)) {
        if (view.clamp_mode == CLAMP_CONSTANT || view.len == 0) {
#ifdef REAL_IS_F64
            if (view.type == F64) return packDouble2x32(view.constant);
#endif
            return uintBitsToFloat(view.constant.x);
        }
        for (uint axis = 0; axis < view.rank; axis++) {
            coordinates[axis] = clamp_index(view.clamp_mode, coordinates[axis], view.shape[axis]);
        }
    }
    return load(view_address(view, coordinates), view.type);
}

// A store outside the view is dropped.
void view_store(View view, Axes coordinates, real value) {
    if (view_contains(view, coordinates)) store(view_address(view, coordinates), view.type, value);
}

// The block of `shape` that starts at `offsets`, cut down to the part that lies in the view.
View view_slice(View view, Axes offsets, Axes shape) {
    view.len = 1;
    for (uint axis = 0; axis < view.rank; axis++) {
        int start = clamp(offsets[axis], 0, view.shape[axis]);
        view.shape[axis] = clamp(offsets[axis] + shape[axis], start, view.shape[axis]) - start;
        view.len *= uint(view.shape[axis]);
        offsets[axis] = start;
    }
    view.origin = view_address(view, offsets);
    return view;
}

// The view whose axis `d` walks this one's axis `permutation[d]`.
View view_permuted(View view, Axes permutation) {
    View permuted = view;
    for (uint axis = 0; axis < view.rank; axis++) {
        permuted.shape[axis] = view.shape[permutation[axis]];
        permuted.strides[axis] = view.strides[permutation[axis]];
    }
    return permuted;
}

#endif
