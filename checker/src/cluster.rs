//! The check of every pair of a cluster.

use std::time::Duration;

use futures::{StreamExt, stream};
use twinmon_client::{
    CallError,
    call::{GetOutline, Servers, VerifyChecksums},
};
use twinmon_model::{Pair, TimeRange, Timestamp};

use crate::{Checker, Job, Mode, PairReport, Report, Verdict, settled_range};

/// How many pairs are checked at once.
const PAIRS_AT_ONCE: usize = 8;

/// How to check a cluster.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Whether to repair what differs, and then look again.
    pub repair: bool,
    /// Whether the nodes test all their checksums first.
    pub verify: bool,
    /// How far back to go, if not through all of retention.
    pub since: Option<Duration>,
    /// The most samples by which twins may differ and still count as agreeing.
    pub threshold: u64,
}

impl Checker {
    /// Compares the twins of each pair, leaving out the minutes in flight.
    pub async fn check_cluster(&self, options: Options) -> Result<Report, CallError> {
        let topology = self.client.topology().await?;
        let checks = topology.pairs().iter().map(|pair| async move {
            let mut report = PairReport::new(pair);
            if let Err(error) = self.check_pair(pair, options, &mut report).await {
                report.notes.insert(0, error.to_string());
                report.verdict = Verdict::Unknown;
            }
            report
        });
        let checks: Vec<_> = checks.collect();
        Ok(Report { pairs: stream::iter(checks).buffered(PAIRS_AT_ONCE).collect().await })
    }

    async fn check_pair(
        &self,
        pair: &Pair,
        options: Options,
        report: &mut PairReport,
    ) -> Result<(), CallError> {
        if let Some(node) = pair.nodes.iter().find(|node| !node.enabled) {
            return Err(CallError::Failed(format!("{} is disabled", node.name)));
        }
        let outline = GetOutline { range: TimeRange::ALL };
        let Ok(nodes) = <[String; 2]>::try_from(report.nodes.clone()) else {
            let node = &pair.nodes[0].name;
            if options.verify {
                self.client.ask(node, VerifyChecksums).await?;
            }
            report.notes.push(format!("{node} has no twin"));
            report.note_damage(0, &self.client.ask(node, outline).await?.unreadable);
            return Ok(());
        };
        if options.verify {
            self.ask_both(&nodes, VerifyChecksums).await?;
        }
        // One wrong clock among the three must not hide the newest minutes.
        let [one, other] = self.ask_both(&nodes, outline).await?;
        let mut clocks = [one.now, other.now, self.clock.now()];
        clocks.sort();
        let from = options.since.map_or(Timestamp(0), |since| clocks[1].minus(since));
        let range = TimeRange { from, ..settled_range(clocks[1]) };
        let job =
            |range, mode| Job { nodes: nodes.clone(), range, servers: Servers::default(), mode };

        let mode = if options.repair { Mode::Repair } else { Mode::Compare };
        let found = self.run(job(range, mode)).await?;
        report.describe(&found);
        report.remaining = match found.differing {
            Some(differing) if options.repair => {
                let range = differing.intersect(range).unwrap_or(differing);
                self.run(job(range, Mode::Compare)).await?.lacking.iter().sum()
            }
            _ => found.lacking.iter().sum(),
        };
        report.notes.extend(found.obstacle());
        if report.remaining > options.threshold {
            report.verdict = Verdict::Differ;
        } else if found.refused == [0; 2] && found.obstacle().is_some() {
            report.verdict = Verdict::Unknown;
        }
        Ok(())
    }
}
