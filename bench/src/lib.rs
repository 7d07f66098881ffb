//! Fleet generator, benchmarks beside the peers, and fault drills.

pub mod benchmarks;
pub mod feed;
pub mod fleet;
pub mod harness;
pub mod load;
pub mod systems;
pub mod table;
pub mod verify;
