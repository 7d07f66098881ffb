//! Splits a stream into lines of bounded length.

use std::io::{self, BufRead, Read};

/// The most bytes in one line of a text format.
pub const LINE_BYTES_MAX: usize = 1 << 20;

/// What Windows programs put at the start of UTF-8 text.
pub(crate) const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub(crate) struct Lines<R> {
    input: R,
    line: Vec<u8>,
    number: u64,
}

pub(crate) struct Line<'a> {
    /// From 1.
    pub(crate) number: u64,
    /// Without surrounding space. Only the start, if the line is too long.
    pub(crate) text: &'a [u8],
    pub(crate) too_long: bool,
    /// It is the last, and holds carriage returns that were probably meant as line ends.
    pub(crate) has_bare_returns: bool,
}

impl<R: BufRead> Lines<R> {
    pub(crate) fn new(input: R) -> Self {
        Self { input, line: Vec::new(), number: 0 }
    }

    pub(crate) fn next(&mut self) -> io::Result<Option<Line<'_>>> {
        self.line.clear();
        let mut bounded = self.input.by_ref().take(LINE_BYTES_MAX as u64 + 1);
        if bounded.read_until(b'\n', &mut self.line)? == 0 {
            return Ok(None);
        }
        let too_long = self.line.len() > LINE_BYTES_MAX && !self.line.ends_with(b"\n");
        if too_long {
            self.input.skip_until(b'\n')?;
        }
        self.number += 1;
        let text = self.line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&self.line).trim_ascii();
        let has_bare_returns = !self.line.ends_with(b"\n") && text.contains(&b'\r');
        Ok(Some(Line { number: self.number, text, too_long, has_bare_returns }))
    }
}

/// A short, quoted and escaped piece of some input, for a message.
pub(crate) fn excerpt(bytes: &[u8]) -> String {
    const BYTES_MAX: usize = 80;
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(BYTES_MAX)]);
    format!("{text:?}{}", if bytes.len() > BYTES_MAX { "…" } else { "" })
}
