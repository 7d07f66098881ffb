//! The time, as something that a test can drive.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicI64, AtomicU64, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use crate::Timestamp;

/// A source of the time.
pub trait Clock: Send + Sync + 'static {
    /// The wall clock, which may jump either way.
    fn now(&self) -> Timestamp;
    /// Time since some fixed start in this process, which never jumps.
    fn uptime(&self) -> Duration;
}

/// The machine's clock.
#[derive(Clone, Copy, Debug, Default)]
pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        Timestamp(jiff::Timestamp::now().as_millisecond())
    }

    fn uptime(&self) -> Duration {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        START.elapsed()
    }
}

/// A clock that moves only when told to.
#[derive(Debug)]
pub struct ManualClock {
    now_ms: AtomicI64,
    uptime_ms: AtomicU64,
}

impl ManualClock {
    /// A clock that shows `now`.
    pub fn new(now: Timestamp) -> Self {
        Self { now_ms: now.0.into(), uptime_ms: 0.into() }
    }

    /// Lets `duration` pass.
    pub fn advance(&self, duration: Duration) {
        self.now_ms.fetch_add(duration.as_millis() as i64, SeqCst);
        self.uptime_ms.fetch_add(duration.as_millis() as u64, SeqCst);
    }

    /// Sets the wall clock while no time passes.
    pub fn jump_to(&self, now: Timestamp) {
        self.now_ms.store(now.0, SeqCst);
    }
}

impl Clock for ManualClock {
    fn now(&self) -> Timestamp {
        Timestamp(self.now_ms.load(SeqCst))
    }

    fn uptime(&self) -> Duration {
        Duration::from_millis(self.uptime_ms.load(SeqCst))
    }
}
