//! The arena and the stages that it serves.

use tilewise_core::{
    Arena, StageLayout, StageMemoryConfig, StridedStageMemory, Swizzle, TilingLayout,
};

#[test]
fn regions_are_aligned_and_disjoint_and_come_back() {
    let mut bytes = [0; 300];
    let arena = Arena::new(&mut bytes[1..]);
    let whole = arena.remaining();
    let (mut first, mut second) = (
        arena.allocate(100, 64).unwrap(),
        arena.allocate(100, 32).unwrap(),
    );
    first.fill(1);
    second.fill(2);
    assert_eq!(
        [first.as_ptr().addr() % 64, second.as_ptr().addr() % 32],
        [0, 0]
    );
    assert!(arena.allocate(100, 1).is_err());

    // Freeing the earlier region must not hand out the later one's bytes.
    drop(first);
    arena.allocate(arena.remaining(), 1).unwrap().fill(3);
    assert_eq!(*second, [2; 100]);
    drop(second);
    assert_eq!(arena.remaining(), whole);
}

#[test]
fn every_buffer_of_a_stage_keeps_its_own_tiles() {
    for swizzle in [Swizzle::None, Swizzle::B32, Swizzle::B128] {
        for tiling in [
            TilingLayout::default(),
            TilingLayout::Strided { padding: 1 },
        ] {
            let config = StageMemoryConfig::new([4, 8])
                .with_tiles_per_partition([3, 2])
                .with_vector_size(4);
            let config = config
                .with_swizzle(swizzle)
                .with_buffers(2)
                .finish()
                .unwrap();
            let arena = Arena::on_heap(8192).unwrap();
            let mut stage = StridedStageMemory::<i32>::new(
                &arena,
                64,
                StageLayout::new(config, tiling).unwrap(),
            )
            .unwrap();
            let places =
                (0..2 * 12 * 16).map(|nth| (nth as i32, nth / 192, nth / 16 % 12, nth % 16));
            for (value, buffer, row, column) in places.clone() {
                let mut tile = stage
                    .with_buffer_index(buffer)
                    .unwrap()
                    .tile_mut(row / 4, column / 8)
                    .unwrap();
                *tile.get_mut(row % 4, column % 8).unwrap() = value;
            }
            for (value, buffer, row, column) in places {
                let stage = stage.with_buffer_index(buffer).unwrap();
                assert_eq!(stage.buffer().as_ptr().addr() % swizzle.period().max(64), 0);
                assert_eq!(
                    stage
                        .tile(row / 4, column / 8)
                        .unwrap()
                        .get(row % 4, column % 8),
                    Some(value)
                );
            }
            assert!(stage.with_buffer_index(2).is_err());
            assert!(stage.tile(3, 0).is_none());
            assert_eq!(
                stage.tile(0, 0).unwrap().into_matrix().is_some(),
                swizzle == Swizzle::None
            );
        }
    }
}
