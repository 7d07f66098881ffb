//! What has been lost to damage, remembered until a twin has made it good or its day expires.

use serde::{Deserialize, Serialize};
use twinmon_model::TimeRange;

use crate::{Store, error::Result};

pub(crate) const NOTE: &str = "damage";
/// Past this many losses, the last one stands for the rest too.
const LOSSES_MAX: usize = 100;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Loss {
    /// Where samples may be missing. `None` if that is not known, or none are.
    pub(crate) range: Option<TimeRange>,
    what: String,
}

impl Loss {
    pub(crate) fn new(range: Option<TimeRange>, what: String) -> Self {
        Self { range, what }
    }

    /// `name` has lost samples inside `range`.
    pub(crate) fn of(name: &str, range: TimeRange) -> Self {
        let (from, to) = (range.from.minute(), range.to.minute());
        Self::new(
            Some(range),
            format!("{name} is damaged: samples from {from} to {to} may be missing"),
        )
    }

    pub(crate) fn into_text(self) -> String {
        self.what
    }
}

impl Store {
    /// Remembers `loss`. It must be on disk before the evidence of it is removed.
    pub(crate) fn record_loss(&self, loss: Loss) -> Result<()> {
        let mut losses = self.losses.lock();
        if !losses.iter().any(|known| known.what == loss.what) {
            tracing::error!("{}", loss.what);
            match losses.get_mut(LOSSES_MAX - 1) {
                Some(last) => *last = Loss::of("more than is listed", hull(last.range, loss.range)),
                None => losses.push(loss),
            }
        }
        self.catalogue.set_note(NOTE, &*losses)
    }

    /// The ranges in which samples have been lost to damage. `TimeRange::ALL` stands for a loss
    /// of unknown extent.
    pub fn damaged_ranges(&self) -> Vec<TimeRange> {
        self.losses.lock().iter().map(|loss| loss.range.unwrap_or(TimeRange::ALL)).collect()
    }

    /// The damage, found or recorded, for which samples may be missing inside `range`.
    pub fn unreadable(&self, range: TimeRange) -> Vec<String> {
        let suspects = self.sources(range).into_iter().filter(|source| source.is_suspect());
        let mut all: Vec<Loss> = suspects.map(|source| source.loss()).collect();
        all.extend(self.losses.lock().iter().cloned());
        all.retain(|loss| loss.range.is_none_or(|lost| lost.intersect(range).is_some()));
        all.into_iter().map(Loss::into_text).collect()
    }

    /// Remembers that `name`, on which this store depends, has lost samples inside `range`.
    pub fn note_loss(&self, name: &str, range: TimeRange) -> Result<()> {
        self.record_loss(Loss::of(name, range))
    }

    /// Forgets the losses inside `range`, once its samples have been fetched again.
    pub fn forget_damage(&self, range: TimeRange) -> Result<()> {
        let mut losses = self.losses.lock();
        let before = losses.len();
        losses.retain(|loss| !range.covers(loss.range.unwrap_or(TimeRange::ALL)));
        if losses.len() == before { Ok(()) } else { self.catalogue.set_note(NOTE, &*losses) }
    }
}

fn hull(one: Option<TimeRange>, other: Option<TimeRange>) -> TimeRange {
    one.into_iter().chain(other).reduce(TimeRange::hull).unwrap_or(TimeRange::ALL)
}
