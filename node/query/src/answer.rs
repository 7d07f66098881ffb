//! What a query yields.

use std::collections::BTreeSet;

use hashbrown::{HashMap, hash_map::Entry};
use serde::{Deserialize, Serialize};
use twinmon_model::{Column, Sample, Timestamp};

use crate::{
    Grid, Labels,
    budget::Meter,
    error::{QueryError, Result},
    grid::Points,
};

/// The most warnings, and the most infos, on one answer.
const NOTES_MAX: usize = 10;

/// The outcome of a query that did not fail.
#[derive(Debug)]
pub struct Answer {
    /// The result.
    pub value: Value,
    /// Reasons to doubt it.
    pub warnings: Notes,
    /// Remarks on it.
    pub infos: Notes,
}

/// The result of a query.
#[derive(Debug)]
pub enum Value {
    /// One number.
    Scalar(Sample),
    /// One string.
    Text(Timestamp, String),
    /// Series with one value each, at this instant.
    Vector(Timestamp, Vec<(Labels, f64)>),
    /// Series with values at steps of this grid, sorted by labels.
    Matrix(Grid, Vec<Series>),
    /// Series with their stored samples, sorted by labels: the result of a range selector.
    Samples(Vec<(Labels, Column)>),
}

impl Value {
    /// Any numeric result as series of samples. A scalar is one series without labels.
    pub fn into_columns(self) -> Vec<(Labels, Column)> {
        let one = |time: Timestamp, value| Column { times: vec![time.0], values: vec![value] };
        match self {
            Self::Text(..) => Vec::new(),
            Self::Scalar(sample) => vec![(Labels::default(), one(sample.time, sample.value))],
            Self::Vector(time, all) => {
                all.into_iter().map(|(l, value)| (l, one(time, value))).collect()
            }
            Self::Matrix(grid, all) => {
                let column = |series: &Series| {
                    let (times, values) =
                        series.points().map(|(at, v)| (grid.time_ms(at), v)).unzip();
                    Column { times, values }
                };
                all.iter().map(|series| (series.labels.clone(), column(series))).collect()
            }
            Self::Samples(all) => all,
        }
    }

    /// Keeps the first `limit` series, and says whether there were more.
    pub fn truncate(&mut self, limit: usize) -> bool {
        fn cut<T>(all: &mut Vec<T>, limit: usize) -> bool {
            all.drain(limit.min(all.len())..).len() > 0
        }
        match self {
            Self::Scalar(_) | Self::Text(..) => false,
            Self::Vector(_, all) => cut(all, limit),
            Self::Matrix(_, all) => cut(all, limit),
            Self::Samples(all) => cut(all, limit),
        }
    }
}

/// Labels, with values at some steps.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Series {
    /// What the values are of.
    pub labels: Labels,
    pub(crate) points: Points,
}

impl Series {
    /// The numbers of the steps that have a value, with it.
    #[inline]
    pub fn points(&self) -> impl Iterator<Item = (usize, f64)> {
        self.points.present()
    }

    /// How many steps there are from its first value to its last.
    pub fn steps_spanned(&self) -> usize {
        self.points.cells.len()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.labels.bytes() + self.points.bytes()
    }
}

/// Drops series without values and joins those with equal labels, which may not share a step.
pub(crate) fn distinct(all: Vec<Series>, meter: &mut Meter<'_>) -> Result<Vec<Series>> {
    let mut positions = HashMap::<Labels, usize>::with_capacity(all.len());
    let mut kept = Vec::<Series>::with_capacity(all.len());
    for mut series in all {
        if !series.points.trim() {
            continue;
        }
        match positions.entry(series.labels.clone()) {
            Entry::Occupied(position) => {
                let points = &mut kept[*position.get()].points;
                let before = points.bytes();
                points.absorb(&series.points).map_err(|_| same_labels())?;
                meter.spend(series.points.cells.len(), points.bytes() - before)?;
            }
            Entry::Vacant(position) => {
                position.insert(kept.len());
                kept.push(series);
            }
        }
    }
    Ok(kept)
}

pub(crate) fn same_labels() -> QueryError {
    QueryError::Execution("vector cannot contain metrics with the same labelset".into())
}

/// A few distinct messages.
#[derive(Clone, Debug, Default)]
pub struct Notes(pub BTreeSet<String>);

impl Notes {
    /// Adds the message, unless there are enough already.
    pub(crate) fn add(&mut self, message: impl FnOnce() -> String) {
        if self.0.len() < NOTES_MAX {
            self.0.insert(message());
        }
    }
}
