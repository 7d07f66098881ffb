//! Promotion: through the stages of a change, with a repair from the old pairs to the new.

use std::time::Duration;

use twinmon_checker::{Checker, Job, Mode, Servers};
use twinmon_client::call::GetTopology;
use twinmon_model::{Handover, Pair, PairState, Stage, TimeRange, Topology};

use crate::{
    RingError, Rings,
    agree::Parent,
    changes::{at_rest, changing, find},
};

/// A promotion has three steps. Other changes to the topology may each make it repeat one.
const STEPS_MAX: usize = 16;
/// No sample that a disabled node holds alone is this far ahead of every clock.
const OWED_AHEAD: Duration = Duration::from_secs(24 * 3600);

impl Rings {
    /// Finishes the expansion or the drain of `pair`, from whatever stage it is at, and returns how
    /// many samples its repairs had to send, counting each twin's copy.
    pub async fn promote(&self, pair: &str) -> Result<u64, RingError> {
        // What the pair will be. Whoever else makes it so has done the job too.
        let goal = match find(&*self.latest().await?, pair)?.state {
            PairState::Expanding | PairState::Working => PairState::Working,
            PairState::Draining | PairState::Drained => PairState::Drained,
        };
        let (mut repaired, mut has_begun) = (0, false);
        for _ in 0..STEPS_MAX {
            let topology = self.latest().await?;
            if changing(&topology).is_none_or(|other| other.name != pair) {
                return match find(&topology, pair)?.state == goal {
                    true if has_begun => Ok(repaired),
                    true => at_rest(&topology).map(|()| 0),
                    false => Err(RingError::Raced),
                };
            }
            has_begun = true;
            match self.advance(pair, &mut repaired).await {
                Ok(()) | Err(RingError::Raced) => {}
                Err(error) => {
                    // If this fails too, the nodes try again by themselves.
                    let _ = self.reopen().await;
                    return Err(error);
                }
            }
        }
        Err(RingError::Raced)
    }

    /// Takes the change of `pair` one stage further.
    async fn advance(&self, pair: &str, repaired: &mut u64) -> Result<(), RingError> {
        let check = |topology: &Topology| match changing(topology) {
            Some(other) if other.name == pair => Ok(()),
            _ => Err(RingError::Raced),
        };
        let parent = self.agree(|_| false, check).await?;
        let stage = match parent.topology.layout().stage {
            Some(Stage::Copying) => Some(Stage::Closing),
            Some(Stage::Closing) => Some(Stage::Switched),
            Some(Stage::Switched) | None => None,
        };
        // The first repair does the bulk while writes do not yet depend on the new pairs. The
        // second begins after every old node has stopped acknowledging writes alone, so it is final.
        let mut owed = Vec::new();
        for mut handover in handovers(&parent).into_iter().filter(|_| stage.is_some()) {
            if is_enabled(&parent.topology, &handover.node) {
                *repaired += self.hand_over(&parent.topology, &handover).await?;
            } else if stage == Some(Stage::Switched) {
                let (fastest, _) = parent.clocks[parent.clocks.len() - 1];
                handover.range.to = fastest.max(handover.range.from).plus(OWED_AHEAD);
                owed.push(handover);
            }
        }
        if stage == Some(Stage::Switched) {
            self.require_unchanged(&parent).await?;
        }
        let proposal = parent.propose(|layout| {
            layout.stage = stage;
            layout.owed.extend(owed);
        });
        self.commit(&proposal).await
    }

    /// Requires that no node has met a newer topology since `parent`. A node that was replaced
    /// between its twin's hand-over and its own has handed over from an empty disk, and the node
    /// that decides may not have heard of that.
    pub(crate) async fn require_unchanged(&self, parent: &Parent) -> Result<(), RingError> {
        let check = |topology: &Topology| match topology.version() == parent.topology.version() {
            true => Ok(()),
            false => Err(RingError::Raced),
        };
        self.agree(|_| false, check).await.map(drop)
    }

    /// Goes back from closing to copying, so that writes no longer depend on the new pairs.
    async fn reopen(&self) -> Result<(), RingError> {
        // Unlike other steps it waits for no node: reads stay as they are, and closing asks again.
        let records = self.client.ask_any(GetTopology).await?.into_iter().collect();
        let topology = Topology::from_records(&records)?;
        if topology.layout().stage != Some(Stage::Closing) {
            return Ok(());
        }
        let parent = Parent { records, topology, clocks: Vec::new() };
        self.commit(&parent.propose(|layout| layout.stage = Some(Stage::Copying))).await
    }

    /// Gives each enabled node the samples of `handover` that its pair owns, or is about to.
    pub(crate) async fn hand_over(
        &self,
        topology: &Topology,
        handover: &Handover,
    ) -> Result<u64, RingError> {
        let Handover { node, pair, weights, range } = handover;
        let checker = Checker::new(self.client.clone(), self.clock.clone());
        let mut repaired = 0;
        for (ring, span) in topology.layout().spans() {
            let Some(range) = span.intersect(*range) else { continue };
            // Servers move only to a pair that has joined, or from one that has left.
            let may_gain = |heir: &&Pair| {
                ring.weights.contains_key(&heir.name)
                    && !(weights.contains_key(&heir.name) && ring.weights.contains_key(pair))
            };
            let heirs = topology.pairs().iter().filter(may_gain).flat_map(|heir| &heir.nodes);
            for heir in heirs.filter(|heir| heir.enabled).collect::<Vec<_>>() {
                let servers = Servers::default()
                    .placed(weights.clone(), pair)
                    .placed(ring.weights.clone(), &heir.pair);
                let nodes = [node.clone(), heir.name.clone()];
                let failed =
                    |cause| RingError::Repair { from: node.clone(), to: heir.name.clone(), cause };
                let found = checker.run(Job { nodes, range, servers, mode: Mode::Fill }).await;
                let found = found.map_err(|error| failed(error.to_string()))?;
                if !found.is_complete() {
                    let causes: Vec<_> =
                        found.obstacle().into_iter().chain(found.unreadable.concat()).collect();
                    return Err(failed(causes.join("; ")));
                }
                repaired += found.repaired[1];
            }
        }
        Ok(repaired)
    }
}

pub(crate) fn is_enabled(topology: &Topology, node: &str) -> bool {
    topology.member(node).is_some_and(|member| member.enabled)
}

/// What each node that loses servers to the new ring must hand over. It has no end, since samples
/// dated ahead may have been there before the ring was.
fn handovers(Parent { topology, .. }: &Parent) -> Vec<Handover> {
    let Some((old, new)) = topology.layout().change() else { return Vec::new() };
    let leaving = changing(topology).filter(|pair| pair.state == PairState::Draining);
    let loses = |pair: &str| leaving.map_or(old.weights.contains_key(pair), |one| one.name == pair);
    let handovers = topology.members().filter(|node| loses(&node.pair)).map(|node| Handover {
        node: node.name.clone(),
        pair: node.pair.clone(),
        weights: old.weights.clone(),
        range: TimeRange::new(new.from.start(), TimeRange::ALL.to),
    });
    handovers.collect()
}
