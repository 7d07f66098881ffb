//! Real senders of each protocol, and moving in and out.

use std::{
    fs,
    io::{Read, Write},
    net::{SocketAddr, TcpStream, UdpSocket},
    path::Path,
    process::Command,
};

use anyhow::{Result, ensure};
use twinmon_bench::{
    feed::remote_series,
    harness::{
        Cluster, Process, free_address, http, metric, output, post, program, python, send, wait_for,
    },
    systems::{Prometheus, System, read},
};
use twinmon_client::Access;
use twinmon_model::{
    Attribute, Clock, Matcher, Sample, Selection, Selector, Series, SeriesKey, Server, SystemClock,
    TimeRange, Timestamp,
};

/// Waits until the export of everything as Prometheus text holds each of `lines`.
fn expect(cluster: &Cluster, lines: &[&str]) -> Result<String> {
    wait_for("the samples", || {
        let text = cluster.run(&["export", "{__name__=~\".+\"}", "--format", "prometheus"])?;
        let absent = lines.iter().find(|line| !text.contains(*line));
        ensure!(absent.is_none(), "no {absent:?} in {text}");
        Ok(text)
    })
}

fn with_graphite() -> Result<(Cluster, SocketAddr)> {
    let (mut cluster, address) = (Cluster::single()?, free_address()?);
    let node = &mut cluster.nodes[0];
    node.process.stop()?;
    node.process.command().arg(format!("--graphite={address}")).arg("--graphite-server-part=1");
    node.start()?;
    Ok((cluster, address))
}

#[test]
fn the_official_python_clients() -> Result<()> {
    let cluster = Cluster::single()?;
    let token = Access::load(cluster.access("collector"))?.token;
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/python/senders.py");
    output(python().args([script, &cluster.nodes[0].http.port().to_string(), &token]))?;
    let lines = [
        r#"v1_free{instance="py"} 5 "#,
        r#"v2_up{path="a b,c",instance="py"} 1 "#,
        r#"http_sent_bytes_total{http_method="GET",job="shop",instance="py"} 7 "#,
        r#"wait_seconds_bucket{job="shop",le="10",instance="py"} 2 "#,
        r#"wait_seconds_sum{job="shop",instance="py"} 28 "#,
        r#"target_info{job="shop",telemetry_sdk_language="python""#,
    ];
    expect(&cluster, &lines)?;
    let refused = metric(&cluster.nodes[0].url("/metrics"), "twinmon_http_samples_refused_total")?;
    assert_eq!(refused, 1.0, "the string field");
    Ok(())
}

#[test]
fn collectd_writes_graphite() -> Result<()> {
    let (cluster, address) = with_graphite()?;
    let (folder, port) = (cluster.directory(), address.port());
    let configuration = format!(
        "Hostname \"web-1\"\nFQDNLookup false\nInterval 0.2\nBaseDir {folder:?}\nLoadPlugin memory\n\
         LoadPlugin write_graphite\n<Plugin write_graphite>\n<Node \"n\">\nHost \"127.0.0.1\"\n\
         Port \"{port}\"\n</Node>\n</Plugin>\n"
    );
    fs::write(folder.join("collectd.conf"), configuration)?;
    let mut command = Command::new("/usr/sbin/collectd");
    command.args(["-f", "-C"]).arg(folder.join("collectd.conf"));
    let _collectd = Process::spawn(command, folder.join("collectd.log"))?;
    expect(&cluster, &[r#"{"memory.memory-used",instance="web-1"} "#]).map(drop)
}

#[test]
fn graphite_takes_whole_lines_from_local_programs_only() -> Result<()> {
    let (cluster, address) = with_graphite()?;
    for text in ["POST / HTTP/1.1\r\n\r\ns.page 1\n", "s.whole 1\ns.cut 12"] {
        let mut stream = TcpStream::connect(address)?;
        stream.write_all(text.as_bytes())?;
        stream.shutdown(std::net::Shutdown::Write)?;
        stream.read_to_end(&mut Vec::new())?;
    }
    UdpSocket::bind("127.0.0.1:0")?.send_to(b"s.datagram 3", address)?;
    let text = expect(&cluster, &["whole{instance=\"s\"} 1 ", "datagram{instance=\"s\"} 3 "])?;
    assert!(
        !text.contains("page{instance=\"s\"") && !text.contains("cut{instance=\"s\""),
        "{text}"
    );
    let mut open = Command::new(program("twinmon")?);
    open.args(["serve", "--graphite", "0.0.0.0:0", "--data"]).arg(&cluster.nodes[0].data);
    assert!(output(&mut open).is_err_and(|error| error.to_string().contains("loopback only")));
    Ok(())
}

#[test]
fn vmagent_writes_what_it_scrapes() -> Result<()> {
    let cluster = Cluster::single()?;
    let (node, file) = (&cluster.nodes[0], cluster.directory().join("scrape.yml"));
    let job = format!(
        "job_name: j, scrape_interval: 1s, static_configs: [{{targets: ['{}']}}]",
        node.http
    );
    fs::write(&file, format!("scrape_configs: [{{{job}}}]"))?;
    let mut command = Command::new("vmagent");
    command.arg("-promscrape.config").arg(file).arg(format!("-httpListenAddr={}", free_address()?));
    command.arg("-remoteWrite.url").arg(node.url("/api/v1/write"));
    command.arg("-remoteWrite.tmpDataPath").arg(cluster.directory().join("queue"));
    let _vmagent = Process::spawn(command, cluster.directory().join("vmagent.log"))?;
    expect(&cluster, &[&format!("up{{job=\"j\",instance=\"{}\"}} 1 ", node.http)]).map(drop)
}

#[test]
fn the_past_of_a_prometheus_moves_in_and_resumes() -> Result<()> {
    let (mut cluster, prometheus) =
        (Cluster::single()?, Prometheus::new(Path::new("prometheus"), "")?);
    let start = SystemClock.now().minute().start().0 - 50 * 60_000;
    let sample = |n: i64| {
        let value = [1.0, 1.0, n as f64, 0.1 * n as f64, -1e300][n as usize % 5];
        Sample { time: Timestamp(start + n * 60_000 + n * n * n * 7919 % 59_000), value }
    };
    let key =
        SeriesKey { attribute: Attribute::new("m", [("a", "b")])?, server: Server::new("s")? };
    let sent = Series { key, column: (0..45).map(sample).collect() };
    remote_series(&prometheus.write_url(), [sent.clone()])?;
    let (url, from) = (prometheus.url("/api/v1/read"), Timestamp(start).to_string());
    let to = Timestamp(start + 20_000 * 60_000).to_string();
    let arguments = ["import", "--remote-read", &url, "--match", "m", "--from", &from, "--to", &to];
    let state = cluster.directory().join("state");
    let import = |cluster: &Cluster| {
        let mut command = cluster.command("twinmon", &arguments)?;
        command.args(["--step", "10m"]).env("XDG_STATE_HOME", &state);
        anyhow::Ok(command)
    };
    let mut first = Process::spawn(import(&cluster)?, cluster.directory().join("import.log"))?;
    wait_for("some progress", || {
        ensure!(first.log().contains("samples up to"), "{}", first.log());
        Ok(())
    })?;
    first.kill()?;
    let second = import(&cluster)?.output()?;
    assert!(String::from_utf8(second.stderr)?.contains("resuming from"));
    assert!(String::from_utf8(second.stdout)?.starts_with("45 samples kept, 0 refused"));
    let all = Selection::new(Selector(vec![Matcher::equal("__name__", "m")]), TimeRange::ALL);
    assert_eq!(read(&cluster.client()?, &all)?, [sent]);
    assert_eq!(fs::read_dir(state.join("twinmon/imports"))?.count(), 0);
    cluster.nodes[0].process.stop()
}

#[test]
fn two_values_for_one_instant_are_reported() -> Result<()> {
    let (cluster, now) = (Cluster::single()?, SystemClock.now().0);
    let import = |name: &str, hours: i64, values: [i32; 2]| {
        let line =
            |hour: i64, value| format!("m,host=s {name}={value} {}\n", now - hour * 3_600_000);
        let text: String =
            (0..hours).flat_map(|hour| values.map(|value| line(hour, value))).collect();
        let path = cluster.directory().join("file.lp");
        fs::write(&path, text)?;
        cluster.run(&["import", "--precision", "ms", &path.to_string_lossy()])
    };
    assert!(!import("live", 1, [1, 1])?.contains("conflict"));
    let said = import("live", 1, [2, 2])?;
    assert!(said.contains("1 samples conflict") && said.contains("is 1 and 2"), "{said}");
    assert!(import("deep", 30, [1, 2])?.contains("30 samples conflict"));
    let page = cluster.nodes[0].url("/metrics");
    assert_eq!(metric(&page, "twinmon_samples_conflicting_total")?, 31.0);
    Ok(())
}

#[test]
fn each_sender_is_answered_in_its_own_terms() -> Result<()> {
    let cluster = Cluster::single()?;
    let node = &cluster.nodes[0];
    let reply = post(&node.url("/write?db=x"), "m good=1\nm bad")?;
    assert!(reply.status == 400 && reply.body.contains(r#""error":"partial write: 1 refused"#));
    assert_eq!(post(&node.url("/api/v2/write?precision=days"), "m x=1")?.status, 400);
    assert_eq!(post(&node.url("/query"), "q=SELECT+1")?.status, 400);
    assert_eq!(post(&node.url("/api/v1/write?get_vm_proto_version=1"), "")?.body, "1");
    let otlp = |body: &'static str| {
        send(
            http()
                .post(node.url("/v1/metrics"))
                .header("content-type", "application/json")
                .body(body),
        )
    };
    let delta = otlp(
        r#"{"resourceMetrics":[{"scopeMetrics":[{"metrics":[
            {"name":"d","sum":{"aggregationTemporality":1,"dataPoints":[{}]}}]}]}]}"#,
    )?;
    assert!(delta.status == 200 && delta.body.contains(r#""rejectedDataPoints":"1""#), "{delta:?}");
    assert_eq!((otlp("{}")?.body, otlp("{")?.status), ("{}".to_owned(), 400));
    let lines = cluster.run(&["export", "m_good", "--format", "influx"])?;
    assert!(lines.starts_with("m good=1 ") && lines.ends_with("000000\n"), "{lines}");
    Ok(())
}
