//! The layout: every ring, and how far the newest has come. It is one record, so that it changes
//! in one step. What a change does to it is decided here, without I/O.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{Minute, PairState, Record, Records, TimeRange, Timestamp, Topology};

pub(crate) const LAYOUT_KEY: &str = "rings";

/// The content of the record `rings`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    /// In the order of their first minutes, from minute 0.
    pub rings: Vec<RingPlan>,
    /// How far the last ring has come, until it is promoted.
    pub stage: Option<Stage>,
    /// What nodes that were disabled during a promotion have still to hand over.
    pub owed: Vec<Handover>,
}

/// A ring as it is recorded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RingPlan {
    /// The first minute that it applies to.
    pub from: Minute,
    /// The weight of each of its pairs, by name.
    pub weights: BTreeMap<String, u32>,
}

/// How the servers that a new ring moves are written and read.
///
/// A stage begins only once every enabled node knows the one before, and a reader at any stage
/// sees what a writer at a neighbouring stage was promised.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    /// Read from the old pair. The new pair gets a copy of each write, and may miss some.
    Copying,
    /// Read from the old pair. A write needs both, so what one more repair brings over is all.
    Closing,
    /// Read from the new pair. A write still needs both, for readers that have not yet heard.
    Switched,
}

/// Samples that a node may hold alone, and that a newer ring gives to other pairs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Handover {
    /// The node.
    pub node: String,
    /// Its pair.
    pub pair: String,
    /// The ring by which it was sent them.
    pub weights: BTreeMap<String, u32>,
    /// Their instants.
    pub range: TimeRange,
}

impl Layout {
    /// The record of this layout, as the successor of the topology in `records`.
    ///
    /// No clock has a part in its stamp. A change that reached only a node which was then cut off
    /// and disabled therefore loses against any change made after that.
    pub fn draft(&self, records: &Records) -> Record {
        let parent: Records = Topology::records_in(records).cloned().collect();
        parent.draft_json(LAYOUT_KEY, self, Timestamp(1))
    }

    /// The names of all pairs that any ring has.
    pub fn pairs(&self) -> BTreeSet<&str> {
        self.rings.iter().flat_map(|ring| ring.weights.keys()).map(String::as_str).collect()
    }

    /// The old ring and the new, while a change is under way.
    pub fn change(&self) -> Option<(&RingPlan, &RingPlan)> {
        let [old, new] = self.stage.and(self.rings.last_chunk())?;
        Some((old, new))
    }

    /// Where `pair`, which is in some ring, is in its life.
    pub fn state(&self, pair: &str) -> PairState {
        let is_in = |ring: &RingPlan| ring.weights.contains_key(pair);
        let stays = self.rings.last().is_some_and(is_in);
        match (self.change().map_or(stays, |(old, _)| is_in(old)), stays) {
            (false, true) => PairState::Expanding,
            (true, true) => PairState::Working,
            (true, false) => PairState::Draining,
            (false, false) => PairState::Drained,
        }
    }

    /// Each ring with the instants that it applies to, or will.
    pub fn spans(&self) -> impl Iterator<Item = (&RingPlan, TimeRange)> {
        let ends = self.rings.iter().skip(1).map(|next| next.from).chain([Minute(u32::MAX)]);
        self.rings.iter().zip(ends).map(|(ring, end)| (ring, TimeRange::minutes(ring.from, end)))
    }

    /// The first minute from which no ring has `pair` any more, if there is one.
    pub fn end_of(&self, pair: &str) -> Option<Minute> {
        let last = self.rings.iter().rposition(|ring| ring.weights.contains_key(pair))?;
        Some(self.rings.get(last + 1)?.from)
    }

    /// Starts a change: from `earliest` on, or after the last ring's first minute if that is later,
    /// `pair` has `weight`, or no place.
    pub fn begin(&mut self, pair: &str, weight: Option<u32>, earliest: Minute) {
        let Some(mut ring) = self.rings.last().cloned() else { return };
        ring.from = earliest.max(Minute(ring.from.0.saturating_add(1)));
        ring.weights.remove(pair);
        ring.weights.extend(weight.map(|weight| (pair.to_owned(), weight)));
        self.rings.push(ring);
        self.stage = Some(Stage::Copying);
    }

    /// Takes back the change that is under way.
    pub fn cancel(&mut self) {
        if self.stage.take().is_some() {
            self.rings.pop();
        }
    }

    /// Takes the drained `pair` out of every ring. Its minutes fall to the other pairs, without
    /// its samples, so that late ones and imports have somewhere to go.
    pub fn forget(&mut self, pair: &str) {
        for ring in &mut self.rings {
            ring.weights.remove(pair);
        }
        self.rings.dedup_by(|later, earlier| {
            if earlier.weights.is_empty() {
                earlier.weights.clone_from(&later.weights);
            }
            earlier.weights == later.weights
        });
        self.owed.retain(|handover| handover.pair != pair);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Rings of pairs with one-letter names.
    fn layout(rings: &[(u32, &str)], stage: Option<Stage>) -> Layout {
        let ring = |&(from, pairs): &(u32, &str)| RingPlan {
            from: Minute(from),
            weights: pairs.chars().map(|pair| (pair.to_string(), 1)).collect(),
        };
        Layout { rings: rings.iter().map(ring).collect(), stage, owed: Vec::new() }
    }

    #[test]
    fn states_follow_from_the_rings() {
        use PairState::*;
        let states = |layout: Layout| ["a", "b", "c"].map(|pair| layout.state(pair));
        let rings = [(0, "ab"), (5, "b"), (9, "bc")];
        assert_eq!(states(layout(&rings, Some(Stage::Switched))), [Drained, Working, Expanding]);
        assert_eq!(states(layout(&rings, None)), [Drained, Working, Working]);
        let draining = layout(&[(0, "abc"), (5, "bc")], Some(Stage::Copying));
        assert_eq!([draining.end_of("a"), draining.end_of("b")], [Some(Minute(5)), None]);
        assert_eq!(states(draining), [Draining, Working, Working]);
    }

    #[test]
    fn a_ring_starts_after_the_last_and_a_cancel_leaves_no_trace() {
        let before = layout(&[(0, "a"), (50, "ab")], None);
        let mut changed = before.clone();
        changed.begin("c", Some(1), Minute(20));
        assert_eq!(changed, layout(&[(0, "a"), (50, "ab"), (51, "abc")], Some(Stage::Copying)));
        changed.cancel();
        assert_eq!(changed, before);
    }

    #[test]
    fn the_minutes_of_a_forgotten_pair_fall_to_the_others() {
        let mut grown = layout(&[(0, "a"), (5, "ab"), (7, "abc"), (9, "bc")], None);
        grown.forget("a");
        assert_eq!(grown, layout(&[(0, "b"), (7, "bc")], None));
    }
}
