//! Why a query has no answer.

use serde::{Deserialize, Serialize};
use twinmon_model::SelectorError;

/// Why a query has no answer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum QueryError {
    /// The query or its parameters are wrong, whatever the data.
    #[error("{0}")]
    Invalid(String),
    /// The query uses something that Prometheus has only behind a feature flag.
    #[error("{0} is experimental in Prometheus, and twinmon does not have it")]
    Experimental(String),
    /// The query cannot be evaluated on this data.
    #[error("{0}")]
    Execution(String),
    /// It needs more memory than one query may have.
    #[error(
        "the query needs more than {limit_mib} MiB of memory; select fewer series, aggregate \
         them, or use a longer step"
    )]
    TooLarge {
        /// What one query may have.
        limit_mib: usize,
    },
    /// Other queries hold what it needs. It may succeed later.
    #[error("too many queries at once: {0}; try again later")]
    Busy(String),
    /// It ran past its deadline.
    #[error("the query timed out after {0}")]
    Timeout(String),
    /// Whoever asked has gone.
    #[error("the query was cancelled")]
    Cancelled,
    /// Some of the data cannot be reached or read.
    #[error("{0}")]
    Unavailable(String),
    /// The nodes refuse the credential, so that no part of an answer can be had.
    #[error("{0}")]
    Denied(String),
    /// A fault in twinmon.
    #[error("internal error: {0}")]
    Internal(String),
}

impl From<SelectorError> for QueryError {
    fn from(error: SelectorError) -> Self {
        Self::Invalid(error.to_string())
    }
}

pub(crate) type Result<T, E = QueryError> = std::result::Result<T, E>;
