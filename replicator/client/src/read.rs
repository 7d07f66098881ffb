//! Reads across pairs: their pages, merged in the order of the series.

use std::{collections::BTreeSet, sync::Arc};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use tokio::{sync::mpsc, task::JoinSet};
use twinmon_model::{PairId, Selection, Series, SeriesKey, Topology};
use twinmon_wire::{CallError, call::ReadPage};

use crate::{
    Client,
    read_pair::{PairReader, Stretch, join_series},
    write::ROUTINGS_MAX,
};

/// About the memory that one page of every pair takes together.
const PAGES_BYTES: u64 = 4 << 20;
const PAGE_BYTES_MIN: u64 = 512 << 10;

impl Client {
    /// The series of `selection` that have samples, whole and in order, a few megabytes at a time.
    ///
    /// It shows no gap that a reachable twin could fill. One twin of each pair that it needs is
    /// enough. An error ends the stream; [`ReadError::Damaged`] comes after all that was readable.
    pub fn read(&self, selection: Selection) -> BoxStream<'static, Result<Vec<Series>, ReadError>> {
        let read = Read {
            client: self.clone(),
            selection,
            after: None,
            sources: None,
            tasks: JoinSet::new(),
            damage: BTreeSet::new(),
        };
        let pages = stream::try_unfold(read, |mut read| async {
            Ok(read.next().await?.map(|page| (page, read)))
        });
        pages.boxed()
    }
}

struct Read {
    client: Client,
    selection: Selection,
    /// The last series handed out.
    after: Option<SeriesKey>,
    sources: Option<Vec<Source>>,
    /// Each fetches the next page of one pair while the last is being used.
    tasks: JoinSet<()>,
    damage: BTreeSet<String>,
}

struct Source {
    pair: String,
    pages: mpsc::Receiver<Result<Stretch, CallError>>,
    /// Fetched and not yet handed out.
    held: Vec<Series>,
    /// Everything up to here has been fetched, and there may be more.
    more_after: Option<SeriesKey>,
    ended: bool,
}

impl Read {
    async fn next(&mut self) -> Result<Option<Vec<Series>>, ReadError> {
        let mut routings = 1;
        loop {
            match self.step().await {
                Ok(Some(page)) if page.is_empty() => {}
                Ok(None) if !self.damage.is_empty() => {
                    return Err(ReadError::Damaged(self.damage.iter().cloned().collect()));
                }
                Err(ReadError::Pair { cause: CallError::Stale(_), .. })
                    if routings < ROUTINGS_MAX =>
                {
                    routings += 1;
                    (self.sources, self.tasks) = (None, JoinSet::new());
                }
                other => return other,
            }
        }
    }

    async fn step(&mut self) -> Result<Option<Vec<Series>>, ReadError> {
        if self.sources.is_none() {
            let topology = self.client.topology().await.map_err(ReadError::Cluster)?;
            let pairs = topology.pairs_for(&self.selection);
            let cost_max = (PAGES_BYTES / pairs.len().max(1) as u64).max(PAGE_BYTES_MIN);
            let sources = pairs.into_iter().map(|pair| self.start(&topology, pair, cost_max));
            self.sources = Some(sources.collect());
        }
        let sources = self.sources.get_or_insert_default();
        sources.retain(|source| !(source.ended && source.held.is_empty()));
        for source in sources.iter_mut().filter(|source| source.held.is_empty()) {
            let gone = || Err(CallError::Failed("its reader stopped".into()));
            let page = source.pages.recv().await.unwrap_or_else(gone);
            let page = page.map_err(|cause| match cause {
                CallError::Denied(_) => ReadError::Cluster(cause),
                cause => ReadError::Pair { pair: source.pair.clone(), cause },
            })?;
            self.damage.extend(page.unreadable);
            source.ended = page.more_after.is_none();
            (source.held, source.more_after) = (page.series, page.more_after);
        }
        if sources.is_empty() {
            return Ok(None);
        }
        let through = sources.iter().filter_map(|source| source.more_after.clone()).min();
        let page = join_series(sources.iter_mut().map(|source| &mut source.held), through.as_ref());
        if let Some(last) = page.last() {
            self.after = Some(last.key.clone());
        }
        Ok(Some(page))
    }

    fn start(&mut self, topology: &Arc<Topology>, pair: PairId, cost_max: u64) -> Source {
        let (selection, after) = (self.selection.clone(), self.after.clone());
        let mut request = ReadPage { selection, after, cost_max, routed_by: topology.version() };
        let mut reader = PairReader::new(&self.client, topology, pair);
        let (send, pages) = mpsc::channel(1);
        self.tasks.spawn(async move {
            while let Ok(slot) = send.reserve().await {
                let page = reader.read(&request).await;
                request.after = page.as_ref().ok().and_then(|page| page.more_after.clone());
                slot.send(page);
                if request.after.is_none() {
                    break;
                }
            }
        });
        let pair = topology.pair(pair).name.clone();
        Source { pair, pages, held: Vec::new(), more_after: None, ended: false }
    }
}

/// Why a read gave less than all.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReadError {
    /// No node would say what the cluster looks like, or the credential is refused.
    #[error("{0}")]
    Cluster(CallError),
    /// Neither twin of a pair answered, or one stayed too busy to.
    #[error("pair {pair}: {cause}")]
    Pair {
        /// Its name.
        pair: String,
        /// What each twin did.
        cause: CallError,
    },
    /// Stored data is damaged, and the other twin could not make up for it.
    #[error("some samples are unreadable: {}", .0.join("; "))]
    Damaged(Vec<String>),
}
