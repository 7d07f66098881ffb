//! The files that a configuration was made from, so that a change to any is noticed.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use twinmon_formats::read_settings;

/// Inode, size, and the time of the last change. Nothing for a file that is missing.
type Stamp = Option<(u64, u64, i64, i64)>;

#[derive(Default)]
pub struct Sources {
    /// Relative paths start here.
    base: PathBuf,
    files: Vec<(PathBuf, Stamp)>,
    patterns: Vec<(String, Vec<PathBuf>)>,
}

impl Sources {
    pub fn new(base: &Path) -> Self {
        Self { base: base.to_owned(), ..Self::default() }
    }

    pub fn read(&mut self, path: &Path) -> Result<String> {
        let path = self.base.join(path);
        // Stamped first, so that a change during the read shows next time.
        self.files.push((path.clone(), stamp(&path)));
        read_settings(&path).with_context(|| format!("cannot read {}", path.display()))
    }

    /// The setting `name`, which is given in place or as `name_file`.
    pub fn either(
        &mut self,
        name: &str,
        text: &Option<String>,
        file: &Option<PathBuf>,
    ) -> Result<Option<String>> {
        match (text, file) {
            (Some(_), Some(_)) => bail!("give {name} or {name}_file, not both"),
            (_, Some(path)) => {
                Ok(Some(self.read(path)?.trim_start_matches('\u{feff}').trim().into()))
            }
            (text, None) => Ok(text.clone()),
        }
    }

    pub fn glob(&mut self, pattern: &Path) -> Result<Vec<PathBuf>> {
        let base = glob::Pattern::escape(&self.base.to_string_lossy());
        let pattern = Path::new(&base).join(pattern).to_string_lossy().into_owned();
        let found = matches(&pattern).with_context(|| format!("cannot list {pattern}"));
        self.patterns.push((pattern, found.as_ref().ok().cloned().unwrap_or_default()));
        found
    }

    pub fn have_changed(&self) -> bool {
        self.files.iter().any(|(path, then)| stamp(path) != *then)
            || self.patterns.iter().any(|(text, then)| matches(text).unwrap_or_default() != *then)
    }
}

fn matches(pattern: &str) -> Result<Vec<PathBuf>> {
    Ok(glob::glob(pattern)?.collect::<Result<_, _>>()?)
}

fn stamp(path: &Path) -> Stamp {
    fs::metadata(path).ok().map(|file| (file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
}
