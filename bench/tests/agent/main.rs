//! `twinmon-agent` against real nodes and a real node_exporter.

#![expect(clippy::unwrap_used, reason = "helpers of tests")]

mod counters;
mod prometheus;
mod sites;

use std::{collections::BTreeMap, fs, process::Command};

use anyhow::{Context, Result, ensure};
use twinmon_bench::harness::{
    Cluster, Process,
    agent::{Agent, recent_times},
    free_address, get, output, program, wait_for,
};
use twinmon_model::{Clock, SystemClock, Timestamp};

fn wait_for_log(cluster: &Cluster, words: &str) {
    let is_logged = || {
        let log = fs::read_to_string(cluster.directory().join("log"))?;
        ensure!(log.contains(words), "the log is:\n{log}");
        Ok(())
    };
    wait_for(words, is_logged).unwrap();
}

fn wait_for_empty_spool(cluster: &Cluster) {
    let is_empty = || {
        let log = fs::read_to_string(cluster.directory().join("log"))?;
        for file in fs::read_dir(cluster.directory().join("spool"))? {
            ensure!(file?.path().extension().is_none_or(|kind| kind != "spool"), "{log}");
        }
        Ok(())
    };
    wait_for("an empty spool", is_empty).unwrap();
}

/// The series of `web` that match `matchers`, with their samples as `twinmon export` spells them.
fn stored(cluster: &Cluster, matchers: &str) -> Result<BTreeMap<String, Vec<(Timestamp, String)>>> {
    let selector = format!(r#"{{instance="web",dc="fra",{matchers}}}"#);
    let mut series = BTreeMap::<_, Vec<_>>::new();
    for line in cluster.run(&["export", &selector, "--from", "0"])?.lines().skip(1) {
        let (time, rest) = line.split_once(",web,").context("a row without its server")?;
        let (attribute, value) = rest.rsplit_once(',').context("a row without a value")?;
        series.entry(attribute.replace('"', "")).or_default().push((time.parse()?, value.into()));
    }
    Ok(series)
}

#[track_caller]
fn check_times(cluster: &Cluster, times: &[Timestamp]) {
    let series = stored(cluster, r#"__name__=~"up|node_(cpu|memory|load).*|.*_spool_.*""#).unwrap();
    assert!(series.len() > 50, "{series:?}");
    for (name, samples) in series {
        assert_eq!(samples.iter().map(|(time, _)| *time).collect::<Vec<_>>(), times, "{name}");
    }
}

#[test]
fn an_agent_cut_off_from_both_twins_and_restarted_delivers_everything() -> Result<()> {
    let mut cluster = Cluster::pairs(1)?;
    let (access, times) = (cluster.access("collector"), recent_times(7));
    let mut agent = Agent::start(&cluster, &access, &[])?;
    agent.report(&times[..1])?;
    wait_for_empty_spool(&cluster);

    cluster.nodes.iter_mut().try_for_each(|node| node.process.kill())?;
    agent.report(&times[1..3])?;
    drop(agent);
    let mut agent = Agent::start(&cluster, &access, &[])?;
    agent.report(&times[3..5])?;
    agent.stop()?;
    let mut agent = Agent::start(&cluster, &access, &[])?;
    agent.report(&times[5..6])?;
    wait_for_log(&cluster, "cannot deliver");

    cluster.nodes.iter_mut().try_for_each(|node| node.start())?;
    agent.report(&times[6..])?;
    wait_for_empty_spool(&cluster);
    check_times(&cluster, &times);
    Ok(())
}

#[test]
fn a_wrong_credential_loses_nothing() -> Result<()> {
    let (cluster, foreign, times) = (Cluster::single()?, Cluster::single()?, recent_times(3));
    // Another cluster's credential, aimed at this one.
    let addresses = |cluster: &Cluster| -> Result<String> {
        Ok(twinmon_client::Access::load(cluster.access("collector"))?.addresses.concat())
    };
    let stranger = cluster.directory().join("stranger.toml");
    let text = fs::read_to_string(foreign.access("collector"))?;
    fs::write(&stranger, text.replace(&addresses(&foreign)?, &addresses(&cluster)?))?;
    drop(foreign);

    for (access, times) in [cluster.access("reader"), stranger].iter().zip(times.chunks(1)) {
        let mut agent = Agent::start(&cluster, access, &[])?;
        agent.report(times)?;
        wait_for_log(&cluster, "cannot deliver");
        agent.stop()?;
        fs::remove_file(cluster.directory().join("log"))?;
    }
    let mut agent = Agent::start(&cluster, &cluster.access("collector"), &[])?;
    agent.report(&times[2..])?;
    wait_for_empty_spool(&cluster);
    check_times(&cluster, &times);
    Ok(())
}

#[test]
fn on_the_real_clock_it_reports_at_start_and_keeps_its_spool_to_itself() -> Result<()> {
    let cluster = Cluster::single()?;
    let command = || Agent::command(&cluster, &cluster.access("collector"));
    let start = SystemClock.now();
    let mut agent = Process::spawn(command()?, cluster.directory().join("log"))?;
    let first = || stored(&cluster, r#"__name__="up""#)?.pop_first().context("nothing yet");
    let (name, samples) = agent.wait_for("a report", first)?;
    assert_eq!((&*name, &*samples[0].1), ("up{dc=fra,job=node}", "1"));
    assert!(start <= samples[0].0 && samples[0].0 <= SystemClock.now());
    let error = output(&mut command()?).unwrap_err().to_string();
    assert!(error.contains("is in use by another process"), "{error}");
    agent.stop()
}

#[test]
fn a_real_node_exporter_is_scraped_and_agrees_with_the_built_in_collectors() -> Result<()> {
    let (cluster, address, times) = (Cluster::single()?, free_address()?, recent_times(5));
    let mut command = Command::new("prometheus-node-exporter");
    // Debian's build leaves out more than node_exporter's own defaults do.
    command.arg(format!("--web.listen-address={address}")).args([
        "--no-collector.systemd",
        "--log.level=warn",
        "--collector.netdev.device-exclude=^$",
        "--collector.filesystem.mount-points-exclude=^/(dev|proc|sys)($|/)",
    ]);
    let mut exporter = Process::spawn(command, cluster.directory().join("exporter.log"))?;
    let url = format!("http://{address}/metrics");
    exporter.wait_for("node_exporter", || get(&url))?;
    let target = format!("real={url}");
    let arguments = ["--scrape", &target, "--scrape-timeout", "45s"];
    let mut agent = Agent::start(&cluster, &cluster.access("collector"), &arguments)?;
    agent.report(&times[..3])?;
    exporter.kill()?;
    agent.report(&times[3..4])?;
    wait_for_empty_spool(&cluster);

    let (own, real) = (stored(&cluster, r#"job="node""#)?, stored(&cluster, r#"job="real""#)?);
    let values = |name: &str| -> Vec<_> { real[name].iter().map(|(_, value)| &**value).collect() };
    assert_eq!(values("up{dc=fra,job=real}"), ["1", "1", "1", "0"]);
    assert_eq!(values("scrape_samples_refused{dc=fra,job=real}"), ["0"; 4]);
    assert_eq!(real["node_load1{dc=fra,job=real}"][3], (times[4].minute().start(), "stale".into()));

    // Older releases of node_exporter lack these.
    let newer = ["node_pressure_irq", "node_scrape_collector", "node_filesystem_device_error"];
    let steady = ["MemTotal", "size_bytes", "mtu_bytes", "speed_bytes", "maximum", "uname"];
    let mut compared = 0;
    for (name, samples) in own.iter().filter(|(name, _)| !newer.iter().any(|n| name.contains(n))) {
        let theirs = real.get(&name.replace("job=node", "job=real"));
        let theirs = theirs.with_context(|| format!("node_exporter has no {name}"))?;
        let [before, ours, after] = [&theirs[0], &samples[1], &theirs[2]].map(|(_, v)| v.parse());
        let (before, ours, after): (f64, f64, f64) = (before?, ours?, after?);
        // Our second reading of a counter lies between their first and third.
        let is_counter = name.contains("_total{") || name.starts_with("node_vmstat");
        if is_counter || steady.iter().any(|word| name.contains(word)) {
            let slack = if name.contains("iowait") { 3.0 } else { ours.abs() * 1e-12 };
            assert!(before - slack <= ours && ours <= after + slack, "{name}: {ours}, {theirs:?}");
            compared += 1;
        }
    }
    assert!(compared > 40, "{compared}");
    Ok(())
}

#[test]
fn an_agent_sleeps_through_ring_changes_and_outlives_the_nodes_in_its_access_file() -> Result<()> {
    let mut cluster = Cluster::pairs(1)?;
    // A copy, as on another machine, which the cluster's commands do not update.
    let (access, times) = (cluster.directory().join("copy.toml"), recent_times(6));
    std::fs::copy(cluster.access("collector"), &access)?;
    cluster.nodes.iter_mut().try_for_each(|node| node.process.kill())?;
    Agent::start(&cluster, &access, &[])?.report(&times[..2])?;
    cluster.nodes.iter_mut().try_for_each(|node| node.start())?;
    let added = cluster.add_pair("p2", &[])?;
    cluster.nodes[added].iter_mut().try_for_each(|node| node.start())?;
    for words in [["promote", "p2"], ["drain", "p1"], ["promote", "p1"]] {
        cluster.run(&[&["cluster"], &words[..]].concat())?;
    }
    let mut agent = Agent::start(&cluster, &access, &[])?;
    agent.report(&times[2..3])?;
    wait_for_empty_spool(&cluster);
    check_times(&cluster, &times[..3]);
    agent.stop()?;

    cluster.nodes[..2].iter_mut().try_for_each(|node| node.process.kill())?;
    cluster.run(&["cluster", "forget", "p1"])?;
    let mut agent = Agent::start(&cluster, &access, &[])?;
    agent.report(&times[3..])?;
    wait_for_empty_spool(&cluster);
    check_times(&cluster, &times[3..]);
    Ok(())
}

#[test]
fn the_skew_of_a_clock_is_measured_against_each_twin() -> Result<()> {
    let cluster = Cluster::pairs(1)?;
    let (client, server) = (cluster.client()?, twinmon_model::Server::new("web")?);
    let patience = twinmon_bench::harness::WAIT_MAX;
    let start = SystemClock.now();
    let clock = twinmon_model::ManualClock::new(Timestamp(start.0 + 3_000_000));
    let skews = async move { client.clock_skews(&server, &clock, patience).await };
    let skews = twinmon_bench::harness::block_on(skews)?;
    let expected = 3_000_000 - (SystemClock.now().0 - start.0)..=3_000_000;
    assert!(skews.len() == 2 && skews.iter().all(|(_, ms)| expected.contains(ms)), "{skews:?}");

    let mut agent = Agent::start(&cluster, &cluster.access("collector"), &[])?;
    agent.report(&recent_times(5))?;
    wait_for_empty_spool(&cluster);
    assert_eq!(stored(&cluster, r#"__name__="twinmon_agent_clock_skew_seconds""#)?.len(), 2);
    Ok(())
}
