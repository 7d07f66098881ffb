//! Labels that are unique to each series and keep changing, as those of pods are.

use anyhow::Result;

use super::{Heap, Setting, cpu_seconds, stage, watch_heap};
use crate::{
    feed::remote_reports,
    fleet::{Fleet, Plan},
    systems::{System, Twinmon, Victoria},
    table::{Table, Target},
    verify::spot_check,
};

/// Heap and disk when every series has a label of its own and a tenth are replaced each hour
#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// Servers that report
    #[arg(long, default_value_t = 500)]
    servers: usize,
    /// Series of each server at any one time
    #[arg(long, default_value_t = 200)]
    attributes: usize,
    /// Hours of reports
    #[arg(long, default_value_t = 10)]
    hours: u16,
}

#[derive(Clone, Copy, Debug)]
struct Run {
    seconds: f64,
    heap: Heap,
    disk_bytes: f64,
}

/// Runs it.
pub fn run(args: &Args, setting: &Setting) -> Result<Table> {
    let Args { servers, attributes, hours } = *args;
    let steady = Plan::until_now(setting.seed, servers, attributes, u32::from(hours) * 60);
    let plan = Plan { churn: true, ..steady };
    let fleet = Fleet::new(plan)?;
    let ours = stage("twinmon", || measure(&mut Twinmon::new()?, &fleet))?;
    let mut victoria = Victoria::new(&setting.peers)?;
    let theirs = stage("VictoriaMetrics", || measure(&mut victoria, &fleet))?;

    let mut table = Table::new(format!(
        "Churn: {servers} servers x {attributes} series with unique labels x {hours} hours, \
         a tenth replaced each hour, by remote write."
    ));
    let (runs, less) = ([ours, theirs], Target::RatioAtMost(1.0));
    let rates = runs.map(|run| plan.samples() / run.seconds / 1e6);
    table.add("M samples per CPU-second", rates, Target::None);
    table.add("peak heap above idle, MB", runs.map(|run| run.heap.peak / 1e6), less);
    table.add("steady heap above idle, MB", runs.map(|run| run.heap.steady / 1e6), less);
    table.add("whole data directory, MB", runs.map(|run| run.disk_bytes / 1e6), less);
    let uncached = [ours.disk_bytes, theirs.disk_bytes - victoria.cache_bytes()?];
    table.add("the same without saved caches, MB", uncached.map(|bytes| bytes / 1e6), less);
    Ok(table)
}

fn measure(system: &mut impl System, fleet: &Fleet) -> Result<Run> {
    let (seconds, heap) = watch_heap(system, |system| {
        cpu_seconds(system, |to| {
            remote_reports(&to.write_url(), &mut fleet.reporter(), fleet.steps())
        })
    })?;
    spot_check(system, fleet, fleet.steps())?;
    Ok(Run { seconds, heap, disk_bytes: system.weigh()? })
}
