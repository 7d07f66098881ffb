//! Splits a stream into lines of bounded length.

use std::io::{self, Read};

use twinmon_model::Reason;

use crate::Intake;

/// The most bytes in one line of a text format.
pub const LINE_BYTES_MAX: usize = 1 << 20;
const CHUNK_BYTES: usize = 32 << 10;

/// What Windows programs put at the start of UTF-8 text.
pub(crate) const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub(crate) struct Lines<R> {
    input: R,
    buffer: Vec<u8>,
    /// Where the current line lies in `buffer`, its line end included.
    start: usize,
    end: usize,
    number: u64,
    has_ended: bool,
    /// Reported once the whole lines before it are read.
    fault: Option<io::Error>,
}

pub(crate) struct Line<'a> {
    /// From 1.
    pub(crate) number: u64,
    /// Without surrounding space. Only the start, if the line is too long.
    pub(crate) text: &'a [u8],
    too_long: bool,
    /// It is the last, and holds carriage returns that were probably meant as line ends.
    has_bare_returns: bool,
}

impl Line<'_> {
    /// Names the line in a message.
    pub(crate) fn place(&self) -> String {
        format!("line {}: {}", self.number, excerpt(self.text))
    }

    /// Whether it holds something to read. One that no format could read is refused.
    #[inline]
    pub(crate) fn admit(&self, intake: &mut Intake) -> bool {
        if self.too_long || self.has_bare_returns {
            intake.refuse(Reason::Malformed, 1, || match self.too_long {
                true => format!("{}: a line may take {LINE_BYTES_MAX} bytes", self.place()),
                false => format!("{}: lines must end with LF or CRLF, not CR alone", self.place()),
            });
            return false;
        }
        !self.text.is_empty()
    }
}

impl<R: Read> Lines<R> {
    pub(crate) fn new(input: R) -> Self {
        let buffer = Vec::new();
        Self { input, buffer, start: 0, end: 0, number: 0, has_ended: false, fault: None }
    }

    #[inline]
    pub(crate) fn next(&mut self) -> io::Result<Option<Line<'_>>> {
        // The rest of a line that was too long.
        while self.start < self.end && !self.is_whole() {
            self.advance();
        }
        self.advance();
        let is_whole = self.is_whole();
        let too_long = self.end - self.start - usize::from(is_whole) > LINE_BYTES_MAX;
        if !is_whole && !too_long {
            self.fault.take().map_or(Ok(()), Err)?;
        }
        if self.start == self.end {
            return Ok(None);
        }
        self.number += 1;
        let text = trim_start(&self.buffer[self.start..self.end]).trim_ascii_end();
        // Between quotes a carriage return can be part of a name, so there the format decides.
        let has_bare_returns =
            !is_whole && text.contains(&b'\r') && (text[0] == b'#' || !text.contains(&b'"'));
        Ok(Some(Line { number: self.number, text, too_long, has_bare_returns }))
    }

    /// The current line and the whole lines after it, within [`LINE_BYTES_MAX`] or little more.
    pub(crate) fn ahead(&mut self) -> &[u8] {
        if self.buffer.len() - self.start < LINE_BYTES_MAX {
            // Twice as much, so that the next lines need not move the buffer again.
            while self.buffer.len() - self.start < 2 * LINE_BYTES_MAX && self.refill() {}
        }
        let text = trim_start(&self.buffer[self.start..]);
        match self.has_ended && self.fault.is_none() {
            true => text,
            false => &text[..memchr::memrchr(b'\n', text).unwrap_or(0)],
        }
    }

    #[inline]
    fn is_whole(&self) -> bool {
        self.buffer[self.start..self.end].ends_with(b"\n")
    }

    #[inline]
    fn advance(&mut self) {
        self.start = self.end;
        loop {
            if let Some(at) = memchr::memchr(b'\n', &self.buffer[self.end..]) {
                return self.end += at + 1;
            }
            self.end = self.buffer.len();
            if self.end - self.start > LINE_BYTES_MAX || !self.refill() {
                return;
            }
        }
    }

    /// Returns false if there was nothing left to try for.
    #[cold]
    fn refill(&mut self) -> bool {
        if self.has_ended {
            return false;
        }
        self.buffer.drain(..self.start);
        (self.start, self.end) = (0, self.end - self.start);
        self.buffer.reserve(CHUNK_BYTES + 1);
        match self.input.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut self.buffer) {
            Ok(read) => self.has_ended = read < CHUNK_BYTES,
            Err(fault) => (self.has_ended, self.fault) = (true, Some(fault)),
        }
        true
    }
}

#[inline]
fn trim_start(text: &[u8]) -> &[u8] {
    text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text).trim_ascii_start()
}

/// Whether the first lines of `head` that are not empty get more votes for than against.
pub(crate) fn poll(head: &[u8], mut vote: impl FnMut(&[u8]) -> i32) -> bool {
    let (mut lines, mut votes) = (Lines::new(head), 0);
    while let Ok(Some(Line { number: ..=50, text, .. })) = lines.next() {
        votes += if text.is_empty() { 0 } else { vote(text) };
    }
    votes > 0
}

/// Whether `bytes` hold a NUL, as UTF-16 and binary files do, so that showing them helps nobody.
pub(crate) fn is_binary(bytes: &[u8]) -> bool {
    bytes.contains(&0)
}

/// A short, quoted and escaped piece of some input, for a message.
pub(crate) fn excerpt(bytes: &[u8]) -> String {
    const BYTES_MAX: usize = 80;
    let piece = &bytes[..bytes.len().min(BYTES_MAX)];
    if is_binary(piece) {
        return "(not UTF-8 text)".into();
    }
    let text = String::from_utf8_lossy(piece);
    format!("{text:?}{}", if bytes.len() > BYTES_MAX { "…" } else { "" })
}
