//! The cells of a span: one for each slot and minute, in pages that are taken as needed.
//!
//! A cell is two words: the value, and a tag of 48 check bits above the millisecond within the
//! minute. One instruction stores both, so an overwrite switches value and time together. The
//! check covers the span, the slot, the time and the value, so nothing that a power cut or a bad
//! disk leaves in a cell passes for a sample.

use std::{
    fs::File,
    ops::Range,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use twinmon_model::{Column, MINUTE_MS, Minute, Sample, Timestamp};

use super::{SPAN_MINUTES, file::GrowingFile, log::Log};
use crate::{error::Result, mapping::Pair};

/// A page holds one minute of a group of this many neighbouring slots.
pub(super) const PAGE_CELLS: usize = 256;
const PAGE_BYTES: usize = PAGE_CELLS * size_of::<Pair>();
const MINUTES: usize = SPAN_MINUTES as usize;
const EMPTY: Pair = [0, 0];
const NO_PAGE: u32 = u32::MAX;
const OFFSET_MASK: u64 = 0xFFFF;

/// How many neighbouring slots a [`Tile`] holds: it then fits the processor's first cache.
const TILE_SLOTS: usize = 32;

/// Some neighbouring slots turned into columns, for a pass over many of them. One slot's cells lie
/// whole pages apart, where they would evict each other from the cache.
pub(super) struct Tile {
    first_slot: Option<u32>,
    minutes: (Minute, Minute),
    lens: [u8; TILE_SLOTS],
    times: [[i64; MINUTES]; TILE_SLOTS],
    values: [[f64; MINUTES]; TILE_SLOTS],
}

impl Tile {
    /// For the minutes from `first` to `last`. It does not see writes made after it has been used.
    pub(super) fn new(first: Minute, last: Minute) -> Self {
        let (lens, times, values) = Default::default();
        Self { first_slot: None, minutes: (first, last), lens, times, values }
    }

    /// The times and values of `slot`. Ascending slots are cheapest.
    #[inline]
    pub(super) fn column(
        &mut self,
        cells: &Cells,
        slot: u32,
        damaged: &AtomicBool,
    ) -> (&[i64], &[f64]) {
        let within = slot as usize % TILE_SLOTS;
        if self.first_slot != Some(slot - within as u32) {
            self.load(cells, slot - within as u32, damaged);
        }
        let len = usize::from(self.lens[within]);
        (&self.times[within][..len], &self.values[within][..len])
    }

    fn load(&mut self, cells: &Cells, first_slot: u32, damaged: &AtomicBool) {
        (self.first_slot, self.lens) = (Some(first_slot), [0; TILE_SLOTS]);
        let pairs = cells.file.mapping.pairs();
        for minute in cells.minutes(self.minutes.0, self.minutes.1) {
            let row = pairs.get(cells.index(first_slot, minute)..).unwrap_or_default();
            for (within, &cell) in row.iter().take(TILE_SLOTS).enumerate() {
                if let Some(sample) =
                    cells.sample(first_slot + within as u32, minute, cell, damaged)
                {
                    let len = usize::from(self.lens[within]);
                    (self.times[within][len], self.values[within][len]) =
                        (sample.time.0, sample.value);
                    self.lens[within] += 1;
                }
            }
        }
    }
}

pub(super) struct Cells {
    file: GrowingFile,
    first: Minute,
    nonce: u64,
    /// For each group of slots and each minute, its page.
    pages: Vec<[u32; MINUTES]>,
    page_count: u32,
    filled: u64,
}

impl Cells {
    pub(super) fn create(path: &Path, first: Minute, nonce: u64) -> Result<Self> {
        Ok(Self::new(GrowingFile::create(path)?, first, nonce))
    }

    pub(super) fn open(path: &Path, first: Minute, nonce: u64) -> Result<Self> {
        Ok(Self::new(GrowingFile::open(path)?, first, nonce))
    }

    fn new(file: GrowingFile, first: Minute, nonce: u64) -> Self {
        Self { file, first, nonce, pages: Vec::new(), page_count: 0, filled: 0 }
    }

    pub(super) fn file(&self) -> Arc<File> {
        self.file.file.clone()
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.file.len()
    }

    pub(super) fn filled(&self) -> u64 {
        self.filled
    }

    pub(super) fn is_truncated(&self) -> bool {
        self.file.len() < self.page_count as usize * PAGE_BYTES
    }

    /// Makes the slots below `slots` usable.
    pub(super) fn cover(&mut self, slots: u32) {
        self.pages.resize((slots as usize).div_ceil(PAGE_CELLS), [NO_PAGE; MINUTES]);
    }

    /// Gives the next page to `group` and `minute`.
    pub(super) fn assign_page(&mut self, group: u32, minute: u32) -> Option<()> {
        *self.pages.get_mut(group as usize)?.get_mut(minute as usize)? = self.page_count;
        self.page_count += 1;
        Some(())
    }

    /// Applies to each slot its value at `time`, which lies in the span, under the rule for data.
    /// `conflict` is told the position of each that meets another value for that instant, and both.
    #[inline]
    pub(super) fn write(
        &mut self,
        log: &mut Log,
        time: Timestamp,
        slots: &[u32],
        values: &[f64],
        mut conflict: impl FnMut(usize, Sample, f64),
    ) -> Result<()> {
        let minute = (time.minute().0 - self.first.0) as usize;
        let offset_ms = (time.0 % MINUTE_MS) as u64;
        for (position, (&slot, &value)) in slots.iter().zip(values).enumerate() {
            let group = slot as usize / PAGE_CELLS;
            let page = match self.pages[group][minute] {
                NO_PAGE => self.take_page(log, group as u32, minute as u32)?,
                page => page,
            };
            let index = page as usize * PAGE_CELLS + slot as usize % PAGE_CELLS;
            let old = self.file.mapping.pairs()[index];
            if old == EMPTY {
                self.filled += 1;
            } else if let Some(old) = self.decode(slot, minute, old) {
                let new = Sample { time, value };
                if new.conflicts_with(old) {
                    conflict(position, new, old.value);
                }
                if !new.beats(old) {
                    continue;
                }
            }
            let tag = self.check(slot, time.0, value) | offset_ms;
            self.file.mapping.store(index, [value.to_bits(), tag]);
        }
        Ok(())
    }

    #[cold]
    fn take_page(&mut self, log: &mut Log, group: u32, minute: u32) -> Result<u32> {
        let page = self.page_count;
        self.file.reserve((page as usize + 1) * PAGE_BYTES)?;
        log.add_page(group, minute)?;
        self.assign_page(group, minute);
        // Were the first access a read, the page would fault twice.
        self.file.mapping.store(page as usize * PAGE_CELLS, EMPTY);
        Ok(page)
    }

    /// Never zero, so that no sample looks like an empty cell.
    #[inline]
    fn check(&self, slot: u32, time_ms: i64, value: f64) -> u64 {
        let place = (time_ms as u64 ^ u64::from(slot) << 32).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        let product =
            u128::from(value.to_bits() ^ self.nonce) * u128::from(place.rotate_left(32) | 1);
        ((product >> 64) as u64 ^ product as u64) & !OFFSET_MASK | (OFFSET_MASK + 1)
    }

    #[inline]
    fn decode(&self, slot: u32, minute: usize, [bits, tag]: Pair) -> Option<Sample> {
        let time = self.first.start().0 + minute as i64 * MINUTE_MS + (tag & OFFSET_MASK) as i64;
        let value = f64::from_bits(bits);
        let sound = tag & !OFFSET_MASK == self.check(slot, time, value);
        sound.then_some(Sample { time: Timestamp(time), value })
    }

    /// `NO_PAGE`, like a page that was cut off, lies beyond the file.
    #[inline]
    fn index(&self, slot: u32, minute: usize) -> usize {
        let page = self.pages[slot as usize / PAGE_CELLS][minute];
        page as usize * PAGE_CELLS + slot as usize % PAGE_CELLS
    }

    #[inline]
    fn cell(&self, slot: u32, minute: usize) -> Pair {
        self.file.mapping.pairs().get(self.index(slot, minute)).copied().unwrap_or(EMPTY)
    }

    #[inline]
    fn sample(&self, slot: u32, minute: usize, cell: Pair, damaged: &AtomicBool) -> Option<Sample> {
        if cell == EMPTY {
            return None;
        }
        let sample = self.decode(slot, minute, cell);
        if sample.is_none() {
            damaged.store(true, Relaxed);
        }
        sample
    }

    fn minutes(&self, first: Minute, last: Minute) -> Range<usize> {
        let clamp = |minute: u32| (minute.saturating_sub(self.first.0) as usize).min(MINUTES);
        clamp(first.0)..clamp(last.0.saturating_add(1))
    }

    /// Appends the samples of `slot` from the minute `first` to the minute `last`.
    #[inline]
    pub(super) fn read(
        &self,
        slot: u32,
        first: Minute,
        last: Minute,
        damaged: &AtomicBool,
        out: &mut Column,
    ) {
        // Each cell is on a page of its own. Fetching all before looking at any lets the cache
        // misses overlap.
        let mut cells = [EMPTY; MINUTES];
        for minute in self.minutes(first, last) {
            cells[minute] = self.cell(slot, minute);
        }
        let (mut times, mut values, mut len) = ([0; MINUTES], [0.0; MINUTES], 0);
        for minute in self.minutes(first, last) {
            if let Some(sample) = self.sample(slot, minute, cells[minute], damaged) {
                (times[len], values[len]) = (sample.time.0, sample.value);
                len += 1;
            }
        }
        out.times.extend_from_slice(&times[..len]);
        out.values.extend_from_slice(&values[..len]);
    }

    #[inline]
    pub(super) fn latest(
        &self,
        slot: u32,
        first: Minute,
        last: Minute,
        damaged: &AtomicBool,
    ) -> Option<Sample> {
        let mut minutes = self.minutes(first, last).rev();
        minutes.find_map(|minute| self.sample(slot, minute, self.cell(slot, minute), damaged))
    }
}
