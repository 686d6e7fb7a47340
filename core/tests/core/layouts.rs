//! Tile orders, tiling layouts and swizzles, exhaustively on small sizes.

use std::collections::HashSet;

use tilewise_core::{
    MatrixLayout, Mnk, StageLayout, StageMemoryConfig, Swizzle, TileOrder, Tiling, TilingLayout,
};

const LAYOUTS: [TilingLayout; 5] = [
    TilingLayout::Contiguous(TileOrder::RowMajor),
    TilingLayout::Contiguous(TileOrder::ColumnMajor),
    TilingLayout::Contiguous(TileOrder::Ordered),
    TilingLayout::Strided { padding: 0 },
    TilingLayout::Strided { padding: 1 },
];

fn positions([rows, columns]: [usize; 2]) -> impl Iterator<Item = [usize; 2]> {
    (0..rows).flat_map(move |row| (0..columns).map(move |column| [row, column]))
}

fn layout(
    tile: [usize; 2],
    tiles: [usize; 2],
    matrix: MatrixLayout,
    tiling: TilingLayout,
) -> StageLayout {
    let config = StageMemoryConfig::new(tile)
        .with_tiles_per_partition(tiles)
        .with_partitions_per_stage([2, 1]);
    let config = config
        .with_planes(2)
        .with_vector_size(2)
        .with_matrix_layout(matrix);
    StageLayout::new(config.finish().unwrap(), tiling).unwrap()
}

fn small_layouts() -> impl Iterator<Item = StageLayout> {
    let sizes =
        positions([2, 3]).flat_map(|tile| positions([3, 4]).map(move |tiles| (tile, tiles)));
    sizes.flat_map(|(tile, tiles)| {
        let (tile, tiles) = (tile.map(|side| 2 * side + 2), tiles.map(|side| side + 1));
        [MatrixLayout::RowMajor, MatrixLayout::ColumnMajor]
            .into_iter()
            .flat_map(move |matrix| LAYOUTS.map(|tiling| layout(tile, tiles, matrix, tiling)))
    })
}

#[test]
fn every_layout_is_one_to_one_within_its_buffer() {
    for layout in small_layouts() {
        let [rows, columns] = layout.config().elements_per_stage();
        let offsets: HashSet<_> = positions([rows, columns])
            .map(|[i, j]| layout.offset(i, j).unwrap())
            .collect();
        assert_eq!(offsets.len(), rows * columns, "{layout:?}");
        assert!(
            offsets
                .iter()
                .all(|&offset| offset < layout.elements_per_buffer())
        );
        assert_eq!(
            [layout.offset(rows, 0), layout.offset(0, columns)],
            [None; 2]
        );
    }
}

#[test]
fn every_order_inverts() {
    for layout in small_layouts() {
        let mut tiles: Vec<_> = positions(layout.config().tiles_per_stage()).collect();
        tiles.sort_by_key(|&[row, column]| layout.tile_start(row, column));
        assert_eq!(
            (0..)
                .map_while(|nth| layout.nth_tile(nth))
                .collect::<Vec<_>>(),
            tiles,
            "{layout:?}"
        );
    }
}

#[test]
fn layouts_as_grids() {
    let grids = LAYOUTS.map(|tiling| {
        let layout = layout([1, 2], [2, 2], MatrixLayout::RowMajor, tiling);
        let line = |row| {
            (0..4)
                .map(|column| format!("{:3}", layout.offset(row, column).unwrap()))
                .collect::<Vec<_>>()
                .concat()
        };
        format!("{tiling:?}\n{}", [0, 1, 2, 3].map(line).join("\n"))
    });
    insta::assert_snapshot!(grids.join("\n\n"));
}

#[test]
fn a_swizzle_is_its_own_inverse_and_repeats() {
    for (swizzle, period, expected) in [
        (Swizzle::B32, 256, [144, 256, 400, 912]),
        (Swizzle::B64, 512, [144, 288, 432, 944]),
        (Swizzle::B128, 1024, [144, 288, 432, 1008]),
    ] {
        assert_eq!(
            [128, 256, 384, 896].map(|offset| swizzle.apply(offset)),
            expected
        );
        assert_eq!(swizzle.period(), period);
        for offset in 0..4096 {
            assert_eq!(swizzle.apply(swizzle.apply(offset)), offset);
            assert_eq!(
                swizzle.apply(offset + period),
                swizzle.apply(offset) + period
            );
        }
    }
}

#[test]
fn sizes_that_do_not_fit_are_refused() {
    let config = StageMemoryConfig::new([4, 6]);
    let errors = [
        StageMemoryConfig::new([0, 4]).finish().err(),
        config.with_vector_size(4).finish().err(),
        config.with_vector_size(3).finish().err(),
        config.with_buffers(0).finish().err(),
        config
            .with_tiles_per_partition([usize::MAX, 2])
            .finish()
            .err(),
        config
            .with_planes(2)
            .finish()
            .and_then(|config| StageLayout::new(config, LAYOUTS[2]))
            .err(),
        Tiling::new(Mnk::new(4, 6, 4))
            .with_vector_size(4)
            .finish()
            .err(),
    ];
    insta::assert_snapshot!(errors.map(|error| error.unwrap().to_string()).join("\n"));
}
