//! The simulated machines: real nodes over real stores, on virtual clocks.

use std::{
    collections::BTreeMap,
    panic::AssertUnwindSafe,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use futures::FutureExt;
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep},
};
use twinmon_bench::ledger::Ledger;
use twinmon_client::Client;
use twinmon_model::{Clock, Minute, Record, Records, Timestamp, Topology};
use twinmon_rings::Rings;
use twinmon_service::Service;
use twinmon_store::{Options, Store};

use crate::{
    dice::{Dice, below},
    network::{Network, Port, Sabotage},
};

/// Every run starts shortly before a midnight.
const EPOCH: Timestamp = Timestamp(1_767_225_600_000 - 90_000);
const UPKEEP_PAUSE: Duration = Duration::from_secs(2);

pub struct World {
    pub ledger: Ledger,
    pub network: Network,
    pub dice: Dice,
    pub sabotage: Option<Sabotage>,
    /// The true time.
    pub clock: Arc<VirtualClock>,
    machines: Mutex<BTreeMap<String, Machine>>,
    /// Every record that some node has been seen with.
    records: Mutex<Records>,
    doomed: Mutex<Vec<String>>,
    story: Mutex<Vec<String>>,
    failure: watch::Sender<Option<String>>,
    directory: TempDir,
}

/// A node's name is also its address.
struct Machine {
    clock: Arc<VirtualClock>,
    /// The records that its directory was issued with.
    seed: Vec<Record>,
    /// How many faults keep it from running.
    outages: u32,
    is_switched_off: bool,
    life: Option<Life>,
}

/// One run of a node's process. Dropping it is a crash.
struct Life {
    service: Arc<Service>,
    alive: watch::Sender<()>,
    _tasks: JoinSet<()>,
}

pub struct VirtualClock {
    started: Instant,
    pub skew_ms: AtomicI64,
}

impl Clock for VirtualClock {
    fn now(&self) -> Timestamp {
        Timestamp(EPOCH.plus(self.uptime()).0 + self.skew_ms.load(Relaxed))
    }

    fn uptime(&self) -> Duration {
        self.started.elapsed()
    }
}

impl World {
    /// A world with no machines yet.
    pub fn new(seed: u64, sabotage: Option<Sabotage>) -> Result<Arc<Self>> {
        let memory = Path::new("/dev/shm");
        let directory = TempDir::with_prefix_in("twinmon-", memory).or_else(|_| TempDir::new())?;
        Ok(Arc::new(Self {
            ledger: Ledger::default(),
            network: Network::default(),
            sabotage,
            clock: Arc::new(VirtualClock { started: Instant::now(), skew_ms: 0.into() }),
            machines: Mutex::default(),
            records: Mutex::default(),
            doomed: Mutex::default(),
            dice: Dice::new(seed),
            story: Mutex::default(),
            failure: watch::Sender::default(),
            directory,
        }))
    }

    /// Starts a cluster of the one pair `p1`.
    pub fn found(self: &Arc<Self>) -> Result<()> {
        let records = Topology::found(&[("p1".into(), twins_of("p1").into())], EPOCH);
        twins_of("p1").iter().try_for_each(|name| self.add(name, records.clone()))
    }

    /// Sets up the node `name`, with a clock that is a little off, and starts it.
    pub fn add(self: &Arc<Self>, name: &str, seed: Vec<Record>) -> Result<()> {
        let skew_ms = (below(60_000) as i64 - 30_000).into();
        let clock = Arc::new(VirtualClock { started: self.clock.started, skew_ms });
        seed.iter().for_each(|record| _ = self.records.lock().apply(record.clone()));
        let machine = Machine { clock, seed, outages: 1, is_switched_off: false, life: None };
        self.machines.lock().insert(name.into(), machine);
        self.ledger.impair(name);
        self.start(name)
    }

    /// Ends the node's process with no warning, until as many calls of [`Self::start`].
    pub async fn crash(&self, name: &str) {
        self.ledger.impair(name);
        let life = self.machine(name, |machine| {
            machine.outages += 1;
            machine.life.take()
        });
        let store = life.map(|life| Arc::downgrade(life.service.store()));
        while store.as_ref().is_some_and(|store| store.strong_count() > 0) {
            tokio::task::yield_now().await;
        }
    }

    /// Crashes the node for good.
    pub async fn switch_off(&self, name: &str) {
        self.machine(name, |machine| machine.is_switched_off = true);
        self.crash(name).await;
    }

    /// Ends one [`Self::crash`].
    pub fn start(self: &Arc<Self>, name: &str) -> Result<()> {
        let (outages, clock, seed) = self.machine(name, |machine| {
            machine.outages -= 1;
            (machine.outages, machine.clock.clone(), machine.seed.clone())
        });
        if outages == 0 {
            let life = self.live(name, clock, seed).with_context(|| format!("starting {name}"))?;
            self.machine(name, |machine| machine.life = Some(life));
            self.network.announce();
        }
        self.ledger.restore(name);
        Ok(())
    }

    /// What `twinmon serve` does.
    fn live(
        self: &Arc<Self>,
        name: &str,
        clock: Arc<dyn Clock>,
        seed: Vec<Record>,
    ) -> Result<Life> {
        let options = Options::new(self.directory.path().join(name));
        let store = Store::open(Options { clock: clock.clone(), ..options })?;
        store.apply_records(seed)?;
        let (service, alive) = (Service::inline(name, store)?, watch::Sender::new(()));
        let port = Arc::new(Port::new(self, name, Some(alive.subscribe())));
        let client = Client::with_clock(port.clone(), vec![name.into()], clock.clone());
        let (mut tasks, store) = (JoinSet::new(), service.store().clone());
        tasks.spawn(self.watched(service.clone().exchange_records(port).map(Ok)));
        let rings = Rings::new(client.clone(), clock.clone());
        tasks.spawn(self.watched(rings.tend(name.into()).map(|never| match never {})));
        tasks.spawn(self.watched(service.clone().heal(client, clock).map(Ok)));
        tasks.spawn(self.watched(async move {
            loop {
                sleep(UPKEEP_PAUSE).await;
                store.flush()?;
                while store.maintain()? {}
            }
        }));
        Ok(Life { service, alive, _tasks: tasks })
    }

    /// Gives a crashed node an empty disk, with the records `seed`.
    pub fn wipe(&self, name: &str, seed: Vec<Record>) -> Result<()> {
        self.ledger.wiped(name);
        self.machine(name, |machine| machine.seed = seed);
        Ok(std::fs::remove_dir_all(self.directory.path().join(name))?)
    }

    /// The node, if it runs, and a receiver that closes when it crashes.
    pub fn running(&self, name: &str) -> Option<(Arc<Service>, watch::Receiver<()>)> {
        let machines = self.machines.lock();
        let life = machines.get(name)?.life.as_ref()?;
        Some((life.service.clone(), life.alive.subscribe()))
    }

    /// The nodes that have not been switched off.
    pub fn nodes(&self) -> Vec<String> {
        let machines = self.machines.lock();
        let present = machines.iter().filter(|(_, machine)| !machine.is_switched_off);
        present.map(|(name, _)| name.clone()).collect()
    }

    /// The newest records of the topology, seen through every partition.
    pub fn records(&self) -> Records {
        let mut records = self.records.lock();
        for (service, _) in self.nodes().iter().filter_map(|name| self.running(name)) {
            let known = service.known();
            Topology::records_in(&known.records).for_each(|one| _ = records.apply(one.clone()));
        }
        records.clone()
    }

    pub fn topology(&self) -> Result<Topology> {
        Ok(Topology::from_records(&self.records())?)
    }

    /// Gives up the minutes that `pair` owns by `topology`, and all that it takes from now on.
    pub fn doom(&self, pair: &str, topology: &Topology) {
        self.doomed.lock().extend(twins_of(pair));
        let owner = |server: &_, minute| &topology.pair(topology.owner(server, minute)).name;
        self.ledger.abandon(|server, minute| owner(server, minute) == pair);
    }

    /// Whether an operator has begun to forget the pair of `node`.
    pub fn is_doomed(&self, node: &str) -> bool {
        self.doomed.lock().iter().any(|doomed| doomed == node)
    }

    pub fn clock_of(&self, name: &str) -> Arc<VirtualClock> {
        self.machine(name, |machine| machine.clock.clone())
    }

    fn machine<T>(&self, name: &str, visit: impl FnOnce(&mut Machine) -> T) -> T {
        visit(self.machines.lock().get_mut(name).expect("the machine exists"))
    }

    /// A client on `host`, whose access file names the nodes of this moment.
    pub fn client(self: &Arc<Self>, host: &str) -> Client {
        Client::with_clock(Arc::new(Port::new(self, host, None)), self.nodes(), self.clock.clone())
    }

    pub fn minute(&self) -> Minute {
        self.clock.now().minute()
    }

    /// Adds `event` to the story.
    pub fn tell(&self, event: impl std::fmt::Display) {
        self.story.lock().push(format!("{} {event}", self.clock.now()));
    }

    pub fn story(&self) -> Vec<String> {
        self.story.lock().clone()
    }

    /// Makes an error or a panic of `task` fail the run.
    pub fn watched<F: Future<Output = Result<()>> + Send + 'static>(
        self: &Arc<Self>,
        task: F,
    ) -> impl Future<Output = ()> + Send + use<F> {
        let failure = self.failure.clone();
        AssertUnwindSafe(task).catch_unwind().map(move |end| {
            if let Err(error) = end.unwrap_or_else(|_| Err(anyhow!("a task panicked"))) {
                failure.send_modify(|first| _ = first.get_or_insert(format!("{error:#}")));
            }
        })
    }

    /// Runs `work` until it ends or a watched task fails.
    pub async fn supervise(&self, work: impl Future<Output = Result<()>>) -> Result<()> {
        let mut failure = self.failure.subscribe();
        tokio::select! {
            biased;
            _ = failure.wait_for(Option::is_some) => {}
            outcome = work => return outcome.map_err(|error| anyhow!("{error:#}")),
        }
        Err(anyhow!(failure.borrow().clone().unwrap_or_default()))
    }

    /// Ends every node. They refer to the world, which would otherwise never be dropped.
    pub async fn end(&self) {
        for name in self.nodes() {
            self.crash(&name).await;
        }
    }
}

pub fn twins_of(pair: &str) -> [String; 2] {
    [format!("{pair}-a"), format!("{pair}-b")]
}
