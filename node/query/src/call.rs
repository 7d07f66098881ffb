//! From function calls to a plan.

use promql_parser::parser::{Call, Expr, value::ValueType};
use twinmon_model::{Matcher, NAME_LABEL, Operator};

use crate::{
    Fragment, Grid, Labels,
    aggregate::Aggregation,
    error::{QueryError, Result},
    finish::{Node, warn_of_fraction},
    fragment::Source,
    grid::Scalar,
    histogram::HistogramFunction,
    labels::Grouping,
    lower::{Lowering, label_name, positive_ms, text, unwrap_parentheses},
    math::Function,
    parse::{self, invalid},
    relabel::{NewValue, Relabel},
    stage::Stage,
    window::{RangeFunction, SHORT_RANGE_MS, Window, seconds},
};

impl Lowering<'_> {
    pub(crate) fn call(&mut self, call: &Call, grid: Grid) -> Result<Node> {
        let name = call.func.name;
        if call.func.experimental {
            return Err(QueryError::Experimental(format!("the function {name}")));
        }
        // Every stable function has at most one argument that holds series.
        let (mut subject, mut scalars) = (None, Vec::new());
        for argument in &call.args.args {
            match argument.value_type() {
                ValueType::Scalar => scalars.push(self.lower(argument, grid)?),
                ValueType::Vector | ValueType::Matrix => {
                    subject = Some(unwrap_parentheses(argument))
                }
                ValueType::String => {}
            }
        }
        let Some(subject) = subject else { return self.without_series(name, scalars, grid) };
        let input = match (name, RangeFunction::named(name, grid), subject) {
            (_, Some(function), _) => return self.over_range(function, subject, scalars, grid),
            ("timestamp", _, Expr::VectorSelector(parsed)) => {
                return self.latest(parsed, grid, true);
            }
            ("absent_over_time", ..) => {
                self.over_range(RangeFunction::Present, subject, Vec::new(), grid)?
            }
            _ => self.lower(subject, grid)?,
        };
        self.of_vector(call, subject, input, scalars, grid)
    }

    fn without_series(&mut self, name: &str, mut scalars: Vec<Node>, grid: Grid) -> Result<Node> {
        let time = || self.known(grid.steps, |step| seconds(grid.time_ms(step)));
        match (name, Function::named(name), scalars.pop()) {
            ("pi", ..) => Ok(Node::Known(Scalar::Constant(std::f64::consts::PI))),
            ("time", ..) => time(),
            // A scalar is evaluated as one series without labels already.
            ("vector", _, Some(scalar)) => Ok(scalar),
            (_, Some(calendar), None) => {
                let time = time()?;
                Ok(self.stage(time, Stage::Function(calendar), Vec::new()))
            }
            _ => Err(invalid(format!(
                "expected type vector in call to function '{name}', got scalar"
            ))),
        }
    }

    fn of_vector(
        &mut self,
        call: &Call,
        subject: &Expr,
        input: Node,
        mut arguments: Vec<Node>,
        grid: Grid,
    ) -> Result<Node> {
        let constant = |value| Node::Known(Scalar::Constant(value));
        let histogram = |input, function, arguments| Node::Histogram { input, function, arguments };
        let name = call.func.name;
        match name {
            "clamp_min" => arguments.push(constant(f64::INFINITY)),
            "clamp_max" => arguments.insert(0, constant(f64::NEG_INFINITY)),
            "label_replace" | "label_join" => self.cost = usize::MAX,
            "round" => arguments.resize_with(1, || constant(1.0)),
            "sort" | "sort_desc" if self.query.range.is_some() => self.warnings.add(|| {
                "PromQL warning: sort is ineffective for range queries since results are always \
                 ordered by labels"
                    .into()
            }),
            _ => {}
        }
        Ok(match name {
            "clamp" | "clamp_min" | "clamp_max" => self.stage(input, Stage::Clamp, arguments),
            "round" => self.stage(input, Stage::Round, arguments),
            "timestamp" => self.stage(input, Stage::Timestamp(grid), arguments),
            "scalar" => Node::Scalar(Box::new(input)),
            "sort" | "sort_desc" => {
                Node::Sort { input: Box::new(input), descending: name != "sort" }
            }
            "absent" | "absent_over_time" => {
                let any = self.group(input, Grouping::default(), Aggregation::Group, Vec::new());
                Node::Absent(Box::new(any), absent_labels(subject)?)
            }
            "label_replace" | "label_join" => Node::Relabel(Box::new((input, relabel(call)?))),
            "histogram_quantile" => {
                histogram(Box::new(input), HistogramFunction::Quantile, arguments)
            }
            "histogram_fraction" => {
                histogram(Box::new(input), HistogramFunction::Fraction, arguments)
            }
            // These read native histograms and ignore floats, which is all that twinmon stores.
            "histogram_avg" | "histogram_count" | "histogram_sum" | "histogram_stddev"
            | "histogram_stdvar" => {
                self.stage(input, Stage::Clamp, vec![constant(1.0), constant(0.0)])
            }
            _ => {
                let unknown = || invalid(format!("unknown function with name '{name}'"));
                self.stage(
                    input,
                    Stage::Function(Function::named(name).ok_or_else(unknown)?),
                    arguments,
                )
            }
        })
    }

    fn over_range(
        &mut self,
        function: RangeFunction,
        subject: &Expr,
        arguments: Vec<Node>,
        grid: Grid,
    ) -> Result<Node> {
        if let (RangeFunction::Quantile, Some(known)) = (function, Node::all_known(&arguments)) {
            warn_of_fraction(&known, &mut self.warnings);
        }
        let matrix = match subject {
            Expr::MatrixSelector(matrix) => matrix,
            Expr::Subquery(subquery) => {
                let (ends, inner) = self.subquery_grids(subquery, grid)?;
                let range_ms = positive_ms(subquery.range)?;
                let window = Window { function, ends, range_ms, widens: false };
                let input = self.lower(&subquery.expr, inner)?;
                return Ok(self.stage(input, Stage::Subquery { inner, window }, arguments));
            }
            _ => return Err(invalid("expected a range vector")),
        };
        let (selector, ends, range_ms) = self.range_selector(matrix, grid)?;
        let widens =
            self.query.widens_short_ranges && function.can_widen() && range_ms <= SHORT_RANGE_MS;
        let window = Window { function, ends, range_ms, widens };
        let mut fragment = Fragment::new(selector, ends, window.reach_ms(), Source::Samples);
        Ok(match Node::all_known(&arguments) {
            Some(known) => {
                fragment.keeps_name = function.keeps_name();
                fragment.source = Source::Window(window, known);
                Node::Fragment(self.add(fragment))
            }
            None => Node::Window { fragment: self.add(fragment), window, arguments },
        })
    }
}

fn relabel(call: &Call) -> Result<Relabel> {
    let argument = |position: usize| call.args.args.get(position).map(|argument| &**argument);
    let value = match call.func.name {
        "label_replace" => NewValue::Replace {
            replacement: text(argument(2))?,
            source: text(argument(3))?,
            regex: Matcher::compile(&text(argument(4))?)?,
        },
        _ => NewValue::Join {
            separator: text(argument(2))?,
            sources: (3..call.args.len())
                .map(|at| label_name(argument(at)))
                .collect::<Result<_>>()?,
        },
    };
    Ok(Relabel { target: label_name(argument(1))?, value })
}

/// The labels that a selector fixes with exactly one matcher, an equality.
fn absent_labels(subject: &Expr) -> Result<Labels> {
    let selector = match subject {
        Expr::VectorSelector(parsed) => parse::selector(parsed)?,
        Expr::MatrixSelector(matrix) => parse::selector(&matrix.vs)?,
        _ => return Ok(Labels::default()),
    };
    let mut values = std::collections::BTreeMap::new();
    for matcher in selector.0.iter().filter(|matcher| matcher.label() != NAME_LABEL) {
        // As in Prometheus, whatever follows an equality undoes it.
        if let Some(value) = values.get_mut(matcher.label()) {
            *value = "";
        } else if matcher.operator() == Operator::Equal {
            values.insert(matcher.label(), matcher.value());
        }
    }
    Ok(Labels::new(values))
}
