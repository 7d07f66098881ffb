//! A mapped file that grows in reserved steps.

use std::{
    fs::File,
    path::{Path, PathBuf},
    sync::Arc,
    time::Instant,
};

use crate::{
    disk,
    error::{At, Result},
    mapping::{LARGE_PAGE_BYTES, Mapping},
};

const STEP_BYTES_MIN: usize = 16 << 10;
const STEP_BYTES_MAX: usize = 16 << 20;
/// Large pages save most of the kernel's work on faults and flushes, but each flush writes every
/// one that was touched whole. That pays only for a file that fills one about every second.
const BUSY_BYTES_PER_SECOND: f64 = LARGE_PAGE_BYTES as f64;

pub(super) struct GrowingFile {
    pub(super) mapping: Mapping,
    pub(super) file: Arc<File>,
    directory: PathBuf,
    /// When it last grew, and by how much.
    grown: (Instant, usize),
}

impl GrowingFile {
    pub(super) fn create(path: &Path) -> Result<Self> {
        let file = File::create_new(path).at(path)?;
        Ok(Self::new(Mapping::create(&file).at(path)?, file, path))
    }

    pub(super) fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).at(path)?;
        Ok(Self::new(Mapping::open(&file).at(path)?, file, path))
    }

    fn new(mapping: Mapping, file: File, path: &Path) -> Self {
        let directory = path.parent().unwrap_or(path).to_owned();
        Self { mapping, file: Arc::new(file), directory, grown: (Instant::now(), 0) }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.mapping.bytes().len()
    }

    /// Makes the file at least `len` bytes long.
    #[inline]
    pub(super) fn reserve(&mut self, len: usize) -> Result<()> {
        if len <= self.len() { Ok(()) } else { self.grow(len) }
    }

    fn grow(&mut self, len: usize) -> Result<()> {
        let (since, step) = self.grown;
        let is_busy = len > LARGE_PAGE_BYTES
            && step as f64 > BUSY_BYTES_PER_SECOND * since.elapsed().as_secs_f64();
        let unit = if is_busy { LARGE_PAGE_BYTES } else { STEP_BYTES_MIN };
        let len = (len + (len / 8).min(STEP_BYTES_MAX)).next_multiple_of(unit);
        disk::admit(&self.directory, (len - self.len()) as u64)?;
        self.grown = (Instant::now(), len - self.len());
        self.mapping.grow(&self.file, len).at(&self.directory)?;
        self.mapping.prefer_large_pages(is_busy);
        Ok(())
    }
}
