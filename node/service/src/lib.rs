//! A twinmon node: the Node trait over a store and a query engine.

mod compare;
mod evaluate;
mod healing;
mod identity;
mod metrics;
mod pages;
mod records;
mod routing;
mod service;
mod shortcut;
mod views;
mod workers;

pub use records::Known;
pub use service::{SINGLE_NODE, SINGLE_PAIR, Service};
