//! Which segments of a day to merge, and when the day leaves the window.
//!
//! Longer columns compress better and fewer sources read faster, but each merge rewrites all that
//! it takes. So segments merge with others of their own size, eight half hours at a time; a
//! finished day merges into one; and a few late samples stay beside a large day instead of making
//! it be written again.

use std::{sync::Arc, time::Duration};

use twinmon_model::{Day, Timestamp, WINDOW};

use crate::segment::Segment;

/// While a day gains samples, this many segments of like size are merged.
const FAN_IN: usize = 8;
/// A past day that has gained nothing for this long is taken to be complete.
const QUIET: Duration = Duration::from_secs(5);
/// After this long, merges that gain little are made too, if they cost little or spare reads.
const VERY_QUIET: Duration = Duration::from_secs(120);
/// A merge of so few samples takes about a second.
const CHEAP_SAMPLES: u64 = 30_000_000;

/// Whether `day` belongs in history.
pub(crate) fn has_left_window(day: Day, now: Timestamp) -> bool {
    day.range().to.plus(WINDOW) < now
}

pub(super) enum Job {
    Merge { segments: Vec<Arc<Segment>>, is_final: bool },
    MoveToHistory(Arc<Segment>),
    Salvage(Arc<Segment>),
}

pub(super) struct DayState<'a> {
    pub(super) day: Day,
    pub(super) segments: &'a [Arc<Segment>],
    pub(super) now: Timestamp,
    /// How long ago the day last gained samples.
    pub(super) quiet: Duration,
}

impl DayState<'_> {
    pub(super) fn next_job(&self, is_settling: bool) -> Option<Job> {
        if let Some(suspect) = self.segments.iter().find(|segment| segment.is_suspect()) {
            return Some(Job::Salvage(suspect.clone()));
        }
        let end = self.day.range().to;
        let is_complete = is_settling || (end < self.now && self.quiet >= QUIET);
        let is_leaving = is_complete && has_left_window(self.day, self.now);
        let mut by_size = self.segments.to_vec();
        by_size.sort_by_key(|segment| segment.summary.samples);

        // The largest group of the smallest segments that is worth merging.
        let worth =
            |len: &usize| is_settling || self.is_worth_merging(&by_size[..*len], is_complete);
        if let Some(len) = (2..=by_size.len()).rev().find(worth) {
            by_size.truncate(len);
            return Some(Job::Merge { segments: by_size, is_final: is_leaving });
        }
        let leaving = by_size.into_iter().find(|segment| is_leaving && !segment.is_in_history())?;
        Some(match leaving.summary.is_final {
            true => Job::MoveToHistory(leaving),
            false => Job::Merge { segments: vec![leaving], is_final: true },
        })
    }

    fn is_worth_merging(&self, by_size: &[Arc<Segment>], is_complete: bool) -> bool {
        let Some((largest, rest)) = by_size.split_last() else { return false };
        let largest = &largest.summary;
        let samples: u64 = rest.iter().map(|segment| segment.summary.samples).sum();
        let servers: u64 = rest.iter().map(|segment| u64::from(segment.summary.servers)).sum();
        if !is_complete {
            // However uneven the sizes are, a day never keeps more than a few dozen segments.
            let is_crowded = by_size.len() == FAN_IN && self.segments.len() > 4 * FAN_IN;
            return is_crowded || (by_size.len() >= FAN_IN && largest.samples * 3 <= samples);
        }
        // Digests of servers that two segments share have to be made by reading them.
        let spares_reads = servers * 4 >= u64::from(largest.servers);
        let is_cheap = largest.samples + samples <= CHEAP_SAMPLES;
        largest.samples <= samples * 4 || (self.quiet >= VERY_QUIET && (is_cheap || spares_reads))
    }
}
