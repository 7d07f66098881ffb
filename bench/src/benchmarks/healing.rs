//! Checking, repair, healing after downtime, and the refill of an empty twin.

use std::{hint::black_box, thread, time::Duration, time::Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use twinmon_client::{Call, Client, call};
use twinmon_model::{
    Attribute, BATCH_SAMPLES_MAX, BatchBuilder, Column, DAY_MINUTES, Digest, Minute, Sample,
    SeriesSeed, TimeRange,
};
use twinmon_wire::PageBuilder;

use super::{Setting, median, stage};
use crate::{
    feed::{native_reports, write},
    fleet::{Fleet, Plan},
    harness::{Cluster, block_on, disk_bytes, metric, output},
    systems::read,
    table::{Table, Target},
    verify::{Difference, server_selection},
};

const FULL: &str = "p1-a";
const HEALED: &str = "p1-b";
/// Both twins take live reports for this long before one goes down.
const LIVE_MINUTES: u32 = 20;
/// As much as a node seals at once.
const SPAN_MINUTES: u32 = 30;
const LOADERS: usize = 2;

/// Check, repair, heal and refill the twins of one pair
#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// How many servers report
    #[arg(long, default_value_t = 10_000)]
    servers: usize,
    /// How many attributes each has
    #[arg(long, default_value_t = 200)]
    attributes: usize,
    /// How many minutes of their past the twins hold
    #[arg(long, default_value_t = 2 * DAY_MINUTES)]
    minutes: u32,
    /// For how many minutes one twin is down
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
    downtime: u32,
}

/// Loads one twin, and then measures how the other is filled, heals, and is checked.
pub fn run(args: &Args, setting: &Setting) -> Result<Table> {
    let plan = |minutes| Plan::until_now(setting.seed, args.servers, args.attributes, minutes);
    let live_minutes = LIVE_MINUTES + args.downtime;
    let past = plan(args.minutes);
    // Merging the current day whole, as loading does, must not slow the hours that are live.
    let past = Fleet::new(Plan { end: Minute((past.end.0 - live_minutes) / 60 * 60), ..past })?;
    let mut table = Table::new(format!(
        "healing: {} servers x {} attributes x {} minutes",
        args.servers, args.attributes, args.minutes
    ));
    let mut cluster = Cluster::pairs(1)?;
    stage("loading one twin", || load(&mut cluster, &past))?;
    stage("refilling the other", || refill(&mut cluster, &past, &mut table))?;
    let live = Fleet::new(plan(live_minutes))?;
    stage("downtime", || downtime(&mut cluster, &live, &mut table))?;
    stage("checking", || check_agreeing(&cluster, &mut table))?;
    stage("one missing sample", || repair_one(&cluster, &past, &mut table))?;
    stage("digests at ingest", || digest_share(&cluster, plan(SPAN_MINUTES), &mut table))?;
    stage("reading the healed twin alone", || {
        cluster.nodes[0].process.kill()?;
        let client = cluster.client()?;
        for fleet in [&past, &live] {
            for server in [0, args.servers / 2, args.servers - 1] {
                let mut found = read(&client, &server_selection(fleet, server, fleet.steps()))?;
                found.retain(|series| series.key.attribute.view().name() != "missing");
                Difference::between(&fleet.server_series(server, fleet.steps()), found, 0.0)
                    .require_none()?;
            }
        }
        Ok(())
    })?;
    Ok(table)
}

fn ask<C: Call>(client: &Client, node: &'static str, call: C) -> Result<C::Reply> {
    let client = client.clone();
    Ok(block_on(async move { client.ask(node, call).await })?)
}

/// The largest batches make the fewest segments, and so the least merging.
fn load(cluster: &mut Cluster, fleet: &Fleet) -> Result<()> {
    cluster.run(&["cluster", "disable", HEALED])?;
    cluster.nodes[1].process.kill()?;
    let (client, plan) = (&cluster.client()?, fleet.plan());
    let load_share = |loader: usize| -> Result<()> {
        let mut builder = BatchBuilder::default();
        for server in (loader..plan.servers).step_by(LOADERS) {
            for series in fleet.server_series(server, fleet.steps()) {
                if builder.len() + series.column.len() > BATCH_SAMPLES_MAX {
                    write(client, builder.finish())?;
                }
                builder.column(&series.key.server, series.key.attribute.view(), &series.column);
            }
        }
        write(client, builder.finish())
    };
    thread::scope(|scope| {
        let loaders = Vec::from_iter((0..LOADERS).map(|one| scope.spawn(move || load_share(one))));
        loaders
            .into_iter()
            .try_for_each(|loader| loader.join().ok().context("a loader panicked")?)
    })?;
    ask(client, FULL, call::Settle)
}

/// The seconds from the start of the second twin's process until `cluster wait` returns.
fn start_and_wait(cluster: &mut Cluster) -> Result<f64> {
    let start = Instant::now();
    cluster.nodes[1].start()?;
    cluster.run(&["cluster", "wait", HEALED])?;
    Ok(start.elapsed().as_secs_f64())
}

fn refill(cluster: &mut Cluster, fleet: &Fleet, table: &mut Table) -> Result<()> {
    let data = cluster.nodes[1].data.clone();
    std::fs::remove_dir_all(&data)?;
    let out = data.parent().and_then(|out| out.to_str()).context("an odd path")?;
    cluster.run(&["cluster", "replace", HEALED, "--out", out])?;
    let seconds = start_and_wait(cluster)?;
    let (held, samples) =
        (ask(&cluster.client()?, HEALED, call::GetStatus)?, fleet.plan().samples());
    ensure!(held.store.samples as f64 == samples, "it has {} of {samples}", held.store.samples);
    table.add("refill, million samples a second", [samples / seconds / 1e6], Target::AtLeast(50.0));
    table.add("refill, s", [seconds], Target::None);
    table.add("refill, MB on disk", [disk_bytes(&data)? as f64 / 1e6], Target::None);
    Ok(())
}

fn downtime(cluster: &mut Cluster, fleet: &Fleet, table: &mut Table) -> Result<()> {
    let (client, mut reporter, plan) = (cluster.client()?, fleet.reporter(), fleet.plan());
    native_reports(&client, &mut reporter, 0..LIVE_MINUTES)?;
    cluster.nodes[1].process.kill()?;
    native_reports(&client, &mut reporter, LIVE_MINUTES..plan.minutes)?;
    // Until the client has given up on its copies, which would otherwise do some of the healing.
    thread::sleep(Duration::from_secs(6));
    let seconds = start_and_wait(cluster)?;
    let (url, minutes) = (cluster.nodes[1].url("/metrics"), plan.minutes - LIVE_MINUTES);
    ensure!(metric(&url, "twinmon_samples_kept_total")? == 0.0, "a client delivered some");
    table.add(&format!("{minutes} minutes of downtime heal, s"), [seconds], Target::AtMost(10.0));
    Ok(())
}

/// The report of a checker that exits with 0, and the seconds that it took.
fn run_checker(cluster: &Cluster, arguments: &[&str]) -> Result<(Value, f64)> {
    let start = Instant::now();
    let report = output(cluster.command("twinmon-checker", arguments)?.arg("--json"))?;
    Ok((serde_json::from_str(&report)?, start.elapsed().as_secs_f64()))
}

fn check_agreeing(cluster: &Cluster, table: &mut Table) -> Result<()> {
    // All that any process sends on loopback meanwhile counts, headers and handshakes included.
    let sent_bytes = || -> Result<u64> {
        Ok(procfs::net::dev_status()?.get("lo").context("no loopback device")?.sent_bytes)
    };
    let seconds = median(5, |_| Ok(run_checker(cluster, &[])?.1))?;
    let megabytes = median(3, |_| {
        let before = sent_bytes()?;
        run_checker(cluster, &[])?;
        Ok((sent_bytes()? - before) as f64 / 1e6)
    })?;
    let open_bytes = ask(&cluster.client()?, FULL, call::GetStatus)?.store.open_bytes;
    table.add("twins that agree are checked, s", [seconds], Target::AtMost(2.0));
    table.add("twins that agree are checked, MB sent", [megabytes], Target::AtMost(1.0));
    table.add("open minutes meanwhile, MB", [open_bytes as f64 / 1e6], Target::None);
    Ok(())
}

/// Gives one twin a sample in the middle of a merged day, where finding it takes most decoding.
fn repair_one(cluster: &Cluster, fleet: &Fleet, table: &mut Table) -> Result<()> {
    let (client, plan) = (cluster.client()?, fleet.plan());
    let time = fleet.range(plan.minutes / 2..plan.minutes).from;
    // A node's own routine round may get there first.
    for server in (plan.servers / 3..plan.servers).take(3) {
        let (mut page, column) =
            (PageBuilder::default(), Column::from_iter([Sample::new(time, 1.0)]));
        page.push(Attribute::new("missing", [])?.view(), fleet.server(server), &column);
        ask(&client, FULL, call::StoreSamples(page.finish(None, Vec::new())))?;
        let (report, seconds) = run_checker(cluster, &["--repair"])?;
        if report["pairs"][0]["repaired"][HEALED] == 1 {
            table.add(
                "one missing sample is found and repaired, s",
                [seconds],
                Target::AtMost(5.0),
            );
            return Ok(());
        }
    }
    anyhow::bail!("the checker never repaired exactly one sample")
}

/// A node hashes samples as it seals them, and cannot be told not to. So the same hashing of the
/// same columns is timed here, and set against all the CPU time of taking and sealing them.
fn digest_share(cluster: &Cluster, plan: Plan, table: &mut Table) -> Result<()> {
    let fleet = Fleet::new(Plan { end: Minute(plan.end.0 + SPAN_MINUTES), ..plan })?;
    let (client, node) = (cluster.client()?, &cluster.nodes[0].process);
    let seal = || ask(&client, FULL, call::ListSegments { sealed_before: TimeRange::ALL.to });
    seal()?;
    let before = node.cpu_time()?;
    native_reports(&client, &mut fleet.reporter(), fleet.steps())?;
    seal()?;
    let ingest_ns = (node.cpu_time()? - before).as_nanos() as f64 / plan.samples();

    let series = fleet.server_series(0, fleet.steps());
    let (server, samples) = (fleet.server(0).stable_hash(), series.len() * SPAN_MINUTES as usize);
    let hash_ns = median(101, |_| {
        let start = Instant::now();
        for (attribute, one) in (0..).zip(&series) {
            let seed = SeriesSeed::from_hashes(server, attribute);
            black_box(Digest::of_column(seed, black_box(&one.column)));
        }
        Ok(start.elapsed().as_nanos() as f64 / samples as f64)
    })?;
    table.add("ingest and sealing, CPU ns a sample", [ingest_ns], Target::None);
    table.add("hashing for digests, ns a sample", [hash_ns], Target::None);
    table.add("digests' share of ingest, %", [100.0 * hash_ns / ingest_ns], Target::AtMost(10.0));
    Ok(())
}
