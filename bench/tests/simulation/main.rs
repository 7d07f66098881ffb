//! A seeded simulation of real clients and nodes on a virtual clock and a faulty network.
//!
//! `TWINMON_SEED` is the first seed, and `TWINMON_SEEDS` how many to run.

mod dice;
mod faults;
mod network;
mod rings;
mod traffic;
mod world;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use futures::future::try_join3;
use tokio::time::{Instant, sleep};
use twinmon_bench::ledger::Counts;
use twinmon_model::{Selection, Selector, TimeRange};

use crate::{
    dice::pause,
    network::{DESK, Sabotage},
    traffic::Traffic,
    world::World,
};

/// How long the nodes get to heal by themselves once all faults have ended.
const HEALING_MAX: Duration = Duration::from_secs(3600);

#[test]
fn twins_show_no_gap_and_end_equal_to_the_model() -> Result<()> {
    for_each_seed(4, twins).map(drop)
}

#[test]
fn ring_changes_lose_nothing_and_show_nothing_twice() -> Result<()> {
    let story = for_each_seed(3, rings::scenario)?;
    for verb in ["add", "promote", "drain", "cancel", "forget"] {
        let count = story.iter().filter(|event| event.ends_with(&format!("done: {verb}"))).count();
        println!("{verb} succeeded {count} times");
        // A single seed is run to look into a failure.
        assert!(count > 0 || std::env::var_os("TWINMON_SEED").is_some(), "{verb} was not tried");
    }
    Ok(())
}

#[test]
fn what_a_replaced_node_owed_a_new_pair_comes_from_its_twin() -> Result<()> {
    simulate(1, None, rings::replaced_debtor).map(drop)
}

#[test]
fn healing_goes_on_promptly_after_a_suspension() -> Result<()> {
    simulate(1, None, faults::suspended_healer).map(drop)
}

#[test]
fn a_long_outage_is_on_record_until_the_node_has_caught_up() -> Result<()> {
    simulate(1, None, faults::long_outage).map(drop)
}

#[test]
fn a_seed_decides_the_whole_run() -> Result<()> {
    assert_eq!(simulate(7, None, twins)?, simulate(7, None, twins)?);
    Ok(())
}

#[test]
fn a_node_that_acknowledges_without_storing_is_caught() {
    assert_caught(Sabotage::AcknowledgesWithoutStoring, twins, "a gap");
}

#[test]
fn a_repair_that_goes_one_way_is_caught() {
    assert_caught(Sabotage::RepairsOneWay, twins, "p1-b");
}

#[test]
fn a_reader_that_believes_one_twin_is_caught() {
    assert_caught(Sabotage::ReadsOneTwin, twins, "were well: a gap");
}

#[test]
fn a_promotion_that_hands_over_nothing_is_caught() {
    assert_caught(Sabotage::HandsOverNothing, rings::scenario, "a gap");
}

/// One pair suffers two accidents at a time, while an operator works on it.
async fn twins(world: &Arc<World>) -> Result<()> {
    let accidents = || repeat(world, 14, faults::accident);
    try_join3(accidents(), accidents(), repeat(world, 4, faults::maintenance)).await.map(drop)
}

async fn repeat(
    world: &Arc<World>,
    times: usize,
    event: impl AsyncFn(&Arc<World>) -> Result<()>,
) -> Result<()> {
    let events = async {
        for _ in 0..times {
            pause(0..120_000 / times).await;
            event(world).await?;
        }
        Ok(())
    };
    world.dice.strand("events", events).await
}

/// Gives the stories of all the runs.
fn for_each_seed(
    count: u64,
    scenario: impl AsyncFn(&Arc<World>) -> Result<()>,
) -> Result<Vec<String>> {
    let setting = |name, default| std::env::var(name).map_or(Ok(default), |text| text.parse());
    let first = setting("TWINMON_SEED", 1)?;
    let (mut failed, mut stories) = (Vec::new(), Vec::new());
    for seed in first..first + setting("TWINMON_SEEDS", count)? {
        match simulate(seed, None, &scenario) {
            Ok((counts, story)) => {
                println!("TWINMON_SEED={seed}: {counts:?}");
                stories.extend(story);
            }
            Err(error) => {
                println!("TWINMON_SEED={seed} FAILED: {error:#}");
                failed.push(seed);
            }
        }
    }
    ensure!(failed.is_empty(), "the seeds {failed:?} failed");
    Ok(stories)
}

fn assert_caught(
    sabotage: Sabotage,
    scenario: impl AsyncFn(&Arc<World>) -> Result<()>,
    complaint: &str,
) {
    let error = (1..=5).find_map(|seed| simulate(seed, Some(sabotage), &scenario).err());
    let cause = error.expect("five seeds passed").root_cause().to_string();
    assert!(cause.contains(complaint), "{cause}");
}

/// Runs `scenario` under load, and lets the cluster heal. Gives the totals and the story.
fn simulate(
    seed: u64,
    sabotage: Option<Sabotage>,
    scenario: impl AsyncFn(&Arc<World>) -> Result<()>,
) -> Result<(Counts, Vec<String>)> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build()?.block_on(async {
        let world = World::new(seed, sabotage)?;
        let run = world.supervise(async {
            world.found()?;
            let traffic = Traffic::start(&world);
            scenario(&world).await?;
            traffic.stop().await;
            world.tell("all faults have ended");
            converge(&world).await
        });
        let outcome = world.dice.strand("main", run).await;
        world.end().await;
        let story = world.story();
        outcome.with_context(|| format!("after\n{}\n", story.join("\n")))?;
        Ok((world.ledger.counts(), story))
    })
}

async fn converge(world: &Arc<World>) -> Result<()> {
    // Repeats of old messages are still on their way.
    sleep(Duration::from_secs(70)).await;
    let (client, began) = (world.client(DESK), Instant::now());
    while let Err(error) = world.ledger.require_convergence(&client).await {
        if began.elapsed() > HEALING_MAX {
            return Err(error.context("the nodes did not heal"));
        }
        sleep(Duration::from_secs(20) + began.elapsed()).await;
    }
    let all = Selection::new(Selector::default(), TimeRange::ALL);
    ensure!(world.ledger.read(&client, &all).await?, "the last read failed");
    let counts = world.ledger.counts();
    ensure!(counts.acknowledged > 100 && counts.reads > 10, "too little got through: {counts:?}");
    Ok(())
}
