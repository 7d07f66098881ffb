//! Growing and shrinking a cluster of real processes, as an operator does.

use std::{
    fs,
    process::{Command, Stdio},
};

use anyhow::{Context, Result};
use clap::Parser;
use serde_json::Value;
use twinmon_bench::{
    expansion,
    harness::{Cluster, free_address, get, output, post, program},
};
use twinmon_client::Access;
use twinmon_model::{Clock, SystemClock};

const SERVERS: usize = 40;

/// Prometheus text with a sample of `name` from every server, `minutes` from now.
fn text(name: &str, minutes: i64) -> String {
    let time = SystemClock.now().0 + minutes * 60_000;
    (0..SERVERS).map(|at| format!("{name}{{instance=\"s{at}\"}} 1 {time}\n")).collect()
}

fn import(cluster: &Cluster, name: &str, minutes: i64) -> Result<String> {
    let file = cluster.directory().join("samples.prom");
    fs::write(&file, text(name, minutes))?;
    cluster.run(&["import", &file.to_string_lossy()])
}

fn count(cluster: &Cluster, name: &str) -> Result<usize> {
    let now = SystemClock.now().0 / 1000;
    let [from, to] = [now - 3600, now + 3600].map(|time| time.to_string());
    Ok(cluster.run(&["export", name, "--from", &from, "--to", &to])?.lines().count() - 1)
}

fn status(cluster: &Cluster) -> Result<Vec<Value>> {
    let all: Value = serde_json::from_str(&cluster.run(&["cluster", "status", "--json"])?)?;
    Ok(all["pairs"].as_array().context("no pairs")?.clone())
}

fn states(cluster: &Cluster) -> Result<String> {
    let state = |pair: &Value| format!("{} {}", pair["name"], pair["state"]).replace('"', "");
    Ok(status(cluster)?.iter().map(state).collect::<Vec<_>>().join(", "))
}

#[track_caller]
fn refused(cluster: &Cluster, words: &[&str], reason: &str) {
    let outcome =
        cluster.run(&[&["cluster"], words].concat()).map_err(|error| format!("{error:#}"));
    assert!(outcome.as_ref().is_err_and(|said| said.contains(reason)), "{words:?}: {outcome:?}");
}

fn spelled(pair: &str) -> Result<String> {
    Ok(format!("{pair}={},{}", free_address()?, free_address()?))
}

fn grow(cluster: &mut Cluster, pair: &str, words: &[&str]) -> Result<()> {
    let nodes = cluster.add_pair(pair, words)?;
    cluster.nodes[nodes].iter_mut().try_for_each(|node| node.start())
}

#[test]
fn the_drill_reads_every_sample_once_from_one_pair_to_three_and_back_to_two() -> Result<()> {
    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        args: expansion::Args,
    }
    expansion::run(&Line::parse_from(["expansion", "--servers", "24"]).args).map(drop)
}

#[test]
fn an_unsafe_command_says_why_and_changes_nothing() -> Result<()> {
    let mut cluster = Cluster::pairs(1)?;
    let out = cluster.directory().join("out").to_string_lossy().into_owned();
    import(&cluster, "load", -1)?;
    let address = status(&cluster)?[0]["nodes"][0]["address"].as_str().context("none")?.to_owned();
    let add = |pair: &str, reason| refused(&cluster, &["add-pair", pair, "--out", &out], reason);
    add(&format!("p2={address},{}", free_address()?), "in use by the node p1-a");
    add(&spelled("p1")?, "already has a pair p1");
    let other = Cluster::single()?;
    let foreign = status(&other)?[0]["nodes"][0]["address"].as_str().context("none")?.to_owned();
    add(&format!("p2={foreign},{}", free_address()?), "a node answers there");
    refused(
        &cluster,
        &["add-pair", &spelled("p2")?, "--dry-run", "--weight", "0"],
        "from 1 to 100",
    );
    refused(&cluster, &["drain", "p1"], "the last working pair");
    refused(&cluster, &["forget", "p1"], "only a drained pair");
    refused(&cluster, &["cancel", "p1"], "nothing to cancel");
    refused(&cluster, &["promote", "p9"], "no pair \"p9\"");
    let moves = cluster.run(&["cluster", "add-pair", &spelled("p2")?, "--dry-run"])?;
    let moved = moves.lines().filter(|line| line.starts_with("p1 -> p2")).count();
    assert!(moves.ends_with("; nothing changed\n"), "{moves}");
    assert!(moved > 0 && moves.contains(&format!("{moved} of the {SERVERS} servers")), "{moves}");

    cluster.nodes[1].process.kill()?;
    refused(&cluster, &["add-pair", &spelled("p2")?, "--out", &out], "p1-b");
    cluster.nodes[1].start()?;
    assert_eq!(states(&cluster)?, "p1 working");
    assert!(!fs::exists(&out)?);
    Ok(())
}

#[test]
fn of_racing_changes_one_is_made_and_a_cancel_frees_its_name_and_addresses() -> Result<()> {
    let mut cluster = Cluster::pairs(1)?;
    let out = cluster.directory().join("out");
    let (pairs, mut racers) = ([spelled("x")?, spelled("y")?, spelled("z")?], Vec::new());
    for pair in &pairs {
        let words = ["cluster", "add-pair", pair, "--out", &out.to_string_lossy()];
        let mut racer = cluster.command("twinmon", &words)?;
        racers.push(racer.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?);
    }
    let mut winners = Vec::new();
    for (racer, pair) in racers.iter_mut().zip(&pairs) {
        winners.extend(racer.wait()?.success().then_some(pair));
    }
    assert_eq!((winners.len(), fs::read_dir(&out)?.count()), (1, 2));
    let (winner, name) = (winners[0], &winners[0][..1]);
    refused(&cluster, &["drain", "p1"], "one at a time");
    import(&cluster, "load", 30)?;

    cluster.run(&["cluster", "cancel", name])?;
    assert_eq!((states(&cluster)?, count(&cluster, "load")?), ("p1 working".into(), SERVERS));
    let nodes = cluster.add_pair_at(winner, &["--weight", "3"])?;
    cluster.nodes[nodes].iter_mut().try_for_each(|node| node.start())?;
    cluster.run(&["cluster", "promote", name])?;
    assert_eq!(count(&cluster, "load")?, SERVERS);
    assert_eq!(status(&cluster)?[1]["share"], 0.75);
    Ok(())
}

#[test]
fn a_single_node_grows_and_its_access_files_outlive_it() -> Result<()> {
    let mut cluster = Cluster::single()?;
    import(&cluster, "early", -5)?;
    grow(&mut cluster, "p2", &[])?;
    assert!(status(&cluster)?[1]["finishes_at"].is_string());
    cluster.run(&["cluster", "promote", "p2"])?;
    import(&cluster, "ahead", 30)?;
    cluster.run(&["cluster", "drain", "main"])?;
    cluster.run(&["cluster", "promote", "main"])?;
    assert_eq!(states(&cluster)?, "main drained, p2 working");
    assert!(status(&cluster)?[0]["serves_until"].is_string());
    assert_eq!([count(&cluster, "early")?, count(&cluster, "ahead")?], [SERVERS; 2]);

    assert!(status(&cluster)?[0]["takes_writes_until"].is_string());
    assert!(cluster.run(&["cluster", "status"])?.contains("but still takes its servers' writes"));
    let addresses = || anyhow::Ok(Access::load(cluster.access("collector"))?.addresses);
    assert_eq!(addresses()?.len(), 3);

    cluster.nodes[0].process.kill()?;
    cluster.run(&["cluster", "forget", "main"])?;
    let p2 = &status(&cluster)?[0]["nodes"];
    assert_eq!(
        Access::load(cluster.access("reader"))?.addresses,
        [0, 1].map(|at| p2[at]["address"].as_str().unwrap_or(""))
    );
    import(&cluster, "late", -5)?;
    let counts = [count(&cluster, "early")?, count(&cluster, "ahead")?, count(&cluster, "late")?];
    assert_eq!((counts, states(&cluster)?), ([0, SERVERS, SERVERS], "p2 working".into()));
    Ok(())
}

#[test]
fn what_a_disabled_node_held_alone_follows_the_promotion() -> Result<()> {
    let mut cluster = Cluster::pairs(1)?;
    cluster.nodes[0].process.kill()?;
    import(&cluster, "lone", 30)?;
    cluster.nodes[1].process.kill()?;
    cluster.nodes[0].start()?;
    cluster.run(&["cluster", "disable", "p1-b"])?;
    grow(&mut cluster, "p2", &[])?;
    cluster.run(&["cluster", "promote", "p2"])?;
    assert_eq!(count(&cluster, "lone")?, 0);
    cluster.nodes[1].start()?;
    cluster.run(&["cluster", "enable", "p1-b"])?;
    twinmon_bench::harness::wait_for("the handover", || {
        anyhow::ensure!(count(&cluster, "lone")? == SERVERS, "some are missing");
        Ok(())
    })
}

#[test]
fn with_a_pair_down_the_others_are_written_and_reads_name_it() -> Result<()> {
    let mut cluster = Cluster::pairs(2)?;
    cluster.nodes[2..].iter_mut().try_for_each(|node| node.process.kill())?;
    let gateway = &cluster.nodes[0];
    let reply = post(&gateway.url("/api/v1/import/prometheus"), text("load", 0))?;
    assert_eq!(reply.status, 503);
    let failure =
        get(&gateway.url("/api/v1/query?query=count(load)")).map_err(|e| format!("{e:#}"));
    assert!(failure.as_ref().is_err_and(|said| said.contains("p2")), "{failure:?}");
    cluster.nodes[2].start()?;
    assert!((1..SERVERS).contains(&count(&cluster, "load")?));
    Ok(())
}

#[test]
fn init_takes_weights() -> Result<()> {
    let folder = twinmon_bench::harness::scratch()?;
    let init = |weight: &str| {
        let mut init = Command::new(program("twinmon")?);
        init.args(["cluster", "init"]).arg(folder.path()).args(["--weight", weight]);
        output(init.args(["--pair", &spelled("big")?, "--pair", &spelled("small")?]))
    };
    assert!(init("huge=3").is_err() && init("big=0").is_err());
    init("big=3")?;
    let mut node = twinmon_bench::harness::Node::new(&folder.path().join("big-a"))?;
    node.start()?;
    let mut status = Command::new(program("twinmon")?);
    status.args(["cluster", "status", "--access"]).arg(folder.path().join("reader.toml"));
    assert!(output(&mut status)?.contains(" 75% "));
    Ok(())
}

#[test]
fn add_pair_run_again_delivers_the_directories_of_one_that_died() -> Result<()> {
    let mut cluster = Cluster::pairs(1)?;
    let pair = spelled("p2")?;
    cluster.add_pair_at(&pair, &[])?;
    // As it is left by a death between the swap and the renaming.
    let hidden = cluster.directory().join("added/.p2.unconfirmed.left");
    fs::create_dir(&hidden)?;
    for node in cluster.nodes.drain(2..) {
        fs::rename(&node.data, hidden.join(node.data.file_name().context("no name")?))?;
    }
    let nodes = cluster.add_pair_at(&pair, &[])?;
    cluster.nodes[nodes].iter_mut().try_for_each(|node| node.start())?;
    cluster.run(&["cluster", "promote", "p2"])?;
    assert_eq!((states(&cluster)?, hidden.exists()), ("p1 working, p2 working".into(), false));
    Ok(())
}
