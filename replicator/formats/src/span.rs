//! Where the times of an input lie.

use twinmon_model::{MINUTE_MS, Timestamp};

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
        if time == self.latest && self.earliest <= time {
            return;
        }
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
}
