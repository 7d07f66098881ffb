//! What can go wrong in a store.

use std::{
    io,
    path::{Path, PathBuf},
};

/// Why an operation on a [`Store`](crate::Store) failed.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// Another process has the directory open.
    #[error("{} is in use by another twinmon process", .0.display())]
    Locked(PathBuf),
    /// A later release wrote this file.
    #[error(
        "{} has format version {found}, and this twinmon reads up to version {}; run a newer release",
        path.display(),
        crate::FORMAT_VERSION
    )]
    NewerFormat {
        /// The file.
        path: PathBuf,
        /// The version that it carries.
        found: u32,
    },
    /// There is no room. The store goes on by itself once there is.
    #[error("the disk that holds {} is full; writes resume when there is room", .0.display())]
    DiskFull(PathBuf),
    /// The operating system refused.
    #[error("{}: {error}", path.display())]
    Io {
        /// The file or directory concerned.
        path: PathBuf,
        /// Its answer.
        error: io::Error,
    },
    /// RocksDB refused.
    #[error("RocksDB: {0}")]
    Database(String),
    /// Stored or received bytes fail their checksum.
    #[error("{0} is damaged")]
    Damaged(String),
    /// The segment has been merged away since it was listed.
    #[error("segment {0:032x} is no longer kept; list the segments again")]
    NoSuchSegment(u128),
    /// The store is shutting down.
    #[error("the node is stopping")]
    Stopped,
}

impl StoreError {
    /// Whether the same call may succeed later.
    pub fn is_retryable(&self) -> bool {
        !matches!(self, Self::Locked(_) | Self::NewerFormat { .. } | Self::Damaged(_))
    }
}

impl From<rocksdb::Error> for StoreError {
    fn from(error: rocksdb::Error) -> Self {
        Self::Database(error.into_string())
    }
}

pub(crate) type Result<T, E = StoreError> = std::result::Result<T, E>;

/// Names the place of an I/O error.
pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> At<T> for Result<T, E> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|error| match error.into() {
            error if is_full(&error) => StoreError::DiskFull(path.to_owned()),
            error => StoreError::Io { path: path.to_owned(), error },
        })
    }
}

fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}
