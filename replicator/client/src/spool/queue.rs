//! Which batches wait, where they lie, and which goes next.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, VecDeque},
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, ErrorKind},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use tracing::{error, info, warn};
use twinmon_model::{Batch, MINUTE_MS, Timestamp};

use super::{
    SpoolError, SpoolStatus,
    segment::{self, Extent, Summary, Writer},
};

/// The most batches that wait. Each takes some memory, however small it is on disk.
const BATCHES_MAX: usize = 100_000;
/// The most bytes of batches that wait in memory because the disk refused them.
const MEMORY_BYTES_MAX: usize = 4 << 20;
/// A file takes this many batches. It is the most that one damaged byte can cost.
const SEGMENT_BATCHES_MAX: u32 = 120;
/// A file is closed at this size, or at an eighth of the spool if that is less.
const SEGMENT_BYTES_MAX: u64 = 64 << 20;
/// A batch this much older than the newest is backlog, even if it has never been tried.
const FRESH_MS: u64 = 2 * MINUTE_MS as u64;
const EXTENSION: &str = "spool";

pub(super) struct Queue {
    directory: PathBuf,
    /// The directory itself, so that locking needs no free space and dies with the process.
    _lock: File,
    bytes_max: u64,
    /// Oldest first.
    entries: VecDeque<Entry>,
    /// The size of each file, by its number.
    segments: BTreeMap<u64, u32>,
    open: Option<OpenSegment>,
    unsynced: BTreeSet<u64>,
    /// When each source whose last attempt failed made it, as a number from `counter`.
    failures: BTreeMap<u32, u64>,
    /// The time of the batch that was pushed last.
    last_pushed: Timestamp,
    /// Numbers entries, files and failures.
    counter: u64,
    /// The counts of losses. The rest is filled in on demand.
    losses: SpoolStatus,
}

struct OpenSegment {
    number: u64,
    writer: Writer,
    batches: u32,
}

struct Entry {
    id: u64,
    summary: Summary,
    untried: bool,
    place: Place,
}

enum Place {
    Disk(u64, Extent),
    Memory(Box<Batch>),
}

impl Entry {
    fn extent_in(&self, segment: u64) -> Option<Extent> {
        match self.place {
            Place::Disk(number, extent) if number == segment => Some(extent),
            _ => None,
        }
    }

    fn memory_bytes(&self) -> Option<usize> {
        match &self.place {
            Place::Memory(batch) => Some(batch.size_bytes()),
            Place::Disk(..) => None,
        }
    }
}

/// Names a waiting batch, which may be dropped while the ticket is held.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ticket {
    id: u64,
    source: u32,
    pub(super) time: Timestamp,
    pub(super) samples: u32,
    /// Whether it goes at once, ahead of the backlog.
    pub(super) fresh: bool,
}

impl Queue {
    pub(super) fn open(directory: &Path, bytes_max: u64) -> Result<Self, SpoolError> {
        let failed = |error| SpoolError::Directory(directory.to_owned(), error);
        DirBuilder::new().recursive(true).mode(0o700).create(directory).map_err(failed)?;
        let lock = File::open(directory).map_err(failed)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => SpoolError::InUse(directory.to_owned()),
            TryLockError::Error(error) => failed(error),
        })?;
        let mut queue = Self {
            directory: directory.to_owned(),
            _lock: lock,
            bytes_max,
            entries: VecDeque::new(),
            segments: BTreeMap::new(),
            open: None,
            unsynced: BTreeSet::new(),
            failures: BTreeMap::new(),
            last_pushed: Timestamp::default(),
            counter: 0,
            losses: SpoolStatus::default(),
        };
        let mut numbers = BTreeSet::new();
        for file in fs::read_dir(directory).map_err(failed)? {
            let path = file.map_err(failed)?.path();
            let number = path.file_stem().and_then(|stem| stem.to_str()?.parse().ok());
            numbers.extend(number.filter(|&number| path == queue.path(number)));
        }
        queue.counter = numbers.last().copied().unwrap_or(0);
        numbers.into_iter().for_each(|number| queue.load(number));
        queue.enforce_limits();
        if !queue.entries.is_empty() {
            info!("the spool {} has {}", directory.display(), queue.status());
        }
        Ok(queue)
    }

    fn load(&mut self, number: u64) {
        let path = self.path(number);
        let listing = match segment::list(&path) {
            Ok(listing) => listing,
            Err(error) => return error!("leaving {} unsent: {error}", path.display()),
        };
        for fault in listing.faults {
            self.losses.damage += 1;
            error!("damage in {}: {fault}", path.display());
        }
        for (extent, summary) in listing.frames {
            self.add(summary, false, Place::Disk(number, extent));
        }
        self.trim(number);
    }

    fn path(&self, number: u64) -> PathBuf {
        self.directory.join(format!("{number:016}.{EXTENSION}"))
    }

    fn count(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    fn add(&mut self, summary: Summary, untried: bool, place: Place) {
        let id = self.count();
        self.entries.push_back(Entry { id, summary, untried, place });
    }

    pub(super) fn push(&mut self, batch: &Batch) {
        let Some(summary) = Summary::of(batch) else { return };
        self.last_pushed = summary.time;
        let mut open = self.open.take().unwrap_or_else(|| {
            let number = self.count();
            OpenSegment { number, writer: Writer::new(self.path(number)), batches: 0 }
        });
        let number = open.number;
        match open.writer.append(batch, summary) {
            Ok(extent) => {
                self.add(summary, true, Place::Disk(number, extent));
                self.segments.insert(number, extent.end);
                self.unsynced.insert(number);
                open.batches += 1;
                let has_room = u64::from(extent.end) < SEGMENT_BYTES_MAX.min(self.bytes_max / 8);
                self.open = (has_room && open.batches < SEGMENT_BATCHES_MAX).then_some(open);
            }
            Err(error) => {
                let path = self.path(number);
                warn!("cannot write {}, so a batch waits in memory: {error}", path.display());
                self.losses.write_errors += 1;
                self.trim(number);
                self.add(summary, true, Place::Memory(Box::new(batch.clone())));
            }
        }
        self.enforce_limits();
    }

    /// Drops the oldest batches, but never the newest: that one is at least tried.
    fn enforce_limits(&mut self) {
        while self.segments.len() > 1
            && (self.disk_bytes() > self.bytes_max || self.entries.len() > BATCHES_MAX)
            && let Some((&number, _)) = self.segments.first_key_value()
        {
            let limit = format!("{} bytes or {BATCHES_MAX} batches", self.bytes_max);
            self.drop_oldest(&limit, |entry| entry.extent_in(number).is_some());
            self.trim(number);
        }
        while self.entries.iter().filter_map(Entry::memory_bytes).sum::<usize>() > MEMORY_BYTES_MAX
            && let Some(at) = self.entries.iter().position(|entry| entry.memory_bytes().is_some())
            && at + 1 < self.entries.len()
        {
            let id = self.entries[at].id;
            self.drop_oldest(&format!("{MEMORY_BYTES_MAX} bytes in memory"), |entry| {
                entry.id == id
            });
        }
    }

    fn drop_oldest(&mut self, limit: &str, doomed: impl Fn(&Entry) -> bool) {
        let (mut samples, mut first, mut last) = (0, Timestamp(i64::MAX), Timestamp(i64::MIN));
        for Entry { summary, .. } in self.entries.iter().filter(|entry| doomed(entry)) {
            samples += u64::from(summary.samples);
            (first, last) = (first.min(summary.time), last.max(summary.time));
        }
        self.entries.retain(|entry| !doomed(entry));
        self.losses.dropped_full += samples;
        error!("the spool is full ({limit}): dropped {samples} samples of {first} to {last}");
    }

    /// Cuts a file off after its last waiting frame, or removes it if it has none.
    fn trim(&mut self, number: u64) {
        let path = self.path(number);
        let last = self.entries.iter().rev().find_map(|entry| entry.extent_in(number));
        let outcome = match last {
            Some(Extent { end, .. }) => {
                if self.segments.insert(number, end) != Some(end)
                    && let Some(open) = self.open.as_mut().filter(|open| open.number == number)
                {
                    open.writer.rewind(end);
                }
                File::options().write(true).open(&path).and_then(|file| {
                    // A file that something else has shortened is not padded again.
                    file.set_len(file.metadata()?.len().min(end.into()))
                })
            }
            None => {
                self.segments.remove(&number);
                self.unsynced.remove(&number);
                self.open.take_if(|open| open.number == number);
                fs::remove_file(&path)
            }
        };
        if let Some(error) = outcome.err().filter(|error| error.kind() != ErrorKind::NotFound) {
            warn!("cannot shorten {}: {error}", path.display());
        }
    }

    /// Fresh batches come first, then the newest. Sources that failed take turns behind the
    /// others, so that one dead pair does not hold up what belongs to the rest.
    pub(super) fn next(&self) -> Option<Ticket> {
        let tickets = self.entries.iter().map(|entry| {
            let Summary { time, samples, source } = entry.summary;
            let fresh = entry.untried && self.last_pushed.0.abs_diff(time.0) < FRESH_MS;
            Ticket { id: entry.id, source, time, samples, fresh }
        });
        tickets.max_by_key(|ticket| (ticket.fresh, Reverse(self.failures.get(&ticket.source))))
    }

    pub(super) fn is_failing(&self) -> bool {
        self.entries.iter().any(|entry| self.failures.contains_key(&entry.summary.source))
    }

    fn position(&self, ticket: Ticket) -> Option<usize> {
        self.entries.binary_search_by_key(&ticket.id, |entry| entry.id).ok()
    }

    /// `None` if the batch is gone. One that turns out to be damaged is dropped.
    pub(super) fn read(&mut self, ticket: Ticket) -> io::Result<Option<Batch>> {
        let Some(at) = self.position(ticket) else { return Ok(None) };
        let (path, start) = match &self.entries[at].place {
            Place::Memory(batch) => return Ok(Some(Batch::clone(batch))),
            Place::Disk(number, extent) => (self.path(*number), extent.start),
        };
        match segment::read(&path, start) {
            Err(error) if segment::is_damage(&error) => {
                let Ticket { samples, time, .. } = ticket;
                error!(
                    "damage in {}: dropped {samples} samples of {time}: {error}",
                    path.display()
                );
                self.losses.damage += 1;
                self.losses.dropped_damaged += u64::from(samples);
                self.remove(ticket);
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }

    /// Keeps the batch for another attempt.
    pub(super) fn postpone(&mut self, ticket: Ticket) {
        if let Some(at) = self.position(ticket) {
            self.entries[at].untried = false;
        }
        if self.failures.len() >= BATCHES_MAX {
            self.failures.clear();
        }
        let turn = self.count();
        self.failures.insert(ticket.source, turn);
    }

    /// Forgets a batch that the cluster has dealt with.
    pub(super) fn finish(&mut self, ticket: Ticket, refused_samples: u64) {
        self.losses.dropped_refused += refused_samples;
        self.failures.remove(&ticket.source);
        self.remove(ticket);
    }

    fn remove(&mut self, ticket: Ticket) {
        let removed = self.position(ticket).and_then(|at| self.entries.remove(at));
        if let Some(Entry { place: Place::Disk(number, _), .. }) = removed {
            self.trim(number);
        }
    }

    /// The files written since the last call, and then their directory.
    pub(super) fn take_unsynced(&mut self) -> Vec<PathBuf> {
        let numbers = std::mem::take(&mut self.unsynced);
        let directory = (!numbers.is_empty()).then(|| self.directory.clone());
        numbers.into_iter().map(|number| self.path(number)).chain(directory).collect()
    }

    fn disk_bytes(&self) -> u64 {
        self.segments.values().map(|&bytes| u64::from(bytes)).sum()
    }

    pub(super) fn status(&self) -> SpoolStatus {
        SpoolStatus {
            batches: self.entries.len(),
            samples: self.entries.iter().map(|entry| u64::from(entry.summary.samples)).sum(),
            bytes: self.disk_bytes(),
            ..self.losses
        }
    }
}
