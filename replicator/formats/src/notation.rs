//! The notation `name{label="value"}`, which Prometheus text and CSV share.

use std::{borrow::Cow, ops::Range};

use twinmon_model::{LABELS_MAX, NAME_LABEL, NameError, Reason};

use crate::options::Labels;

/// Why one line, cell or series is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Flaw {
    #[error("{0}")]
    Malformed(&'static str),
    #[error(transparent)]
    Name(#[from] NameError),
}

impl Flaw {
    pub(crate) fn reason(&self) -> Reason {
        match self {
            Self::Malformed(_) => Reason::Malformed,
            Self::Name(_) => Reason::BadName,
        }
    }
}

/// The labels of `text`, whose first `name_len` bytes are the metric's name and whose rest is
/// empty or one pair of braces.
pub(crate) fn labels(text: &[u8], name_len: usize) -> Result<Labels<'_>, Flaw> {
    let text = str::from_utf8(text).map_err(|_| NameError::NotUtf8)?;
    let mut labels = Labels::with_capacity(8);
    if name_len > 0 {
        labels.push((NAME_LABEL.into(), text[..name_len].into()));
    }
    let open = skip_space(text.as_bytes(), name_len);
    if open < text.len() {
        let end = scan_braces(text.as_bytes(), open, |name, value| {
            let name = name.map_or(NAME_LABEL.into(), |name| unescape(&text[name]));
            labels.push((name, unescape(&text[value])));
        })?;
        if end < text.len() {
            return Err(Flaw::Malformed("there is text after the closing brace"));
        }
    }
    Ok(labels)
}

/// Walks the braces that open at `open`, and returns the position after them. `visit` gets each
/// label's name and value, still escaped; a quoted metric name is a value with no name.
#[inline]
pub(crate) fn scan_braces(
    text: &[u8],
    open: usize,
    mut visit: impl FnMut(Option<Range<usize>>, Range<usize>),
) -> Result<usize, Flaw> {
    let mut at = open + 1;
    for _ in 0..=LABELS_MAX + 2 {
        at = skip_space(text, at);
        let is_quoted = text.get(at) == Some(&b'"');
        let name = match text.get(at) {
            Some(b'}') => return Ok(at + 1),
            Some(b'"') => quoted(text, at)?,
            Some(_) => at..at + plain_name_len(&text[at..]),
            None => return Err(Flaw::Malformed("a brace is not closed")),
        };
        if name.is_empty() {
            return Err(Flaw::Malformed("a label's name is missing, or needs quotes"));
        }
        at = skip_space(text, name.end + usize::from(is_quoted));
        if text.get(at) == Some(&b'=') {
            let value = quoted(text, skip_space(text, at + 1))?;
            at = skip_space(text, value.end + 1);
            visit(Some(name), value);
        } else if is_quoted {
            visit(None, name);
        } else {
            return Err(Flaw::Malformed("a label is not spelled name=\"value\""));
        }
        match text.get(at) {
            Some(b',') => at += 1,
            Some(b'}') => return Ok(at + 1),
            _ => return Err(Flaw::Malformed("a label is followed by neither , nor }")),
        }
    }
    Err(NameError::TooManyLabels.into())
}

/// The inside of the quotes that open at `open`.
#[inline]
pub(crate) fn quoted(text: &[u8], open: usize) -> Result<Range<usize>, Flaw> {
    if text.get(open) != Some(&b'"') {
        return Err(Flaw::Malformed("a label's value is not in double quotes"));
    }
    let mut at = open + 1;
    loop {
        match text.get(at) {
            Some(b'"') => return Ok(open + 1..at),
            Some(b'\\') => at += 2,
            Some(_) => at += 1,
            None => return Err(Flaw::Malformed("a quote is not closed")),
        }
    }
}

/// The length of the name that needs no quotes with which `text` starts.
#[inline]
pub(crate) fn plain_name_len(text: &[u8]) -> usize {
    const IS_PLAIN: [bool; 256] = {
        let (mut table, mut byte) = ([false; 256], 0_u8);
        while byte < 128 {
            table[byte as usize] = byte.is_ascii_alphanumeric() || byte == b'_' || byte == b':';
            byte += 1;
        }
        table
    };
    match text.first() {
        Some(b'0'..=b'9') => 0,
        _ => text.iter().position(|&byte| !IS_PLAIN[usize::from(byte)]).unwrap_or(text.len()),
    }
}

#[inline]
pub(crate) fn skip_space(text: &[u8], mut at: usize) -> usize {
    while matches!(text.get(at), Some(b' ' | b'\t')) {
        at += 1;
    }
    at
}

/// Undoes `\\`, `\"` and `\n`. Any other backslash is itself, as for Prometheus.
pub(crate) fn unescape(text: &str) -> Cow<'_, str> {
    if !text.contains('\\') {
        return text.into();
    }
    let (mut plain, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('\\') {
        let (character, used) = match after.as_bytes().first() {
            Some(b'n') => ('\n', 1),
            Some(b'"') => ('"', 1),
            Some(b'\\') => ('\\', 1),
            _ => ('\\', 0),
        };
        plain.push_str(before);
        plain.push(character);
        rest = &after[used..];
    }
    (plain + rest).into()
}
