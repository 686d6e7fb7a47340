//! How a block of an operand is laid out in fast memory: the packed panel that stays in a CPU's
//! cache, or a GPU's shared memory.

mod arena;
mod config;
mod error;
mod layout;
mod memory;
mod order;
mod swizzle;
mod tiling;

pub use arena::{Arena, Region};
pub use config::{MatrixLayout, StageMemoryConfig, StageMemoryConfigBuilder};
pub use error::TilingError;
pub use layout::{StageLayout, TilingLayout};
pub use memory::{StageTile, StridedStageMemory};
pub use order::TileOrder;
pub use swizzle::Swizzle;
pub use tiling::{Mnk, Tiling, TilingBuilder};
