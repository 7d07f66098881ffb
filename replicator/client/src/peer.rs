//! One node as a client sees it: whether it answers, whether it keeps up, and what it has missed.
//!
//! Silence and slowness are told apart by pings, which go out only while something is awaited.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use twinmon_model::{Batch, Receipt, TopologyVersion};
use twinmon_wire::{
    Call, CallError, Node,
    call::{Missed, Ping, ReportMissed},
};

/// A node that has been quiet for this long is pinged.
const PING_AFTER: Duration = Duration::from_millis(100);
/// A twin that is silent for this long is not waited for, if the other has answered.
pub(crate) const SILENCE_NOTICED: Duration = Duration::from_millis(400);
/// After this much silence a request fails. Until then it is repeated, which hides a restart.
const SILENCE_MAX: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(10);
/// Having been silent counts against a node for this long.
const SILENCE_REMEMBERED: Duration = Duration::from_secs(2);
/// A twin that answers pings is waited for until it has acknowledged nothing for this long.
const STUCK_AFTER: Duration = Duration::from_secs(3);
/// A write fails after this long even if the node answers pings.
const WRITE_TIMEOUT: Duration = Duration::from_secs(60);
/// A twin that is behind misses the copies that would take its queue beyond this.
pub(crate) const QUEUE_BYTES_MAX: usize = 64 << 20;
/// What a queued copy costs besides its samples.
const COPY_OVERHEAD_BYTES: usize = 2048;

pub(crate) struct Peer {
    node: Arc<dyn Node>,
    health: Mutex<Health>,
}

#[derive(Default)]
struct Health {
    heard_at: Option<Instant>,
    acknowledged_at: Option<Instant>,
    /// When somebody last gave up waiting, unless it has been heard since.
    silent_at: Option<Instant>,
    /// A request has failed for its silence, and it has not been heard since.
    is_down: bool,
    pinging: bool,
    /// Writers do not wait for it, until it acknowledges a copy promptly again.
    behind: bool,
    queued_bytes: usize,
    /// Not yet reported to it.
    missed: Option<Missed>,
    reporting: bool,
}

impl Peer {
    pub(crate) fn new(node: Arc<dyn Node>) -> Arc<Self> {
        Arc::new(Self { node, health: Mutex::default() })
    }

    /// Asks `call`, for as long as the node shows signs of life.
    pub(crate) async fn ask<C: Call>(self: &Arc<Self>, call: C) -> Result<C::Reply, CallError> {
        self.persist(|| self.node.ask(call.clone())).await
    }

    /// Counts `batch` as queued at once, and delivers it when polled.
    pub(crate) fn write(
        self: &Arc<Self>,
        batch: Arc<Batch>,
        routed_by: TopologyVersion,
    ) -> impl Future<Output = Result<Receipt, CallError>> + use<> {
        let (peer, sent_at) = (self.clone(), Instant::now());
        let size_bytes = batch.size_bytes() + COPY_OVERHEAD_BYTES;
        peer.health.lock().queued_bytes += size_bytes;
        async move {
            let attempts = peer.persist(|| peer.node.write(batch.clone(), routed_by));
            let outcome = timeout(WRITE_TIMEOUT, attempts).await.unwrap_or_else(|_| {
                Err(CallError::Overloaded(format!("no acknowledgement in {WRITE_TIMEOUT:?}")))
            });
            let mut health = peer.health.lock();
            health.queued_bytes -= size_bytes;
            match &outcome {
                Ok(_) => {
                    health.acknowledged_at = Some(Instant::now());
                    health.behind &= sent_at.elapsed() >= STUCK_AFTER;
                }
                Err(CallError::Unreachable(_) | CallError::Overloaded(_)) => health.behind = true,
                Err(_) => {}
            }
            outcome
        }
    }

    /// Repeats `attempt` while it gets no answer, until the node has been silent for too long.
    async fn persist<T, F: Future<Output = Result<T, CallError>>>(
        self: &Arc<Self>,
        mut attempt: impl FnMut() -> F,
    ) -> Result<T, CallError> {
        let mut cause = CallError::Unreachable("no answer".into());
        let attempts = async {
            let mut first_failure = None;
            loop {
                match attempt().await {
                    Err(error @ CallError::Unreachable(_)) => cause = error,
                    answer => return Some(answer),
                }
                let failing_for = first_failure.get_or_insert_with(Instant::now).elapsed();
                if failing_for >= SILENCE_MAX {
                    return None;
                }
                sleep(RETRY_PAUSE + failing_for / 8).await;
            }
        };
        let answer = tokio::select! {
            biased;
            answer = attempts => answer,
            () = self.silence(SILENCE_MAX) => None,
        };
        if answer.is_none() {
            self.health.lock().is_down = true;
        }
        answer.inspect(|_| self.heard()).unwrap_or(Err(cause))
    }

    fn heard(&self) {
        let mut health = self.health.lock();
        (health.heard_at, health.silent_at, health.is_down) = (Some(Instant::now()), None, false);
    }

    /// Returns once the node has given no sign of life for `limit`, counted from now at the earliest.
    pub(crate) async fn silence(self: &Arc<Self>, limit: Duration) {
        let start = Instant::now();
        loop {
            let now = Instant::now();
            let quiet_since = self.health.lock().heard_at.map_or(start, |at| at.max(start));
            if now >= quiet_since + limit {
                self.health.lock().silent_at = Some(now);
                return;
            }
            if now >= quiet_since + PING_AFTER {
                self.ping();
            }
            sleep_until((quiet_since + limit).min(now + PING_AFTER)).await;
        }
    }

    /// Returns once the node has been silent for [`SILENCE_NOTICED`], or for only `recheck` if it
    /// was silent just before and has not been heard since.
    pub(crate) async fn silence_noticed(self: &Arc<Self>, recheck: Duration) {
        if self.was_silent() {
            // At once, so that even a caller who does not wait finds out when it is back.
            self.ping();
            if !recheck.is_zero() {
                sleep(recheck).await;
            }
            if let Some(silent_at) = &mut self.health.lock().silent_at {
                *silent_at = Instant::now();
                return;
            }
        }
        self.silence(SILENCE_NOTICED).await;
    }

    /// Whether it has been silent for longer than a restart takes.
    pub(crate) fn is_down(&self) -> bool {
        self.health.lock().is_down
    }

    fn ping(self: &Arc<Self>) {
        if std::mem::replace(&mut self.health.lock().pinging, true) {
            return;
        }
        let peer = self.clone();
        tokio::spawn(async move {
            match timeout(SILENCE_MAX, peer.node.ask(Ping)).await {
                Err(_) | Ok(Err(CallError::Unreachable(_))) => {}
                Ok(_) => peer.heard(),
            }
            peer.health.lock().pinging = false;
        });
    }

    /// Whether somebody has just given up waiting for it.
    pub(crate) fn was_silent(&self) -> bool {
        self.health.lock().silent_at.is_some_and(|at| at.elapsed() < SILENCE_REMEMBERED)
    }

    /// Returns once the node is behind: at once if that is known, else when it is silent or stuck.
    pub(crate) async fn falling_behind(self: &Arc<Self>) {
        let start = Instant::now();
        let stuck = async {
            loop {
                let (behind, acknowledged_at) = {
                    let health = self.health.lock();
                    (health.behind, health.acknowledged_at)
                };
                if behind
                    || acknowledged_at.map_or(start, |at| at.max(start)).elapsed() >= STUCK_AFTER
                {
                    return;
                }
                sleep(PING_AFTER).await;
            }
        };
        tokio::select! {
            biased;
            () = stuck => {}
            () = self.silence(SILENCE_NOTICED) => {}
        }
        self.health.lock().behind = true;
    }

    pub(crate) fn queued_bytes(&self) -> usize {
        self.health.lock().queued_bytes
    }

    /// Whether it should get a copy of `batch`. One that keeps up always does: writers wait for it.
    pub(crate) fn has_room_for(&self, batch: &Batch) -> bool {
        let Health { behind, queued_bytes, .. } = *self.health.lock();
        !behind || queued_bytes == 0 || queued_bytes + batch.size_bytes() <= QUEUE_BYTES_MAX
    }

    pub(crate) fn note_missed(&self, missed: Missed) {
        missed.add_to(&mut self.health.lock().missed);
    }

    /// Tells the node what it has missed, if anything, once it keeps up again.
    pub(crate) fn report_missed(self: &Arc<Self>) {
        let mut health = self.health.lock();
        let due = !health.behind && !health.reporting;
        let Some(missed) = health.missed.take_if(|_| due) else { return };
        health.reporting = true;
        let peer = self.clone();
        tokio::spawn(async move {
            if peer.ask(ReportMissed(missed)).await.is_err() {
                peer.note_missed(missed);
            }
            peer.health.lock().reporting = false;
        });
    }

    /// Returns once nothing is under way to the node, or it has stopped taking it.
    pub(crate) async fn drain(self: &Arc<Self>) {
        let idle = async {
            while self.queued_bytes() > 0 || self.health.lock().reporting {
                sleep(RETRY_PAUSE).await;
            }
        };
        tokio::select! {
            biased;
            _ = timeout(STUCK_AFTER, idle) => {}
            () = self.silence(SILENCE_NOTICED) => {}
        }
    }
}
