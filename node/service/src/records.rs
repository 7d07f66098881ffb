//! The node's records, and their exchange with the other nodes.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::future::join_all;
use tokio::time::{sleep, timeout};
use twinmon_model::{Record, Records, Topology};
use twinmon_wire::{
    CallError, Credentials, Dial, Node,
    call::{CompareRecords, GetCredential, Ping, PutRecords, RecordDifference},
};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::{Service, service::refusal};

const KEY_BYTES_MAX: usize = 4096;
const VALUE_BYTES_MAX: usize = 16 << 20;
/// Records are compared in this many buckets, so that a change sends little more than itself.
const BUCKETS: usize = 128;
/// Records are compared with each other node at once after a change, and otherwise this often.
const EXCHANGE_INTERVAL: Duration = Duration::from_secs(5);
const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(30);

/// A node's records at one moment, and what follows from them.
pub struct Known {
    /// All records.
    pub records: Records,
    /// The cluster that they describe.
    pub topology: Topology,
    /// The credentials that they vouch for.
    pub credentials: Credentials,
    fingerprints: Vec<u64>,
}

fn bucket(record: &Record) -> usize {
    xxh3_64(record.key.as_bytes()) as usize % BUCKETS
}

impl Known {
    pub(crate) fn new(records: Records) -> Result<Self, CallError> {
        let topology = Topology::from_records(&records)
            .map_err(|error| CallError::Invalid(error.to_string()))?;
        let mut fingerprints = vec![0; BUCKETS];
        for record in records.iter() {
            let version = xxh3_64_with_seed(record.key.as_bytes(), record.stamp.0 as u64);
            let content = |value: &String| xxh3_64_with_seed(value.as_bytes(), version);
            fingerprints[bucket(record)] ^= record.value.as_ref().map_or(version, content);
        }
        Ok(Self {
            topology,
            credentials: Credentials::from_records(&records),
            records,
            fingerprints,
        })
    }

    pub(crate) fn topology_records(&self) -> Vec<Record> {
        Topology::records_in(&self.records).cloned().collect()
    }

    pub(crate) fn credential(&self, name: &str) -> Vec<Record> {
        Credentials::record_of(name, &self.records).into_iter().collect()
    }

    pub(crate) fn compare(&self, fingerprints: &[u64]) -> RecordDifference {
        let differs = |&at: &usize| fingerprints.get(at) != self.fingerprints.get(at);
        let buckets: Vec<_> = (0..BUCKETS).filter(differs).collect();
        RecordDifference { records: self.in_buckets(&buckets).cloned().collect(), buckets }
    }

    fn in_buckets<'a>(&'a self, buckets: &'a [usize]) -> impl Iterator<Item = &'a Record> {
        let all = self.records.iter().take_while(|_| !buckets.is_empty());
        all.filter(|record| buckets.binary_search(&bucket(record)).is_ok())
    }
}

impl Service {
    /// The records as they are now.
    pub fn known(&self) -> Arc<Known> {
        self.known.borrow().clone()
    }

    /// Stores `news`, unless it would leave the node without a valid topology.
    pub(crate) async fn put_records(&self, news: Vec<Record>) -> Result<(), CallError> {
        self.put_records_if(news, |_, _| Ok(())).await
    }

    /// Like [`Self::put_records`], if `check` passes. No record changes between the two.
    pub(crate) async fn put_records_if(
        &self,
        mut news: Vec<Record>,
        check: impl FnOnce(&Known, &[Record]) -> Result<(), CallError>,
    ) -> Result<(), CallError> {
        news.iter().try_for_each(check_size)?;
        let turn = self.recording.clone().lock_owned().await;
        let (before, known) = (self.known(), self.known.clone());
        check(&before, &news)?;
        news.retain(|record| before.records.is_news(record));
        if news.is_empty() {
            return Ok(());
        }
        // All in one piece of work, so that a caller who leaves cannot part storing from publishing.
        self.workers
            .run(move |store| {
                let _turn = turn;
                Known::new(before.records.with(&news))?;
                store.apply_records(news).map_err(refusal)?;
                // From the store's, so that the node holds each record once.
                let after = Known::new(store.records())?;
                known.send_replace(Arc::new(after));
                Ok(())
            })
            .await
    }

    /// Keeps this node's records equal to those of every other node. It never returns.
    pub async fn exchange_records(self: Arc<Self>, dial: Arc<dyn Dial>) {
        let mut changes = self.known.subscribe();
        let others = |known: &Arc<Known>| -> BTreeMap<String, String> {
            let others = known.topology.members().filter(|member| member.name != self.name);
            others.map(|member| (member.name.clone(), member.address.clone())).collect()
        };
        loop {
            let nodes = others(&changes.borrow_and_update());
            let exchanges = nodes.iter().map(|(name, at)| self.keep_equal(name, dial.dial(at)));
            let exchanges = async {
                join_all(exchanges).await;
                std::future::pending().await
            };
            tokio::select! {
                biased;
                _ = changes.wait_for(|known| others(known) != nodes) => {}
                () = exchanges => {}
            }
        }
    }

    async fn keep_equal(&self, name: &str, node: Arc<dyn Node>) {
        let mut changes = self.known.subscribe();
        let reachable = self.metrics.node_reachable.with_label_values(&[name]);
        let mut was_well = true;
        loop {
            changes.mark_unchanged();
            let outcome = timeout(EXCHANGE_TIMEOUT, self.exchange(&*node)).await;
            let outcome =
                outcome.unwrap_or_else(|_| Err(CallError::Unreachable("no answer".into())));
            reachable.set(outcome.is_ok().into());
            match (&outcome, std::mem::replace(&mut was_well, outcome.is_ok())) {
                (Err(error), true) => tracing::warn!(%error, "lost contact with node {name}"),
                (Ok(()), false) => tracing::info!("in contact with node {name}"),
                _ => {}
            }
            tokio::select! {
                biased;
                _ = changes.changed() => {}
                () = sleep(EXCHANGE_INTERVAL) => {}
            }
        }
    }

    async fn exchange(&self, node: &dyn Node) -> Result<(), CallError> {
        // A ping gives up on a dead connection within seconds; other calls would wait.
        let pinged = node.ask(Ping).await;
        if let Err(CallError::Denied(_)) = pinged {
            // This node may have been replaced, which it could learn in no other way.
            self.put_records(node.ask(GetCredential(self.name.clone())).await?).await?;
        }
        pinged?;
        let known = self.known();
        let difference = node.ask(CompareRecords(known.fingerprints.clone())).await?;
        let theirs: Records = difference.records.iter().cloned().collect();
        let lacking = known.in_buckets(&difference.buckets).filter(|record| theirs.is_news(record));
        let lacking: Vec<_> = lacking.cloned().collect();
        if !lacking.is_empty() {
            node.ask(PutRecords(lacking)).await?;
        }
        self.put_records(difference.records).await
    }
}

fn check_size(Record { key, value, .. }: &Record) -> Result<(), CallError> {
    let (key_bytes, value_bytes) = (key.len(), value.as_ref().map_or(0, String::len));
    let cause = if key_bytes > KEY_BYTES_MAX {
        format!("a record's key takes {key_bytes} bytes; the limit is {KEY_BYTES_MAX}")
    } else if value_bytes > VALUE_BYTES_MAX {
        format!("the record {key:?} takes {value_bytes} bytes; the limit is {VALUE_BYTES_MAX}")
    } else {
        return Ok(());
    };
    Err(CallError::Invalid(cause))
}
