//! From the syntax tree to a plan. Work goes into a fragment for as long as it concerns one series
//! at a time and its arguments need no data.

use std::time::{Duration, SystemTime};

use promql_parser::parser::{
    AggregateExpr, AtModifier, BinaryExpr, Expr, LabelModifier, MatrixSelector, Offset,
    SubqueryExpr, VectorMatchCardinality, VectorMatchFillValues, VectorSelector, token,
    value::ValueType,
};
use twinmon_model::{MINUTE_MS, Selector};

use crate::{
    Budget, Fragment, Grid, Notes, Query,
    aggregate::Aggregation,
    error::{QueryError, Result},
    finish::Node,
    fragment::Output,
    grid::{STEPS_MAX, Scalar},
    join::{Join, Matching},
    labels::Grouping,
    math::{Function, Operator},
    parse::{self, invalid},
    plan::TIME_MS_MAX,
    stage::Stage,
};

/// The deepest that expressions may nest. Each operator of a chain such as `a or b or c` counts.
const DEPTH_MAX: usize = 256;
/// What a part of an expression is reckoned to cost at least, in steps.
const PART_COST_MIN: usize = 256;
/// What a compiled regular expression is reckoned to take, for each byte of it.
const REGEX_BYTES_PER_BYTE: usize = 64;

pub(crate) struct Lowering<'a> {
    pub query: &'a Query,
    pub fragments: Vec<Fragment>,
    pub warnings: Notes,
    /// The steps of all parts so far, or the greatest number once a part can multiply its input.
    pub cost: usize,
    budget: &'a Budget,
    depth: usize,
}

impl<'a> Lowering<'a> {
    pub fn new(query: &'a Query, budget: &'a Budget) -> Self {
        let warnings = Notes::default();
        Self { query, fragments: Vec::new(), warnings, cost: 0, budget, depth: 0 }
    }

    /// The plan for a scalar or instant vector at the instants of `grid`.
    pub fn lower(&mut self, expression: &Expr, grid: Grid) -> Result<Node> {
        self.depth += 1;
        if self.depth > DEPTH_MAX {
            return Err(invalid(format!("the query nests deeper than {DEPTH_MAX} levels")));
        }
        self.budget.charge(0)?;
        self.cost = self.cost.saturating_add(grid.steps.max(PART_COST_MIN));
        let node = match expression {
            Expr::NumberLiteral(number) => Ok(Node::Known(Scalar::Constant(number.val))),
            Expr::Paren(inner) => self.lower(&inner.expr, grid),
            Expr::VectorSelector(selector) => self.latest(selector, grid, false),
            Expr::Unary(inner) => self.negate(&inner.expr, grid),
            Expr::Binary(binary) => self.binary(binary, grid),
            Expr::Aggregate(aggregate) => self.aggregate(aggregate, grid),
            Expr::Call(call) => self.call(call, grid),
            _ => Err(invalid("expected a scalar or an instant vector")),
        };
        self.depth -= 1;
        node
    }

    /// Adds a fragment and returns its number.
    pub fn add(&mut self, fragment: Fragment) -> usize {
        self.fragments.push(fragment);
        self.fragments.len() - 1
    }

    pub fn latest(
        &mut self,
        parsed: &VectorSelector,
        grid: Grid,
        timestamps: bool,
    ) -> Result<Node> {
        let instants = self.shift(grid, &parsed.at, &parsed.offset)?;
        let fragment = Fragment::latest(self.selector(parsed)?, instants, timestamps);
        Ok(Node::Fragment(self.add(fragment)))
    }

    fn selector(&self, parsed: &VectorSelector) -> Result<Selector> {
        let text: usize = parsed.matchers.matchers.iter().map(|matcher| matcher.value.len()).sum();
        self.budget.charge(text * REGEX_BYTES_PER_BYTE)?;
        parse::selector(parsed)
    }

    /// The matchers of a range selector, the ends of its ranges, and their length.
    pub fn range_selector(
        &self,
        matrix: &MatrixSelector,
        grid: Grid,
    ) -> Result<(Selector, Grid, i64)> {
        let ends = self.shift(grid, &matrix.vs.at, &matrix.vs.offset)?;
        Ok((self.selector(&matrix.vs)?, ends, positive_ms(matrix.range)?))
    }

    /// The ends of a subquery's ranges, and the multiples of its step that lie in any of them.
    pub fn subquery_grids(&self, subquery: &SubqueryExpr, grid: Grid) -> Result<(Grid, Grid)> {
        let ends = self.shift(grid, &subquery.at, &subquery.offset)?;
        let step_ms = subquery.step.map_or(Ok(MINUTE_MS), positive_ms)?;
        let first = (ends.first_ms - positive_ms(subquery.range)?).div_euclid(step_ms) + 1;
        let steps = (ends.last_ms().div_euclid(step_ms) - first + 1) as usize;
        if steps > STEPS_MAX {
            let cause = format!("a subquery has {steps} steps; the limit is {STEPS_MAX}");
            return Err(QueryError::Invalid(cause));
        }
        Ok((ends, Grid { first_ms: first * step_ms, step_ms, steps }))
    }

    /// The instants that `grid`'s become under `@` and `offset`.
    fn shift(&self, grid: Grid, at: &Option<AtModifier>, offset: &Option<Offset>) -> Result<Grid> {
        let pinned_ms = at.as_ref().map(|at| match at {
            AtModifier::Start => self.query.start.0,
            AtModifier::End => self.query.end().0,
            AtModifier::At(time) => match time.duration_since(SystemTime::UNIX_EPOCH) {
                Ok(after) => milliseconds(after),
                Err(before) => -milliseconds(before.duration()),
            },
        });
        if pinned_ms.is_some_and(|time| time.abs() > TIME_MS_MAX) {
            return Err(invalid("timestamp out of bounds for @ modifier"));
        }
        let offset_ms = offset.as_ref().map_or(0, |offset| match offset {
            Offset::Pos(duration) => milliseconds(*duration),
            Offset::Neg(duration) => -milliseconds(*duration),
        });
        Ok(Grid {
            first_ms: pinned_ms.unwrap_or(grid.first_ms) - offset_ms,
            step_ms: if at.is_some() { 0 } else { grid.step_ms },
            steps: grid.steps,
        })
    }

    /// `stage` applied to each series of `input`, in its fragment if that is possible.
    pub fn stage(&mut self, input: Node, stage: Stage, arguments: Vec<Node>) -> Node {
        if let (Node::Fragment(number), Some(known)) = (&input, Node::all_known(&arguments)) {
            let fragment = &mut self.fragments[*number];
            // Series that lost their names may have become one, whose ranges span both.
            let may_have_merged = !fragment.keeps_name && !fragment.selects_one_metric();
            if !(may_have_merged && matches!(stage, Stage::Subquery { .. })) {
                fragment.keeps_name &= stage.keeps_name();
                fragment.stages.push((stage, known));
                return input;
            }
        }
        if matches!(stage, Stage::Subquery { .. }) {
            self.cost = usize::MAX;
        }
        Node::Stage { input: Box::new(input), stage, arguments }
    }

    /// The scalar that is `value` at each of `steps` steps.
    pub fn known(&self, steps: usize, value: impl Fn(usize) -> f64) -> Result<Node> {
        self.budget.charge(8 * steps)?;
        Ok(Node::Known(match steps {
            1 => Scalar::Constant(value(0)),
            _ => Scalar::Steps((0..steps).map(value).collect()),
        }))
    }

    fn negate(&mut self, operand: &Expr, grid: Grid) -> Result<Node> {
        match self.lower(operand, grid)? {
            Node::Known(Scalar::Constant(value)) => Ok(Node::Known(Scalar::Constant(-value))),
            Node::Known(scalar) => self.known(grid.steps, |step| -scalar.at(step)),
            input => Ok(self.stage(input, Stage::Function(Function::NEGATE), Vec::new())),
        }
    }

    fn binary(&mut self, binary: &BinaryExpr, grid: Grid) -> Result<Node> {
        let (left, right) = (self.lower(&binary.lhs, grid)?, self.lower(&binary.rhs, grid)?);
        self.combine(binary, left, right, grid)
    }

    fn combine(
        &mut self,
        binary: &BinaryExpr,
        left: Node,
        right: Node,
        grid: Grid,
    ) -> Result<Node> {
        let modifier = binary.modifier.clone().unwrap_or_default();
        if modifier.fill_values != VectorMatchFillValues::default() {
            return Err(QueryError::Experimental("the fill modifier".into()));
        }
        let grouping = grouping(&modifier.matching).unwrap_or_else(|| Grouping::new(&[], true));
        let Some(operator) = Operator::of_token(binary.op.id(), modifier.return_bool) else {
            let join = match binary.op.id() {
                token::T_LAND => Join::And(grouping),
                token::T_LOR => Join::Or(grouping),
                _ => Join::Unless(grouping),
            };
            return Ok(Node::Join(Box::new((left, right, join))));
        };
        let is_scalar = |side: &Expr| side.value_type() == ValueType::Scalar;
        let with_scalar = |swapped| Stage::Operator { operator, swapped };
        Ok(match (is_scalar(&binary.lhs), is_scalar(&binary.rhs), left, right) {
            (true, true, Node::Known(left), Node::Known(right)) => {
                let constant =
                    matches!((&left, &right), (Scalar::Constant(_), Scalar::Constant(_)));
                let value = |step| operator.apply(left.at(step), right.at(step), 0.0);
                self.known(if constant { 1 } else { grid.steps }, value)?
            }
            (_, true, left, right) => self.stage(left, with_scalar(false), vec![right]),
            (true, _, left, right) => self.stage(right, with_scalar(true), vec![left]),
            (_, _, left, right) => {
                let copied = modifier.card.labels().map(|labels| labels.labels.clone());
                let swapped = matches!(modifier.card, VectorMatchCardinality::OneToMany(_));
                let join = Join::Values(Matching { operator, grouping, copied, swapped });
                Node::Join(Box::new((left, right, join)))
            }
        })
    }

    fn aggregate(&mut self, aggregate: &AggregateExpr, grid: Grid) -> Result<Node> {
        let mut grouping = grouping(&aggregate.modifier).unwrap_or_default();
        let aggregation = match aggregate.op.id() {
            token::T_SUM => Aggregation::Sum,
            token::T_AVG => Aggregation::Mean,
            token::T_MIN => Aggregation::Min,
            token::T_MAX => Aggregation::Max,
            token::T_COUNT => Aggregation::Count,
            token::T_GROUP => Aggregation::Group,
            token::T_STDDEV => Aggregation::Deviation,
            token::T_STDVAR => Aggregation::Variance,
            token::T_QUANTILE => Aggregation::Quantile,
            token::T_COUNT_VALUES => {
                let label = label_name(aggregate.param.as_deref())?;
                grouping.disregard(&label);
                Aggregation::CountValues(label)
            }
            token::T_TOPK | token::T_BOTTOMK => return self.ranking(aggregate, grouping, grid),
            _ => return Err(QueryError::Experimental(format!("the aggregation {}", aggregate.op))),
        };
        let parameter = aggregate.param.iter().filter(|_| aggregation == Aggregation::Quantile);
        let parameter =
            parameter.map(|fraction| self.lower(fraction, grid)).collect::<Result<_>>()?;
        let input = self.lower(&aggregate.expr, grid)?;
        Ok(self.group(input, grouping, aggregation, parameter))
    }

    pub fn group(
        &mut self,
        input: Node,
        grouping: Grouping,
        aggregation: Aggregation,
        parameter: Vec<Node>,
    ) -> Node {
        if let Node::Fragment(number) = input {
            self.fragments[number].output = Output::Groups(grouping.clone(), aggregation.clone());
        }
        Node::Aggregate { input: Box::new(input), grouping, aggregation, parameter }
    }

    fn ranking(
        &mut self,
        aggregate: &AggregateExpr,
        grouping: Grouping,
        grid: Grid,
    ) -> Result<Node> {
        let wanted = aggregate.param.as_ref().ok_or_else(|| invalid("k is missing"))?;
        let (wanted, input) = (self.lower(wanted, grid)?, self.lower(&aggregate.expr, grid)?);
        let largest = aggregate.op.id() == token::T_TOPK;
        if let (Node::Fragment(number), Node::Known(wanted)) = (&input, &wanted) {
            let (grouping, wanted) = (grouping.clone(), wanted.clone());
            self.fragments[*number].output = Output::Ranking { grouping, wanted, largest };
        }
        Ok(Node::Ranking { input: Box::new(input), grouping, wanted: Box::new(wanted), largest })
    }
}

fn grouping(modifier: &Option<LabelModifier>) -> Option<Grouping> {
    modifier.as_ref().map(|names| Grouping::new(&names.labels().labels, !names.is_include()))
}

pub(crate) fn unwrap_parentheses(mut expression: &Expr) -> &Expr {
    while let Expr::Paren(inner) = expression {
        expression = &inner.expr;
    }
    expression
}

/// The text of an argument that must be a string.
pub(crate) fn text(argument: Option<&Expr>) -> Result<String> {
    match argument.map(unwrap_parentheses) {
        Some(Expr::StringLiteral(text)) => Ok(text.val.clone()),
        _ => Err(invalid("expected a string")),
    }
}

pub(crate) fn label_name(argument: Option<&Expr>) -> Result<String> {
    Some(text(argument)?)
        .filter(|name| !name.is_empty())
        .ok_or_else(|| invalid("invalid label name \"\""))
}

fn milliseconds(duration: Duration) -> i64 {
    (duration.as_secs_f64() * 1000.0).round() as i64
}

pub(crate) fn positive_ms(duration: Duration) -> Result<i64> {
    Some(milliseconds(duration))
        .filter(|&ms| ms > 0)
        .ok_or_else(|| invalid("duration must be greater than 0"))
}
