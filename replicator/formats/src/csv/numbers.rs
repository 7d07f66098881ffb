//! Numbers as people and spreadsheets write them.

use crate::value::{parse_float, parse_word};

/// The character between a number's whole part and its fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecimalMark {
    /// `1,234.5`
    Point,
    /// `1.234,5`
    Comma,
}

/// What programs write where there is no value.
const ABSENT: [&str; 7] = ["", "-", "na", "n/a", "#n/a", "null", "none"];
const NOT_A_NUMBER: &str = "is not a number";
const AMBIGUOUS: &str = "is ambiguous: the mark may be a decimal one or set off thousands; \
                         say which with --decimal point or --decimal comma";

/// Reads the numbers of one file, and learns its decimal mark from those that leave no doubt.
#[derive(Clone, Debug)]
pub(super) struct Numbers {
    stated: Option<DecimalMark>,
    commas_separate: bool,
    seen_point: bool,
    seen_comma: bool,
}

impl Numbers {
    pub(super) fn new(stated: Option<DecimalMark>, separator: u8) -> Self {
        Self { stated, commas_separate: separator == b',', seen_point: false, seen_comma: false }
    }

    #[inline]
    fn mark(&self) -> Option<DecimalMark> {
        self.stated.or(match (self.seen_point, self.seen_comma) {
            (true, false) => Some(DecimalMark::Point),
            (false, true) => Some(DecimalMark::Comma),
            (false, false) if self.commas_separate => Some(DecimalMark::Point),
            _ => None,
        })
    }

    /// Whether every number that a program prints can be taken at its word.
    #[inline]
    fn is_plain(&self) -> bool {
        self.mark() == Some(DecimalMark::Point)
    }

    /// The value in `cell`, if it holds one.
    #[inline]
    pub(super) fn parse(&mut self, cell: &[u8]) -> Result<Option<f64>, &'static str> {
        match parse_float(cell) {
            Some(value) if self.is_plain() || !cell.contains(&b'.') => Ok(Some(value)),
            _ => self.study(cell),
        }
    }

    /// Takes note of the decimal mark that `cell` proves, if any.
    pub(super) fn learn(&mut self, cell: &[u8]) {
        if cell.iter().any(|&byte| byte == b',' || (byte == b'.' && !self.seen_point)) {
            // Whatever is wrong with the cell is reported when it is read.
            let _ = self.study(cell);
        }
    }

    fn study(&mut self, cell: &[u8]) -> Result<Option<f64>, &'static str> {
        if let Some(value) = parse_word(cell) {
            return Ok(Some(value));
        }
        if ABSENT.iter().any(|word| cell.eq_ignore_ascii_case(word.as_bytes())) {
            return Ok(None);
        }
        let readings = (read_with(cell, b'.', b','), read_with(cell, b',', b'.'));
        let value = match (readings, self.stated) {
            ((None, None), _) => return Err(NOT_A_NUMBER),
            ((point, _), Some(DecimalMark::Point)) => point.ok_or("has no decimal point")?,
            ((_, comma), Some(DecimalMark::Comma)) => comma.ok_or("has no decimal comma")?,
            ((Some(point), None), None) => {
                self.seen_point = true;
                point
            }
            ((None, Some(comma)), None) => {
                self.seen_comma = true;
                comma
            }
            ((Some(point), Some(comma)), None) if point == comma => point,
            ((Some(point), Some(comma)), None) => match self.mark() {
                // That commas separate the cells speaks for 1.234, but says nothing about "1,234".
                Some(DecimalMark::Point) if self.seen_point || !cell.contains(&b',') => point,
                Some(DecimalMark::Comma) => comma,
                _ => return Err(AMBIGUOUS),
            },
        };
        Ok(Some(value))
    }
}

/// The number that `cell` is if `decimal` is its mark, and `group`, a space or an apostrophe sets
/// off its thousands.
fn read_with(cell: &[u8], decimal: u8, group: u8) -> Option<f64> {
    const BYTES_MAX: usize = 400;
    let text = str::from_utf8(cell).ok()?.trim();
    let (negative, text) = match text.strip_prefix(['-', '−']) {
        Some(rest) => (true, rest),
        None => (false, text.strip_prefix('+').unwrap_or(text)),
    };
    let whole_len = text.find([char::from(decimal), 'e', 'E']).unwrap_or(text.len());
    let (whole, rest) = text.split_at(whole_len);
    let (mut plain, mut len) = ([0; BYTES_MAX], 0);
    let groups = whole.split([char::from(group), ' ', '\u{a0}', '\u{202f}', '\'', '’']);
    for (position, digits) in groups.enumerate() {
        let fits = match position {
            _ if digits.len() == whole.len() => true,
            0 => (1..=3).contains(&digits.len()) && !digits.starts_with('0'),
            _ => digits.len() == 3,
        };
        if !fits || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        plain.get_mut(len..len + digits.len())?.copy_from_slice(digits.as_bytes());
        len += digits.len();
    }
    for byte in rest.bytes() {
        *plain.get_mut(len).filter(|_| byte != group)? = if byte == decimal { b'.' } else { byte };
        len += 1;
    }
    parse_float(&plain[..len]).map(|value| if negative { -value } else { value })
}
