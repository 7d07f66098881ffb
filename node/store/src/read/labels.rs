//! Label names and values, found without listing every series.

use std::collections::BTreeSet;

use twinmon_model::{
    AttributeRef, INSTANCE_LABEL, LabelQuery, NAME_LABEL, Selection, Server, TimeRange,
};

use super::{
    Scan,
    page::{Decoder, Place},
};
use crate::Store;

impl Store {
    /// The label names or values among the series of `selection` whose server `keep` accepts,
    /// counting only series that have a sample inside its range.
    pub fn labels(
        &self,
        selection: &Selection,
        keep: &dyn Fn(&Server) -> bool,
        query: &LabelQuery,
    ) -> BTreeSet<String> {
        let scan = self.scan(selection, keep, None);
        let plan = scan.plan.clone();
        let mut search = Search { scan, decoder: Decoder::new(&plan), range: selection.range };
        let mut found = BTreeSet::new();
        match query {
            LabelQuery::Values(label) if label == INSTANCE_LABEL => search.instances(&mut found),
            LabelQuery::Values(label) => search.values(label, &mut found),
            LabelQuery::Names => search.names(&mut found),
            LabelQuery::Attributes => search.attributes(&mut found),
        }
        found.remove("");
        found
    }
}

struct Search<'a> {
    scan: Scan,
    decoder: Decoder<'a>,
    range: TimeRange,
}

impl Search<'_> {
    /// Calls `visit` at every matching attribute of every cursor, until it says to stop.
    fn walk(&mut self, mut visit: impl FnMut(&mut Self, usize) -> bool) {
        for number in (0..self.scan.cursors.len()).rev() {
            while self.scan.cursors[number].current.is_some() {
                if !visit(self, number) {
                    return;
                }
                self.scan.cursors[number].advance(&self.scan.selectors);
            }
        }
    }

    fn attribute(&self, cursor: usize) -> AttributeRef<'_> {
        AttributeRef::from_trusted(&self.scan.cursors[cursor].name)
    }

    /// The servers among the cursor's listed series that are `wanted` and have a sample in range.
    fn reporting(
        &mut self,
        number: usize,
        wanted: impl Fn(u32) -> bool,
    ) -> impl Iterator<Item = u32> {
        let Self { scan, decoder, range } = self;
        let (scan, range, cursor) = (&*scan, *range, &scan.cursors[number]);
        let mut sources = scan.plan.sources.iter().filter(|placed| placed.cursor == Some(number));
        // Every series of a segment has a sample. A span may have slots that a crash left empty.
        let all_report = sources.any(|placed| {
            matches!(placed.source, super::Source::Sealed(_)) && range.covers(placed.source.range())
        });
        cursor.series.iter().filter_map(move |&(position, place)| {
            let server = cursor.chosen.number(position);
            let place = |of: usize| (of == number).then_some(Place { number: place, server });
            let reports = wanted(server)
                && scan.selects(cursor, server)
                && (all_report || decoder.latest(range, place).is_some());
            reports.then_some(server)
        })
    }

    /// Whether the cursor's attribute has a sample on a `wanted` server. The first usually has.
    fn is_reported(&mut self, cursor: usize, wanted: impl Fn(u32) -> bool + Copy) -> bool {
        [1, usize::MAX].into_iter().any(|limit| {
            self.scan.cursors[cursor].list_series(limit);
            self.reporting(cursor, wanted).next().is_some()
        })
    }

    fn instances(&mut self, found: &mut BTreeSet<String>) {
        let plan = self.scan.plan.clone();
        let (mut seen, mut unseen) = (vec![false; plan.servers.len()], plan.servers.len());
        self.walk(|search, cursor| {
            search.scan.cursors[cursor].list_series(usize::MAX);
            let new: Vec<u32> = search.reporting(cursor, |server| !seen[server as usize]).collect();
            new.iter().for_each(|&server| seen[server as usize] = true);
            unseen -= new.len();
            unseen > 0
        });
        let servers = plan.servers.iter().zip(seen).filter(|(_, seen)| *seen);
        *found = servers.map(|(server, _)| server.instance().to_owned()).collect();
    }

    fn values(&mut self, label: &str, found: &mut BTreeSet<String>) {
        self.walk(|search, cursor| {
            let value = search.attribute(cursor).label(label);
            let mut is_known = value.is_empty() || found.contains(value);
            if !is_known && search.is_reported(cursor, |_| true) {
                is_known = found.insert(search.attribute(cursor).label(label).to_owned());
            }
            if is_known && label == NAME_LABEL {
                search.scan.cursors[cursor].skip_metric();
            }
            true
        });
    }

    fn attributes(&mut self, found: &mut BTreeSet<String>) {
        self.walk(|search, cursor| {
            let spelled = search.attribute(cursor).to_string();
            if !found.contains(&spelled) && search.is_reported(cursor, |_| true) {
                found.insert(spelled);
            }
            true
        });
    }

    fn names(&mut self, found: &mut BTreeSet<String>) {
        let plan = self.scan.plan.clone();
        let is_named = |server: u32| !plan.servers[server as usize].instance().is_empty();
        self.walk(|search, cursor| {
            let is_news = found.is_empty()
                || search.attribute(cursor).labels().any(|(name, _)| !found.contains(name));
            if is_news && search.is_reported(cursor, |_| true) {
                let names = search.attribute(cursor).labels().map(|(name, _)| name);
                found.extend(names.chain([NAME_LABEL]).map(str::to_owned));
            }
            if !found.contains(INSTANCE_LABEL) && search.is_reported(cursor, is_named) {
                found.insert(INSTANCE_LABEL.to_owned());
            }
            true
        });
    }
}
