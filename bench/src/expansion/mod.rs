//! The expansion drill: real processes go from one pair to three and back to two, under load.

mod traffic;

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use twinmon_client::call::ListSegments;
use twinmon_model::{Minute, TimeRange};

use self::traffic::Traffic;
use crate::{
    harness::{Cluster, block_on},
    table::{Table, Target},
};

/// Goes from one pair to three and back to two under load, and reads every sample all the while
#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// Servers that report
    #[arg(long, default_value_t = 60)]
    servers: usize,
}

/// Runs it. A sample that is missing, doubled or moved without need is an error.
pub fn run(args: &Args) -> Result<Table> {
    let mut cluster = Cluster::pairs(1)?;
    let mut traffic = Traffic::start(&cluster, args.servers)?;
    let mut table = Table::new(format!(
        "Expansion: {} servers on one pair, three and two, read by export and PromQL throughout.",
        args.servers
    ));
    traffic.pass("one pair")?;
    let mut first_minutes = BTreeMap::from([("p1", Minute(0))]);
    for pair in ["p2", "p3"] {
        let nodes = cluster.add_pair(pair, &[])?;
        traffic.pass(&format!("{pair} expanding, and not yet started"))?;
        cluster.nodes[nodes].iter_mut().try_for_each(|node| node.start())?;
        traffic.ask_at(&cluster.nodes[2]);
        first_minutes.insert(pair, promote(&cluster, &mut traffic, pair, &mut table)?);
    }
    cluster.run(&["cluster", "drain", "p1"])?;
    promote(&cluster, &mut traffic, "p1", &mut table)?;
    let (samples, reads) = traffic.stop()?;
    require_no_block_moved(&cluster, &first_minutes)?;
    table.add("samples acknowledged", [samples as f64], Target::None);
    table.add("times that all were read, each exactly once", [reads as f64], Target::None);
    Ok(table)
}

/// Lets the change of `pair` run and promotes it. Returns the first minute of its ring.
fn promote(
    cluster: &Cluster,
    traffic: &mut Traffic,
    pair: &str,
    table: &mut Table,
) -> Result<Minute> {
    let client = cluster.client()?;
    let topology = block_on(async move { client.topology().await })?;
    let from = topology.layout().change().context("no change is under way")?.1.from;
    // The writers need a moment to find the new nodes. From then on they miss no copy.
    traffic.pass(&format!("{pair} changing"))?;
    let dual_from = traffic.count_moving(&topology);
    traffic.pass(&format!("{pair} changing, with every node up"))?;
    let dual = traffic.count_moving(&topology) - dual_from;
    let said = cluster.run(&["cluster", "promote", pair])?;
    let moving = traffic.count_moving(&topology);
    let repaired: u64 = said.split(' ').nth(1).context("promote said nothing")?.parse()?;
    // Each twin gets a copy. Samples dated ahead were there before the ring, so there are some.
    ensure!(
        repaired > 0 && dual > 0 && repaired <= 2 * (moving - dual),
        "{repaired} copies were repaired, of {moving} samples of which {dual} were written to both"
    );
    table.add(&format!("{pair}: samples that changed pair"), [moving as f64], Target::None);
    table.add(&format!("{pair}: of those, sent by repair"), [repaired as f64 / 2.0], Target::None);
    traffic.pass(&format!("{pair} promoted"))?;
    Ok(from)
}

/// Requires that no pair has a sample from before it joined, and no two the same block.
fn require_no_block_moved(cluster: &Cluster, first_minutes: &BTreeMap<&str, Minute>) -> Result<()> {
    let mut holders = BTreeMap::new();
    for (pair, first) in first_minutes {
        for node in [format!("{pair}-a"), format!("{pair}-b")] {
            let (client, name) = (cluster.client()?, node.clone());
            let all = ListSegments { sealed_before: TimeRange::ALL.to };
            let segments = block_on(async move { client.ask(&name, all).await })?;
            ensure!(!segments.is_empty(), "{node} holds nothing");
            for segment in segments {
                let from = segment.range.from;
                ensure!(from >= first.start(), "{node} holds {from}, from before it joined");
                let holder = holders.entry(segment.id).or_insert(pair);
                ensure!(*holder == pair, "{node} holds a block of {holder}");
            }
        }
    }
    Ok(())
}
