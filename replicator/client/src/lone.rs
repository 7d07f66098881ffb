//! Warnings for a pair that one twin answers for alone, when that twin knows it may be behind.

use futures::future::join_all;
use twinmon_model::{Selection, TimeRange};
use twinmon_wire::call::{GetStatus, NodeStatus};

use crate::Client;

impl Client {
    /// The warning that is due if `node` has answered for `range` without its twin.
    pub async fn lone_twin_warning(&self, node: &str, range: TimeRange) -> Option<String> {
        warning(&self.ask(node, GetStatus).await.ok()?, range)
    }

    /// The warnings that are due for a read of `selection` now. Run it beside [`Self::read`].
    pub async fn lone_twin_warnings(&self, selection: &Selection) -> Vec<String> {
        let Ok(topology) = self.topology().await else { return Vec::new() };
        let of_pair = async |pair| {
            if self.twins(&topology, topology.pair(pair)).len() < 2 {
                return None;
            }
            match self.ask_pair(&topology, pair, [GetStatus; 2]).await.ok()? {
                [Some((_, lone)), None] | [None, Some((_, lone))] => {
                    warning(&lone, selection.range)
                }
                _ => None,
            }
        };
        join_all(topology.pairs_for(selection).into_iter().map(of_pair))
            .await
            .into_iter()
            .flatten()
            .collect()
    }
}

fn warning(
    NodeStatus { name, missed, healing, .. }: &NodeStatus,
    range: TimeRange,
) -> Option<String> {
    let has_missed = missed.is_some_and(|missed| missed.range.intersect(range).is_some());
    (has_missed || !healing.covers(range)).then(|| {
        format!(
            "samples may be missing: {name} has not caught up with its twin, which does not answer"
        )
    })
}
