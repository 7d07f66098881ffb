//! Servers and attributes as they stand in cells.

use twinmon_model::{INSTANCE_LABEL, NameError};

use crate::{
    notation::{self, Flaw},
    options::Labels,
};

/// Spreadsheets take a cell that starts with this as text.
pub(super) const GUARD: u8 = b'\'';

/// Whether a spreadsheet could take `name` for a formula, or drop a guard that it has itself.
pub(super) fn needs_guard(name: &str) -> bool {
    name.starts_with(|first: char| {
        "=+-@'＝＋－＠".contains(first) || first.is_whitespace() || first.is_control()
    })
}

/// The name of a server without the guard that an export gave it.
#[inline]
pub(super) fn unguard(cell: &[u8]) -> &[u8] {
    match cell {
        [GUARD, name @ ..] if str::from_utf8(name).is_ok_and(needs_guard) => name,
        _ => cell,
    }
}

/// The labels of a series. Whatever stands before the braces is the metric's name.
pub(super) fn labels<'a>(server: &'a [u8], attribute: &'a [u8]) -> Result<Labels<'a>, Flaw> {
    let name_len = attribute.iter().position(|&byte| byte == b'{').unwrap_or(attribute.len());
    let mut labels = notation::labels(attribute, attribute[..name_len].trim_ascii_end().len())?;
    let server = str::from_utf8(server).map_err(|_| NameError::NotUtf8)?;
    let instance = (INSTANCE_LABEL.into(), server.into());
    if !server.is_empty() && !labels.contains(&instance) {
        labels.push(instance);
    }
    Ok(labels)
}

/// Whether `attribute` may name its own server.
#[inline]
pub(super) fn may_name_server(attribute: &[u8]) -> bool {
    memchr::memmem::find(attribute, INSTANCE_LABEL.as_bytes()).is_some()
}

/// Whether `heading` reads as a rate, as `rx bytes/s` does, and not as `server/attribute`.
pub(super) fn is_rate(heading: &[u8]) -> bool {
    const UNITS: [&str; 5] = ["s", "sec", "second", "min", "minute"];
    split_heading(heading).is_some_and(|(_, unit)| {
        let unit = unit.strip_suffix(b")").or(unit.strip_suffix(b"]")).unwrap_or(unit);
        UNITS.iter().any(|known| unit.eq_ignore_ascii_case(known.as_bytes()))
    })
}

/// The two parts of a heading spelled `server/attribute`.
pub(super) fn split_heading(heading: &[u8]) -> Option<(&[u8], &[u8])> {
    let slash = heading.iter().take_while(|&&byte| byte != b'{').position(|&byte| byte == b'/')?;
    Some((heading[..slash].trim_ascii(), heading[slash + 1..].trim_ascii()))
}
