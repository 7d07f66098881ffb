//! InfluxDB's line protocol. Each field becomes the series `measurement_field`.

use std::{borrow::Cow, io::Read, ops::Range, str::FromStr};

use memchr::memchr_iter;
use twinmon_model::{LABELS_MAX, NAME_LABEL, NameError, Reason, Timestamp};

use crate::{
    Intake, ReadError, Reader,
    intake::check_fan_out,
    lines::{self, Line, Lines, excerpt},
    notation::{Flaw, skip_space},
    options::Labels,
    tags::{ServerTag, between},
    value::{parse_float, parse_integer},
};

/// What a backslash escapes in a measurement, and in the other names and the tags' values.
pub(crate) const MEASUREMENT_SPECIALS: &[u8] = b", ";
pub(crate) const KEY_SPECIALS: &[u8] = b", =";

const OPEN_STRING: Flaw = Flaw::Malformed("a string is not closed");
const NO_FIELD: Flaw = Flaw::Malformed("expected measurement[,tag=value] field=value [timestamp]");
const NO_TAG: Flaw = Flaw::Malformed("a tag is not spelled name=value");

/// The unit of timestamps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Precision {
    nanoseconds: i64,
}

impl FromStr for Precision {
    type Err = &'static str;

    fn from_str(unit: &str) -> Result<Self, Self::Err> {
        let nanoseconds = match unit {
            "n" | "ns" => 1,
            "u" | "us" | "µ" | "µs" => 1_000,
            "ms" => 1_000_000,
            "s" => 1_000_000_000,
            "m" => 60_000_000_000,
            "h" => 3_600_000_000_000,
            _ => return Err("a precision is ns, us, ms, s, m or h"),
        };
        Ok(Self { nanoseconds })
    }
}

/// Reads line protocol.
pub struct InfluxReader<R> {
    lines: Lines<R>,
    parser: Parser,
    /// The lines before this one were already found not to continue a string.
    joins_from: u64,
}

impl<R: Read> InfluxReader<R> {
    /// A reader of `input`. Without a `precision`, timestamps are nanoseconds, and those that look
    /// like another unit are refused.
    pub fn new(input: R, precision: Option<Precision>) -> Self {
        let parser = Parser { precision, ..Parser::default() };
        Self { lines: Lines::new(input), parser, joins_from: 0 }
    }

    /// Reads a point with line ends in its strings. If there is none, only its first line is lost.
    #[cold]
    fn read_joined(&mut self, number: u64, place: String, intake: &mut Intake) {
        let text = self.lines.ahead();
        let line_ends = |len| memchr_iter(b'\n', &text[..len]).count() as u64;
        let Ok(point) = self.parser.split(text) else {
            let scanned = self.parser.fields.last().map_or(0, |field| field.0.end);
            self.joins_from = number + line_ends(scanned);
            return intake.refuse(Reason::Malformed, 1, || format!("{place}: {OPEN_STRING}"));
        };
        self.parser.store(text, &point, intake, || place.clone());
        for _ in 0..line_ends(point.len) {
            // Whole lines that are already in the buffer bring no error.
            let _ = self.lines.next();
        }
    }
}

impl<R: Read> Reader for InfluxReader<R> {
    fn fill(&mut self, intake: &mut Intake) -> Result<bool, ReadError> {
        while !intake.is_full() {
            let Some(line @ Line { number, text, .. }) = self.lines.next()? else {
                return Ok(false);
            };
            if !line.admit(intake) || text[0] == b'#' {
                continue;
            }
            match self.parser.split(text) {
                Ok(point) => self.parser.store(text, &point, intake, || line.place()),
                Err(flaw) if flaw == OPEN_STRING && number >= self.joins_from => {
                    let place = line.place();
                    self.read_joined(number, place, intake);
                }
                Err(flaw) => {
                    let count = self.parser.fields.len().max(1) as u64;
                    intake.refuse(flaw.reason(), count, || format!("{}: {flaw}", line.place()));
                }
            }
        }
        Ok(true)
    }
}

#[derive(Default)]
struct Parser {
    precision: Option<Precision>,
    /// Where each field's key is, and its value unless that is a string.
    fields: Vec<(Range<usize>, Option<f64>)>,
    /// The measurement and tags without the server.
    spelling: Vec<u8>,
}

struct Point {
    /// The length of the measurement and tags.
    head_len: usize,
    time: Option<Timestamp>,
    len: usize,
}

impl Parser {
    /// Finds the parts of the point with which `text` starts.
    #[inline]
    fn split(&mut self, text: &[u8]) -> Result<Point, Flaw> {
        self.fields.clear();
        let head_len = unescaped(b' ', text).next().ok_or(NO_FIELD)?;
        let mut at = skip_space(text, head_len);
        loop {
            let key = at..key_end(text, at).ok_or(NO_FIELD)?;
            let (value, len) = value(&text[key.end + 1..])?;
            at = key.end + 1 + len;
            self.fields.push((key, value));
            if text.get(at) != Some(&b',') {
                break;
            }
            at += 1;
        }
        let len = memchr::memchr(b'\n', &text[at..]).map_or(text.len(), |len| at + len);
        let time = match text[at..len].trim_ascii() {
            [] => None,
            word if text[at] == b' ' => Some(self.timestamp(word)?),
            _ => return Err(NO_FIELD),
        };
        Ok(Point { head_len, time, len })
    }

    #[inline]
    fn timestamp(&self, word: &[u8]) -> Result<Timestamp, Flaw> {
        let number = parse_integer(word).ok_or(Flaw::Malformed("the timestamp is no integer"))?;
        Ok(Timestamp(match self.precision.map(|precision| precision.nanoseconds) {
            None if (100_000_000..100_000_000_000_000_000).contains(&number) => {
                return Err(Flaw::Malformed(
                    "the timestamp does not look like nanoseconds; state the precision",
                ));
            }
            None | Some(1) => number.div_euclid(1_000_000),
            Some(1_000) => number.div_euclid(1_000),
            Some(nanoseconds) => number.saturating_mul(nanoseconds / 1_000_000),
        }))
    }

    #[inline]
    fn store(
        &mut self,
        text: &[u8],
        point: &Point,
        intake: &mut Intake,
        place: impl Fn() -> String,
    ) {
        let (head, server_tag) = (&text[..point.head_len], ServerTag::new(intake.options()));
        let hole = server_tag.find(head, between(unescaped(b',', head), head.len()));
        let sound = match &hole {
            Some(hole) if hole.is_empty() => Err(NO_TAG),
            _ => check_fan_out(head.len(), self.fields.len()),
        };
        if let Err(flaw) = sound {
            let count = self.fields.len() as u64;
            return intake.refuse(flaw.reason(), count, || format!("{}: {flaw}", place()));
        }
        let hole = hole.unwrap_or_default();
        self.spelling.clear();
        self.spelling.extend_from_slice(&head[..hole.start]);
        self.spelling.extend_from_slice(&head[hole.end..]);
        let instance = unescape(&head[hole], KEY_SPECIALS);
        for (key, value) in &self.fields {
            let field = &text[key.clone()];
            let Some(value) = *value else {
                intake.refuse(Reason::StringField, 1, || {
                    format!("{}: the field {} is a string, not a number", place(), excerpt(field))
                });
                continue;
            };
            let labels = || labels(head, field, server_tag);
            match intake.series_keyed((&self.spelling, field), &instance, labels) {
                Ok(series) => intake.push_at(series, point.time, value),
                Err(flaw) => intake.refuse(flaw.reason(), 1, || format!("{}: {flaw}", place())),
            }
        }
    }
}

/// The positions of `mark` that no backslash precedes.
#[inline]
fn unescaped(mark: u8, text: &[u8]) -> impl Iterator<Item = usize> {
    memchr_iter(mark, text).filter(|&at| !text[..at].ends_with(b"\\"))
}

/// The position of the `=` after the field key that begins at `start`.
#[inline]
fn key_end(text: &[u8], start: usize) -> Option<usize> {
    let mut at = start;
    loop {
        at += memchr::memchr3(b'=', b',', b' ', &text[at..])?;
        if text[at - 1] != b'\\' {
            return (text[at] == b'=' && at > start).then_some(at);
        }
        at += 1;
    }
}

/// The value with which `text` starts, unless it is a string, and its length.
#[inline]
fn value(text: &[u8]) -> Result<(Option<f64>, usize), Flaw> {
    if text.first() == Some(&b'"') {
        let mut at = 1;
        loop {
            let rest = text.get(at..).unwrap_or_default();
            at += memchr::memchr2(b'"', b'\\', rest).ok_or(OPEN_STRING)?;
            match text[at] {
                b'"' => return Ok((None, at + 1)),
                _ => at += 2,
            }
        }
    }
    let ends = |byte: &u8| matches!(byte, b',' | b' ' | b'\r' | b'\n');
    let len = text.iter().position(ends).unwrap_or(text.len());
    let number = match &text[..len] {
        [digits @ .., b'i'] => parse_integer(digits).map(|number| number as f64),
        [digits @ .., b'u'] if digits.iter().all(u8::is_ascii_digit) => parse_float(digits),
        word @ [..=b'9', ..] => parse_float(word),
        b"t" | b"T" | b"true" | b"True" | b"TRUE" => Some(1.0),
        b"f" | b"F" | b"false" | b"False" | b"FALSE" => Some(0.0),
        _ => None,
    };
    match number.filter(|number| number.is_finite()) {
        None => Err(Flaw::Malformed("a field is neither a number, a boolean nor a quoted string")),
        number => Ok((number, len)),
    }
}

fn labels<'a>(head: &'a [u8], field: &[u8], server_tag: ServerTag) -> Result<Labels<'a>, Flaw> {
    let measurement = &head[..unescaped(b',', head).next().unwrap_or(head.len())];
    if measurement.is_empty() {
        return Err(NameError::NoName.into());
    }
    if field.contains(&b'\n') {
        return Err(NO_FIELD);
    }
    let name = [&text(measurement, MEASUREMENT_SPECIALS)?, "_", &text(field, KEY_SPECIALS)?];
    let mut labels = Labels::with_capacity(8);
    labels.push((NAME_LABEL.into(), name.concat().into()));
    for tag in between(unescaped(b',', head), head.len()).take(LABELS_MAX + 2) {
        let tag = &head[tag];
        let equals = unescaped(b'=', tag).next().filter(|at| at + 1 < tag.len()).ok_or(NO_TAG)?;
        labels.push((text(&tag[..equals], KEY_SPECIALS)?, text(&tag[equals + 1..], KEY_SPECIALS)?));
    }
    server_tag.rename(&mut labels);
    Ok(labels)
}

fn text<'a>(escaped: &'a [u8], specials: &[u8]) -> Result<Cow<'a, str>, NameError> {
    match unescape(escaped, specials) {
        Cow::Borrowed(bytes) => str::from_utf8(bytes).ok().map(Cow::from),
        Cow::Owned(bytes) => String::from_utf8(bytes).ok().map(Cow::from),
    }
    .ok_or(NameError::NotUtf8)
}

/// Drops each backslash that precedes one of `specials`. Any other is itself.
#[inline]
fn unescape<'a>(text: &'a [u8], specials: &[u8]) -> Cow<'a, [u8]> {
    if memchr::memchr(b'\\', text).is_none() {
        return text.into();
    }
    let escapes = |at: usize| {
        text[at] == b'\\' && text.get(at + 1).is_some_and(|next| specials.contains(next))
    };
    (0..text.len()).filter(|&at| !escapes(at)).map(|at| text[at]).collect()
}

/// Whether most of the first lines of `head` are points.
pub fn is_line_protocol(head: &[u8]) -> bool {
    let mut parser = Parser::default();
    lines::poll(head, |text| match parser.split(text) {
        _ if text[0] == b'#' => 0,
        // What is wrong with its timestamp is better said by the reader.
        Err(_) if parser.fields.is_empty() => -1,
        _ => 1,
    })
}
