//! Aggregations across series, built up one series at a time and merged across threads and pairs.

use std::borrow::Borrow;

use serde::{Deserialize, Serialize};

use crate::{
    Labels, Series,
    budget::Meter,
    error::Result,
    fold::{self, Count, Extreme, Fold, Mean, Spread, Sum, Values},
    grid::{ABSENT, Points, Scalar, Span, is_present},
    labels::Table,
    math::spell,
};

/// An aggregation that makes new series out of groups, as opposed to choosing among series.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Aggregation {
    Sum,
    Mean,
    Min,
    Max,
    Count,
    Group,
    Deviation,
    Variance,
    Quantile,
    /// With the label that gets the value.
    CountValues(String),
}

/// What an aggregation remembers of one group, at each step.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Cells {
    Sum(Span<Sum>),
    Mean(Span<Mean>),
    Min(Span<Extreme<false>>),
    Max(Span<Extreme<true>>),
    Count(Span<Count>),
    Spread(Span<Spread>),
    Values(Span<Values>),
}

impl Cells {
    pub fn new(aggregation: &Aggregation) -> Self {
        match aggregation {
            Aggregation::Sum => Self::Sum(Span::default()),
            Aggregation::Mean => Self::Mean(Span::default()),
            Aggregation::Min => Self::Min(Span::default()),
            Aggregation::Max => Self::Max(Span::default()),
            Aggregation::Count | Aggregation::Group => Self::Count(Span::default()),
            Aggregation::Deviation | Aggregation::Variance => Self::Spread(Span::default()),
            Aggregation::Quantile | Aggregation::CountValues(_) => Self::Values(Span::default()),
        }
    }

    /// Adds one series, and returns the bytes by which that made the cells grow.
    #[inline]
    pub fn add(&mut self, points: &Points) -> usize {
        match self {
            Self::Sum(span) => add(span, points),
            Self::Mean(span) => add(span, points),
            Self::Min(span) => add(span, points),
            Self::Max(span) => add(span, points),
            Self::Count(span) => add(span, points),
            Self::Spread(span) => add(span, points),
            Self::Values(span) => add(span, points) + points.bytes(),
        }
    }

    pub fn merge(&mut self, other: Self) {
        match (self, other) {
            (Self::Sum(span), Self::Sum(other)) => merge(span, other),
            (Self::Mean(span), Self::Mean(other)) => merge(span, other),
            (Self::Min(span), Self::Min(other)) => merge(span, other),
            (Self::Max(span), Self::Max(other)) => merge(span, other),
            (Self::Count(span), Self::Count(other)) => merge(span, other),
            (Self::Spread(span), Self::Spread(other)) => merge(span, other),
            (Self::Values(span), Self::Values(other)) => merge(span, other),
            _ => unreachable!("the parts of one aggregation are of one kind"),
        }
    }

    pub fn finish(self, aggregation: &Aggregation, parameter: &[Scalar]) -> Points {
        match (self, aggregation) {
            (Self::Sum(span), _) => finish(span, |_, sum| sum.value()),
            (Self::Mean(span), _) => finish(span, |_, mean| mean.value()),
            (Self::Min(span), _) => finish(span, |_, least| least.0),
            (Self::Max(span), _) => finish(span, |_, most| most.0),
            (Self::Count(span), _) => finish(span, |_, count| match count.0 {
                0 => ABSENT,
                _ if *aggregation == Aggregation::Group => 1.0,
                count => count as f64,
            }),
            (Self::Spread(span), Aggregation::Variance) => finish(span, |_, cell| cell.variance()),
            (Self::Spread(span), _) => finish(span, |_, cell| cell.deviation()),
            (Self::Values(span), _) => {
                finish(span, |step, mut all| fold::quantile(parameter[0].at(step), &mut all.0))
            }
        }
    }
}

#[inline]
fn add<F: Fold<Item = f64>>(span: &mut Span<F>, points: &Points) -> usize {
    let before = span.bytes();
    for (cell, &value) in span.cover(points.steps(), F::default()).iter_mut().zip(&points.cells) {
        if is_present(value) {
            cell.add(value);
        }
    }
    span.bytes() - before
}

fn merge<F: Fold>(span: &mut Span<F>, other: Span<F>) {
    if span.cells.is_empty() {
        *span = other;
    } else {
        let cells = span.cover(other.steps(), F::default()).iter_mut();
        cells.zip(&other.cells).for_each(|(cell, other)| cell.merge(other));
    }
}

fn finish<F: Clone>(span: Span<F>, value: impl Fn(usize, F) -> f64) -> Points {
    let (first, steps) = (span.first, span.steps());
    Points { first, cells: steps.zip(span.cells).map(|(step, cell)| value(step, cell)).collect() }
}

/// The groups of one aggregation.
pub(crate) struct Groups {
    aggregation: Aggregation,
    table: Table<Cells>,
}

impl Groups {
    pub fn new(aggregation: &Aggregation) -> Self {
        Self { aggregation: aggregation.clone(), table: Table::default() }
    }

    /// Adds a series to the group `key`, and returns the bytes that this took.
    #[inline]
    pub fn add(&mut self, key: &[u8], points: &Points) -> usize {
        let mut bytes = 0;
        let cells = self.table.entry(key, || {
            bytes = key.len() + 128;
            Cells::new(&self.aggregation)
        });
        cells.add(points) + bytes
    }

    /// Takes in groups that were built up elsewhere, from other series.
    pub fn merge(&mut self, parts: Vec<(Labels, Cells)>) {
        for (labels, cells) in parts {
            self.table.entry(labels.borrow(), || Cells::new(&self.aggregation)).merge(cells);
        }
    }

    pub fn into_parts(self) -> Vec<(Labels, Cells)> {
        self.table.entries
    }

    /// The aggregated series, sorted by labels.
    pub fn finish(self, parameter: &[Scalar], meter: &mut Meter<'_>) -> Result<Vec<Series>> {
        let mut all = Vec::with_capacity(self.table.entries.len());
        for (labels, cells) in self.table.entries {
            match (&self.aggregation, cells) {
                (Aggregation::CountValues(label), Cells::Values(span)) => {
                    count_values(&labels, label, span, &mut all, meter)?;
                }
                (aggregation, cells) => {
                    let points = cells.finish(aggregation, parameter);
                    meter.spend(points.cells.len(), 0)?;
                    all.push(Series { labels, points });
                }
            }
        }
        all.sort_by(|left, right| left.labels.cmp(&right.labels));
        Ok(all)
    }
}

fn count_values(
    group: &Labels,
    label: &str,
    span: Span<Values>,
    out: &mut Vec<Series>,
    meter: &mut Meter<'_>,
) -> Result<()> {
    let mut counts = hashbrown::HashMap::<u64, Points>::new();
    for (step, values) in span.steps().zip(span.cells) {
        for value in values.0 {
            let bits = if value.is_nan() { f64::NAN } else { value }.to_bits();
            let points = counts.entry(bits).or_default();
            let before = points.bytes();
            let count = &mut points.cover(step..step + 1, ABSENT)[0];
            *count = if is_present(*count) { *count + 1.0 } else { 1.0 };
            meter.spend(1, points.bytes() - before)?;
        }
    }
    for (bits, points) in counts {
        let labels = group.with(label, &spell(f64::from_bits(bits)));
        meter.spend(1, labels.bytes())?;
        out.push(Series { labels, points });
    }
    Ok(())
}
