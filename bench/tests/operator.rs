//! What the commands say to an operator who slips.

use std::{fs, process::Command};

use anyhow::{Context, Result};
use twinmon_bench::harness::{Cluster, Node, free_address, get, program, wait_for};

/// Whether `command` succeeds, and all that it prints.
fn said(command: &mut Command) -> Result<(bool, String)> {
    let output = command.output()?;
    Ok((output.status.success(), String::from_utf8([output.stdout, output.stderr].concat())?))
}

fn run_as(cluster: &Cluster, who: &str, words: &[&str]) -> Result<(bool, String)> {
    said(Command::new(program("twinmon")?).args(words).arg("--access").arg(cluster.access(who)))
}

fn import(cluster: &Cluster, csv: &str) -> Result<String> {
    let file = cluster.directory().join("samples.csv");
    fs::write(&file, csv)?;
    cluster.run(&["import", &file.to_string_lossy(), "--end-at", "-1m"])
}

#[track_caller]
fn expect((succeeded, said): (bool, String), success: bool, part: &str) -> String {
    assert!(succeeded == success && said.contains(part), "{succeeded}: {said}");
    said
}

#[test]
fn a_wrong_role_is_no_outage() -> Result<()> {
    let mut cluster = Cluster::pairs(1)?;
    let backup = cluster.directory().join("backup").to_string_lossy().into_owned();
    expect(run_as(&cluster, "reader", &["backup", &backup])?, false, "this needs the role admin");
    for _ in ["both twins are up", "one is down"] {
        for words in ["query up", "query up --partial", "list servers", "export up"] {
            let outcome = run_as(&cluster, "collector", &Vec::from_iter(words.split(' ')))?;
            let said = expect(outcome, false, "this needs the role read");
            assert!(!said.contains("partial") && !said.contains("unavailable"), "{said}");
        }
        cluster.nodes[1].process.kill()?;
    }
    Ok(())
}

#[test]
fn names_are_shown_and_can_be_pasted_back() -> Result<()> {
    let cluster = Cluster::single()?;
    let odd = "s/a{\"host.name\"=\"\\\"é'\u{1b}\\\\\"}";
    let summary =
        import(&cluster, &format!("minute,s/app.hits,s/inf,t/job:up,{odd}\n0,1,2,3,4\n"))?;
    let names = "servers: \"s\", \"t\"\nattributes: {\"app.hits\"}, inf, job:up and more\n";
    assert!(summary.ends_with(names), "{summary}");
    for command in ["query", "export"] {
        expect(run_as(&cluster, "reader", &[command, "app.hits"])?, false, "{\"app.hits\"}");
    }
    let all = cluster.run(&["query", "{instance=~'.+'}"])?;
    assert!(all.lines().count() == 4 && !all.contains('\u{1b}'), "{all}");
    for line in all.lines() {
        let (name, value) = line.rsplit_once(' ').context("no value")?;
        let again = cluster.run(&["query", name, "--at", "now"])?;
        assert_eq!(again, format!("{}  {value}\n", name.trim_end()));
    }
    assert_eq!(cluster.run(&["list", "servers", "--from", "-1h", "--to", "now"])?, "s\nt\n");
    assert_eq!(cluster.run(&["list", "servers", "--to", "now-1h"])?, "");
    assert!(cluster.run(&["query", "job:up", "--from", "-1h"])?.contains("job:up{instance=\"t\"}"));
    Ok(())
}

#[test]
fn a_lone_twin_that_may_be_behind_answers_with_a_warning() -> Result<()> {
    const WARNING: &str = "samples may be missing: p1-a has not caught up";
    let mut cluster = Cluster::pairs(1)?;
    import(&cluster, "minute,s/up\n0,1\n")?;
    cluster.run(&["cluster", "wait", "p1-a"])?;
    cluster.nodes[1].process.kill()?;
    for command in ["query", "export"] {
        let said = expect(run_as(&cluster, "reader", &[command, "up"])?, true, "1\n");
        assert!(!said.contains("missing"), "{said}");
    }
    cluster.nodes[0].process.kill()?;
    cluster.nodes[0].start()?;
    for command in ["query", "export"] {
        assert!(
            expect(run_as(&cluster, "reader", &[command, "up"])?, true, WARNING).contains("1\n")
        );
    }
    let reply = get(&cluster.nodes[0].url("/api/v1/query?query=up"))?;
    assert!(reply.contains(&format!("\"warnings\":[\"{WARNING}")), "{reply}");
    let wait = |node| run_as(&cluster, "reader", &["cluster", "wait", node, "--timeout", "1s"]);
    expect(wait("p1-b")?, false, "in 1s: it does not answer");
    wait_for("the reason", || wait("p1-a")?.1.find("p1-b: no answer").context("not yet"))?;
    Ok(())
}

#[test]
fn a_restored_member_does_not_start_beside_the_real_one() -> Result<()> {
    let mut cluster = Cluster::pairs(1)?;
    import(&cluster, "minute,s/up\n0,1\n")?;
    let [backup, data] = ["backup", "restored"].map(|name| cluster.directory().join(name));
    let summary = cluster.run(&["backup", &backup.to_string_lossy()])?;
    let (size, fetched) = summary.split_once(", of which ").context("no sizes")?;
    assert!(size.ends_with(&format!(": {}", fetched.replace(" fetched now\n", ""))), "{summary}");
    let mut restore = Command::new(program("twinmon")?);
    restore.arg("restore").arg(&backup).arg("--data").arg(&data).args(["--node", "p1-a"]);
    expect(said(&mut restore)?, true, "it joins the cluster as p1-a");

    let mut copy = Node::new(&data)?;
    copy.process.command().arg("--quic").arg(free_address()?.to_string());
    // A loaded machine may keep the real node from answering in time.
    wait_for("a refusal", || {
        let outcome = copy.start();
        copy.process.kill()?;
        outcome.err().context("it started")
    })?;
    assert!(copy.process.log().contains("p1-a is already running at"), "{}", copy.process.log());
    cluster.nodes.iter_mut().try_for_each(|node| node.process.kill())?;
    copy.start()?;
    assert!(get(&copy.url("/api/v1/query?query=up&partial=true"))?.contains("\"instance\":\"s\""));
    Ok(())
}

#[test]
fn forget_says_what_it_abandons_and_a_folder_of_nodes_is_not_served() -> Result<()> {
    let mut cluster = Cluster::single()?;
    import(&cluster, "minute,s/up\n0,1\n1440,1\n2880,1\n")?;
    let added = cluster.add_pair("p2", &[])?;
    let out = cluster.directory().join("added");
    let mut mistaken = Node::new(&out)?;
    mistaken.process.command().arg("--quic").arg(free_address()?.to_string());
    assert!(
        mistaken.start().is_err() && mistaken.process.log().contains("give --data one of them")
    );
    assert!(!out.join("admin.toml").exists());

    cluster.nodes[added].iter_mut().try_for_each(|node| node.start())?;
    for [verb, pair] in [["promote", "p2"], ["drain", "main"], ["promote", "main"]] {
        cluster.run(&["cluster", verb, pair])?;
    }
    let forget = ["cluster", "forget", "main"];
    expect(run_as(&cluster, "admin", &forget)?, true, "abandons up to 3 samples of 3 days");
    Ok(())
}

#[test]
fn the_agents_check_fails_where_its_start_would() -> Result<()> {
    let cluster = Cluster::single()?;
    let check =
        |address| said(&mut cluster.command("twinmon-agent", &["--statsd", address, "--check"])?);
    expect(check("27126")?, false, "write HOST:PORT");
    expect(check("127.0.0.1:27126")?, true, "StatsD at 127.0.0.1:27126");
    Ok(())
}
