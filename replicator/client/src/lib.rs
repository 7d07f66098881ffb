//! Dual write, reads across twins and pairs, and the spool.
