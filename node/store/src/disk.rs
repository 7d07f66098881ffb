//! The store's directories: their lock, their format version, and the room in them.

use std::{
    fs::{self, File, TryLockError},
    hash::{BuildHasher, RandomState},
    path::{Path, PathBuf},
};

use xxhash_rust::xxh3::xxh3_64;

use crate::{
    FORMAT_VERSION, StoreError,
    error::{At, Result},
};

/// Writes leave a tenth of the disk free, up to this much, so that sealing, which frees far more
/// than it takes, and a change of retention still have room.
const RESERVE_BYTES_MAX: u64 = 256 << 20;

/// Creates `directory` if need be, and keeps other processes out while the result lives.
pub(crate) fn lock(directory: &Path) -> Result<File> {
    fs::create_dir_all(directory).at(directory)?;
    let path = directory.join("LOCK");
    let file = File::options().create(true).append(true).open(&path).at(&path)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(StoreError::Locked(directory.to_owned())),
        Err(TryLockError::Error(error)) => Err(error).at(&path),
    }
}

/// Refuses a directory that a later release wrote, before anything in it is touched.
pub(crate) fn check_format(directory: &Path) -> Result<()> {
    let path = directory.join("FORMAT");
    let text = fs::read_to_string(&path).unwrap_or_default();
    let version = text.split(' ').nth(3).and_then(|word| word.parse().ok());
    // The line carries a checksum, so that a damaged digit does not pass for a newer version.
    match version.filter(|&version| text == format_line(version)) {
        Some(found) if found > FORMAT_VERSION => Err(StoreError::NewerFormat { path, found }),
        Some(_) => Ok(()),
        None => fs::write(&path, format_line(FORMAT_VERSION)).at(&path),
    }
}

pub(crate) fn format_line(version: u32) -> String {
    let words = format!("twinmon store format {version}");
    format!("{words} ({:08x})\n", xxh3_64(words.as_bytes()) as u32)
}

/// The free and the total bytes of the disk that holds `path`.
pub(crate) fn space(path: &Path) -> Result<(u64, u64)> {
    let disk = rustix::fs::statvfs(path).at(path)?;
    Ok((disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize))
}

/// Refuses to take `bytes` for new samples if that would eat into the reserve.
pub(crate) fn admit(directory: &Path, bytes: u64) -> Result<()> {
    fault_point(directory)?;
    let (free, total) = space(directory)?;
    if free < bytes + (total / 10).min(RESERVE_BYTES_MAX) {
        return Err(StoreError::DiskFull(directory.to_owned()));
    }
    Ok(())
}

/// Makes the names in `directory` durable.
pub(crate) fn sync_directory(directory: &Path) -> Result<()> {
    fault_point(directory)?;
    File::open(directory).and_then(|directory| directory.sync_all()).at(directory)
}

/// Removes a file that may be gone already.
pub(crate) fn remove(path: &Path) -> Result<()> {
    fault_point(path)?;
    match fs::remove_file(path) {
        Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(error).at(path),
        _ => Ok(()),
    }
}

/// The files in `directory` with the extension `extension`.
pub(crate) fn list(directory: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(directory).at(directory)? {
        let path = entry.at(directory)?.path();
        if path.extension().is_some_and(|found| found == extension) {
            paths.push(path);
        }
    }
    paths.sort();
    Ok(paths)
}

/// A number that nobody can predict.
pub(crate) fn random() -> u64 {
    RandomState::new().hash_one(())
}

/// A step at which tests make the disk fail.
#[cfg(not(test))]
pub(crate) fn fault_point(_: &Path) -> Result<()> {
    Ok(())
}

#[cfg(test)]
pub(crate) use crate::tests::fault_point;
