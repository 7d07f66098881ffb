//! A monitoring system for large fleets.

fn main() {}
