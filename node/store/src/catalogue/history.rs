//! The segments of finished days, cut into chunks and keyed by segment and chunk number.
//!
//! Each segment has tables of its own, written outside the database and then ingested. Expiring a
//! day thus deletes whole files, with no tombstones and no compaction.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use bytes::Bytes;
use rocksdb::{ColumnFamily, DB, IngestExternalFileOptions, SstFileWriter};

use super::{Catalogue, database};
use crate::{StoreError, disk, error::Result};

pub(super) const FAMILY: &str = "history";
/// The length of every value but a segment's last.
pub(crate) const CHUNK_BYTES: usize = 16 << 10;
const TABLE_CHUNKS_MAX: usize = 16 << 10;

fn key(segment: u64, chunk: u32) -> [u8; 12] {
    let mut key = [0; 12];
    key[..8].copy_from_slice(&segment.to_be_bytes());
    key[8..].copy_from_slice(&chunk.to_be_bytes());
    key
}

fn parse_key(key: &[u8]) -> Option<(u64, u32)> {
    let (segment, chunk) = key.split_first_chunk()?;
    Some((u64::from_be_bytes(*segment), u32::from_be_bytes(chunk.try_into().ok()?)))
}

fn family(database: &DB) -> &ColumnFamily {
    database.cf_handle(FAMILY).expect("the database is opened with this family")
}

pub(super) fn ingest(database: &DB, tables: Vec<PathBuf>) -> Result<(), rocksdb::Error> {
    let mut options = IngestExternalFileOptions::default();
    options.set_move_files(true);
    database.ingest_external_file_cf_opts(family(database), &options, tables)
}

impl Catalogue {
    /// Stores `bytes` as the segment `id`, whole and durably, by way of files in `scratch`.
    pub(crate) fn put_history(
        &self,
        id: u64,
        bytes: &[u8],
        scratch: &Path,
        stopped: &AtomicBool,
    ) -> Result<()> {
        let shares = bytes.chunks(TABLE_CHUNKS_MAX * CHUNK_BYTES);
        let path = |number: usize| scratch.join(format!("{id}-{number}.tmp"));
        let tables: Vec<PathBuf> = (0..shares.len()).map(path).collect();
        let write = || {
            let (options, mut numbers) = (database::history_options(), 0..);
            for (share, path) in shares.zip(&tables) {
                disk::fault_point(path)?;
                if stopped.load(Relaxed) {
                    return Err(StoreError::Stopped);
                }
                let mut table = SstFileWriter::create(&options);
                table.open(path)?;
                for (chunk, number) in share.chunks(CHUNK_BYTES).zip(&mut numbers) {
                    table.put(key(id, number), chunk)?;
                }
                table.finish()?;
            }
            self.change(|database| Ok(ingest(database, tables.clone())?))
        };
        let outcome = write();
        tables.iter().try_for_each(|path| disk::remove(path)).and(outcome)
    }

    pub(crate) fn delete_history(&self, id: u64) -> Result<()> {
        let (first, last) = (key(id, 0), key(id, u32::MAX));
        self.change(|database| {
            Ok(database.delete_file_in_range_cf(family(database), first, last)?)
        })
    }

    /// `None` if it is missing or damaged. Any other failure is an error, since it says nothing
    /// about the data.
    pub(crate) fn chunk(&self, id: u64, number: u32) -> Result<Option<Bytes>> {
        self.read(|database| {
            disk::fault_point(&self.directory)?;
            match database.get_pinned_cf(family(database), key(id, number)) {
                Ok(chunk) => Ok(chunk.map(|chunk| Bytes::copy_from_slice(&chunk))),
                Err(error) if database::is_damage(&error) => Ok(None),
                Err(error) => Err(error.into()),
            }
        })
    }

    /// The segments that have tables, whether or not the catalogue lists them.
    pub(crate) fn history_ids(&self) -> Result<BTreeSet<u64>> {
        let tables = self.read(|database| Ok(database.live_files()?))?;
        let tables = tables.into_iter().filter(|table| table.column_family_name == FAMILY);
        Ok(tables.filter_map(|table| Some(parse_key(&table.start_key?)?.0)).collect())
    }

    /// The length of the segment `id`, or 0 if its end cannot be found.
    pub(crate) fn history_len(&self, id: u64) -> Result<u64> {
        self.read(|database| {
            let mut cursor = database.raw_iterator_cf(family(database));
            cursor.seek_for_prev(key(id, u32::MAX));
            let last = cursor.item().and_then(|(key, value)| Some((parse_key(key)?, value.len())));
            let last = last.filter(|((segment, _), _)| *segment == id);
            Ok(last.map_or(0, |((_, chunk), len)| (chunk as usize * CHUNK_BYTES + len) as u64))
        })
    }
}
