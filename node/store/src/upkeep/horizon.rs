//! The time by which days expire.
//!
//! It follows the clock, but by no more than two days for each day of uptime, and it is kept
//! across restarts. A clock that jumps a year ahead thus expires one extra day for each day that
//! nobody notices, and a clock that jumps back expires nothing.

use std::time::Duration;

use twinmon_model::{Clock, Timestamp};

use crate::{catalogue::Catalogue, error::Result};

const NOTE: &str = "trusted-time";
/// The start of 2020. A first start before that was on a clock that had not been set yet, and
/// catching up from there would put expiry off for years.
const CLOCK_SET: Timestamp = Timestamp(1_577_836_800_000);
/// A restart loses at most this much progress, which only makes expiry later.
const SAVE_INTERVAL: Duration = Duration::from_secs(600);

pub(super) struct Horizon {
    trusted: Timestamp,
    /// The uptime at which `trusted` was last moved, and last saved.
    moved: Duration,
    saved: Duration,
}

impl Horizon {
    pub(super) fn load(catalogue: &Catalogue, clock: &dyn Clock) -> Result<Self> {
        let trusted = match catalogue.note(NOTE)? {
            Some(trusted) => trusted,
            None => {
                catalogue.set_note(NOTE, &clock.now())?;
                clock.now()
            }
        };
        Ok(Self { trusted, moved: clock.uptime(), saved: clock.uptime() })
    }

    /// The time to count retention back from. An empty store has nothing to protect.
    pub(super) fn advance(&mut self, clock: &dyn Clock, is_empty: bool) -> Timestamp {
        let (now, uptime) = (clock.now(), clock.uptime());
        if is_empty || self.trusted < CLOCK_SET {
            self.trusted = now;
        }
        let reach = uptime.saturating_sub(self.moved) * 2;
        self.moved = uptime;
        self.trusted = now.clamp(self.trusted.minus(reach), self.trusted.plus(reach));
        self.trusted.min(now)
    }

    pub(super) fn save(&mut self, catalogue: &Catalogue, clock: &dyn Clock) -> Result<()> {
        if clock.uptime().saturating_sub(self.saved) >= SAVE_INTERVAL {
            self.saved = clock.uptime();
            catalogue.set_note(NOTE, &self.trusted)?;
        }
        Ok(())
    }
}
