//! Retention, the index, backups and a full disk, through the command line.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Output, Stdio},
    time::Duration,
};

use anyhow::{Result, ensure};
use twinmon_bench::harness::{Cluster, Node, output, post, program, scratch, wait_for};
use twinmon_model::{Clock, SystemClock, Timestamp};

const ALL: [&str; 2] = ["export", r#"{__name__=~"t_.+"}"#];

fn days_ago(days: u64) -> Timestamp {
    SystemClock.now().minus(Duration::from_secs(days * 24 * 3600)).minute().start()
}

fn with_input(mut command: Command, input: &str) -> Result<Output> {
    let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = piped.spawn()?;
    child.stdin.take().map(|mut stdin| stdin.write_all(input.as_bytes())).transpose()?;
    Ok(child.wait_with_output()?)
}

/// Imports one sample for each server, attribute and age in days.
fn import(cluster: &Cluster, samples: &[(&str, &str, u64)]) -> Result<()> {
    let row = |&(server, name, days): &(_, _, u64)| {
        format!("{},{server},{name},{days}\n", days_ago(days))
    };
    let csv =
        "time,server,attribute,value\n".to_owned() + &samples.iter().map(row).collect::<String>();
    let done = with_input(cluster.command("twinmon", &["import", "-"])?, &csv)?;
    ensure!(done.status.success(), "{}", String::from_utf8_lossy(&done.stderr));
    Ok(())
}

fn failure(outcome: Result<String>) -> String {
    outcome.map_or_else(|error| format!("{error:#}"), |said| format!("it succeeded: {said}"))
}

fn twinmon(arguments: &[&str]) -> Result<String> {
    output(Command::new(program("twinmon")?).args(arguments))
}

#[test]
fn shortening_retention_says_what_goes_and_asks_first() -> Result<()> {
    let cluster = Cluster::pairs(1)?;
    import(&cluster, &[("a", "t_x", 80), ("a", "t_x", 40), ("a", "t_x", 0)])?;
    assert_eq!(cluster.run(&["retention"])?, "90d\n");
    assert!(failure(cluster.run(&["retention", "3m"])).contains("minutes"));

    for answer in ["", "n\n"] {
        let asked = with_input(cluster.command("twinmon", &["retention", "30d"])?, answer)?;
        let said = String::from_utf8(asked.stderr)?;
        assert!(!asked.status.success() && said.contains("p1-b: 2 samples"), "{said}");
    }
    assert_eq!(cluster.run(&ALL)?.lines().count(), 1 + 3);

    assert!(
        with_input(cluster.command("twinmon", &["retention", "30d"])?, "y\n")?.status.success()
    );
    wait_for("both twins to expire", || {
        ensure!(cluster.run(&ALL)?.lines().count() == 1 + 1);
        Ok(())
    })?;
    assert_eq!(cluster.run(&["retention", "1y"])?, "365d\n");
    wait_for("the longer retention", || import(&cluster, &[("a", "t_x", 300)]))
}

#[test]
fn the_index_answers_both_ways_across_pairs_for_any_range() -> Result<()> {
    let cluster = Cluster::pairs(2)?;
    let servers: Vec<String> = (0..9).map(|number| format!("s{number}")).collect();
    let mut samples: Vec<_> = servers.iter().map(|server| (&**server, "t_up", 0)).collect();
    samples.extend([("gone", "t_up", 30), ("s1", r#""t_disk{device=""sda""}""#, 30)]);
    import(&cluster, &samples)?;
    let list = |words: &[&str]| {
        Ok::<_, anyhow::Error>(cluster.run(&[&["list"], words].concat())?.replace('\n', " "))
    };
    let between = days_ago(10).to_string();
    assert_eq!(list(&["servers", "t_up", "--from", &between])?, servers.join(" ") + " ");
    assert_eq!(list(&["servers", "t_up", "--to", &between])?, "gone ");
    assert_eq!(list(&["attributes", "--server", "s1"])?, r#"t_disk{device="sda"} t_up "#);
    assert_eq!(list(&["metrics", "--server", "s1", "--from", &between])?, "t_up ");
    assert_eq!(list(&["labels", "t_disk"])?, "__name__ device instance ");
    assert_eq!(list(&["values", "device", "--json"])?, r#"["sda"] "#);
    Ok(())
}

fn segment_files(backup: &Path) -> Result<Vec<PathBuf>> {
    fs::read_dir(backup.join("segments"))?.map(|entry| Ok(entry?.path())).collect()
}

#[test]
fn a_backup_is_incremental_verifiable_and_restores_the_same_node() -> Result<()> {
    let (mut cluster, folder) = (Cluster::single()?, scratch()?);
    let dest = &*folder.path().join("backup").to_string_lossy().into_owned();
    cluster.run(&["retention", "1y"])?;
    import(&cluster, &[("a", "t_x", 200), ("b", "t_x", 1), ("a", "t_y", 0)])?;
    cluster.run(&["backup", dest])?;
    import(&cluster, &[("c", "t_z", 0)])?;
    wait_for("a backup with nothing to fetch", || {
        let said = cluster.run(&["backup", dest])?;
        ensure!(said.contains("of which 0 B fetched"), said);
        Ok(())
    })?;
    assert!(twinmon(&["backup", dest, "--verify"])?.contains("main-a: 4 samples"));
    assert!(failure(Cluster::single()?.run(&["backup", dest])).contains("another cluster"));

    let (before, data) = (cluster.run(&ALL)?, cluster.nodes[0].data.to_string_lossy().into_owned());
    assert!(failure(twinmon(&["restore", dest, "--data", &data])).contains("not empty"));
    cluster.nodes[0].process.kill()?;
    fs::remove_dir_all(&data)?;

    // Damage is found, and does not leave a directory that passes for a whole one.
    let file = segment_files(Path::new(dest))?.remove(0);
    let bytes = fs::read(&file)?;
    fs::write(&file, [&[!bytes[0]], &bytes[1..]].concat())?;
    let named = format!("{} is damaged", file.display());
    assert!(failure(twinmon(&["backup", dest, "--verify"])).contains(&named));
    assert!(failure(twinmon(&["restore", dest, "--data", &data])).contains(&named));
    assert!(failure(twinmon(&["serve", "--data", &data])).contains("partly restored"));

    fs::write(&file, bytes)?;
    twinmon(&["restore", dest, "--data", &data])?;
    cluster.nodes[0].start()?;
    assert_eq!((cluster.run(&ALL)?, cluster.run(&["retention"])?), (before, "365d\n".into()));
    Ok(())
}

#[test]
fn a_backup_keeps_what_the_node_has_since_lost() -> Result<()> {
    let (mut cluster, folder) = (Cluster::single()?, scratch()?);
    let dest = &*folder.path().to_string_lossy();
    import(&cluster, &[("a", "t_x", 0)])?;
    let before = cluster.run(&ALL)?;
    cluster.run(&["backup", dest])?;
    let data = cluster.nodes[0].data.clone();
    cluster.nodes[0].process.kill()?;
    fs::remove_dir_all(data.join("sealed"))?;
    cluster.nodes[0].start()?;
    assert!(failure(cluster.run(&["backup", dest])).contains("may be missing"));

    cluster.nodes[0].process.kill()?;
    fs::remove_dir_all(&data)?;
    twinmon(&["restore", dest, "--data", &data.to_string_lossy()])?;
    cluster.nodes[0].start()?;
    assert_eq!(cluster.run(&ALL)?, before);
    Ok(())
}

#[test]
fn one_backup_restores_every_node_of_two_pairs() -> Result<()> {
    let (mut cluster, folder) = (Cluster::pairs(2)?, scratch()?);
    let dest = &*folder.path().to_string_lossy();
    let servers: Vec<String> = (0..20).map(|number| format!("s{number}")).collect();
    import(
        &cluster,
        &Vec::from_iter(servers.iter().zip(0..).map(|(name, days)| (&**name, "t_x", days))),
    )?;
    let before = cluster.run(&ALL)?;
    cluster.run(&["backup", dest])?;
    assert!(failure(twinmon(&["restore", dest, "--data", "unused"])).contains("--node"));

    for node in &mut cluster.nodes {
        node.process.kill()?;
        fs::remove_dir_all(&node.data)?;
        let name = node.data.file_name().unwrap_or_default().to_string_lossy();
        twinmon(&["restore", dest, "--data", &node.data.to_string_lossy(), "--node", &name])?;
    }
    cluster.nodes.iter_mut().try_for_each(Node::start)?;
    assert_eq!((before.lines().count(), cluster.run(&ALL)?), (1 + 20, before));
    Ok(())
}

/// A small disk of its own.
struct SmallDisk(PathBuf);

impl Drop for SmallDisk {
    fn drop(&mut self) {
        drop(output(Command::new("umount").arg("--lazy").arg(&self.0)));
    }
}

#[test]
fn a_full_disk_refuses_writes_serves_reads_and_recovers_by_itself() -> Result<()> {
    let folder = scratch()?;
    let disk = SmallDisk(folder.path().to_owned());
    let mount = ["-t", "tmpfs", "-o", "size=32m", "twinmon-test"];
    if let Err(error) = output(Command::new("mount").args(mount).arg(&disk.0)) {
        eprintln!("SKIPPED, since it needs the right to mount a small disk: {error:#}");
        return Ok(());
    }
    let mut node = Node::new(&disk.0.join("data"))?;
    node.start()?;
    let (url, access) = (node.url("/api/v1/import/prometheus"), node.data.join("admin.toml"));
    let write = |days: u64| post(&url, format!("t_x{{instance=\"a\"}} 1 {}\n", days_ago(days).0));
    let rows = || {
        Ok::<_, anyhow::Error>(
            twinmon(&[ALL[0], ALL[1], "--access", &access.to_string_lossy()])?.lines().count() - 1,
        )
    };
    write(5)?.success()?;

    let filler = disk.0.join("filler");
    assert!(fs::write(&filler, vec![1; 32 << 20]).is_err());
    for restart in [false, true] {
        if restart {
            node.process.kill()?;
            node.start()?;
        }
        let refused = write(4)?;
        assert!(refused.status == 503 && refused.body.contains("is full"), "{}", refused.body);
        assert_eq!(rows()?, 1);
    }

    fs::remove_file(filler)?;
    write(4)?.success()?;
    wait_for("both days to reach history", || {
        let metric = |name| twinmon_bench::harness::metric(&node.url("/metrics"), name);
        ensure!(metric("twinmon_store_open_bytes")? + metric("twinmon_store_sealed_bytes")? == 0.0);
        Ok(())
    })?;
    assert_eq!(rows()?, 2);
    Ok(())
}
