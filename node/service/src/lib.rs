//! A twinmon node: the Node trait over a store and a query engine.
