//! The part of a query that runs on the results of its fragments.

use twinmon_model::Column;

use crate::{
    Budget, Labels, Notes, Partial, Series,
    aggregate::{Aggregation, Groups},
    answer::distinct,
    budget::Meter,
    error::{QueryError, Result},
    fold::nan_first,
    grid::{ABSENT, Points, Scalar, is_present},
    histogram::HistogramFunction,
    join::Join,
    labels::Grouping,
    math::spell,
    ranking::Ranking,
    relabel::Relabel,
    stage::Stage,
    window::Window,
};

/// An expression that yields series. A scalar is one series without labels or gaps.
#[derive(Debug)]
pub(crate) enum Node {
    /// A scalar that needs no data.
    Known(Scalar),
    /// The result of the fragment with this number.
    Fragment(usize),
    /// A function of a fragment's samples, whose arguments need data.
    Window {
        fragment: usize,
        window: Window,
        arguments: Vec<Node>,
    },
    Stage {
        input: Box<Node>,
        stage: Stage,
        arguments: Vec<Node>,
    },
    /// An input that is a fragment has been aggregated in part already.
    Aggregate {
        input: Box<Node>,
        grouping: Grouping,
        aggregation: Aggregation,
        parameter: Vec<Node>,
    },
    Ranking {
        input: Box<Node>,
        grouping: Grouping,
        wanted: Box<Node>,
        largest: bool,
    },
    Join(Box<(Node, Node, Join)>),
    Histogram {
        input: Box<Node>,
        function: HistogramFunction,
        arguments: Vec<Node>,
    },
    Relabel(Box<(Node, Relabel)>),
    /// A series with these labels in the gaps of the input, which is at most one series.
    Absent(Box<Node>, Labels),
    Scalar(Box<Node>),
    Sort {
        input: Box<Node>,
        descending: bool,
    },
}

impl Node {
    /// The values of `nodes`, unless one of them needs data.
    pub fn all_known(nodes: &[Node]) -> Option<Vec<Scalar>> {
        let known =
            |node: &Node| if let Node::Known(value) = node { Some(value.clone()) } else { None };
        nodes.iter().map(known).collect()
    }
}

pub(crate) struct Finisher<'a> {
    pub warnings: Notes,
    pub infos: Notes,
    partials: &'a mut [Partial],
    meter: Meter<'a>,
}

impl<'a> Finisher<'a> {
    pub fn new(partials: &'a mut [Partial], warnings: Notes, budget: &'a Budget) -> Self {
        Self { warnings, infos: Notes::default(), partials, meter: Meter::new(budget) }
    }

    pub fn take(&mut self, fragment: usize) -> Partial {
        std::mem::take(&mut self.partials[fragment])
    }

    /// The series of `node` over `steps` steps. Their labels are distinct and none is empty.
    pub fn vector(&mut self, node: Node, steps: usize) -> Result<Vec<Series>> {
        match node {
            Node::Known(scalar) => self.generate(Labels::default(), steps, |step| scalar.at(step)),
            Node::Fragment(number) => self.fragment(number),
            Node::Window { fragment, window, arguments } => {
                self.window(fragment, &window, arguments)
            }
            Node::Stage { input, stage, arguments } => self.stage(*input, &stage, arguments, steps),
            Node::Aggregate { input, grouping, aggregation, parameter } => {
                self.aggregate(*input, &grouping, &aggregation, parameter, steps)
            }
            Node::Ranking { input, grouping, wanted, largest } => {
                self.rank(*input, &grouping, *wanted, largest, steps)
            }
            Node::Join(join) => self.join(*join, steps),
            Node::Histogram { input, function, arguments } => {
                self.histogram(*input, function, arguments, steps)
            }
            Node::Relabel(relabel) => {
                relabel.1.apply(self.vector(relabel.0, steps)?, &mut self.meter)
            }
            Node::Absent(input, labels) => self.absent(*input, labels, steps),
            Node::Scalar(input) => self.only(*input, steps),
            Node::Sort { input, descending } => self.sort(*input, descending, steps),
        }
    }

    /// The values of `node`, which is a scalar.
    pub fn scalar(&mut self, node: Node, steps: usize) -> Result<Scalar> {
        if let Node::Known(scalar) = node {
            return Ok(scalar);
        }
        let values = self.vector(node, steps)?.pop().map(|series| series.points.cells);
        Ok(Scalar::Steps(values.unwrap_or_default().into()))
    }

    fn scalars(&mut self, nodes: Vec<Node>, steps: usize) -> Result<Vec<Scalar>> {
        nodes.into_iter().map(|node| self.scalar(node, steps)).collect()
    }

    fn generate(
        &mut self,
        labels: Labels,
        steps: usize,
        value: impl FnMut(usize) -> f64,
    ) -> Result<Vec<Series>> {
        self.meter.spend(steps, 8 * steps)?;
        distinct(vec![Series { labels, points: Points::from_fn(0..steps, value) }], &mut self.meter)
    }

    /// Sorted, so that the order does not depend on which pair holds what.
    fn fragment(&mut self, number: usize) -> Result<Vec<Series>> {
        let mut all = self.take(number).series;
        all.sort_by(|left, right| left.labels.cmp(&right.labels));
        match all.windows(2).any(|pair| pair[0].labels == pair[1].labels) {
            true => distinct(all, &mut self.meter),
            false => Ok(all),
        }
    }

    fn window(
        &mut self,
        fragment: usize,
        window: &Window,
        arguments: Vec<Node>,
    ) -> Result<Vec<Series>> {
        let arguments = self.scalars(arguments, window.ends.steps)?;
        let mut all = Vec::new();
        for twinmon_model::Series { key, mut column } in self.take(fragment).samples {
            let labels = Labels::of_series(key.attribute.view(), &key.server).without_name();
            let mut series = Series { labels, points: Points::default() };
            window.evaluate(&mut column, &arguments, &mut series.points, &mut self.meter)?;
            self.meter.spend(column.len(), series.bytes())?;
            all.push(series);
        }
        all.sort_by(|left, right| left.labels.cmp(&right.labels));
        distinct(all, &mut self.meter)
    }

    fn stage(
        &mut self,
        input: Node,
        stage: &Stage,
        arguments: Vec<Node>,
        steps: usize,
    ) -> Result<Vec<Series>> {
        let arguments = self.scalars(arguments, steps)?;
        let input_steps =
            if let Stage::Subquery { inner, .. } = stage { inner.steps } else { steps };
        let (mut all, mut scratch) = (self.vector(input, input_steps)?, Column::default());
        let mut renamed = false;
        for series in &mut all {
            let before = series.points.bytes();
            stage.apply(&mut series.points, &arguments, &mut scratch, &mut self.meter)?;
            self.meter.spend(0, series.points.bytes().saturating_sub(before))?;
            if !stage.keeps_name() {
                let labels = series.labels.without_name();
                renamed |= labels != std::mem::replace(&mut series.labels, labels.clone());
            }
        }
        all.retain_mut(|series| series.points.trim());
        if renamed { distinct(all, &mut self.meter) } else { Ok(all) }
    }

    fn aggregate(
        &mut self,
        input: Node,
        grouping: &Grouping,
        aggregation: &Aggregation,
        parameter: Vec<Node>,
        steps: usize,
    ) -> Result<Vec<Series>> {
        let parameter = self.scalars(parameter, steps)?;
        warn_of_fraction(&parameter, &mut self.warnings);
        let (mut groups, mut key) = (Groups::new(aggregation), Vec::new());
        if let Node::Fragment(number) = input {
            groups.merge(self.take(number).groups);
        } else {
            for Series { labels, points } in self.vector(input, steps)? {
                let bytes = groups.add(grouping.key(&labels, &mut key), &points);
                self.meter.spend(points.cells.len(), bytes)?;
            }
        }
        groups.finish(&parameter, &mut self.meter)
    }

    fn rank(
        &mut self,
        input: Node,
        grouping: &Grouping,
        wanted: Node,
        largest: bool,
        steps: usize,
    ) -> Result<Vec<Series>> {
        let wanted = self.scalar(wanted, steps)?;
        if wanted.values().iter().any(|k| k.is_nan()) {
            return Err(QueryError::Execution("Parameter value is NaN".into()));
        }
        if let Some(&k) = wanted.values().iter().find(|&&k| k >= i64::MAX as f64) {
            return Err(QueryError::Execution(format!(
                "Scalar value {} overflows int64",
                spell(k)
            )));
        }
        let (mut ranking, mut key) = (Ranking::new(wanted, largest), Vec::new());
        for Series { labels, points } in self.vector(input, steps)? {
            let bytes = ranking.add(grouping.key(&labels, &mut key), || labels.clone(), &points);
            self.meter.spend(points.cells.len(), bytes)?;
        }
        ranking.finish(&mut self.meter)
    }

    fn join(
        &mut self,
        (left, right, join): (Node, Node, Join),
        steps: usize,
    ) -> Result<Vec<Series>> {
        join.apply(self.vector(left, steps)?, self.vector(right, steps)?, &mut self.meter)
    }

    fn histogram(
        &mut self,
        input: Node,
        function: HistogramFunction,
        arguments: Vec<Node>,
        steps: usize,
    ) -> Result<Vec<Series>> {
        let (arguments, input) = (self.scalars(arguments, steps)?, self.vector(input, steps)?);
        if function == HistogramFunction::Quantile {
            warn_of_fraction(&arguments, &mut self.warnings);
        }
        function.apply(&input, &arguments, (&mut self.warnings, &mut self.infos), &mut self.meter)
    }

    fn absent(&mut self, input: Node, labels: Labels, steps: usize) -> Result<Vec<Series>> {
        let any = self.vector(input, steps)?.pop().map(|series| series.points).unwrap_or_default();
        self.generate(labels, steps, |step| if is_present(any.get(step)) { ABSENT } else { 1.0 })
    }

    /// At each step the value of the only series that has one, or else NaN.
    fn only(&mut self, input: Node, steps: usize) -> Result<Vec<Series>> {
        let mut values = vec![None; steps];
        for (step, value) in self.vector(input, steps)?.iter().flat_map(Series::points) {
            values[step] = Some(values[step].map_or(value, |_| f64::NAN));
        }
        self.generate(Labels::default(), steps, |step| values[step].unwrap_or(f64::NAN))
    }

    /// By the values at the first step, with NaN last.
    fn sort(&mut self, input: Node, descending: bool, steps: usize) -> Result<Vec<Series>> {
        let mut all = self.vector(input, steps)?;
        let score = |series: &Series| series.points.get(0) * if descending { 1.0 } else { -1.0 };
        all.sort_by(|left, right| nan_first(&score(right), &score(left)));
        Ok(all)
    }
}

/// Warns if the first of `arguments`, a quantile, is ever outside 0 to 1.
pub(crate) fn warn_of_fraction(arguments: &[Scalar], warnings: &mut Notes) {
    let mut values = arguments.iter().take(1).flat_map(Scalar::values);
    if let Some(&value) = values.find(|value| !(0.0..=1.0).contains(*value)) {
        let value = spell(value);
        warnings.add(|| {
            format!("PromQL warning: quantile value should be between 0 and 1, got {value}")
        });
    }
}
