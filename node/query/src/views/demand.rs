//! What a read wants of views.

use std::{collections::BTreeSet, ops::Range};

use serde::{Deserialize, Serialize};
use twinmon_model::{
    DAY_MINUTES, INSTANCE_LABEL, MINUTE_MS, Matcher, Minute, NAME_LABEL, Operator, Selector,
    TimeRange, Timestamp,
};

use super::{View, syntax};
use crate::{Fragment, aggregate::Aggregation, error::Result, fragment::Source, grid::LOOKBACK_MS};

/// The label that holds a view's name.
pub const VIEW_LABEL: &str = "view";
/// Where an attribute's own label of that name goes.
pub(super) const DISPLACED_LABEL: &str = "exported_view";
const METRIC_PREFIX: &str = "view:";
/// About the most values in one batch, and so in one message.
pub(super) const CELLS_MAX: usize = 1_000_000;
/// About the most names and selectors in one batch.
const ENTRIES_MAX: usize = 1_100_000;

/// One of the six series that a view offers for an attribute.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Statistic {
    Sum,
    Min,
    Max,
    Mean,
    Count,
    Rate,
}

impl Statistic {
    const ALL: [Self; 6] = [Self::Sum, Self::Min, Self::Max, Self::Mean, Self::Count, Self::Rate];

    fn suffix(self) -> &'static str {
        [":sum", ":min", ":max", ":avg", ":count", ":rate"][self as usize]
    }

    /// Its name for `metric`.
    pub fn of(self, metric: &str) -> String {
        [METRIC_PREFIX, metric, self.suffix()].concat()
    }

    /// The metric and statistic in `name`, if it is a view's.
    fn split(name: &str) -> Option<(&str, Self)> {
        let rest = name.strip_prefix(METRIC_PREFIX)?;
        Self::ALL.into_iter().find_map(|one| Some((rest.strip_suffix(one.suffix())?, one)))
    }

    pub fn aggregation(self) -> Aggregation {
        match self {
            Self::Sum | Self::Rate => Aggregation::Sum,
            Self::Min => Aggregation::Min,
            Self::Max => Aggregation::Max,
            Self::Mean => Aggregation::Mean,
            Self::Count => Aggregation::Count,
        }
    }
}

/// What nodes work out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Goal {
    Values(Vec<Statistic>),
    /// Each view's attributes, from the index.
    Attributes,
    /// One attribute of each view, from the index.
    Presence,
    /// The last samples of each member's series.
    Members,
}

impl Goal {
    pub fn statistics(&self) -> &[Statistic] {
        if let Self::Values(statistics) = self { statistics } else { &[] }
    }

    pub fn has_rates(&self) -> bool {
        self.statistics().contains(&Statistic::Rate)
    }
}

/// The minutes for which views have samples.
#[derive(Clone, Copy, Debug)]
pub struct Horizon {
    /// The first that retention keeps.
    pub oldest: Minute,
    /// The last that has begun. A later one would lack the members that are yet to report.
    pub now: Minute,
}

impl Horizon {
    /// Those from `from`'s to `to`'s.
    fn minutes(self, from: Timestamp, to: Timestamp) -> Range<usize> {
        let end = to.minute().min(self.now).0 as usize + 1;
        (from.minute().max(self.oldest).0 as usize).min(end)..end
    }
}

/// Whether `selector` names a metric of views: outright, or by a pattern that starts with `view:`.
pub fn names_views(selector: &Selector) -> bool {
    match selector.values_of(NAME_LABEL) {
        Some(names) => names.iter().any(|name| Statistic::split(name).is_some()),
        None => on_names(selector).any(|matcher| {
            let mut choices = matcher.value().split('|');
            let bare = |text: &str| {
                let text = text.trim_start_matches(['^', '(']);
                text.strip_prefix("?:").unwrap_or(text).starts_with(METRIC_PREFIX)
            };
            matcher.operator() == Operator::Matches && choices.any(bare)
        }),
    }
}

fn on_names(selector: &Selector) -> impl Iterator<Item = &Matcher> {
    selector.0.iter().filter(|matcher| matcher.label() == NAME_LABEL)
}

/// What is left of `selector` for stored series. Those that pose as one of `views` are hidden.
pub fn stored_selectors(selector: &Selector, views: &[View]) -> Result<Vec<Selector>> {
    if views.is_empty() {
        return Ok(vec![selector.clone()]);
    }
    let mut left = Vec::new();
    if selector.values_of(VIEW_LABEL).is_none_or(|wanted| wanted.len() > views.len()) {
        let hide = |some: &[View]| {
            syntax::one_of(VIEW_LABEL, Operator::NotMatches, some.iter().map(|view| &*view.name))
        };
        let hidden = views.chunks(1000).filter_map(hide);
        left.push(Selector(selector.0.iter().cloned().chain(hidden).collect()));
    }
    let names = selector.values_of(NAME_LABEL);
    if names.is_none_or(|names| names.iter().any(|name| Statistic::split(name).is_none())) {
        let of_views = Statistic::ALL.map(|one| one.of(".*")).join("|");
        let others = Matcher::new(NAME_LABEL, Operator::NotMatches, &of_views)?;
        left.push(Selector(selector.0.iter().cloned().chain([others]).collect()));
    }
    Ok(left)
}

/// The names that `views` offer for the `stored` metrics that their selectors name.
pub fn view_metrics(views: &[View], stored: &BTreeSet<String>) -> Result<Vec<String>> {
    let (mut seen, mut named) = (hashbrown::HashSet::new(), BTreeSet::new());
    for version in views.iter().map(View::newest).filter(|version| seen.insert(&version.packed)) {
        for text in version.attributes()? {
            if let Some(metric) = syntax::leading_metric(&text) {
                named.extend(stored.get(metric));
            } else if let Ok(selector) = syntax::attribute(&text) {
                let fits = |name: &&String| on_names(&selector).all(|one| one.matches(name));
                named.extend(stored.iter().filter(fits));
            }
        }
    }
    Ok(named.into_iter().flat_map(|metric| Statistic::ALL.map(|one| one.of(metric))).collect())
}

/// What to work out, for which series of views and for which minutes.
#[derive(Clone, Debug)]
pub struct Demand {
    pub(super) goal: Goal,
    pub(super) minutes: Range<usize>,
    pub(super) horizon: Horizon,
    /// What the members' series must match.
    pub(super) filter: Selector,
    /// What the views' series must match.
    pub(super) wanted: Selector,
}

impl Demand {
    /// What `fragment` needs for its `selector`, which [names views](names_views).
    pub fn of_fragment(fragment: &Fragment, selector: &Selector, horizon: Horizon) -> Self {
        let mut range = fragment.selection.range;
        match fragment.source {
            Source::Names => return Self::listing(selector, range, horizon),
            // A minute without a value gets a stale marker, so there is no need to look further back.
            Source::Latest { .. } => {
                range.from = Timestamp(range.from.0 + LOOKBACK_MS - 1).min(horizon.now.start());
            }
            _ => {}
        }
        Self::samples(selector, range, horizon)
    }

    /// The series that `selector` matches, with at least their samples in `range`.
    pub fn samples(selector: &Selector, range: TimeRange, horizon: Horizon) -> Self {
        let is_own = |matcher: &&Matcher| {
            ![NAME_LABEL, INSTANCE_LABEL, VIEW_LABEL, DISPLACED_LABEL].contains(&matcher.label())
        };
        let mut filter = Selector(selector.0.iter().filter(is_own).cloned().collect());
        let mut statistics = Statistic::ALL.to_vec();
        if let Some(names) = selector.values_of(NAME_LABEL) {
            let (metrics, named): (BTreeSet<_>, Vec<_>) =
                names.iter().filter_map(|name| Statistic::split(name)).unzip();
            statistics.retain(|one| named.contains(one));
            filter.0.extend(syntax::one_of(NAME_LABEL, Operator::Matches, metrics));
        }
        for pattern in on_names(selector).filter(|one| one.operator() == Operator::Matches) {
            let end = |one: &Statistic| pattern.value().ends_with(one.suffix());
            let only = Statistic::ALL
                .into_iter()
                .find(end)
                .filter(|_| !pattern.value().contains(['|', '(']));
            statistics.retain(|&one| only.is_none_or(|only| one == only));
        }
        let (goal, minutes) = (Goal::Values(statistics), horizon.minutes(range.from, range.to));
        Self { goal, minutes, horizon, filter, wanted: selector.clone() }
    }

    /// The series that `selector` matches, as far as the index tells, each with a stand-in sample.
    pub fn listing(selector: &Selector, range: TimeRange, horizon: Horizon) -> Self {
        Self { goal: Goal::Attributes, ..Self::samples(selector, range, horizon) }
    }

    /// The views that now have a series that matches `filter` and was written in about two days.
    pub fn presence(filter: Selector, horizon: Horizon) -> Self {
        Self { goal: Goal::Presence, ..Self::members(filter, horizon.now, horizon) }
    }

    /// The members' series that match `filter`, at `minute`.
    pub fn members(filter: Selector, minute: Minute, horizon: Horizon) -> Self {
        let minutes = minute.0 as usize..minute.0 as usize + 1;
        Self { goal: Goal::Members, minutes, horizon, filter, wanted: Selector::default() }
    }

    /// The same demand, a day at a time.
    pub fn by_day(&self) -> impl Iterator<Item = (Self, TimeRange)> {
        let (day, Range { start, end }) = (DAY_MINUTES as usize, self.minutes.clone());
        (start / day..end.div_ceil(day)).map(move |number| {
            let minutes = (number * day).max(start)..((number + 1) * day).min(end);
            let [from, end] = [minutes.start, minutes.end].map(|minute| minute as i64 * MINUTE_MS);
            (Self { minutes, ..self.clone() }, TimeRange::new(Timestamp(from), Timestamp(end - 1)))
        })
    }

    /// Cuts `views` into batches of bounded size, given by their positions.
    pub fn divide(&self, views: &[View]) -> Vec<Range<usize>> {
        let (mut batches, mut start, mut cells, mut entries) = (Vec::new(), 0, 0, 0);
        for (at, view) in views.iter().enumerate().filter(|_| !self.minutes.is_empty()) {
            cells += self.width(view) * self.minutes.len().min(self.depth_max());
            let versions = view.during(&self.minutes);
            entries += versions.map(|(_, one)| one.servers.len()).sum::<usize>() + self.width(view);
            if cells >= CELLS_MAX || entries >= ENTRIES_MAX || at + 1 == views.len() {
                batches.push(start..at + 1);
                (start, cells, entries) = (at + 1, 0, 0);
            }
        }
        batches
    }

    /// A guess at how many series of `view` are wanted.
    pub(super) fn width(&self, view: &View) -> usize {
        let versions = view.during(&self.minutes);
        let count = versions.map(|(_, version)| version.attribute_count).max().unwrap_or(0);
        let metrics = self.filter.values_of(NAME_LABEL).map_or(count, |names| 16 * names.len());
        count.min(metrics) * self.goal.statistics().len().max(1)
    }

    fn depth_max(&self) -> usize {
        if matches!(self.goal, Goal::Values(_)) { usize::MAX } else { 1 }
    }

    /// Whether any series of `metric` can be wanted.
    pub(super) fn concerns(&self, metric: &str) -> bool {
        let offers = |one: Statistic| self.wants_name(&one.of(metric));
        on_names(&self.filter).all(|matcher| matcher.matches(metric))
            && (self.wanted.0.is_empty() || Statistic::ALL.into_iter().any(offers))
    }

    pub(super) fn wants_name(&self, name: &str) -> bool {
        on_names(&self.wanted).all(|matcher| matcher.matches(name))
    }

    /// The statistics of the series that it yields.
    pub(super) fn offered(&self) -> &[Statistic] {
        if let Goal::Values(statistics) = &self.goal { statistics } else { &Statistic::ALL }
    }
}

impl Fragment {
    /// The same work on the series of other `selectors`.
    pub fn with_selectors(&self, selectors: Vec<Selector>) -> Self {
        let mut fragment = self.clone();
        fragment.selection.selectors = selectors;
        fragment
    }

    /// The instants that it reads, if a node should keep its result until their samples change.
    pub fn remembered_range(&self) -> Option<TimeRange> {
        let is_worth = matches!(&self.source, Source::Views(one) if one.is_worth_remembering());
        is_worth.then_some(self.selection.range)
    }
}
