//! Prometheus's names for OpenTelemetry's metrics and attributes.

use twinmon_model::NameError;

use crate::{MetricKind, remote_write::label_text};

const UNITS: [(&str, &str); 26] = [
    ("d", "days"),
    ("h", "hours"),
    ("min", "minutes"),
    ("s", "seconds"),
    ("ms", "milliseconds"),
    ("us", "microseconds"),
    ("ns", "nanoseconds"),
    ("By", "bytes"),
    ("KiBy", "kibibytes"),
    ("MiBy", "mebibytes"),
    ("GiBy", "gibibytes"),
    ("TiBy", "tibibytes"),
    ("KBy", "kilobytes"),
    ("MBy", "megabytes"),
    ("GBy", "gigabytes"),
    ("TBy", "terabytes"),
    ("m", "meters"),
    ("V", "volts"),
    ("A", "amperes"),
    ("J", "joules"),
    ("W", "watts"),
    ("g", "grams"),
    ("Cel", "celsius"),
    ("Hz", "hertz"),
    ("%", "percent"),
    ("1", ""),
];

/// The units after a slash.
const PER_UNITS: [(&str, &str); 7] = [
    ("s", "second"),
    ("m", "minute"),
    ("h", "hour"),
    ("d", "day"),
    ("w", "week"),
    ("mo", "month"),
    ("y", "year"),
];

/// The name with its unit and the suffix of its kind: `http.sent` in `By` as a counter is
/// `http_sent_bytes_total`.
pub(super) fn metric(name: &[u8], unit: &[u8], kind: MetricKind) -> Result<String, NameError> {
    let (name, unit) = (label_text(name)?, label_text(unit)?);
    let mut all: Vec<_> = words(&name).collect();
    if all.is_empty() {
        return Err(NameError::NoName);
    }
    let (main, per) = unit.split_once('/').unwrap_or((&unit, ""));
    let (main, per) = (unit_word(main, &UNITS), unit_word(per, &PER_UNITS));
    let per = if per.is_empty() { per } else { format!("per_{per}") };
    for word in [&main, &per] {
        if !word.is_empty() && !all.contains(&&**word) {
            all.push(word);
        }
    }
    let last = match kind {
        MetricKind::Counter => Some("total"),
        MetricKind::Gauge if unit == "1" => Some("ratio"),
        _ => None,
    };
    all.retain(|word| Some(*word) != last);
    all.extend(last);
    let name = all.join("_");
    Ok(if starts_with_digit(&name) { format!("_{name}") } else { name })
}

pub(super) fn label(key: &str) -> String {
    let name = key.replace(|character: char| !character.is_ascii_alphanumeric(), "_");
    match name.as_bytes() {
        _ if starts_with_digit(&name) => format!("key_{name}"),
        [b'_', b'_', ..] => name,
        [b'_', ..] => format!("key{name}"),
        _ => name,
    }
}

fn unit_word(unit: &str, known: &[(&str, &str)]) -> String {
    let unit = if unit.contains(['{', '}']) { "" } else { unit.trim() };
    let word = known.iter().find(|(symbol, _)| *symbol == unit).map_or(unit, |known| known.1);
    words(word).collect::<Vec<_>>().join("_")
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    let words =
        text.split(|character: char| !character.is_ascii_alphanumeric() && character != ':');
    words.filter(|word| !word.is_empty())
}

fn starts_with_digit(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_digit())
}
