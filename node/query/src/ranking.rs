//! `topk` and `bottomk`.
//!
//! The best of several parts' best are the best of all, so each pair sends only its winners.
//! Ties go to the series whose labels sort first, wherever it is stored.

use std::{borrow::Borrow, cell::LazyCell, cmp::Ordering, collections::BinaryHeap};

use crate::{
    Labels, Series,
    answer::same_labels,
    budget::Meter,
    error::Result,
    fold::nan_first,
    grid::{ABSENT, Points, Scalar, Span, is_present},
    labels::Table,
};

/// The best series so far, for each group and step.
pub(crate) struct Ranking {
    wanted: Scalar,
    /// 1 to keep the largest values, -1 to keep the smallest.
    sign: f64,
    groups: Table<Span<BinaryHeap<Contender>>>,
}

/// Ordered from best to worst, so that a heap shows the one to replace.
#[derive(Clone)]
struct Contender {
    score: f64,
    labels: Labels,
}

impl Ranking {
    pub fn new(wanted: Scalar, largest: bool) -> Self {
        Self { wanted, sign: if largest { 1.0 } else { -1.0 }, groups: Table::default() }
    }

    /// Enters a series in the group `key`, and returns the bytes that this took.
    #[inline]
    pub fn add(&mut self, key: &[u8], labels: impl FnOnce() -> Labels, points: &Points) -> usize {
        let labels = LazyCell::new(labels);
        let span = self.groups.entry(key, Span::default);
        let before = span.bytes();
        let heaps = span.cover(points.steps(), BinaryHeap::new());
        let (mut entered, mut kept) = (0, false);
        for (step, value) in points.present() {
            let (heap, score) = (&mut heaps[step - points.first], value * self.sign);
            let wins = |worst: &Contender| {
                nan_first(&score, &worst.score).then_with(|| worst.labels.cmp(&labels)).is_gt()
            };
            if (heap.len() + 1) as f64 <= self.wanted.at(step) {
                entered += 1;
            } else if heap.peek().is_some_and(wins) {
                heap.pop();
            } else {
                continue;
            }
            heap.push(Contender { score, labels: labels.clone() });
            kept = true;
        }
        let labels_bytes = if kept && entered > 0 { labels.bytes() } else { 0 };
        span.bytes() - before + entered * size_of::<Contender>() + labels_bytes
    }

    /// The winners, each with only its winning values. With one step, a group's best come first.
    pub fn finish(mut self, meter: &mut Meter<'_>) -> Result<Vec<Series>> {
        // The order in which groups were met depends on which pair holds what.
        self.groups.entries.sort_by(|left, right| left.0.cmp(&right.0));
        let mut winners = Table::<Points>::default();
        for (_, span) in self.groups.entries {
            for (step, heap) in span.steps().zip(span.cells) {
                for Contender { score, labels } in heap.into_sorted_vec() {
                    let points = winners.entry(labels.borrow(), Points::default);
                    let before = points.bytes();
                    let cell = &mut points.cover(step..step + 1, ABSENT)[0];
                    if is_present(std::mem::replace(cell, score * self.sign)) {
                        return Err(same_labels());
                    }
                    meter.spend(1, points.bytes() - before)?;
                }
            }
        }
        Ok(winners.entries.into_iter().map(|(labels, points)| Series { labels, points }).collect())
    }
}

impl Ord for Contender {
    fn cmp(&self, other: &Self) -> Ordering {
        nan_first(&other.score, &self.score).then_with(|| self.labels.cmp(&other.labels))
    }
}

impl PartialOrd for Contender {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Contender {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Contender {}
