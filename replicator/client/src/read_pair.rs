//! Reads from one pair, with no gap that either twin could fill.
//!
//! One twin is asked for a page and the other, at the same time, for the digest of that page. Only
//! where they differ is the second page fetched too.

use std::{sync::Arc, time::Duration};

use twinmon_model::{Digest, PairId, Series, SeriesKey, SeriesSeed, TimeRange, Topology};
use twinmon_wire::{
    CallError, Page,
    call::{DigestPage, GetStatus, PageDigest, ReadPage},
};

use crate::{
    Client,
    both::{SILENCE_RECHECKED, ask_both, is_binding},
    client::{Twin, combine},
};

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
        let recheck = if self.under_way { Duration::ZERO } else { SILENCE_RECHECKED };
        let for_digest = DigestPage(request.clone());
        let (page, digest) = ask_both((first, request), (second, &for_digest), recheck).await;
        let mut page = page.and_then(|page| Stretch::of(first, page));
        let other = match (&page, digest) {
            (_, Err(error)) => Err(error),
            (Ok(own), Ok(digest)) if own.agrees_with(&digest) => return page,
            (Ok(_), Ok(_)) => second.spare(recheck, fetch(second, request)).await,
            (Err(error), Ok(_)) if is_binding(error) => {
                return Err(combine(vec![(first.name.clone(), error.clone())]));
            }
            (Err(error), Ok(_)) => {
                let other = fetch(second, request).await;
                // The first twin was given up on for an answer that has now not come.
                if matches!(error, CallError::Unreachable(_))
                    && other.as_ref().is_err_and(|error| !is_binding(error))
                {
                    page = fetch(first, request).await;
                }
                other
            }
        };
        match (page, other) {
            (Ok(page), Ok(other)) => {
                let pair = &self.topology.pair(self.pair).name;
                self.client.0.metrics.differing_pages.with_label_values(&[pair]).inc();
                Ok(self.merge([(first, page), (second, other)], request.selection.range).await)
            }
            (Ok(_), Err(error)) if is_binding(&error) => {
                Err(combine(vec![(second.name.clone(), error)]))
            }
            (Ok(page), Err(_)) | (Err(_), Ok(page)) => Ok(page),
            (Err(one), Err(other)) => {
                Err(combine(vec![(first.name.clone(), one), (second.name.clone(), other)]))
            }
        }
    }

    /// Joins two twins' stretches from the same point, as far as both reach.
    async fn merge(&self, mut sides: [(&Twin, Stretch); 2], range: TimeRange) -> Stretch {
        sides.sort_by_key(|(_, stretch)| !stretch.unreadable.is_empty());
        let [(twin, mut sounder), (_, mut other)] = sides;
        let more_after = sounder.more_after.take().into_iter().chain(other.more_after.take()).min();
        let through = more_after.as_ref();
        let samples = [&sounder, &other].map(|stretch| stretch.count_samples(through) as u64);
        if sounder.unreadable.is_empty()
            && !other.unreadable.is_empty()
            && self.client.makes_up_for_damage(&twin.name, range, samples).await
        {
            other.unreadable.clear();
        }
        let series = join_series([&mut sounder.series, &mut other.series], through);
        Stretch { series, more_after, unreadable: [sounder.unreadable, other.unreadable].concat() }
    }
}

impl Client {
    /// Whether the sound node `node` has what its damaged twin may have lost in `range`, given how
    /// many samples it and the twin found for one request.
    ///
    /// A twin that is new or was away is sound too, and lacks them. Finding fewer is no proof of
    /// that, since a write under way may put it behind, and finding more is none of the opposite.
    pub async fn makes_up_for_damage(
        &self,
        node: &str,
        range: TimeRange,
        [own, damaged]: [u64; 2],
    ) -> bool {
        self.ask(node, GetStatus).await.is_ok_and(|status| {
            let healing = status.healing;
            healing.covers(range) || (own >= damaged.max(1) && !healing.is_behind_in(range))
        })
    }
}

async fn fetch(twin: &Twin, request: &ReadPage) -> Result<Stretch, CallError> {
    Stretch::of(twin, twin.ask(request).await?)
}

impl Stretch {
    fn of(twin: &Twin, page: Page) -> Result<Self, CallError> {
        let unreadable = page.unreadable.iter().map(|damage| format!("{}: {damage}", twin.name));
        let unreadable = unreadable.collect();
        Ok(Self { series: page.series()?, more_after: page.more_after, unreadable })
    }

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
