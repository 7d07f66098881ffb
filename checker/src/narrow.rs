//! From a day that differs to the servers and minutes that do.

use twinmon_client::{
    CallError,
    call::{Group, Level, NAMED_CELLS_MAX},
};
use twinmon_model::{DAY_MINUTES, Minute};

use crate::{
    digests::{Cell, Row, hull, select},
    run::{HOUR_MINUTES, Run},
};

/// Buckets are opened about this many servers at a time.
const SERVERS_AT_ONCE: u64 = 20_000;
/// Where one node has nothing, the other is asked which minutes it has only if it has so few.
const FEW_SAMPLES: u64 = 1 << 20;
/// A node compresses a write at once if it reaches further than this. It spreads a shorter one
/// over uncompressed half hours, which stay open for as long as more arrives for them.
const DEEP_MINUTES: u32 = 9 * HOUR_MINUTES;
/// So a shorter gap is filled this much at a time, for all servers.
const SLICE_MINUTES: u32 = 2 * HOUR_MINUTES;

impl Run<'_> {
    pub(crate) async fn narrow_day(&mut self, day: Cell) -> Result<(), CallError> {
        let step = self.step_at(day.first);
        let buckets = self.digests((day.first, day.end), step, Level::Buckets).await?;
        let buckets = self.refill(day, buckets).await?;
        let buckets = self.differing(buckets);
        for some in batches(&buckets, SERVERS_AT_ONCE, |row| row.servers.into()) {
            let Some(minutes) = hull(some) else { continue };
            let number = |row: &Row| if let Group::Bucket(n) = row.group { Some(n) } else { None };
            let level = Level::InBuckets(some.iter().filter_map(number).collect());
            let servers = self.differing(self.digests(minutes, step, level).await?);
            self.narrow_servers(servers, step).await?;
        }
        Ok(())
    }

    async fn narrow_servers(&mut self, rows: Vec<Row>, step: u32) -> Result<(), CallError> {
        let (first, end) = (self.first, self.end);
        let is_whole =
            |cell: &Cell| cell.empty_side().is_some() && first <= cell.first && cell.end <= end;
        let cells = rows.iter().flat_map(|row| &row.cells);
        let are_many =
            cells.filter(|cell| is_whole(cell)).map(Cell::samples).sum::<u64>() > FEW_SAMPLES;

        let whole = self.confirm(select(&rows, |cell| are_many && is_whole(cell)), step).await?;
        // On the second look, a write that was under way may have reached the other node in part.
        let arrived = select(&whole, |cell| !is_whole(cell));
        let whole = select(&whole, is_whole);
        if let Some((first, end)) = hull(&whole) {
            let width = if end.0 - first.0 > DEEP_MINUTES { DAY_MINUTES } else { SLICE_MINUTES };
            for start in (first.0..end.0).step_by(width as usize).rev() {
                let slice = Minute(start)..Minute(start + width);
                self.settle(select(&whole, |cell| slice.contains(&cell.first))).await?;
            }
        }
        self.narrow_minutes(&arrived).await?;
        self.narrow_minutes(&select(&rows, |cell| !(are_many && is_whole(cell)))).await
    }

    async fn narrow_minutes(&mut self, rows: &[Row]) -> Result<(), CallError> {
        let Some((first, end)) = hull(rows) else { return Ok(()) };
        for some in rows.chunks(NAMED_CELLS_MAX / (end.0 - first.0) as usize) {
            let minutes = self.differing_inside(some, 1).await?;
            self.rest().await;
            let minutes = self.confirm(minutes, 1).await?;
            self.settle(minutes).await?;
        }
        Ok(())
    }
}

/// Cuts `items` into runs that each end with the item that takes it to `size_max`.
pub(crate) fn batches<T>(mut items: &[T], size_max: u64, size: impl Fn(&T) -> u64) -> Vec<&[T]> {
    let mut batches = Vec::new();
    while !items.is_empty() {
        let mut total = 0;
        let last = items.iter().position(|item| {
            total += size(item);
            total >= size_max
        });
        let (batch, rest) = items.split_at(last.map_or(items.len(), |last| last + 1));
        batches.push(batch);
        items = rest;
    }
    batches
}
