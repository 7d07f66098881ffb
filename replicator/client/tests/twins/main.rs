//! Real clients against nodes in memory, under paused time.

mod memory;
mod reads;
mod writes;
