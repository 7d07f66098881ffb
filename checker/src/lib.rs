//! Compares the samples of two nodes, and repairs what differs.
//!
//! [`Checker::run`] does so for any two nodes, and [`Checker::check_cluster`] for the twins of
//! every pair. Digests narrow the search from days through buckets of servers and hours to servers
//! and minutes, so the cost follows the difference. Repair only adds samples, under the rule for
//! data: it can be repeated, interrupted, or run twice at once.

mod cluster;
mod comparison;
mod digests;
mod narrow;
mod refill;
mod report;
mod run;
mod samples;
mod wait;

use std::{sync::Arc, time::Duration};

pub use cluster::Options;
pub use comparison::{Comparison, Difference};
pub use report::{PairReport, Report, Verdict};
pub use twinmon_client::call::{Progress, Servers};
use twinmon_client::{CallError, Client};
use twinmon_model::{Clock, Minute, TimeRange, Timestamp};
pub use wait::{catch_up, catch_up_while, wait_until_caught_up};

/// How long after a minute's end its reports may still be on their way.
pub const IN_FLIGHT: Duration = Duration::from_secs(120);
/// The share of its time that a comparison works for, unless told otherwise.
pub const DUTY_PERCENT_DEFAULT: u8 = 70;

/// Every minute before those that are in flight at `now`.
pub fn settled_range(now: Timestamp) -> TimeRange {
    TimeRange::minutes(Minute(0), now.minus(IN_FLIGHT).minute())
}

/// Compares and repairs the nodes of one cluster.
#[derive(Clone)]
pub struct Checker {
    client: Client,
    clock: Arc<dyn Clock>,
    duty_percent: u8,
}

/// What to compare.
#[derive(Clone, Debug)]
pub struct Job {
    /// The two nodes, by name. They need not be twins.
    pub nodes: [String; 2],
    /// The minutes. Those that either node may have expired are left out.
    pub range: TimeRange,
    /// The servers. Whole segments are copied only if this is all of them.
    pub servers: Servers,
    /// What to do about a difference.
    pub mode: Mode,
}

/// What to do about a difference.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Report it, if it is still there a moment later.
    Compare,
    /// Give each node what it lacks.
    Repair,
    /// Give the second node what it lacks, and pay no heed to what the first does.
    Fill,
}

impl Checker {
    /// Comparing needs a `client` with the read role, and repairing the node's or the admin's.
    pub fn new(client: Client, clock: Arc<dyn Clock>) -> Self {
        Self { client, clock, duty_percent: DUTY_PERCENT_DEFAULT }
    }

    /// Makes it rest after each heavy step, so that it works for only `percent` of the time. It
    /// asks a node one thing at a time, so this is the most that it takes of one core there.
    pub fn with_duty(self, percent: u8) -> Self {
        Self { duty_percent: percent.clamp(1, 100), ..self }
    }

    /// Does `job`. After an error, what has been repaired stays so.
    pub async fn run(&self, job: Job) -> Result<Comparison, CallError> {
        self.run_watched(job, &|_| {}).await
    }

    /// Like [`Self::run`], and tells `watch` of each step.
    pub async fn run_watched(
        &self,
        job: Job,
        watch: &(dyn Fn(Progress) + Sync),
    ) -> Result<Comparison, CallError> {
        run::Run::start(self, job, watch).await?.finish().await
    }
}
