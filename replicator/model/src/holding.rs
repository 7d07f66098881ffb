//! What one pair serves. Its disks also hold copies that other pairs serve.

use crate::{Column, Minute, PairId, Ring, Server, TimeRange, Topology};

/// The servers and minutes that one pair owns within a range.
#[derive(Clone, Debug)]
pub struct Holding {
    pair: PairId,
    /// The rings of the range, each with its first minute. None if the pair has no rival.
    rings: Vec<(Minute, Ring)>,
}

impl Topology {
    /// What `pair` serves within `range`.
    pub fn holding(&self, pair: PairId, range: TimeRange) -> Holding {
        let rivalled = self.rings_in(range).iter().filter(|_| self.pairs().len() > 1);
        Holding { pair, rings: rivalled.cloned().collect() }
    }
}

impl Holding {
    /// Whether the pair owns `server` in any minute of the range.
    pub fn serves(&self, server: &Server) -> bool {
        self.rings.is_empty() || self.rings.iter().any(|(_, ring)| ring.owner(server) == self.pair)
    }

    /// Takes the minutes that other pairs own out of `column`. It lies within the range, and is of
    /// a `server` that the pair [serves](Self::serves).
    pub fn trim(&self, server: &Server, column: &mut Column) {
        let owns = |(_, ring): &(Minute, Ring)| ring.owner(server) == self.pair;
        if self.rings.len() < 2 || self.rings.iter().all(owns) {
            return;
        }
        let owned: Vec<_> = self.rings.iter().map(owns).collect();
        let ring_of = |minute| self.rings[1..].partition_point(|(from, _)| *from <= minute);
        *column = column.iter().filter(|sample| owned[ring_of(sample.minute())]).collect();
    }
}
