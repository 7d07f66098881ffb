//! The checker, self-healing and the commands on a pair's nodes, with real processes.

use std::{fs, ops::Range, path::Path, process::Output};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use twinmon_bench::{
    feed::{native_reports, native_series},
    fleet::{Fleet, Plan},
    harness::{Cluster, Node, block_on, free_address, metric, program, wait_for},
    load::Load,
    systems::read,
    verify::Difference,
};
use twinmon_client::{Access, Client, call};
use twinmon_model::{Minute, Selection, Selector, Series};
use twinmon_wire::PageBuilder;

/// A fleet whose last minute is no longer in flight.
fn past_fleet(servers: usize, attributes: usize, minutes: u32) -> Result<Fleet> {
    let plan = Plan::until_now(1, servers, attributes, minutes);
    Fleet::new(Plan { end: Minute(plan.end.0 - 10), ..plan })
}

fn series_at(fleet: &Fleet, steps: Range<u32>) -> Vec<Series> {
    let servers = 0..fleet.plan().servers;
    servers.flat_map(|server| fleet.server_series(server, steps.clone())).collect()
}

/// Gives `all` to one node behind its twin's back, so that nothing sets off healing.
fn give(cluster: &Cluster, node: &'static str, all: &[Series]) -> Result<()> {
    let (client, mut page) = (cluster.client()?, PageBuilder::default());
    all.iter().for_each(|one| page.push(one.key.attribute.view(), &one.key.server, &one.column));
    let store = call::StoreSamples(page.finish(None, Vec::new()));
    block_on(async move { client.ask(node, store).await })?;
    Ok(())
}

fn require_all(client: &Client, fleet: &Fleet) -> Result<()> {
    let found = read(client, &Selection::new(Selector::default(), fleet.range(fleet.steps())))?;
    Difference::between(&series_at(fleet, fleet.steps()), found, 0.0).require_none()
}

/// A pair whose nodes have done the healing that follows their start.
fn quiet_pair() -> Result<Cluster> {
    let cluster = Cluster::pairs(1)?;
    cluster.run(&["cluster", "wait", "p1-a"])?;
    cluster.run(&["cluster", "wait", "p1-b"])?;
    Ok(cluster)
}

fn checker(cluster: &Cluster, role: &str, arguments: &[&str]) -> Result<(Option<i32>, String)> {
    let mut command = std::process::Command::new(program("twinmon-checker")?);
    let Output { status, stdout, stderr } =
        command.args(arguments).arg("--access").arg(cluster.access(role)).output()?;
    Ok((status.code(), String::from_utf8([stdout, stderr].concat())?))
}

fn require_refusal(cluster: &Cluster, arguments: &[&str], words: &str) -> Result<()> {
    let error = cluster.run(arguments).err().with_context(|| format!("{arguments:?} succeeded"))?;
    ensure!(error.to_string().contains(words), "{error}");
    Ok(())
}

fn text(path: &Path) -> Result<&str> {
    path.to_str().context("an odd path")
}

/// Issues `name` at a new address, and starts it.
fn replace(cluster: &Cluster, name: &str) -> Result<Node> {
    let (address, out) = (free_address()?.to_string(), cluster.directory().join("new"));
    cluster.run(&["cluster", "replace", name, "--address", &address, "--out", text(&out)?])?;
    let mut node = Node::new(&out.join(name))?;
    node.process.command().arg("--member");
    node.start()?;
    Ok(node)
}

#[test]
fn the_checker_names_what_differs_changes_nothing_unasked_and_repairs() -> Result<()> {
    let (mut cluster, fleet) = (quiet_pair()?, past_fleet(3, 4, 6000)?);
    native_series(&cluster.client()?, series_at(&fleet, 1..5990))?;
    assert_eq!(checker(&cluster, "reader", &[])?.0, Some(0));
    give(&cluster, "p1-a", &series_at(&fleet, 5990..6000))?;
    let (lone, shared): (Vec<_>, Vec<_>) = (series_at(&fleet, 0..1).into_iter())
        .partition(|series| series.key == fleet.series(1, 2, 0..1)[0].key);
    native_series(&cluster.client()?, shared)?;
    give(&cluster, "p1-b", &lone)?;

    let (status, table) = checker(&cluster, "reader", &[])?;
    assert_eq!(status, Some(1), "{table}");
    assert!(table.contains("differ by 121 samples") && table.contains(fleet.server(1).instance()));
    let report: Value = serde_json::from_str(&checker(&cluster, "reader", &["--json"])?.1)?;
    let differences = &report["pairs"][0]["differences"];
    assert_eq!(differences[0]["lacking"], json!({"p1-a": 1, "p1-b": 0}), "{report:#}");
    assert_eq!(differences[0]["servers"], json!([fleet.server(1).instance()]));
    assert_eq!(differences[0]["first_minute"], fleet.range(0..1).from.to_string());
    assert_eq!(differences[1]["lacking"], json!({"p1-a": 0, "p1-b": 120}));
    assert_eq!(differences[1]["last_minute"], fleet.range(5999..6000).from.to_string());
    for (role, arguments, status) in [
        ("reader", "--threshold 120", 1),
        ("reader", "--threshold 121", 0),
        ("reader", "--since 1d --threshold 120", 0),
        ("reader", "--since 1m", 2),
        ("reader", "--repair", 2),
        ("collector", "--json", 2),
        ("reader", "--json", 1),
        ("admin", "--repair", 0),
        ("reader", "--json", 0),
    ] {
        let (found, said) = checker(&cluster, role, &Vec::from_iter(arguments.split(' ')))?;
        assert_eq!(found, Some(status), "{arguments} as {role}: {said}");
    }
    cluster.nodes[0].process.kill()?;
    require_all(&cluster.client()?, &fleet)?;
    let (status, said) = checker(&cluster, "reader", &[])?;
    assert!(status == Some(2) && said.contains("p1-a"), "{said}");
    Ok(())
}

#[test]
fn reads_and_queries_show_no_gap_when_each_twin_holds_a_different_half() -> Result<()> {
    let (cluster, fleet) = (quiet_pair()?, past_fleet(4, 5, 100)?);
    for step in fleet.steps().step_by(10) {
        let node = ["p1-a", "p1-b"][step as usize / 10 % 2];
        give(&cluster, node, &series_at(&fleet, step..step + 10))?;
    }
    require_all(&cluster.client()?, &fleet)?;
    let name = fleet.attribute(0, 0, 0);
    let query = format!("sum(count_over_time({}[1d]))", name.view());
    assert!(cluster.run(&["query", &query, "--json"])?.contains("\"400\""));
    assert_eq!(checker(&cluster, "reader", &[])?.0, Some(1), "the twins were healed too soon");
    Ok(())
}

#[test]
fn a_rolling_restart_under_load_never_shows_a_gap() -> Result<()> {
    let mut cluster = quiet_pair()?;
    let (mut load, client) = (Load::start(&cluster, 1)?, cluster.client()?);
    for (side, name) in [(0, "p1-a"), (1, "p1-b"), (0, "p1-a")] {
        cluster.nodes[side].process.kill()?;
        load.advance(5)?;
        load.verify(&client)?;
        cluster.nodes[side].start()?;
        load.verify(&client)?;
        cluster.run(&["cluster", "wait", name])?;
    }
    load.stop()?;
    Ok(())
}

#[test]
fn a_returning_twin_heals_by_itself_up_to_the_newest_minute() -> Result<()> {
    let mut cluster = quiet_pair()?;
    let fleet = Fleet::new(Plan::until_now(1, 5, 20, 30))?;
    cluster.nodes[1].process.kill()?;
    give(&cluster, "p1-a", &series_at(&fleet, fleet.steps()))?;
    cluster.nodes[1].start()?;
    require_all(&cluster.client()?, &fleet)?;
    let url = cluster.nodes[1].url("/metrics");
    wait_for("healing", || {
        ensure!(metric(&url, "twinmon_healing_caught_up_timestamp_seconds")? > 0.0);
        ensure!(cluster.run(&["cluster", "status"])?.contains("p1-b: healed 3,000 samples"));
        Ok(())
    })?;
    assert_eq!(metric(&url, "twinmon_healing_received_samples_total")?, 3000.0);
    cluster.nodes[0].process.kill()?;
    require_all(&cluster.client()?, &fleet)?;
    require_refusal(&cluster, &["cluster", "wait", "p1-b", "--timeout", "1s"], "has not caught up")
}

#[test]
fn a_disabled_node_hands_over_gets_no_writes_and_catches_up_once_enabled() -> Result<()> {
    let (mut cluster, fleet) = (quiet_pair()?, past_fleet(3, 5, 20)?);
    let client = cluster.client()?;
    give(&cluster, "p1-b", &series_at(&fleet, 0..10))?;
    cluster.run(&["cluster", "disable", "p1-b"])?;
    require_refusal(&cluster, &["cluster", "disable", "p1-a"], "last enabled node")?;
    require_refusal(&cluster, &["cluster", "disable", "p9-a"], "no node")?;
    native_series(&client, series_at(&fleet, 10..20))?;
    require_all(&client, &fleet)?;
    assert_eq!(metric(&cluster.nodes[1].url("/metrics"), "twinmon_samples_kept_total")?, 0.0);
    assert_eq!(checker(&cluster, "reader", &[])?.0, Some(2));

    cluster.run(&["cluster", "enable", "p1-b"])?;
    cluster.run(&["cluster", "wait", "p1-b"])?;
    cluster.nodes[0].process.kill()?;
    require_all(&client, &fleet)?;
    require_refusal(&cluster, &["cluster", "disable", "p1-b"], "p1-a does not answer")
}

#[test]
fn a_replaced_twin_is_refilled_and_the_old_directory_cannot_come_back() -> Result<()> {
    let (mut cluster, fleet) = (quiet_pair()?, past_fleet(5, 20, 6000)?);
    let client = cluster.client()?;
    native_series(&client, fleet.all_series())?;
    cluster.nodes[1].process.kill()?;
    let out = cluster.directory().join("unused");
    require_refusal(&cluster, &["cluster", "replace", "p1-a", "--out", text(&out)?], "only copy")?;
    let new = replace(&cluster, "p1-b")?;
    require_all(&client, &fleet)?;
    cluster.run(&["cluster", "wait", "p1-b"])?;
    assert!(metric(&new.url("/metrics"), "twinmon_healing_received_bytes_total")? > 0.0);
    assert_eq!(checker(&cluster, "reader", &[])?.0, Some(0));

    // The first time its twin tells it, and the second time it remembers.
    for told in 1..=2 {
        let old = &mut cluster.nodes[1].process;
        old.start()?;
        wait_for("the old node to stop", || {
            ensure!(old.log().matches("has been replaced").count() == told, "{}", old.log());
            Ok(())
        })?;
        old.kill()?;
        if told == 1 {
            cluster.nodes[0].process.kill()?;
        }
    }
    require_all(&client, &fleet)?;
    let _context = twinmon_bench::harness::runtime().enter();
    require_all(&Client::connect(Access::load(cluster.access("reader"))?)?, &fleet)
}

#[test]
fn a_silent_node_is_not_replaced_while_its_twin_is_known_to_be_incomplete() -> Result<()> {
    let (mut cluster, fleet) = (Cluster::pairs(1)?, past_fleet(3, 5, 20)?);
    native_series(&cluster.client()?, fleet.all_series())?;
    // The ordinary case: the cluster is seconds old, and the twin has restarted since the loss.
    cluster.nodes[1].process.kill()?;
    cluster.nodes[0].process.kill()?;
    cluster.nodes[0].start()?;
    let out = cluster.directory().join("new");
    cluster.run(&["cluster", "replace", "p1-b", "--out", text(&out)?])?;

    cluster.nodes[0].process.kill()?;
    let mut new = Node::new(&out.join("p1-b"))?;
    new.start()?;
    let replace_full = ["cluster", "replace", "p1-a", "--out", text(&out)?];
    require_refusal(&cluster, &replace_full, "p1-b has not caught up since it was issued empty")?;

    cluster.nodes[0].start()?;
    cluster.run(&["cluster", "wait", "p1-b"])?;
    cluster.nodes[0].process.kill()?;
    new.process.kill()?;
    new.start()?;
    cluster.run(&replace_full)?;
    require_all(&cluster.client()?, &fleet)
}

#[test]
fn a_twin_that_was_disabled_is_relied_on_only_when_told_to() -> Result<()> {
    let mut cluster = quiet_pair()?;
    cluster.run(&["cluster", "disable", "p1-b"])?;
    cluster.nodes[0].process.kill()?;
    cluster.run(&["cluster", "enable", "p1-b"])?;
    let out = cluster.directory().join("new");
    let replace = ["cluster", "replace", "p1-a", "--out", text(&out)?, "--twin-incomplete"];
    require_refusal(&cluster, &replace[..5], "since it was disabled")?;
    cluster.run(&replace).map(drop)
}

#[test]
fn a_running_single_node_gains_a_twin_and_keeps_its_data_and_access_files() -> Result<()> {
    let (mut cluster, fleet) = (Cluster::single()?, past_fleet(3, 10, 40)?);
    let (client, mut reporter) = (cluster.client()?, fleet.reporter());
    native_reports(&client, &mut reporter, 0..20)?;
    assert_eq!(checker(&cluster, "reader", &[])?.0, Some(0));
    require_refusal(&cluster, &["cluster", "disable", "main-a"], "last enabled node")?;
    let out = cluster.directory().join("unused");
    let lacking_address = ["cluster", "replace", "main-b", "--out", text(&out)?];
    require_refusal(&cluster, &lacking_address, "--address")?;

    let _twin = replace(&cluster, "main-b")?;
    native_reports(&client, &mut reporter, 20..30)?;
    cluster.run(&["cluster", "wait", "main-b"])?;
    cluster.nodes[0].process.kill()?;
    let _context = twinmon_bench::harness::runtime().enter();
    let collector = Client::connect(Access::load(cluster.access("collector"))?)?;
    native_reports(&collector, &mut reporter, 30..40)?;
    require_all(&client, &fleet)?;

    cluster.nodes[0].process.command().arg("--member");
    cluster.nodes[0].start()?;
    cluster.run(&["cluster", "wait", "main-a"])?;
    assert_eq!(checker(&cluster, "reader", &[])?.0, Some(0));
    Ok(())
}

#[test]
fn a_flipped_byte_is_found_by_verify_and_fetched_again() -> Result<()> {
    use std::os::unix::fs::FileExt;

    let (mut cluster, fleet) = (quiet_pair()?, past_fleet(5, 40, 600)?);
    let client = cluster.client()?;
    native_series(&client, fleet.all_series())?;
    let settling = client.clone();
    block_on(async move { settling.ask("p1-b", call::Settle).await })?;
    let files = fs::read_dir(cluster.nodes[1].data.join("sealed"))?.flatten();
    let largest = files.max_by_key(|file| file.metadata().map_or(0, |about| about.len()));
    let path = largest.context("no segment")?.path();
    let file = fs::File::options().write(true).open(&path)?;
    file.write_all_at(&[!fs::read(&path)?[100]], 100)?;

    // It may or may not see the difference before the node mends it.
    checker(&cluster, "admin", &["--verify"])?;
    let url = cluster.nodes[1].url("/metrics");
    wait_for("the damage to be mended", || {
        ensure!(metric(&url, "twinmon_healing_received_samples_total")? > 0.0);
        ensure!(metric(&url, "twinmon_store_unreadable")? == 0.0);
        Ok(())
    })?;
    cluster.nodes[0].process.kill()?;
    require_all(&cluster.client()?, &fleet)
}
