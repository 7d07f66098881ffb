//! What a case expects, and whether an answer is that.

use std::time::Duration;

use promql_parser::util::unquote_string;
use regex::Regex;
use twinmon_model::{Column, MINUTE_MS, Sample, Timestamp};

use super::syntax::{Cell, parse_evaluation, parse_series};
use crate::{Answer, Labels, Query, Value, error::Result};

/// The relative difference below which two values count as equal.
const TOLERANCE: f64 = 1e-6;

#[derive(Default)]
pub(super) struct Expectation {
    series: Vec<(Labels, Column)>,
    is_scalar: bool,
    is_ordered: bool,
    has_histogram: bool,
    text: Option<String>,
    /// `fail`, `warn`, `info`, `no_warn` or `no_info`, with what the message must match.
    messages: Vec<(String, Regex)>,
}

impl Expectation {
    pub fn parse(lines: &[&str], query: &Query) -> Result<Self, String> {
        let (mut expectation, mut times) = (Self::default(), query.clone());
        for line in lines {
            let directive = line.strip_prefix("expect ").map(str::trim);
            match directive.map(|rest| rest.split_once(' ').unwrap_or((rest, ""))) {
                Some(("ordered", _)) => expectation.is_ordered = true,
                Some(("string", quoted)) => expectation.text = Some(unquote_string(quoted)?),
                Some(("range", rest)) => {
                    times = parse_evaluation(&rest.replacen("vector", "range", 1))?
                }
                Some((kind @ ("fail" | "warn" | "info" | "no_warn" | "no_info"), message)) => {
                    expectation.messages.push((kind.to_owned(), message_pattern(message)?));
                }
                Some(_) => return Err(format!("unknown expectation {line:?}")),
                None => expectation.add_series(line, &times)?,
            }
        }
        Ok(expectation)
    }

    fn add_series(&mut self, line: &str, times: &Query) -> Result<(), String> {
        let (labels, cells) = parse_series(line)?;
        let step_ms = times.range.map_or(0, |(_, step)| step.as_millis() as i64);
        let mut column = Column::default();
        for (step, cell) in (0..).zip(cells) {
            match cell {
                Cell::Float(value) => {
                    column.push(Sample { time: Timestamp(times.start.0 + step * step_ms), value });
                }
                Cell::Histogram => self.has_histogram = true,
                Cell::Gap => {}
            }
        }
        self.is_scalar = line.parse::<f64>().is_ok();
        if !column.is_empty() {
            self.series.push((labels, column));
        }
        Ok(())
    }

    pub fn check(&self, outcome: Result<Answer>) -> Result<(), String> {
        let failure = self.messages.iter().find(|(kind, _)| kind == "fail");
        let answer = match (outcome, failure) {
            (Ok(answer), None) => answer,
            (Ok(_), Some(_)) => return Err("it should have failed".into()),
            (Err(error), Some((_, wanted))) if wanted.is_match(&error.to_string()) => return Ok(()),
            (Err(error), _) => return Err(format!("it failed with: {error}")),
        };
        for (kind, wanted) in &self.messages {
            let notes = if kind.ends_with("warn") { &answer.warnings.0 } else { &answer.infos.0 };
            if notes.iter().any(|note| wanted.is_match(note)) == kind.starts_with("no_") {
                return Err(format!("expected {kind} {wanted}, got {notes:?}"));
            }
        }
        let text = if let Value::Text(_, text) = &answer.value { Some(text) } else { None };
        if self.has_histogram || text != self.text.as_ref() {
            return Err(format!("got {:?}", answer.value));
        }
        if self.is_scalar && !matches!(answer.value, Value::Scalar(_)) {
            return Err(format!("expected a scalar, got {:?}", answer.value));
        }
        self.compare(answer.value.into_columns(), self.is_ordered)
    }

    /// An instant query must give the same as the middle step of a range query around it, unless
    /// its result depends on the query's own start and end or cannot be had over a range.
    pub fn as_middle_of_range(&self, query: &Query) -> Option<Query> {
        let fails = self.messages.iter().any(|(kind, _)| kind == "fail");
        let is_pinned = query.text.contains("start()") || query.text.contains("end()");
        let kind = crate::parse::parse(&query.text).ok()?.value_type().to_string();
        let comparable = !fails && !is_pinned && ["vector", "scalar"].contains(&&*kind);
        let minute = Duration::from_millis(MINUTE_MS as u64);
        let (start, range) = (query.start.minus(minute), Some((query.start.plus(minute), minute)));
        (comparable && query.range.is_none()).then(|| Query { start, range, ..query.clone() })
    }

    pub fn check_middle(&self, outcome: Result<Answer>, time: Timestamp) -> Result<(), String> {
        let outcome = outcome.map_err(|error| error.to_string()).and_then(|answer| {
            let mut all = answer.value.into_columns();
            all.iter_mut()
                .for_each(|(_, column)| column.trim(twinmon_model::TimeRange::new(time, time)));
            all.retain(|(_, column)| !column.is_empty());
            self.compare(all, false)
        });
        outcome.map_err(|cause| format!("as a range query: {cause}"))
    }

    fn compare(&self, mut got: Vec<(Labels, Column)>, is_ordered: bool) -> Result<(), String> {
        let mut wanted = self.series.clone();
        if !is_ordered {
            got.sort_by(|left, right| left.0.cmp(&right.0));
            wanted.sort_by(|left, right| left.0.cmp(&right.0));
        }
        let same = |(got, wanted): (&(Labels, Column), &(Labels, Column))| {
            let mut values = got.1.values.iter().zip(&wanted.1.values);
            got.0 == wanted.0
                && got.1.times == wanted.1.times
                && values.all(|(&a, &b)| is_close(a, b))
        };
        match got.len() == wanted.len() && got.iter().zip(&wanted).all(same) {
            true => Ok(()),
            false => Err(format!("expected {wanted:?}, got {got:?}")),
        }
    }
}

fn is_close(left: f64, right: f64) -> bool {
    let scale = (left.abs() + right.abs()).min(f64::MAX);
    left == right || (left.is_nan() && right.is_nan()) || (left - right).abs() / scale < TOLERANCE
}

/// The pattern for `msg: TEXT`, `regex: PATTERN` or nothing. Prometheus ends a note with a line and
/// column, which twinmon's notes lack, so that is taken off.
fn message_pattern(text: &str) -> Result<Regex, String> {
    let without_place = |text: &str, opening: &str| match text.trim().rsplit_once(opening) {
        Some((before, place)) if place.contains(':') && !place.contains(' ') => before.to_owned(),
        _ => text.trim().to_owned(),
    };
    let source = match text.split_once(':') {
        Some(("msg", message)) => format!("^{}$", regex::escape(&without_place(message, " ("))),
        Some(("regex", pattern)) => without_place(pattern, r" \("),
        _ if text.is_empty() => String::new(),
        _ => return Err(format!("expected msg: or regex: in {text:?}")),
    };
    Regex::new(&source).map_err(|error| error.to_string())
}
