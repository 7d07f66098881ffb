//! Keeps what was used lately, within a limit on its size.

use std::hash::Hash;

use hashbrown::HashMap;
use parking_lot::Mutex;

/// What an entry costs besides its value.
const ENTRY_BYTES: usize = 128;

/// Holds about `BYTES_MAX` at most, in two generations. When the young one is full it becomes the
/// old one, and what is used again moves back.
pub(crate) struct Cache<K, V, const BYTES_MAX: usize>(Mutex<Generations<K, V>>);

struct Generations<K, V> {
    young: HashMap<K, (V, usize)>,
    old: HashMap<K, (V, usize)>,
    young_bytes: usize,
}

impl<K, V, const BYTES_MAX: usize> Default for Cache<K, V, BYTES_MAX> {
    fn default() -> Self {
        Self(Mutex::new(Generations { young: HashMap::new(), old: HashMap::new(), young_bytes: 0 }))
    }
}

impl<K: Hash + Eq, V: Clone, const BYTES_MAX: usize> Cache<K, V, BYTES_MAX> {
    /// The value of `key`. If it is not there, `load` gives it with its size, outside the lock.
    pub(crate) fn get(&self, key: K, load: impl FnOnce() -> Option<(V, usize)>) -> Option<V> {
        let mut held = self.0.lock();
        if let Some((value, _)) = held.young.get(&key) {
            return Some(value.clone());
        }
        let old = held.old.remove(&key);
        drop(held);
        let (value, size_bytes) = old.or_else(load)?;
        let mut held = self.0.lock();
        held.young_bytes += size_bytes + ENTRY_BYTES;
        if held.young_bytes > BYTES_MAX / 2 {
            held.old = std::mem::take(&mut held.young);
            held.young_bytes = size_bytes + ENTRY_BYTES;
        }
        held.young.insert(key, (value.clone(), size_bytes));
        Some(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_in_use_stays_and_the_rest_goes() {
        let cache = Cache::<u32, u32, 10_000>::default();
        for key in 0..100 {
            assert_eq!(cache.get(key, || Some((key, 1000))), Some(key));
            assert_eq!(cache.get(0, || None), Some(0));
        }
        let held = cache.0.lock();
        assert!(held.young.len() + held.old.len() <= 10);
    }
}
