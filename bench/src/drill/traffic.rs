//! The writers and readers of a drill, each with a client of its own.

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use async_trait::async_trait;
use tokio::{task::JoinHandle, time::sleep};
use twinmon_client::{Access, CallError, Client, Dial, Node, Reply, Request};
use twinmon_model::{Batch, Clock, DAY_MINUTES, Minute, Receipt, SystemClock, TopologyVersion};
use twinmon_wire::QuicDial;

use crate::{
    harness::{block_on, runtime},
    ledger::{Ledger, Workload},
};

const SERVERS: usize = 8;
const WRITERS: u64 = 2;
const READERS: u64 = 2;
const WRITE_PAUSE: Duration = Duration::from_millis(50);
const READ_PAUSE: Duration = Duration::from_millis(100);
/// The samples start this long ago, so that some are in history, and pass a minute each second.
const AGE_MINUTES: u32 = 2 * DAY_MINUTES;

pub struct Traffic {
    shared: Arc<Shared>,
    /// Each gives the longest that it waited for an answer.
    writers: Vec<JoinHandle<Result<Duration>>>,
    readers: Vec<JoinHandle<Result<Duration>>>,
}

struct Shared {
    ledger: Arc<Ledger>,
    started: (Instant, Minute),
    stop: AtomicBool,
}

impl Traffic {
    /// Starts, with the access files in `folder`.
    pub fn start(folder: &Path, ledger: &Arc<Ledger>, seed: u64) -> Result<Self> {
        let _context = runtime().enter();
        let started = (Instant::now(), SystemClock.now().minute());
        let shared = Arc::new(Shared { ledger: ledger.clone(), started, stop: false.into() });
        let mut traffic = Self { shared, writers: Vec::new(), readers: Vec::new() };
        for at in 0..WRITERS + READERS {
            let (shared, workload) =
                (traffic.shared.clone(), Workload::new(seed << 8 | at, SERVERS));
            if at < WRITERS {
                let access = Access::load(folder.join("collector.toml"))?;
                let dial = Witness { inner: QuicDial::new(&access)?, ledger: ledger.clone() };
                let client = Client::new(Arc::new(dial), access.addresses);
                traffic.writers.push(tokio::spawn(shared.write(client, workload)));
            } else {
                let client = Client::connect(Access::load(folder.join("reader.toml"))?)?;
                traffic.readers.push(tokio::spawn(shared.read(client, workload)));
            }
        }
        Ok(traffic)
    }

    /// Fails if a reader has found something wrong.
    pub fn check(&mut self) -> Result<()> {
        if self.writers.iter().chain(&self.readers).any(JoinHandle::is_finished) {
            self.stop()?;
            bail!("the traffic stopped");
        }
        Ok(())
    }

    /// Ends it, and gives the longest that a write and a read waited.
    pub fn stop(&mut self) -> Result<[Duration; 2]> {
        self.shared.stop.store(true, Relaxed);
        let longest = |tasks: &mut Vec<JoinHandle<Result<Duration>>>| {
            let mut waits = tasks.drain(..).map(block_on);
            waits.try_fold(Duration::ZERO, |longest, wait| anyhow::Ok(longest.max(wait??)))
        };
        Ok([longest(&mut self.writers)?, longest(&mut self.readers)?])
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.writers.iter().chain(&self.readers).for_each(JoinHandle::abort);
    }
}

impl Shared {
    /// The minute that turn `turn` is about: the real one for each eighth, else the fast one.
    fn minute(&self, turn: u32) -> Minute {
        let (instant, minute) = self.started;
        let fast = minute.0 - AGE_MINUTES + instant.elapsed().as_secs() as u32 % AGE_MINUTES;
        if turn.is_multiple_of(8) { SystemClock.now().minute() } else { Minute(fast) }
    }

    async fn write(self: Arc<Self>, client: Client, mut workload: Workload) -> Result<Duration> {
        let oldest = Minute(self.started.1.0 - 2 * AGE_MINUTES);
        let mut longest = Duration::ZERO;
        for turn in (0..).take_while(|_| !self.stop.load(Relaxed)) {
            let (batch, began) = (workload.batch(oldest, self.minute(turn), &[]), Instant::now());
            self.ledger.write(&client, &batch).await;
            longest = longest.max(began.elapsed());
            sleep(WRITE_PAUSE).await;
        }
        client.close().await;
        Ok(longest)
    }

    async fn read(self: Arc<Self>, client: Client, mut workload: Workload) -> Result<Duration> {
        let mut longest = Duration::ZERO;
        for turn in (0..).take_while(|_| !self.stop.load(Relaxed)) {
            let (selection, began) = (workload.selection(self.minute(turn)), Instant::now());
            self.ledger.read(&client, &selection).await?;
            longest = longest.max(began.elapsed());
            sleep(READ_PAUSE).await;
        }
        Ok(longest)
    }
}

/// Tells the ledger which twin acknowledged what.
struct Witness<T> {
    inner: T,
    ledger: Arc<Ledger>,
}

#[async_trait]
impl Dial for Witness<QuicDial> {
    fn dial(&self, address: &str) -> Arc<dyn Node> {
        let inner = (address.to_owned(), self.inner.dial(address));
        Arc::new(Witness { inner, ledger: self.ledger.clone() })
    }

    async fn close(&self) {
        self.inner.close().await;
    }
}

#[async_trait]
impl Node for Witness<(String, Arc<dyn Node>)> {
    async fn write(&self, batch: Arc<Batch>, by: TopologyVersion) -> Result<Receipt, CallError> {
        let ((address, node), began) = (&self.inner, self.ledger.now());
        let receipt = node.write(batch.clone(), by).await?;
        if receipt.refused.is_empty() {
            self.ledger.stored(address, &batch, began);
        }
        Ok(receipt)
    }

    async fn call(&self, request: Request) -> Result<Reply, CallError> {
        self.inner.1.call(request).await
    }
}
