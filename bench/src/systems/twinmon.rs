//! A single twinmon node.

use std::path::Path;

use anyhow::Result;
use futures::TryStreamExt;
use twinmon_client::{Client, call};
use twinmon_model::{Selection, Series, TimeRange, Timestamp};

use super::System;
use crate::harness::{Cluster, Process, block_on};

/// The name of a single node.
const NODE: &str = "main-a";

/// `twinmon serve` with its default settings.
pub struct Twinmon {
    /// The admin's client, made anew at each start.
    pub client: Client,
    /// The node and its access files.
    pub cluster: Cluster,
}

impl Twinmon {
    /// Starts an empty one.
    pub fn new() -> Result<Self> {
        let cluster = Cluster::single()?;
        Ok(Self { client: cluster.client()?, cluster })
    }

    /// Seals the half hours that start before `sealed_before`.
    pub fn seal_before(&self, sealed_before: Timestamp) -> Result<()> {
        let client = self.client.clone();
        block_on(async move { client.ask(NODE, call::ListSegments { sealed_before }).await })?;
        Ok(())
    }
}

impl System for Twinmon {
    fn process(&mut self) -> &mut Process {
        &mut self.cluster.nodes[0].process
    }

    fn data(&self) -> &Path {
        &self.cluster.nodes[0].data
    }

    fn url(&self, path: &str) -> String {
        self.cluster.nodes[0].url(path)
    }

    fn start(&mut self) -> Result<()> {
        self.cluster.nodes[0].start()?;
        self.client = self.cluster.client()?;
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        let client = self.client.clone();
        block_on(async move { client.ask(NODE, call::Settle).await })?;
        Ok(())
    }

    fn seal(&mut self) -> Result<()> {
        self.seal_before(TimeRange::ALL.to)
    }

    fn compact(&mut self) -> Result<()> {
        self.flush()
    }

    fn read(&self, selection: &Selection) -> Result<Vec<Series>> {
        read(&self.client, selection)
    }
}

/// All of `selection`, through the client library.
pub fn read(client: &Client, selection: &Selection) -> Result<Vec<Series>> {
    let (client, selection) = (client.clone(), selection.clone());
    Ok(block_on(async move { client.read(selection).try_concat().await })?)
}
