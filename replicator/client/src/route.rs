//! Which pairs get which samples of a batch.

use std::sync::Arc;

use twinmon_model::{Batch, Minute, PairId, Topology};

/// The part of `batch` that each pair owns, as a write cuts it.
pub fn route(topology: &Topology, batch: &Arc<Batch>) -> Vec<(PairId, Arc<Batch>)> {
    Routes::new(topology, batch).split(|place| Some(place.owner))
}

/// Where the servers of one batch belong.
pub(crate) struct Routes<'a> {
    batch: &'a Arc<Batch>,
    /// For each stretch of the batch's minutes, from its first on: the place of each server.
    stretches: Vec<(Minute, Vec<Place>)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    pub(crate) owner: PairId,
    pub(crate) heir: Option<PairId>,
}

impl<'a> Routes<'a> {
    pub(crate) fn new(topology: &Topology, batch: &'a Arc<Batch>) -> Self {
        let mut starts = vec![Minute(0)];
        if topology.boundaries().nth(1).is_some()
            && let Some((earliest, latest)) = batch.time_span()
        {
            starts = vec![earliest.minute()];
            let inside = |&from: &Minute| earliest.minute() < from && from <= latest.minute();
            starts.extend(topology.boundaries().filter(inside));
        }
        let stretch = |minute| {
            if topology.pairs().len() == 1 {
                return (
                    minute,
                    vec![Place { owner: PairId(0), heir: None }; batch.servers().len()],
                );
            }
            let place = |server| Place {
                owner: topology.owner(server, minute),
                heir: topology.heir(server, minute),
            };
            (minute, batch.servers().iter().map(place).collect())
        };
        Self { batch, stretches: starts.into_iter().map(stretch).collect() }
    }

    /// For each target that `target_of` names for some samples, those samples.
    pub(crate) fn split<T: Copy + Ord>(
        &self,
        target_of: impl Fn(Place) -> Option<T>,
    ) -> Vec<(T, Arc<Batch>)> {
        let mut targets = Vec::new();
        for target in self.places().filter_map(&target_of) {
            if let Err(at) = targets.binary_search(&target) {
                targets.insert(at, target);
            }
        }
        let part = |target| (target, self.part(|place| target_of(place) == Some(target)));
        targets.into_iter().map(part).filter(|(_, part)| !part.is_empty()).collect()
    }

    /// The samples whose place is `wanted`.
    pub(crate) fn part(&self, wanted: impl Fn(Place) -> bool) -> Arc<Batch> {
        if self.places().all(&wanted) {
            return self.batch.clone();
        }
        Arc::new(self.batch.filter(|server, minute| {
            let stretch = self.stretches.partition_point(|(from, _)| *from <= minute) - 1;
            wanted(self.stretches[stretch].1[server as usize])
        }))
    }

    fn places(&self) -> impl Iterator<Item = Place> {
        self.stretches.iter().flat_map(|(_, places)| places).copied()
    }
}
