//! What it costs a gateway to find each sample's pair and cut a request into their parts.

use std::{hint::black_box, sync::Arc, time::Instant};

use anyhow::Result;
use twinmon_model::{Batch, BatchBuilder};

use super::{Setting, median, stage};
use crate::{
    feed::remote_reports,
    fleet::{Fleet, Plan, mix},
    harness::{Cluster, block_on},
    table::{Table, Target},
};

/// As in [`remote_reports`].
const SHARDS: u64 = 4;
const REQUEST_SAMPLES: usize = 2_000;

/// Routing's share of the CPU time of a gateway that takes remote write and stores nothing itself
#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// The sizes of cluster to try
    #[arg(long, value_delimiter = ',', default_value = "2,8")]
    pairs: Vec<usize>,
    /// Servers that report, with 200 attributes each
    #[arg(long, default_value_t = 1000)]
    servers: usize,
    /// Minutes of reports
    #[arg(long, default_value_t = 20)]
    minutes: u32,
}

/// Runs it.
pub fn run(args: &Args, setting: &Setting) -> Result<Table> {
    let Args { servers, minutes, .. } = *args;
    let fleet = Fleet::new(Plan::until_now(setting.seed, servers, 200, minutes))?;
    let mut table = Table::new(format!(
        "Routing: {servers} servers x 200 attributes x {minutes} minutes, by remote write."
    ));
    for &pairs in &args.pairs {
        let [gateway, routing] = stage(&format!("{pairs} pairs"), || measure(&fleet, pairs))?;
        table.add(&format!("{pairs} pairs: gateway, ns a sample"), [gateway], Target::None);
        table.add(&format!("{pairs} pairs: routing, ns a sample"), [routing], Target::None);
        let share = [100.0 * routing / gateway];
        table.add(&format!("{pairs} pairs: routing's share, %"), share, Target::AtMost(5.0));
    }
    Ok(table)
}

fn measure(fleet: &Fleet, pairs: usize) -> Result<[f64; 2]> {
    let mut cluster = Cluster::pairs(pairs)?;
    // A new pair is sent nothing of the past, so its node is a gateway and no more.
    let nodes = cluster.add_pair("gateway", &[])?;
    let client = cluster.client()?;
    let topology = block_on(async move { client.topology().await })?;
    let gateway = &mut cluster.nodes[nodes.start];
    gateway.start()?;
    let before = gateway.process.cpu_time()?;
    remote_reports(&gateway.url("/api/v1/write"), &mut fleet.reporter(), fleet.steps())?;
    let gateway_ns = (gateway.process.cpu_time()? - before).as_nanos() as f64;
    drop(cluster);

    let requests = requests(fleet);
    let routing_ns = median(21, |_| {
        let start = Instant::now();
        requests.iter().for_each(|batch| drop(black_box(twinmon_client::route(&topology, batch))));
        Ok(start.elapsed().as_nanos() as f64)
    })?;
    Ok([gateway_ns / fleet.plan().samples(), routing_ns / fleet.plan().series()])
}

/// One minute of the fleet, in the batches that a gateway makes of its requests.
fn requests(fleet: &Fleet) -> Vec<Arc<Batch>> {
    let (mut reporter, mut batches) = (fleet.reporter(), Vec::new());
    let mut shards: Vec<_> = (0..SHARDS).map(|_| BatchBuilder::default()).collect();
    for server in 0..fleet.plan().servers {
        let report = reporter.next(server);
        for (position, (attribute, &value)) in
            (0..).zip(report.attributes.iter().zip(report.values))
        {
            let shard = &mut shards[(mix(server as u64, position) % SHARDS) as usize];
            shard.sample(report.server, attribute, report.time, value);
            if shard.len() == REQUEST_SAMPLES {
                batches.push(shard.finish());
            }
        }
    }
    batches.into_iter().chain(shards.iter_mut().map(BatchBuilder::finish)).map(Arc::new).collect()
}
