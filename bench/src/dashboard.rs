//! Asks twinmon and Prometheus, holding the same samples, every query of a Grafana dashboard.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use twinmon_model::{
    Attribute, Clock, Minute, STALE_BITS, Sample, Selection, Selector, Series, SeriesKey, Server,
    SystemClock, TimeRange, Timestamp,
};

use crate::{
    answers::{Answer, Request},
    feed::remote_series,
    fleet::mix,
    harness::{Process, free_address, get, post, scratch},
    systems::{Peers, Prometheus, System, Twinmon},
};

/// Prometheus refuses samples that are more than an hour behind its newest.
const MINUTES: u32 = 60;
/// The servers, and the millisecond at which each reports. No range ends on a sample, so it does
/// not matter that Prometheus 2 includes its left end and Prometheus 3 does not.
const SERVERS: [(&str, i64); 2] = [("steady:9100", 7_300), ("troubled:9100", 41_900)];
/// When the second server's counters start again from zero.
const RESTART: u32 = 15;
/// When it is marked stale and is silent, and when it is silent without a mark.
const OUTAGE: std::ops::Range<u32> = 28..35;
const SILENCE: std::ops::Range<u32> = 44..51;
/// The steps, in minutes, at which each panel is drawn.
const STEPS: [u32; 2] = [1, 5];
const TOLERANCE: f64 = 1e-9;

/// Compares every query of a Grafana dashboard for node_exporter with Prometheus's answer
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The dashboard's JSON
    file: PathBuf,
    /// A saved scrape, for the series that this machine lacks. May be repeated
    #[arg(long, value_name = "FILE")]
    scrape: Vec<PathBuf>,
    /// The node_exporter program
    #[arg(long, value_name = "PATH", default_value = "prometheus-node-exporter")]
    node_exporter: PathBuf,
}

/// Prints each difference, each query without data, and then the counts. Fails on a difference.
pub fn run(args: &Args, peers: &Peers, seed: u64) -> Result<()> {
    let read = |path: &PathBuf| {
        fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
    };
    let dashboard: Value = serde_json::from_str(&read(&args.file)?)
        .with_context(|| format!("{} is not JSON", args.file.display()))?;
    let mut expressions = Vec::new();
    find_expressions(&dashboard, &mut expressions);
    ensure!(!expressions.is_empty(), "{} holds no query", args.file.display());
    let mut scrapes = vec![Ok(include_str!("rare-series.prom").to_owned())];
    scrapes.extend(args.scrape.iter().map(read).chain([scrape(&args.node_exporter)]));
    let scrapes = scrapes.into_iter().collect::<Result<_>>()?;

    let first = Minute(SystemClock.now().minute().0 - MINUTES);
    let all = animate(&first_values(scrapes)?, first, seed)?;
    let (twinmon, prometheus) = (Twinmon::new()?, Prometheus::new(&peers.prometheus, "")?);
    remote_series(&twinmon.write_url(), all.clone())?;
    remote_series(&prometheus.write_url(), all.clone())?;

    let range = TimeRange::new(first.start(), Minute(first.0 + MINUTES).start());
    let mut judge = Judge { urls: [twinmon.url(""), prometheus.url("")], ..Judge::default() };
    let choices = judge.variables(&dashboard, range)?;
    let (look_ups, mut with_data) = (judge.requests, 0);
    for expression in &expressions {
        match judge.panel(expression, &choices, range)? {
            true => with_data += 1,
            false => println!("no data: {expression}"),
        }
    }
    let Judge { requests, points, differences, .. } = judge;
    println!(
        "{} queries and {look_ups} look-ups compared on {} series, in {requests} requests with \
         {points} points: {with_data} queries had data, {differences} requests differ",
        expressions.len(),
        all.len(),
    );
    ensure!(differences == 0, "{differences} answers differ");
    Ok(())
}

fn find_expressions<'a>(part: &'a Value, found: &mut Vec<&'a str>) {
    found.extend(part["expr"].as_str());
    let fields = part.as_object().into_iter().flat_map(|fields| fields.values());
    for inner in fields.chain(part.as_array().into_iter().flatten()) {
        find_expressions(inner, found);
    }
}

fn scrape(program: &Path) -> Result<String> {
    let (address, directory, mut command) = (free_address()?, scratch()?, Command::new(program));
    command.arg(format!("--web.listen-address={address}")).arg("--no-collector.systemd");
    command.args(["--collector.processes", "--collector.tcpstat"]);
    let mut process = Process::spawn(command, directory.path().join("log"))?;
    process.wait_for("node_exporter", || get(&format!("http://{address}/metrics")))
}

/// Each attribute's value in the last of `scrapes` that has it, as a spare node parses them.
fn first_values(scrapes: Vec<String>) -> Result<BTreeMap<Attribute, f64>> {
    let node = Twinmon::new()?;
    for (number, text) in scrapes.into_iter().enumerate() {
        let labels = format!("extra_label=job=node&extra_label=instance={number:06}");
        post(&node.url(&format!("/api/v1/import/prometheus?{labels}")), text)?.success()?;
    }
    let all = node.read(&Selection::new(Selector::default(), TimeRange::ALL))?;
    Ok(all.into_iter().map(|series| (series.key.attribute, series.column.values[0])).collect())
}

/// An hour of each server, in which counters rise and gauges waver from their `first_values`.
fn animate(values: &BTreeMap<Attribute, f64>, first: Minute, seed: u64) -> Result<Vec<Series>> {
    let mut all = Vec::new();
    for ((name, offset_ms), is_troubled) in SERVERS.into_iter().zip([false, true]) {
        for (attribute, &start) in values {
            let (metric, seed) = (attribute.view().name(), mix(seed, all.len() as u64));
            let is_counter = metric.ends_with("_total")
                || metric.starts_with("node_vmstat_")
                || metric.starts_with("node_netstat_");
            // Versions 2 and 3 extrapolate differently from a counter's first samples near zero.
            let mut count = start + 1000.0;
            let sample = |step: u32| {
                let minute = Minute(first.0 + step).start();
                let share = (mix(seed, step.into()) % 1000) as f64 / 1000.0;
                count = 10.0 * share + if is_troubled && step == RESTART { 0.0 } else { count };
                if is_troubled && (OUTAGE.contains(&step) || SILENCE.contains(&step)) {
                    let marker = Sample { time: minute, value: f64::from_bits(STALE_BITS) };
                    return (step == OUTAGE.start).then_some(marker);
                }
                let is_flag = start == 0.0 || start == 1.0;
                let level = if is_flag { start } else { start * (0.9 + 0.2 * share) };
                let value = if is_counter { count } else { level };
                Some(Sample { time: Timestamp(minute.0 + offset_ms), value })
            };
            let key = SeriesKey { attribute: attribute.clone(), server: Server::new(name)? };
            all.push(Series { key, column: (0..MINUTES).filter_map(sample).collect() });
        }
    }
    Ok(all)
}

/// A value for each variable.
type Choice = BTreeMap<String, String>;

/// In reverse order, so that `$node` does not take the start of `$nodename`.
fn fill(text: &str, choice: &Choice) -> String {
    choice.iter().rev().fold(text.to_owned(), |text, (name, value)| {
        text.replace(&format!("${{{name}}}"), value).replace(&format!("${name}"), value)
    })
}

#[derive(Default)]
struct Judge {
    /// Of twinmon and of Prometheus.
    urls: [String; 2],
    requests: usize,
    points: usize,
    differences: usize,
}

impl Judge {
    /// Prometheus's answer.
    fn compare(&mut self, request: &Request) -> Result<Answer> {
        let expected = request.answer(&self.urls[1]).with_context(|| format!("{request:?}"))?;
        self.requests += 1;
        self.points += expected.point_count();
        let answer = request.answer(&self.urls[0]);
        if let Err(error) = answer.and_then(|own| own.require_same(&expected, TOLERANCE)) {
            self.differences += 1;
            println!("DIFFERS: {request:?}: {error}");
        }
        Ok(expected)
    }

    /// Every choice that the dashboard's `label_values(selector, label)` variables offer.
    fn variables(&mut self, dashboard: &Value, range: TimeRange) -> Result<Vec<Choice>> {
        let mut choices = vec![Choice::new()];
        let variables = dashboard["templating"]["list"].as_array().into_iter().flatten();
        for variable in variables.filter(|variable| variable["type"] == "query") {
            let name = variable["name"].as_str().context("a variable has no name")?;
            let query = variable["query"]["query"].as_str().or(variable["query"].as_str());
            let arguments = query
                .and_then(|query| query.strip_prefix("label_values(")?.strip_suffix(')'))
                .with_context(|| format!("the variable {name} is not label_values(...)"))?;
            let (selector, label) = arguments.rsplit_once(',').unwrap_or(("", arguments));
            let path = format!("label/{}/values", label.trim());
            for mut choice in std::mem::take(&mut choices) {
                let selector = fill(selector, &choice);
                if !selector.is_empty() {
                    // Older versions of Grafana pick the values out of the series.
                    self.compare(&Request::look_up("series", &selector, range))?;
                }
                for value in self.compare(&Request::look_up(&path, &selector, range))?.texts() {
                    choice.insert(name.to_owned(), value.clone());
                    choices.push(choice.clone());
                }
            }
            ensure!(!choices.is_empty(), "the variable {name} has no value");
        }
        Ok(choices)
    }

    /// Compares `expression` as a graph and as one value, and says whether it ever had data.
    fn panel(&mut self, expression: &str, choices: &[Choice], range: TimeRange) -> Result<bool> {
        let before = self.points;
        for (choice, step) in choices.iter().flat_map(|one| STEPS.map(|step| (one, step))) {
            // As Grafana works it out from a scrape interval of one minute.
            let interval = format!("{}m", (step + 1).max(4));
            let text = fill(expression, choice).replace("$__rate_interval", &interval);
            self.compare(&Request::range(&text, range, step))?;
            self.compare(&Request::instant(&text, range.to))?;
        }
        Ok(self.points > before)
    }
}
