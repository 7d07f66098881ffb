//! `twinmon import` and `twinmon export`, and wrong times over HTTP, against real nodes.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    process::{Command, Stdio},
};

use anyhow::{Context, Result};
use twinmon_bench::harness::{Cluster, post, program, scratch};
use twinmon_model::{Clock, DAY_MS, MINUTE_MS, SystemClock, Timestamp};

const HEADER: &str = "time,server,attribute,value\n";

/// The start of the minute `minutes` ago.
fn ago(minutes: i64) -> Timestamp {
    Timestamp(SystemClock.now().minute().start().0 - minutes * MINUTE_MS)
}

/// Whether `command` succeeds on `input`, and all that it prints.
fn feed(mut command: Command, input: &[u8]) -> Result<(bool, String)> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn()?;
    // A command that fails at once reads nothing.
    let _ = child.stdin.take().context("no pipe")?.write_all(input);
    let output = child.wait_with_output()?;
    Ok((output.status.success(), String::from_utf8([output.stdout, output.stderr].concat())?))
}

fn gzip(text: &str) -> Result<Vec<u8>> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes())?;
    Ok(encoder.finish()?)
}

#[test]
fn a_packed_pipe_is_shifted_labelled_and_exported() -> Result<()> {
    let cluster = Cluster::single()?;
    let (before, end) = (ago(7).to_string(), ago(7).0 + 2 * MINUTE_MS);
    let end = Timestamp(end).to_string();
    let import = ["import", "-", "--server", "=s", "--label", "dc=east", "--end-at", &end];
    let input = gzip("minute;load\n0;0,5\n1;\n2;NaN\n3;\n")?;
    let (succeeded, said) = feed(cluster.command("twinmon", &import)?, &input)?;
    assert!(succeeded && said.starts_with("2 samples kept, 0 refused\n"), "{said}");

    let row = |time, value| format!("{time},'=s,\"load{{dc=\"\"east\"\"}}\",{value}\n");
    let (first, last) = (row(&before, "0.5"), row(&end, "NaN"));
    assert_eq!(cluster.run(&["export", "load"])?, format!("{HEADER}{first}{last}"));
    assert_eq!(cluster.run(&["export", "load", "--from", &end])?, format!("{HEADER}{last}"));
    assert_eq!(cluster.run(&["export", "load", "--to", &before])?, format!("{HEADER}{first}"));
    assert_eq!(cluster.run(&["export", "other"])?, HEADER);
    Ok(())
}

#[test]
fn refusals_are_counted_by_reason_and_cost_nothing_good() -> Result<()> {
    let cluster = Cluster::single()?;
    let (good, empty) = (cluster.directory().join("good"), cluster.directory().join("empty.csv"));
    let time = ago(3);
    fs::write(&good, format!("a 1 {}\nb oops\nc 1 1\nd 1 {}\n", time.0, time.0 + 365 * DAY_MS))?;
    fs::write(&empty, "")?;
    let mut import = cluster.command("twinmon", &["import"])?;
    import.args([&empty, &good]);
    let (succeeded, said) = feed(import, b"")?;
    assert!(!succeeded);
    for part in [
        "1 samples kept, 3 refused",
        "1 refused as too_old",
        "1 refused as too_new",
        "good: line 2: \"b oops\"",
        "empty.csv: the file is empty",
    ] {
        assert!(said.contains(part), "{part:?} is not in {said}");
    }
    assert_eq!(cluster.run(&["export", "{__name__=~\".+\"}"])?, format!("{HEADER}{time},,a,1\n"));
    Ok(())
}

#[test]
fn a_dry_run_needs_no_node_and_notices_a_cut_file() -> Result<()> {
    let rows: String = (0..20_000).map(|row| format!("{},{row}\n", 1_800_000_000 + row)).collect();
    let packed = gzip(&format!("time,s/a\n{rows}"))?;
    let dry_run = |input| {
        let mut command = Command::new(program("twinmon")?);
        command
            .args(["import", "-", "--dry-run", "--access"])
            .arg(scratch()?.path().join("absent"));
        feed(command, input)
    };
    let (succeeded, said) = dry_run(&packed)?;
    assert!(succeeded && said.starts_with("20000 samples readable"), "{said}");
    let (succeeded, said) = dry_run(&packed[..packed.len() / 2])?;
    assert!(!succeeded && !said.starts_with("0 ") && said.contains("input: line "), "{said}");
    Ok(())
}

#[test]
fn an_export_ends_quietly_when_its_reader_leaves() -> Result<()> {
    let cluster = Cluster::single()?;
    let rows: String = (0..20_000).map(|minute| format!("{minute},{minute}\n")).collect();
    let import = cluster.command("twinmon", &["import", "-", "--end-at", "now"])?;
    assert!(feed(import, format!("minute,s/a\n{rows}").as_bytes())?.0);
    let mut export = cluster.command("twinmon", &["export", "a"])?;
    let mut export = export.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let mut first = String::new();
    BufReader::new(export.stdout.take().context("no pipe")?).read_line(&mut first)?;
    let output = export.wait_with_output()?;
    assert_eq!((&*first, output.status.code(), &*output.stderr), (HEADER, Some(0), &b""[..]));
    Ok(())
}

#[test]
fn a_wrong_timestamp_is_explained_to_its_sender() -> Result<()> {
    let cluster = Cluster::single()?;
    let (url, time) = (cluster.nodes[0].url("/api/v1/import/prometheus"), ago(1));
    for (wrong, cause) in [
        (time.0 / 1000, "looks like seconds"),
        (time.0 * 1_000_000, "looks like nanoseconds"),
        (time.0 + 365 * DAY_MS, "ahead of the node's clock"),
    ] {
        let reply = post(&url, format!("a 1 {wrong}\na 2 {}", time.0))?;
        assert!(reply.status == 400 && reply.body.contains(cause), "{reply:?}");
    }
    assert_eq!(cluster.run(&["export", "a"])?, format!("{HEADER}{time},,a,2\n"));
    Ok(())
}
