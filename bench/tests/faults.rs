//! Nodes are killed, frozen and restarted under load.

use std::time::Duration;

use anyhow::Result;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use twinmon_bench::{
    feed::{native_reports, remote_reports},
    fleet::{Fleet, Plan},
    harness::{Cluster, Node, free_address},
    load::Load,
    systems::{System, Twinmon},
    verify::spot_check,
};

#[test]
fn killing_either_twin_stops_no_writer_and_loses_nothing() -> Result<()> {
    let seed = std::env::var("TWINMON_SEED").map_or(Ok(1), |text| text.parse())?;
    eprintln!("TWINMON_SEED={seed}");
    let mut random = StdRng::seed_from_u64(seed);
    let mut cluster = Cluster::pairs(1)?;
    let mut load = Load::start(&cluster, seed)?;
    for round in 0..8 {
        // Each twin once, and then either.
        let victim = &mut cluster.nodes[if round < 2 { round } else { random.random_range(0..2) }];
        load.advance(random.random_range(0..8))?;
        std::thread::sleep(Duration::from_micros(random.random_range(0..20_000)));
        victim.process.kill()?;
        load.advance(random.random_range(1..5))?;
        victim.start()?;
    }
    load.advance(2)?;
    load.stop()?;
    load.verify(&cluster.client()?)
}

#[test]
fn either_twin_alone_holds_all_that_was_written_while_both_were_well() -> Result<()> {
    let mut cluster = Cluster::pairs(1)?;
    let mut load = Load::start(&cluster, 2)?;
    load.advance(5)?;
    load.stop()?;
    for victim in 0..2 {
        cluster.nodes[victim].process.kill()?;
        load.verify(&cluster.client()?)?;
        cluster.nodes[victim].start()?;
    }
    Ok(())
}

#[test]
fn a_frozen_twin_stalls_writers_for_under_a_second() -> Result<()> {
    let cluster = Cluster::pairs(1)?;
    let mut load = Load::start(&cluster, 3)?;
    for node in &cluster.nodes {
        node.process.freeze()?;
        load.advance(10)?;
        node.process.thaw()?;
        load.advance(10)?;
    }
    let longest = load.stop()?;
    assert!(longest < Duration::from_secs(1), "a write waited for {longest:?}");
    load.verify(&cluster.client()?)
}

#[test]
fn a_single_node_keeps_everything_over_kills_and_clean_stops() -> Result<()> {
    let fleet = Fleet::new(Plan::until_now(4, 8, 60, 200))?;
    let mut reporter = fleet.reporter();
    let mut node = Twinmon::new()?;
    for (round, first) in (0..200).step_by(50).enumerate() {
        native_reports(&node.client, &mut reporter, first..first + 40)?;
        if round == 1 {
            node.flush()?;
        }
        remote_reports(&node.write_url(), &mut reporter, first + 40..first + 50)?;
        if round == 2 { node.process().stop() } else { node.process().kill() }?;
        node.start()?;
        spot_check(&node, &fleet, 0..first + 50)?;
    }
    Ok(())
}

#[test]
fn a_second_process_on_a_directory_is_refused_and_does_no_harm() -> Result<()> {
    let fleet = Fleet::new(Plan::until_now(5, 2, 20, 10))?;
    let mut reporter = fleet.reporter();
    let first = Twinmon::new()?;
    native_reports(&first.client, &mut reporter, 0..5)?;

    let mut second = Node::new(first.data())?;
    second.process.command().arg("--quic").arg(free_address()?.to_string());
    assert!(second.start().is_err(), "the second process became ready");
    let log = second.process.log();
    assert!(log.contains("in use"), "the log does not give the reason: {log}");

    native_reports(&first.client, &mut reporter, 5..10)?;
    spot_check(&first, &fleet, fleet.steps())
}
