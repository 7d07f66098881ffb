//! How far a remote read has come, kept in a file so that the same command goes on from there.

use std::{env, fs, io, path::PathBuf};

use anyhow::Context;
use serde::{Deserialize, Serialize};
use twinmon_model::{Receipt, Timestamp};
use xxhash_rust::xxh3::xxh3_128;

/// Everything before `next` is stored, with the outcome `receipt`.
#[derive(Serialize, Deserialize)]
pub struct Position {
    pub next: Timestamp,
    pub receipt: Receipt,
}

pub struct Bookmark {
    path: PathBuf,
}

impl Bookmark {
    /// `job` must differ for any two imports that read or write different things.
    pub fn new(job: &str) -> anyhow::Result<Self> {
        let state =
            env::var_os("XDG_STATE_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
        let state = state.or_else(|| Some(env::home_dir()?.join(".local/state")));
        let folder = state.context("set XDG_STATE_HOME or HOME")?.join("twinmon/imports");
        fs::create_dir_all(&folder).with_context(|| {
            format!("cannot make {}; XDG_STATE_HOME chooses another place", folder.display())
        })?;
        Ok(Self { path: folder.join(format!("{:032x}.json", xxh3_128(job.as_bytes()))) })
    }

    /// Nothing if the file is missing or damaged: starting over is always right.
    pub fn load(&self) -> Option<Position> {
        serde_json::from_slice(&fs::read(&self.path).ok()?).ok()
    }

    pub fn save(&self, position: &Position) -> anyhow::Result<()> {
        let draft = self.path.with_extension("new");
        let saved = fs::write(&draft, serde_json::to_vec(position)?);
        let saved = saved.and_then(|()| fs::rename(draft, &self.path));
        saved.with_context(|| format!("cannot write {}", self.path.display()))
    }

    pub fn remove(&self) -> io::Result<()> {
        fs::remove_file(&self.path)
    }
}
