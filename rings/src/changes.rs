//! Adding, draining, cancelling and forgetting, and the reasons to refuse each.

use std::time::Duration;

use futures::future::join_all;
use twinmon_client::call::PutRecords;
use twinmon_model::{
    Member, Minute, Pair, PairState, Record, Stage, Topology, WEIGHT_MAX, format_duration,
};
use twinmon_wire::{Credentials, is_loopback};

use crate::{Proposal, RingError, Rings, agree::Parent, refuse};

/// The most pairs of one cluster, drained ones included.
const PAIRS_MAX: usize = 256;
/// A ring begins this many minutes after the minute of the fastest clock, so that clients have
/// heard of it by then. Nothing but the size of the repair depends on that.
const LEAD_MINUTES: u32 = 2;
/// Nodes whose clocks are further apart refuse samples that the others take.
const SKEW_MAX: Duration = Duration::from_secs(3600);
/// How long a new node's address is watched for an answer.
const PROBE_PATIENCE: Duration = Duration::from_millis(500);

impl Rings {
    /// Plans a ring with the new `pair`, whose twins will answer at `addresses`. It begins just
    /// ahead of every clock, or at `from` if that is later.
    pub async fn plan_add(
        &self,
        pair: &str,
        addresses: &[String],
        weight: u32,
        from: Option<Minute>,
    ) -> Result<Proposal, RingError> {
        if !(1..=WEIGHT_MAX).contains(&weight) {
            return refuse(format!("a weight is from 1 to {WEIGHT_MAX}, not {weight}"));
        }
        let parent = self.agree(|_| false, |topology| may_add(topology, pair, addresses)).await?;
        let probes = addresses.iter().map(|at| self.client.finds_node_at(at, PROBE_PATIENCE));
        if let Some(taken) = join_all(probes).await.iter().position(|&found| found) {
            let address = &addresses[taken];
            return refuse(format!("the address {address} is in use: a node answers there"));
        }
        let from = first_minute(&parent, from)?;
        let draft = |member: &Member| member.draft(&parent.records, self.clock.now());
        let members: Vec<_> = Member::twins(pair, addresses).iter().map(draft).collect();
        let mut proposal = parent.propose(|layout| layout.begin(pair, Some(weight), from));
        proposal.records.extend(members);
        Ok(proposal)
    }

    /// Plans a ring without `pair`, which begins as in [`Self::plan_add`].
    pub async fn plan_drain(
        &self,
        pair: &str,
        from: Option<Minute>,
    ) -> Result<Proposal, RingError> {
        let parent = self.agree(|_| false, |topology| may_drain(topology, pair)).await?;
        let from = first_minute(&parent, from)?;
        Ok(parent.propose(|layout| layout.begin(pair, None, from)))
    }

    /// Takes back the expansion or the drain of `pair`, and says which it was. An expanding pair
    /// need not be running; it leaves the cluster, and its credentials are revoked.
    pub async fn cancel(&self, pair: &str) -> Result<PairState, RingError> {
        let is_new = |other: &Pair| other.state == PairState::Expanding;
        let parent = self.agree(is_new, |topology| may_cancel(topology, pair)).await?;
        let state = find(&parent.topology, pair)?.state;
        let mut proposal = parent.propose(|layout| layout.cancel());
        if state == PairState::Expanding {
            proposal.records.extend(self.revocations(pair).await?);
        }
        self.commit(&proposal).await?;
        Ok(state)
    }

    /// Abandons the history on the drained `pair`, which need not be running, and revokes its
    /// credentials. Of a pair that has already left the rings it does only the latter.
    pub async fn forget(&self, pair: &str) -> Result<(), RingError> {
        let revocations = self.revocations(pair).await?;
        if self.latest().await?.pair_id(pair).is_none() && !revocations.is_empty() {
            return Ok(self.client.ask_any(PutRecords(revocations)).await?);
        }
        let mut proposal = self.agree_to_forget(pair).await?.propose(|layout| layout.forget(pair));
        proposal.records.extend(revocations);
        self.commit(&proposal).await
    }

    pub(crate) async fn agree_to_forget(&self, pair: &str) -> Result<Parent, RingError> {
        let check = |topology: &Topology| match find(topology, pair)?.state {
            PairState::Drained => Ok(()),
            state => refuse(format!("pair {pair} is {state}; only a drained pair is forgotten")),
        };
        self.agree(|other| other.state == PairState::Drained, check).await
    }

    /// The records that revoke the credentials of the nodes that `pair` has or had.
    async fn revocations(&self, pair: &str) -> Result<Vec<Record>, RingError> {
        let records = self.client.records().await?;
        let revoke = |name: &str| Credentials::draft_revocation(name, &records, self.clock.now());
        let nodes = Member::recorded(&records).into_iter().filter(|node| node.pair == pair);
        Ok(nodes.map(|node| revoke(&node.name)).collect())
    }
}

pub(crate) fn find<'a>(topology: &'a Topology, pair: &str) -> Result<&'a Pair, RingError> {
    let Some(id) = topology.pair_id(pair) else {
        let names = Vec::from_iter(topology.layout().pairs()).join(", ");
        return refuse(format!("the cluster has no pair {pair:?}; it has {names}"));
    };
    Ok(topology.pair(id))
}

/// The pair that is expanding or draining.
pub(crate) fn changing(topology: &Topology) -> Option<&Pair> {
    let mut pairs = topology.pairs().iter();
    pairs.find(|pair| matches!(pair.state, PairState::Expanding | PairState::Draining))
}

pub(crate) fn at_rest(topology: &Topology) -> Result<(), RingError> {
    let Some(Pair { name, state, .. }) = changing(topology) else { return Ok(()) };
    refuse(format!(
        "pair {name} is still {state}, and rings change one at a time; first `twinmon cluster \
         promote {name}` or `twinmon cluster cancel {name}`"
    ))
}

fn may_add(topology: &Topology, pair: &str, addresses: &[String]) -> Result<(), RingError> {
    at_rest(topology)?;
    if let Ok(Pair { state, .. }) = find(topology, pair) {
        return refuse(format!("the cluster already has a pair {pair}, which is {state}"));
    }
    if topology.pairs().len() >= PAIRS_MAX {
        return refuse(format!("the cluster has {PAIRS_MAX} pairs, which is the limit"));
    }
    if !matches!(addresses, [first, second] if first != second) {
        return refuse("a pair needs two different addresses".into());
    }
    for Member { name, address, .. } in topology.members() {
        if addresses.iter().any(|new| new.eq_ignore_ascii_case(address)) {
            return refuse(format!("the address {address} is in use by the node {name}"));
        }
        if let Some(new) = addresses.iter().find(|new| is_loopback(new) != is_loopback(address)) {
            return refuse(format!(
                "{name} at {address} and a node at {new} could not reach each other, since only \
                 one is on loopback; a single node moves with `twinmon serve --quic ADDR`"
            ));
        }
    }
    Ok(())
}

fn may_drain(topology: &Topology, pair: &str) -> Result<(), RingError> {
    let state = find(topology, pair)?.state;
    at_rest(topology)?;
    if state != PairState::Working {
        return refuse(format!("pair {pair} is already {state}"));
    }
    if topology.pairs().iter().filter(|other| other.state == PairState::Working).count() == 1 {
        return refuse(format!("pair {pair} is the last working pair, so it cannot be drained"));
    }
    Ok(())
}

fn may_cancel(topology: &Topology, pair: &str) -> Result<(), RingError> {
    match (find(topology, pair)?.state, topology.layout().stage) {
        (state @ (PairState::Working | PairState::Drained), _) => {
            refuse(format!("pair {pair} is {state}, so there is nothing to cancel"))
        }
        (_, Some(Stage::Switched)) => refuse(format!(
            "the new ring is already read from; finish with `twinmon cluster promote {pair}`"
        )),
        _ => Ok(()),
    }
}

/// The earliest minute at which a ring after `parent` may begin, and no earlier than `wanted`.
fn first_minute(parent: &Parent, wanted: Option<Minute>) -> Result<Minute, RingError> {
    let ((slow, slowest), (fast, fastest)) =
        (&parent.clocks[0], &parent.clocks[parent.clocks.len() - 1]);
    if slow.plus(SKEW_MAX) < *fast {
        return refuse(format!(
            "the clock of {fastest} shows {fast} and that of {slowest} {slow}; they may be at \
             most {} apart",
            format_duration(SKEW_MAX)
        ));
    }
    Ok(Minute(fast.minute().0.saturating_add(LEAD_MINUTES)).max(wanted.unwrap_or(Minute(0))))
}
