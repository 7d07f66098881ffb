//! A cluster of nodes in memory, which a test can slow down, freeze and take away.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::TryStreamExt;
use parking_lot::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep};
use twinmon_client::{
    CallError, Client, Dial, Node, ReadError, Reply, Request,
    call::{Healing, Missed, NodeStatus, PageDigest, ReadPage},
    model::*,
};
use twinmon_wire::{Page, PageBuilder};

/// The minute that clients' clocks show.
pub const NOW: u32 = 1_000_000;

pub type Stored = BTreeMap<SeriesKey, Column>;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Condition {
    #[default]
    Well,
    /// Holds everything until it is well again.
    Frozen,
    /// Fails everything at once.
    Down,
    /// Answers calls, and holds writes.
    Stuck,
    /// Takes this long over each write, one at a time.
    Busy(Duration),
    /// Answers pings at once, and takes this long over each read.
    Slow(Duration),
    /// Answers pings, and turns reads away.
    Overloaded,
    /// Gives one more digest, and is then down.
    Failing,
}

#[derive(Default)]
pub struct State {
    pub condition: Condition,
    pub stored: Stored,
    pub records: Records,
    pub unreadable: Vec<String>,
    pub missed: Option<Missed>,
    pub healing: Healing,
    pub pages_sent: usize,
    /// What its clock shows, if it is to refuse samples by that.
    pub now: Option<Timestamp>,
    /// Counts samples and keeps none, for tests of volume.
    pub only_count: Option<usize>,
}

#[derive(Default)]
pub struct MemoryNode {
    state: Mutex<State>,
    writer: tokio::sync::Mutex<()>,
}

pub struct Cluster(BTreeMap<String, Arc<MemoryNode>>);

impl Cluster {
    /// The pairs `names`, with each node's name as its address.
    pub fn new(names: &[&str]) -> Arc<Self> {
        let pair = |&name: &&str| (name.to_owned(), vec![format!("{name}-a"), format!("{name}-b")]);
        let pairs: Vec<_> = names.iter().map(pair).collect();
        let nodes = pairs.iter().flat_map(|(_, nodes)| nodes);
        let cluster = Self(nodes.map(|node| (node.clone(), Arc::default())).collect());
        for record in Topology::found(&pairs, Timestamp(1)) {
            cluster.change(|_| record);
        }
        Arc::new(cluster)
    }

    pub fn client(self: &Arc<Self>) -> Client {
        Client::with_clock(
            self.clone(),
            self.0.keys().cloned().collect(),
            Arc::new(ManualClock::new(Minute(NOW).start())),
        )
    }

    pub fn node(&self, name: &str) -> MutexGuard<'_, State> {
        self.0[name].state.lock()
    }

    pub fn set(&self, names: &[&str], condition: Condition) {
        names.iter().for_each(|name| self.node(name).condition = condition);
    }

    /// Gives every node the record that `draft` makes.
    pub fn change(&self, draft: impl FnOnce(&Records) -> Record) {
        let record = draft(&self.0.values().next().expect("a node").state.lock().records);
        self.0.keys().for_each(|name| _ = self.node(name).records.apply(record.clone()));
    }

    /// Records the ring `number`, of `pairs` from the minute `from`.
    pub fn set_ring(&self, number: u32, from: u32, pairs: &[&str]) {
        let weights = pairs.iter().map(|&pair| (pair.to_owned(), 1)).collect();
        self.change_layout(|layout| {
            layout.rings.truncate(number as usize);
            layout.rings.push(RingPlan { from: Minute(from), weights });
        });
    }

    pub fn change_layout(&self, change: impl FnOnce(&mut twinmon_model::Layout)) {
        self.change(|records| {
            let mut layout = Topology::from_records(records).expect("a topology").layout().clone();
            change(&mut layout);
            layout.draft(records)
        });
    }
}

impl Dial for Cluster {
    fn dial(&self, address: &str) -> Arc<dyn Node> {
        self.0[address].clone()
    }
}

impl MemoryNode {
    async fn pass(&self, held: &[Condition]) -> Result<Condition, CallError> {
        loop {
            let condition = self.state.lock().condition;
            match condition {
                Condition::Down => return Err(CallError::Unreachable("down".into())),
                _ if held.contains(&condition) => sleep(Duration::from_millis(10)).await,
                _ => return Ok(condition),
            }
        }
    }
}

impl State {
    fn check_routing(&self, routed_by: TopologyVersion) -> Result<(), CallError> {
        if routed_by < Topology::from_records(&self.records).expect("a topology").version() {
            return Err(CallError::Stale(self.records.iter().cloned().collect()));
        }
        Ok(())
    }

    /// Pages hold seven series, so that small tests cross many.
    fn page(&self, request: &ReadPage) -> Result<(Page, Digest), CallError> {
        self.check_routing(request.routed_by)?;
        let wanted = self.stored.iter().filter(|(key, _)| {
            Some(*key) > request.after.as_ref() && request.selection.selectors[0].matches(key)
        });
        let wanted: Vec<_> = wanted.take(7).collect();
        let (mut page, mut digest) = (PageBuilder::default(), Digest::default());
        for (SeriesKey { attribute, server }, column) in &wanted {
            page.push(attribute.view(), server, column);
            digest += Digest::of_column(SeriesSeed::new(server, attribute.view()), column);
        }
        let more_after = wanted.get(6).map(|&(key, _)| key.clone());
        Ok((page.finish(more_after, self.unreadable.clone()), digest))
    }
}

#[async_trait]
impl Node for MemoryNode {
    async fn write(&self, batch: Arc<Batch>, by: TopologyVersion) -> Result<Receipt, CallError> {
        if let Condition::Busy(pause) = self.pass(&[Condition::Frozen, Condition::Stuck]).await? {
            let _turn = self.writer.lock().await;
            sleep(pause).await;
        }
        let mut state = self.state.lock();
        state.check_routing(by)?;
        let mut refused = Refusals::default();
        let mut batch = batch;
        if let Some(now) = state.now {
            let taken = TimeRange::new(now.minus(WINDOW), now.plus(AHEAD_MAX));
            batch.for_each(|_, _, Sample { time, .. }| {
                if !taken.contains(time) {
                    let reason = if time < now { Reason::TooOld } else { Reason::TooNew };
                    refused.add(reason, 1, String::new);
                }
            });
            batch = Arc::new(batch.filter(|_, minute| taken.contains(minute.start())));
        }
        match &mut state.only_count {
            Some(count) => *count += batch.len(),
            None => store(&mut state.stored, &batch),
        }
        Ok(Receipt { kept: batch.len() as u64, refused, ..Receipt::default() })
    }

    async fn call(&self, request: Request) -> Result<Reply, CallError> {
        match (self.pass(&[Condition::Frozen]).await?, &request) {
            (_, Request::Ping(_) | Request::GetTopology(_)) => {}
            (Condition::Slow(pause), _) => sleep(pause).await,
            (Condition::Overloaded, _) => return Err(CallError::Overloaded("busy".into())),
            (Condition::Failing, _) => self.state.lock().condition = Condition::Down,
            _ => {}
        }
        let mut state = self.state.lock();
        Ok(match request {
            Request::Ping(_) => Reply::Ping(()),
            Request::GetTopology(_) => Reply::GetTopology(state.records.iter().cloned().collect()),
            Request::GetTime(_) => Reply::GetTime(state.now.expect("it has a clock")),
            Request::GetStatus(_) => {
                let healing = state.healing.clone();
                Reply::GetStatus(NodeStatus { healing, ..NodeStatus::default() })
            }
            Request::ReportMissed(report) => {
                report.0.add_to(&mut state.missed);
                Reply::ReportMissed(())
            }
            Request::ReadPage(request) => {
                state.pages_sent += 1;
                Reply::ReadPage(state.page(&request)?.0)
            }
            Request::DigestPage(request) => {
                let (Page { more_after, unreadable, .. }, digest) = state.page(&request.0)?;
                Reply::DigestPage(PageDigest { digest, more_after, unreadable })
            }
            other => panic!("a client has no reason to ask {}", other.name()),
        })
    }
}

pub fn store(stored: &mut Stored, batch: &Batch) {
    batch.for_each(|server, attribute, sample| {
        let key = SeriesKey { attribute: attribute.to_attribute(), server: server.clone() };
        stored.entry(key).or_default().merge(&[sample].into_iter().collect());
    });
}

pub fn stored(batches: &[Batch]) -> Stored {
    let mut stored = Stored::new();
    batches.iter().for_each(|batch| store(&mut stored, batch));
    stored
}

/// Two attributes of the servers `s0`, `s1` and so on, in each of `minutes`.
pub fn batch(servers: std::ops::Range<u32>, minutes: std::ops::Range<u32>) -> Batch {
    let mut builder = BatchBuilder::default();
    for name in ["load", "memory"] {
        let attribute = Attribute::new(name, []).expect("a valid name");
        for server in servers.clone() {
            let sample = |at| Sample::new(Minute(at).start(), f64::from(at * 1000 + server));
            let server = Server::new(&format!("s{server}")).expect("a valid name");
            builder.column(&server, attribute.view(), &minutes.clone().map(sample).collect());
        }
    }
    builder.finish()
}

/// Everything, after a check that it came in order and no series came twice.
pub async fn read_all(client: &Client) -> Result<Stored, ReadError> {
    let pages = client.read(Selection::new(Selector::default(), TimeRange::ALL));
    let all: Vec<Series> = pages.try_concat().await?;
    assert!(all.is_sorted_by(|one, next| one.key < next.key));
    Ok(all.into_iter().map(|series| (series.key, series.column)).collect())
}

/// What `work` gives, and how many milliseconds it takes.
pub async fn timed<T>(work: impl Future<Output = T>) -> (T, u128) {
    let start = Instant::now();
    (work.await, start.elapsed().as_millis())
}
