//! The digests of both nodes, side by side.

use std::time::Duration;

use tokio::time::sleep;
use twinmon_client::{
    CallError,
    call::{DigestRow, GetDigests, Group, Level},
};
use twinmon_model::{Digest, Minute, Server, TimeRange};

use crate::{Mode, run::Run};

/// The two copies of a late sample arrive within this time of each other, while both nodes are well.
const SECOND_LOOK: Duration = Duration::from_millis(250);

/// Some servers' cells, ascending.
pub(crate) struct Row {
    pub(crate) group: Group,
    pub(crate) servers: u32,
    pub(crate) cells: Vec<Cell>,
}

/// The minutes from `first` up to, but without, `end`, as each node has them.
#[derive(Clone, Copy)]
pub(crate) struct Cell {
    pub(crate) first: Minute,
    pub(crate) end: Minute,
    pub(crate) digests: [Digest; 2],
}

impl Cell {
    /// The node that has nothing here, if there is one.
    pub(crate) fn empty_side(&self) -> Option<usize> {
        self.digests.iter().position(|digest| digest.samples == 0)
    }

    pub(crate) fn samples(&self) -> u64 {
        self.digests[0].samples.max(self.digests[1].samples)
    }

    pub(crate) fn range(&self) -> TimeRange {
        TimeRange::minutes(self.first, self.end)
    }
}

impl Row {
    pub(crate) fn server(&self) -> Option<&Server> {
        if let Group::Server(server) = &self.group { Some(server) } else { None }
    }

    /// Whether one of its cells holds `minute`.
    fn holds(&self, minute: Minute) -> bool {
        let next = self.cells.get(self.cells.partition_point(|cell| cell.end <= minute));
        next.is_some_and(|cell| cell.first <= minute)
    }
}

/// The cells for which `keep` holds, in rows that are not empty.
pub(crate) fn select(rows: &[Row], keep: impl Fn(&Cell) -> bool) -> Vec<Row> {
    let some = |row: &Row| {
        let cells: Vec<Cell> = row.cells.iter().copied().filter(&keep).collect();
        (!cells.is_empty()).then(|| Row { group: row.group.clone(), servers: row.servers, cells })
    };
    rows.iter().filter_map(some).collect()
}

/// The first minute of any cell, and the minute after the last.
pub(crate) fn hull(rows: &[Row]) -> Option<(Minute, Minute)> {
    let first = rows.iter().filter_map(|row| row.cells.first()).map(|cell| cell.first).min()?;
    Some((first, rows.iter().filter_map(|row| row.cells.last()).map(|cell| cell.end).max()?))
}

impl Run<'_> {
    /// Every cell in which either node has samples.
    pub(crate) async fn digests(
        &self,
        (first, end): (Minute, Minute),
        step_minutes: u32,
        level: Level,
    ) -> Result<Vec<Row>, CallError> {
        let call =
            GetDigests { first, end, step_minutes, servers: self.job.servers.clone(), level };
        let [one, other] = self.checker.ask_both(&self.job.nodes, call).await?;
        let rows = join(one, other, |one, other| one.group.cmp(&other.group));
        let row = |sides: [Option<DigestRow>; 2]| {
            let group = sides.iter().flatten().next()?.group.clone();
            let servers = sides.iter().flatten().map(|row| row.servers).max()?;
            let [one, other] = sides.map(|row| row.map_or(Vec::new(), |row| row.cells));
            let cells = join(one, other, |one, other| one.0.cmp(&other.0)).filter_map(|sides| {
                let start = sides[0].or(sides[1])?.0;
                Some(Cell {
                    first: start.max(first),
                    end: Minute(start.0.saturating_add(step_minutes)).min(end),
                    digests: sides.map(|cell| cell.unwrap_or_default().1),
                })
            });
            Some(Row { group, servers, cells: cells.collect() })
        };
        Ok(rows.filter_map(row).collect())
    }

    /// The cells of `rows` whose difference matters to the job.
    pub(crate) fn differing(&self, rows: Vec<Row>) -> Vec<Row> {
        select(&rows, |cell| {
            cell.digests[0] != cell.digests[1]
                && (cell.first < self.end && self.first < cell.end)
                && (self.job.mode != Mode::Fill || cell.digests[0].samples > 0)
        })
    }

    /// The differing cells of `step_minutes` inside those of the servers' `rows`.
    pub(crate) async fn differing_inside(
        &self,
        rows: &[Row],
        step_minutes: u32,
    ) -> Result<Vec<Row>, CallError> {
        let Some(minutes) = hull(rows) else { return Ok(Vec::new()) };
        let level = Level::Named(rows.iter().filter_map(Row::server).cloned().collect());
        let mut finer = self.differing(self.digests(minutes, step_minutes, level).await?);
        finer.retain_mut(|row| {
            let around = rows.binary_search_by(|known| known.group.cmp(&row.group));
            row.cells.retain(|cell| around.is_ok_and(|at| rows[at].holds(cell.first)));
            !row.cells.is_empty()
        });
        Ok(finer)
    }

    /// Drops from a report the servers' cells that differed only because a write was under way.
    /// A repair does not wait to find out: copying such a sample does no harm.
    pub(crate) async fn confirm(&self, rows: Vec<Row>, step: u32) -> Result<Vec<Row>, CallError> {
        if self.job.mode != Mode::Compare || rows.is_empty() {
            return Ok(rows);
        }
        sleep(SECOND_LOOK).await;
        self.differing_inside(&rows, step).await
    }
}

/// Pairs the items of two ascending lists that `order` finds equal.
pub(crate) fn join<T>(
    one: impl IntoIterator<Item = T>,
    other: impl IntoIterator<Item = T>,
    order: impl Fn(&T, &T) -> std::cmp::Ordering,
) -> impl Iterator<Item = [Option<T>; 2]> {
    let (mut one, mut other) = (one.into_iter().peekable(), other.into_iter().peekable());
    std::iter::from_fn(move || {
        let order = match (one.peek(), other.peek()) {
            (None, None) => return None,
            (Some(one), Some(other)) => order(one, other),
            (one, other) => one.is_none().cmp(&other.is_none()),
        };
        Some([one.next_if(|_| order.is_le()), other.next_if(|_| order.is_ge())])
    })
}
