// Where an element lies in a stage in shared memory: the shader's form of `StageLayout`.
#ifndef TILEWISE_STAGE
#define TILEWISE_STAGE

const uint STAGE_ROW_MAJOR_TILES = 0, STAGE_COLUMN_MAJOR_TILES = 1, STAGE_ORDERED_TILES = 2;
const uint STAGE_STRIDED = 3;

// A row-major stage. For a column-major one, swap rows and columns throughout.
struct Stage {
    uvec2 tile;      // rows and columns of elements
    uvec2 tiles;     // rows and columns of tiles
    uint tiling;     // one of the constants above
    uint planes;     // for ordered tiles
    uint padding;    // for a strided stage: the unused elements after each row
};

// The position of a tile in a contiguous stage.
uint stage_nth_tile(Stage stage, uvec2 tile) {
    uint band = stage.tiling == STAGE_ROW_MAJOR_TILES ? 1
              : stage.tiling == STAGE_COLUMN_MAJOR_TILES ? stage.tiles.x
              : stage.tiles.x / stage.planes;
    return tile.x / band * band * stage.tiles.y + tile.y * band + tile.x % band;
}

// The offset in elements of the element at (row, column), before any swizzle.
uint stage_offset(Stage stage, uvec2 at) {
    if (stage.tiling == STAGE_STRIDED) return at.x * (stage.tiles.y * stage.tile.y + stage.padding) + at.y;
    uvec2 within = at % stage.tile;
    return (stage_nth_tile(stage, at / stage.tile) * stage.tile.x + within.x) * stage.tile.y + within.y;
}

// A byte offset under a swizzle of 32, 64 or 128 bytes, for which `bits` is 1, 2 or 3.
uint stage_swizzle(uint offset, uint bits) { return offset ^ (offset >> 7 & (1u << bits) - 1) << 4; }

#endif
