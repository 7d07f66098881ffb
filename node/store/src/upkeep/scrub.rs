//! Looks for damage in data that nobody reads, while the twin still has its copy.

use std::time::Duration;

use twinmon_model::TimeRange;

use crate::{Store, StoreError, read::Source};

/// A pass over all segments starts with the process, and again this long after the last began.
const INTERVAL: Duration = Duration::from_secs(24 * 3600);
/// A pass reads this much at a time, and no more often: 20 MB a second.
const STEP_BYTES: usize = 4 << 20;
const STEP_INTERVAL: Duration = Duration::from_millis(200);

pub(super) struct Scrub {
    next_pass: Duration,
    next_step: Duration,
    /// Segments are checked from the newest down: those up to this id are left, and of the first
    /// of them the parts from this number on.
    left: Option<(u64, u32)>,
}

impl Scrub {
    pub(super) fn new(uptime: Duration) -> Self {
        Self { next_pass: uptime, next_step: uptime, left: None }
    }
}

impl Store {
    pub(super) fn scrub(&self, scrub: &mut Scrub) {
        let uptime = self.clock.uptime();
        if scrub.left.is_none() && uptime >= scrub.next_pass {
            (scrub.left, scrub.next_pass) = (Some((u64::MAX, 0)), uptime + INTERVAL);
        }
        if uptime < scrub.next_step {
            return;
        }
        scrub.next_step = uptime + STEP_INTERVAL;
        let mut budget = STEP_BYTES as u64;
        while let Some((id, part)) = scrub.left.filter(|_| budget > 0) {
            let shelf = self.shelf.lock();
            let next = shelf.segments.iter().filter(|s| s.id <= id).max_by_key(|s| s.id).cloned();
            drop(shelf);
            scrub.left = next.and_then(|segment| {
                let part = if segment.id == id { part } else { 0 };
                let rest = segment.verify_from(part, budget as usize);
                budget = budget.saturating_sub(segment.summary.size_bytes);
                rest.map(|part| (segment.id, part)).or(Some((segment.id.checked_sub(1)?, 0)))
            });
        }
    }

    /// Tests every checksum now, and takes whatever fails out of the digests, so that a comparison
    /// with the twin shows what is lost. [`Self::status`] then names it.
    pub fn verify(&self) -> Result<(), StoreError> {
        let _alone = self.upkeep.lock();
        for source in self.sources(TimeRange::ALL) {
            match source {
                Source::Sealed(segment) => self.salvage(&segment)?,
                Source::Open(span) => {
                    let all = (TimeRange::ALL.from.minute(), TimeRange::ALL.to.minute());
                    span.for_each_column(all, &|_| true, |_, _, _| {});
                }
            }
        }
        Ok(())
    }
}
