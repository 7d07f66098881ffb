//! Views, on real processes.

use std::{collections::BTreeMap, fs, ops::Range, process::Command};

use anyhow::{Context, Result, ensure};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};
use twinmon_bench::harness::{
    Cluster, Node, block_on, http, output, post, program, send, wait_for,
};
use twinmon_client::{Access, call};
use twinmon_model::{Clock, Minute, SystemClock};

const WEB: &str = "[[view]]\nname = 'web'\nservers = ['web-*', 'edge-7:9100']\n\
                   attributes = ['requests_total', 'load{cpu=\"all\"}']\n";

const NOTHING: [f64; 0] = [];

/// The start of the present minute, in Unix seconds.
fn this_minute() -> i64 {
    SystemClock.now().minute().start().0 / 1000
}

/// A line of Prometheus text.
fn line(attribute: &str, server: &str, second: i64, value: impl std::fmt::Display) -> String {
    let (name, labels) = attribute.split_once('{').unwrap_or((attribute, "}"));
    format!("{name}{{instance=\"{server}\",{labels} {value} {}\n", second * 1000)
}

fn write(node: &Node, lines: impl IntoIterator<Item = String>) -> Result<()> {
    post(&node.url("/api/v1/import/prometheus"), String::from_iter(lines))?.success().map(drop)
}

fn apply(cluster: &Cluster, text: &str, words: &[&str]) -> Result<String> {
    let file = cluster.directory().join("views.toml");
    fs::write(&file, text)?;
    let output = cluster.command("twinmon", &["view", "apply"])?.arg(file).args(words).output()?;
    let said = String::from_utf8([output.stderr, output.stdout].concat())?;
    ensure!(output.status.success(), said);
    Ok(said)
}

fn ask(node: &Node, path: &str, parameters: &[(&str, &str)]) -> Result<Value> {
    let body =
        send(http().get(node.url(&format!("/api/v1/{path}"))).query(parameters))?.success()?;
    Ok(serde_json::from_str::<Value>(&body)?["data"].take())
}

fn instant(node: &Node, query: &str, second: i64) -> Result<Vec<f64>> {
    let data = ask(node, "query", &[("query", query), ("time", &second.to_string())])?;
    let value = |series: &Value| Ok(series["value"][1].as_str().context("no value")?.parse()?);
    data["result"].as_array().context("no result")?.iter().map(value).collect()
}

/// The only series of `query`, at each minute of `seconds`.
fn graph(node: &Node, query: &str, seconds: Range<i64>) -> Result<BTreeMap<i64, f64>> {
    let (start, end) = (seconds.start.to_string(), (seconds.end - 1).to_string());
    let parameters = [("query", query), ("start", &start), ("end", &end), ("step", "60")];
    let data = ask(node, "query_range", &parameters)?;
    ensure!(data["result"][1].is_null(), "several series: {data}");
    let points: Vec<(f64, String)> = serde_json::from_value(data["result"][0]["values"].clone())?;
    points.into_iter().map(|(time, value)| Ok((time as i64, value.parse()?))).collect()
}

fn level(seconds: Range<i64>, value: f64) -> BTreeMap<i64, f64> {
    seconds.step_by(60).map(|second| (second, value)).collect()
}

fn settle(cluster: &Cluster) -> Result<()> {
    let client = cluster.client()?;
    block_on(async move {
        let topology = client.topology().await?;
        for member in topology.members() {
            client.ask(&member.name, call::Settle).await?;
        }
        Ok(())
    })
}

#[test]
fn the_six_series_have_the_right_values_everywhere() -> Result<()> {
    let (cluster, t) = (Cluster::pairs(2)?, this_minute() - 600);
    let (node, load) = (&cluster.nodes[3], "load{cpu=\"all\"}");
    let gauges = [("web-1", t - 20, 12), ("edge-7:9100", t, 0), ("web-3", t - 90, 5), ("db", t, 7)];
    write(node, gauges.map(|(server, second, value)| line(load, server, second, value)))?;
    write(node, [line("load{cpu=\"0\"}", "web-1", t, 99)])?;
    for (server, values) in [("web-1", [500, 520, 6]), ("web-2", [80, 90, 100])] {
        let counts = || {
            (0..3).map(|at| line("requests_total", server, t - 130 + 60 * at, values[at as usize]))
        };
        write(node, counts().chain(counts()))?;
        write(node, counts())?;
    }
    write(node, [line("requests_total", "web-3", t - 5, 9_000_000)])?;
    assert_eq!(
        apply(&cluster, WEB, &[])?,
        "created web\n1 created, 0 changed, 0 deleted, 0 unchanged\n"
    );

    for node in &cluster.nodes {
        for (statistic, value) in [("sum", 12), ("avg", 6), ("min", 0), ("max", 12), ("count", 2)] {
            let query = format!("view:load:{statistic}{{view='web',cpu='all'}}");
            assert_eq!(instant(node, &query, t + 59)?, [f64::from(value)], "{query}");
        }
    }
    let rates = graph(node, "view:requests_total:rate * 60", t - 120..t + 300)?;
    assert_eq!(
        Vec::from_iter(rates.iter().map(|(at, v)| (at - t, (v * 1e9).round() / 1e9))),
        [(-60, 30.0), (0, 16.0), (60, 16.0)]
    );
    assert_eq!(instant(node, "view:requests_total:sum", t)?, [9_000_106.0]);
    assert_eq!(instant(node, "max_over_time(view:requests_total:count[1h])", t)?, [3.0]);
    assert_eq!(instant(node, "view:load:sum / view:load:count", t + 600)?, NOTHING);
    assert_eq!(instant(node, "count({__name__=~'view:.+'})", t)?, [11.0]);
    assert_eq!(instant(node, "count({__name__=~'view:load:sum|load'})", t)?, [6.0]);
    assert_eq!(instant(node, "{__name__=~'.+',view='web'}", t)?, NOTHING);

    let named = [("match[]", "view:load:sum"), ("match[]", "{__name__=~'view:load:s.*'}")];
    let labels = json!([{ "__name__": "view:load:sum", "cpu": "all", "view": "web" }]);
    assert_eq!(ask(node, "series", &named)?, labels);
    assert_eq!(ask(node, "labels", &named)?, json!(["__name__", "cpu", "view"]));
    assert_eq!(ask(node, "label/cpu/values", &named)?, json!(["all"]));
    assert_eq!(ask(node, "label/view/values", &[])?, json!(["web"]));
    assert_eq!(ask(node, "label/__name__/values", &[])?.as_array().map(Vec::len), Some(14));
    assert_eq!(cluster.run(&["list", "values", "view", "view:load:max"])?, "web\n");

    let export = cluster.run(&["export", "view:load:sum"])?;
    let values: Vec<_> = export.lines().skip(1).filter_map(|row| row.rsplit(',').next()).collect();
    assert_eq!(values, ["5", "12", "12"], "{export}");
    // An export that comes back does not count beside the view, and is there once the view goes.
    let file = cluster.directory().join("export.csv");
    fs::write(&file, &export)?;
    cluster.run(&["import", &file.to_string_lossy()])?;
    assert_eq!(instant(node, "sum(view:load:sum)", t)?, [12.0]);
    assert_eq!(cluster.run(&["export", "view:load:sum"])?, export);

    let found = ask(node, "views/web/members", &[("time", &t.to_string()), ("attribute", "load")])?;
    assert_eq!(found["reporting"], json!(["edge-7:9100", "web-1"]));
    assert_eq!(found["silent"][0]["server"], "web-3");
    assert_eq!(
        found["attributes"][0]["top"][0],
        json!({ "server": "web-1", "value": "12", "share": 1.0 })
    );
    let said =
        cluster.run(&["view", "members", "web", "--rate", "--top", "1", "--at", &t.to_string()])?;
    assert!(said.contains("requests_total: 2 contributing\n   62.5%  web-2"), "{said}");

    cluster.run(&["view", "delete", "web"])?;
    assert_eq!(cluster.run(&["export", "view:load:sum"])?, export);
    assert_eq!(instant(node, "view:load:max", t)?, NOTHING);
    Ok(())
}

#[test]
fn a_backlog_corrects_every_minute_whatever_was_remembered() -> Result<()> {
    let (cluster, now) = (Cluster::pairs(1)?, this_minute());
    let (node, all) = (&cluster.nodes[0], now - 4 * 86_400..now + 1);
    apply(&cluster, WEB, &[])?;
    let report = |server, minute: i64, value| line("requests_total", server, minute - 40, value);
    write(node, all.clone().step_by(60).map(|minute| report("web-1", minute, 1)))?;
    settle(&cluster)?;
    let mut expected = level(all.clone(), 1.0);
    let check = |expected: &BTreeMap<i64, f64>| {
        for _ in 0..2 {
            let found = graph(node, "view:requests_total:sum", all.clone())?;
            let wrong = expected.iter().find(|(at, value)| found.get(at) != Some(value));
            ensure!(wrong.is_none(), "{wrong:?} is not in the graph");
        }
        anyhow::Ok(())
    };
    check(&expected)?;
    // In history, across a midnight, and up to the present.
    for end in [now - 3 * 86_400, now / 86_400 * 86_400 - 86_400 + 3600, now] {
        let minutes: Vec<_> = (0..180).map(|back| end - 60 * back).collect();
        for hour in minutes.chunks(60) {
            write(node, hour.iter().map(|&minute| report("web-2", minute, 10)))?;
            expected.extend(hour.iter().map(|&minute| (minute, 11.0)));
            check(&expected)?;
        }
        settle(&cluster)?;
        check(&expected)?;
    }
    Ok(())
}

#[test]
fn scattered_reports_match_a_plain_model_and_never_dip() -> Result<()> {
    let (cluster, now, mut random) = (Cluster::single()?, this_minute(), StdRng::seed_from_u64(1));
    let (node, start) = (&cluster.nodes[0], now - 1200);
    apply(&cluster, WEB, &[])?;
    let mut reports = Vec::new();
    for server in 0..30 {
        let offset = random.random_range(0..60);
        for minute in (start - 120..now).step_by(60) {
            reports.push((
                minute + offset + random.random_range(0..5),
                server,
                random.random_range(0..99),
            ));
        }
    }
    reports.retain(|report| report.0 <= now);
    reports.sort_unstable();
    let mut sent = 0;
    for second in (start..now).step_by(23) {
        // Each report takes ten seconds to arrive.
        let arrived = reports.partition_point(|report| report.0 <= second - 10);
        let spell = |&(at, server, value): &(i64, i32, i32)| {
            line("requests_total", &format!("web-{server}"), at, value)
        };
        write(node, reports[sent..arrived].iter().map(spell))?;
        sent = arrived;
        let kept: BTreeMap<_, _> = reports[..sent].iter().map(|r| ((r.1, r.0 / 60), r)).collect();
        let minute = second / 60 * 60;
        let fresh = kept.values().filter(|report| (minute - 89..=minute).contains(&report.0));
        let latest: BTreeMap<_, _> = fresh.map(|report| (report.1, f64::from(report.2))).collect();
        assert_eq!(
            instant(node, "view:requests_total:sum", second)?,
            [latest.values().sum::<f64>()]
        );
    }
    let steady = (0..30).flat_map(|server| {
        let seconds = (start - 120 + 2 * server..SystemClock.now().0 / 1000 - 5).step_by(60);
        seconds.map(move |at| line("load{cpu=\"all\"}", &format!("web-{server}"), at, 1))
    });
    write(node, steady)?;
    // A graph that reaches into the future ends on the newest whole minute's value too.
    assert_eq!(graph(node, "view:load:count", start..now + 180)?, level(start..now + 180, 30.0));
    Ok(())
}

#[test]
fn the_count_is_constant_through_an_expansion_and_a_restart() -> Result<()> {
    let (mut cluster, now) = (Cluster::pairs(1)?, this_minute());
    let all = now - 4 * 3600..now + 1;
    let reports = |node: &Node, minutes: Range<i64>| {
        let report = |at: i64, server: i64| {
            line("requests_total", &format!("web-{server}"), at - 31 - server % 25, at)
        };
        write(
            node,
            minutes.step_by(60).flat_map(|at| (0..40).map(move |server| report(at, server))),
        )
    };
    let check = |node: &Node, end| {
        assert_eq!(
            graph(node, "view:requests_total:count", all.start..end)?,
            level(all.start..end, 40.0)
        );
        assert_eq!(
            graph(node, "view:requests_total:rate", all.start..end)?,
            level(all.start..end, 40.0)
        );
        anyhow::Ok(())
    };
    reports(&cluster.nodes[0], all.start - 60..now - 1800)?;
    cluster.nodes[1].process.kill()?;
    apply(&cluster, WEB, &[])?;
    reports(&cluster.nodes[0], now - 1800..now - 1200)?;
    check(&cluster.nodes[0], now - 1200)?;
    cluster.nodes[1].start()?;
    check(&cluster.nodes[0], now - 1200)?;

    let added = cluster.add_pair("p2", &[])?;
    cluster.nodes[added].iter_mut().try_for_each(Node::start)?;
    // A ring starts minutes ahead, where views have no samples yet. This one is dated back.
    let client = cluster.client()?;
    block_on(async move {
        let (topology, records) = (client.topology().await?, client.records().await?);
        let mut layout = topology.layout().clone();
        layout.rings.last_mut().context("no ring")?.from = Minute((now / 60 - 18) as u32);
        for member in topology.members() {
            client.ask(&member.name, call::PutRecords(vec![layout.draft(&records)])).await?;
        }
        anyhow::Ok(())
    })?;
    reports(&cluster.nodes[0], now - 1200..now - 300)?;
    check(&cluster.nodes[2], now - 300)?;
    cluster.run(&["cluster", "promote", "p2"])?;
    reports(&cluster.nodes[3], now - 300..all.end)?;
    settle(&cluster)?;
    for twin in 0..4 {
        check(&cluster.nodes[twin], all.end)?;
    }
    // The twin that missed the file and ten minutes has both by now, or soon.
    cluster.run(&["cluster", "wait", "p1-b"])?;
    for twin in [0, 2] {
        cluster.nodes[twin].process.kill()?;
        check(&cluster.nodes[1], all.end)?;
    }
    cluster.nodes[3].process.kill()?;
    let error = instant(&cluster.nodes[1], "view:requests_total:count", now).unwrap_err();
    assert!(error.to_string().contains("pair p2"), "{error}");
    Ok(())
}

#[test]
fn an_edit_leaves_the_past_alone_and_look_ups_go_both_ways() -> Result<()> {
    let (cluster, now) = (Cluster::single()?, this_minute());
    let (node, past) = (&cluster.nodes[0], now - 600..now);
    for (server, module, value) in [("a", "web", 1), ("b", "web", 2), ("c", "db", 4)] {
        for name in ["up", "load"] {
            let attribute = format!("{name}{{module=\"{module}\",view=\"own\"}}");
            write(
                node,
                (now - 600..now + 600).step_by(60).map(|at| line(&attribute, server, at, value)),
            )?;
        }
    }
    let view = |name, servers, attributes| {
        format!("[[view]]\nname = '{name}'\nservers = [{servers}]\nattributes = [{attributes}]\n")
    };
    let (by_label, idle) =
        (view("web", "'{module=\"web\"}', 'a'", "'up'"), view("idle", "'z*'", "'up'"));
    let said = apply(&cluster, &(view("v", "'a'", "'up'") + &by_label + &idle), &[])?;
    assert!(said.matches("warning").count() == 1 && said.contains("\"idle\" matches no"), "{said}");
    assert_eq!(
        instant(node, "view:up:sum{view='web',module='web',exported_view='own'}", now)?,
        [3.0]
    );

    let edited = view("v", "'b', 'c', 'gone'", "'up', 'load'") + &by_label;
    let plan = "changed v\ndeleted idle\n0 created, 1 changed, 1 deleted, 1 unchanged";
    assert!(apply(&cluster, &edited, &["--prune", "--dry-run"])?.starts_with(plan));
    let error =
        apply(&cluster, &(edited.clone() + &view("x", "'a'", "'up{'")), &["--prune"]).unwrap_err();
    assert!(error.to_string().contains("views.toml: line 12: view \"x\": \"up{\""), "{error}");
    assert_eq!(cluster.run(&["view", "list"])?, "idle\nv\nweb\n");
    assert_eq!(cluster.run(&["view", "list", "--server", "z1"])?, "idle\n");
    assert_eq!(apply(&cluster, &edited, &["--prune"])?, format!("{plan}\n"));

    for name in ["up", "load"] {
        let query = format!("sum(view:{name}:sum{{view='v'}})");
        assert_eq!(graph(node, &query, past.clone())?, level(past.clone(), 1.0));
        assert_eq!(instant(node, &query, this_minute())?, [6.0]);
    }
    assert_eq!(cluster.run(&["view", "list", "--server", "b"])?, "v\nweb\n");
    assert_eq!(cluster.run(&["view", "list", "--server", "a"])?, "web\n");
    assert_eq!(cluster.run(&["view", "list", "--attribute", "load"])?, "v\n");
    let shown = ask(node, "views/v", &[])?;
    assert_eq!(shown["servers"], json!(["b", "c", "gone"]));
    assert_eq!(shown["attributes"].as_array().map(Vec::len), Some(4));
    assert_eq!(
        ask(node, "views/v/members", &[])?["silent"],
        json!([{ "server": "gone", "last_seen": null }])
    );
    assert!(apply(&cluster, &cluster.run(&["view", "show", "v"])?, &[])?.contains("1 unchanged"));
    Ok(())
}

#[test]
fn over_http_only_an_admin_changes_views() -> Result<()> {
    let mut cluster = Cluster::single()?;
    let (url, token) =
        (cluster.nodes[0].url("/api/v1/views"), |name| Access::load(cluster.access(name)));
    let (admin, reader) = (token("admin")?.token, token("reader")?.token);
    let put = |query: &str, text: &str| http().post(format!("{url}{query}")).body(text.to_owned());
    assert_eq!(send(put("", WEB))?.status, 401);
    assert_eq!(send(put("", WEB).bearer_auth(&reader))?.status, 403);
    assert_eq!(send(put("?dryrun=true", WEB).bearer_auth(&admin))?.status, 400);
    let refusal = send(put("", &WEB.replace("servers", "hosts")).bearer_auth(&admin))?;
    assert!(refusal.status == 400 && refusal.body.contains("line 3"), "{refusal:?}");
    send(put("?dry_run=true", WEB).bearer_auth(&admin))?.success()?;
    assert_eq!(ask(&cluster.nodes[0], "views", &[])?, json!([]));
    assert!(send(put("", WEB).bearer_auth(&admin))?.success()?.contains("matches no series"));

    cluster.nodes[0].process.kill()?;
    cluster.nodes[0].start()?;
    let listed = wait_for("the list", || ask(&cluster.nodes[0], "views", &[]))?;
    assert_eq!(listed, json!([{ "name": "web", "servers": 2, "attributes": 2, "versions": 1 }]));
    let delete =
        |token| send(http().delete(format!("{url}/web")).bearer_auth(token)).map(|r| r.status);
    assert_eq!([delete(&reader)?, delete(&admin)?, delete(&admin)?], [403, 200, 404]);
    Ok(())
}

#[test]
fn the_benchmark_gets_right_answers_at_a_small_size() -> Result<()> {
    let mut bench = Command::new(program("twinmon-bench")?);
    bench.args("views --views 20 --wide 300 --servers 3 --repeats 1".split(' '));
    assert!(output(&mut bench)?.contains("3 servers over 2 days"));
    Ok(())
}
