//! The agent beside a real Prometheus, with one configuration for both.

use serde_json::Value;
use twinmon_bench::harness::agent::exporter;

use super::*;

const PAGE: &str = r#"go_threads{a="1"} 9
cpu_seconds{mode="User",a="1",b="2",zone="own"} 1
cpu_seconds{mode="Idle",a="1",job="own",instance="own"} 2
cpu_seconds{mode="Nice",a="3",b="3"} 3
"#;

/// Every series that `base` has at `time`, without what cannot be the same in both.
fn series(base: &str, time: Timestamp, address: &str) -> Result<Vec<String>> {
    let query = "%7B__name__=~%22.%2B%22,job!~%22node|twinmon-agent%22%7D";
    let reply: Value = get(&format!("{base}/api/v1/query?query={query}&time={time}"))?.parse()?;
    let mut lines = Vec::new();
    for series in reply["data"]["result"].as_array().context("no result")? {
        let mut labels = series["metric"].as_object().context("no labels")?.clone();
        // Prometheus leaves a target's own `exported_` label off `up` and its kin.
        let is_health =
            labels["__name__"].as_str().is_some_and(|n| n == "up" || n.contains("scrape"));
        labels.retain(|name, _| name != "dc" && !(is_health && name == "exported_zone"));
        lines.push(
            format!("{} {}", Value::from(labels), series["value"][1]).replace(address, "web"),
        );
    }
    let own = ["scrape_duration", "scrape_series_added", "scrape_samples_refused"];
    lines.retain(|line| !own.iter().any(|name| line.contains(name)));
    lines.sort();
    Ok(lines)
}

#[test]
fn targets_credentials_and_relabelling_give_the_series_that_prometheus_gives() -> Result<()> {
    let (cluster, times, web) = (Cluster::single()?, recent_times(3), free_address()?);
    let address = exporter(|request| {
        let mut headers = request.iter().filter_map(|line| line.split_once(": "));
        let credential = headers.find(|(name, _)| name.eq_ignore_ascii_case("authorization"));
        let credential = credential.unwrap_or_default().1;
        format!("{PAGE}asked{{path={:?},a={credential:?}}} 1\n", request[0])
    })?;
    let (address, directory) = (address.to_string(), cluster.directory());
    let path = directory.join("prometheus.yml").display().to_string();
    fs::write(&path, include_str!("scrape.yml").replace("ADDRESS", &format!("'{address}'")))?;
    fs::write(directory.join("secret"), "open sesame\n")?;
    let groups = r#"[{"targets": ["db:5432"], "labels": {"__meta_role": "primary"}},
        {"targets": ["old:1"], "labels": {"__meta_role": "spare"}}]"#;
    fs::write(directory.join("targets-1.json"), groups)?;

    let mut command = Command::new("prometheus");
    command.args(["--config.file", &path, "--web.listen-address", &web.to_string()]);
    command.arg("--storage.tsdb.path").arg(directory.join("tsdb"));
    let mut prometheus = Process::spawn(command, directory.join("prometheus.log"))?;
    let mut agent = Agent::start(&cluster, &cluster.access("collector"), &["--prometheus", &path])?;
    agent.report(&times[..1])?;
    wait_for_empty_spool(&cluster);
    let ours = series(&cluster.nodes[0].url(""), times[0], &address)?;
    assert!(ours.len() == 30, "{ours:#?}");
    prometheus.wait_for("the same series", || {
        let theirs = series(&format!("http://{web}"), SystemClock.now(), &address)?;
        let odd = |one: &[String], other: &[String]| -> Vec<String> {
            one.iter().filter(|line| !other.contains(line)).cloned().collect()
        };
        ensure!(ours == theirs, "{:#?}, not {:#?}", odd(&ours, &theirs), odd(&theirs, &ours));
        Ok(())
    })?;

    fs::remove_file(directory.join("targets-1.json"))?;
    agent.report(&times[1..2])?;
    wait_for_empty_spool(&cluster);
    let (probed, rest): (Vec<_>, Vec<_>) =
        ours.into_iter().partition(|line| line.contains("probe"));
    assert!(probed.iter().any(|line| line.contains("moved")));
    assert_eq!(series(&cluster.nodes[0].url(""), times[2], &address)?, rest);
    Ok(())
}

#[test]
fn tls_is_verified_both_ways_against_a_real_exporter() -> Result<()> {
    let (cluster, times, address) = (Cluster::single()?, recent_times(1), free_address()?);
    let directory = cluster.directory();
    for name in ["server", "client"] {
        let words = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} \
             -addext subjectAltName=DNS:{name}.test -keyout {name}.key -out {name}.pem"
        );
        output(Command::new("openssl").args(words.split(' ')).current_dir(directory))?;
    }
    let web = "tls_server_config: {cert_file: server.pem, key_file: server.key, \
        client_ca_file: client.pem, client_auth_type: RequireAndVerifyClientCert}";
    fs::write(directory.join("web.yml"), web)?;
    let mut command = Command::new("prometheus-node-exporter");
    command.args(["--web.config.file=web.yml", "--collector.disable-defaults"]);
    command.arg(format!("--web.listen-address={address}")).current_dir(directory);
    let mut exporter = Process::spawn(command, directory.join("exporter.log"))?;
    exporter.wait_for("node_exporter", || Ok(std::net::TcpStream::connect(address)?))?;

    let (trust, name) = ("ca_file: server.pem", "server_name: server.test");
    let identity = "cert_file: client.pem, key_file: client.key";
    let jobs = [
        ("a_right", format!("{trust}, {name}, {identity}")),
        ("no_identity", format!("{trust}, {name}")),
        ("other_name", format!("{trust}, {identity}")),
        ("other_authority", format!("ca_file: client.pem, {name}, {identity}")),
        ("missing_file", format!("ca_file: none.pem, {name}, {identity}")),
        ("unverified", format!("insecure_skip_verify: true, {identity}")),
    ];
    let target = format!("scheme: https, static_configs: [targets: ['{address}']]");
    let jobs =
        jobs.map(|(job, tls)| format!("- {{job_name: {job}, {target}, tls_config: {{{tls}}}}}"));
    let path = directory.join("prometheus.yml").display().to_string();
    fs::write(&path, format!("scrape_configs:\n{}", jobs.join("\n")))?;
    let mut agent = Agent::start(&cluster, &cluster.access("collector"), &["--prometheus", &path])?;
    agent.report(&times)?;
    wait_for_empty_spool(&cluster);
    let up = stored(&cluster, r#"__name__="up",job!="node""#)?;
    let up: Vec<_> = up.values().map(|samples| &samples[0].1).collect();
    assert_eq!(
        up,
        ["1", "0", "0", "0", "0", "0"],
        "{}",
        fs::read_to_string(directory.join("log"))?
    );
    Ok(())
}
