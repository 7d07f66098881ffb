//! The node's records. They cannot be rebuilt from anything else, and a lost retention would
//! expire data, so a spare copy lies outside RocksDB and a start takes the newer of the two.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use parking_lot::{Mutex, RwLock};
use rocksdb::WriteBatch;
use twinmon_model::{Record, Records};
use xxhash_rust::xxh3::xxh3_64;

use super::{Catalogue, to_json};
use crate::{
    disk,
    error::{At, Result},
};

const PREFIX: &str = "record/";

pub(crate) struct RecordStore {
    spare: PathBuf,
    records: RwLock<Records>,
    changing: Mutex<()>,
}

impl RecordStore {
    pub(crate) fn open(catalogue: &Catalogue, spare: &Path) -> Result<Self> {
        let entries = catalogue.list(PREFIX)?.into_iter();
        let listed: Records =
            entries.filter_map(|(_, json)| serde_json::from_slice(&json).ok()).collect();
        let spared: Records = read_spare(spare).into_iter().flatten().collect();
        let all = listed.with(spared.iter());
        let store = Self { spare: spare.into(), records: all.clone().into(), changing: ().into() };
        if listed != spared
            && let Err(error) = store.persist(catalogue, &all, all.iter())
        {
            tracing::warn!("cannot renew the two copies of the records: {error}");
        }
        Ok(store)
    }

    pub(crate) fn with<T>(&self, read: impl FnOnce(&Records) -> T) -> T {
        read(&self.records.read())
    }

    pub(crate) fn apply(&self, catalogue: &Catalogue, offered: Vec<Record>) -> Result<bool> {
        let _one_at_a_time = self.changing.lock();
        let news: Records =
            self.with(|known| offered.into_iter().filter(|r| known.is_news(r)).collect());
        if news.iter().next().is_none() {
            return Ok(false);
        }
        let all = self.with(|known| known.with(news.iter()));
        self.persist(catalogue, &all, news.iter())?;
        *self.records.write() = all;
        Ok(true)
    }

    fn persist<'a>(
        &self,
        catalogue: &Catalogue,
        all: &Records,
        changed: impl Iterator<Item = &'a Record>,
    ) -> Result<()> {
        let json = to_json(&all.iter().collect::<Vec<_>>());
        let draft = self.spare.with_extension("tmp");
        let write = |mut file: File| {
            writeln!(file, "{:016x}", xxh3_64(&json))?;
            file.write_all(&json)?;
            file.sync_data()
        };
        disk::fault_point(&draft)?;
        // Records may hold secrets.
        File::options()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(&draft)
            .and_then(write)
            .at(&draft)?;

        let mut batch = WriteBatch::default();
        changed.for_each(|record| batch.put(format!("{PREFIX}{}", record.key), to_json(record)));
        catalogue.commit(batch)?;
        fs::rename(&draft, &self.spare).at(&self.spare)
    }
}

fn read_spare(path: &Path) -> Option<Vec<Record>> {
    let text = fs::read_to_string(path).ok()?;
    let (checksum, json) = text.split_once('\n')?;
    let sound = u64::from_str_radix(checksum, 16) == Ok(xxh3_64(json.as_bytes()));
    serde_json::from_str(json).ok().filter(|_| sound)
}
