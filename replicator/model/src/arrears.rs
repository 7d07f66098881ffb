//! The record that a node is known to lack samples of its twin.
//!
//! A node cannot tell what happened while it was away, and forgets its healing when it restarts.
//! So whoever knows writes it down, and the node deletes the record once it has caught up.

use serde::{Deserialize, Serialize};

use crate::{Record, Records, Timestamp};

/// What a node has missed, and has not yet fetched from its twin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Arrears {
    /// It has missed the reports from about this instant on.
    pub since: Timestamp,
    /// Why.
    pub cause: Absence,
}

/// Why a node has missed writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Absence {
    /// It was issued with an empty directory.
    Replaced,
    /// It was taken out of reads and writes.
    Disabled,
    /// It did not answer its twin.
    Silent,
}

impl Arrears {
    /// Those of a node that has nothing yet.
    pub const EVERYTHING: Self = Self { since: Timestamp(0), cause: Absence::Replaced };

    /// The arrears of `node`, if it has any.
    pub fn of(node: &str, records: &Records) -> Option<Self> {
        serde_json::from_str(records.get(&key(node))?).ok()
    }

    /// The record that `node` has these arrears, or any earlier ones that it has already.
    pub fn draft(self, node: &str, records: &Records) -> Record {
        let earlier = Self::of(node, records).filter(|known| known.since <= self.since);
        // No clock is needed to win over what is known, and a node's may be wrong.
        records.draft_json(&key(node), &earlier.unwrap_or(self), Timestamp(0))
    }

    /// The deletion of the arrears that `node` has in `records`. Any that are noted later win over it.
    pub fn draft_settlement(node: &str, records: &Records) -> Option<Record> {
        let key = key(node);
        let noted =
            records.under(&key).next().filter(|one| one.key == key && one.value.is_some())?;
        Some(Record {
            key: key.clone(),
            stamp: Timestamp(noted.stamp.0.saturating_add(1)),
            value: None,
        })
    }
}

fn key(node: &str) -> String {
    format!("arrears/{node}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_settlement_ends_only_the_arrears_that_it_has_seen() {
        let mut records = Records::default();
        records.apply(Arrears::EVERYTHING.draft("p-a", &records));
        let settlement = Arrears::draft_settlement("p-a", &records).unwrap();
        let again = Arrears { since: Timestamp(9), cause: Absence::Silent }.draft("p-a", &records);
        let after = |news: &[&Record]| {
            Arrears::of("p-a", &records.iter().chain(news.iter().copied()).cloned().collect())
        };
        assert_eq!(after(&[&settlement]), None);
        assert_eq!(after(&[&settlement, &again]), Some(Arrears::EVERYTHING));
    }
}
