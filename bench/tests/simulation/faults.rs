//! What befalls the cluster, and what an operator does to its twins.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use tokio::time::{advance, timeout};
use twinmon_checker::wait_until_caught_up;
use twinmon_client::{
    Client,
    call::{GetTopology, PutRecords},
};
use twinmon_model::{Arrears, Clock, DAY_MS, HOUR_MS, Member, Record};
use twinmon_service::Service;

use crate::{
    dice::{below, chance, pause, pick},
    network::{DESK, Trouble},
    traffic::WRITERS,
    world::World,
};

/// How long the operator waits for a twin to catch up before leaving the other alone.
const PATIENCE: Duration = Duration::from_secs(30);

/// One random fault from its beginning to its end. Others may overlap it.
pub async fn accident(world: &Arc<World>) -> Result<()> {
    let node = pick(&world.nodes());
    match below(10) {
        0..3 => {
            world.tell(format!("{node} crashes"));
            world.crash(&node).await;
            hold().await;
            world.start(&node)?;
            world.tell(format!("{node} is started"));
        }
        3..8 => trouble(world, &node).await,
        8 => {
            let jumps = [-400 * DAY_MS, -3 * HOUR_MS, -HOUR_MS, HOUR_MS, 3 * DAY_MS, 400 * DAY_MS];
            let (clock, jump_ms) = (world.clock_of(&node), pick(&jumps));
            world.tell(format!("the clock of {node} jumps by {} hours", jump_ms / HOUR_MS));
            clock.skew_ms.fetch_add(jump_ms, Relaxed);
            hold().await;
            clock.skew_ms.fetch_sub(jump_ms, Relaxed);
            world.tell(format!("the clock of {node} jumps back"));
        }
        _ => leap(world, below(20 * 60) as u64).await,
    }
    Ok(())
}

/// Lets `minutes` pass in which no machine does anything, so that a short run spans days.
pub async fn leap(world: &World, minutes: u64) {
    world.tell(format!("{minutes} minutes pass"));
    let nodes = world.nodes();
    nodes.iter().for_each(|node| world.ledger.impair(node));
    advance(Duration::from_secs(60 * minutes)).await;
    nodes.iter().for_each(|node| world.ledger.restore(node));
}

async fn hold() {
    pause(0..pick(&[600, 6000, 6000, 30_000])).await;
}

/// Everything stands still for an hour, at one point after another of a node's healing.
pub async fn suspended_healer(world: &Arc<World>) -> Result<()> {
    for after_ms in (100..600).step_by(10) {
        world.crash("p1-a").await;
        pause(2000..3000).await;
        world.start("p1-a")?;
        pause(after_ms..after_ms + 10).await;
        leap(world, 60).await;
        timeout(PATIENCE, wait_until_caught_up(&world.client(DESK), "p1-a")).await??;
    }
    Ok(())
}

/// A node returns from an outage, and knows what it owes even after a restart without its twin.
pub async fn long_outage(world: &Arc<World>) -> Result<()> {
    let is_behind = || -> Result<bool> {
        let (node, _) = world.running("p1-b").context("p1-b runs")?;
        Ok(Arrears::of("p1-b", &node.known().records).is_some())
    };
    world.crash("p1-b").await;
    pause(60_000..61_000).await;
    world.network.stall_healing(Some("p1-b"));
    world.start("p1-b")?;
    pause(3000..4000).await;
    world.crash("p1-a").await;
    world.crash("p1-b").await;
    world.start("p1-b")?;
    ensure!(is_behind()?, "the outage is not on record");
    world.start("p1-a")?;
    world.network.stall_healing(None);
    pause(20_000..21_000).await;
    ensure!(!is_behind()?, "the outage is still on record");
    Ok(())
}

/// Cuts or disturbs the links between `node` and some other hosts, in one direction or both.
async fn trouble(world: &World, node: &str) {
    let mut others = world.nodes();
    others.extend(WRITERS.into_iter().chain([DESK]).map(String::from));
    let (percent, is_cut) = (pick(&[30, 60, 100]), chance(50));
    others.retain(|other| other != node && chance(percent));
    let ways = pick(&[&[true][..], &[false], &[true, false]]);
    let mut troubles = Vec::new();
    for other in &others {
        for &is_inward in ways {
            let (from, to) = if is_inward { (&**other, node) } else { (node, &**other) };
            troubles.push(Trouble { from: from.into(), to: to.into(), is_cut });
        }
    }
    let kind = if is_cut { "cut" } else { "disturbed" };
    world.tell(format!("{node} is {kind} from {others:?}; inward: {ways:?}"));
    let is_unheard = others.iter().any(|other| other == DESK);
    if is_unheard {
        world.ledger.impair(node);
    }
    troubles.iter().for_each(|trouble| world.network.begin(trouble));
    hold().await;
    troubles.iter().for_each(|trouble| world.network.end(trouble));
    if is_unheard {
        world.ledger.restore(node);
    }
    world.tell(format!("{node} is no longer {kind} from {others:?}"));
}

/// Disables a random node for a while, or replaces it. Only one of these runs at a time.
pub async fn maintenance(world: &Arc<World>) -> Result<()> {
    let client = world.client(DESK);
    let Ok(topology) = client.topology().await else { return Ok(()) };
    let twins = pick(topology.pairs()).nodes;
    let side = below(2);
    if !twins.iter().all(|twin| world.nodes().contains(&twin.name)) {
        return Ok(());
    }
    if chance(50) {
        return replace(world, &client, &twins[side].name, &twins[1 - side].name).await;
    }
    set_enabled(world, &twins[side], false).await;
    pause(0..30_000).await;
    let record = set_enabled(world, &twins[side], true).await;
    // Until every node has heard, the next command might disable the other twin too.
    for name in world.nodes() {
        let has_heard = |(service, _): (Arc<Service>, _)| !service.known().records.is_news(&record);
        while world.nodes().contains(&name) && !world.running(&name).is_some_and(has_heard) {
            pause(100..500).await;
        }
    }
    Ok(())
}

async fn replace(world: &Arc<World>, client: &Client, node: &str, twin: &str) -> Result<()> {
    let began = world.ledger.now();
    let Ok(Ok(())) = timeout(PATIENCE, wait_until_caught_up(client, twin)).await else {
        return Ok(());
    };
    world.tell(format!("{twin} has caught up"));
    world.ledger.caught_up(twin, node, began);
    let Ok(seed) = client.ask(twin, GetTopology).await else { return Ok(()) };
    world.tell(format!("{node} is wiped"));
    world.crash(node).await;
    // What reached this twin alone since the wait began has no other copy.
    world.ledger.abandon_lone(node, twin);
    world.wipe(node, seed)?;
    hold().await;
    world.start(node)
}

pub async fn set_enabled(world: &Arc<World>, node: &Member, enabled: bool) -> Record {
    world.tell(format!("{} is to be enabled: {enabled}", node.name));
    let record = Member { enabled, ..node.clone() }.draft(&world.records(), world.clock.now());
    while world.client(DESK).ask_any(PutRecords(vec![record.clone()])).await.is_err() {
        pause(100..500).await;
    }
    record
}
