//! Fleet generator, benchmarks beside the peers, and fault drills.

pub mod harness;
