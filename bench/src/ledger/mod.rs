//! A plain model of what a cluster was sent, what it acknowledged, and which node took what.
//!
//! The simulation and the drills judge every read by it. Nodes are known by their addresses.

mod judge;
mod workload;

use std::collections::BTreeMap;

use parking_lot::Mutex;
use twinmon_model::{Batch, Minute, Sample, SeriesKey, Server};
pub use workload::Workload;

/// The model. Any thread may use it.
#[derive(Debug, Default)]
pub struct Ledger(Mutex<Book>);

/// A point in the order of the ledger's events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tick(u64);

/// How much the ledger has seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Samples acknowledged.
    pub acknowledged: u64,
    /// Writes that failed while that was allowed.
    pub failed_writes: u64,
    /// Reads that were answered, and right.
    pub reads: u64,
    /// Reads that failed while that was allowed.
    pub failed_reads: u64,
    /// Samples that reads had to show while only one twin was known to have them.
    pub lone_samples_read: u64,
}

#[derive(Debug, Default)]
struct Book {
    tick: Tick,
    series: BTreeMap<SeriesKey, BTreeMap<Minute, Vec<Version>>>,
    /// For each node, how many faults keep readers from it, and when that last changed.
    faults: BTreeMap<String, (u32, Tick)>,
    /// When each node was last wiped.
    wipes: BTreeMap<String, Tick>,
    counts: Counts,
}

/// One of the samples sent for a series and a minute.
#[derive(Debug)]
struct Version {
    sample: Sample,
    acknowledged: Option<Tick>,
    /// The nodes that surely have it, and since when. Healing gives it to others unseen.
    holders: Vec<(String, Tick)>,
    /// It was destroyed on purpose, so it may be missing.
    abandoned: bool,
}

impl Ledger {
    /// A tick after all that has happened, and before all that will.
    pub fn now(&self) -> Tick {
        self.0.lock().advance()
    }

    /// The totals so far.
    pub fn counts(&self) -> Counts {
        self.0.lock().counts
    }

    /// From now until as many calls of [`Self::restore`], a read need not hear `node`.
    pub fn impair(&self, node: &str) {
        self.0.lock().count_fault(node, 1);
    }

    /// Ends one [`Self::impair`].
    pub fn restore(&self, node: &str) {
        self.0.lock().count_fault(node, -1);
    }

    /// `node` has said that it stored all of `batch`, which was `sent` to it.
    pub fn stored(&self, node: &str, batch: &Batch, sent: Tick) {
        let mut book = self.0.lock();
        if book.wipes.get(node).is_none_or(|&wiped| wiped < sent) {
            book.update(batch, |version, now| version.add_holder(node, now));
        }
    }

    /// `node` is said to have all that `twin` had at `since`.
    pub fn caught_up(&self, node: &str, twin: &str, since: Tick) {
        let mut book = self.0.lock();
        let now = book.advance();
        let had = |version: &&mut Version| version.is_held(twin, since);
        book.versions().filter(had).for_each(|version| version.add_holder(node, now));
    }

    /// `node` may have lost anything. What was acknowledged is still owed.
    pub fn wiped(&self, node: &str) {
        let mut book = self.0.lock();
        let now = book.advance();
        book.wipes.insert(node.to_owned(), now);
        book.versions().for_each(|version| version.holders.retain(|(holder, _)| holder != node));
    }

    /// Gives up the samples that `node` has and `twin` is not known to have.
    pub fn abandon_lone(&self, node: &str, twin: &str) {
        let mut book = self.0.lock();
        let now = book.advance();
        for version in book.versions() {
            version.abandoned |= version.is_held(node, now) && !version.is_held(twin, now);
        }
    }

    /// Gives up the samples of `batch`.
    pub fn abandon_batch(&self, batch: &Batch) {
        self.0.lock().update(batch, |version, _| version.abandoned = true);
    }

    /// Gives up the samples sent so far for the servers and minutes that are `doomed`.
    pub fn abandon(&self, doomed: impl Fn(&Server, Minute) -> bool) {
        for (key, minutes) in &mut self.0.lock().series {
            let minutes = minutes.iter_mut().filter(|(minute, _)| doomed(&key.server, **minute));
            minutes.flat_map(|(_, versions)| versions).for_each(|one| one.abandoned = true);
        }
    }
}

impl Book {
    fn advance(&mut self) -> Tick {
        self.tick.0 += 1;
        self.tick
    }

    fn count_fault(&mut self, node: &str, change: i32) {
        let now = self.advance();
        let (count, changed) = self.faults.entry(node.to_owned()).or_default();
        (*count, *changed) = (count.strict_add_signed(change), now);
    }

    fn was_well(&self, node: &str, since: Tick) -> bool {
        self.faults.get(node).is_none_or(|&(count, changed)| count == 0 && changed < since)
    }

    fn versions(&mut self) -> impl Iterator<Item = &mut Version> {
        self.series.values_mut().flat_map(BTreeMap::values_mut).flatten()
    }

    /// Calls `change` for each sample of `batch`, which is entered if it is new.
    fn update(&mut self, batch: &Batch, mut change: impl FnMut(&mut Version, Tick)) {
        let now = self.advance();
        batch.for_each(|server, attribute, sample| {
            let key = SeriesKey { attribute: attribute.to_attribute(), server: server.clone() };
            let versions = self.series.entry(key).or_default().entry(sample.minute()).or_default();
            let at = versions.iter().position(|version| version.sample == sample);
            let at = at.unwrap_or_else(|| {
                let holders = Vec::new();
                versions.push(Version { sample, acknowledged: None, holders, abandoned: false });
                versions.len() - 1
            });
            change(&mut versions[at], now);
        });
    }
}

impl Version {
    fn is_held(&self, node: &str, at: Tick) -> bool {
        self.holders.iter().any(|(holder, since)| holder == node && *since < at)
    }

    fn add_holder(&mut self, node: &str, now: Tick) {
        if self.holders.iter().all(|(holder, _)| holder != node) {
            self.holders.push((node.to_owned(), now));
        }
    }
}
