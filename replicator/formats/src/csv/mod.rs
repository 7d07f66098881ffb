//! CSV in its long and wide shapes.

mod header;
mod label_column;
mod names;
mod numbers;
mod records;
mod remarks;
mod row_keys;
mod table;
mod times;
mod writer;

use std::io::Read;

use jiff::tz::TimeZone;

use self::{
    header::{Header, TITLE_ROWS_MAX},
    numbers::Numbers,
    records::Records,
    table::Table,
    times::Times,
};
pub use self::{
    numbers::DecimalMark,
    records::{COLUMNS_MAX, ROW_BYTES_MAX},
    times::DateOrder,
    writer::CsvWriter,
};
use crate::{
    Intake, ReadError, Reader,
    lines::{excerpt, is_binary},
};

/// How much of a file is studied for its decimal mark and date order before any row is read.
const HEAD_BYTES: usize = 1 << 20;

/// What a file may leave open.
#[derive(Clone, Debug, Default)]
pub struct CsvOptions {
    /// The zone of times that give no offset, if it is not UTC.
    pub zone: Option<TimeZone>,
    /// Overrules what the file's numbers suggest.
    pub decimal: Option<DecimalMark>,
    /// Overrules what the file's dates suggest.
    pub dates: Option<DateOrder>,
    /// Whether times will be shifted, so that they may be a count of minutes.
    pub relative_times: bool,
}

/// Reads CSV, in memory that does not grow with the file.
pub struct CsvReader<R> {
    records: Records<R>,
    options: CsvOptions,
    table: Option<Table>,
}

impl<R: Read> CsvReader<R> {
    /// A reader of `input`.
    pub fn new(input: R, options: CsvOptions) -> Self {
        Self { records: Records::new(input, b',', HEAD_BYTES), options, table: None }
    }

    /// Reads up to and including the header.
    fn open(&mut self, intake: &mut Intake) -> Result<Table, ReadError> {
        let mut location = header::locate(self.records.head());
        while !location.is_some_and(|found| found.has_rows) && self.records.grow_head() {
            location = header::locate(self.records.head());
        }
        let Some(location) = location else { return Err(self.no_header()) };
        self.records.set_separator(location.separator);
        let header = loop {
            match self.records.next()? {
                Some(record) if record.line == location.line => break Header::new(record),
                Some(_) => {}
                None => return Err(self.no_header()),
            }
        };
        if location.line > 1 {
            intake.note(format!("the header is on line {}; all above is skipped", location.line));
        }
        let CsvOptions { zone, decimal, dates, relative_times } = self.options.clone();
        let (times, numbers) = (Times::new(zone, dates), Numbers::new(decimal, location.separator));
        let mut table = Table::new(header, times, numbers, relative_times)?;
        table.study(self.records.head(), location.separator, intake)?;
        Ok(table)
    }

    fn no_header(&mut self) -> ReadError {
        if let Some(fault) = self.records.take_fault() {
            return fault.into();
        }
        ReadError::Format(match self.records.head().trim_ascii() {
            [] => "the file is empty".to_owned(),
            head if is_binary(head) => "the file is not UTF-8 text; save it as UTF-8".to_owned(),
            head => format!(
                "no header in the first {TITLE_ROWS_MAX} rows, which start {}; expected UTF-8 text \
                 headed time,server,attribute,value or with a time column and one for each attribute",
                excerpt(head),
            ),
        })
    }
}

impl<R: Read> Reader for CsvReader<R> {
    fn fill(&mut self, intake: &mut Intake) -> Result<bool, ReadError> {
        let table = match self.table.take() {
            Some(table) => table,
            None => self.open(intake)?,
        };
        let table = self.table.insert(table);
        table.forget_series();
        while !intake.is_full() {
            let Some(record) = self.records.next_with(table.expected_cell())? else {
                return Ok(false);
            };
            table.read(record, intake)?;
        }
        Ok(true)
    }
}
