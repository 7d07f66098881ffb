//! Instants, minutes and days, all in UTC, and how people spell them.

use std::{fmt, str::FromStr, time::Duration};

use serde::{Deserialize, Serialize};

/// Milliseconds in a minute.
pub const MINUTE_MS: i64 = 60_000;
/// Milliseconds in an hour.
pub const HOUR_MS: i64 = 60 * MINUTE_MS;
/// Milliseconds in a day.
pub const DAY_MS: i64 = 24 * HOUR_MS;
/// Minutes in a day.
pub const DAY_MINUTES: u32 = 1440;

/// Milliseconds since the Unix epoch.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Timestamp(pub i64);

impl Timestamp {
    /// The minute that holds this instant. Instants that no [`Minute`] holds give the nearest one.
    #[inline]
    pub fn minute(self) -> Minute {
        Minute((self.0 / MINUTE_MS).clamp(0, i64::from(u32::MAX)) as u32)
    }

    /// The day that holds this instant.
    pub fn day(self) -> Day {
        self.minute().day()
    }

    /// This instant, later by `duration`.
    pub fn plus(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(milliseconds(duration)))
    }

    /// This instant, earlier by `duration`.
    pub fn minus(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(milliseconds(duration)))
    }
}

fn milliseconds(duration: Duration) -> i64 {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)
}

/// RFC 3339 in UTC with milliseconds, or the bare number outside the calendar's range.
impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match jiff::Timestamp::from_millisecond(self.0) {
            Ok(time) => write!(f, "{time:.3}"),
            Err(_) => write!(f, "{} ms", self.0),
        }
    }
}

/// Reads RFC 3339, or Unix seconds with an optional fraction.
impl FromStr for Timestamp {
    type Err = TimeError;

    fn from_str(text: &str) -> Result<Self, TimeError> {
        match text.parse::<f64>() {
            Ok(seconds) if seconds.is_finite() => Ok(Self((seconds * 1000.0).round() as i64)),
            _ => match text.parse::<jiff::Timestamp>() {
                Ok(time) => Ok(Self(time.as_millisecond())),
                Err(_) => Err(TimeError::Time(text.to_owned())),
            },
        }
    }
}

/// Whole minutes since the Unix epoch.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Minute(pub u32);

impl Minute {
    /// The first instant of this minute.
    #[inline]
    pub fn start(self) -> Timestamp {
        Timestamp(i64::from(self.0) * MINUTE_MS)
    }

    /// The day that holds this minute.
    #[inline]
    pub fn day(self) -> Day {
        Day(self.0 / DAY_MINUTES)
    }
}

impl fmt::Display for Minute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.start().to_string().replace(".000Z", "Z"))
    }
}

/// Whole UTC days since the Unix epoch.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Day(pub u32);

impl Day {
    /// The first instant of this day.
    pub fn start(self) -> Timestamp {
        Timestamp(i64::from(self.0) * DAY_MS)
    }

    /// Every instant of this day.
    pub fn range(self) -> TimeRange {
        TimeRange::new(self.start(), Timestamp(self.start().0 + DAY_MS - 1))
    }
}

impl fmt::Display for Day {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let start = self.start().to_string();
        f.write_str(start.split('T').next().unwrap_or(&start))
    }
}

/// The instants from `from` to `to`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TimeRange {
    /// The first instant.
    pub from: Timestamp,
    /// The last instant.
    pub to: Timestamp,
}

impl TimeRange {
    /// All of time.
    pub const ALL: Self = Self { from: Timestamp(i64::MIN), to: Timestamp(i64::MAX) };

    /// From `from` to `to`, both included.
    pub fn new(from: Timestamp, to: Timestamp) -> Self {
        Self { from, to }
    }

    /// The whole minutes from `first` up to, but without, `end`.
    pub fn minutes(first: Minute, end: Minute) -> Self {
        Self::new(first.start(), Timestamp(end.start().0 - 1))
    }

    /// Whether `time` is inside.
    #[inline]
    pub fn contains(self, time: Timestamp) -> bool {
        self.from <= time && time <= self.to
    }

    /// Whether all of `other` is inside.
    pub fn covers(self, other: Self) -> bool {
        self.from <= other.from && other.to <= self.to
    }

    /// The shortest range that covers both.
    pub fn hull(self, other: Self) -> Self {
        Self::new(self.from.min(other.from), self.to.max(other.to))
    }

    /// The instants that are in both, if there are any.
    pub fn intersect(self, other: Self) -> Option<Self> {
        let both = Self::new(self.from.max(other.from), self.to.min(other.to));
        (both.from <= both.to).then_some(both)
    }
}

const UNITS: [(&str, u64); 7] = [
    ("y", 365 * DAY_MS as u64),
    ("w", 7 * DAY_MS as u64),
    ("d", DAY_MS as u64),
    ("h", HOUR_MS as u64),
    ("m", MINUTE_MS as u64),
    ("s", 1000),
    ("ms", 1),
];

/// Reads a duration as Prometheus spells it: whole numbers with units, largest first (`1h30m`).
pub fn parse_duration(text: &str) -> Result<Duration, TimeError> {
    let read = || {
        let mut units = UNITS.iter();
        let (mut rest, mut total_ms) = (text, 0_u64);
        loop {
            let (number, tail) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit())?);
            let (unit, tail) = tail.split_at(tail.find(char::is_numeric).unwrap_or(tail.len()));
            let (_, unit_ms) = units.find(|(name, _)| *name == unit)?;
            total_ms = total_ms.checked_add(number.parse::<u64>().ok()?.checked_mul(*unit_ms)?)?;
            if tail.is_empty() {
                return Some(Duration::from_millis(total_ms));
            }
            rest = tail;
        }
    };
    match text {
        "0" => Ok(Duration::ZERO),
        _ => read().ok_or_else(|| TimeError::Duration(text.to_owned())),
    }
}

/// Spells a duration so that [`parse_duration`] reads it back, with days as the largest unit.
pub fn format_duration(duration: Duration) -> String {
    let mut rest_ms = milliseconds(duration) as u64;
    let mut text = String::new();
    for (name, unit_ms) in &UNITS[2..] {
        if rest_ms >= *unit_ms {
            text += &format!("{}{name}", rest_ms / unit_ms);
            rest_ms %= unit_ms;
        }
    }
    if text.is_empty() { "0s".to_owned() } else { text }
}

/// Text that spells no time or duration.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TimeError {
    /// Not a time.
    #[error("{0:?} is not a time; write RFC 3339 (2026-05-01T12:00:00Z) or Unix seconds")]
    Time(String),
    /// Not a duration.
    #[error(
        "{0:?} is not a duration; write whole numbers with the units y, w, d, h, m, s, ms, \
         largest first (90d, 1h30m)"
    )]
    Duration(String),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_spelled_as_in_prometheus() {
        for (text, ms) in [("90d", 90 * DAY_MS), ("1h30m", 5_400_000), ("1m5ms", 60_005)] {
            let duration = parse_duration(text).unwrap();
            assert_eq!((duration.as_millis() as i64, &*format_duration(duration)), (ms, text));
        }
        for text in ["", "90", "d", "1.5h", "30m1h", "1h1h", "-1d", "99999999999999999y", "1٣h"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn times_are_rfc_3339_or_unix_seconds() {
        for text in ["2023-11-14T22:13:20.5Z", "2023-11-15T06:13:20.500+08:00", "1700000000.5"] {
            assert_eq!(text.parse(), Ok(Timestamp(1_700_000_000_500)));
        }
        assert!("NaN".parse::<Timestamp>().is_err());
        let time = Timestamp(1_700_000_000_500);
        assert_eq!(time.to_string(), "2023-11-14T22:13:20.500Z");
        assert_eq!(time.minute().to_string(), "2023-11-14T22:13:00Z");
        assert_eq!(time.day().to_string(), "2023-11-14");
    }
}
