//! Where the times of an input lie.

use std::time::Duration;

use twinmon_model::{DAY_MS, HOUR_MS, MINUTE_MS, Reason, Refusals, Timestamp, format_duration};

/// The extent of some times.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    earliest: i64,
    latest: i64,
    /// The extent of their places within a minute.
    phases: (i64, i64),
}

impl Default for Span {
    fn default() -> Self {
        Self { earliest: i64::MAX, latest: i64::MIN, phases: (MINUTE_MS, 0) }
    }
}

impl Span {
    #[inline]
    pub(crate) fn include(&mut self, Timestamp(time): Timestamp) {
        let phase = time.rem_euclid(MINUTE_MS);
        self.absorb(Self { earliest: time, latest: time, phases: (phase, phase) });
    }

    /// Adds the times of `other`.
    #[inline]
    pub fn absorb(&mut self, other: Self) {
        self.earliest = self.earliest.min(other.earliest);
        self.latest = self.latest.max(other.latest);
        self.phases = (self.phases.0.min(other.phases.0), self.phases.1.max(other.phases.1));
    }

    /// The earliest and the latest time, if there is any.
    pub fn bounds(self) -> Option<(Timestamp, Timestamp)> {
        (self.earliest <= self.latest).then_some((Timestamp(self.earliest), Timestamp(self.latest)))
    }

    /// The earliest and the latest time, later by `shift_ms`.
    pub fn shifted(self, shift_ms: i64) -> Self {
        let mut shifted = Self::default();
        for time in self.bounds().into_iter().flat_map(<[_; 2]>::from) {
            shifted.include(Timestamp(time.0.saturating_add(shift_ms)));
        }
        shifted
    }

    /// The shift that brings the latest time to `end`. If that could bring times of different
    /// minutes into one, where only one would be kept, it is rounded down to whole minutes.
    pub fn shift_to_end_at(self, end: Timestamp) -> i64 {
        let Some((_, latest)) = self.bounds() else { return 0 };
        let shift_ms = end.0.saturating_sub(latest.0);
        let odd_ms = shift_ms.rem_euclid(MINUTE_MS);
        let carries = |phase| phase + odd_ms >= MINUTE_MS;
        match carries(self.phases.0) == carries(self.phases.1) {
            true => shift_ms,
            false => shift_ms.saturating_sub(odd_ms),
        }
    }

    /// The likely causes of samples with these times having been `refused` as too old or new.
    pub fn diagnose(self, refused: &Refusals, now: Timestamp) -> Vec<String> {
        let Some((earliest, latest)) = self.bounds() else { return Vec::new() };
        let mut causes = Vec::new();
        if refused.count(Reason::TooOld) > 0 {
            causes.extend(wrong_unit(earliest, now));
        }
        if refused.count(Reason::TooNew) > 0 && latest > now {
            causes.push(wrong_unit(latest, now).unwrap_or_else(|| {
                let ahead_ms = latest.0.saturating_sub(now.0);
                let unit_ms = if ahead_ms > 2 * DAY_MS { DAY_MS } else { MINUTE_MS };
                let ahead_ms = ahead_ms.saturating_add(unit_ms / 2) / unit_ms * unit_ms;
                let ahead = format_duration(Duration::from_millis(ahead_ms as u64));
                format!("{latest} is {ahead} ahead of the clock; check the sender's clock and zone")
            }));
        }
        causes
    }
}

/// Says so if `time` would be a plausible one in another unit than milliseconds.
fn wrong_unit(Timestamp(time): Timestamp, now: Timestamp) -> Option<String> {
    let plausible = now.0 - 30 * 365 * DAY_MS..now.0 + 24 * HOUR_MS;
    let readings = [
        ("seconds", time.saturating_mul(1000)),
        ("microseconds", time / 1000),
        ("nanoseconds", time / 1_000_000),
    ];
    let (unit, _) = readings.iter().find(|(_, time)| plausible.contains(time))?;
    Some(format!(
        "the timestamp {time} is in the wrong unit: it looks like {unit}, not milliseconds"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn span(times: &[i64]) -> Span {
        let mut span = Span::default();
        times.iter().for_each(|&time| span.include(Timestamp(time)));
        span
    }

    #[test]
    fn a_shift_never_joins_two_minutes() {
        let shift = |times: &[i64], end| span(times).shift_to_end_at(Timestamp(end));
        assert_eq!(shift(&[0, 60_000], 690_500), 630_500);
        assert_eq!(shift(&[31_000, 89_000], 689_500), 600_500);
        // An exact shift would give 660 500 and 718 500, which share a minute.
        assert_eq!(shift(&[31_000, 89_000], 718_500), 600_000);
        assert_eq!(shift(&[], 1), 0);
    }

    #[test]
    fn wrong_times_are_diagnosed() {
        let now = 1_800_000_000_000;
        for (time, reason, cause) in [
            (now / 1000, Reason::TooOld, "looks like seconds"),
            (now * 1000, Reason::TooNew, "looks like microseconds"),
            (now * 1_000_000, Reason::TooNew, "looks like nanoseconds"),
            (now + 365 * DAY_MS - 9, Reason::TooNew, "is 365d ahead"),
            (i64::MAX, Reason::TooNew, "ahead"),
        ] {
            let mut refused = Refusals::default();
            refused.add(reason, 1, String::new);
            let causes = span(&[time, now]).diagnose(&refused, Timestamp(now));
            assert!(causes.len() == 1 && causes[0].contains(cause), "{causes:?}");
        }
    }
}
