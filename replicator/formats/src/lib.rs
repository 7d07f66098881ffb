//! Outside formats to reports, and back.
