//! PromQL over a storage trait.

mod error;
mod parse;

pub use error::QueryError;
pub use parse::parse_selector;
