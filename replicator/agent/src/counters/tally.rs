//! What one name has counted in the open minute.

use std::collections::BTreeSet;

use twinmon_counters::{
    Sketch,
    frame::{Change, Kind},
};

const QUANTILES: [(&str, f64); 4] = [("0.5", 0.5), ("0.9", 0.9), ("0.95", 0.95), ("0.99", 0.99)];
/// A set keeps its lowest hashes. Past this many, the highest of them tells how many there were.
const MEMBERS_MAX: usize = 2048;

pub enum Tally {
    Counter(f64),
    Gauge(Option<f64>),
    Timer(Box<Sketch>),
    Set(BTreeSet<u64>),
}

impl Tally {
    pub fn new(kind: Kind) -> Self {
        match kind {
            Kind::Counter => Self::Counter(0.0),
            Kind::Gauge => Self::Gauge(None),
            Kind::Timer => Self::Timer(Box::default()),
            Kind::Set => Self::Set(BTreeSet::new()),
        }
    }

    /// For each series of a name of `kind`, what is added to the name, and its `quantile` or "".
    pub fn series(kind: Kind) -> Vec<(&'static str, &'static str)> {
        let totals = ["_count", "_sum", "_min", "_max"].map(|suffix| (suffix, ""));
        match kind {
            Kind::Timer => [totals, QUANTILES.map(|(label, _)| ("", label))].concat(),
            _ => vec![("", "")],
        }
    }

    /// The value of each of [`Self::series`]. An idle timer has no minimum.
    pub fn values(&self) -> Vec<Option<f64>> {
        match self {
            Self::Counter(total) => vec![Some(*total)],
            Self::Gauge(value) => vec![*value],
            Self::Timer(sketch) => {
                [sketch.totals(), QUANTILES.map(|(_, fraction)| sketch.quantile(fraction))].concat()
            }
            Self::Set(members) => vec![Some(match members.last() {
                Some(&highest) if members.len() == MEMBERS_MAX => {
                    ((MEMBERS_MAX - 1) as f64 * u64::MAX as f64 / highest as f64).round()
                }
                _ => members.len() as f64,
            })],
        }
    }

    pub fn apply(&mut self, change: Change) {
        match (self, change) {
            (Self::Counter(total), Change::Add(amount)) => *total += amount,
            (Self::Gauge(value), Change::Set(new)) => *value = Some(new),
            (Self::Gauge(value), Change::Adjust(amount)) => *value.get_or_insert(0.0) += amount,
            (Self::Timer(sketch), _) => sketch.apply(change),
            (Self::Set(members), Change::Member(hash)) => {
                members.insert(hash);
                if members.len() > MEMBERS_MAX {
                    members.pop_last();
                }
            }
            _ => {}
        }
    }

    /// The changes that make a new tally into this one.
    pub fn changes(&self) -> Vec<Change> {
        match self {
            Self::Counter(total) => vec![Change::Add(*total)],
            Self::Gauge(value) => value.map(Change::Set).into_iter().collect(),
            Self::Timer(sketch) => sketch.changes().collect(),
            Self::Set(members) => members.iter().copied().map(Change::Member).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use xxhash_rust::xxh3::xxh3_64;

    use super::*;

    #[test]
    fn a_set_is_exact_while_small_and_close_in_bounded_memory_when_large() {
        for (count, error) in [(0, 0.0), (2000, 0.0), (100_000_u32, 5000.0)] {
            let mut set = Tally::new(Kind::Set);
            for member in (0..count).chain(0..count) {
                set.apply(Change::Member(xxh3_64(&member.to_le_bytes())));
            }
            assert!((set.values()[0].unwrap() - f64::from(count)).abs() <= error);
            assert!(set.changes().len() <= MEMBERS_MAX);
        }
    }
}
