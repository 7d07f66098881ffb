//! The window, history, their index and the codec.
