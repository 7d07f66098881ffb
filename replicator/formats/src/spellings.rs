//! Recognises attributes by the raw bytes of an input, so that each is checked and encoded once.

use std::hash::{BuildHasher, Hasher};

use hashbrown::{DefaultHashBuilder, HashTable};
use twinmon_model::{AttributeIndex, AttributeRef, BatchBuilder};

/// What is remembered from batch to batch: enough for the few thousand attributes that a fleet's
/// servers share. Where every series has its own, remembering would not help.
const KEPT_BYTES_MAX: usize = 1 << 20;

/// The bytes before and after a series' `instance`.
pub(crate) type Key<'a> = (&'a [u8], &'a [u8]);

#[derive(Debug, Default)]
pub(crate) struct Spellings {
    /// For each entry, both parts of its key and then its attribute.
    bytes: Vec<u8>,
    entries: Vec<Entry>,
    /// Positions in `entries`.
    table: HashTable<u32>,
    /// Servers list their attributes in the same order, so this entry is tried without hashing.
    expected: usize,
    hasher: DefaultHashBuilder,
    batch: u64,
}

#[derive(Debug)]
struct Entry {
    /// The start of each of its three parts in `bytes`, and their end.
    bounds: [u32; 4],
    /// The batch in which `index` holds.
    batch: u64,
    index: AttributeIndex,
}

impl Entry {
    #[inline]
    fn part<'a>(&self, part: usize, bytes: &'a [u8]) -> &'a [u8] {
        &bytes[self.bounds[part] as usize..self.bounds[part + 1] as usize]
    }

    #[inline]
    fn key<'a>(&self, bytes: &'a [u8]) -> Key<'a> {
        (self.part(0, bytes), self.part(1, bytes))
    }
}

impl Spellings {
    /// The attribute that `key` spells, introduced to `builder`, if it is known.
    #[inline]
    pub(crate) fn find(
        &mut self,
        key: Key<'_>,
        builder: &mut BatchBuilder,
    ) -> Option<AttributeIndex> {
        let Self { bytes, entries, table, expected, hasher, batch } = self;
        let is_at = |at: usize| entries.get(at).is_some_and(|entry| entry.key(bytes) == key);
        let at = match is_at(*expected) {
            true => *expected,
            false => *table.find(hash(hasher, key), |&at| is_at(at as usize))? as usize,
        };
        *expected = at + 1;
        let entry = &mut entries[at];
        if entry.batch != *batch {
            entry.index = builder.attribute(AttributeRef::from_trusted(entry.part(2, bytes)));
            entry.batch = *batch;
        }
        Some(entry.index)
    }

    /// Remembers an unknown `key`. Its `attribute`, in canonical form, has `index` in this batch.
    pub(crate) fn insert(&mut self, key: Key<'_>, attribute: &[u8], index: AttributeIndex) {
        let Self { bytes, entries, table, hasher, batch, .. } = self;
        let bounds = [&[], key.0, key.1, attribute].map(|part| {
            bytes.extend_from_slice(part);
            bytes.len() as u32
        });
        entries.push(Entry { bounds, batch: *batch, index });
        let rehash = |&at: &u32| hash(hasher, entries[at as usize].key(bytes));
        table.insert_unique(hash(hasher, key), entries.len() as u32 - 1, rehash);
    }

    #[inline]
    pub(crate) fn size_bytes(&self) -> usize {
        self.bytes.len()
    }

    pub(crate) fn next_batch(&mut self) {
        self.batch += 1;
        if self.bytes.len() > KEPT_BYTES_MAX {
            self.clear();
        }
    }

    pub(crate) fn clear(&mut self) {
        self.bytes.clear();
        self.entries.clear();
        self.table.clear();
    }
}

#[inline]
fn hash(hasher: &DefaultHashBuilder, (before, after): Key<'_>) -> u64 {
    let mut hasher = hasher.build_hasher();
    hasher.write(before);
    hasher.write(after);
    hasher.finish()
}
