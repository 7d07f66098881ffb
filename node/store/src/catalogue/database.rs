//! Opens RocksDB, whatever state its files are in.

use std::{collections::HashSet, fs, os::unix::fs::MetadataExt, path::Path};

use rocksdb::{
    BlockBasedOptions, ColumnFamilyDescriptor, DB, DBCompressionType, ErrorKind, IteratorMode,
    LogLevel, Options,
};

use super::history::{self, CHUNK_BYTES, FAMILY};
use crate::{
    StoreError, disk,
    error::{At, Result},
};

/// Below this much free disk RocksDB is left alone: it does not recover well from a failed write.
const ROOM_BYTES_MIN: u64 = 1 << 20;

pub(super) struct Opened {
    pub(super) database: DB,
    pub(super) is_writable: bool,
    pub(super) damage: Option<String>,
}

pub(super) fn check_room(directory: &Path) -> Result<()> {
    if disk::space(directory)?.0 < ROOM_BYTES_MIN {
        return Err(StoreError::DiskFull(directory.to_owned()));
    }
    Ok(())
}

/// A damaged database is replaced by an empty one that takes over the intact tables of history.
/// Segments describe themselves and records have a spare copy, so the catalogue is then rebuilt.
pub(super) fn open(directory: &Path) -> Result<Opened> {
    fs::create_dir_all(directory).at(directory)?;
    let tables = disk::list(directory, "sst")?;
    if check_room(directory).is_err() && directory.join("CURRENT").exists() {
        let database = DB::open_cf_descriptors_read_only(&options(), directory, families(), false)?;
        return Ok(Opened { database, is_writable: false, damage: None });
    }

    // RocksDB deletes tables that its manifest does not name, even if the manifest was cut short.
    // A second link to each table outlives that.
    let rescue = directory.with_extension("rescue");
    fs::create_dir_all(&rescue).at(&rescue)?;
    for table in &tables {
        let link = rescue.join(format!("{}.sst", table.metadata().at(table)?.ino()));
        if !link.exists() {
            fs::hard_link(table, &link).at(&link)?;
        }
    }

    let (database, damage) = match open_checked(directory, tables.is_empty()) {
        Ok(database) => (database, None),
        Err(error) if is_damage(&error) => {
            fs::remove_dir_all(directory).at(directory)?;
            let damage =
                format!("{} was damaged and has been rebuilt: {error}", directory.display());
            (open_checked(directory, true)?, Some(damage))
        }
        Err(error) => return Err(error.into()),
    };

    let inode = |path: &Path| path.metadata().ok().map(|file| file.ino());
    let live = database.live_files()?.into_iter();
    let live: HashSet<_> = live.map(|f| inode(&directory.join(f.name.trim_matches('/')))).collect();
    for link in disk::list(&rescue, "sst")? {
        if !live.contains(&inode(&link)) {
            // Only an intact table of history can be ingested; the catalogue's own cannot.
            history::ingest(&database, vec![link])
                .or_else(|error| if is_damage(&error) { Ok(()) } else { Err(error) })?;
        }
    }
    fs::remove_dir_all(&rescue).at(&rescue)?;
    Ok(Opened { database, is_writable: true, damage })
}

fn open_checked(directory: &Path, may_create: bool) -> Result<DB, rocksdb::Error> {
    let mut options = options();
    options.create_if_missing(may_create);
    let database = DB::open_cf_descriptors(&options, directory, families())?;
    database.iterator(IteratorMode::Start).try_for_each(|entry| entry.map(drop))?;
    Ok(database)
}

pub(super) fn is_damage(error: &rocksdb::Error) -> bool {
    use ErrorKind::{Corruption, InvalidArgument, NotFound, NotSupported};
    matches!(error.kind(), Corruption | InvalidArgument | NotFound | NotSupported)
        || error.as_ref().contains("No such file")
}

fn options() -> Options {
    let mut options = Options::default();
    options.create_missing_column_families(true);
    // One bad table must cost only its own day.
    options.set_paranoid_checks(false);
    // Tables are then opened when first read, so a start does not grow with the days stored.
    options.set_max_open_files(256);
    options.set_skip_stats_update_on_db_open(true);
    options.set_max_file_opening_threads(1);
    options.set_log_level(LogLevel::Header);
    options.set_keep_log_file_num(1);
    options.set_stats_dump_period_sec(0);
    options.set_stats_persist_period_sec(0);
    options.set_manifest_preallocation_size(0);
    options.set_max_total_wal_size(64 << 10);
    options
}

fn families() -> [ColumnFamilyDescriptor; 2] {
    let mut catalogue = Options::default();
    catalogue.set_compression_type(DBCompressionType::None);
    catalogue.set_write_buffer_size(1 << 20);
    [
        ColumnFamilyDescriptor::new(rocksdb::DEFAULT_COLUMN_FAMILY_NAME, catalogue),
        ColumnFamilyDescriptor::new(FAMILY, history_options()),
    ]
}

/// Whole tables are added to history and whole tables removed, so nothing is ever compacted.
pub(super) fn history_options() -> Options {
    let mut table = BlockBasedOptions::default();
    table.set_block_size(CHUNK_BYTES);
    // The kernel already caches the files.
    table.disable_cache();
    let mut options = Options::default();
    options.set_block_based_table_factory(&table);
    options.set_compression_type(DBCompressionType::None);
    options.set_disable_auto_compactions(true);
    options.set_write_buffer_size(64 << 10);
    options
}
