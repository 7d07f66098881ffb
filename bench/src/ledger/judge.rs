//! Writes and reads through a real client, each judged by the ledger.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use futures::TryStreamExt;
use twinmon_client::{Client, call::ReadPage};
use twinmon_model::{
    Batch, Minute, Sample, Selection, Selector, Series, SeriesKey, TimeRange, Topology,
};

use super::{Book, Ledger, Tick, Version};

const PAGE_BYTES: u64 = 1 << 20;

impl Ledger {
    /// Writes `batch` once, and says whether all of it was acknowledged.
    pub async fn write(&self, client: &Client, batch: &Batch) -> bool {
        self.0.lock().update(batch, |_, _| {});
        let outcome = client.write(batch.clone()).await;
        let acknowledged = outcome.is_ok_and(|receipt| receipt.refused.is_empty());
        let mut book = self.0.lock();
        if acknowledged {
            book.update(batch, |version, now| _ = version.acknowledged.get_or_insert(now));
            book.counts.acknowledged += batch.len() as u64;
        } else {
            book.counts.failed_writes += 1;
        }
        acknowledged
    }

    /// Reads `selection`, and says whether it was answered.
    ///
    /// The answer must hold no sample that nobody sent and none twice. It must hold each sample
    /// acknowledged before the read began, or one that beats it, if a twin that has it was well
    /// throughout. A cluster of one pair must answer if either twin was.
    pub async fn read(&self, client: &Client, selection: &Selection) -> Result<bool> {
        let Ok(before) = client.topology().await else { return Ok(false) };
        let began = self.now();
        let found = client.read(selection.clone()).try_concat().await;
        // The read went by one of these, or by one in between.
        let after = client.topology().await?;
        let mut book = self.0.lock();
        let is_heard = |topology: &Topology, address: &str| {
            let enabled = topology.members().any(|node| node.address == address && node.enabled);
            enabled && book.was_well(address, began)
        };
        let heard = before.members().map(|node| node.address.as_str());
        let heard: Vec<_> =
            heard.filter(|node| is_heard(&before, node) && is_heard(&after, node)).collect();
        let found = match found {
            Ok(found) => found,
            Err(error) => {
                let is_one_pair = before.boundaries().count() == 1 && before.pairs().len() == 1;
                let is_due = is_one_pair && before.version() == after.version();
                ensure!(!is_due || heard.is_empty(), "{heard:?} well, yet a read failed: {error}");
                book.counts.failed_reads += 1;
                return Ok(false);
            }
        };
        let mut lone = 0;
        let judged = book.judge(selection, began, &found, |key, version| {
            [&before, &after].iter().all(|topology| {
                let pair = topology.pair(topology.owner(&key.server, version.sample.minute()));
                let twins = || pair.nodes.iter().map(|node| node.address.as_str());
                let holders = || twins().filter(|twin| version.is_held(twin, began));
                (twins().all(|twin| heard.contains(&twin)) && !is_in_transit(topology, version))
                    || holders().any(|twin| heard.contains(&twin))
            }) && {
                lone += u64::from(version.holders.len() == 1);
                true
            }
        });
        judged.map_err(|error| error.context(format!("a read while {heard:?} were well")))?;
        book.counts.reads += 1;
        book.counts.lone_samples_read += lone;
        Ok(true)
    }

    /// Requires the node `name` alone to serve all that has been acknowledged for its pair, with no
    /// damage, and gives what it serves.
    pub async fn read_node(&self, client: &Client, name: &str) -> Result<Vec<Series>> {
        let (topology, began) = (client.topology().await?, self.now());
        let selection = Selection::new(Selector::default(), TimeRange::ALL);
        let (mut found, mut after) = (Vec::new(), None);
        loop {
            let (selection, routed_by) = (selection.clone(), topology.version());
            let request = ReadPage { selection, after, cost_max: PAGE_BYTES, routed_by };
            let page = client.ask(name, request).await?;
            ensure!(page.unreadable.is_empty(), "{name} has damage: {:?}", page.unreadable);
            found.extend(page.series()?);
            after = page.more_after;
            if after.is_none() {
                break;
            }
        }
        let judged = self.0.lock().judge(&selection, began, &found, |key, version| {
            let pair = topology.pair(topology.owner(&key.server, version.sample.minute()));
            pair.nodes.iter().any(|node| node.name == name)
        });
        judged.map_err(|error| error.context(format!("{name} alone")))?;
        Ok(found)
    }

    /// Requires the twins of every pair to be equal, and to hold all that has been acknowledged.
    pub async fn require_convergence(&self, client: &Client) -> Result<()> {
        for pair in client.topology().await?.pairs() {
            let (mut copies, mut errors) = (Vec::new(), Vec::new());
            for node in &pair.nodes {
                match self.read_node(client, &node.name).await {
                    Ok(copy) => copies.push(copy),
                    Err(error) => errors.push(format!("{error:#}")),
                }
            }
            ensure!(errors.is_empty(), "{}", errors.join("; "));
            ensure!(copies.first() == copies.last(), "the twins of {} differ", pair.name);
        }
        Ok(())
    }
}

impl Book {
    /// Judges what a read that `began` has `found`. It owes those acknowledged samples that are `due`.
    fn judge(
        &self,
        selection: &Selection,
        began: Tick,
        found: &[Series],
        mut is_due: impl FnMut(&SeriesKey, &Version) -> bool,
    ) -> Result<()> {
        ensure!(found.is_sorted_by(|one, next| one.key < next.key), "a series came twice");
        let mut shown: BTreeMap<&SeriesKey, BTreeMap<Minute, Sample>> = BTreeMap::new();
        for Series { key, column } in found {
            let (sent, shown) = (self.series.get(key), shown.entry(key).or_default());
            for sample in column.iter() {
                let versions = sent.and_then(|minutes| minutes.get(&sample.minute()));
                let is_sent = versions.into_iter().flatten().any(|one| one.sample == sample);
                ensure!(is_sent, "nobody sent {sample:?} for {key:?}");
                let repeat = shown.insert(sample.minute(), sample);
                ensure!(repeat.is_none(), "{key:?} has two samples in {}", sample.minute());
            }
        }
        let TimeRange { from, to } = selection.range;
        let is_selected = |key| selection.selectors.iter().any(|one| one.matches(key));
        for (key, minutes) in self.series.iter().filter(|(key, _)| is_selected(key)) {
            let shown = shown.remove(key).unwrap_or_default();
            for (minute, versions) in minutes.range(from.minute()..=to.minute()) {
                let shown = shown.get(minute);
                for version in versions {
                    let is_owed = version.acknowledged.is_some_and(|at| at < began);
                    if is_owed
                        && !version.abandoned
                        && is_due(key, version)
                        && shown.is_none_or(|shown| rank(*shown) < rank(version.sample))
                    {
                        bail!("a gap: {key:?} shows {shown:?} in {minute}, but not {version:?}");
                    }
                }
            }
        }
        ensure!(shown.is_empty(), "nobody asked for {:?}", shown.keys());
        Ok(())
    }
}

/// Whether `version` may still lie with a pair that had a disabled node when its server moved.
fn is_in_transit(topology: &Topology, version: &Version) -> bool {
    topology.layout().owed.iter().filter(|owed| owed.range.contains(version.sample.time)).any(
        |owed| {
            let mut twins = topology.members().filter(|node| node.pair == owed.pair);
            twins.any(|twin| version.holders.iter().any(|(holder, _)| *holder == twin.address))
        },
    )
}

/// The rule for data, for the workload's plain numbers, apart from the code that is being judged.
fn rank(sample: Sample) -> (i64, f64) {
    (sample.time.0, sample.value)
}
