//! What the nodes do about the rings by themselves.

use std::{convert::Infallible, time::Duration};

use tokio::time::{Instant, sleep};
use twinmon_client::call::{GetRetention, GetTopology};
use twinmon_model::{Handover, Member, Pair, PairState, Stage, Timestamp, Topology, WINDOW};

use crate::{
    RingError, Rings,
    agree::arbiter,
    changes::{at_rest, changing},
    promote::is_enabled,
};

const LOOK_INTERVAL: Duration = Duration::from_secs(10);
/// A promotion that has stayed at one stage for this long may have lost its command.
const ABANDONED_AFTER: Duration = Duration::from_secs(30);
const FAILURE_PAUSE: Duration = Duration::from_secs(60);

/// When the ring that `pair` enters or leaves by is promoted, or when the last sample that a
/// drained `pair` serves passes `retention`.
pub fn due_at(topology: &Topology, pair: &Pair, retention: Duration) -> Option<Timestamp> {
    match pair.state {
        PairState::Working => None,
        PairState::Drained => Some(topology.layout().end_of(&pair.name)?.start().plus(retention)),
        PairState::Expanding | PairState::Draining => {
            Some(topology.layout().change()?.1.from.start().plus(WINDOW))
        }
    }
}

impl Rings {
    /// Runs on every node, and acts on the one that decides. It promotes after a full window,
    /// finishes a promotion whose command died, collects what a node owes once it is enabled again,
    /// and takes a drained pair out of the rings when nothing of it is left to read.
    pub async fn tend(self, node: String) -> Infallible {
        let mut unchanged = (None, Instant::now());
        loop {
            sleep(LOOK_INTERVAL).await;
            let records = self.client.ask(&node, GetTopology).await;
            let Ok(topology) = records.and_then(|all| self.client.learn(all)) else { continue };
            if unchanged.0 != Some(topology.version()) {
                unchanged = (Some(topology.version()), Instant::now());
            }
            if topology.is_single() || arbiter(&topology).is_none_or(|one| one.name != node) {
                continue;
            }
            match self.do_chores(&node, &topology, unchanged.1.elapsed()).await {
                Ok(()) | Err(RingError::Raced) => {}
                Err(error) => {
                    tracing::warn!(%error, "a step of a ring change failed, and will be tried again");
                    sleep(FAILURE_PAUSE).await;
                }
            }
        }
    }

    async fn do_chores(
        &self,
        node: &str,
        topology: &Topology,
        unchanged_for: Duration,
    ) -> Result<(), RingError> {
        let retention = self.client.ask(node, GetRetention).await?;
        let is_due = |topology: &Topology, pair: &Pair, now| {
            due_at(topology, pair, retention).is_some_and(|due| due <= now)
        };
        // First, since such a pair may be switched off, and would then hold up all else.
        for pair in topology.pairs().iter().filter(|pair| pair.state == PairState::Drained) {
            if is_due(topology, pair, self.clock.now()) {
                let parent = self.agree_to_forget(&pair.name).await?;
                // By the slowest clock, so that one that has jumped abandons nothing.
                if is_due(&parent.topology, pair, parent.clocks[0].0) {
                    self.commit(&parent.propose(|layout| layout.forget(&pair.name))).await?;
                    tracing::info!(
                        "the history of pair {} has expired, and it has left",
                        pair.name
                    );
                    return Ok(());
                }
            }
        }
        let Some(pair) = changing(topology) else { return self.collect_owed(topology).await };
        let is_wanted = match topology.layout().stage {
            Some(Stage::Copying) if is_due(topology, pair, self.clock.now()) => {
                let parent = self.agree(|_| false, |_| Ok(())).await?;
                is_due(&parent.topology, pair, parent.clocks[0].0)
            }
            Some(Stage::Copying) => false,
            _ => unchanged_for >= ABANDONED_AFTER,
        };
        if is_wanted {
            let repaired = self.promote(&pair.name).await?;
            tracing::info!(repaired, "pair {} has finished {}", pair.name, pair.state);
        }
        Ok(())
    }

    /// Hands over what a node that was disabled during a promotion may hold alone.
    async fn collect_owed(&self, topology: &Topology) -> Result<(), RingError> {
        let mut owed = topology.layout().owed.iter();
        let Some(handover) = owed.find(|one| is_enabled(topology, &one.node)) else {
            return Ok(());
        };
        let parent = self.agree(|_| false, at_rest).await?;
        let mut repaired = self.hand_over(&parent.topology, handover).await?;
        // The node may have been replaced meanwhile. Until it has healed, only its twin has them.
        let is_twin = |one: &&Member| one.pair == handover.pair && one.name != handover.node;
        let twin = parent.topology.members().find(is_twin);
        let mut left = twin.map(|twin| Handover { node: twin.name.clone(), ..handover.clone() });
        if let Some(due) = left.take_if(|left| is_enabled(&parent.topology, &left.node)) {
            repaired += self.hand_over(&parent.topology, &due).await?;
        }
        self.require_unchanged(&parent).await?;
        let proposal = parent.propose(|layout| {
            layout.owed.retain(|one| one != handover);
            layout.owed.extend(left);
        });
        self.commit(&proposal).await?;
        tracing::info!(repaired, "{} has handed over what it held alone", handover.node);
        Ok(())
    }
}
