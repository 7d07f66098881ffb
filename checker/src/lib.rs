//! Compares and repairs twins.
