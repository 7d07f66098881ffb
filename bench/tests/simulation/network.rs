//! The simulated network, which delays, reorders, repeats and loses messages.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::{
    sync::{oneshot, watch},
    time::timeout,
};
use twinmon_client::{CallError, Dial, Node, Reply, Request, call::StoreSamples};
use twinmon_model::{Batch, Receipt, TopologyVersion};
use twinmon_service::Service;

use crate::{
    dice::{chance, pause, pick},
    world::World,
};

/// The host of the readers and the operator. The ledger knows which nodes it can hear.
pub const DESK: &str = "desk";

/// A fault in the product, put in on purpose to show that the simulation finds it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sabotage {
    /// Nodes acknowledge one write in ten without storing it.
    AcknowledgesWithoutStoring,
    /// Repair gives nothing to the second twin.
    RepairsOneWay,
    /// A reader believes the first twin without asking the second.
    ReadsOneTwin,
    /// A promotion does not give the new pair what it has missed.
    HandsOverNothing,
}

#[derive(Default)]
pub struct Network {
    troubles: Mutex<Vec<Trouble>>,
    /// The node whose healing takes long.
    stalled: Mutex<Option<String>>,
    /// Wakes the messages that wait for a cut to end or a node to start.
    news: watch::Sender<()>,
}

/// What ails the messages from one host to another.
#[derive(Clone, Debug, PartialEq)]
pub struct Trouble {
    pub from: String,
    pub to: String,
    /// None gets through. Otherwise some are lost, late or repeated.
    pub is_cut: bool,
}

impl Network {
    pub fn begin(&self, trouble: &Trouble) {
        self.troubles.lock().push(trouble.clone());
    }

    pub fn end(&self, trouble: &Trouble) {
        let mut troubles = self.troubles.lock();
        let at = troubles.iter().position(|other| other == trouble);
        troubles.swap_remove(at.expect("the trouble has begun"));
        self.announce();
    }

    /// Keeps repairs from reaching `node`, as if it had much else to fetch first.
    pub fn stall_healing(&self, node: Option<&str>) {
        *self.stalled.lock() = node.map(String::from);
    }

    pub fn announce(&self) {
        self.news.send_replace(());
    }

    fn has(&self, from: &str, to: &str, is_cut: bool) -> bool {
        let troubles = self.troubles.lock();
        troubles.iter().any(|one| one.from == from && one.to == to && one.is_cut == is_cut)
    }
}

/// A process's way into the network.
#[derive(Clone)]
pub struct Port {
    world: Arc<World>,
    host: String,
    /// Closes when a node's process crashes. What it had spawned must then fall silent.
    alive: Option<watch::Receiver<()>>,
}

impl Port {
    pub fn new(world: &Arc<World>, host: &str, alive: Option<watch::Receiver<()>>) -> Self {
        Self { world: world.clone(), host: host.into(), alive }
    }
}

impl Dial for Port {
    fn dial(&self, address: &str) -> Arc<dyn Node> {
        Arc::new(Link { port: self.clone(), node: address.into() })
    }
}

#[derive(Clone)]
struct Link {
    port: Port,
    node: String,
}

type Answer<T> = Result<T, CallError>;
type Work<T> = Arc<dyn Fn(Arc<Service>) -> BoxFuture<'static, Answer<T>> + Send + Sync>;

#[async_trait]
impl Node for Link {
    async fn write(&self, batch: Arc<Batch>, routed_by: TopologyVersion) -> Answer<Receipt> {
        let link = self.clone();
        self.exchange(
            "Write",
            Arc::new(move |service| {
                let (world, node, batch) =
                    (link.port.world.clone(), link.node.clone(), batch.clone());
                let write = async move {
                    let began = world.ledger.now();
                    let lies = world.sabotage == Some(Sabotage::AcknowledgesWithoutStoring);
                    let receipt = match lies && chance(10) {
                        true => Receipt { kept: batch.len() as u64, ..Receipt::default() },
                        false => service.write(batch.clone(), routed_by).await?,
                    };
                    if receipt.refused.is_empty() {
                        world.ledger.stored(&node, &batch, began);
                    }
                    if world.is_doomed(&node) {
                        world.ledger.abandon_batch(&batch);
                    }
                    Ok(receipt)
                };
                write.boxed()
            }),
        )
        .await
    }

    async fn call(&self, mut request: Request) -> Answer<Reply> {
        let Port { world, host, .. } = &self.port;
        let is_stalled = world.network.stalled.lock().as_ref() == Some(&self.node);
        if is_stalled && matches!(request, Request::StoreSamples(_)) {
            return Err(CallError::Overloaded("it is busy".into()));
        }
        let drops_repairs = match world.sabotage {
            Some(Sabotage::ReadsOneTwin) if matches!(request, Request::DigestPage(_)) => {
                return Err(lost());
            }
            Some(Sabotage::RepairsOneWay) => self.node.ends_with('b'),
            Some(Sabotage::HandsOverNothing) => *host != self.node,
            _ => false,
        };
        if let (true, Request::StoreSamples(StoreSamples(page))) = (drops_repairs, &mut request) {
            *page = Default::default();
        }
        self.exchange(
            request.name(),
            Arc::new(move |service| {
                let request = request.clone();
                async move { service.call(request).await }.boxed()
            }),
        )
        .await
    }
}

impl Link {
    async fn exchange<T: Send + 'static>(&self, kind: &str, work: Work<T>) -> Answer<T> {
        let Port { world, host, alive } = &self.port;
        if alive.as_ref().is_some_and(|alive| alive.has_changed().is_err()) {
            return Err(lost());
        }
        if world.network.has(host, &self.node, false) {
            let (link, work) = (self.clone(), work.clone());
            self.spawn((kind, "repeat"), async move {
                if chance(20) {
                    pause(0..60_000).await;
                    let _ = link.deliver(work, &mut oneshot::channel().0).await;
                }
            });
        }
        // Once sent, a request travels on even if its sender gives up or crashes.
        let (link, (mut tell, answer)) = (self.clone(), oneshot::channel());
        self.spawn((kind, "first"), async move {
            let answer = link.deliver(work, &mut tell).await;
            let _ = tell.send(answer);
        });
        answer.await.unwrap_or_else(|_| Err(lost()))
    }

    fn spawn(&self, name: (&str, &str), message: impl Future<Output = ()> + Send + 'static) {
        let Port { world, host, .. } = &self.port;
        tokio::spawn(world.watched(world.dice.strand((name, host, &self.node), message.map(Ok))));
    }

    async fn deliver<T>(&self, work: Work<T>, tell: &mut oneshot::Sender<Answer<T>>) -> Answer<T> {
        let Port { world, host, .. } = &self.port;
        self.travel(host, &self.node, || world.running(&self.node).is_some()).await?;
        let (service, mut alive) = world.running(&self.node).ok_or_else(lost)?;
        let answer = tokio::select! {
            biased;
            _ = alive.changed() => Err(lost()),
            answer = work(service) => answer,
            () = tell.closed() => Err(lost()),
        };
        self.travel(&self.node, host, || true).await?;
        answer
    }

    /// Like QUIC, it repeats a message until it gets through or the connection is given up.
    async fn travel(&self, from: &str, to: &str, is_up: impl Fn() -> bool) -> Answer<()> {
        let world = &self.port.world;
        if from == to {
            return Ok(());
        }
        pause(1..30).await;
        if world.network.has(from, to, false) && chance(40) {
            pause(0..4000).await;
            if chance(50) {
                return Err(lost());
            }
        }
        let is_open = |(): &()| !world.network.has(from, to, true) && is_up();
        let patience = Duration::from_millis(pick(&[0, 2000, 7000]));
        let mut news = world.network.news.subscribe();
        timeout(patience, news.wait_for(is_open)).await.map(drop).map_err(|_| lost())
    }
}

fn lost() -> CallError {
    CallError::Unreachable("the connection was lost".into())
}
