//! `twinmon cluster status`.

use std::{io::Write, time::Duration};

use futures::future::join_all;
use indicatif::{HumanBytes, HumanCount};
use serde::Serialize;
use twinmon_client::{
    Client, Role,
    call::{GetRetention, GetStatus, NodeStatus},
};
use twinmon_model::{
    Clock, Member, Minute, Pair, PairId, PairState, Stage, SystemClock, Topology, format_duration,
};

use twinmon_rings::due_at;

use super::{
    members::healing_remarks,
    rings::{outlook, takes_writes_until},
};
use crate::AccessArg;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON, not a table
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    access: AccessArg,
}

#[derive(Serialize)]
struct ClusterReport<'a> {
    pairs: Vec<PairReport<'a>>,
}

#[derive(Serialize)]
struct PairReport<'a> {
    name: &'a str,
    state: PairState,
    /// Its fraction of the servers.
    share: f64,
    /// What that becomes once the change under way is promoted.
    next_share: f64,
    weight: Option<u32>,
    /// From when the ring that it is entering or leaving by applies.
    from: Option<String>,
    stage: Option<Stage>,
    /// When that ring is promoted unasked.
    finishes_at: Option<String>,
    /// Until when a drained pair is still written to, if that is yet to come.
    takes_writes_until: Option<String>,
    /// When a drained pair may be switched off.
    serves_until: Option<String>,
    /// What there is to say about its dates, and about what its nodes owe.
    #[serde(skip)]
    notes: Vec<String>,
    nodes: Vec<NodeReport<'a>>,
}

#[derive(Serialize)]
struct NodeReport<'a> {
    name: &'a str,
    address: &'a str,
    enabled: bool,
    up: bool,
    error: Option<String>,
    lag_seconds: Option<u64>,
    status: Option<NodeStatus>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let client = args.access.connect(Role::Read)?;
    let topology = client.topology().await?;
    let retention = client.ask_any(GetRetention).await?;
    let pairs = topology.pairs().iter().enumerate();
    let pairs =
        join_all(pairs.map(|(at, pair)| ask_pair(&client, &topology, PairId(at), pair, retention)))
            .await;
    client.close().await;
    let text = if args.json {
        serde_json::to_string_pretty(&ClusterReport { pairs })? + "\n"
    } else {
        table(&pairs)
    };
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}

async fn ask_pair<'a>(
    client: &Client,
    topology: &Topology,
    id: PairId,
    pair: &'a Pair,
    retention: Duration,
) -> PairReport<'a> {
    let nodes = join_all(pair.nodes.iter().map(|member| ask_node(client, member))).await;
    let (layout, due) = (topology.layout(), due_at(topology, pair, retention));
    let weights = layout.rings.last().map(|ring| &ring.weights);
    let weight = weights.and_then(|weights| weights.get(&pair.name)).copied();
    let total: u32 = weights.into_iter().flat_map(|weights| weights.values()).sum();
    let is_changing = matches!(pair.state, PairState::Expanding | PairState::Draining);
    let (change, date) = (layout.change().filter(|_| is_changing), due.map(|due| due.to_string()));
    let owing = layout.owed.iter().filter(|owed| owed.pair == pair.name).map(|owed| {
        format!("{}: was disabled during a promotion, and hands over once enabled", owed.node)
    });
    PairReport {
        name: &pair.name,
        state: pair.state,
        share: topology.ring(Minute(u32::MAX)).share(id),
        next_share: f64::from(weight.unwrap_or(0)) / f64::from(total),
        weight,
        from: change.map(|(_, ring)| ring.from.start().to_string()),
        stage: change.and(layout.stage),
        finishes_at: date.clone().filter(|_| is_changing),
        takes_writes_until: takes_writes_until(topology, pair, SystemClock.now())
            .map(|end| end.start().to_string()),
        serves_until: date.filter(|_| !is_changing),
        notes: due.map(|_| outlook(topology, pair, retention)).into_iter().chain(owing).collect(),
        nodes,
    }
}

async fn ask_node<'a>(client: &Client, member: &'a Member) -> NodeReport<'a> {
    let Member { name, address, enabled, .. } = member;
    let (status, error) =
        match tokio::time::timeout(ANSWER_TIMEOUT, client.ask(name, GetStatus)).await {
            Ok(Ok(status)) => (Some(status), None),
            Ok(Err(error)) => (None, Some(error.to_string())),
            Err(_) => (None, Some(format!("{name}: no answer in {ANSWER_TIMEOUT:?}"))),
        };
    let lag_seconds = status.as_ref().and_then(lag).map(|lag| lag.as_secs());
    NodeReport {
        name,
        address,
        enabled: *enabled,
        up: status.is_some(),
        error,
        lag_seconds,
        status,
    }
}

fn table(pairs: &[PairReport<'_>]) -> String {
    let head = "PAIR STATE SHARE NODE ADDRESS HEALTH LAG SERIES SAMPLES STORED DISK-FREE MEMORY-FREE UPTIME VERSION";
    let mut rows = vec![head.split(' ').map(str::to_owned).collect::<Vec<_>>()];
    let mut notes = String::new();
    for pair in pairs {
        pair.notes.iter().for_each(|note| notes += &format!("\n{note}"));
        for node in &pair.nodes {
            let is_healing = node.status.as_ref().is_some_and(|all| all.healing.pending.is_some());
            let health = match (node.enabled, node.up) {
                (false, _) => "disabled",
                (true, true) if is_healing => "healing",
                (true, true) => "up",
                (true, false) => "down",
            };
            let state = pair.state.to_string();
            let mut share = format!("{:.0}%", 100.0 * pair.share);
            if pair.next_share != pair.share {
                share += &format!("->{:.0}%", 100.0 * pair.next_share);
            }
            let row = [pair.name, &state, &share, node.name, node.address, health];
            let figures = node.status.iter().flat_map(figures);
            rows.push(row.map(str::to_owned).into_iter().chain(figures).collect());
            remarks(node).for_each(|remark| notes += &format!("\n{remark}"));
        }
    }
    let width = |at: usize| rows.iter().filter_map(|row| row.get(at)).map(String::len).max();
    let line = |row: &Vec<String>| {
        let cells =
            row.iter().enumerate().map(|(at, cell)| format!("{cell:0$}", width(at).unwrap_or(0)));
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned() + "\n"
    };
    let end = if notes.is_empty() { "" } else { "\n" };
    rows.iter().map(line).collect::<String>() + &notes + end
}

/// For how long the node may have lacked samples of its twin, if it has ever had them all.
fn lag(NodeStatus { now, missed, healing, .. }: &NodeStatus) -> Option<Duration> {
    if missed.is_none() && healing.pending.is_none() {
        return Some(Duration::ZERO);
    }
    let lag_ms = now.0.saturating_sub(healing.caught_up_at?.0);
    Some(Duration::from_secs(lag_ms.max(0) as u64 / 1000))
}

fn figures(status: &NodeStatus) -> [String; 8] {
    let NodeStatus { store, memory_free_bytes, uptime_seconds, version, .. } = status;
    [
        lag(status).map_or("unknown".into(), format_duration),
        HumanCount(store.series).to_string(),
        HumanCount(store.samples).to_string(),
        HumanBytes(store.open_bytes + store.sealed_bytes + store.history_bytes).to_string(),
        HumanBytes(store.disk_free_bytes).to_string(),
        HumanBytes(*memory_free_bytes).to_string(),
        format_duration(Duration::from_secs(*uptime_seconds)),
        version.clone(),
    ]
}

fn remarks(node: &NodeReport<'_>) -> impl Iterator<Item = String> {
    let name = node.name;
    let missed = node.status.iter().flat_map(|status| status.missed).map(move |missed| {
        let (samples, range) = (HumanCount(missed.samples), missed.range);
        format!("{name}: may lack {samples} samples from {} to {}", range.from, range.to)
    });
    let damage = node.status.iter().flat_map(|status| {
        status.store.unreadable.iter().cloned().chain(healing_remarks(&status.healing))
    });
    node.error
        .clone()
        .into_iter()
        .chain(missed)
        .chain(damage.map(move |what| format!("{name}: {what}")))
}
