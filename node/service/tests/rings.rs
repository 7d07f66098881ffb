//! Ring changes on real stores, in virtual time.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking, in its helpers too")]

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
    time::Duration,
};

use async_trait::async_trait;
use futures::TryStreamExt;
use tempfile::TempDir;
use tokio::time::sleep;
use twinmon_client::{Client, WriteError};
use twinmon_model::{
    Attribute, Batch, BatchBuilder, ManualClock, Receipt, Record, Selection, Selector, Server,
    Stage, TimeRange, Timestamp, Topology, TopologyVersion,
};
use twinmon_rings::{RingError, Rings};
use twinmon_service::Service;
use twinmon_store::{Options, Store};
use twinmon_wire::{CallError, Dial, Node, Reply, Request, call::ReadPage};

const START: Timestamp = Timestamp(1_800_000_000_000);
const DAY: Duration = Duration::from_secs(24 * 3600);
const LATENCY: Duration = Duration::from_millis(1);
const SERVERS: usize = 12;

/// Nodes whose addresses are their names.
#[derive(Clone, Default)]
struct Network(Arc<Mutex<Hosts>>);

#[derive(Default)]
struct Hosts {
    nodes: BTreeMap<String, (Arc<Service>, Arc<ManualClock>, TempDir)>,
    down: BTreeSet<String>,
    /// Happens just before the next repair from `old-b`.
    mishap: Option<Box<dyn FnOnce() + Send>>,
}

struct Link(Network, String);

impl Link {
    async fn reach(&self) -> Result<Arc<Service>, CallError> {
        sleep(LATENCY).await;
        let hosts = self.0.0.lock().unwrap();
        let node = hosts.nodes.get(&self.1).filter(|_| !hosts.down.contains(&self.1));
        node.map(|node| node.0.clone()).ok_or(CallError::Unreachable("down".into()))
    }
}

#[async_trait]
impl Node for Link {
    async fn write(&self, batch: Arc<Batch>, by: TopologyVersion) -> Result<Receipt, CallError> {
        self.reach().await?.write(batch, by).await
    }

    async fn call(&self, request: Request) -> Result<Reply, CallError> {
        if self.1 == "old-b" && matches!(request, Request::GetOutline(_)) {
            let mishap = self.0.0.lock().unwrap().mishap.take();
            mishap.into_iter().for_each(|mishap| mishap());
        }
        self.reach().await?.call(request).await
    }
}

impl Dial for Network {
    fn dial(&self, address: &str) -> Arc<dyn Node> {
        Arc::new(Link(self.clone(), address.to_owned()))
    }
}

fn twins(pair: &str) -> Vec<String> {
    vec![format!("{pair}-a"), format!("{pair}-b")]
}

impl Network {
    /// The pair `old`, with the pair `new` expanding and already behind by one write.
    async fn expanding() -> Self {
        let network = Self::default();
        network.start("old", Topology::found(&[("old".into(), twins("old"))], START));
        network.write(0).await.unwrap();
        let proposal = network.rings().plan_add("new", &twins("new"), 1, None).await.unwrap();
        network.rings().commit(&proposal).await.unwrap();
        network.start("new", proposal.records_after().iter().cloned().collect());
        network
    }

    fn start(&self, pair: &str, seed: Vec<Record>) {
        for name in twins(pair) {
            let (folder, clock) = (TempDir::new().unwrap(), Arc::new(ManualClock::new(START)));
            let options = Options { clock: clock.clone(), ..Options::new(folder.path()) };
            let store = Store::open(options).unwrap();
            store.apply_records(seed.clone()).unwrap();
            let node = Service::inline(&name, store).unwrap();
            tokio::spawn(node.clone().exchange_records(Arc::new(self.clone())));
            tokio::spawn(Rings::new(self.client(), clock.clone()).tend(name.clone()));
            self.0.lock().unwrap().nodes.insert(name, (node, clock, folder));
        }
    }

    fn client(&self) -> Client {
        Client::new(Arc::new(self.clone()), [twins("old"), twins("new")].concat())
    }

    fn rings(&self) -> Rings {
        Rings::new(self.client(), Arc::new(ManualClock::new(START)))
    }

    fn node(&self, name: &str) -> Arc<Service> {
        self.0.lock().unwrap().nodes[name].0.clone()
    }

    fn topology(&self) -> Topology {
        self.node("new-a").known().topology.clone()
    }

    fn set_down(&self, names: Vec<String>) {
        self.0.lock().unwrap().down = names.into_iter().collect();
    }

    /// Moves the clocks of the nodes whose names start with `prefix`, and lets the nodes notice.
    async fn advance(&self, prefix: &str, by: Duration) {
        for (name, (_, clock, _)) in &self.0.lock().unwrap().nodes {
            clock.advance(if name.starts_with(prefix) { by } else { Duration::ZERO });
        }
        sleep(Duration::from_secs(100)).await;
    }

    async fn write(&self, number: usize) -> Result<Receipt, WriteError> {
        self.client().write(batch(number)).await
    }

    async fn count(&self) -> usize {
        let all = self.client().read(everything()).try_concat().await.unwrap();
        all.iter().map(|series| series.column.len()).sum()
    }

    /// Starts a promotion, and drops it as soon as the deciding node has reached `stage`.
    async fn promote_until(&self, stage: Stage) {
        let reached = async {
            while self.node("old-a").known().topology.layout().stage != Some(stage) {
                sleep(LATENCY).await;
            }
        };
        let rings = self.rings();
        tokio::select! {
            biased;
            () = reached => {}
            outcome = rings.promote("new") => panic!("it ended first: {outcome:?}"),
        }
    }
}

/// A new series of every server, dated beyond the first minute of any ring.
fn batch(number: usize) -> Batch {
    let (name, mut batch) = (format!("write{number}"), BatchBuilder::default());
    let time = START.plus(Duration::from_secs(1800));
    for server in (0..SERVERS).map(|at| Server::new(&format!("s{at}")).unwrap()) {
        batch.sample(&server, Attribute::new(&name, []).unwrap().view(), time, 1.0);
    }
    batch.finish()
}

fn everything() -> Selection {
    Selection::new(Selector::default(), TimeRange::ALL)
}

#[tokio::test(start_paused = true)]
async fn a_full_window_by_every_clock_promotes_and_the_old_copies_are_not_served() {
    let network = Network::expanding().await;
    network.advance("", 2 * DAY - Duration::from_secs(60)).await;
    network.advance("old-a", Duration::from_secs(300)).await;
    assert_eq!(network.topology().layout().stage, Some(Stage::Copying));
    network.advance("", Duration::from_secs(300)).await;
    assert_eq!((network.topology().layout().stage, network.count().await), (None, SERVERS));

    let (routed_by, mut served) = (network.topology().version(), Vec::new());
    for node in ["old-b", "new-b"] {
        let page = ReadPage { selection: everything(), after: None, cost_max: 1 << 20, routed_by };
        served.push(network.client().ask(node, page).await.unwrap().series().unwrap().len());
    }
    assert!(served[0] > 0 && served[1] > 0 && served[0] + served[1] == SERVERS, "{served:?}");
}

#[tokio::test(start_paused = true)]
async fn the_nodes_finish_a_promotion_whose_command_died() {
    for stage in [Stage::Closing, Stage::Switched] {
        let network = Network::expanding().await;
        network.promote_until(stage).await;
        network.write(1).await.unwrap();
        assert_eq!(network.count().await, 2 * SERVERS);
        network.advance("", Duration::ZERO).await;
        assert_eq!((network.topology().layout().stage, network.count().await), (None, 2 * SERVERS));
    }
}

#[tokio::test(start_paused = true)]
async fn while_closing_the_old_pair_acknowledges_nothing_alone_but_not_for_long() {
    let network = Network::expanding().await;
    network.promote_until(Stage::Closing).await;
    network.set_down(twins("new"));
    let error = network.write(1).await.unwrap_err();
    assert!(error.is_retryable() && error.to_string().contains("pair new"), "{error}");
    network.advance("", Duration::ZERO).await;
    network.write(1).await.unwrap();
    network.set_down(Vec::new());
    network.rings().promote("new").await.unwrap();
    assert_eq!(network.count().await, 2 * SERVERS);
}

#[tokio::test(start_paused = true)]
async fn a_node_replaced_between_the_two_hand_overs_makes_the_last_repair_begin_again() {
    let network = Network::expanding().await;
    network.promote_until(Stage::Closing).await;
    sleep(Duration::from_secs(1)).await;
    network.node("old-b").store().write(&batch(1)).unwrap();
    let scene = network.clone();
    // Its twin catches up, and does not hear of the replacement.
    let replace = move || {
        scene.node("old-a").store().write(&batch(1)).unwrap();
        let (known, folder) = (scene.node("old-b").known(), TempDir::new().unwrap());
        let reissued = known.topology.member("old-b").unwrap().draft(&known.records, START);
        let clock = Arc::new(ManualClock::new(START));
        let options = Options { clock: clock.clone(), ..Options::new(folder.path()) };
        let store = Store::open(options).unwrap();
        store.apply_records(known.records.iter().cloned().chain([reissued]).collect()).unwrap();
        let node = (Service::inline("old-b", store).unwrap(), clock, folder);
        let nodes = &mut scene.0.lock().unwrap().nodes;
        let old = nodes.insert("old-b".into(), node).unwrap();
        nodes.insert("its old disk".into(), old);
    };
    network.0.lock().unwrap().mishap = Some(Box::new(replace));
    network.rings().promote("new").await.unwrap();
    assert!(network.0.lock().unwrap().mishap.is_none());
    assert_eq!(network.count().await, 2 * SERVERS);
}

#[tokio::test(start_paused = true)]
async fn of_two_plans_on_one_parent_the_second_fails() {
    let network = Network::expanding().await;
    let rings = network.rings();
    rings.promote("new").await.unwrap();
    let plans = [rings.plan_drain("old", None).await, rings.plan_drain("new", None).await];
    let [one, other] = plans.map(Result::unwrap);
    assert_eq!(rings.commit(&one).await, Ok(()));
    assert_eq!(rings.commit(&other).await, Err(RingError::Raced));
    rings.cancel("old").await.unwrap();
    assert_eq!(rings.commit(&other).await, Err(RingError::Raced));
    assert_eq!(network.count().await, SERVERS);
}

#[tokio::test(start_paused = true)]
async fn a_ring_begins_ahead_of_the_fastest_clock_unless_the_clocks_are_far_apart() {
    let (network, skew) = (Network::expanding().await, Duration::from_secs(40 * 60));
    network.rings().promote("new").await.unwrap();
    network.advance("new-b", skew).await;
    let records = network.rings().plan_drain("old", None).await.unwrap().records_after();
    let from = Topology::from_records(&records).unwrap().boundaries().last().unwrap();
    assert!(from.start() > START.plus(skew));
    network.advance("new-b", skew).await;
    let refusal = network.rings().plan_drain("old", None).await.err().unwrap();
    assert!(refusal.to_string().contains("the clock of new-b"), "{refusal}");
}

#[tokio::test(start_paused = true)]
async fn a_drained_pair_that_is_switched_off_leaves_after_retention() {
    let network = Network::expanding().await;
    let rings = network.rings();
    rings.promote("new").await.unwrap();
    rings.commit(&rings.plan_drain("old", None).await.unwrap()).await.unwrap();
    rings.promote("old").await.unwrap();
    network.set_down(twins("old"));
    network.advance("new-a", 91 * DAY).await;
    assert_eq!(network.topology().pairs().len(), 2);
    network.advance("new-b", 91 * DAY).await;
    assert_eq!(network.topology().pairs().len(), 1);
    assert!(network.client().read(everything()).try_concat().await.is_ok());
}
