//! A bounded queue on disk between a collector and the cluster.
//!
//! Every batch is written down before it is sent and forgotten only once a node has it, so there
//! is no moment at which stopping the process loses one. The rule for data makes repeats harmless.

mod encoding;
mod pace;
mod queue;
mod segment;
#[cfg(test)]
mod tests;

use std::{
    convert::Infallible,
    fs::File,
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout_at},
};
use tracing::{error, info, warn};
use twinmon_model::{Batch, Receipt};

use self::{pace::Pace, queue::Queue};
use crate::{CallError, Client};

/// How often a lasting failure to deliver is logged again.
const REMINDER_PERIOD: Duration = Duration::from_secs(600);

/// Batches that no node has acknowledged yet. They hold names, not routes: the owning pair is
/// looked up when they are sent.
///
/// [`Self::push`] adds batches while [`Self::deliver`] runs beside it.
pub struct Spool {
    queue: Mutex<Queue>,
    pushed: Notify,
}

impl Spool {
    /// A size that holds months of one machine's reports.
    pub const BYTES_DEFAULT: u64 = 256 << 20;

    /// Opens or creates the spool in `directory` and locks it. Past `bytes_max`, the oldest
    /// batches are dropped. Damage is logged and counted, and is no error.
    pub fn open(directory: &Path, bytes_max: u64) -> Result<Self, SpoolError> {
        Ok(Self { queue: Mutex::new(Queue::open(directory, bytes_max)?), pushed: Notify::new() })
    }

    /// Adds a batch, which from now on outlives the process. If the disk refuses it, it waits in
    /// memory instead: a full disk is just when a machine's reports are wanted.
    pub fn push(&self, batch: &Batch) {
        self.queue.lock().push(batch);
        self.pushed.notify_one();
    }

    /// What is waiting, and what has been lost since [`Self::open`].
    pub fn status(&self) -> SpoolStatus {
        self.queue.lock().status()
    }

    /// Whether batches wait from a source whose last attempt failed.
    pub fn is_failing(&self) -> bool {
        self.queue.lock().is_failing()
    }

    /// [`Self::deliver`] to the cluster. Only a batch that is itself at fault is given up.
    pub async fn deliver_through(&self, client: &Client) -> Infallible {
        let send = |batch| async move {
            client.write(batch).await.map_err(|error| match error.cause {
                CallError::Invalid(cause) => Undelivered::Never(cause),
                cause => Undelivered::Later(cause.to_string()),
            })
        };
        self.deliver(send).await
    }

    /// Hands batches to `send` for as long as it is polled: new ones at once, then the backlog
    /// from newest to oldest at a measured pace. It may be dropped at any point.
    pub async fn deliver<Sending>(&self, mut send: impl FnMut(Batch) -> Sending) -> Infallible
    where
        Sending: Future<Output = Result<Receipt, Undelivered>>,
    {
        let mut pace = Pace::new(Instant::now());
        let mut warned: Option<Instant> = None;
        loop {
            let next = self.queue.lock().next();
            let Some(next) = next else {
                self.pushed.notified().await;
                continue;
            };
            if !next.fresh && timeout_at(pace.due(next.time), self.pushed.notified()).await.is_ok()
            {
                continue;
            }
            let read = self.queue.lock().read(next);
            let outcome = match read {
                Ok(Some(batch)) => send(batch).await,
                Ok(None) => continue,
                Err(error) => Err(Undelivered::Later(format!("cannot read the spool: {error}"))),
            };
            let refused = match outcome {
                Ok(Receipt { refused, .. }) if refused.is_empty() => 0,
                Ok(Receipt { refused, .. }) => {
                    error!("dropped samples of {}: {refused}", next.time);
                    refused.total()
                }
                Err(Undelivered::Never(cause)) => {
                    error!("dropped {} samples of {}: {cause}", next.samples, next.time);
                    next.samples.into()
                }
                Err(Undelivered::Later(cause)) => {
                    self.queue.lock().postpone(next);
                    if warned.is_none_or(|at| at.elapsed() >= REMINDER_PERIOD) {
                        warned = Some(Instant::now());
                        warn!("cannot deliver, so spooling ({}): {cause}", self.status());
                    }
                    self.sync().await;
                    pace.failed(Instant::now(), rand::random());
                    continue;
                }
            };
            self.queue.lock().finish(next, refused);
            let left = self.status().batches;
            pace.succeeded(Instant::now(), next, left, rand::random());
            if left == 0 && warned.take().is_some() {
                info!("everything that was spooled has been delivered");
            }
        }
    }

    /// Gives a running [`Self::deliver`] up to `patience` to try the newest batches, then makes
    /// whatever is left safe from a power cut. For shutdown.
    pub async fn settle(&self, patience: Duration) {
        let deadline = Instant::now() + patience;
        while self.queue.lock().next().is_some_and(|next| next.fresh) && Instant::now() < deadline {
            sleep(Duration::from_millis(10)).await;
        }
        self.sync().await;
    }

    /// Only batches that have to wait are synced, so a healthy collector costs its disk nothing.
    async fn sync(&self) {
        let paths = self.queue.lock().take_unsynced();
        let sync_all = move || {
            for path in paths {
                if let Err(error) = File::open(&path).and_then(|file| file.sync_all()) {
                    warn!("cannot sync {}: {error}", path.display());
                }
            }
        };
        // An error means that the runtime is shutting down.
        tokio::task::spawn_blocking(sync_all).await.ok();
    }
}

/// Why a batch did not arrive.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Undelivered {
    /// Time or an operator can mend the cause, as with an outage or a wrong credential. The batch
    /// stays in the spool.
    Later(String),
    /// The batch itself is at fault. It is dropped, so that it does not hold up the others.
    Never(String),
}

/// The state of a [`Spool`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SpoolStatus {
    /// Batches waiting.
    pub batches: usize,
    /// Samples waiting.
    pub samples: u64,
    /// The size of the files.
    pub bytes: u64,
    /// Samples dropped to stay within the limits.
    pub dropped_full: u64,
    /// Samples dropped because they could not be read back. Where damage hides how many there
    /// were, it counts only in `damage`.
    pub dropped_damaged: u64,
    /// Samples that the cluster turned away for good.
    pub dropped_refused: u64,
    /// Damaged or torn places found in the files.
    pub damage: u64,
    /// Batches that the disk would not take.
    pub write_errors: u64,
}

impl std::fmt::Display for SpoolStatus {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} samples waiting in {} bytes", self.samples, self.bytes)
    }
}

/// Why a spool cannot be opened.
#[derive(Debug, thiserror::Error)]
pub enum SpoolError {
    /// Another process has it open.
    #[error("the spool {} is in use by another process", .0.display())]
    InUse(PathBuf),
    /// The directory cannot be made, locked or listed.
    #[error("cannot open the spool {}: {}", .0.display(), .1)]
    Directory(PathBuf, io::Error),
}
