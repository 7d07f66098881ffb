//! The simulation's writers and readers.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use anyhow::Result;
use tokio::task::JoinSet;
use twinmon_bench::ledger::Workload;
use twinmon_client::Client;
use twinmon_model::{DAY_MINUTES, Minute};

use crate::{
    dice::{below, chance, pause},
    network::DESK,
    world::World,
};

/// The hosts of the writers. The last sleeps for long stretches, and wakes with an old topology.
pub const WRITERS: [&str; 3] = ["agent-1", "agent-2", "sleeper"];
const SERVERS: usize = 9;

pub struct Traffic {
    stop: Arc<AtomicBool>,
    tasks: JoinSet<()>,
}

impl Traffic {
    pub fn start(world: &Arc<World>) -> Self {
        let (stop, mut tasks) = (Arc::new(AtomicBool::new(false)), JoinSet::new());
        let actor = |host: &str, sleeps| Actor {
            world: world.clone(),
            client: world.client(host),
            workload: Workload::new(below(usize::MAX) as u64, SERVERS),
            sleeps,
            stop: stop.clone(),
        };
        for host in WRITERS {
            tasks.spawn(
                world.watched(world.dice.strand(host, actor(host, host == "sleeper").write())),
            );
        }
        for sleeps in [false, true] {
            tasks.spawn(world.watched(world.dice.strand(DESK, actor(DESK, sleeps).read())));
        }
        Self { stop, tasks }
    }

    /// Lets each writer and reader finish what it is doing.
    pub async fn stop(self) {
        self.stop.store(true, Relaxed);
        self.tasks.join_all().await;
    }
}

struct Actor {
    world: Arc<World>,
    client: Client,
    workload: Workload,
    sleeps: bool,
    stop: Arc<AtomicBool>,
}

impl Actor {
    /// Pauses, and says whether to go on.
    async fn next_turn(&self) -> bool {
        let longest_ms = if self.sleeps && chance(15) { 60_000 } else { 1500 };
        pause(0..longest_ms).await;
        !self.stop.load(Relaxed)
    }

    /// Half of the writes that fail are tried again, as from a spool. The rest may or may not show.
    async fn write(mut self) -> Result<()> {
        let oldest = Minute(self.world.minute().0 - 4 * DAY_MINUTES);
        let mut failed = None;
        while self.next_turn().await {
            let topology = self.client.topology().await;
            let edges = topology.iter().flat_map(|topology| topology.boundaries().skip(1));
            let edges: Vec<_> = edges.collect();
            let again = failed.take().filter(|_| chance(50));
            let batch =
                again.unwrap_or_else(|| self.workload.batch(oldest, self.world.minute(), &edges));
            if !self.world.ledger.write(&self.client, &batch).await {
                failed = Some(batch);
            }
        }
        Ok(())
    }

    async fn read(mut self) -> Result<()> {
        while self.next_turn().await {
            let selection = self.workload.selection(self.world.minute());
            self.world.ledger.read(&self.client, &selection).await?;
        }
        Ok(())
    }
}
