//! A backup's folder: `backup.json`, and the segments that it names.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use twinmon_model::{Record, SegmentInfo, Timestamp};
use twinmon_wire::write_private;
use xxhash_rust::xxh3::xxh3_64;

const FILE: &str = "backup.json";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub taken: Timestamp,
    /// The certificate of the cluster's authority, which tells one cluster from another.
    pub authority: String,
    pub records: Vec<Record>,
    pub nodes: BTreeMap<String, SavedNode>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SavedNode {
    pub pair: String,
    /// The text of the files that make its identity, by name.
    pub files: BTreeMap<String, String>,
    pub segments: Vec<SegmentInfo>,
}

#[derive(Serialize, Deserialize)]
struct Envelope {
    version: u32,
    checksum: String,
    backup: Box<RawValue>,
}

fn checksum(version: u32, json: &RawValue) -> String {
    format!("{:016x}", xxh3_64(json.get().as_bytes()) ^ u64::from(version))
}

pub fn segments_folder(folder: &Path) -> PathBuf {
    folder.join("segments")
}

pub fn segment_name(id: u128) -> String {
    format!("{id:032x}.segment")
}

impl Manifest {
    pub fn exists(folder: &Path) -> bool {
        folder.join(FILE).exists()
    }

    pub fn load(folder: &Path) -> anyhow::Result<Self> {
        let path = folder.join(FILE);
        let read = || -> anyhow::Result<Self> {
            let envelope: Envelope = serde_json::from_slice(&fs::read(&path)?)?;
            let Envelope { version, backup, .. } = &envelope;
            ensure!(envelope.checksum == checksum(*version, backup), "it is damaged");
            ensure!(*version <= VERSION, "it has format version {version}; run a newer release");
            let manifest: Self = serde_json::from_str(backup.get())?;
            let nodes = manifest.nodes.values();
            let mut names = nodes.flat_map(|node| node.files.keys());
            if let Some(name) =
                names.find(|name| Path::new(name).file_name() != Some(name.as_ref()))
            {
                bail!("{name:?} is not a plain file name");
            }
            Ok(manifest)
        };
        read().with_context(|| format!("cannot read the backup {}", path.display()))
    }

    /// Replaces the last manifest in one step. It holds keys, so only its owner can read it.
    pub fn save(&self, folder: &Path) -> anyhow::Result<()> {
        let backup = serde_json::value::to_raw_value(self)?;
        let envelope = Envelope { version: VERSION, checksum: checksum(VERSION, &backup), backup };
        let path = folder.join(FILE);
        write_private(&path, &serde_json::to_string(&envelope)?)
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// The names of the segments of the nodes whose pair `keep` accepts, each once.
    pub fn segments(&self, keep: impl Fn(&str) -> bool) -> BTreeSet<String> {
        let nodes = self.nodes.values().filter(|node| keep(&node.pair));
        nodes.flat_map(|node| &node.segments).map(|info| segment_name(info.id)).collect()
    }
}
