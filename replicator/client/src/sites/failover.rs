//! How far down the list of standbys to feed. It owns no clock and no spool.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;
use twinmon_model::Batch;

/// How long a site must keep failing. A restart of its nodes should not wake a standby.
const PATIENCE: Duration = Duration::from_secs(15);
/// A standby that is turned to also gets what was pushed while the failure was being noticed.
const RECENT_AGE_MAX: Duration = Duration::from_secs(300);
const RECENT_BYTES_MAX: usize = 16 << 20;

/// Sites are known by their link in the chain, the main site's being 0.
pub(super) struct Failover {
    links: usize,
    /// How many links are fed. Those that fail are among them, and so show when they are back.
    reach: usize,
    /// Since when the last link that is fed has been failing.
    failing_since: Option<Instant>,
    recent: VecDeque<(Instant, Batch)>,
    recent_bytes: usize,
}

impl Failover {
    pub(super) fn new(links: usize) -> Self {
        Self { links, reach: 1, failing_since: None, recent: VecDeque::new(), recent_bytes: 0 }
    }

    pub(super) fn reach(&self) -> usize {
        self.reach
    }

    pub(super) fn pushed(&mut self, now: Instant, batch: &Batch) {
        if self.links == 1 {
            return;
        }
        self.recent_bytes += batch.size_bytes();
        self.recent.push_back((now, batch.clone()));
        while let Some((_, oldest)) = self.recent.pop_front_if(|(pushed, _)| {
            now - *pushed > RECENT_AGE_MAX || self.recent_bytes > RECENT_BYTES_MAX
        }) {
            self.recent_bytes -= oldest.size_bytes();
        }
    }

    /// For when the main site has everything.
    pub(super) fn forget_recent(&mut self) {
        self.recent.clear();
        self.recent_bytes = 0;
    }

    /// Moves the reach. If that takes in another link, returns the batches that it is owed.
    pub(super) fn look(&mut self, now: Instant, is_failing: impl Fn(usize) -> bool) -> Vec<Batch> {
        if let Some(well) = (0..self.reach).find(|&link| !is_failing(link)) {
            (self.reach, self.failing_since) = (well + 1, None);
        } else if now - *self.failing_since.get_or_insert(now) >= PATIENCE
            && self.reach < self.links
        {
            (self.reach, self.failing_since) = (self.reach + 1, None);
            return self.recent.iter().map(|(_, batch)| batch.clone()).collect();
        }
        Vec::new()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_waits_out_a_blip_goes_down_the_list_in_order_and_returns_at_once() {
        let (start, mut failover) = (Instant::now(), Failover::new(3));
        let mut second = 0;
        let mut run = |seconds, failing: &[usize]| {
            failover.pushed(start + Duration::from_secs(second), &Batch::default());
            let mut owed = 0;
            for _ in 0..seconds {
                second += 1;
                let now = start + Duration::from_secs(second);
                owed += failover.look(now, |link| failing.contains(&link)).len();
            }
            (failover.reach(), owed)
        };
        assert_eq!(run(400, &[1, 2]), (1, 0));
        assert_eq!(run(14, &[0]), (1, 0));
        assert_eq!(run(1, &[]), (1, 0));
        assert_eq!(run(14, &[0]), (1, 0));
        assert_eq!(run(2, &[0]), (2, 4));
        assert_eq!(run(600, &[0, 2]), (2, 0));
        assert_eq!(run(600, &[0, 1, 2]), (3, 1));
        assert_eq!(run(1, &[0]), (2, 0));
        assert_eq!(run(1, &[1]), (1, 0));
    }
}
