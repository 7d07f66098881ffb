//! The log that gives meaning to a span's cells: its names, its slots and its pages.
//!
//! Entries are grouped into commits. A commit's head is stored last, with one instruction, so a
//! killed process leaves whole commits followed by a zero head.

use std::{fs::File, path::Path, sync::Arc};

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::file::GrowingFile;
use crate::{
    FORMAT_VERSION, StoreError,
    error::Result,
    varint::{self, Input},
};

const HEAD_BYTES: usize = 16;

/// Where a name lies in the log.
#[derive(Clone, Copy)]
pub(super) struct Place {
    start: u32,
    len: u32,
}

/// Servers, attributes, slots and pages are each numbered in the order of their entries.
pub(super) enum Entry<'a> {
    Server(&'a [u8]),
    Attribute(Place),
    /// One new slot for each of these ascending attributes of `server`.
    Slots {
        server: u32,
        attributes: &'a [u32],
    },
    /// The next page holds the minute `minute` of the span for the slots of `group`.
    Page {
        group: u32,
        minute: u32,
    },
}

const SERVER: u64 = 0;
const ATTRIBUTE: u64 = 1;
const SLOTS: u64 = 2;
const PAGE: u64 = 3;

pub(super) struct Log {
    file: GrowingFile,
    nonce: u64,
    /// Where the head of the commit in the making will go.
    head: usize,
    end: usize,
    scratch: Vec<u8>,
}

impl Log {
    pub(super) fn create(path: &Path, nonce: u64) -> Result<Self> {
        let mut log = Self::new(GrowingFile::create(path)?, nonce);
        log.file.reserve(HEAD_BYTES)?;
        Ok(log)
    }

    pub(super) fn open(path: &Path, nonce: u64) -> Result<Self> {
        Ok(Self::new(GrowingFile::open(path)?, nonce))
    }

    fn new(file: GrowingFile, nonce: u64) -> Self {
        Self { file, nonce, head: 0, end: HEAD_BYTES, scratch: Vec::new() }
    }

    pub(super) fn file(&self) -> Arc<File> {
        self.file.file.clone()
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.file.len()
    }

    #[inline]
    pub(super) fn name(&self, place: Place) -> &[u8] {
        &self.file.mapping.bytes()[place.start as usize..][..place.len as usize]
    }

    pub(super) fn add_server(&mut self, name: &[u8]) -> Result<()> {
        self.add(SERVER, |out| varint::put_bytes(out, name))
    }

    pub(super) fn add_attribute(&mut self, name: &[u8]) -> Result<Place> {
        self.add(ATTRIBUTE, |out| varint::put_bytes(out, name))?;
        Ok(Place { start: (self.end - name.len()) as u32, len: name.len() as u32 })
    }

    pub(super) fn add_slots(&mut self, server: u32, attributes: &[u32]) -> Result<()> {
        self.add(SLOTS, |out| {
            varint::put(out, server.into());
            varint::put(out, attributes.len() as u64);
            let mut previous = 0;
            for &attribute in attributes {
                varint::put(out, (attribute - previous).into());
                previous = attribute;
            }
        })
    }

    pub(super) fn add_page(&mut self, group: u32, minute: u32) -> Result<()> {
        self.add(PAGE, |out| {
            varint::put(out, group.into());
            varint::put(out, minute.into());
        })
    }

    fn add(&mut self, kind: u64, write: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
        self.scratch.clear();
        varint::put(&mut self.scratch, kind);
        write(&mut self.scratch);
        let end = self.end + self.scratch.len();
        // Room for the zero head too: a log that lacks it has been cut short.
        self.file.reserve(end.next_multiple_of(HEAD_BYTES) + HEAD_BYTES)?;
        self.file.mapping.bytes_mut()[self.end..end].copy_from_slice(&self.scratch);
        self.end = end;
        Ok(())
    }

    /// Makes the entries added so far count.
    pub(super) fn commit(&mut self) {
        let entries = &self.file.mapping.bytes()[self.head + HEAD_BYTES..self.end];
        if !entries.is_empty() {
            let size = u64::from(FORMAT_VERSION) << 32 | entries.len() as u64;
            let head = [size, self.checksum(self.head, size, entries)];
            self.file.mapping.store(self.head / HEAD_BYTES, head);
            self.head = self.end.next_multiple_of(HEAD_BYTES);
            self.end = self.head + HEAD_BYTES;
        }
    }

    fn checksum(&self, head: usize, size: u64, entries: &[u8]) -> u64 {
        xxh3_64_with_seed(entries, (self.nonce ^ size).wrapping_add(head as u64))
    }

    /// Gives `visit` each entry up to the first damage, and says whether there was none.
    pub(super) fn read(
        &self,
        path: &Path,
        mut visit: impl FnMut(Entry<'_>) -> Option<()>,
    ) -> Result<bool> {
        let bytes = self.file.mapping.bytes();
        let mut head = 0;
        while let Some(&[size, checksum]) = self.file.mapping.pairs().get(head / HEAD_BYTES) {
            if [size, checksum] == [0, 0] {
                return Ok(true);
            }
            let end = head + HEAD_BYTES + size as u32 as usize;
            let entries = bytes.get(head + HEAD_BYTES..end);
            let Some(entries) = entries.filter(|e| self.checksum(head, size, e) == checksum) else {
                break;
            };
            let found = (size >> 32) as u32;
            if found > FORMAT_VERSION {
                return Err(StoreError::NewerFormat { path: path.to_owned(), found });
            }
            if read_commit(Input(entries), end, &mut visit).is_none() {
                break;
            }
            head = end.next_multiple_of(HEAD_BYTES);
        }
        Ok(false)
    }
}

fn read_commit(
    mut input: Input<'_>,
    end: usize,
    visit: &mut impl FnMut(Entry<'_>) -> Option<()>,
) -> Option<()> {
    let mut attributes = Vec::new();
    while !input.is_empty() {
        visit(match input.number()? {
            SERVER => Entry::Server(input.bytes()?),
            ATTRIBUTE => {
                let len = input.bytes()?.len();
                let start = (end - input.0.len() - len).try_into().ok()?;
                Entry::Attribute(Place { start, len: len as u32 })
            }
            SLOTS => {
                let (server, mut attribute) = (input.small()?, 0_u32);
                attributes.clear();
                for _ in 0..input.number()? {
                    attribute = attribute.checked_add(input.small()?)?;
                    attributes.push(attribute);
                }
                Entry::Slots { server, attributes: &attributes }
            }
            PAGE => Entry::Page { group: input.small()?, minute: input.small()? },
            _ => return None,
        })?;
    }
    Some(())
}
