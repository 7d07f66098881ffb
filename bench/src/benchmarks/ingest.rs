//! Live ingest: CPU, heap, recovery from `kill -9`, and the size of the window.

use std::ops::Range;

use anyhow::{Result, ensure};
use twinmon_model::DAY_MINUTES;

use super::{Heap, Setting, stage, start_to_answer_ms, watch_heap};
use crate::{
    feed::{native_reports, remote_reports, remote_series},
    fleet::{Fleet, Plan, Reporter},
    systems::{Prometheus, System, Twinmon, Victoria},
    table::{Table, Target},
    verify::{server_difference, spot_check},
};

/// The first minutes, in which a system meets every series, are left out of the steady rate.
const WARM_UP_MINUTES: u32 = 2;
/// After the kill, the samples of this many servers that reported last are counted.
const LAST_SERVERS: usize = 10;

/// CPU, heap and recovery under live reports, and the size of two days
#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// Servers that report
    #[arg(long, default_value_t = 2000)]
    servers: usize,
    /// Attributes of each server
    #[arg(long, default_value_t = 200)]
    attributes: usize,
    /// Minutes of reports
    #[arg(long, default_value_t = 120)]
    minutes: u32,
    /// Servers whose two days are weighed; 0 leaves that out
    #[arg(long, default_value_t = 200)]
    window_servers: usize,
    /// How many peers take part: VictoriaMetrics, then Prometheus
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u8).range(0..=2))]
    peers: u8,
}

#[derive(Clone, Copy, Debug)]
struct Run {
    rate: f64,
    steady_rate: f64,
    merged_rate: f64,
    heap: Heap,
    recovery_ms: f64,
    lost_percent: f64,
}

/// Runs it.
pub fn run(args: &Args, setting: &Setting) -> Result<Table> {
    let Args { servers, attributes, minutes, .. } = *args;
    ensure!(minutes > WARM_UP_MINUTES, "--minutes must be more than {WARM_UP_MINUTES}");
    // One more minute is sent just before the kill.
    let plan = || Plan::until_now(setting.seed, servers, attributes, minutes + 1);
    let native = stage("twinmon, native", || {
        measure(Twinmon::new()?, plan(), |to, from, steps| native_reports(&to.client, from, steps))
    })?;
    let mut remote =
        vec![stage("twinmon, remote write", || measure(Twinmon::new()?, plan(), by_remote_write))?];
    if args.peers > 0 {
        let system = Victoria::new(&setting.peers)?;
        remote.push(stage("VictoriaMetrics", || measure(system, plan(), by_remote_write))?);
    }
    if args.peers > 1 {
        let system = Prometheus::new(&setting.peers.prometheus, "")?;
        remote.push(stage("Prometheus", || measure(system, plan(), by_remote_write))?);
    }

    let mut table = Table::new(format!(
        "Ingest of {servers} servers x {attributes} attributes x {minutes} minutes. \
         The peers are fed by remote write in every row."
    ));
    let native = [&[native], &remote[1..]].concat();
    for (path, runs, times) in [("native", &native, 30.0), ("remote write", &remote, 6.0)] {
        let mut add = |measure: &str, figure: &dyn Fn(&Run) -> f64, target| {
            table.add(&format!("{path}: {measure}"), runs.iter().map(figure), target);
        };
        let (series, times) = (plan().series(), Target::RatioAtLeast(times));
        add("M samples per CPU-second", &|run| run.rate / 1e6, times);
        add("the same, once all series are known", &|run| run.steady_rate / 1e6, times);
        add(
            "the first, plus a forced merge of everything",
            &|run| run.merged_rate / 1e6,
            Target::None,
        );
        add("peak heap, bytes a series", &|run| run.heap.peak / series, Target::AtMost(150.0));
        add("steady heap, bytes a series", &|run| run.heap.steady / series, Target::AtMost(150.0));
        add("kill -9 to a right answer, ms", &|run| run.recovery_ms, Target::RatioAtMost(1.0));
        add("last acknowledged samples lost, %", &|run| run.lost_percent, Target::AtMost(0.0));
    }
    table.add("idle heap, MB", remote.iter().map(|run| run.heap.idle / 1e6), Target::None);
    if args.window_servers > 0 {
        let sizes = stage("two days", || two_days(args, setting))?;
        let measure = format!("two days of {} servers, bytes a sample", args.window_servers);
        table.add(&measure, sizes, Target::AtMost(0.6));
    }
    Ok(table)
}

fn by_remote_write(to: &impl System, from: &mut Reporter, steps: Range<u32>) -> Result<()> {
    remote_reports(&to.write_url(), from, steps)
}

fn measure<S: System>(
    mut system: S,
    plan: Plan,
    feed: impl Fn(&S, &mut Reporter, Range<u32>) -> Result<()>,
) -> Result<Run> {
    let fleet = Fleet::new(plan)?;
    let mut reporter = fleet.reporter();
    let minutes = plan.minutes - 1;
    let ((first_seconds, steady_seconds), heap) = watch_heap(&mut system, |system| {
        let before = system.process().cpu_time()?;
        feed(system, &mut reporter, 0..WARM_UP_MINUTES)?;
        // No flush here: it would make twinmon seal an hour that is still being written.
        let first = (system.quiet_cpu_time()? - before).as_secs_f64();
        feed(system, &mut reporter, WARM_UP_MINUTES..minutes)?;
        system.seal()?;
        Ok((first, (system.quiet_cpu_time()? - before).as_secs_f64() - first))
    })?;
    spot_check(&system, &fleet, 0..minutes)?;

    // This also puts only the last minute at stake below, so that a system which loses recent
    // writes can answer.
    let before = system.process().cpu_time()?;
    system.compact()?;
    let merge_seconds = (system.quiet_cpu_time()? - before).as_secs_f64();
    feed(&system, &mut reporter, minutes..plan.minutes)?;
    system.process().kill()?;
    let recovery_ms = start_to_answer_ms(&mut system, &fleet, 0..minutes)?;
    let last = plan.servers.saturating_sub(LAST_SERVERS)..plan.servers;
    let mut lost = 0;
    for server in last.clone() {
        let difference = server_difference(&system, &fleet, server, minutes..plan.minutes)?;
        lost += difference.missing + difference.changed;
    }
    Ok(Run {
        rate: plan.series() * f64::from(minutes) / (first_seconds + steady_seconds),
        steady_rate: plan.series() * f64::from(minutes - WARM_UP_MINUTES) / steady_seconds,
        merged_rate: plan.series() * f64::from(minutes)
            / (first_seconds + steady_seconds + merge_seconds),
        heap,
        recovery_ms,
        lost_percent: 100.0 * lost as f64 / (last.len() * plan.attributes) as f64,
    })
}

/// Bytes a sample in each whole data directory.
fn two_days(args: &Args, setting: &Setting) -> Result<Vec<f64>> {
    let plan = Plan::until_now(setting.seed, args.window_servers, args.attributes, 2 * DAY_MINUTES);
    let fleet = Fleet::new(plan)?;
    let mut twinmon = Twinmon::new()?;
    native_reports(&twinmon.client, &mut fleet.reporter(), fleet.steps())?;
    twinmon.flush()?;
    spot_check(&twinmon, &fleet, fleet.steps())?;
    let mut sizes = vec![twinmon.weigh()? / plan.samples()];
    if args.peers > 0 {
        // Whole series, which it takes much faster and merges to the same blocks.
        let mut victoria = Victoria::new(&setting.peers)?;
        remote_series(&victoria.write_url(), fleet.all_series())?;
        victoria.flush()?;
        spot_check(&victoria, &fleet, fleet.steps())?;
        sizes.push((victoria.weigh()? - victoria.cache_bytes()?) / plan.samples());
    }
    Ok(sizes)
}
