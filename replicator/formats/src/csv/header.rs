//! Finds a file's separator and header, and what each column is.

use std::borrow::Cow;

use super::{
    records::{Cell, Record, Records},
    times::looks_like_time,
};
use crate::lines::BYTE_ORDER_MARK;

const SEPARATORS: [u8; 4] = *b",;\t|";
/// How many rows of titles may stand above the header.
pub(super) const TITLE_ROWS_MAX: usize = 100;

// In order of preference.
const TIME_HEADINGS: [&str; 8] =
    ["time", "timestamp", "datetime", "date time", "minute", "date", "ts", "_time"];
const SERVER_HEADINGS: [&str; 4] = ["server", "instance", "host", "hostname"];
const ATTRIBUTE_HEADINGS: [&str; 4] = ["attribute", "metric", "__name__", "name"];

/// What the columns of a file are.
#[derive(Debug)]
pub(super) struct Header {
    pub(super) headings: Vec<Vec<u8>>,
    pub(super) time: usize,
    /// A column of dates beside one of times of day.
    pub(super) date: Option<usize>,
    pub(super) counts_minutes: bool,
    pub(super) server: Option<usize>,
    /// The attribute's and the value's column, in the long shape.
    pub(super) long: Option<(usize, usize)>,
}

impl Header {
    /// Without a known heading for the time, it is in the first column.
    pub(super) fn new(record: Record<'_>) -> Self {
        let mut ends = Vec::new();
        let record = record.with_whole_braces(&mut ends);
        let find = |names: &[&str]| find(record, names);
        let time = find(&TIME_HEADINGS).unwrap_or(0);
        Self {
            headings: record.cells().map(|cell| heading(cell).into_owned()).collect(),
            time,
            date: find(&["date"]).filter(|_| find(&["time"]).is_some()),
            counts_minutes: find(&["minute"]) == Some(time),
            server: find(&SERVER_HEADINGS),
            long: find(&ATTRIBUTE_HEADINGS).zip(find(&["value"])),
        }
    }

    /// The cells that say which samples `record` is about.
    pub(super) fn naming_cells<'a>(&self, record: Record<'a>) -> [Option<&'a [u8]>; 4] {
        let columns = [Some(self.time), self.date, self.server, self.long.map(|it| it.0)];
        columns.map(|column| column.map(|it| record.cell(it).0))
    }

    /// The columns that hold neither the time nor the server.
    pub(super) fn other_columns(&self) -> impl Iterator<Item = usize> {
        let special = [Some(self.time), self.date, self.server];
        (0..self.headings.len()).filter(move |&column| !special.contains(&Some(column)))
    }

    /// The columns that hold values.
    pub(super) fn value_columns(&self) -> Vec<usize> {
        match self.long {
            Some((_, value)) => vec![value],
            None => self.other_columns().collect(),
        }
    }

    /// The text of the time in `record`, which is joined in `buffer` if it takes two cells.
    #[inline]
    pub(super) fn time_in<'a>(&self, record: Record<'a>, buffer: &'a mut Vec<u8>) -> &'a [u8] {
        let time = record.cell(self.time).bare();
        let Some(date) = self.date else { return time };
        if !Cell(time).is_time_of_day() {
            return time;
        }
        buffer.clear();
        buffer.extend([record.cell(date).bare(), b" ", time].into_iter().flatten());
        buffer
    }

    /// Whether `record` is a header too, as where files were joined.
    pub(super) fn is_repeated_by(&self, record: Record<'_>) -> bool {
        let own = &self.headings[self.time];
        !own.is_empty() && record.cells().any(|cell| heading(cell).eq_ignore_ascii_case(own))
    }
}

impl Cell<'_> {
    fn is_time_of_day(self) -> bool {
        self.0.iter().take(3).any(|&byte| byte == b':')
    }
}

fn heading(cell: Cell<'_>) -> Cow<'_, [u8]> {
    match Cell(cell.0.strip_prefix(BYTE_ORDER_MARK).unwrap_or(cell.0)).text() {
        Cow::Borrowed(text) => text.trim_ascii().into(),
        Cow::Owned(text) => text.trim_ascii().to_vec().into(),
    }
}

fn find(record: Record<'_>, names: &[&str]) -> Option<usize> {
    names.iter().find_map(|name| {
        record.cells().position(|cell| heading(cell).eq_ignore_ascii_case(name.as_bytes()))
    })
}

/// Where a file's header is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Location {
    /// Whether times stand below it.
    pub(super) has_rows: bool,
    names_the_time: bool,
    filled_cells: usize,
    pub(super) line: u64,
    pub(super) separator: u8,
}

/// The likeliest header in `head`, the start of a file.
pub(super) fn locate(head: &[u8]) -> Option<Location> {
    SEPARATORS.into_iter().filter_map(|separator| locate_with(head, separator)).max()
}

fn locate_with(head: &[u8], separator: u8) -> Option<Location> {
    let mut records = Records::of(head, separator);
    let mut best: Option<Location> = None;
    // Each with its time column. A row of units may stand between a header and its first time.
    let mut candidates: Vec<(Location, usize)> = Vec::new();
    for _ in 0..TITLE_ROWS_MAX + 3 {
        let Ok(Some(record)) = records.next() else { break };
        let filled_cells = record.cells().filter(|cell| !cell.bare().is_empty()).count();
        for (candidate, time) in &mut candidates {
            candidate.has_rows |= record.len() > 1 && looks_like_time(record.cell(*time).bare());
            best = best.max(Some(*candidate).filter(|it| it.has_rows || it.names_the_time));
        }
        if best.is_some_and(|best| best.has_rows && best.names_the_time) {
            break;
        }
        if record.len() < 2 || filled_cells == 0 {
            continue;
        }
        let named = find(record, &TIME_HEADINGS);
        let time = named.unwrap_or(0);
        // Once rows have begun, text where the time should be is a bad row, not a better header.
        if named.is_none() && best.is_some_and(|best| best.has_rows) {
            continue;
        }
        if candidates.len() == 2 {
            candidates.remove(0);
        }
        // This also passes over details such as `Date,2027-01-31` above the table.
        if !record.cells().take(2).chain([record.cell(time)]).any(|cell| is_data(cell, named)) {
            let (line, names_the_time) = (record.line, named.is_some());
            let found = Location { has_rows: false, names_the_time, filled_cells, line, separator };
            best = best.max(Some(found).filter(|_| names_the_time));
            candidates.push((found, time));
        }
    }
    best
}

/// Under a named time, a heading may well be a number.
fn is_data(cell: Cell<'_>, named_time: Option<usize>) -> bool {
    let text = cell.bare();
    looks_like_time(text) && (named_time.is_none() || !text.iter().all(u8::is_ascii_digit))
}
