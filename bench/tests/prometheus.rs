//! A real Prometheus scrapes a real node_exporter and writes to a twin.

use std::{collections::BTreeMap, path::Path, process::Command, time::Duration};

use anyhow::{Context, Result, ensure};
use twinmon_bench::{
    harness::{Cluster, Process, free_address, get, metric, wait_for},
    systems::{Prometheus, System, read},
};
use twinmon_model::{Clock, Matcher, Selection, Selector, SystemClock, TimeRange, is_stale};

/// Those that only read the kernel's files.
const COLLECTORS: &str = "cpu diskstats filesystem loadavg meminfo netstat stat time uname vmstat";

#[test]
fn prometheus_writes_without_an_error_and_the_samples_read_back() -> Result<()> {
    let cluster = Cluster::pairs(1)?;
    let address = free_address()?;
    let mut command = Command::new("prometheus-node-exporter");
    command.arg(format!("--web.listen-address={address}")).arg("--collector.disable-defaults");
    command.args(COLLECTORS.split(' ').map(|name| format!("--collector.{name}")));
    let mut exporter = Process::spawn(command, cluster.directory().join("exporter.log"))?;
    exporter.wait_for("node_exporter", || get(&format!("http://{address}/metrics")))?;

    let start = SystemClock.now();
    let configuration = format!(
        "scrape_configs:
  - {{ job_name: node, scrape_interval: 1s, static_configs: [{{ targets: ['{address}'] }}] }}
remote_write:
  - url: {}
    queue_config: {{ batch_send_deadline: 100ms }}
    metadata_config: {{ send_interval: 1s }}
",
        cluster.nodes[0].url("/api/v1/write")
    );
    let prometheus = Prometheus::new(Path::new("prometheus"), &configuration)?;
    let sent = |what: &str| {
        metric(&prometheus.url("/metrics"), &format!("prometheus_remote_storage_{what}"))
    };
    let selector = Selector(vec![Matcher::equal("instance", &address.to_string())]);
    let hour = TimeRange::new(start, start.plus(Duration::from_secs(3600)));
    let (selection, client) = (Selection::new(selector, hour), cluster.client()?);

    let stored = wait_for("every scraped series to arrive", || {
        ensure!(sent("metadata_total")? > 0.0, "no metadata has been sent");
        let (scraped, stored) = (prometheus.read(&selection)?, read(&client, &selection)?);
        ensure!(scraped.len() > 100, "Prometheus has {} series", scraped.len());
        let absent = scraped.iter().find(|one| stored.iter().all(|other| other.key != one.key));
        ensure!(absent.is_none(), "{absent:?} has not arrived");
        Ok(stored)
    })?;

    // twinmon keeps the last sample of each minute, so Prometheus holds more.
    let scraped = prometheus.read(&selection)?;
    let scraped: BTreeMap<_, _> = scraped.into_iter().map(|one| (one.key, one.column)).collect();
    for series in &stored {
        let theirs = scraped.get(&series.key).with_context(|| format!("{series:?} is new"))?;
        for ours in series.column.iter().filter(|sample| !is_stale(sample.value)) {
            let same = theirs.iter().find(|sample| sample.time == ours.time);
            let both_nan = ours.value.is_nan() && same.is_some_and(|same| same.value.is_nan());
            assert!(both_nan || same == Some(ours), "{:?}: {ours:?} for {same:?}", series.key);
        }
    }
    for trouble in ["samples_failed", "samples_retried", "metadata_failed", "metadata_retried"] {
        assert_eq!(sent(&format!("{trouble}_total"))?, 0.0, "{trouble}");
    }
    Ok(())
}
