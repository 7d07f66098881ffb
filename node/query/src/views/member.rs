//! What one member gives to a view at a whole minute.

use std::ops::Range;

use twinmon_model::{Column, MINUTE_MS, TimeRange, Timestamp};

use crate::grid::{ABSENT, LOOKBACK_MS, Points, is_present};

/// A member's sample counts for less than this long: a minute, and half of one for jitter.
pub(super) const FRESH_MS: i64 = 90_000;
/// The furthest apart that the two samples of a rate may be.
const PAIRED_MS: i64 = LOOKBACK_MS;

pub(super) fn time_ms(minute: usize) -> i64 {
    minute as i64 * MINUTE_MS
}

/// The instants whose samples bear on `minutes`.
pub(super) fn reach(minutes: &Range<usize>, with_rates: bool) -> TimeRange {
    let behind_ms = FRESH_MS + if with_rates { PAIRED_MS } else { 0 };
    let from = Timestamp(time_ms(minutes.start) - behind_ms + 1);
    TimeRange::new(from, Timestamp(time_ms(minutes.end) - MINUTE_MS))
}

/// Replaces `out` with the member's value at each of `minutes`. Its steps are minutes.
pub(super) fn values(column: &Column, minutes: &Range<usize>, out: &mut Points) {
    each_latest(column, minutes, out, |at| column.values[at]);
}

/// Like [`values`], for its increase a second since the sample before.
pub(super) fn rates(column: &Column, minutes: &Range<usize>, out: &mut Points) {
    let Column { times, values } = column;
    each_latest(column, minutes, out, |at| {
        let mut near = (0..at).rev().take_while(|&before| times[at] - times[before] <= PAIRED_MS);
        match near.find(|&before| is_present(values[before])) {
            Some(before) if is_present(values[at]) => {
                let base = if values[at] < values[before] { 0.0 } else { values[before] };
                (values[at] - base) / ((times[at] - times[before]) as f64 / 1000.0)
            }
            _ => ABSENT,
        }
    });
}

/// Gives each minute what `value` makes of the position of the latest sample, if that is fresh.
#[inline]
fn each_latest(
    column: &Column,
    minutes: &Range<usize>,
    out: &mut Points,
    value: impl Fn(usize) -> f64,
) {
    let (times, mut passed) = (&column.times[..], 0);
    let minute_of = |time: i64| (time / MINUTE_MS).max(0) as usize;
    let first = times.first().map_or(0, |&time| minute_of(time)).max(minutes.start);
    let end = times.last().map_or(0, |&time| minute_of(time + FRESH_MS) + 1).min(minutes.end);
    let steps = first..end.max(first);
    if let Some(base) = steady_from(times) {
        let (last, last_ms) = (times.len() - 1, times[times.len() - 1]);
        return out.fill(steps, |minute| match minute.wrapping_sub(base) {
            at if at <= last => value(at),
            _ if minute > base && time_ms(minute) - last_ms < FRESH_MS => value(last),
            _ => ABSENT,
        });
    }
    out.fill(steps, |minute| {
        let now = time_ms(minute);
        while times.get(passed).is_some_and(|&time| time <= now) {
            passed += 1;
        }
        match passed.checked_sub(1) {
            Some(latest) if now - times[latest] < FRESH_MS => value(latest),
            _ => ABSENT,
        }
    });
}

/// The first minute that `times` count for, if each is the latest for the minute after the one
/// before. Most members are that steady, and then no search is needed.
#[inline]
fn steady_from(times: &[i64]) -> Option<usize> {
    let base = (*times.first()? as u64).div_ceil(MINUTE_MS as u64) as usize;
    let (mut now, mut signs) = (time_ms(base), 0);
    for &time in times {
        // Negative unless the age is within a minute. Without a branch, this is vectorised.
        signs |= (now - time) | (time - now + MINUTE_MS - 1);
        now += MINUTE_MS;
    }
    (signs >= 0).then_some(base)
}

#[cfg(test)]
mod tests {
    use twinmon_model::Sample;

    use super::*;

    fn check(of: fn(&Column, &Range<usize>, &mut Points), samples: &[(i64, f64)], wanted: &str) {
        let sample = |&(second, value): &(i64, f64)| Sample::new(Timestamp(second * 1000), value);
        let mut points = Points::default();
        of(&samples.iter().map(sample).collect(), &(0..20), &mut points);
        let found: Vec<_> = points.present().map(|(at, value)| format!("{at}:{value}")).collect();
        assert_eq!(found.join(" "), wanted, "{samples:?}");
    }

    #[test]
    fn a_sample_counts_for_less_than_ninety_seconds() {
        check(values, &[(30, 1.0)], "1:1");
        check(values, &[(31, 1.0)], "1:1 2:1");
        check(values, &[(60, 1.0), (121, 2.0)], "1:1 2:1 3:2");
        check(values, &[(59, 1.0), (61, ABSENT)], "1:1");
        check(values, &[(60, 1.0), (120, 2.0), (180, 3.0)], "1:1 2:2 3:3 4:3");
        check(values, &[(1, 1.0), (119, 2.0), (121, 3.0)], "1:1 2:2 3:3");
        check(values, &[(1, 1.0), (60, 2.0), (180, 3.0)], "1:2 2:2 3:3 4:3");
    }

    #[test]
    fn a_rate_needs_two_samples_within_five_minutes() {
        check(rates, &[(10, 500.0), (70, 560.0), (130, 6.0)], "2:1 3:0.1");
        check(rates, &[(10, 0.0), (310, 600.0), (611, 900.0)], "6:2");
        check(rates, &[(10, 0.0), (11, ABSENT), (130, 120.0)], "3:1");
    }
}
