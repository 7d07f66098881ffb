//! The lines of a script.

use std::{sync::LazyLock, time::Duration};

use regex::Regex;
use twinmon_model::{STALE_BITS, Timestamp, parse_duration};

use crate::{Labels, Query, parse_selector};

/// The most values that one `x` may stand for.
const REPEATS_MAX: usize = 10_000_000;

/// What a series has at one step.
#[derive(Clone, Copy)]
pub(super) enum Cell {
    Gap,
    Float(f64),
    Histogram,
}

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is a valid constant")
}

/// A duration or a number of seconds, as milliseconds.
pub(super) fn parse_time(text: &str) -> Result<i64, String> {
    let duration = parse_duration(text).map(|duration| duration.as_millis() as i64);
    duration
        .or_else(|error| text.parse().map(|time: Timestamp| time.0).map_err(|_| error.to_string()))
}

/// What follows `eval`.
pub(super) fn parse_evaluation(text: &str) -> Result<Query, String> {
    static INSTANT: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^\s*instant\s+at\s+(\S+)\s+(.*)$"));
    static RANGE: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^\s*range\s+from\s+(\S+)\s+to\s+(\S+)\s+step\s+(\S+)\s*(.*)$"));
    let time = |text| parse_time(text).map(Timestamp);
    if let Some((_, [at, expression])) = INSTANT.captures(text).map(|found| found.extract()) {
        return Ok(Query::instant(expression, time(at)?));
    }
    let found =
        RANGE.captures(text).ok_or("expected `instant at T` or `range from T to T step D`")?;
    let (_, [from, to, step, expression]) = found.extract();
    let step = Duration::from_millis(parse_time(step)?.unsigned_abs());
    Ok(Query::range(expression, time(from)?, time(to)?, step))
}

/// Labels followed by values. A bare number is a series without labels.
pub(super) fn parse_series(line: &str) -> Result<(Labels, Vec<Cell>), String> {
    static NAME: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"^[\w:]*\s*\{(?:[^{}"]|"(?:[^"\\]|\\.)*")*\}|^[\w:]+"#));
    static HISTOGRAM: LazyLock<Regex> = LazyLock::new(|| pattern(r"\{\{.*?\}\}([+-]\{\{.*?\}\})?"));
    if let Ok(value) = line.parse() {
        return Ok((Labels::default(), vec![Cell::Float(value)]));
    }
    let line = HISTOGRAM.replace_all(line, " H");
    let name = NAME.find(&line).ok_or_else(|| format!("expected a series in {line:?}"))?.as_str();
    let labels = match name.replace(' ', "") == "{}" {
        true => Labels::default(),
        false => {
            let selector = parse_selector(name).map_err(|error| error.to_string())?;
            Labels::new(selector.0.iter().map(|matcher| (matcher.label(), matcher.value())))
        }
    };
    let mut cells = Vec::new();
    for word in line[name.len()..].split_whitespace() {
        push_cells(word, &mut cells).ok_or_else(|| format!("{word:?} is not a value"))?;
    }
    Ok((labels, cells))
}

/// Expands `_`, `stale`, `1`, `_x3`, `1x3` or `1+2x3`.
fn push_cells(word: &str, cells: &mut Vec<Cell>) -> Option<()> {
    let (first, repeats) = match word.split_once('x') {
        Some((first, repeats)) => {
            (first, Some(repeats.parse().ok().filter(|&n| n <= REPEATS_MAX)?))
        }
        None => (word, None),
    };
    let count = repeats.unwrap_or(0) + 1;
    match first {
        "_" => cells.extend(std::iter::repeat_n(Cell::Gap, repeats.unwrap_or(1))),
        "H" => cells.extend(std::iter::repeat_n(Cell::Histogram, count)),
        "stale" => {
            cells.extend(std::iter::repeat_n(Cell::Float(f64::from_bits(STALE_BITS)), count))
        }
        _ => {
            let split = |at| Some((first[..at].parse().ok()?, first[at..].parse().ok()?));
            let stepped = first.match_indices(['+', '-']).find_map(|(at, _)| split(at));
            let (start, step): (f64, f64) = stepped.or_else(|| Some((first.parse().ok()?, 0.0)))?;
            let values = std::iter::successors(Some(start), |value| Some(value + step));
            cells.extend(values.take(count).map(Cell::Float));
        }
    }
    Some(())
}
