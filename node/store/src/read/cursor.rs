//! Walks the names of one index that a selection matches.

use std::{collections::BTreeSet, ops::Range};

use hashbrown::HashMap;
use twinmon_model::{AttributeRef, Selector, Server};

use super::{Axis, Chosen, Index, Source, page::Placed};
use crate::{
    open::OpenIndex,
    segment::{DirectoryCache, SegmentIndex},
};

/// One bit for each selector that accepts a name. Past 64 selectors they share bits.
pub(super) type Verdict = u64;

pub(super) fn verdict(selectors: &[Selector], accepts: impl Fn(&Selector) -> bool) -> Verdict {
    let accepting = selectors.iter().enumerate().filter(|(_, selector)| accepts(selector));
    accepting.fold(0, |bits, (number, _)| bits | 1 << (number % 64))
}

/// The sources by their first minute, and a cursor for each distinct index among them, before the
/// first attribute that is not before `from`.
pub(super) fn open_cursors(
    mut sources: Vec<Source>,
    directories: &DirectoryCache,
    selectors: &[Selector],
    from: &[u8],
) -> (Vec<Placed>, Vec<Cursor>) {
    sources.sort_by_key(|source| source.range().from);
    let mut cursors = Vec::new();
    let mut add = |index: Box<dyn Index>| {
        cursors.push(Cursor::new(index, selectors, from));
        cursors.len() - 1
    };
    let mut shared = HashMap::new();
    let mut placed: Vec<Placed> = sources.into_iter().map(Placed::new).collect();
    for one in &mut placed {
        one.cursor = match &one.source {
            Source::Open(span) => Some(add(Box::new(OpenIndex::new(span.clone())))),
            Source::Sealed(segment) => {
                // Damaged names must not hide the series of other segments.
                let key = (segment.summary.names_hash, segment.is_suspect().then_some(segment.id));
                shared.get(&key).copied().or_else(|| {
                    let cursor = add(Box::new(SegmentIndex::new(segment.clone(), directories)?));
                    shared.insert(key, cursor);
                    Some(cursor)
                })
            }
        };
    }
    (placed, cursors)
}

pub(super) struct Cursor {
    pub(super) index: Box<dyn Index>,
    pub(super) chosen: Chosen,
    /// The attributes still to look at, the next at the end.
    ahead: Vec<Range<u32>>,
    /// The position of the current attribute, and the selectors' verdict on it.
    pub(super) current: Option<(u32, Verdict)>,
    pub(super) name: Vec<u8>,
    /// What [`Self::list_series`] found.
    pub(super) series: Vec<(u32, u32)>,
}

impl Cursor {
    fn new(mut index: Box<dyn Index>, selectors: &[Selector], from: &[u8]) -> Self {
        let start = if from.is_empty() { 0 } else { index.lower_bound(Axis::Attributes, from) };
        let mut ahead = candidates(&mut *index, Axis::Attributes, selectors);
        ahead.iter_mut().for_each(|range| range.start = range.start.max(start));
        ahead.retain(|range| !range.is_empty());
        ahead.reverse();
        let (chosen, name, series) = Default::default();
        Self { index, chosen, ahead, current: None, name, series }
    }

    /// Whether no attribute is left to look at.
    pub(super) fn is_exhausted(&self) -> bool {
        self.ahead.is_empty()
    }

    /// Looks only at the `chosen` servers from now on.
    pub(super) fn restrict(&mut self, chosen: Chosen) {
        if chosen.positions().is_empty() {
            self.ahead.clear();
        }
        self.chosen = chosen;
    }

    /// Whether one and the same selector accepts the current attribute and `server`, on which they
    /// have given `verdict`.
    #[inline]
    pub(super) fn selects(
        &self,
        selectors: &[Selector],
        server: &Server,
        verdict: Verdict,
    ) -> bool {
        self.current.is_some_and(|(_, own)| own & verdict != 0)
            && (selectors.len() <= 64 || self.selects_exactly(selectors, server))
    }

    /// Like [`Self::selects`], without a verdict.
    pub(super) fn selects_exactly(&self, selectors: &[Selector], server: &Server) -> bool {
        selectors.iter().any(|selector| {
            selector.matches_instance(server.instance())
                && selector.matches_attribute(AttributeRef::from_trusted(&self.name))
        })
    }

    /// Moves to the next attribute that matches and that a chosen server has.
    pub(super) fn advance(&mut self, selectors: &[Selector]) {
        self.current = None;
        while let Some(range) = self.ahead.last_mut() {
            let Some(position) = range.next() else {
                self.ahead.pop();
                continue;
            };
            // The servers first: that needs no names unpacked.
            if self.chosen.is_made() {
                self.series.clear();
                self.index.series(position, &self.chosen, 1, &mut self.series);
                if self.series.is_empty() {
                    continue;
                }
            }
            let Some(name) = self.index.name(Axis::Attributes, position) else { continue };
            let attribute = AttributeRef::from_trusted(name);
            let verdict = verdict(selectors, |selector| selector.matches_attribute(attribute));
            if verdict != 0 {
                name.clone_into(&mut self.name);
                self.current = Some((position, verdict));
                return;
            }
        }
    }

    /// Makes the next [`Self::advance`] pass over the current metric's other attributes.
    pub(super) fn skip_metric(&mut self) {
        let (_, end) = metric_bounds(AttributeRef::from_trusted(&self.name).name());
        let end = self.index.lower_bound(Axis::Attributes, &end);
        self.skip_to(end);
    }

    /// Passes over the current attribute's neighbours too, if all their labels are `known`.
    pub(super) fn skip_labels(&mut self, known: &BTreeSet<String>) {
        let Some((position, _)) = self.current else { return };
        let (neighbours, labels) = self.index.label_names(position);
        let labels = labels.get_or_init(|| {
            let mut all = BTreeSet::new();
            for position in neighbours.clone() {
                let name = self.index.name(Axis::Attributes, position).unwrap_or_default();
                for (label, _) in AttributeRef::from_trusted(name).labels() {
                    if !all.contains(label) {
                        all.insert(label.to_owned());
                    }
                }
            }
            all
        });
        if labels.is_subset(known) {
            self.skip_to(neighbours.end);
        }
    }

    fn skip_to(&mut self, end: u32) {
        if let Some(range) = self.ahead.last_mut() {
            range.start = range.start.max(end);
        }
    }

    /// Fills `series` with up to `limit` of the current attribute's.
    pub(super) fn list_series(&mut self, limit: usize) {
        self.series.clear();
        if let Some((position, _)) = self.current {
            self.index.series(position, &self.chosen, limit, &mut self.series);
        }
    }
}

/// The ascending ranges of positions that can match: all, unless each selector lists its names.
pub(super) fn candidates(
    index: &mut dyn Index,
    axis: Axis,
    selectors: &[Selector],
) -> Vec<Range<u32>> {
    let bounds: fn(&str) -> Bounds = match axis {
        Axis::Servers => server_bounds,
        Axis::Attributes => metric_bounds,
    };
    let listed: Option<Vec<_>> = selectors.iter().map(|s| s.values_of(axis.label())).collect();
    let Some(listed) = listed else { return std::iter::once(0..index.count(axis)).collect() };
    let mut listed: Vec<Bounds> = listed.into_iter().flatten().map(|name| bounds(name)).collect();
    listed.sort_unstable();
    listed.dedup();
    let range =
        |(start, end): &Bounds| index.lower_bound(axis, start)..index.lower_bound(axis, end);
    listed.iter().map(range).collect()
}

/// The first stored name that has some value, and a name after the last.
type Bounds = (Vec<u8>, Vec<u8>);

fn metric_bounds(name: &str) -> Bounds {
    let prefix = AttributeRef::prefix(name);
    (prefix.clone(), [prefix, vec![0xFF]].concat())
}

fn server_bounds(instance: &str) -> Bounds {
    match instance {
        // The stand-ins, which sort after all text.
        "" => (vec![0xFF], vec![0xFF; 3]),
        _ => (instance.into(), [instance.as_bytes(), &[0]].concat()),
    }
}
