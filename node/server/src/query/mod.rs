//! `twinmon query`: PromQL from the command line.

mod chart;
mod names;

use std::{
    io::{self, IsTerminal, Write},
    time::Duration,
};

use twinmon_client::Role;
use twinmon_gateway::{Querier, QueryOptions, answer_json};
use twinmon_model::{Clock, Column, SystemClock, TimeRange, Timestamp, parse_duration};
use twinmon_query::{Query, Value, spell};

/// A range without `--step` gets the fewest whole minutes that give no more steps than this.
const STEPS_DEFAULT: u64 = 240;

/// Evaluate a PromQL expression
#[derive(clap::Args)]
pub struct Args {
    /// Such as 'sum by (job) (rate(requests_total[5m]))'
    #[arg(allow_hyphen_values = true)]
    expression: String,
    /// The instant, such as -1h, 2026-05-01T12:00 (UTC) or Unix seconds [default: now]
    #[arg(long, value_name = "T", conflicts_with = "from")]
    #[arg(allow_hyphen_values = true, value_parser = crate::values::parse_time)]
    at: Option<Timestamp>,
    /// The start of a range
    #[arg(long, value_name = "T")]
    #[arg(allow_hyphen_values = true, value_parser = crate::values::parse_time)]
    from: Option<Timestamp>,
    /// Its end [default: now]
    #[arg(long, value_name = "T", requires = "from")]
    #[arg(allow_hyphen_values = true, value_parser = crate::values::parse_time)]
    to: Option<Timestamp>,
    /// Its step [default: whole minutes, for at most 240 steps]
    #[arg(long, value_name = "D", requires = "from", value_parser = parse_duration)]
    step: Option<Duration>,
    /// Print what the HTTP API would send
    #[arg(long, group = "shape")]
    json: bool,
    /// Print a range as a table [default, unless output goes to a terminal]
    #[arg(long, group = "shape")]
    table: bool,
    /// Print a range as a small chart for each series
    #[arg(long, group = "shape", requires = "from")]
    chart: bool,
    /// Answer even if a whole pair is unreachable
    #[arg(long)]
    partial: bool,
    #[command(flatten)]
    access: crate::AccessArg,
}

impl Args {
    fn query(&self) -> Query {
        let end = self.at.or(self.to).unwrap_or_else(|| SystemClock.now());
        let Some(start) = self.from else { return Query::instant(&self.expression, end) };
        let minutes = end.0.abs_diff(start.0).div_ceil(STEPS_DEFAULT * 60_000).max(1);
        Query::range(
            &self.expression,
            start,
            end,
            self.step.unwrap_or(Duration::from_secs(minutes * 60)),
        )
    }
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let client = args.access.connect(Role::Read)?;
    let options = QueryOptions { partial: args.partial, ..QueryOptions::default() };
    let answered = Querier::new(client.clone()).answer(args.query(), options).await;
    client.close().await;
    let answered = answered?;
    for note in answered.answer.warnings.0.iter().chain(&answered.answer.infos.0) {
        eprintln!("twinmon: {note}");
    }
    let mut out = io::BufWriter::new(io::stdout().lock());
    if args.json {
        out.write_all(&answer_json(&answered))?;
        writeln!(out)?;
        return Ok(out.flush()?);
    }
    let wants_chart = args.chart || (!args.table && io::stdout().is_terminal());
    match answered.answer.value {
        Value::Text(_, text) => writeln!(out, "{}", text.escape_debug())?,
        Value::Scalar(sample) => writeln!(out, "{}", spell(sample.value))?,
        value @ Value::Matrix(grid, _) if wants_chart && args.from.is_some() => {
            let range =
                TimeRange::new(Timestamp(grid.first_ms), Timestamp(grid.time_ms(grid.steps - 1)));
            chart::write(&named(value), range, grid.steps, &mut out)?;
        }
        value @ Value::Vector(..) => write_table(&named(value), false, &mut out)?,
        value => write_table(&named(value), true, &mut out)?,
    }
    Ok(out.flush()?)
}

/// The series of `value`, with their names as a selector would spell them.
fn named(value: Value) -> Vec<(String, Column)> {
    let mut speller = names::Speller::default();
    let all: Vec<_> = value
        .into_columns()
        .into_iter()
        .map(|(labels, column)| (speller.spell(&labels), column))
        .collect();
    if all.is_empty() {
        eprintln!("twinmon: no series in the result");
    }
    all
}

fn write_table(all: &[(String, Column)], with_times: bool, out: &mut impl Write) -> io::Result<()> {
    let widest = all.iter().map(|(name, _)| name.chars().count()).max().unwrap_or(0);
    // One very long name should not push every value off the screen.
    let width = widest.min(120);
    for (name, column) in all {
        for sample in column.iter() {
            let time = if with_times { format!("{}  ", sample.time) } else { String::new() };
            writeln!(out, "{name:width$}  {time}{}", spell(sample.value))?;
        }
    }
    Ok(())
}
