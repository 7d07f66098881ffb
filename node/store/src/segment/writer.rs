//! Makes a segment out of series.

use std::{
    io::{self, Write},
    path::Path,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use twinmon_model::{
    AttributeRef, Digest, HOUR_MS, MINUTE_MS, Minute, SeriesSeed, Server, TimeRange, Timestamp,
};
use xxhash_rust::xxh3::{Xxh3, xxh3_128_with_seed};

use super::{
    Summary, Tally,
    dictionary::{DictionaryWriter, Packer},
    directory::DirectoryWriter,
    entry::{Entry, TIMELINES_PER_SERVER_MAX, Times, Values},
    parts::PartWriter,
    summary::{TALLY_GROUP, TIMELINE_GROUP},
};
use crate::{
    StoreError,
    codec::{Effort, Encoder},
    disk,
    error::{At, Result},
    varint::{self, Input},
};

/// Values shorter than this are not worth a second block's read.
const REPEAT_BYTES_MIN: usize = 12;
/// How many columns are remembered, to find repeats of them.
const REPEATS_KEPT: usize = 1 << 15;

/// The times and the values of a settled column.
type Samples<'a> = (&'a [i64], &'a [f64]);

pub(crate) struct SegmentWriter<'a> {
    path: &'a Path,
    stopped: &'a AtomicBool,
    parts: PartWriter<'a>,
    summary: Summary,
    day_start_ms: i64,
    /// The hours of the day that samples may lie in.
    hours: std::ops::Range<usize>,
    servers: Vec<ServerState>,
    /// For each server, one for each of `hours`.
    tallies: Vec<Tally>,
    attributes: DictionaryWriter,
    attribute_hash: u64,
    directory: DirectoryWriter,
    packer: Packer,
    encoder: Encoder,
    effort: Effort,
    /// The times of the last series, and their hash. The next often has the same.
    last_timeline: (Vec<i64>, u128),
    /// Equal hashes are taken for equal bytes, so the seed is secret.
    seed: u64,
    /// The hash and series number of recent values. Empty unless the segment is final.
    repeats: Vec<(u128, u32)>,
    block: Vec<u8>,
    scratch: [Vec<u8>; 3],
}

struct ServerState {
    server: Server,
    hash: u64,
    timeline_hashes: Vec<u128>,
    timelines: Vec<u8>,
}

impl<'a> SegmentWriter<'a> {
    /// Starts a segment for the sorted `servers`, with samples inside `range`, within one day.
    /// The best effort makes it final. It gives up once `stopped` is set. `path` is for messages.
    pub(crate) fn new(
        out: &'a mut dyn Write,
        (path, stopped): (&'a Path, &'a AtomicBool),
        servers: Vec<Server>,
        range: TimeRange,
        effort: Effort,
    ) -> Result<Self> {
        let is_final = effort == Effort::Best;
        let day_start_ms = range.from.day().start().0;
        let hour = |time: Timestamp| ((time.0 - day_start_ms) / HOUR_MS) as usize;
        let hours = hour(range.from)..hour(range.to) + 1;
        // A block is read whole, so long columns come in fewer to a block.
        let block_series = if hours.len() > 2 { 16 } else { 64 };
        let state = |server: Server| ServerState {
            hash: server.stable_hash(),
            server,
            timeline_hashes: Vec::new(),
            timelines: Vec::new(),
        };
        let first = Minute(u32::MAX);
        Ok(Self {
            path,
            stopped,
            parts: PartWriter::new(out),
            summary: Summary { first, block_series, is_final, ..Summary::default() },
            day_start_ms,
            tallies: vec![Tally::default(); servers.len() * hours.len()],
            hours,
            servers: servers.into_iter().map(state).collect(),
            attributes: DictionaryWriter::default(),
            attribute_hash: 0,
            directory: DirectoryWriter::default(),
            packer: Packer::new(is_final).at(path)?,
            encoder: Encoder::default(),
            effort,
            last_timeline: Default::default(),
            seed: disk::random(),
            repeats: vec![(0, 0); if is_final { REPEATS_KEPT } else { 0 }],
            block: Vec::new(),
            scratch: Default::default(),
        })
    }

    /// Adds a settled column, unless it is empty. Series must come in their order.
    pub(crate) fn push(
        &mut self,
        attribute: &[u8],
        server: u32,
        column: Samples<'_>,
    ) -> Result<()> {
        if column.0.is_empty() {
            return Ok(());
        }
        if self.attributes.last() != Some(attribute) {
            self.attribute_hash = SeriesSeed::hash_attribute(AttributeRef::from_trusted(attribute));
        }
        let mut entry = std::mem::take(&mut self.scratch[2]);
        entry.clear();
        self.encode(server, self.attribute_hash, column, &mut entry)?;
        self.append(attribute, server, &entry)?;
        self.scratch[2] = entry;
        Ok(())
    }

    /// The first half of [`Self::push`], for series in any order: appends to `out` the entry
    /// that must later go to [`Self::append`].
    pub(crate) fn encode(
        &mut self,
        server: u32,
        attribute_hash: u64,
        column: Samples<'_>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        if self.stopped.load(Relaxed) {
            return Err(StoreError::Stopped);
        }
        let state = &mut self.servers[server as usize];
        let [times, values, _] = &mut self.scratch;
        let (last_times, hash) = &mut self.last_timeline;
        if last_times != column.0 {
            column.0.clone_into(last_times);
            *hash = xxh3_128_with_seed(bytemuck::cast_slice(column.0), self.seed);
        }
        let hash = *hash;
        let known = state.timeline_hashes.iter().position(|&known| known == hash);
        let timeline = known.or_else(|| {
            times.clear();
            self.encoder.times(self.day_start_ms, column.0, times);
            (state.timeline_hashes.len() < TIMELINES_PER_SERVER_MAX).then(|| {
                varint::put_bytes(&mut state.timelines, times);
                state.timeline_hashes.push(hash);
                state.timeline_hashes.len() - 1
            })
        });
        values.clear();
        self.encoder.values(column.1, self.effort, values);
        let times = timeline.map_or(Times::Own(times), |number| Times::Shared(number as u32));
        Entry { times, values: Values::Own(values) }.write(out);

        let seed = SeriesSeed::from_hashes(state.hash, attribute_hash);
        self.tally(server, seed, column, known.is_none());
        Ok(())
    }

    fn tally(&mut self, server: u32, seed: SeriesSeed, column: Samples<'_>, is_new_timeline: bool) {
        let tallies = &mut self.tallies[server as usize * self.hours.len()..];
        let (mut times, mut values) = column;
        while let Some(&first) = times.first() {
            let hour = (first - self.day_start_ms) / HOUR_MS;
            let start = self.day_start_ms + hour * HOUR_MS;
            let within = &times[..times.len().min(60)];
            let len = match within.last() {
                Some(&last) if last < start + HOUR_MS => within.len(),
                _ => within.partition_point(|&time| time < start + HOUR_MS),
            };
            let tally = &mut tallies[hour as usize - self.hours.start];
            tally.digest += Digest::of(seed, &times[..len], &values[..len]);
            if is_new_timeline {
                tally.hour = Some(hour as u8);
                times[..len].iter().for_each(|t| tally.minutes |= 1 << ((t - start) / MINUTE_MS));
                self.summary.first = self.summary.first.min(Timestamp(first).minute());
                self.summary.last = self.summary.last.max(Timestamp(times[len - 1]).minute());
            }
            (times, values) = (&times[len..], &values[len..]);
        }
        self.summary.samples += column.0.len() as u64;
    }

    /// The second half of [`Self::push`]. Series must come in their order.
    pub(crate) fn append(&mut self, attribute: &[u8], server: u32, entry: &[u8]) -> Result<()> {
        if self.attributes.last() != Some(attribute) {
            self.directory.end_attribute();
            self.attributes.push(&mut self.packer, attribute).at(self.path)?;
        }
        self.directory.add_server(server);
        match self.as_repeat(entry) {
            Some(repeat) => repeat.write(&mut self.block),
            None => self.block.extend_from_slice(entry),
        }
        self.summary.series += 1;
        if self.summary.series.is_multiple_of(self.summary.block_series) {
            self.parts.push(&self.block).at(self.path)?;
            self.block.clear();
        }
        Ok(())
    }

    /// `entry` with its values replaced by a reference, if an earlier series has the same.
    fn as_repeat<'e>(&mut self, entry: &'e [u8]) -> Option<Entry<'e>> {
        if self.repeats.is_empty() {
            return None;
        }
        let Entry { times, values: Values::Own(values) } = Entry::read(&mut Input(entry))? else {
            return None;
        };
        if values.len() < REPEAT_BYTES_MIN {
            return None;
        }
        let hash = xxh3_128_with_seed(values, self.seed);
        // The place does not depend on the secret seed, so the same series give the same bytes.
        let kept = &mut self.repeats[xxh3_128_with_seed(values, 0) as usize % REPEATS_KEPT];
        if kept.0 == hash {
            return Some(Entry { times, values: Values::Repeat(kept.1) });
        }
        *kept = (hash, self.summary.series);
        None
    }

    /// Writes the rest. Gives `None` if there was no series.
    pub(crate) fn finish(self) -> Result<Option<Summary>> {
        let path = self.path;
        if self.summary.series == 0 { Ok(None) } else { self.write_tail().map(Some).at(path) }
    }

    fn write_tail(mut self) -> io::Result<Summary> {
        if !self.block.is_empty() {
            self.parts.push(&self.block)?;
        }
        let mut servers = DictionaryWriter::default();
        for state in &self.servers {
            servers.push(&mut self.packer, state.server.as_bytes())?;
        }
        servers.finish(&mut self.packer)?;
        self.attributes.finish(&mut self.packer)?;
        let mut names_hash = Xxh3::new();
        for chunk in self.attributes.chunks.iter().chain(&servers.chunks) {
            names_hash.update(chunk);
            self.parts.push(chunk)?;
        }

        let part = &mut self.block;
        for group in self.servers.chunks(TIMELINE_GROUP as usize) {
            part.clear();
            group.iter().for_each(|state| varint::put_bytes(part, &state.timelines));
            self.parts.push(part)?;
        }
        for group in self.tallies.chunks(TALLY_GROUP as usize * self.hours.len()) {
            part.clear();
            for hourly in group.chunks(self.hours.len()) {
                if self.summary.is_final {
                    let digest = hourly.iter().map(|tally| tally.digest).sum();
                    Tally::write_all([Tally { digest, ..Tally::default() }].into_iter(), part);
                } else {
                    Tally::write_all(hourly.iter().copied(), part);
                }
            }
            self.parts.push(part)?;
        }

        let directory = self.directory.finish(&self.attributes.fences, &servers.fences);
        names_hash.update(&directory);
        self.parts.push(&self.packer.pack(&directory)?)?;
        let (table_offset, content_hash) = self.parts.position();
        let summary = Summary {
            attributes: self.attributes.count,
            servers: servers.count,
            names_hash: names_hash.digest128(),
            table_offset,
            content_hash,
            ..self.summary
        }
        .with_size();
        self.parts.finish(&summary.footer())?;
        Ok(summary)
    }
}
