//! Ring changes, racing with accidents, with maintenance and with each other.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use futures::future::try_join4;
use tokio::time::{Instant, sleep, timeout};
use twinmon_checker::wait_until_caught_up;
use twinmon_model::{DAY_MINUTES, PairState, Topology};
use twinmon_rings::{RingError, Rings};

use crate::{
    dice::{below, chance, pause, pick},
    faults::{accident, leap, maintenance, set_enabled},
    network::{DESK, Trouble},
    repeat,
    world::{World, twins_of},
};

/// Every node talks to every other, so more pairs would mostly cost time.
const PAIRS_MAX: usize = 3;
/// How long the nodes get to finish a change by themselves, once it is due.
const FINISHING_MAX: Duration = Duration::from_secs(900);

/// Two operators give random commands. In the end the nodes finish what was left half done.
pub async fn scenario(world: &Arc<World>) -> Result<()> {
    let operator = || repeat(world, 16, command);
    let events = async {
        let (accidents, work) = (repeat(world, 16, accident), repeat(world, 3, maintenance));
        try_join4(operator(), operator(), accidents, work).await?;
        leap(world, u64::from(2 * DAY_MINUTES + 120)).await;
        let began = Instant::now();
        loop {
            pause(10_000..20_000).await;
            let topology = world.topology()?;
            let layout = topology.layout();
            if layout.stage.is_none() && layout.owed.is_empty() {
                return Ok(());
            }
            ensure!(began.elapsed() < FINISHING_MAX, "the nodes did not finish {layout:?}");
        }
    };
    tokio::select! {
        biased;
        outcome = events => outcome,
        outcome = world.dice.strand("machines", run_machine_room(world)) => outcome,
    }
}

/// A node holds samples alone, is disabled while their servers move, and is replaced before it has
/// handed them over. Its twin has fetched them by then.
pub async fn replaced_debtor(world: &Arc<World>) -> Result<()> {
    let (client, [debtor, twin]) = (world.client(DESK), twins_of("p1"));
    let rings = Rings::new(client.clone(), world.clock.clone());
    let member = world.topology()?.members().next().cloned().context("p1 has nodes")?;
    let cut = Trouble { from: debtor.clone(), to: twin.clone(), is_cut: true };
    rings.commit(&rings.plan_add("p2", &twins_of("p2"), 1, None).await?).await?;
    world.crash(&twin).await;
    sleep(Duration::from_secs(60)).await;

    world.network.begin(&cut);
    world.start(&twin)?;
    set_enabled(world, &member, false).await;
    for node in twins_of("p2") {
        world.add(&node, world.records().iter().cloned().collect())?;
    }
    sleep(Duration::from_secs(10)).await;
    rings.promote("p2").await?;
    ensure!(!world.topology()?.layout().owed.is_empty(), "nothing is owed");
    world.network.end(&cut);
    let began = world.ledger.now();
    wait_until_caught_up(&client, &twin).await?;
    world.ledger.caught_up(&twin, &debtor, began);

    world.crash(&debtor).await;
    world.wipe(&debtor, world.records().iter().cloned().collect())?;
    world.network.stall_healing(Some(&debtor));
    set_enabled(world, &member, true).await;
    world.start(&debtor)?;
    sleep(Duration::from_secs(30)).await;
    world.network.stall_healing(None);
    Ok(())
}

/// Starts the nodes of new pairs and switches off those that have left, in its own good time.
async fn run_machine_room(world: &Arc<World>) -> Result<()> {
    let mut started = BTreeSet::from(twins_of("p1"));
    loop {
        pause(0..6000).await;
        let topology = world.topology()?;
        if let Some(new) = topology.members().find(|node| !started.contains(&node.name)) {
            world.tell(format!("{} is set up", new.name));
            world.add(&new.name, world.records().iter().cloned().collect())?;
            started.insert(new.name.clone());
        }
        if let Some(gone) = world.nodes().iter().find(|node| topology.member(node).is_none()) {
            world.tell(format!("{gone} is switched off"));
            world.switch_off(gone).await;
        }
    }
}

/// One command that mostly suits the cluster's state. Some are interrupted.
async fn command(world: &Arc<World>) -> Result<()> {
    let (rings, topology) =
        (Rings::new(world.client(DESK), world.clock.clone()), world.topology()?);
    let in_state = |states: &[PairState]| -> Vec<String> {
        let pairs = topology.pairs().iter().filter(|pair| states.contains(&pair.state));
        pairs.map(|pair| pair.name.clone()).collect()
    };
    let changing = in_state(&[PairState::Expanding, PairState::Draining]).pop();
    let (working, drained) = (in_state(&[PairState::Working]), in_state(&[PairState::Drained]));
    let (verb, pair) = match (changing, below(10)) {
        (Some(_), 0) => {
            leap(world, u64::from(2 * DAY_MINUTES)).await;
            return Ok(());
        }
        (Some(pair), 1) => ("cancel", pair),
        (Some(pair), 2..9) => ("promote", pair),
        (_, choice) if choice < 3 && !drained.is_empty() => ("forget", pick(&drained)),
        (_, choice) if working.len() > 1 && (choice < 7 || topology.pairs().len() >= PAIRS_MAX) => {
            ("drain", pick(&working))
        }
        _ if topology.pairs().len() >= PAIRS_MAX && !drained.is_empty() => {
            ("forget", pick(&drained))
        }
        _ => ("add", format!("p{}", 2 + world.story().len())),
    };
    let patience_ms = if chance(20) { below(3000) as u64 } else { 60_000 };
    world.tell(format!("{verb} {pair} begins"));
    let run = carry_out(world, &rings, &topology, verb, &pair);
    match timeout(Duration::from_millis(patience_ms), run).await {
        Ok(Ok(())) => world.tell(format!("{pair}: done: {verb}")),
        Ok(Err(error)) => world.tell(format!("{verb} {pair} failed: {error}")),
        Err(_) => world.tell(format!("{verb} {pair} is interrupted")),
    }
    Ok(())
}

async fn carry_out(
    world: &World,
    rings: &Rings,
    topology: &Topology,
    verb: &str,
    pair: &str,
) -> Result<(), RingError> {
    match verb {
        "add" => {
            let weight = pick(&[1, 2]);
            rings.commit(&rings.plan_add(pair, &twins_of(pair), weight, None).await?).await
        }
        "drain" => rings.commit(&rings.plan_drain(pair, None).await?).await,
        "promote" => rings.promote(pair).await.map(drop),
        "cancel" => rings.cancel(pair).await.map(drop),
        _ => {
            world.doom(pair, topology);
            rings.forget(pair).await
        }
    }
}
