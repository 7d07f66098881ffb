//! Where a node has next to nothing, the other's compressed segments are copied as they are.

use std::collections::BTreeMap;

use twinmon_client::{
    CallError,
    call::{InheritLoss, Level, ListSegments, ReadSegment, StoreSegment},
};
use twinmon_model::{Minute, SegmentInfo, TimeRange, Timestamp};

use crate::{
    digests::{Cell, Row},
    run::Run,
};

/// Fewer samples than this are quickly copied one by one, which leaves nothing to merge.
const SAMPLES_MIN: u64 = 100_000;

/// How many samples each node has in each cell.
struct Counts(BTreeMap<Minute, (TimeRange, [u64; 2])>);

impl Counts {
    fn of(rows: &[Row]) -> Self {
        let mut counts = BTreeMap::new();
        for cell in rows.iter().flat_map(|row| &row.cells) {
            let (_, samples) = counts.entry(cell.first).or_insert((cell.range(), [0; 2]));
            crate::comparison::add(samples, cell.digests.map(|digest| digest.samples));
        }
        Self(counts)
    }

    /// The samples of the node `side` in the cells that `range` reaches into.
    fn around(&self, range: TimeRange, side: usize) -> u64 {
        let cells = self.0.values().filter(|(cell, _)| cell.intersect(range).is_some());
        cells.map(|(_, samples)| samples[side]).sum()
    }

    /// Whether `side` has so little there that receiving it twice costs less than sorting it out.
    fn is_nearly_empty(&self, range: TimeRange, side: usize) -> bool {
        self.around(range, side) * 4 < self.around(range, 1 - side)
    }
}

impl Run<'_> {
    /// Copies the segments of `day` that are worth it. Takes and gives the digests of its buckets.
    pub(crate) async fn refill(
        &mut self,
        day: Cell,
        mut buckets: Vec<Row>,
    ) -> Result<Vec<Row>, CallError> {
        for target in 0..2 {
            if !self.repairs(target) || !self.job.servers.is_all() {
                continue;
            }
            let counts = Counts::of(&buckets);
            if !self.copy_segments(&counts, target).await? {
                continue;
            }
            let minutes = (day.first, day.end);
            buckets = self.digests(minutes, self.step_at(day.first), Level::Buckets).await?;
            let mut gained = [0; 2];
            gained[target] = (Counts::of(&buckets).around(day.range(), target))
                .saturating_sub(counts.around(day.range(), target));
            self.found.record(minutes, None, gained, None);
            self.found.repaired[target] += gained[target];
        }
        Ok(buckets)
    }

    /// Gives a node that is about to be filled the losses of its source, by the totals of all
    /// `days`. Otherwise the source would find its new twin sound and equal, and forget them.
    pub(crate) async fn pass_on_losses(&self, days: &[Row]) -> Result<(), CallError> {
        // A shorter job shows too little to tell a new node from one that was down.
        let is_whole = self.job.servers.is_all() && self.job.range.from <= Timestamp(0);
        let counts = Counts::of(days);
        for target in (0..2).filter(|&target| is_whole && self.repairs(target)) {
            for &range in &self.outlines[1 - target].damaged {
                let is_compared = range.from < self.end.start() && self.kept_from <= range.to;
                if is_compared
                    && self.outlines[target].damaged.iter().all(|known| !known.covers(range))
                    && counts.around(range, target) * 4 <= counts.around(range, 1 - target)
                {
                    let from = self.job.nodes[1 - target].clone();
                    self.ask(target, InheritLoss { from, range }).await?;
                }
            }
        }
        Ok(())
    }

    /// Says whether any was copied.
    async fn copy_segments(&mut self, counts: &Counts, target: usize) -> Result<bool, CallError> {
        let empty = counts.0.values().filter(|(cell, _)| counts.is_nearly_empty(*cell, target));
        if empty.map(|(_, samples)| samples[1 - target]).sum::<u64>() < SAMPLES_MIN {
            return Ok(false);
        }
        // Open minutes stay open, and are copied as samples.
        let segments = self.ask(1 - target, ListSegments { sealed_before: Timestamp(0) }).await?;
        let mut copied = 0;
        for info in segments.iter().rev().filter(|info| counts.is_nearly_empty(info.range, target))
        {
            match self.copy_segment(info, target, copied).await {
                Ok(()) => copied += info.samples,
                // It may be damaged. What can be read of it is then copied as samples, and any
                // other fault shows again there.
                Err(CallError::Failed(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(copied > 0)
    }

    async fn copy_segment(
        &mut self,
        info: &SegmentInfo,
        target: usize,
        samples_before: u64,
    ) -> Result<(), CallError> {
        let piece = |offset, bytes| StoreSegment { info: info.clone(), offset, bytes };
        let mut offset = self.ask(target, piece(0, Default::default())).await?;
        while offset < info.size_bytes {
            let bytes = self.ask(1 - target, ReadSegment { id: info.id, offset }).await?;
            if bytes.is_empty() {
                return Err(CallError::Failed("a segment ends early".into()));
            }
            offset = self.ask(target, piece(offset, bytes)).await?;
            let share = offset as f64 / info.size_bytes as f64;
            self.tell_progress(samples_before + (share * info.samples as f64) as u64);
            self.rest().await;
        }
        Ok(())
    }
}
