//! What an application's threads touch.

use std::{
    cell::Cell,
    sync::{
        Arc,
        atomic::{
            AtomicBool, AtomicU64, AtomicUsize,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
    thread::available_parallelism,
};

use parking_lot::Mutex;

use crate::{Sketch, frame::Change};

const SHARDS_MAX: usize = 64;

/// A value for each of several threads, on cache lines of their own, so that threads that count
/// at once do not wait for each other's caches.
#[derive(Debug)]
struct Shards<T>(Arc<[Padded<T>]>);

/// Processors fetch cache lines in pairs.
#[derive(Debug, Default)]
#[repr(align(128))]
struct Padded<T>(T);

impl<T: Default> Shards<T> {
    fn new() -> Self {
        static COUNT: std::sync::LazyLock<usize> = std::sync::LazyLock::new(|| {
            // With more shards than cores, two running threads seldom share one.
            (available_parallelism().map_or(1, usize::from) * 4).next_power_of_two().min(SHARDS_MAX)
        });
        Self((0..*COUNT).map(|_| Padded::default()).collect())
    }

    #[inline]
    fn mine(&self) -> &T {
        static THREADS: AtomicUsize = AtomicUsize::new(1);
        thread_local!(static NUMBER: Cell<usize> = const { Cell::new(0) });
        if NUMBER.get() == 0 {
            NUMBER.set(THREADS.fetch_add(1, Relaxed));
        }
        &self.0[NUMBER.get() & (self.0.len() - 1)].0
    }

    fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|padded| &padded.0)
    }
}

impl<T> Clone for Shards<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// Its series holds each minute's own total. Clones count together.
#[derive(Clone, Debug)]
pub struct Counter(Shards<AtomicU64>);

impl Counter {
    pub(crate) fn new() -> Self {
        Self(Shards::new())
    }

    /// Adds `amount`, with one atomic instruction and no lock.
    #[inline]
    pub fn add(&self, amount: u64) {
        self.0.mine().fetch_add(amount, Relaxed);
    }

    pub(crate) fn take(&self) -> Option<Change> {
        // Looking first leaves an idle shard in its thread's cache.
        let used = self.0.iter().filter(|shard| shard.load(Relaxed) != 0);
        let total: f64 = used.map(|shard| shard.swap(0, Relaxed) as f64).sum();
        (total != 0.0).then_some(Change::Add(total))
    }
}

/// Its series holds the last value, until there is another. Clones share it.
#[derive(Clone, Debug)]
pub struct Gauge(Arc<Level>);

#[derive(Debug, Default)]
struct Level {
    bits: AtomicU64,
    is_new: AtomicBool,
}

impl Gauge {
    pub(crate) fn new() -> Self {
        Self(Arc::default())
    }

    /// Sets the value, with no lock.
    #[inline]
    pub fn set(&self, value: f64) {
        self.0.bits.store(value.to_bits(), Relaxed);
        self.0.is_new.store(true, Release);
    }

    pub(crate) fn take(&self) -> Option<Change> {
        let is_new = self.0.is_new.swap(false, Acquire);
        is_new.then(|| Change::Set(f64::from_bits(self.0.bits.load(Relaxed))))
    }
}

/// Its series hold each minute's count, sum, minimum, maximum and quantiles. Clones share them.
#[derive(Clone, Debug)]
pub struct Timer(Shards<Mutex<Sketch>>);

impl Timer {
    pub(crate) fn new() -> Self {
        Self(Shards::new())
    }

    /// Adds one value, in any unit. NaN and the infinities are left out. The lock that it takes
    /// is never held while anything is sent.
    pub fn observe(&self, value: f64) {
        if value.is_finite() {
            self.0.mine().lock().apply(Change::Observe(value, 1.0));
        }
    }

    pub(crate) fn take(&self) -> Sketch {
        let mut all = Sketch::default();
        for shard in self.0.iter() {
            let part = std::mem::take(&mut *shard.lock());
            part.changes().for_each(|change| all.apply(change));
        }
        all
    }
}
