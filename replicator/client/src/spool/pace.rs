//! When the next batch of the backlog may go. A whole fleet replays after the same outage, so
//! retries and the start of the replay are left to chance, and the replay has a top speed.

use std::time::Duration;

use tokio::time::Instant;
use twinmon_model::Timestamp;

use super::queue::Ticket;

const RETRY_MIN: Duration = Duration::from_secs(1);
const RETRY_MAX: Duration = Duration::from_secs(16);
/// The longest wait before a replay starts. A short backlog waits at most a step for each batch.
const SPREAD_MAX: Duration = Duration::from_secs(30);
/// How much faster than it was collected the backlog is sent.
const REPLAY_SPEED: u64 = 60;
/// The longest wait between two batches of a replay, however far apart they were collected.
const STEP_MAX: Duration = Duration::from_secs(1);

/// Owns no clock and no dice: `luck` is a number from 0 to 1.
pub(super) struct Pace {
    not_before: Instant,
    /// The longest wait after the next failure, or `None` while sending works.
    retry: Option<Duration>,
    /// The time of the batch that the replay sent last.
    replayed: Option<Timestamp>,
}

impl Pace {
    /// A start counts as the end of an outage, and leaves room for a fresh batch to go first.
    pub(super) fn new(now: Instant) -> Self {
        Self { not_before: now + RETRY_MIN, retry: Some(RETRY_MIN), replayed: None }
    }

    /// When a batch collected at `time` may be sent.
    pub(super) fn due(&self, time: Timestamp) -> Instant {
        let apart_ms = self.replayed.map_or(0, |last| last.0.abs_diff(time.0));
        self.not_before + Duration::from_millis(apart_ms / REPLAY_SPEED).min(STEP_MAX)
    }

    pub(super) fn failed(&mut self, now: Instant, luck: f64) {
        let retry = self.retry.unwrap_or(RETRY_MIN);
        self.not_before = now + retry.mul_f64(0.5 + luck / 2.0);
        self.retry = Some((retry * 2).min(RETRY_MAX));
        self.replayed = None;
    }

    pub(super) fn succeeded(&mut self, now: Instant, sent: Ticket, left: usize, luck: f64) {
        if self.retry.take().is_some() {
            self.not_before = now + (STEP_MAX * left as u32).min(SPREAD_MAX).mul_f64(luck);
        } else if !sent.fresh {
            self.not_before = now;
            self.replayed = Some(sent.time);
        }
    }
}
