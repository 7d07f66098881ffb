//! Counters, gauges and timers that an application reports through `twinmon-agent`.
//!
//! ```no_run
//! use std::time::Instant;
//!
//! let counters = twinmon_counters::Counters::start()?;
//! let requests = counters.counter("requests", &[("code", "200")])?;
//! let queue = counters.gauge("queue_length", &[])?;
//! let latency = counters.timer("request_seconds", &[])?;
//!
//! let start = Instant::now();
//! requests.add(1);
//! queue.set(17.0);
//! latency.observe(start.elapsed().as_secs_f64());
//! # Ok::<(), twinmon_counters::Error>(())
//! ```
//!
//! The handles touch only memory. A thread hands the changes to the agent on this machine every
//! second, and keeps them while no agent runs. No async runtime is needed.

pub mod frame;
mod handles;
mod registry;
mod sketch;
mod socket;

pub use handles::{Counter, Gauge, Timer};
pub use registry::Counters;
pub use sketch::Sketch;
pub use socket::{SOCKET_VARIABLE, Socket};

/// The most bytes of a name with its labels.
pub const NAME_BYTES_MAX: usize = 1024;
/// The most names of one [`Counters`].
pub const NAMES_MAX: usize = 20_000;

/// Why something was not counted, or not yet.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// No series can have the name.
    #[error(transparent)]
    Name(#[from] twinmon_model::NameError),
    /// The name is over [`NAME_BYTES_MAX`].
    #[error("a name with its labels may take {NAME_BYTES_MAX} bytes")]
    NameTooLong,
    /// There are [`NAMES_MAX`] names already.
    #[error("there may be {NAMES_MAX} names")]
    TooManyNames,
    /// The name belongs to another kind.
    #[error("{0} is a {1} already")]
    OtherKind(String, frame::Kind),
    /// Nothing was sent.
    #[error("no twinmon-agent listens at {0} ({1}); start one, or set ${SOCKET_VARIABLE}")]
    NoAgent(Socket, std::io::Error),
    /// It was sent, and may or may not have been counted.
    #[error("the agent at {0} did not confirm ({1}), so this may or may not have been counted")]
    Unconfirmed(Socket, std::io::Error),
    /// The agent turned some changes away for good, and took the others.
    #[error("the agent refused: {0}")]
    Refused(String),
    /// The thread that sends could not be started.
    #[error("cannot start a thread: {0}")]
    Thread(std::io::Error),
}
