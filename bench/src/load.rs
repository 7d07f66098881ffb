//! Writers that keep a cluster under load while faults are put to it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use twinmon_client::Client;
use twinmon_model::{BatchBuilder, DAY_MINUTES};

use crate::{
    feed::write,
    fleet::{Fleet, Plan},
    harness::{Cluster, wait_for},
    systems::read,
    verify::{Difference, server_selection},
};

const WRITERS: usize = 3;
const SERVERS_EACH: usize = 10;
const ATTRIBUTES: usize = 40;
/// With this pause after each write, the fleet's minutes last for over two minutes.
const PAUSE: Duration = Duration::from_millis(5);

/// Writers with a client each, sending one report after another without ever trying one again.
#[derive(Debug)]
pub struct Load {
    shared: Arc<Shared>,
    writers: Vec<JoinHandle<Result<Duration>>>,
}

#[derive(Debug)]
struct Shared {
    fleet: Fleet,
    stop: AtomicBool,
    /// The minutes that each writer has had acknowledged for all its servers.
    steps: [AtomicU32; WRITERS],
}

impl Load {
    /// Starts writing to `cluster`, from the start of its window on.
    pub fn start(cluster: &Cluster, seed: u64) -> Result<Self> {
        let plan = Plan::until_now(seed, WRITERS * SERVERS_EACH, ATTRIBUTES, 2 * DAY_MINUTES);
        let (fleet, stop, steps) = (Fleet::new(plan)?, AtomicBool::new(false), Default::default());
        let mut load =
            Self { shared: Arc::new(Shared { fleet, stop, steps }), writers: Vec::new() };
        for writer in 0..WRITERS {
            let (shared, client) = (load.shared.clone(), cluster.client()?);
            load.writers.push(thread::spawn(move || shared.write(writer, &client)));
        }
        load.advance(1)?;
        Ok(load)
    }

    /// Waits until every writer has had `minutes` more acknowledged. Fails if one has stopped.
    pub fn advance(&mut self, minutes: u32) -> Result<()> {
        let steps = &self.shared.steps;
        let goals = steps.each_ref().map(|steps| steps.load(Relaxed) + minutes);
        let stopped = wait_for("the writers", || {
            let stopped = self.writers.iter().any(JoinHandle::is_finished);
            let reached = steps.iter().zip(goals).all(|(steps, goal)| steps.load(Relaxed) >= goal);
            ensure!(stopped || reached, "they are at the minutes {steps:?} of {goals:?}");
            Ok(stopped)
        })?;
        if stopped { self.stop().and(Err(anyhow!("a writer stopped"))) } else { Ok(()) }
    }

    /// Ends the load, and gives the longest that any write waited.
    pub fn stop(&mut self) -> Result<Duration> {
        self.shared.stop.store(true, Relaxed);
        self.writers.drain(..).try_fold(Duration::ZERO, |longest, writer| {
            Ok(longest.max(writer.join().map_err(|_| anyhow!("a writer panicked"))??))
        })
    }

    /// Requires `client` to read back every minute acknowledged so far, exactly.
    pub fn verify(&self, client: &Client) -> Result<()> {
        let fleet = &self.shared.fleet;
        for server in 0..fleet.plan().servers {
            let steps = 0..self.shared.steps[server / SERVERS_EACH].load(Relaxed);
            let found = read(client, &server_selection(fleet, server, steps.clone()))?;
            Difference::between(&fleet.server_series(server, steps), found, 0.0).require_none()?;
        }
        Ok(())
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.shared.stop.store(true, Relaxed);
    }
}

impl Shared {
    fn write(&self, writer: usize, client: &Client) -> Result<Duration> {
        let (mut reporter, mut builder) = (self.fleet.reporter(), BatchBuilder::default());
        let mut longest = Duration::ZERO;
        for step in self.fleet.steps() {
            if self.stop.load(Relaxed) {
                return Ok(longest);
            }
            for server in (writer * SERVERS_EACH..).take(SERVERS_EACH) {
                builder.report(reporter.next(server))?;
                let start = Instant::now();
                write(client, builder.finish()).with_context(|| format!("in minute {step}"))?;
                longest = longest.max(start.elapsed());
                thread::sleep(PAUSE);
            }
            self.steps[writer].store(step + 1, Relaxed);
        }
        Err(anyhow!("the load has run out of minutes"))
    }
}
