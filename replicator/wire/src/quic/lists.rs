//! The table that lets a connection send each attribute list once.
//!
//! Both ends number the lists in the order in which they were sent, and both empty the table
//! before a write if it has outgrown its limit, so they never need to talk about it.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use twinmon_model::AttributeList;

use crate::CallError;

const TABLE_BYTES_MAX: usize = 64 << 20;

#[derive(Serialize, Deserialize)]
pub(super) enum ListRef {
    New(AttributeList),
    Known(u32),
}

fn cost(list: &AttributeList) -> usize {
    list.names().size_bytes() + 8 * list.len() + 128
}

/// The sender's table.
#[derive(Default)]
pub(super) struct SentLists {
    numbers: HashMap<u128, u32>,
    size_bytes: usize,
}

impl SentLists {
    /// Passes the references for one write to `encode`. If that fails, nothing counts as sent.
    pub(super) fn refer<T>(
        &mut self,
        lists: &[AttributeList],
        encode: impl FnOnce(Vec<ListRef>) -> Result<T, CallError>,
    ) -> Result<T, CallError> {
        if self.size_bytes > TABLE_BYTES_MAX {
            *self = Self::default();
        }
        let (count, size_bytes) = (self.numbers.len() as u32, self.size_bytes);
        let refer = |list: &AttributeList| match self.numbers.get(&list.fingerprint()) {
            Some(&number) => ListRef::Known(number),
            None => {
                self.numbers.insert(list.fingerprint(), self.numbers.len() as u32);
                self.size_bytes += cost(list);
                ListRef::New(list.clone())
            }
        };
        encode(lists.iter().map(refer).collect()).inspect_err(|_| {
            self.numbers.retain(|_, number| *number < count);
            self.size_bytes = size_bytes;
        })
    }
}

/// The receiver's table.
#[derive(Default)]
pub(super) struct ReceivedLists {
    lists: Vec<Arc<AttributeList>>,
    size_bytes: usize,
}

impl ReceivedLists {
    /// The lists that one write refers to.
    pub(super) fn resolve(
        &mut self,
        references: Vec<ListRef>,
        pool: &ListPool,
    ) -> Result<Vec<AttributeList>, CallError> {
        if self.size_bytes > TABLE_BYTES_MAX {
            *self = Self::default();
        }
        let resolve = |reference| {
            let number = match reference {
                ListRef::Known(number) => number as usize,
                ListRef::New(list) => {
                    self.size_bytes += cost(&list);
                    self.lists.push(pool.share(list));
                    self.lists.len() - 1
                }
            };
            let unknown = || CallError::Invalid(format!("attribute list {number} was never sent"));
            self.lists.get(number).map(|list| AttributeList::clone(list)).ok_or_else(unknown)
        };
        references.into_iter().map(resolve).collect()
    }
}

/// Holds one copy of a list however many connections sent it, as a fleet's agents mostly do.
#[derive(Default)]
pub(super) struct ListPool(Mutex<HashMap<u128, Weak<AttributeList>>>);

impl ListPool {
    fn share(&self, list: AttributeList) -> Arc<AttributeList> {
        let mut pool = self.0.lock();
        let known = pool.get(&list.fingerprint()).and_then(Weak::upgrade);
        known.filter(|known| **known == list).unwrap_or_else(|| {
            if pool.len() == pool.capacity() {
                pool.retain(|_, list| list.strong_count() > 0);
                // Leaves room, so that the next sweep is far off.
                let alive = pool.len();
                pool.reserve(alive);
            }
            let list = Arc::new(list);
            pool.insert(list.fingerprint(), Arc::downgrade(&list));
            list
        })
    }
}

#[cfg(test)]
mod tests {
    use twinmon_model::Attribute;

    use super::*;

    #[test]
    fn both_ends_stay_in_step_through_overflow_and_failure() {
        let long = Attribute::new(&"x".repeat(60_000), []).unwrap();
        let list = |len| AttributeList::new(std::iter::repeat_n(long.view(), len));
        let lists = [list(400), list(401), list(402), list(1)];
        let (mut sent, mut received) = (SentLists::default(), ReceivedLists::default());
        let mut were_new = Vec::new();
        for at in [0, 0, 1, 0, 2, 3, 0, 3] {
            let failure = |_| Err::<(), _>(CallError::Invalid(String::new()));
            sent.refer(&lists[3..], failure).unwrap_err();
            let references = sent.refer(&lists[at..=at], Ok).unwrap();
            were_new.push(matches!(references[0], ListRef::New(_)));
            let resolved = received.resolve(references, &ListPool::default()).unwrap();
            assert!(resolved == lists[at..=at]);
        }
        assert_eq!(were_new, [true, false, true, false, true, true, true, false]);
    }
}
