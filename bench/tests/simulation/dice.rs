//! Randomness that does not depend on the order in which tasks wake.
//!
//! tokio wakes the tasks of one instant in an order that cannot be seeded. With one shared
//! generator that would change every later choice, so each strand of activity has its own.

use std::{
    cell::RefCell,
    collections::HashMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
    ops::Range,
    time::Duration,
};

use parking_lot::Mutex;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use tokio::{
    task::futures::TaskLocalFuture,
    time::{Instant, sleep},
};

tokio::task_local! {
    static RANDOM: RefCell<StdRng>;
}

pub type Strand<F> = TaskLocalFuture<RefCell<StdRng>, F>;

pub struct Dice {
    seed: u64,
    started: Instant,
    /// How many strands of each name have begun at each instant.
    strands: Mutex<HashMap<u64, u64>>,
}

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self { seed, started: Instant::now(), strands: Mutex::default() }
    }

    /// Gives `work` a generator that follows from the seed, the time and `name`.
    pub fn strand<F: Future>(&self, name: impl Hash, work: F) -> Strand<F> {
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        let key = hasher.hash_one((self.seed, self.started.elapsed(), name));
        let count = *self.strands.lock().entry(key).and_modify(|count| *count += 1).or_default();
        RANDOM.scope(StdRng::seed_from_u64(key ^ count).into(), work)
    }
}

pub fn below(end: usize) -> usize {
    RANDOM.with(|random| random.borrow_mut().random_range(0..end))
}

pub fn chance(percent: usize) -> bool {
    below(100) < percent
}

pub fn pick<T: Clone>(choices: &[T]) -> T {
    choices[below(choices.len())].clone()
}

pub async fn pause(ms: Range<usize>) {
    sleep(Duration::from_millis((ms.start + below(ms.len())) as u64)).await;
}
