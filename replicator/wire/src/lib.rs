//! What one can ask of a twinmon node, and the same over QUIC.
