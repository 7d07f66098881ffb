//! `twinmon restore`: makes a node's data directory out of a backup.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, bail, ensure};
use indicatif::{ProgressBar, ProgressIterator};
use twinmon_model::{ManualClock, Topology};
use twinmon_store::{Options, Store};
use twinmon_wire::{Access, Role, write_private};

use super::manifest::{Manifest, SavedNode, segments_folder};
use crate::directory::create_private;

/// In a directory while it is being restored. `serve` refuses such a one.
pub const UNFINISHED_FILE: &str = "RESTORING";

#[derive(clap::Args)]
pub struct Args {
    /// The backup's folder
    src: PathBuf,
    /// The data directory to make. It must be empty or absent
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// Which node to restore, if the backup holds several
    #[arg(long, value_name = "NODE")]
    node: Option<String>,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let manifest = Manifest::load(&args.src)?;
    let names = || manifest.nodes.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
    let (name, node) = match (&args.node, manifest.nodes.first_key_value()) {
        (Some(name), _) => manifest
            .nodes
            .get_key_value(name)
            .with_context(|| format!("the backup has no node {name:?}; it holds {}", names()))?,
        (None, Some(only)) if manifest.nodes.len() == 1 => only,
        (None, _) => bail!("the backup holds {}; choose one with --node", names()),
    };

    let (data, unfinished) = (&args.data, args.data.join(UNFINISHED_FILE));
    create_private(data)?;
    let mut entries = fs::read_dir(data)?.filter_map(Result::ok);
    ensure!(
        unfinished.exists() || entries.all(|entry| entry.file_name() == "lost+found"),
        "{} is not empty; restore into a new directory",
        data.display()
    );
    write_private(&unfinished, "")?;
    let samples = fill(data, &args.src, &manifest, node)
        .context("the restore is unfinished; mend the cause and run it again")?;
    fs::remove_file(&unfinished)?;
    println!("{} is {name} as of {}, with {samples} samples", data.display(), manifest.taken);
    let topology = Topology::from_records(&manifest.records.iter().cloned().collect())?;
    if !topology.is_single() {
        eprintln!(
            "Warning: once started, it joins the cluster as {name}. Start it only if the real \
             {name} is gone for good, or where it cannot reach the cluster."
        );
    }
    Ok(())
}

fn fill(data: &Path, backup: &Path, manifest: &Manifest, node: &SavedNode) -> anyhow::Result<u64> {
    ensure!(
        node.files.contains_key(Access::file_name(Role::Node)),
        "the backup lacks its identity"
    );
    // As of the backup's own time, so that nothing in an old one expires before it can be read.
    let clock = Arc::new(ManualClock::new(manifest.taken));
    let store = Store::open(Options { clock, ..Options::new(data) })?;
    store.apply_records(manifest.records.clone())?;
    // The twin's segments too: it may have had samples that this node lacked.
    let segments = manifest.segments(|pair| pair == node.pair);
    for name in segments.iter().progress_with(ProgressBar::new(segments.len() as u64)) {
        store.import_segment(&segments_folder(backup).join(name))?;
    }
    store.settle()?;
    for (name, text) in &node.files {
        write_private(&data.join(name), text).with_context(|| format!("cannot write {name}"))?;
    }
    Ok(store.status().samples)
}
