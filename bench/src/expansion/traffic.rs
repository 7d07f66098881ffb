//! The drill's writers and its reader.
//!
//! Writes jump about between a quarter of an hour ago and almost an hour ahead, so each ring's
//! boundary has late and early samples on both sides without anyone waiting for it. A sample's
//! value says which write it belongs to, and no two go to one series and minute.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    path::PathBuf,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use parking_lot::Mutex;
use serde_json::Value;
use twinmon_client::Client;
use twinmon_model::{
    Attribute, BatchBuilder, Clock, Minute, Server, SystemClock, Timestamp, Topology,
};

use crate::{
    feed::write,
    harness::{Cluster, Node, get, output, program, wait_for},
};

const WRITERS: u64 = 2;
const PAUSE: Duration = Duration::from_millis(25);
/// The minutes written to. Once each has had a write, the next round makes new series.
const MINUTES: u64 = 70;
const MINUTES_PAST: u32 = 15;
/// The jump between writes, which has no factor in common with [`MINUTES`].
const STRIDE: u64 = 29;
/// The minutes that queries cover: all, some before any boundary, across them, and after them.
const WINDOWS: [Range<u64>; 4] = [0..MINUTES, 0..5, 14..24, 60..MINUTES];
/// How many writes of each writer a stage lasts at least.
const STAGE_WRITES: u64 = 10;

pub(super) struct Traffic {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<Result<()>>>,
}

struct Shared {
    servers: Vec<Server>,
    first: Minute,
    /// The reader's access file, which names only the first pair.
    access: PathBuf,
    query_url: Mutex<String>,
    /// How many writes of each writer are acknowledged. One more may be under way.
    acknowledged: [AtomicU64; WRITERS as usize],
    reads: AtomicU64,
    stop: AtomicBool,
}

/// One server's sample of one write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Cell {
    writer: u64,
    write: u64,
    server: usize,
}

impl Cell {
    fn minute(self) -> u64 {
        self.write * STRIDE % MINUTES
    }

    fn round(self) -> String {
        format!("{}-{}", self.writer, self.write / MINUTES)
    }
}

impl Traffic {
    pub(super) fn start(cluster: &Cluster, servers: usize) -> Result<Self> {
        let servers = (0..servers).map(|at| Server::new(&format!("host-{at}")));
        let shared = Arc::new(Shared {
            servers: servers.collect::<Result<_, _>>()?,
            first: Minute(SystemClock.now().minute().0 - MINUTES_PAST),
            access: cluster.access("reader"),
            query_url: Mutex::new(cluster.nodes[0].url("/api/v1/query")),
            acknowledged: Default::default(),
            reads: AtomicU64::new(0),
            stop: AtomicBool::new(false),
        });
        let mut traffic = Self { shared, threads: Vec::new() };
        for writer in 0..WRITERS {
            let client = cluster.client()?;
            traffic.repeat(move |shared| shared.write(writer, &client));
        }
        traffic.repeat(Shared::read);
        Ok(traffic)
    }

    fn repeat(&mut self, work: impl Fn(&Shared) -> Result<()> + Send + 'static) {
        let shared = self.shared.clone();
        self.threads.push(thread::spawn(move || {
            while !shared.stop.load(SeqCst) {
                work(&shared)?;
                thread::sleep(PAUSE);
            }
            Ok(())
        }));
    }

    /// Sends the queries to `node` from now on.
    pub(super) fn ask_at(&self, node: &Node) {
        *self.shared.query_url.lock() = node.url("/api/v1/query");
    }

    /// Waits until more has been written, and a read that began after that has found it all.
    pub(super) fn pass(&mut self, stage: &str) -> Result<()> {
        eprintln!("{stage}");
        let shared = self.shared.clone();
        let writers =
            shared.acknowledged.iter().map(|count| (count, count.load(SeqCst) + STAGE_WRITES));
        for (count, goal) in writers.collect::<Vec<_>>() {
            self.await_count(count, goal).context(stage.to_owned())?;
        }
        self.await_count(&shared.reads, shared.reads.load(SeqCst) + 2).context(stage.to_owned())
    }

    fn await_count(&mut self, count: &AtomicU64, goal: u64) -> Result<()> {
        let has_failed = wait_for("the traffic", || {
            let has_failed = self.threads.iter().any(JoinHandle::is_finished);
            ensure!(has_failed || count.load(SeqCst) >= goal, "it has stalled");
            Ok(has_failed)
        })?;
        if has_failed { self.stop().and(Err(anyhow!("the traffic stopped"))) } else { Ok(()) }
    }

    /// How many of the samples sent so far have an heir in `topology`.
    pub(super) fn count_moving(&self, topology: &Topology) -> u64 {
        let shared = &self.shared;
        let moves = |cell: &Cell| {
            topology
                .heir(&shared.servers[cell.server], shared.time(cell.minute()).minute())
                .is_some()
        };
        shared.cells(1).iter().filter(|cell| moves(cell)).count() as u64
    }

    /// Ends it, and returns the numbers of acknowledged samples and of complete reads.
    pub(super) fn stop(&mut self) -> Result<(usize, u64)> {
        self.shared.stop.store(true, SeqCst);
        for thread in self.threads.drain(..) {
            thread.join().map_err(|_| anyhow!("a thread of the traffic panicked"))??;
        }
        self.shared.read()?;
        Ok((self.shared.cells(0).len(), self.shared.reads.load(SeqCst)))
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.shared.stop.store(true, SeqCst);
    }
}

impl Shared {
    fn time(&self, minute: u64) -> Timestamp {
        Minute(self.first.0 + minute as u32).start().plus(Duration::from_secs(1))
    }

    fn value(&self, cell: Cell) -> u64 {
        (cell.write * WRITERS + cell.writer) * self.servers.len() as u64 + cell.server as u64
    }

    fn cell_of(&self, value: u64) -> Cell {
        let (number, server) =
            (value / self.servers.len() as u64, value % self.servers.len() as u64);
        Cell { writer: number % WRITERS, write: number / WRITERS, server: server as usize }
    }

    /// The acknowledged samples, and those of each writer's next `more` writes.
    fn cells(&self, more: u64) -> Vec<Cell> {
        let mut cells = Vec::new();
        for (writer, count) in (0..).zip(&self.acknowledged) {
            for write in 0..count.load(SeqCst) + more {
                cells.extend((0..self.servers.len()).map(|server| Cell { writer, write, server }));
            }
        }
        cells
    }

    /// One write, which must succeed at the first try.
    fn write(&self, writer: u64, client: &Client) -> Result<()> {
        let acknowledged = &self.acknowledged[writer as usize];
        let first = Cell { writer, write: acknowledged.load(SeqCst), server: 0 };
        let attribute = Attribute::new("drill", [("round", first.round().as_str())])?;
        let mut batch = BatchBuilder::default();
        for (server, name) in self.servers.iter().enumerate() {
            let value = self.value(Cell { server, ..first }) as f64;
            batch.sample(name, attribute.view(), self.time(first.minute()), value);
        }
        write(client, batch.finish())?;
        acknowledged.fetch_add(1, SeqCst);
        Ok(())
    }

    fn read(&self) -> Result<()> {
        self.export().context("export")?;
        for window in WINDOWS {
            self.query(&window, "count", |_| 1)?;
            self.query(&window, "sum", |cell| self.value(cell))?;
        }
        self.reads.fetch_add(1, SeqCst);
        Ok(())
    }

    fn export(&self) -> Result<()> {
        let (due, end) = (self.cells(0), self.time(MINUTES).to_string());
        let mut export = Command::new(program("twinmon")?);
        export.args(["export", "drill", "--from", &self.first.start().to_string(), "--to", &end]);
        let text = output(export.arg("--access").arg(&self.access))?;
        let mut found = BTreeSet::new();
        for row in csv::Reader::from_reader(text.as_bytes()).records() {
            let row = row?;
            let cell = self.cell_of(row[3].parse()?);
            let is_in_place = row[0].parse::<Timestamp>()? == self.time(cell.minute())
                && row[1] == *self.servers[cell.server].instance()
                && row[2] == format!("drill{{round=\"{}\"}}", cell.round());
            ensure!(is_in_place, "{row:?} was never written");
            ensure!(found.insert(cell), "{row:?} came twice");
        }
        match due.iter().find(|cell| !found.contains(cell)) {
            Some(cell) => bail!("{cell:?} at {} is missing", self.time(cell.minute())),
            None => Ok(()),
        }
    }

    /// Requires the total of `function`_over_time for each round to be that of `term`. Only in the
    /// rounds still being written may it be anywhere from what was acknowledged to what was sent.
    fn query(&self, window: &Range<u64>, function: &str, term: impl Fn(Cell) -> u64) -> Result<()> {
        let totals = |more| {
            let mut totals = BTreeMap::<_, u64>::new();
            for cell in self.cells(more).into_iter().filter(|cell| window.contains(&cell.minute()))
            {
                *totals.entry(cell.round()).or_default() += term(cell);
            }
            totals
        };
        let query =
            format!("sum by(round)({function}_over_time(drill[{}m]))", window.end - window.start);
        let at = self.time(window.end - 1).0 / 1000 + 1;
        let (least, url) = (totals(0), self.query_url.lock().clone());
        let answer: Value = serde_json::from_str(&get(&format!("{url}?time={at}&query={query}"))?)?;
        let mut found = BTreeMap::new();
        for one in answer["data"]["result"].as_array().context("a query gave no result")? {
            let parts = one["metric"]["round"].as_str().zip(one["value"][1].as_str());
            let (round, total) = parts.context("a query gave a strange result")?;
            found.insert(round.to_owned(), total.parse::<f64>()? as u64);
        }
        let most = totals(1);
        for round in most.keys().chain(found.keys()) {
            let [least, found, most] =
                [&least, &found, &most].map(|all| all.get(round).unwrap_or(&0));
            ensure!(
                (least..=most).contains(&found),
                "{query} at {at} gave {found} for {round}, not {least} to {most}"
            );
        }
        Ok(())
    }
}
