//! Reads from one pair, with no gap that either twin could fill.
//!
//! One twin is asked for a page and the other, at the same time, for the digest of that page. Only
//! where they differ is the second page fetched too.

use std::{pin::pin, sync::Arc, time::Duration};

use futures::future::{Either, select};
use tokio::time::timeout;
use twinmon_model::{Digest, PairId, Series, SeriesKey, SeriesSeed, Topology};
use twinmon_wire::{
    CallError,
    call::{DigestPage, GetStatus, PageDigest, ReadPage},
};

use crate::{
    Client,
    client::{Twin, combine},
    peer::SILENCE_NOTICED,
};

/// How long a new read waits for a twin that was silent just now, in case it has returned.
const SILENCE_RECHECKED: Duration = Duration::from_millis(150);
/// How long a twin that answers pings may take over a page that the other has answered.
const SECOND_TWIN_TIMEOUT: Duration = Duration::from_secs(10);

/// All series of a selection from some point on, up to `more_after` or else to the end.
pub(crate) struct Stretch {
    pub(crate) series: Vec<Series>,
    pub(crate) more_after: Option<SeriesKey>,
    pub(crate) unreadable: Vec<String>,
}

pub(crate) struct PairReader {
    client: Client,
    topology: Arc<Topology>,
    pair: PairId,
    twins: Vec<Twin>,
    /// Whether a page has been read. After that, a silent twin is not waited for at all.
    under_way: bool,
}

impl PairReader {
    pub(crate) fn new(client: &Client, topology: &Arc<Topology>, pair: PairId) -> Self {
        let twins = client.twins(topology, topology.pair(pair));
        Self { client: client.clone(), topology: topology.clone(), pair, twins, under_way: false }
    }

    pub(crate) async fn read(&mut self, request: &ReadPage) -> Result<Stretch, CallError> {
        self.twins.sort_by_cached_key(|twin| twin.peer.was_silent());
        let read = match &self.twins[..] {
            [first, second] => self.read_both(first, second, request).await,
            [only] => fetch(only, request)
                .await
                .map_err(|error| combine(vec![(only.name.clone(), error)])),
            _ => Err(combine(Vec::new())),
        };
        self.under_way = true;
        let error = match read {
            Ok(stretch) => return Ok(stretch),
            Err(error) => self.client.heed(error),
        };
        Err(self.client.recheck(&self.topology, error).await)
    }

    async fn read_both(
        &self,
        first: &Twin,
        second: &Twin,
        request: &ReadPage,
    ) -> Result<Stretch, CallError> {
        let page = pin!(fetch(first, request));
        let digest = pin!(second.peer.ask(DigestPage(request.clone())));
        let (page, digest) = match select(page, digest).await {
            Either::Left((Ok(page), digest)) => {
                (Ok(page), second.spare(self.under_way, digest).await)
            }
            Either::Right((Ok(digest), page)) => {
                (first.spare(self.under_way, page).await, Ok(digest))
            }
            Either::Left((Err(stale @ CallError::Stale(_)), _))
            | Either::Right((Err(stale @ CallError::Stale(_)), _)) => {
                return Err(stale);
            }
            Either::Left((failed, digest)) => (failed, digest.await),
            Either::Right((failed, page)) => (page.await, failed),
        };
        let other = match (&page, digest) {
            (Ok(own), Ok(digest)) if own.agrees_with(&digest) => return page,
            (Ok(_), Ok(_)) => second.spare(self.under_way, fetch(second, request)).await,
            (Err(_), Ok(_)) => fetch(second, request).await,
            (_, Err(error)) => Err(error),
        };
        match (page, other) {
            (Err(stale @ CallError::Stale(_)), _) | (_, Err(stale @ CallError::Stale(_))) => {
                Err(stale)
            }
            (Ok(page), Ok(other)) => {
                let pair = &self.topology.pair(self.pair).name;
                self.client.0.metrics.differing_pages.with_label_values(&[pair]).inc();
                Ok(self.merge([(first, page), (second, other)]).await)
            }
            (Ok(page), Err(_)) | (Err(_), Ok(page)) => Ok(page),
            (Err(one), Err(other)) => {
                Err(combine(vec![(first.name.clone(), one), (second.name.clone(), other)]))
            }
        }
    }

    /// Joins two twins' stretches from the same point, as far as both reach.
    async fn merge(&self, mut sides: [(&Twin, Stretch); 2]) -> Stretch {
        sides.sort_by_key(|(_, stretch)| !stretch.unreadable.is_empty());
        let [(twin, mut sounder), (_, mut other)] = sides;
        let more_after = sounder.more_after.take().into_iter().chain(other.more_after.take()).min();
        let through = more_after.as_ref();
        let samples = [&sounder, &other].map(|stretch| stretch.count_samples(through) as u64);
        if sounder.unreadable.is_empty()
            && !other.unreadable.is_empty()
            && self.client.makes_up_for_damage(&twin.name, samples).await
        {
            other.unreadable.clear();
        }
        let series = join_series([&mut sounder.series, &mut other.series], through);
        Stretch { series, more_after, unreadable: [sounder.unreadable, other.unreadable].concat() }
    }
}

impl Client {
    /// Whether the sound node `node` has what its damaged twin may have lost, given how many
    /// samples it and the twin found for one request.
    ///
    /// A new twin is sound too, and has nothing. But so has an old one if nothing matches, and a
    /// write under way may put it behind, so then it is asked whether it has caught up.
    pub async fn makes_up_for_damage(&self, node: &str, [own, damaged]: [u64; 2]) -> bool {
        own >= damaged.max(1)
            || self.ask(node, GetStatus).await.is_ok_and(|status| {
                status.healing.caught_up_at.is_some() && status.healing.pending.is_none()
            })
    }
}

impl Twin {
    /// Awaits an `answer` that the caller can do without. Once a read is `under_way`, a twin that
    /// was silent is not waited for again.
    pub(crate) async fn spare<T>(
        &self,
        under_way: bool,
        answer: impl Future<Output = Result<T, CallError>>,
    ) -> Result<T, CallError> {
        let patience = match (self.peer.was_silent(), under_way) {
            (false, _) => SILENCE_NOTICED,
            (true, false) => SILENCE_RECHECKED,
            (true, true) => Duration::ZERO,
        };
        let answer = tokio::select! {
            biased;
            answer = timeout(SECOND_TWIN_TIMEOUT, answer) => answer.ok(),
            () = self.peer.silence(patience) => None,
        };
        answer.unwrap_or_else(|| Err(CallError::Unreachable("no answer".into())))
    }
}

async fn fetch(twin: &Twin, request: &ReadPage) -> Result<Stretch, CallError> {
    let page = twin.peer.ask(request.clone()).await?;
    let unreadable = page.unreadable.iter().map(|damage| format!("{}: {damage}", twin.name));
    let unreadable = unreadable.collect();
    Ok(Stretch { series: page.series()?, more_after: page.more_after, unreadable })
}

impl Stretch {
    /// Whether the other twin's page would add nothing: neither samples nor news of damage.
    fn agrees_with(&self, other: &PageDigest) -> bool {
        let digests = self.series.iter().map(|Series { key, column }| {
            Digest::of_column(SeriesSeed::new(&key.server, key.attribute.view()), column)
        });
        self.unreadable.is_empty()
            && other.unreadable.is_empty()
            && self.more_after == other.more_after
            && digests.sum::<Digest>() == other.digest
    }

    fn count_samples(&self, through: Option<&SeriesKey>) -> usize {
        self.series[..reach(&self.series, through)].iter().map(|one| one.column.len()).sum()
    }
}

/// How many of the ordered `series` come no later than `through`.
fn reach(series: &[Series], through: Option<&SeriesKey>) -> usize {
    series.partition_point(|one| through.is_none_or(|through| one.key <= *through))
}

/// Takes from ordered lists the series up to `through`, and joins them under the rule for data.
pub(crate) fn join_series<'a>(
    lists: impl IntoIterator<Item = &'a mut Vec<Series>>,
    through: Option<&SeriesKey>,
) -> Vec<Series> {
    let (mut joined, mut list_count) = (Vec::new(), 0);
    for list in lists {
        joined.extend(list.drain(..reach(list, through)));
        list_count += 1;
    }
    if list_count > 1 {
        Series::join_copies(&mut joined);
    }
    joined
}
