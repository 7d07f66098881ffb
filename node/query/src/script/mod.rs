//! Runs scripts in the format of Prometheus's `promqltest`.
//!
//! Samples are held in memory exactly as loaded, several to a minute if the script says so: the
//! scripts test the engine, not the store.

mod expect;
mod syntax;

use std::collections::BTreeMap;

use twinmon_model::{Attribute, Column, INSTANCE_LABEL, NAME_LABEL, Series, SeriesKey, Server};

use self::{
    expect::Expectation,
    syntax::{Cell, parse_evaluation, parse_series, parse_time},
};
use crate::{Budget, Labels, Plan, Query, QueryError, TIMEOUT_MAX, evaluate};

/// One `eval` of a script.
#[derive(Debug)]
pub struct Case {
    /// Its line, counting from 1.
    pub line: usize,
    /// Its expression.
    pub expression: String,
    /// How it went.
    pub outcome: Outcome,
}

/// How a case went.
#[derive(Debug, PartialEq, Eq)]
pub enum Outcome {
    /// As expected.
    Passed,
    /// As expected only with [`Query::widens_short_ranges`] off.
    PassedWithoutWidening,
    /// Otherwise, in this way.
    Failed(String),
    /// Not judged, for this reason.
    Skipped(String),
}

/// Runs every case of `script`. Fails on the first line that it cannot read.
pub fn run(script: &str) -> Result<Vec<Case>, String> {
    let lines: Vec<_> = (1..).zip(script.lines().map(str::trim)).collect();
    let (mut data, mut cases) = (Data::default(), Vec::new());
    for block in lines.split(|(_, text)| text.is_empty() || text.starts_with('#')) {
        let starts_command = |text: &str| {
            let word = text.split_whitespace().next().unwrap_or_default();
            matches!(
                word,
                "clear"
                    | "load"
                    | "load_with_nhcb"
                    | "eval"
                    | "eval_fail"
                    | "eval_warn"
                    | "eval_info"
                    | "eval_ordered"
            )
        };
        for command in block.chunk_by(|_, next| !starts_command(next.1)) {
            let (line, head) = command[0];
            let body: Vec<_> = command[1..].iter().map(|(_, text)| *text).collect();
            let outcome =
                data.obey(head, &body).map_err(|cause| format!("line {line}: {cause}"))?;
            cases.extend(outcome.map(|(expression, outcome)| Case { line, expression, outcome }));
        }
    }
    Ok(cases)
}

/// What has been loaded: floats, and `None` where there is a native histogram.
#[derive(Default)]
struct Data(BTreeMap<SeriesKey, BTreeMap<i64, Option<f64>>>);

impl Data {
    fn obey(&mut self, head: &str, body: &[&str]) -> Result<Option<(String, Outcome)>, String> {
        match head.split_once(char::is_whitespace).unwrap_or((head, "")) {
            ("clear", "") => self.0.clear(),
            (command @ ("load" | "load_with_nhcb"), step) => {
                for line in body {
                    self.load(line, parse_time(step.trim())?, command != "load")?;
                }
            }
            (command, rest) if command.starts_with("eval") => {
                // `eval_fail` is an older way to say `expect fail`, and so on.
                let implied = command.strip_prefix("eval_").map(|kind| format!("expect {kind}"));
                let body: Vec<_> = body.iter().copied().chain(implied.as_deref()).collect();
                let query = parse_evaluation(rest)?;
                let outcome = self.judge(&query, &Expectation::parse(&body, &query)?);
                return Ok(Some((query.text, outcome)));
            }
            _ => return Err(format!("unknown command {head:?}")),
        }
        Ok(None)
    }

    fn load(&mut self, line: &str, step_ms: i64, also_native: bool) -> Result<(), String> {
        let (labels, cells) = parse_series(line)?;
        let base = labels.get(NAME_LABEL).strip_suffix("_bucket").filter(|_| also_native);
        let native = base.map(|base| labels.with(NAME_LABEL, base).with("le", ""));
        for (time_ms, cell) in (0..).map(|step| step * step_ms).zip(cells) {
            let value = match cell {
                Cell::Gap => continue,
                Cell::Float(value) => Some(value),
                Cell::Histogram => None,
            };
            self.0.entry(key(&labels)?).or_default().insert(time_ms, value);
            if let Some(native) = &native {
                self.0.entry(key(native)?).or_default().insert(time_ms, None);
            }
        }
        Ok(())
    }

    fn judge(&self, query: &Query, expectation: &Expectation) -> Outcome {
        let budget = Budget::new(TIMEOUT_MAX);
        match Plan::new(query, &budget) {
            Err(error @ QueryError::Experimental(_)) => return Outcome::Skipped(error.to_string()),
            Ok((_, fragments)) if fragments.iter().any(|part| self.reads_histogram(part)) => {
                return Outcome::Skipped("it reads a native histogram".into());
            }
            _ => {}
        }
        let floats = |(key, samples): (&SeriesKey, &BTreeMap<i64, Option<f64>>)| {
            let samples = samples.iter().filter_map(|(&time, &value)| Some((time, value?)));
            let (times, values) = samples.unzip();
            Series { key: key.clone(), column: Column { times, values } }
        };
        let storage: Vec<_> = self.0.iter().map(floats).collect();
        let check = |query: &Query| {
            expectation.check(evaluate(query, &storage, &budget))?;
            let Some(wider) = expectation.as_middle_of_range(query) else { return Ok(()) };
            expectation.check_middle(evaluate(&wider, &storage, &budget), query.start)
        };
        match check(query) {
            Ok(()) => Outcome::Passed,
            Err(_) if check(&Query { widens_short_ranges: false, ..query.clone() }).is_ok() => {
                Outcome::PassedWithoutWidening
            }
            Err(cause) => Outcome::Failed(cause),
        }
    }

    fn reads_histogram(&self, fragment: &crate::Fragment) -> bool {
        let selection = fragment.selection();
        let selected = self.0.iter().filter(|(key, _)| selection.selectors[0].matches(key));
        selected.into_iter().any(|(_, samples)| {
            let in_range = |(time, _): &(&i64, _)| {
                (selection.range.from.0..=selection.range.to.0).contains(time)
            };
            let read = if fragment.reads_latest() { 1 } else { usize::MAX };
            samples.iter().rev().filter(in_range).take(read).any(|(_, value)| value.is_none())
        })
    }
}

fn key(labels: &Labels) -> Result<SeriesKey, String> {
    let others = labels.iter().filter(|(name, _)| ![NAME_LABEL, INSTANCE_LABEL].contains(name));
    let attribute = Attribute::new(labels.get(NAME_LABEL), others).map_err(|e| e.to_string())?;
    let server = Server::of_series(labels.get(INSTANCE_LABEL), attribute.view());
    Ok(SeriesKey { server: server.map_err(|error| error.to_string())?, attribute })
}
