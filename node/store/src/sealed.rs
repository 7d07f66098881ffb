//! Tells whether the samples of a range are still the same.

use twinmon_model::TimeRange;

use crate::{Store, read::Source};

impl Store {
    /// The numbers of the segments that hold `range`, unless some of it is open or damaged.
    ///
    /// Segments never change and their numbers are not reused while the store is open, so the same
    /// numbers mean the same samples. A late write, a repair or an expiry gives others.
    pub fn sealed_in(&self, range: TimeRange) -> Option<Vec<u64>> {
        let number = |source: &Source| match source {
            Source::Sealed(segment) if !source.is_suspect() => Some(segment.id),
            _ => None,
        };
        self.sources(range).iter().map(number).collect()
    }
}
