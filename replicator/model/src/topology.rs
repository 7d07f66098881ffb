//! The topology: the pairs, their nodes, and the rings that assign servers to them.
//!
//! It is derived from three kinds of record, each holding JSON: `pair/NAME` ([`PairState`]),
//! `node/NAME` ([`Member`]) and `ring/NUMBER` ([`RingPlan`]).

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    INSTANCE_LABEL, Minute, Record, Records, Ring, Selection, Server, Timestamp, WEIGHT_MAX,
};

const PAIR_PREFIX: &str = "pair/";
const NODE_PREFIX: &str = "node/";
const RING_PREFIX: &str = "ring/";

/// Who holds which servers, and when.
#[derive(Clone, Debug)]
pub struct Topology {
    version: TopologyVersion,
    pairs: Vec<Pair>,
    /// The rings in force, each from its minute to the next one's. The first is from minute 0.
    rings: Vec<(Minute, Ring)>,
    /// The newest ring, while a pair is expanding or draining: written to, but not yet read from.
    pending: Option<(Minute, Ring)>,
}

/// Grows with every change to a topology, so whoever holds a smaller one has missed something.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TopologyVersion(pub u64);

/// A position in [`Topology::pairs`]. It means nothing in another topology.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PairId(pub usize);

/// Two equal nodes that hold the same servers, or a single node that has no twin yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pair {
    /// What the operator calls it.
    pub name: String,
    /// Where it is in its life.
    pub state: PairState,
    /// One or two, by name.
    pub nodes: Vec<Member>,
}

/// Where a pair is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PairState {
    /// The newest ring brings it in, and is not yet read from.
    Expanding,
    /// It serves its share.
    Working,
    /// The newest ring leaves it out, and is not yet read from.
    Draining,
    /// It serves only the minutes of earlier rings.
    Drained,
    /// Its minutes are abandoned, and it is no longer asked anything.
    Forgotten,
}

/// One node of a pair.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// Its pair's name with `-a` or `-b`.
    pub name: String,
    /// Its pair's name.
    pub pair: String,
    /// Where it answers QUIC, as `HOST:PORT`.
    pub address: String,
    /// Whether it takes part in reads and writes.
    pub enabled: bool,
}

/// A ring as it is recorded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RingPlan {
    /// The first minute that it applies to.
    pub from: Minute,
    /// The weight of each of its pairs, by name.
    pub weights: BTreeMap<String, u32>,
}

impl Topology {
    /// The topology that `records` describe.
    pub fn from_records(records: &Records) -> Result<Self, TopologyError> {
        let members = parse::<Member>(records, NODE_PREFIX)?;
        let mut pairs = Vec::new();
        for (name, state) in parse::<PairState>(records, PAIR_PREFIX)? {
            let nodes = members.iter().map(|(_, member)| member).filter(|node| node.pair == name);
            let nodes: Vec<_> = nodes.cloned().collect();
            if !(1..=2).contains(&nodes.len()) {
                return Err(TopologyError(format!("pair {name} has {} nodes", nodes.len())));
            }
            pairs.push(Pair { name: name.to_owned(), state, nodes });
        }
        let mut rings = Vec::new();
        for (_, plan) in parse::<RingPlan>(records, RING_PREFIX)? {
            rings.push((plan.from, plan.ring(&pairs)?));
        }
        let changing = pairs
            .iter()
            .any(|pair| matches!(pair.state, PairState::Expanding | PairState::Draining));
        let ordered = rings.is_sorted_by_key(|(from, _)| *from);
        let pending = rings.pop_if(|_| changing);
        if !ordered || rings.first().is_none_or(|(from, _)| *from != Minute(0)) {
            return Err(TopologyError("its rings do not cover all of time in order".into()));
        }
        let stamps = Self::records_in(records).map(|record| record.stamp.0.max(1) as u64);
        let version = TopologyVersion(stamps.fold(0, u64::saturating_add));
        Ok(Self { version, pairs, rings, pending })
    }

    /// The records of a new cluster: working pairs, given as names and addresses, on one ring.
    pub fn found(pairs: &[(String, Vec<String>)], now: Timestamp) -> Vec<Record> {
        let (mut records, none) = (Vec::new(), Records::default());
        for (pair, addresses) in pairs {
            records.push(PairState::Working.draft(pair, &none, now));
            for (side, address) in ["a", "b"].into_iter().zip(addresses) {
                let (name, address) = (format!("{pair}-{side}"), address.clone());
                let member = Member { name, pair: pair.clone(), address, enabled: true };
                records.push(member.draft(&none, now));
            }
        }
        let weights = pairs.iter().map(|(pair, _)| (pair.clone(), 1)).collect();
        records.push(RingPlan { from: Minute(0), weights }.draft(0, &none, now));
        records
    }

    /// Those of `records` that describe the topology. Any credential may see them.
    pub fn records_in(records: &Records) -> impl Iterator<Item = &Record> {
        [NODE_PREFIX, PAIR_PREFIX, RING_PREFIX].into_iter().flat_map(|prefix| records.under(prefix))
    }

    /// The sum of its records' stamps.
    pub fn version(&self) -> TopologyVersion {
        self.version
    }

    /// Every pair, by name.
    pub fn pairs(&self) -> &[Pair] {
        &self.pairs
    }

    /// The pair at `id`.
    pub fn pair(&self, id: PairId) -> &Pair {
        &self.pairs[id.0]
    }

    /// The nodes of every pair that is not forgotten.
    pub fn members(&self) -> impl Iterator<Item = &Member> {
        let present = self.pairs.iter().filter(|pair| pair.state != PairState::Forgotten);
        present.flat_map(|pair| &pair.nodes)
    }

    /// The node called `name`.
    pub fn member(&self, name: &str) -> Option<&Member> {
        self.members().find(|member| member.name == name)
    }

    /// Whether there is one node and no more.
    pub fn is_single(&self) -> bool {
        self.members().nth(1).is_none()
    }

    /// The ring that `minute` is read by.
    pub fn ring(&self, minute: Minute) -> &Ring {
        &self.rings[self.rings.partition_point(|(from, _)| *from <= minute) - 1].1
    }

    /// The pair that must hold the samples of `server` in `minute`, and that serves them.
    pub fn owner(&self, server: &Server, minute: Minute) -> PairId {
        self.ring(minute).owner(server)
    }

    /// The pair that will take over from [`Self::owner`], and meanwhile gets a copy of each write.
    pub fn heir(&self, server: &Server, minute: Minute) -> Option<PairId> {
        let (_, ring) = self.pending.as_ref().filter(|(from, _)| *from <= minute)?;
        Some(ring.owner(server)).filter(|&heir| heir != self.owner(server, minute))
    }

    /// The minutes from which on a server's owner or heir may differ, ascending from minute 0.
    pub fn boundaries(&self) -> impl Iterator<Item = Minute> {
        self.rings.iter().chain(&self.pending).map(|(from, _)| *from)
    }

    /// The pairs that a read of `selection` needs.
    pub fn pairs_for(&self, selection: &Selection) -> BTreeSet<PairId> {
        let (first, last) = (selection.range.from.minute(), selection.range.to.minute());
        let later = self.rings.iter().filter(|(from, _)| first < *from && *from <= last);
        let servers = named_servers(selection);
        let mut needed = BTreeSet::new();
        for ring in later.map(|(_, ring)| ring).chain([self.ring(first)]) {
            let all = (0..self.pairs.len()).map(PairId);
            match &servers {
                Some(servers) => needed.extend(servers.iter().map(|server| ring.owner(server))),
                None => needed.extend(all.filter(|&pair| ring.share(pair) > 0.0)),
            }
        }
        needed.retain(|&pair| self.pair(pair).state != PairState::Forgotten);
        needed
    }
}

/// The only servers that `selection` can match, if it lists them.
fn named_servers(selection: &Selection) -> Option<Vec<Server>> {
    let mut servers = Vec::new();
    for selector in &selection.selectors {
        for name in selector.values_of(INSTANCE_LABEL)? {
            servers.push(Server::new(name).ok()?);
        }
    }
    Some(servers)
}

fn parse<'a, T: DeserializeOwned>(
    records: &'a Records,
    prefix: &'a str,
) -> Result<Vec<(&'a str, T)>, TopologyError> {
    let present = records.under(prefix).filter_map(|one| Some((&one.key, one.value.as_ref()?)));
    let read = |(key, value): (&'a String, &String)| match serde_json::from_str(value) {
        Ok(parsed) => Ok((&key[prefix.len()..], parsed)),
        Err(error) => Err(TopologyError(format!("the record {key}: {error}"))),
    };
    present.map(read).collect()
}

impl PairState {
    /// The record that puts `pair` into this state.
    pub fn draft(self, pair: &str, records: &Records, now: Timestamp) -> Record {
        records.draft_json(&format!("{PAIR_PREFIX}{pair}"), &self, now)
    }
}

impl Member {
    /// The record that describes this node.
    pub fn draft(&self, records: &Records, now: Timestamp) -> Record {
        records.draft_json(&format!("{NODE_PREFIX}{}", self.name), self, now)
    }
}

impl RingPlan {
    /// The record that makes this the ring `number`, counted from 0.
    pub fn draft(&self, number: u32, records: &Records, now: Timestamp) -> Record {
        records.draft_json(&format!("{RING_PREFIX}{number:06}"), self, now)
    }

    fn ring(&self, pairs: &[Pair]) -> Result<Ring, TopologyError> {
        let mut weighted = Vec::new();
        for (name, &weight) in &self.weights {
            let at = pairs.iter().position(|pair| pair.name == *name);
            let at = at.ok_or_else(|| TopologyError(format!("a ring has no pair {name}")))?;
            if weight > WEIGHT_MAX {
                let cause = format!("pair {name} weighs {weight}; the limit is {WEIGHT_MAX}");
                return Err(TopologyError(cause));
            }
            weighted.push((PairId(at), name.as_str(), weight));
        }
        Ring::new(weighted).ok_or_else(|| TopologyError("a ring is empty".into()))
    }
}

/// Records that describe no topology.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the topology is not valid: {0}")]
pub struct TopologyError(String);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Matcher, Selector, TimeRange};

    const NOW: Timestamp = Timestamp(1000);
    const OLD: PairId = PairId(1);
    const NEW: PairId = PairId(0);

    /// The pair `old`, joined from minute 100 by the pair `new`.
    fn grown(state: PairState) -> Topology {
        let pair = |name: &str| (name.to_owned(), vec![format!("{name}:1"), format!("{name}:2")]);
        let mut records: Records =
            Topology::found(&[pair("old"), pair("new")], NOW).into_iter().collect();
        for (number, from, names) in [(0, 0, &["old"][..]), (1, 100, &["old", "new"])] {
            let weights = names.iter().map(|&name| (name.to_owned(), 1)).collect();
            records.apply(RingPlan { from: Minute(from), weights }.draft(number, &records, NOW));
        }
        records.apply(PairState::Expanding.draft("new", &records, NOW));
        if state != PairState::Expanding {
            records.apply(state.draft("new", &records, NOW));
        }
        Topology::from_records(&records).unwrap()
    }

    fn moving_server() -> Server {
        let working = grown(PairState::Working);
        let mut servers = (0..).map(|at| Server::new(&format!("s{at}")).unwrap());
        servers.find(|server| working.owner(server, Minute(100)) == NEW).unwrap()
    }

    #[test]
    fn a_new_pair_is_heir_until_it_works_and_never_owns_earlier_minutes() {
        let (expanding, working) = (grown(PairState::Expanding), grown(PairState::Working));
        let server = moving_server();
        let place = |topology: &Topology, minute| {
            (topology.owner(&server, Minute(minute)), topology.heir(&server, Minute(minute)))
        };
        assert_eq!(
            [place(&expanding, 99), place(&expanding, 100)],
            [(OLD, None), (OLD, Some(NEW))]
        );
        assert_eq!([place(&working, 99), place(&working, 100)], [(OLD, None), (NEW, None)]);
        assert!(expanding.version() < working.version());
    }

    #[test]
    fn a_read_needs_only_the_pairs_that_own_its_servers_and_minutes() {
        let needed = |state, selector: &Selector, first, end| {
            let range = TimeRange::minutes(Minute(first), Minute(end));
            Vec::from_iter(grown(state).pairs_for(&Selection::new(selector.clone(), range)))
        };
        let all = Selector::default();
        let one = Selector(vec![Matcher::equal(INSTANCE_LABEL, moving_server().instance())]);
        assert_eq!(needed(PairState::Expanding, &all, 0, 200), [OLD]);
        assert_eq!(needed(PairState::Working, &all, 0, 100), [OLD]);
        assert_eq!(needed(PairState::Working, &all, 100, 200), [NEW, OLD]);
        assert_eq!(needed(PairState::Working, &one, 100, 200), [NEW]);
        assert_eq!(needed(PairState::Working, &one, 99, 200), [NEW, OLD]);
    }

    #[test]
    fn records_without_a_ring_are_refused() {
        assert!(Topology::from_records(&Records::default()).is_err());
    }
}
