//! Outside formats to batches, and back.
//!
//! Each format has one [`Reader`], which the gateway, the agent and `twinmon import` share. A
//! reader fills an [`Intake`], which applies the [`Options`] and hands out one batch at a time, so
//! memory stays bounded however long the input is.

mod csv;
mod intake;
mod lines;
mod metadata;
mod notation;
mod options;
mod packing;
mod protobuf;
mod remote_write;
mod span;
mod spellings;
mod text;
mod value;

pub use csv::{
    COLUMNS_MAX, CsvOptions, CsvReader, CsvWriter, DateOrder, DecimalMark, ROW_BYTES_MAX,
};
pub use intake::{Intake, Parsed, ReadError, Reader};
pub use lines::LINE_BYTES_MAX;
pub use metadata::{Metadata, MetricKind};
pub use options::{Clash, LabelError, Options};
pub use packing::{Packing, UnpackError};
pub use remote_write::{RemoteWriteReader, SERIES_SAMPLES_MAX};
pub use span::Span;
pub use text::{Dialect, TextReader, is_prometheus_text};
pub use value::NAN_BITS;
