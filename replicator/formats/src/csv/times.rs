//! Dates and times as people and spreadsheets write them.

use jiff::{SignedDuration, civil::Date, tz::TimeZone};
use twinmon_model::{HOUR_MS, MINUTE_MS, Timestamp};

use crate::value::parse_float;

/// How to read a date such as `01/02/2027`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DateOrder {
    /// The first of February.
    DayFirst,
    /// The second of January.
    MonthFirst,
}

/// As Unix seconds this is 1973. A smaller number is a count, or a spreadsheet's serial date.
const UNIX_TIME_MIN: f64 = 1e8;
const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const NOT_A_TIME: &str = "is not a time; write 2027-01-31T12:00:00Z or Unix seconds";
const AMBIGUOUS: &str = "is ambiguous: the day or the month may come first; \
                         say which with --dates day-first or --dates month-first";
const TOO_SMALL: &str = "is too small for Unix seconds; save a spreadsheet's serial numbers as \
                         dates, or head a count of minutes `minute`";
const UNCLEAR_IN_ZONE: &str =
    "comes twice or never in this zone, as the clocks change; write it with its offset";

/// Reads the times of one file, and learns its date order from dates that leave no doubt.
#[derive(Clone, Debug)]
pub(super) struct Times {
    zone: Option<TimeZone>,
    stated: Option<DateOrder>,
    seen_day_first: bool,
    seen_month_first: bool,
    /// Neighbouring rows nearly always share their date.
    recent: Option<RecentDate>,
}

#[derive(Clone, Debug)]
struct RecentDate {
    text: Vec<u8>,
    date: Date,
    utc_ms: i64,
}

impl RecentDate {
    #[inline]
    fn begins(&self, cell: &[u8]) -> bool {
        let rest = cell.strip_prefix(&self.text[..]);
        rest.is_some_and(|rest| !rest.first().is_some_and(u8::is_ascii_digit))
    }
}

/// The count in a cell of a `minute` column, unless it holds an ordinary time.
#[inline]
pub(super) fn minute_count(cell: &[u8]) -> Option<Timestamp> {
    let minutes = parse_float(cell).filter(|minutes| minutes.abs() < UNIX_TIME_MIN)?;
    Some(Timestamp((minutes * MINUTE_MS as f64).round() as i64))
}

/// Whether `cell` is meant as a time, even if it will be refused.
pub(super) fn looks_like_time(cell: &[u8]) -> bool {
    Times::new(None, None).parse(cell) != Err(NOT_A_TIME)
        || Cursor(cell).clock().is_some_and(|_| !cell.is_empty())
}

impl Times {
    pub(super) fn new(zone: Option<TimeZone>, stated: Option<DateOrder>) -> Self {
        Self { zone, stated, seen_day_first: false, seen_month_first: false, recent: None }
    }

    #[inline]
    pub(super) fn parse(&mut self, cell: &[u8]) -> Result<Timestamp, &'static str> {
        let recent = match &self.recent {
            Some(recent) if recent.begins(cell) => recent,
            _ => match parse_float(cell).filter(|number| number.is_finite()) {
                Some(number) => return unix_time(number, cell),
                None => {
                    let recent = self.read_date(cell)?;
                    &*self.recent.insert(recent)
                }
            },
        };
        let mut rest = Cursor(&cell[recent.text.len()..]);
        rest.take_while(|byte| matches!(byte, b'T' | b't' | b' ' | b',' | b'_'));
        let (clock_ms, offset_ms) = rest.clock().ok_or(NOT_A_TIME)?;
        match (offset_ms, &self.zone) {
            (None, Some(zone)) => in_zone(recent.date, clock_ms, zone).ok_or(UNCLEAR_IN_ZONE),
            _ => Ok(Timestamp(recent.utc_ms + clock_ms - offset_ms.unwrap_or(0))),
        }
    }

    #[cold]
    fn read_date(&mut self, cell: &[u8]) -> Result<RecentDate, &'static str> {
        let mut cursor = Cursor(cell);
        let first = cursor.date_part().ok_or(NOT_A_TIME)?;
        let dotted = cursor.0.starts_with(b".");
        let mut next = || cursor.skip(b"-/. ,").then(|| cursor.date_part()).flatten();
        let (year, month, day) = match (first, next(), next()) {
            (
                Part::Year(year),
                Some(Part::Small(month) | Part::Month(month)),
                Some(Part::Small(day)),
            )
            | (Part::Small(day), Some(Part::Month(month)), Some(Part::Year(year)))
            | (Part::Month(month), Some(Part::Small(day)), Some(Part::Year(year))) => {
                (year, month, day)
            }
            (Part::Small(first), Some(Part::Small(second)), Some(Part::Year(year))) => {
                match self.order(first, second, dotted).ok_or(AMBIGUOUS)? {
                    DateOrder::DayFirst => (year, second, first),
                    DateOrder::MonthFirst => (year, first, second),
                }
            }
            (_, Some(_), Some(Part::Small(_))) => {
                return Err("is ambiguous: write the year with four digits");
            }
            _ => return Err(NOT_A_TIME),
        };
        let date = Date::new(year, month, day).map_err(|_| "is not a date in the calendar")?;
        let utc_ms = date.duration_since(Date::constant(1970, 1, 1)).as_millis() as i64;
        Ok(RecentDate { text: cell[..cell.len() - cursor.0.len()].to_vec(), date, utc_ms })
    }

    fn order(&mut self, first: i8, second: i8, dotted: bool) -> Option<DateOrder> {
        self.seen_day_first |= first > 12 && second <= 12;
        self.seen_month_first |= second > 12 && first <= 12;
        self.stated.or(match (self.seen_day_first, self.seen_month_first) {
            _ if first > 12 || first == second => Some(DateOrder::DayFirst),
            _ if second > 12 => Some(DateOrder::MonthFirst),
            (true, false) => Some(DateOrder::DayFirst),
            (false, true) => Some(DateOrder::MonthFirst),
            // Wherever dates are written with dots, the day comes first.
            (false, false) if dotted => Some(DateOrder::DayFirst),
            _ => None,
        })
    }

    /// Drops the one date that was read before everything learned since.
    pub(super) fn forget_recent(&mut self) {
        self.recent = None;
    }
}

/// The size of a Unix time tells its unit, for any time between 1973 and 5138.
#[inline]
fn unix_time(number: f64, cell: &[u8]) -> Result<Timestamp, &'static str> {
    // A float would round such large numbers, maybe into the next millisecond.
    let whole = || str::from_utf8(cell).ok().and_then(|text| text.parse().ok());
    Ok(Timestamp(match number {
        ..UNIX_TIME_MIN => return Err(TOO_SMALL),
        ..1e11 => (number * 1000.0).round() as i64,
        ..1e14 => number as i64,
        ..1e17 => whole().unwrap_or(number as i64) / 1000,
        _ => whole().unwrap_or(number as i64) / 1_000_000,
    }))
}

fn in_zone(date: Date, clock_ms: i64, zone: &TimeZone) -> Option<Timestamp> {
    let local = date.at(0, 0, 0, 0).checked_add(SignedDuration::from_millis(clock_ms)).ok()?;
    Some(Timestamp(zone.to_ambiguous_timestamp(local).unambiguous().ok()?.as_millisecond()))
}

#[derive(Clone, Copy)]
enum Part {
    Year(i16),
    Small(i8),
    Month(i8),
}

struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    #[inline]
    fn take_while(&mut self, wanted: impl Fn(&u8) -> bool) -> &'a [u8] {
        let len = self.0.iter().position(|byte| !wanted(byte)).unwrap_or(self.0.len());
        let (taken, rest) = self.0.split_at(len);
        self.0 = rest;
        taken
    }

    #[inline]
    fn skip(&mut self, any_of: &[u8]) -> bool {
        !self.take_while(|byte| any_of.iter().any(|one| one == byte)).is_empty()
    }

    /// Takes `word`, in either case, if it comes next.
    #[inline(always)]
    fn eat(&mut self, word: &[u8]) -> bool {
        let found = self.0.get(..word.len()).is_some_and(|next| next.eq_ignore_ascii_case(word));
        if found {
            self.0 = &self.0[word.len()..];
        }
        found
    }

    #[inline]
    fn digit(&mut self) -> Option<i64> {
        let (digit, rest) = self.0.split_first().filter(|(digit, _)| digit.is_ascii_digit())?;
        self.0 = rest;
        Some(i64::from(digit - b'0'))
    }

    /// One or two digits that make less than `end`.
    #[inline]
    fn below(&mut self, end: i64) -> Option<i64> {
        let first = self.digit()?;
        Some(self.digit().map_or(first, |second| first * 10 + second))
            .filter(|&number| number < end)
    }

    fn date_part(&mut self) -> Option<Part> {
        let digits = str::from_utf8(self.take_while(u8::is_ascii_digit)).ok()?;
        match digits.len() {
            0 => {
                let word = self.take_while(u8::is_ascii_alphabetic).to_ascii_lowercase();
                let named = |month: &&str| word.len() >= 3 && month.as_bytes().starts_with(&word);
                Some(Part::Month(MONTHS.iter().position(named)? as i8 + 1))
            }
            1 | 2 => digits.parse().ok().map(Part::Small),
            4 => digits.parse().ok().map(Part::Year),
            _ => None,
        }
    }

    /// Reads all the rest: the time of day, and its offset from UTC if it has one.
    #[inline]
    fn clock(&mut self) -> Option<(i64, Option<i64>)> {
        if self.0.is_empty() {
            return Some((0, None));
        }
        let mut hour = self.below(24)?;
        let mut rest_ms = self.eat(b":").then(|| self.below(60))?? * MINUTE_MS;
        if self.eat(b":") {
            rest_ms += self.below(60)? * 1000;
            if self.eat(b".") || self.eat(b",") {
                rest_ms += self.digit()? * 100;
                rest_ms += self.digit().unwrap_or(0) * 10;
                rest_ms += self.digit().unwrap_or(0);
                self.take_while(u8::is_ascii_digit);
            }
        }
        if self.0 == b"Z" {
            return Some((hour * HOUR_MS + rest_ms, Some(0)));
        }
        self.skip_space();
        let afternoon = self.eat(b"pm");
        if afternoon || self.eat(b"am") {
            hour =
                (1..=12).contains(&hour).then_some(hour % 12 + if afternoon { 12 } else { 0 })?;
            self.skip_space();
        }
        let offset_ms = if self.0.is_empty() { None } else { Some(self.offset_ms()?) };
        self.0.is_empty().then_some((hour * HOUR_MS + rest_ms, offset_ms))
    }

    fn skip_space(&mut self) {
        while self.eat(b" ") || self.eat("\u{202f}".as_bytes()) {}
    }

    fn offset_ms(&mut self) -> Option<i64> {
        if (self.eat(b"z") || self.eat(b"utc") || self.eat(b"gmt")) && self.0.is_empty() {
            return Some(0);
        }
        let sign = if self.eat(b"+") { 1 } else { self.eat(b"-").then_some(-1)? };
        let hours = self.below(24)?;
        self.eat(b":");
        let minutes =
            if self.0.first().is_some_and(u8::is_ascii_digit) { self.below(60)? } else { 0 };
        // Go prints the zone's name after its offset.
        self.skip_space();
        self.take_while(u8::is_ascii_uppercase);
        Some(sign * (hours * HOUR_MS + minutes * MINUTE_MS))
    }
}
