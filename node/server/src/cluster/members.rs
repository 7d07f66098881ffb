//! `twinmon cluster disable`, `enable`, `wait` and `accept-loss`, and what `replace` shares with them.

use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use futures::future::join_all;
use indicatif::HumanCount;
use tokio::time::{sleep, timeout};
use twinmon_checker::catch_up;
use twinmon_client::{
    Client, Role,
    call::{AcceptLoss, GetRecords, GetStatus, Healing, Ping, Progress, PutRecords},
};
use twinmon_model::{
    Clock, Member, Record, Records, SystemClock, Topology, format_duration, parse_duration,
};

use crate::AccessArg;

/// A node that has not answered by then is taken to be down.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(200);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct NodeArgs {
    /// The node's name, such as east-a
    node: String,
    #[command(flatten)]
    access: AccessArg,
}

#[derive(clap::Args)]
pub struct WaitArgs {
    #[command(flatten)]
    target: NodeArgs,
    /// Fail after this long [default: wait for ever]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
}

pub async fn disable(NodeArgs { node, access }: NodeArgs) -> anyhow::Result<()> {
    let client = access.connect(Role::Admin)?;
    let (records, topology) = survey(&client).await?;
    let member = member(&topology, &node)?;
    let Some(twin) = twin_of(&topology, member).filter(|twin| twin.enabled) else {
        bail!("{node} is the last enabled node of pair {}", member.pair);
    };
    // The twin's record goes along, so that of two such commands that race, one wins whole.
    let members = [Member { enabled: false, ..member.clone() }, twin.clone()];
    let news = members.map(|member| member.draft(&records, SystemClock.now()));
    let twin = &twin.name;
    ensure!(answers(&client, twin).await, "{twin} does not answer, so its pair needs {node}");
    // First, so that reads show no gap; and again, for what only the node took meanwhile.
    hand_over(&client, &node, twin).await?;
    publish(&client, &topology, twin, news.into()).await?;
    hand_over(&client, &node, twin).await.with_context(|| format!("{node} is disabled"))?;
    eprintln!("{node} is disabled: {twin} alone takes the writes and reads of its pair.");
    client.close().await;
    Ok(())
}

pub async fn enable(NodeArgs { node, access }: NodeArgs) -> anyhow::Result<()> {
    let client = access.connect(Role::Admin)?;
    let (records, topology) = survey(&client).await?;
    let member = member(&topology, &node)?;
    let enabled = Member { enabled: true, ..member.clone() }.draft(&records, SystemClock.now());
    let first = match twin_of(&topology, member) {
        Some(twin) if answers(&client, &twin.name).await => &twin.name,
        _ => &node,
    };
    publish(&client, &topology, first, vec![enabled]).await?;
    eprintln!("{node} is enabled. `twinmon cluster wait {node}` returns once it has caught up.");
    client.close().await;
    Ok(())
}

pub async fn wait(WaitArgs { target, timeout: limit }: WaitArgs) -> anyhow::Result<()> {
    let (client, node) = (target.access.connect(Role::Read)?, &target.node);
    let mut obstacle = None;
    let attempts = async {
        loop {
            match catch_up(&client, node).await {
                Err(error) if error.is_retryable() => {
                    if obstacle.replace(error.clone()).as_ref() != Some(&error) {
                        eprintln!("Waiting: {error}");
                    }
                    sleep(RETRY_PAUSE).await;
                }
                outcome => return outcome,
            }
        }
    };
    let limit = limit.unwrap_or(Duration::MAX);
    let outcome = timeout(limit, with_progress(&client, node, attempts)).await;
    client.close().await;
    outcome.map_err(|_| anyhow!("{node} has not caught up in {}", format_duration(limit)))??;
    eprintln!("{node} has caught up.");
    Ok(())
}

pub async fn accept_loss(NodeArgs { node, access }: NodeArgs) -> anyhow::Result<()> {
    let client = access.connect(Role::Admin)?;
    let (_, topology) = survey(&client).await?;
    let pair = &member(&topology, &node)?.pair;
    let losses = client.ask(&node, GetStatus).await?.store.unreadable;
    client.ask(&node, AcceptLoss).await?;
    client.close().await;
    losses.iter().for_each(|loss| eprintln!("Accepted: {loss}"));
    eprintln!("{node} no longer reports these. What pair {pair} lacks now reads as a gap.");
    Ok(())
}

/// The cluster's records, as any of its nodes that answer have them.
pub async fn survey(client: &Client) -> anyhow::Result<(Records, Topology)> {
    let records = client.records().await?;
    let topology = client.learn(Topology::records_in(&records).cloned().collect())?;
    let ask = |one: &Member| ask_soon(client, one.name.clone(), GetRecords);
    let others = join_all(topology.members().map(ask)).await.into_iter().flatten().flatten();
    let records: Records = records.iter().cloned().chain(others).collect();
    let topology = client.learn(Topology::records_in(&records).cloned().collect())?;
    Ok((records, Topology::clone(&topology)))
}

pub fn member<'a>(topology: &'a Topology, name: &str) -> anyhow::Result<&'a Member> {
    topology.member(name).with_context(|| {
        let names: Vec<_> = topology.members().map(|member| member.name.as_str()).collect();
        format!("the cluster has no node {name:?}; it has {}", names.join(", "))
    })
}

pub fn twin_of<'a>(topology: &'a Topology, member: &Member) -> Option<&'a Member> {
    topology.members().find(|other| other.pair == member.pair && other.name != member.name)
}

pub async fn answers(client: &Client, node: &str) -> bool {
    ask_soon(client, node.to_owned(), Ping).await.is_some()
}

async fn ask_soon<C: twinmon_client::Call>(
    client: &Client,
    node: String,
    call: C,
) -> Option<C::Reply> {
    timeout(ANSWER_TIMEOUT, client.ask(&node, call)).await.ok()?.ok()
}

/// Returns once `twin` has all that `node` has, or `node` is down.
pub async fn hand_over(client: &Client, node: &str, twin: &str) -> anyhow::Result<()> {
    while answers(client, node).await {
        match with_progress(client, twin, catch_up(client, twin)).await {
            Ok(()) => return Ok(()),
            Err(error) if error.is_retryable() && answers(client, twin).await => {
                eprintln!("Waiting: {error}");
                sleep(ANSWER_TIMEOUT).await;
            }
            Err(error) => bail!(
                "{twin} cannot take over what {node} holds ({error}); stop {node} to go on without it"
            ),
        }
    }
    Ok(())
}

/// Stores `records` on the node `first`, and then on the others that answer. The rest get them
/// from those.
pub async fn publish(
    client: &Client,
    topology: &Topology,
    first: &str,
    records: Vec<Record>,
) -> anyhow::Result<()> {
    let put = PutRecords(records);
    client.ask(first, put.clone()).await?;
    let others = topology.members().filter(|member| member.name != first);
    join_all(others.map(|member| ask_soon(client, member.name.clone(), put.clone()))).await;
    Ok(())
}

async fn with_progress<T>(client: &Client, node: &str, work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    let show = async {
        loop {
            sleep(PROGRESS_INTERVAL).await;
            let status = ask_soon(client, node.to_owned(), GetStatus).await;
            if let Some(progress) = status.and_then(|status| status.healing.progress) {
                eprintln!("{node}: {}", spell_progress(progress));
            }
        }
    };
    tokio::select! {
        outcome = &mut work => outcome,
        never = show => never,
    }
}

fn spell_progress(Progress { days_left, repaired_samples, expected_samples }: Progress) -> String {
    let expected = HumanCount(expected_samples.max(repaired_samples));
    let repaired = HumanCount(repaired_samples);
    format!("has copied {repaired} of about {expected} samples; days left: {days_left}")
}

/// What `cluster status` says of a node's healing below its table.
pub fn healing_remarks(healing: &Healing) -> Vec<String> {
    let mut remarks = Vec::new();
    if let Some(progress) = healing.progress.filter(|progress| progress.days_left > 0) {
        remarks.push(spell_progress(progress));
    }
    match &healing.last {
        Some(round) if round.error.is_some() => {
            remarks.extend(round.error.iter().map(|error| format!("cannot heal: {error}")));
        }
        Some(round) if round.repaired_samples > 0 => remarks.push(format!(
            "healed {} samples at {} ({})",
            HumanCount(round.repaired_samples),
            round.ended_at,
            round.cause
        )),
        _ => {}
    }
    if healing.keeps_finding_differences() {
        let rounds = healing.unexplained_rounds;
        remarks.push(format!("keeps finding differences, in the last {rounds} routine rounds"));
    }
    remarks
}
