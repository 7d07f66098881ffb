//! Turns the rows below a header into samples.

use std::{collections::BTreeSet, fmt::Display};

use hashbrown::HashMap;
use twinmon_model::{INSTANCE_LABEL, Reason, Timestamp};

use super::{
    header::Header,
    label_column, names,
    numbers::Numbers,
    records::{Record, Records},
    remarks,
    row_keys::RowKeys,
    times::{Times, minute_count},
};
use crate::{
    Intake, ReadError,
    intake::{SeriesIndex, Spelling},
    lines::excerpt,
    notation::Flaw,
};

const NO_SERVER: Flaw = Flaw::Malformed(
    "no server is given; add a server column, head columns server/attribute, or pass --server",
);

pub(super) struct Table {
    header: Header,
    value_columns: Vec<usize>,
    /// Rows may leave out the unnamed columns after this many.
    named_columns: usize,
    remark_columns: BTreeSet<usize>,
    times: Times,
    numbers: Numbers,
    relative_times: bool,
    /// The kinds of row met in this batch.
    keys: RowKeys,
    /// For each key, the series of each value column.
    series: Vec<Option<SeriesIndex>>,
    joined_time: Vec<u8>,
}

impl Table {
    pub(super) fn new(
        header: Header,
        times: Times,
        numbers: Numbers,
        relative_times: bool,
    ) -> Result<Self, ReadError> {
        check_columns(&header)?;
        Ok(Self {
            value_columns: header.value_columns(),
            named_columns: header.headings.iter().rposition(|it| !it.is_empty()).unwrap_or(0) + 1,
            header,
            remark_columns: BTreeSet::new(),
            times,
            numbers,
            relative_times,
            keys: RowKeys::default(),
            series: Vec::new(),
            joined_time: Vec::new(),
        })
    }

    /// Learns from `head`, the first rows, how dates and numbers are spelled and what to leave out.
    pub(super) fn study(
        &mut self,
        head: &[u8],
        separator: u8,
        intake: &mut Intake,
    ) -> Result<(), ReadError> {
        if self.header.server.is_none() && !intake.has_default_server() {
            check_no_rates(&self.header)?;
        }
        let mut rows = Records::of(head, separator);
        // Whatever is wrong with a row is reported when it is read.
        while let Ok(Some(row)) = rows.next() {
            let _ = self.times.parse(self.header.time_in(row, &mut self.joined_time));
            for &column in self.value_columns.iter().take_while(|&&column| column < row.len()) {
                self.numbers.learn(row.cell(column).bare());
            }
        }
        self.remark_columns = remarks::find(&self.header, head, separator)?;
        label_column::check(&self.header, head, separator)?;
        if !self.remark_columns.is_empty() {
            let headings = remarks::headings(&self.header, &self.remark_columns);
            intake.note(format!("these columns are left out: {headings}"));
        }
        Ok(())
    }

    /// Call this when the intake may have started another batch.
    pub(super) fn forget_series(&mut self) {
        self.keys.clear();
        self.series.clear();
        self.times.forget_recent();
    }

    #[inline]
    pub(super) fn read(
        &mut self,
        record: Record<'_>,
        intake: &mut Intake,
    ) -> Result<(), ReadError> {
        let mut ends = Vec::new();
        let is_split = record.len() > self.named_columns && self.header.long.is_some();
        let record = if is_split { record.with_whole_braces(&mut ends) } else { record };
        let text = self.header.time_in(record, &mut self.joined_time);
        let time = match self.header.counts_minutes.then(|| minute_count(text)).flatten() {
            Some(time) if self.relative_times => time,
            Some(_) => {
                let cause = "the `minute` column is a count; say where it ends with --end-at";
                return Err(ReadError::Format(format!("line {}: {cause}", record.line)));
            }
            None => match self.times.parse(text) {
                Ok(time) => time,
                Err(cause) => {
                    let cause = format!("{} {cause}", excerpt(text));
                    return self.read_without_time(record, &cause, intake);
                }
            },
        };
        match self.misfit(record) {
            None => self.read_values(record, time, intake),
            Some(cause) => self.refuse_row(record, None, cause, intake),
        }
        Ok(())
    }

    /// Why the cells of `record` cannot be trusted to stand under their headings.
    #[inline]
    fn misfit(&self, record: Record<'_>) -> Option<&'static str> {
        let mut beyond = self.named_columns..record.len();
        if beyond.any(|column| !record.cell(column).bare().is_empty()) {
            return Some("the row has more cells than the header; is a separator not in quotes?");
        }
        let is_cut = record.len() < self.named_columns && !record.is_terminated;
        is_cut.then_some("the file ends in the middle of this row")
    }

    #[inline]
    fn read_values(&mut self, record: Record<'_>, time: Timestamp, intake: &mut Intake) {
        let mut row = None;
        for position in 0..self.value_columns.len() {
            let column = self.value_columns[position];
            if column >= record.len() {
                break;
            }
            let cell = record.cell(column).bare();
            if cell.is_empty() {
                continue;
            }
            let value = match self.numbers.parse(cell) {
                Ok(Some(value)) => value,
                Ok(None) => continue,
                Err(_) if self.remark_columns.contains(&column) && remarks::is_words(cell) => {
                    continue;
                }
                Err(cause) => {
                    intake.refuse(Reason::Malformed, 1, || {
                        self.place(record, column, format_args!("{} {cause}", excerpt(cell)))
                    });
                    continue;
                }
            };
            let (first, time) =
                *row.get_or_insert_with(|| (self.first_series(record), intake.time(time)));
            match self.series[first + position] {
                Some(series) => intake.push(series, time, value),
                None => match self.introduce(record, column, intake) {
                    Ok(series) => {
                        self.series[first + position] = Some(series);
                        intake.push(series, time, value);
                    }
                    Err(flaw) => intake.refuse(flaw.reason(), 1, || {
                        let column = self.header.long.map_or(column, |(attribute, _)| attribute);
                        self.place(record, column, &flaw)
                    }),
                },
            }
        }
    }

    /// Where in `series` those of this row start.
    #[inline]
    fn first_series(&mut self, record: Record<'_>) -> usize {
        /// A sparse wide file with very many servers would else need a slot for every cell.
        const SLOTS_MAX: usize = 4 << 20;
        let cell = |column: Option<usize>| column.map_or(&[][..], |column| record.cell(column).0);
        let (server, attribute) = (cell(self.header.server), cell(self.header.long.map(|it| it.0)));
        let width = self.value_columns.len();
        if self.series.len() > SLOTS_MAX || self.keys.size_bytes() > 16 * SLOTS_MAX {
            self.forget_series();
        }
        let first = self.keys.number((server, attribute)) * width;
        if first == self.series.len() {
            self.series.resize(first + width, None);
        }
        first
    }

    /// The cell that probably holds the next row's attribute.
    #[inline]
    pub(super) fn expected_cell(&self) -> &[u8] {
        self.keys.expected_cell()
    }

    fn introduce(
        &self,
        record: Record<'_>,
        column: usize,
        intake: &mut Intake,
    ) -> Result<SeriesIndex, Flaw> {
        let in_cell = self.header.server.map(|column| record.cell(column).text());
        let long = self.header.long.map(|(attribute, _)| record.cell(attribute).text());
        let heading = &self.header.headings[column][..];
        let has_server = in_cell.is_some() || intake.has_default_server();
        let (server, attribute) = match (&long, names::split_heading(heading)) {
            (None, Some(both)) if !has_server => both,
            _ => (in_cell.as_deref().unwrap_or_default(), long.as_deref().unwrap_or(heading)),
        };
        let server = names::unguard(server);
        let is_placed = has_server || !server.is_empty();
        if is_placed && !names::may_name_server(attribute) && !intake.exports_instance() {
            let spelling = Spelling { bytes: attribute, hole: 0..0, instance: server };
            return intake.series_spelled(spelling, || names::labels(server, attribute));
        }
        let labels = names::labels(server, attribute)?;
        if !is_placed && !labels.iter().any(|(name, _)| name == INSTANCE_LABEL) {
            return Err(NO_SERVER);
        }
        Ok(intake.series(labels)?)
    }

    #[cold]
    fn read_without_time(
        &mut self,
        record: Record<'_>,
        cause: &str,
        intake: &mut Intake,
    ) -> Result<(), ReadError> {
        let mut filled = record.cells().filter(|cell| !cell.bare().is_empty());
        match (filled.next(), filled.next()) {
            (None, _) => {}
            (Some(only), None) if only.0.starts_with(b"#") => {}
            _ if self.header.is_repeated_by(record) => {
                let header = Header::new(record);
                if header.headings != self.header.headings {
                    let (times, numbers) = (self.times.clone(), self.numbers.clone());
                    *self = Self::new(header, times, numbers, self.relative_times)?;
                    self.study(&[], b',', intake)?;
                }
            }
            _ => self.refuse_row(record, Some(self.header.time), cause, intake),
        }
        Ok(())
    }

    #[cold]
    fn refuse_row(&self, record: Record<'_>, at: Option<usize>, cause: &str, intake: &mut Intake) {
        let present = self.value_columns.iter().take_while(|&&column| column < record.len());
        let values = present.filter(|&&column| !record.cell(column).bare().is_empty()).count();
        intake.refuse(Reason::Malformed, values.max(1) as u64, || match at {
            Some(column) => self.place(record, column, cause),
            None => format!("line {}: {cause}", record.line),
        });
    }

    fn place(&self, record: Record<'_>, column: usize, cause: impl Display) -> String {
        let heading = excerpt(&self.header.headings[column]);
        format!("line {}, column {} {heading}: {cause}", record.line, column + 1)
    }
}

/// Where headings name the servers, `rx bytes/s` would become the attribute `s` of `rx bytes`.
fn check_no_rates(header: &Header) -> Result<(), ReadError> {
    let mut columns = header.value_columns().into_iter();
    let Some(column) = columns.find(|&it| names::is_rate(&header.headings[it])) else {
        return Ok(());
    };
    Err(ReadError::Format(format!(
        "column {} {} may be a rate or server/attribute; for a rate, pass --server or add a server \
         column, and otherwise head it attribute{{instance=\"server\"}}",
        column + 1,
        excerpt(&header.headings[column]),
    )))
}

/// Two columns of one name would overwrite each other's values without a trace.
fn check_columns(header: &Header) -> Result<(), ReadError> {
    let mut seen = HashMap::new();
    for (column, heading) in header.headings.iter().enumerate().filter(|(_, it)| !it.is_empty()) {
        if let Some(earlier) = seen.insert(heading, column) {
            let (earlier, column, heading) = (earlier + 1, column + 1, excerpt(heading));
            let cause = format!("columns {earlier} and {column} are both headed {heading}");
            return Err(ReadError::Format(cause));
        }
    }
    Ok(())
}
