//! Many names in one allocation.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};
use serde::{Deserialize, Serialize};

/// A list of byte strings, stored end to end.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Unchecked")]
pub struct Names {
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

#[derive(Deserialize)]
struct Unchecked {
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl TryFrom<Unchecked> for Names {
    type Error = &'static str;

    fn try_from(Unchecked { bytes, ends }: Unchecked) -> Result<Self, Self::Error> {
        if !ends.is_sorted() || ends.last().copied().unwrap_or(0) != bytes.len() {
            return Err("a list of names has wrong bounds");
        }
        Ok(Self { bytes, ends })
    }
}

impl Names {
    /// Appends `name` and returns its position.
    #[inline]
    pub fn push(&mut self, name: &[u8]) -> u32 {
        self.bytes.extend_from_slice(name);
        self.ends.push(self.bytes.len());
        self.ends.len() as u32 - 1
    }

    /// The name at `position`, which must be below [`Self::len`].
    #[inline]
    pub fn get(&self, position: u32) -> &[u8] {
        let position = position as usize;
        let start = if position == 0 { 0 } else { self.ends[position - 1] };
        &self.bytes[start..self.ends[position]]
    }

    /// The names at `positions`, in that order.
    pub fn select(&self, positions: &[u32]) -> Self {
        let size_bytes = positions.iter().map(|&at| self.get(at).len()).sum();
        let (bytes, ends) = (Vec::with_capacity(size_bytes), Vec::with_capacity(positions.len()));
        let mut selected = Self { bytes, ends };
        // Neighbours are copied in one piece.
        for run in positions.chunk_by(|&at, &next| at + 1 == next) {
            let (first, last) = (run[0] as usize, run[run.len() - 1] as usize);
            let (from, to) =
                (first.checked_sub(1).map_or(0, |at| self.ends[at]), selected.bytes.len());
            selected.bytes.extend_from_slice(&self.bytes[from..self.ends[last]]);
            selected.ends.extend(self.ends[first..=last].iter().map(|end| end - from + to));
        }
        selected
    }

    /// How many names there are.
    #[inline]
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// The bytes of all names together.
    pub fn size_bytes(&self) -> usize {
        self.bytes.len()
    }

    /// The names in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        (0..self.len() as u32).map(|position| self.get(position))
    }

    /// In a sorted list, the position of the first name for which `before` is false.
    pub fn partition_point(&self, before: impl Fn(&[u8]) -> bool) -> u32 {
        let (mut low, mut high) = (0, self.len() as u32);
        while low < high {
            let middle = low + (high - low) / 2;
            if before(self.get(middle)) {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        low
    }

    /// Removes every name and keeps the memory.
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.ends.clear();
    }
}

impl<T: AsRef<[u8]>> FromIterator<T> for Names {
    fn from_iter<I: IntoIterator<Item = T>>(names: I) -> Self {
        let mut list = Self::default();
        for name in names {
            list.push(name.as_ref());
        }
        list
    }
}

/// Numbers distinct byte strings from 0, in the order in which they are first seen.
#[derive(Clone, Debug, Default)]
pub struct Interner {
    names: Names,
    table: HashTable<u32>,
    hasher: DefaultHashBuilder,
}

impl Interner {
    /// The number of `name`, if it has one.
    #[inline]
    pub fn find(&self, name: &[u8]) -> Option<u32> {
        self.table.find(self.hasher.hash_one(name), |&id| self.names.get(id) == name).copied()
    }

    /// The number of `name`, which gets the next one if it is new.
    #[inline]
    pub fn intern(&mut self, name: &[u8]) -> u32 {
        let Self { names, table, hasher } = self;
        let hash = hasher.hash_one(name);
        if let Some(&id) = table.find(hash, |&id| names.get(id) == name) {
            return id;
        }
        let id = names.push(name);
        table.insert_unique(hash, id, |&id| hasher.hash_one(names.get(id)));
        id
    }

    /// The names, by number.
    #[inline]
    pub fn names(&self) -> &Names {
        &self.names
    }

    /// The names, by number, without the table that finds them.
    pub fn into_names(self) -> Names {
        self.names
    }

    /// Forgets every name and keeps the memory.
    pub fn clear(&mut self) {
        self.names.clear();
        self.table.clear();
    }
}
