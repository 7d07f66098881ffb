//! Times and addresses as they are typed on the command line.

use std::net::SocketAddr;

use jiff::{civil::DateTime, tz::Offset};
use twinmon_model::{Clock, SystemClock, Timestamp, parse_duration};

/// The end of the year 9999. A larger number is in a finer unit than seconds.
const SECONDS_MAX: f64 = 253_402_300_799.0;

/// Reads RFC 3339, Unix seconds, a date with or without a time of day (in UTC), `now`, `now-1h`
/// or `-1h`. For the last, an argument needs `allow_hyphen_values`.
pub fn parse_time(text: &str) -> Result<Timestamp, String> {
    time_as_of(text, SystemClock.now())
}

fn time_as_of(text: &str, now: Timestamp) -> Result<Timestamp, String> {
    let duration = |text| parse_duration(text).map_err(|error| error.to_string());
    let relative = text.strip_prefix("now").unwrap_or(text);
    match relative.split_at_checked(1) {
        None if text == "now" => return Ok(now),
        Some(("-", span)) => return Ok(now.minus(duration(span)?)),
        Some(("+", span)) => return Ok(now.plus(duration(span)?)),
        _ => {}
    }
    if text.parse::<f64>().is_ok_and(|number| number.is_finite() && number > SECONDS_MAX) {
        return Err("it looks like Unix milliseconds or a finer unit; write Unix seconds".into());
    }
    let in_utc = || {
        // A zone in brackets would be passed over.
        let time: DateTime = text.parse().ok().filter(|_| !text.contains('['))?;
        Some(Timestamp(Offset::UTC.to_timestamp(time).ok()?.as_millisecond()))
    };
    text.parse().ok().or_else(in_utc).ok_or_else(|| {
        "write 2026-05-01T12:00:00Z, 2026-05-01T12:00 or 2026-05-01 (both UTC), Unix seconds, \
         now, or -1h"
            .into()
    })
}

/// Reads an address to listen on.
pub fn parse_listen(text: &str) -> Result<SocketAddr, String> {
    text.parse().map_err(|_| {
        let port = text.rsplit(':').next().filter(|port| port.parse::<u16>().is_ok());
        let port = port.unwrap_or("PORT");
        format!(
            "write IP:PORT, such as 127.0.0.1:{port} for this machine alone, or 0.0.0.0:{port} \
             for every interface"
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times() {
        let now = "2027-01-31T10:00:00Z".parse().unwrap();
        for (text, expected) in [
            ("now", "2027-01-31T10:00:00.000Z"),
            ("now-1h", "2027-01-31T09:00:00.000Z"),
            ("-1h30m", "2027-01-31T08:30:00.000Z"),
            ("now+1d", "2027-02-01T10:00:00.000Z"),
            ("2027-01-02", "2027-01-02T00:00:00.000Z"),
            ("2027-01-02T03:04", "2027-01-02T03:04:00.000Z"),
            ("2027-01-02 03:04:05.6", "2027-01-02T03:04:05.600Z"),
            ("2027-01-02T03:04:05+02:00", "2027-01-02T01:04:05.000Z"),
            ("1801389600.5", "2027-01-31T10:00:00.500Z"),
            ("0", "1970-01-01T00:00:00.000Z"),
            ("1801389600000", "Unix milliseconds"),
            ("now-1x", "not a duration"),
            ("2027-01-02T03:04[Europe/Berlin]", "write 2026"),
            ("2027-02-30", "write 2026"),
            ("nowé", "write 2026"),
            ("", "write 2026"),
        ] {
            let said = time_as_of(text, now).map_or_else(|error| error, |time| time.to_string());
            assert!(said.contains(expected), "{text:?} gave {said}");
        }
    }

    #[test]
    fn an_address_without_a_host_is_spelled_out() {
        for text in [":27490", "27490", "localhost:27490"] {
            assert!(parse_listen(text).unwrap_err().contains("127.0.0.1:27490"), "{text}");
        }
    }
}
