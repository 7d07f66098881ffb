//! What the agent and the counters library cost the machine that they run on.

use std::{
    collections::BTreeMap,
    fs,
    hint::black_box,
    thread::{self, sleep},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use procfs::process::Process;
use twinmon_counters::{Counter, Counters};

use crate::{
    harness::{
        Cluster,
        agent::{Agent, exporter, recent_times},
        wait_for,
    },
    table::{Table, Target},
};

/// The agent's memory and CPU while it scrapes, and the time of one `add`
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The exporter's series, besides this machine's own
    #[arg(long, default_value_t = 1000)]
    series: u32,
    /// Rounds, which follow each other without their minute's wait
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u32).range(1..1000))]
    rounds: u32,
    /// How long to watch it between rounds, in seconds
    #[arg(long, default_value_t = 10)]
    idle: u64,
    /// Calls of `add` by each thread
    #[arg(long, default_value_t = 20_000_000)]
    adds: u64,
}

/// Runs it.
pub fn run(args: &Args) -> Result<Table> {
    let (cluster, series, mut round) = (Cluster::pairs(1)?, args.series, 0);
    let address = exporter(move |_| {
        round += 1;
        let line =
            |n| format!("app_{}_total{{code=\"200\",path=\"/p/{n}\"}} {}\n", n / 10, n * round);
        (0..series).map(line).collect()
    })?;
    let path = cluster.directory().join("prometheus.yml");
    let rules = "metric_relabel_configs: [{source_labels: [__name__], regex: go_.*, action: drop}]";
    let job = format!("job_name: app, static_configs: [targets: ['{address}']], {rules}");
    fs::write(&path, format!("scrape_configs: [{{{job}}}]"))?;
    let arguments = ["--prometheus", &path.to_string_lossy(), "--statsd", "127.0.0.1:0"];
    let mut agent = Agent::start(&cluster, &cluster.access("collector"), &arguments)?;
    let (process, times) = (Process::new(agent.id().try_into()?)?, recent_times(args.rounds + 3));
    agent.report(&times[..1])?;

    let before = thread_times(&process);
    for time in &times[1..=args.rounds as usize] {
        agent.report(&[*time])?;
        sleep(Duration::from_millis(50));
    }
    let per_round = cpu_seconds_since(&process, &before) / f64::from(args.rounds);
    ensure!(per_round > 0.0, "this kernel keeps no schedstat");
    let between = thread_times(&process);
    sleep(Duration::from_secs(args.idle));
    let idle = cpu_seconds_since(&process, &between) / args.idle.max(1) as f64;
    let peak = process.status()?.vmhwm.context("no peak of memory")? as f64 * 1024.0 / 1e6;
    let mut table =
        Table::new(format!("agent: {series} scraped series and this machine, to a pair"));
    table.add("peak resident memory, MB", [peak], Target::AtMost(15.0));
    table.add("CPU for one round, ms", [per_round * 1e3], Target::None);
    table.add("CPU in all, % of a core", [(per_round / 60.0 + idle) * 1e2], Target::AtMost(0.1));

    let counters = Counters::start_at(Agent::socket(&cluster).display().to_string().into())?;
    let (counter, mut total) = (counters.counter("adds", &[])?, 0);
    for threads in [1, thread::available_parallelism()?.get(), 32] {
        let measure = format!("one add from {threads} threads, ns of a core");
        table.add(&measure, [add_nanoseconds(&counter, threads, args.adds)?], Target::AtMost(20.0));
        total += threads as u64 * args.adds;
    }
    counters.flush()?;
    agent.report(&times[times.len() - 2..])?;
    let last = (series - 1) * (args.rounds + 3);
    wait_for("the last round", || {
        let stored = cluster.run(&["export", r#"{job=~"app|counters"}"#, "--from", "0"])?;
        ensure!(stored.contains(&format!(",{total}\n")) && stored.contains(&format!(",{last}\n")));
        Ok(())
    })?;
    Ok(table)
}

/// The scheduler's own account, since a round takes less than one tick.
fn thread_times(process: &Process) -> BTreeMap<i32, u64> {
    let tasks = process.tasks().into_iter().flatten().flatten();
    tasks.filter_map(|task| Some((task.tid, task.schedstat().ok()?.sum_exec_runtime))).collect()
}

/// Thread by thread, because an idle one ends after ten seconds and takes its account with it.
fn cpu_seconds_since(process: &Process, before: &BTreeMap<i32, u64>) -> f64 {
    let now = thread_times(process);
    now.iter().map(|(id, time)| (time - before.get(id).unwrap_or(&0)) as f64 / 1e9).sum()
}

fn add_nanoseconds(counter: &Counter, threads: usize, adds: u64) -> Result<f64> {
    let (cores, start) = (thread::available_parallelism()?.get().min(threads), Instant::now());
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| (0..adds).for_each(|_| black_box(counter).add(1)));
        }
    });
    Ok(start.elapsed().as_secs_f64() * 1e9 * cores as f64 / (threads as f64 * adds as f64))
}
