//! Graphite's plaintext protocol: `path[;tag=value...] value [seconds]`.

use std::{io::Read, num::NonZeroUsize, ops::Range};

use memchr::{memchr, memchr_iter};
use twinmon_model::{INSTANCE_LABEL, LABELS_MAX, NAME_LABEL, NameError, Timestamp};

use crate::{
    Intake, ReadError, Reader,
    intake::Spelling,
    lines::{self, Lines},
    notation::Flaw,
    options::Labels,
    tags::{ServerTag, between},
    value::{parse_float, parse_integer},
};

const NO_SAMPLE: Flaw = Flaw::Malformed("expected path[;tag=value] value [timestamp]");

/// Reads Graphite plaintext. The path, dots and all, is the metric's name.
pub struct GraphiteReader<R> {
    lines: Lines<R>,
    server_part: Option<NonZeroUsize>,
}

impl<R: Read> GraphiteReader<R> {
    /// A reader of `input`. Where no tag names the server, the dotted part of the path with the
    /// number `server_part` does, and is taken out of the name.
    pub fn new(input: R, server_part: Option<NonZeroUsize>) -> Self {
        Self { lines: Lines::new(input), server_part }
    }
}

impl<R: Read> Reader for GraphiteReader<R> {
    fn fill(&mut self, intake: &mut Intake) -> Result<bool, ReadError> {
        let server_tag = ServerTag::new(intake.options());
        while !intake.is_full() {
            let Some(line) = self.lines.next()? else { return Ok(false) };
            if line.admit(intake)
                && line.text[0] != b'#'
                && let Err(flaw) = read_sample(line.text, server_tag, self.server_part, intake)
            {
                intake.refuse(flaw.reason(), 1, || format!("{}: {flaw}", line.place()));
            }
        }
        Ok(true)
    }
}

#[inline]
fn read_sample(
    text: &[u8],
    server_tag: ServerTag,
    server_part: Option<NonZeroUsize>,
    intake: &mut Intake,
) -> Result<(), Flaw> {
    let (names, value, time) = split(text)?;
    // Graphite's way to say that there is no value, which collectd does for a rate's first round.
    if value.is_nan() {
        return Ok(());
    }
    // Such a path is its own attribute, and remembering its spelling would only add a look-up.
    if server_part.is_none() && memchr::memchr3(b';', b' ', b'\t', names).is_none() {
        let series = intake.series_named(str::from_utf8(names).map_err(|_| NameError::NotUtf8)?)?;
        intake.push_at(series, time, value);
        return Ok(());
    }
    let tags = between(memchr_iter(b';', names), names.len());
    let tags = tags.filter(|tag| !is_empty_tag(&names[tag.clone()]));
    let (hole, part) = match server_tag.find(names, tags) {
        Some(hole) => (hole, None),
        None => {
            let part = server_part.and_then(|number| find_part(names, number));
            (part.clone().unwrap_or_default(), part)
        }
    };
    let spelling = Spelling { bytes: names, instance: &names[hole.clone()], hole };
    let series = intake.series_spelled(spelling, || labels(names, server_tag, part))?;
    intake.push_at(series, time, value);
    Ok(())
}

/// From the right, since the value of a tag may hold spaces.
#[inline]
fn split(text: &[u8]) -> Result<(&[u8], f64, Option<Timestamp>), Flaw> {
    let (rest, last) = last_word(text).ok_or(NO_SAMPLE)?;
    let (names, value, time) = match last_word(rest) {
        Some((names, value)) => (names, value, timestamp(last)?),
        None => (rest, last, None),
    };
    Ok((names, parse_float(value).ok_or(Flaw::Malformed("the value is not a number"))?, time))
}

#[inline]
fn last_word(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let at = memchr::memrchr2(b' ', b'\t', text)?;
    Some((text[..at].trim_ascii_end(), &text[at + 1..]))
}

#[inline]
fn timestamp(word: &[u8]) -> Result<Option<Timestamp>, Flaw> {
    match parse_integer(word).map(|seconds| seconds as f64).or_else(|| parse_float(word)) {
        Some(0.0 | -1.0) => Ok(None),
        Some(seconds @ 0.0..1e11) => Ok(Some(Timestamp((seconds * 1000.0 + 0.5) as i64))),
        _ => Err(Flaw::Malformed("the timestamp is not Unix seconds")),
    }
}

/// Whether it lacks its name or its value. Senders write such tags, and receivers skip them.
#[inline]
fn is_empty_tag(tag: &[u8]) -> bool {
    match tag {
        [] | [b'=', ..] => true,
        [name @ .., b'='] => !name.contains(&b'='),
        _ => false,
    }
}

/// Nothing for the last part, without which a path would name no metric.
fn find_part(names: &[u8], number: NonZeroUsize) -> Option<Range<usize>> {
    let path = &names[..memchr(b';', names).unwrap_or(names.len())];
    let mut starts = [0].into_iter().chain(memchr_iter(b'.', path).map(|dot| dot + 1));
    let part = starts.nth(number.get() - 1)?..starts.next()? - 1;
    Some(part)
        .filter(|part| !part.is_empty() && !path[part.clone()].iter().any(u8::is_ascii_whitespace))
}

fn labels(
    names: &[u8],
    server_tag: ServerTag,
    part: Option<Range<usize>>,
) -> Result<Labels<'_>, Flaw> {
    let mut pieces = str::from_utf8(names).map_err(|_| NameError::NotUtf8)?.split(';');
    let path = pieces.next().unwrap_or_default();
    if memchr::memchr2(b' ', b'\t', path.as_bytes()).is_some() {
        return Err(NO_SAMPLE);
    }
    let mut labels = Labels::with_capacity(8);
    match part {
        None => labels.push((NAME_LABEL.into(), path.into())),
        Some(part) => {
            let name = [&path[..part.start], &path[part.end + 1..]].concat();
            labels.push((NAME_LABEL.into(), name.into()));
            labels.push((INSTANCE_LABEL.into(), path[part].into()));
        }
    }
    for tag in pieces.filter(|tag| !is_empty_tag(tag.as_bytes())).take(LABELS_MAX + 2) {
        let no_tag = Flaw::Malformed("a tag is not spelled name=value");
        let (name, value) = tag.split_once('=').ok_or(no_tag)?;
        labels.push((name.into(), value.into()));
    }
    server_tag.rename(&mut labels);
    Ok(labels)
}

/// Whether most of the first lines of `head` are samples that Prometheus text could not be: their
/// paths have dots or tags, or their timestamps are plainly seconds.
pub fn is_graphite(head: &[u8]) -> bool {
    lines::poll(head, |text| {
        let path = text.split(|byte| b"; \t".contains(byte)).next().unwrap_or_default();
        match split(text) {
            _ if text[0] == b'#' => 0,
            // A row of a table starts with its time.
            _ if text[0].is_ascii_digit() || path.iter().any(|byte| b"{,\"".contains(byte)) => -1,
            Ok((names, _, time)) => {
                let is_recent = time.is_some_and(|time| time.0 > 1_000_000_000_000);
                i32::from(is_recent || path.contains(&b'.') || names.contains(&b'='))
            }
            Err(_) => 0,
        }
    })
}
