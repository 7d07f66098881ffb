//! A mapped file that grows in reserved steps.

use std::{
    fs::File,
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::{
    disk,
    error::{At, Result},
    mapping::Mapping,
};

const STEP_BYTES_MIN: usize = 16 << 10;
const STEP_BYTES_MAX: usize = 16 << 20;

pub(super) struct GrowingFile {
    pub(super) mapping: Mapping,
    pub(super) file: Arc<File>,
    directory: PathBuf,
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
        Self { mapping, file: Arc::new(file), directory: path.parent().unwrap_or(path).to_owned() }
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
        let len = (len + (len / 8).min(STEP_BYTES_MAX)).next_multiple_of(STEP_BYTES_MIN);
        disk::admit(&self.directory, (len - self.len()) as u64)?;
        self.mapping.grow(&self.file, len).at(&self.directory)
    }
}
