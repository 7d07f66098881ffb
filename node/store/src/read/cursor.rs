//! Walks the names of one index that a selection matches.

use std::ops::Range;

use twinmon_model::{AttributeRef, INSTANCE_LABEL, NAME_LABEL, Selector, Server};

use super::{Axis, Index};

/// One bit for each selector that accepts a name. Past 64 selectors they share bits.
pub(super) type Verdict = u64;

fn verdict(selectors: &[Selector], accepts: impl Fn(&Selector) -> bool) -> Verdict {
    let accepting = selectors.iter().enumerate().filter(|(_, selector)| accepts(selector));
    accepting.fold(0, |bits, (number, _)| bits | 1 << (number % 64))
}

/// The servers of one index that a read wants.
#[derive(Default)]
pub(crate) struct Chosen {
    positions: Vec<u32>,
    /// For each position in the index, one more than its number in the whole read, or zero.
    numbers: Vec<u32>,
}

impl Chosen {
    /// Ascending.
    pub(crate) fn positions(&self) -> &[u32] {
        &self.positions
    }

    #[inline]
    pub(crate) fn contains(&self, position: u32) -> bool {
        self.numbers[position as usize] != 0
    }

    /// Whether to look each one up, rather than pass over `count` servers.
    pub(crate) fn is_few_among(&self, count: usize) -> bool {
        self.positions.len() * 8 < count
    }

    #[inline]
    pub(super) fn number(&self, position: u32) -> u32 {
        self.numbers[position as usize] - 1
    }
}

pub(super) struct Cursor {
    index: Box<dyn Index>,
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
    /// A cursor before the first attribute that is not before `from`, and the servers that match.
    /// [`Self::number_servers`] must come next.
    pub(super) fn new(
        mut index: Box<dyn Index>,
        selectors: &[Selector],
        keep: &dyn Fn(&Server) -> bool,
        from: &[u8],
    ) -> (Self, Vec<(Server, Verdict)>) {
        let start = if from.is_empty() { 0 } else { index.lower_bound(Axis::Attributes, from) };
        let mut ahead = candidates(&mut *index, Axis::Attributes, selectors);
        ahead.iter_mut().for_each(|range| range.start = range.start.max(start));
        ahead.retain(|range| !range.is_empty());
        ahead.reverse();

        let (mut chosen, mut servers) = (Chosen::default(), Vec::new());
        if !ahead.is_empty() {
            for position in candidates(&mut *index, Axis::Servers, selectors).into_iter().flatten()
            {
                let Some(name) = index.name(Axis::Servers, position) else { continue };
                let instance = Server::instance_of(name);
                let verdict = verdict(selectors, |selector| selector.matches_instance(instance));
                let server = (verdict != 0).then(|| Server::from_trusted(name));
                if let Some(server) = server.filter(keep) {
                    chosen.positions.push(position);
                    servers.push((server, verdict));
                }
            }
        }
        if servers.is_empty() {
            ahead.clear();
        }
        (
            Self { index, chosen, ahead, current: None, name: Vec::new(), series: Vec::new() },
            servers,
        )
    }

    /// Takes the number in the whole read of each server that [`Self::new`] gave.
    pub(super) fn number_servers(&mut self, numbers: &[u32]) {
        self.chosen.numbers = vec![0; self.index.count(Axis::Servers) as usize];
        for (&position, number) in self.chosen.positions.iter().zip(numbers) {
            self.chosen.numbers[position as usize] = number + 1;
        }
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
            self.series.clear();
            self.index.series(position, &self.chosen, 1, &mut self.series);
            if self.series.is_empty() {
                continue;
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
fn candidates(index: &mut dyn Index, axis: Axis, selectors: &[Selector]) -> Vec<Range<u32>> {
    let (label, bounds): (_, fn(&str) -> Bounds) = match axis {
        Axis::Servers => (INSTANCE_LABEL, server_bounds),
        Axis::Attributes => (NAME_LABEL, metric_bounds),
    };
    let listed: Option<Vec<&[String]>> = selectors.iter().map(|s| s.values_of(label)).collect();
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
