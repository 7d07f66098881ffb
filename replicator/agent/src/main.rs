//! Reports this machine and its exporters to twinmon.

fn main() {}
