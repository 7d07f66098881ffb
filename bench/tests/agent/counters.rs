//! Counters from the shell, the library and StatsD's clients.

use std::{net::UdpSocket, thread};

use twinmon_counters::{Counters, SOCKET_VARIABLE};

use super::*;

fn shell(cluster: &Cluster, words: [&str; 3]) -> Result<String> {
    let mut command = Command::new(program("twinmon-agent")?);
    output(command.args(words).env(SOCKET_VARIABLE, Agent::socket(cluster)))
}

/// The values of each counter, by its name without the labels that all have.
fn counted(cluster: &Cluster) -> Result<BTreeMap<String, Vec<String>>> {
    wait_for_empty_spool(cluster);
    let plain = |name: String| name.replace("dc=fra,", "").replace("job=counters", "");
    let series = stored(cluster, r#"job="counters""#)?.into_iter();
    Ok(series.map(|(name, all)| (plain(name), all.into_iter().map(|(_, v)| v).collect())).collect())
}

#[test]
fn restarts_within_a_minute_neither_lose_nor_double() -> Result<()> {
    let (cluster, times, address) = (Cluster::single()?, recent_times(4), free_address()?);
    let start = |second: i64| -> Result<Agent> {
        let arguments = ["--statsd", &address.to_string()];
        let mut agent = Agent::start(&cluster, &cluster.access("collector"), &arguments)?;
        agent.report(&[Timestamp(times[0].0 + second * 1000)])?;
        Ok(agent)
    };
    let error = shell(&cluster, ["add", "lost", "1"]).unwrap_err().to_string();
    assert!(error.contains("no twinmon-agent listens"), "{error}");

    let library = Counters::start_at(Agent::socket(&cluster).display().to_string().into())?;
    let (calls, wait) = (library.counter("calls", &[])?, library.timer("wait", &[])?);
    library.gauge("depth", &[])?.set(2.5);
    for second in 0..4 {
        let mut agent = start(second * 2)?;
        shell(&cluster, ["add", r#"jobs{kind="a b"}"#, "2.5"])?;
        shell(&cluster, ["set", "level", &format!("-{second}")])?;
        UdpSocket::bind("127.0.0.1:0")?.send_to(b"packets:1|c|@0.1", address)?;
        thread::scope(|scope| {
            (0..8).for_each(|_| _ = scope.spawn(|| (0..10_000).for_each(|_| calls.add(1))));
        });
        library.flush()?;
        if second % 2 == 0 {
            agent.stop()?;
        } else {
            // A datagram is counted once it has been read.
            agent.report(&[Timestamp(times[0].0 + second * 2000 + 1)])?;
            drop(agent);
        }
        calls.add(1);
        wait.observe(second as f64);
        assert!(library.flush().is_err());
    }
    let mut agent = start(20)?;
    library.flush()?;
    let error = shell(&cluster, ["add", "level", "1"]).unwrap_err().to_string();
    assert!(error.contains("level: it is a gauge already"), "{error}");
    agent.report(&times[1..3])?;
    calls.add(7);
    drop(library);
    agent.report(&times[3..])?;

    let counted = counted(&cluster)?;
    assert_eq!(counted["calls{}"], ["320004", "0", "7"]);
    assert_eq!(counted["jobs{,kind=a b}"], ["10", "0", "0"]);
    assert_eq!(counted["packets{}"], ["40", "0", "0"]);
    assert_eq!(counted["level{}"], ["-3"; 3]);
    assert_eq!(counted["depth{}"], ["2.5"; 3]);
    assert_eq!(counted["wait_sum{}"], ["6", "0", "0"]);
    assert_eq!(counted["wait_max{}"], ["3", "stale"]);
    Ok(())
}

#[test]
fn the_python_clients_are_understood() -> Result<()> {
    let (cluster, times, address) = (Cluster::single()?, recent_times(2), free_address()?);
    let arguments = ["--statsd", &address.to_string()];
    let mut agent = Agent::start(&cluster, &cluster.access("collector"), &arguments)?;
    agent.report(&times[..1])?;
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/python/send_statsd.py");
    output(twinmon_bench::harness::python().arg(script).arg(address.port().to_string()))?;
    agent.report(&times[1..])?;

    let counted = counted(&cluster)?;
    for (name, expected, error) in [
        ("{app.hits,}", 5.0, 0.0),
        ("{app.level,}", 37.0, 0.0),
        ("{app.cold,}", -8.0, 0.0),
        ("{app.users,}", 9.0, 0.0),
        ("{app.wait_count,}", 100.0, 0.0),
        ("{app.wait_sum,}", 5050.0, 0.0),
        ("{app.wait_min,}", 1.0, 0.0),
        ("{app.wait_max,}", 100.0, 0.0),
        ("{app.wait,,quantile=0.9}", 90.0, 0.9),
        ("dog_hits{canary=true,env=test,,url=http://a/b}", 1000.0, 0.0),
        ("dog_cold{env=test,}", -8.0, 0.0),
        ("dog_size_sum{env=test,}", 6.5, 0.0),
    ] {
        let values = counted.get(name).with_context(|| format!("no {name} in {counted:?}"))?;
        assert!((values[0].parse::<f64>()? - expected).abs() <= error, "{name}: {values:?}");
    }
    let refused = stored(&cluster, r#"reason="malformed""#)?.pop_first().unwrap().1;
    assert_eq!(refused[1].1, "2", "the event and the service check");
    Ok(())
}
