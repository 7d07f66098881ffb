//! Tallies: the digests that a segment keeps for each server.

use twinmon_model::{DAY_MINUTES, Digest, Minute};

use super::{Segment, parts::Parts, summary::TALLY_GROUP};
use crate::varint::{self, Input};

/// All sixty minutes of an hour.
const WHOLE_HOUR: u64 = (1 << 60) - 1;

/// The digest of some samples of one server, and the minutes that they may lie in.
///
/// Tallies whose minutes are disjoint add up. Others may count one minute of a series twice.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tally {
    /// The hour of the day, or `None` for anywhere in the day.
    pub(crate) hour: Option<u8>,
    /// One bit for each minute of `hour` that has a sample.
    pub(crate) minutes: u64,
    pub(crate) digest: Digest,
}

impl Tally {
    /// Its first and last minute, in the day that starts at `day_start`.
    pub(crate) fn bounds(&self, day_start: Minute) -> (Minute, Minute) {
        let (first, last) = match self.hour.map(|hour| u32::from(hour) * 60) {
            Some(start) => (start + self.minutes.trailing_zeros(), start + self.minutes.ilog2()),
            None => (0, DAY_MINUTES - 1),
        };
        (Minute(day_start.0 + first), Minute(day_start.0 + last))
    }

    /// Appends the tallies of one server.
    pub(super) fn write_all(tallies: impl Iterator<Item = Self> + Clone, out: &mut Vec<u8>) {
        let tallies = tallies.filter(|tally| tally.digest.samples > 0);
        varint::put(out, tallies.clone().count() as u64);
        for tally in tallies {
            varint::put(out, tally.hour.map_or(0, |hour| u64::from(hour) + 1));
            if tally.hour.is_some() {
                varint::put(out, tally.minutes ^ WHOLE_HOUR);
            }
            varint::put(out, tally.digest.samples);
            out.extend(tally.digest.hash.to_le_bytes());
        }
    }

    fn read(input: &mut Input<'_>) -> Option<Self> {
        let hour = input.number().filter(|&hour| hour <= 24)?.checked_sub(1).map(|h| h as u8);
        let minutes = match hour {
            Some(_) => input.number().filter(|&missing| missing < WHOLE_HOUR)? ^ WHOLE_HOUR,
            None => WHOLE_HOUR,
        };
        let samples = input.number()?;
        Some(Self {
            hour,
            minutes,
            digest: Digest { samples, hash: u64::from_le_bytes(input.array()?) },
        })
    }
}

impl Segment {
    /// Gives `visit` every tally with the position of its server. `None` means damage.
    pub(crate) fn for_each_tally(&self, mut visit: impl FnMut(u32, Tally)) -> Option<()> {
        let mut parts = Parts::default();
        let mut read_group = |group: u32| {
            let part = parts.part(self, self.summary.first_tally_part() + group)?;
            let mut input = Input(&part);
            for server in (group * TALLY_GROUP..self.summary.servers).take(TALLY_GROUP as usize) {
                for _ in 0..input.number()? {
                    visit(server, Tally::read(&mut input)?);
                }
            }
            Some(())
        };
        self.checked((0..self.summary.servers.div_ceil(TALLY_GROUP)).try_for_each(&mut read_group))
    }
}
