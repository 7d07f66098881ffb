//! Prometheus's text format, and OpenMetrics.

use std::{io::Read, ops::Range};

use twinmon_model::{INSTANCE_LABEL, Reason, Timestamp};

use crate::{
    Intake, Metadata, MetricKind, ReadError, Reader,
    intake::Spelling,
    lines::{self, Line, Lines},
    notation::{self, Flaw},
    value::{parse_float, parse_integer, spell_bound},
};

/// The two text formats differ in the unit of their timestamps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// Whole milliseconds.
    Prometheus,
    /// Seconds, maybe with a fraction.
    OpenMetrics,
}

impl Dialect {
    /// OpenMetrics if the content type says so or `text` ends with its `# EOF`.
    pub fn of(content_type: &str, text: &[u8]) -> Self {
        let last_line = text.trim_ascii_end().rsplit(|&byte| byte == b'\n').next();
        match content_type.contains("openmetrics") || last_line == Some(b"# EOF") {
            true => Self::OpenMetrics,
            false => Self::Prometheus,
        }
    }
}

/// Reads Prometheus text.
///
/// ```
/// use twinmon_formats::{Dialect, Intake, Options, Reader, TextReader};
/// use twinmon_model::Timestamp;
///
/// let mut intake = Intake::new(Options::scrape(Timestamp(0), "node", "web-1:9100"));
/// let mut reader = TextReader::new(&b"node_load1 0.5\n"[..], Dialect::Prometheus);
/// let more = reader.fill(&mut intake)?;
/// assert_eq!((more, intake.finish().batch.len()), (false, 1));
/// # Ok::<(), twinmon_formats::ReadError>(())
/// ```
pub struct TextReader<R> {
    lines: Lines<R>,
    dialect: Dialect,
    /// The family that the latest comments describe.
    family: Metadata,
}

impl<R: Read> TextReader<R> {
    /// A reader of `input`.
    pub fn new(input: R, dialect: Dialect) -> Self {
        Self { lines: Lines::new(input), dialect, family: Metadata::default() }
    }
}

impl<R: Read> Reader for TextReader<R> {
    fn fill(&mut self, intake: &mut Intake) -> Result<bool, ReadError> {
        while !intake.is_full() {
            let Some(line @ Line { text, .. }) = self.lines.next()? else {
                pass_on(&mut self.family, intake);
                return Ok(false);
            };
            let place = || line.place();
            match text {
                _ if !line.admit(intake) => {}
                [b'#', comment @ ..] => drop(read_comment(comment, &mut self.family, intake)),
                _ => match read_sample(text, self.dialect, self.family.kind, intake) {
                    Ok(false) => {}
                    Ok(true) => intake.refuse(Reason::Exemplar, 1, || {
                        format!("{}: the sample is kept, but exemplars are not stored", place())
                    }),
                    Err(flaw) => intake.refuse(flaw.reason(), 1, || format!("{}: {flaw}", place())),
                },
            }
        }
        Ok(true)
    }
}

fn pass_on(family: &mut Metadata, intake: &mut Intake) {
    if !family.family.is_empty() {
        intake.describe(std::mem::take(family));
    }
}

/// Returns nothing for a comment that describes no family.
fn read_comment(comment: &[u8], family: &mut Metadata, intake: &mut Intake) -> Option<()> {
    let (keyword, rest) = str::from_utf8(comment).ok()?.trim_start().split_once([' ', '\t'])?;
    if !matches!(keyword, "HELP" | "TYPE" | "UNIT") {
        return None;
    }
    let rest = rest.trim_start();
    let (name, text) = match notation::quoted(rest.as_bytes(), 0) {
        Ok(name) => (notation::unescape(&rest[name.clone()]), &rest[name.end + 1..]),
        Err(_) => rest.split_once([' ', '\t']).map(|(name, text)| (name.into(), text))?,
    };
    if family.family != name {
        pass_on(family, intake);
        family.family = name.into_owned();
    }
    match (keyword, text.trim_start()) {
        ("HELP", text) => family.help = notation::unescape(text).into_owned(),
        ("TYPE", text) => family.kind = MetricKind::from_word(text),
        (_, text) => text.clone_into(&mut family.unit),
    }
    Some(())
}

/// Returns whether the sample has an exemplar.
#[inline]
fn read_sample(
    text: &[u8],
    dialect: Dialect,
    kind: MetricKind,
    intake: &mut Intake,
) -> Result<bool, Flaw> {
    let line = SampleLine::split(text, dialect)?;
    let bound = match kind {
        MetricKind::Histogram if intake.options().normalize_bounds => Some("le"),
        MetricKind::Summary if intake.options().normalize_bounds => Some("quantile"),
        _ => None,
    };
    let labels = || {
        let mut labels = notation::labels(line.names, line.name_len)?;
        if let Some((_, value)) = labels.iter_mut().find(|(name, _)| Some(&**name) == bound)
            && let Some(number) = parse_float(value.as_bytes())
        {
            *value = spell_bound(number).into();
        }
        Ok::<_, Flaw>(labels)
    };
    let instance = &text[line.instance.clone()];
    let series = match instance.contains(&b'\\') {
        true => intake.series(labels()?)?,
        false => {
            let spelling = Spelling { bytes: line.names, hole: line.instance.clone(), instance };
            intake.series_spelled(spelling, labels)?
        }
    };
    intake.push_at(series, line.time, line.value);
    Ok(line.has_exemplar)
}

struct SampleLine<'a> {
    /// The metric's name and its braces.
    names: &'a [u8],
    name_len: usize,
    instance: Range<usize>,
    value: f64,
    time: Option<Timestamp>,
    has_exemplar: bool,
}

impl<'a> SampleLine<'a> {
    #[inline]
    fn split(text: &'a [u8], dialect: Dialect) -> Result<Self, Flaw> {
        let name_len = notation::plain_name_len(text);
        let after_name = notation::skip_space(text, name_len);
        let mut instance = 0..0;
        let end = match text.get(after_name) {
            Some(b'{') => notation::scan_braces(text, after_name, |name, value| {
                if name.is_some_and(|name| text[name] == *INSTANCE_LABEL.as_bytes()) {
                    instance = value;
                }
            })?,
            Some(_) if after_name == name_len => {
                return Err(Flaw::Malformed(
                    "expected name{label=\"value\"} 1; a name with other characters than letters, \
                     digits, _ and : is spelled {\"a.b\"}",
                ));
            }
            _ => name_len,
        };
        let mut words = text[end..].split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        let value = words.next().ok_or(Flaw::Malformed("the value is missing"))?;
        let value = parse_float(value).ok_or(Flaw::Malformed("the value is not a number"))?;
        let (time, next) = match words.next() {
            Some(word) if word[0] != b'#' => (Some(timestamp(word, dialect)?), words.next()),
            other => (None, other),
        };
        let has_exemplar = match next {
            None => false,
            Some(b"#") if words.next().is_some_and(|word| word[0] == b'{') => true,
            Some(_) => return Err(Flaw::Malformed("there is more than a value and a timestamp")),
        };
        Ok(Self { names: &text[..end], name_len, instance, value, time, has_exemplar })
    }
}

#[inline]
fn timestamp(word: &[u8], dialect: Dialect) -> Result<Timestamp, Flaw> {
    if let (Dialect::Prometheus, Some(milliseconds)) = (dialect, parse_integer(word)) {
        return Ok(Timestamp(milliseconds));
    }
    let number = parse_float(word).filter(|number| number.is_finite());
    match dialect {
        Dialect::Prometheus => number
            .filter(|_| !word.contains(&b'.'))
            .map(|milliseconds| Timestamp(milliseconds as i64))
            .ok_or(Flaw::Malformed("the timestamp is not a whole number of milliseconds")),
        Dialect::OpenMetrics => number
            .map(|seconds| Timestamp((seconds * 1000.0).round() as i64))
            .ok_or(Flaw::Malformed("the timestamp is not a number of seconds")),
    }
}

/// Whether most of the first lines of `head` are samples or descriptions of them.
pub fn is_prometheus_text(head: &[u8]) -> bool {
    lines::poll(head, |text| match text {
        _ if text.starts_with(b"# HELP ") || text.starts_with(b"# TYPE ") => 1,
        [b'#', ..] => 0,
        _ => SampleLine::split(text, Dialect::OpenMetrics).map_or(-1, |_| 1),
    })
}
