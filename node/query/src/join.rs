//! Operators between two vectors. Series are matched once, not at every step.

use crate::{
    Labels, Series,
    answer::distinct,
    budget::Meter,
    error::{QueryError, Result},
    grid::{ABSENT, Points, is_present},
    labels::{Grouping, Table, describes_metric},
    math::Operator,
};

#[derive(Clone, Debug)]
pub(crate) enum Join {
    And(Grouping),
    Or(Grouping),
    Unless(Grouping),
    Values(Matching),
}

/// An arithmetic or comparison operator with its modifiers.
#[derive(Clone, Debug)]
pub(crate) struct Matching {
    pub operator: Operator,
    pub grouping: Grouping,
    /// The labels that `group_left` or `group_right` copies from the "one" side, if either is given.
    pub copied: Option<Vec<String>>,
    /// Whether the "one" side is the left one.
    pub swapped: bool,
}

impl Join {
    pub fn apply(
        &self,
        mut left: Vec<Series>,
        mut right: Vec<Series>,
        meter: &mut Meter<'_>,
    ) -> Result<Vec<Series>> {
        match self {
            Self::And(grouping) => keep_where(&mut left, &right, grouping, true, meter)?,
            Self::Unless(grouping) => keep_where(&mut left, &right, grouping, false, meter)?,
            Self::Or(grouping) => {
                keep_where(&mut right, &left, grouping, false, meter)?;
                left.append(&mut right);
            }
            Self::Values(matching) if matching.swapped => {
                left = matching.apply(&right, &left, meter)?
            }
            Self::Values(matching) => left = matching.apply(&left, &right, meter)?,
        }
        distinct(left, meter)
    }
}

/// Keeps the values of `all` at the steps where having a match among `others` is `wanted`.
fn keep_where(
    all: &mut [Series],
    others: &[Series],
    grouping: &Grouping,
    wanted: bool,
    meter: &mut Meter<'_>,
) -> Result<()> {
    let (mut groups, mut key) = (Table::<Points>::default(), Vec::new());
    for other in others {
        let seen = groups.entry(grouping.key(&other.labels, &mut key), Points::default);
        let before = seen.bytes();
        mark(seen, other);
        meter.spend(other.points.cells.len(), seen.bytes() - before)?;
    }
    for series in all {
        let seen = groups.get_mut(grouping.key(&series.labels, &mut key));
        let matched = |step| seen.as_ref().is_some_and(|seen| is_present(seen.get(step)));
        series.points.update(|step, value| if matched(step) == wanted { value } else { ABSENT });
        meter.spend(series.points.cells.len(), 0)?;
    }
    Ok(())
}

/// Gives `seen` a value at each step where `series` has one.
fn mark(seen: &mut Points, series: &Series) {
    let cells = seen.cover(series.points.steps(), ABSENT);
    series.points().for_each(|(step, _)| cells[step - series.points.first] = 1.0);
}

/// The series of the "one" side that share their matching labels.
#[derive(Default)]
struct Group<'a> {
    ones: Vec<&'a Series>,
    /// The first series of the other side that matched, and the steps at which later ones did.
    first_match: Option<&'a Series>,
    matched: Points,
}

impl Matching {
    fn apply(
        &self,
        many: &[Series],
        ones: &[Series],
        meter: &mut Meter<'_>,
    ) -> Result<Vec<Series>> {
        let (mut groups, mut key) = (Table::<Group<'_>>::default(), Vec::new());
        for one in ones {
            groups.entry(self.grouping.key(&one.labels, &mut key), Group::default).ones.push(one);
        }
        self.refuse_ambiguous(&groups, many, meter)?;

        // Duplicates are errors even where a comparison would drop them, so it filters last.
        let (mut results, mut filtered) = (Vec::with_capacity(many.len()), Vec::new());
        for series in many {
            let Some(group) = groups.get_mut(self.grouping.key(&series.labels, &mut key)) else {
                continue;
            };
            if self.copied.is_none() {
                group.claim(series)?;
            }
            for one in &group.ones {
                meter.spend(0, 0)?;
                let Some(steps) = series.points.overlap(&one.points) else { continue };
                let labels = self.result_labels(&series.labels, &one.labels);
                let combine = |operator: Operator| {
                    let pairs = series
                        .points
                        .slice(steps.clone())
                        .iter()
                        .zip(one.points.slice(steps.clone()));
                    let cells =
                        pairs.map(|(&own, &other)| self.combine(operator, own, other)).collect();
                    Series { labels: labels.clone(), points: Points { first: steps.start, cells } }
                };
                if self.operator.is_filter() && self.copied.is_some() {
                    filtered.push(combine(Operator::Add));
                }
                let result = combine(self.operator);
                meter.spend(steps.len(), result.bytes())?;
                results.push(result);
            }
        }
        distinct(filtered, meter)?;
        Ok(results)
    }

    #[inline]
    fn combine(&self, operator: Operator, many: f64, one: f64) -> f64 {
        let (left, right) = if self.swapped { (one, many) } else { (many, one) };
        if is_present(left) && is_present(right) {
            operator.apply(left, right, left)
        } else {
            ABSENT
        }
    }

    /// Fails if the "one" side has two series in a group at a step where the other side has any.
    fn refuse_ambiguous(
        &self,
        groups: &Table<Group<'_>>,
        many: &[Series],
        meter: &mut Meter<'_>,
    ) -> Result<()> {
        let mut busy = None;
        for (key, group) in groups.entries.iter().filter(|(_, group)| group.ones.len() > 1) {
            let busy = busy.get_or_insert_with(|| {
                let mut busy = Points::default();
                many.iter().for_each(|series| mark(&mut busy, series));
                busy
            });
            let mut holders = hashbrown::HashMap::new();
            for one in &group.ones {
                meter.spend(one.points.cells.len(), 0)?;
                for (step, _) in one.points().filter(|(step, _)| is_present(busy.get(*step))) {
                    let Some(earlier) = holders.insert(step, &one.labels) else { continue };
                    return Err(QueryError::Execution(format!(
                        "found duplicate series for the match group {key} on the {} hand-side of \
                         the operation: [{earlier}, {}];many-to-many matching not allowed: \
                         matching labels must be unique on one side",
                        if self.swapped { "left" } else { "right" },
                        one.labels,
                    )));
                }
            }
        }
        Ok(())
    }

    fn result_labels(&self, many: &Labels, one: &Labels) -> Labels {
        let matched_on = |name: &[u8]| self.grouping.lists(name) != self.grouping.is_without();
        let own = many.filter(|name| {
            (self.operator.is_filter() || !describes_metric(name))
                && (self.copied.is_some() || matched_on(name))
        });
        self.copied.iter().flatten().fold(own, |labels, name| labels.with(name, one.get(name)))
    }
}

impl<'a> Group<'a> {
    /// Fails if another series has matched this group at a step where `series` does.
    fn claim(&mut self, series: &'a Series) -> Result<()> {
        let Some(first) = self.first_match else {
            self.first_match = Some(series);
            return Ok(());
        };
        let has_partner = |step| self.ones.iter().any(|one| is_present(one.points.get(step)));
        let mut own = series.points.clone();
        own.update(|step, value| if has_partner(step) { value } else { ABSENT });
        let meets_first = own.present().any(|(step, _)| is_present(first.points.get(step)));
        if meets_first || self.matched.absorb(&own).is_err() {
            return Err(QueryError::Execution(
                "multiple matches for labels: many-to-one matching must be explicit \
                 (group_left/group_right)"
                    .into(),
            ));
        }
        Ok(())
    }
}
