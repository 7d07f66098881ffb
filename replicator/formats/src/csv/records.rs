//! Splits a stream into records and cells.
//!
//! The `csv` crate steps through a state machine and copies for every byte, which alone would use
//! up the time that an import has for a row. This looks at eight bytes at a time, stops only at
//! separators, quotes and line ends, and leaves cells where they are.

use std::{
    borrow::Cow,
    io::{self, Read},
    ops::Range,
};

use crate::{ReadError, lines::BYTE_ORDER_MARK, notation::scan_braces};

/// The most bytes in one row of a CSV file.
pub const ROW_BYTES_MAX: usize = 32 << 20;
/// The most cells in one row.
pub const COLUMNS_MAX: usize = 1 << 20;
const READ_BYTES: usize = 256 << 10;

pub(super) struct Records<R> {
    input: R,
    separator: u8,
    buffer: Vec<u8>,
    /// Where in `buffer` the next record starts.
    start: usize,
    ended: bool,
    /// Held back until the rows before it have been read.
    fault: Option<io::Error>,
    line: u64,
    cell_ends: Vec<usize>,
}

/// One row.
#[derive(Clone, Copy)]
pub(super) struct Record<'a> {
    bytes: &'a [u8],
    cell_ends: &'a [usize],
    /// The line on which it starts, from 1.
    pub(super) line: u64,
    /// Whether a line end follows it.
    pub(super) is_terminated: bool,
}

/// One cell without the space around it, and with its quotes.
#[derive(Clone, Copy, Default)]
pub(super) struct Cell<'a>(pub(super) &'a [u8]);

impl<'a> Records<&'a [u8]> {
    /// The records of some rows that are at hand.
    pub(super) fn of(rows: &'a [u8], separator: u8) -> Self {
        Self::new(rows, separator, 0)
    }
}

impl<R: Read> Records<R> {
    /// Reads the first `head_bytes` of `input` at once, for [`Self::head`].
    pub(super) fn new(input: R, separator: u8, head_bytes: usize) -> Self {
        let (buffer, cell_ends) = (Vec::new(), Vec::new());
        let mut records = Self {
            input,
            separator,
            buffer,
            start: 0,
            ended: false,
            fault: None,
            line: 1,
            cell_ends,
        };
        records.read(head_bytes);
        if records.buffer.starts_with(BYTE_ORDER_MARK) {
            records.start = BYTE_ORDER_MARK.len();
        }
        records
    }

    /// The whole lines at hand that have not been split yet.
    pub(super) fn head(&self) -> &[u8] {
        let head = &self.buffer[self.start..];
        match memchr::memrchr2(b'\n', b'\r', head) {
            Some(end) if !self.ended => &head[..=end],
            _ => head,
        }
    }

    /// Takes as much again into the head, unless that is all or too much already.
    pub(super) fn grow_head(&mut self) -> bool {
        let grows = !self.ended && self.fault.is_none() && self.buffer.len() < ROW_BYTES_MAX;
        if grows {
            self.read(self.buffer.len());
        }
        grows
    }

    pub(super) fn set_separator(&mut self, separator: u8) {
        self.separator = separator;
    }

    /// The fault that ended reading early, if one did.
    pub(super) fn take_fault(&mut self) -> Option<io::Error> {
        self.fault.take()
    }

    pub(super) fn next(&mut self) -> Result<Option<Record<'_>>, ReadError> {
        self.next_with(&[])
    }

    /// Is faster if the record holds `known`, a cell of an earlier one with no line end in it.
    #[inline]
    pub(super) fn next_with(&mut self, known: &[u8]) -> Result<Option<Record<'_>>, ReadError> {
        let (len, next, inner_lines) = loop {
            let rest = &self.buffer[self.start..];
            match split(rest, self.separator, known, &mut self.cell_ends) {
                _ if self.cell_ends.len() >= COLUMNS_MAX => {
                    return Err(self.error(&format!("a row may have {COLUMNS_MAX} cells")));
                }
                // A carriage return at the very end may yet be followed by its line feed.
                Split::Ended { len, inner_lines } if len + 1 < rest.len() || self.ended => {
                    let end_len = if rest[len..].starts_with(b"\r\n") { 2 } else { 1 };
                    break (len, len + end_len, inner_lines);
                }
                Split::InQuotes if self.ended => return Err(self.error("a quote is never closed")),
                _ if self.ended && rest.is_empty() => return Ok(None),
                _ if self.ended => break (rest.len(), rest.len(), 0),
                _ => self.read_more()?,
            }
        };
        self.cell_ends.push(len);
        let (bytes, line) = (&self.buffer[self.start..][..len], self.line);
        self.start += next;
        self.line += 1 + inner_lines;
        Ok(Some(Record { bytes, cell_ends: &self.cell_ends, line, is_terminated: next > len }))
    }

    #[cold]
    fn read_more(&mut self) -> Result<(), ReadError> {
        if let Some(fault) = self.fault.take() {
            return Err(self.error(&fault.to_string()));
        }
        self.buffer.drain(..self.start);
        self.start = 0;
        let held = self.buffer.len();
        if held > ROW_BYTES_MAX + 1 {
            let limit = format!("a row may take {ROW_BYTES_MAX} bytes; is a quote left open?");
            return Err(self.error(&limit));
        }
        // Doubling keeps the cost of splitting a long row again and again linear.
        self.read(held.min(ROW_BYTES_MAX + 2 - held).max(READ_BYTES));
        Ok(())
    }

    fn read(&mut self, wanted: usize) {
        match self.input.by_ref().take(wanted as u64).read_to_end(&mut self.buffer) {
            Ok(read) => self.ended = read < wanted,
            Err(error) => self.fault = Some(error),
        }
    }

    fn error(&self, cause: &str) -> ReadError {
        ReadError::Format(format!("line {}: {cause}", self.line))
    }
}

enum Split {
    Ended { len: usize, inner_lines: u64 },
    Unfinished,
    InQuotes,
}

/// Finds the first record of `bytes`, and the end of each of its cells but the last.
#[inline]
fn split(bytes: &[u8], separator: u8, known: &[u8], cell_ends: &mut Vec<usize>) -> Split {
    cell_ends.clear();
    let (mut in_quotes, mut closed_at, mut inner_lines) = (false, usize::MAX, 0);
    let mut base = 0;
    'words: while base < bytes.len() && cell_ends.len() < COLUMNS_MAX {
        let mut found = candidates(word_at(&bytes[base..]), separator);
        while found != 0 {
            let at = base + found.trailing_zeros() as usize / 8;
            found &= found - 1;
            match bytes[at] {
                b'"' if in_quotes => (in_quotes, closed_at) = (false, at),
                b'"' => {
                    // Anywhere but at a cell's start or doubled, a quote is ordinary text.
                    let cell_start = cell_ends.last().map_or(0, |end| end + 1);
                    in_quotes = closed_at.wrapping_add(1) == at
                        || bytes[cell_start..at].iter().rev().all(u8::is_ascii_whitespace);
                    if at == cell_start && known.ends_with(b"\"") && bytes[at..].starts_with(known)
                    {
                        base = at + known.len();
                        (in_quotes, closed_at) = (false, base - 1);
                        continue 'words;
                    }
                }
                byte if in_quotes => inner_lines += u64::from(byte == b'\n'),
                byte if byte == separator => cell_ends.push(at),
                b'\n' | b'\r' => return Split::Ended { len: at, inner_lines },
                _ => {}
            }
        }
        base += 8;
    }
    if in_quotes { Split::InQuotes } else { Split::Unfinished }
}

/// The first eight bytes, filled up with ordinary ones.
#[inline]
fn word_at(bytes: &[u8]) -> u64 {
    u64::from_le_bytes(bytes.first_chunk().copied().unwrap_or_else(|| {
        let mut word = [b'0'; 8];
        word[..bytes.len()].copy_from_slice(bytes);
        word
    }))
}

/// The high bit of each byte that is the separator, a quote or a low control character.
#[inline]
fn candidates(word: u64, separator: u8) -> u64 {
    const EACH: u64 = u64::MAX / 255;
    const LOW_BITS: u64 = EACH * 0x7F;
    let nonzero = |word: u64| ((word & LOW_BITS) + LOW_BITS) | word;
    let ordinary = nonzero(word ^ (EACH * u64::from(separator)))
        & nonzero(word ^ (EACH * u64::from(b'"')))
        & nonzero(word & (EACH * 0xF0));
    !(ordinary | LOW_BITS)
}

impl<'a> Record<'a> {
    #[inline]
    pub(super) fn len(self) -> usize {
        self.cell_ends.len()
    }

    /// The cell in `column`, which is empty past the record's end.
    #[inline(always)]
    pub(super) fn cell(self, column: usize) -> Cell<'a> {
        Cell(self.bytes[self.bounds(column)].trim_ascii())
    }

    #[inline]
    fn bounds(self, column: usize) -> Range<usize> {
        match self.cell_ends.get(column) {
            Some(&end) if column == 0 => 0..end,
            Some(&end) => self.cell_ends[column - 1] + 1..end,
            None => 0..0,
        }
    }

    /// This record with each unquoted `name{a="1",b="2"}` as one cell. `ends` is scratch space.
    pub(super) fn with_whole_braces<'b>(self, ends: &'b mut Vec<usize>) -> Record<'b>
    where
        'a: 'b,
    {
        ends.clear();
        let mut closed_at = 0;
        for column in 0..self.len() {
            let Range { start, end } = self.bounds(column);
            if start >= closed_at
                && !self.cell(column).0.starts_with(b"\"")
                && let Some(open) = memchr::memchr(b'{', &self.bytes[start..end])
            {
                closed_at = scan_braces(self.bytes, start + open, |_, _| {}).unwrap_or(0);
            }
            ends.extend((end >= closed_at).then_some(end));
        }
        Record { cell_ends: ends, ..self }
    }

    pub(super) fn cells(self) -> impl Iterator<Item = Cell<'a>> {
        (0..self.len()).map(move |column| self.cell(column))
    }
}

impl<'a> Cell<'a> {
    #[inline]
    fn inside_quotes(self) -> Option<&'a [u8]> {
        self.0.strip_prefix(b"\"")?.strip_suffix(b"\"")
    }

    /// The content of a cell that should hold a number or a time.
    #[inline]
    pub(super) fn bare(self) -> &'a [u8] {
        self.inside_quotes().map_or(self.0, <[u8]>::trim_ascii)
    }

    /// The exact content.
    #[inline]
    pub(super) fn text(self) -> Cow<'a, [u8]> {
        let Some(inside) = self.inside_quotes() else { return self.0.into() };
        if !inside.contains(&b'"') {
            return inside.into();
        }
        let (mut text, mut bytes) = (Vec::with_capacity(inside.len()), inside.iter().peekable());
        while let Some(&byte) = bytes.next() {
            text.push(byte);
            bytes.next_if(|&&next| (byte, next) == (b'"', b'"'));
        }
        text.into()
    }
}
