//! Queries against real nodes: the HTTP API, the command line, `promtool`, and clusters.

#![expect(clippy::unwrap_used, reason = "helpers of tests")]

use std::{io::Read, process::Command, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};
use twinmon_bench::harness::{Cluster, Node, block_on, http, output, post, send, wait_for};
use twinmon_client::{Access, Dial, call::PutRecords};
use twinmon_model::{
    Attribute, BatchBuilder, Clock, Layout, Minute, RingPlan, Sample, SeriesKey, Server, Stage,
    SystemClock, Timestamp,
};
use twinmon_wire::QuicDial;

/// The whole minute, in seconds, from which the tests' samples run for an hour.
fn origin() -> i64 {
    SystemClock.now().minute().start().0 / 1000 - 3900
}

fn write(node: &Node, lines: impl IntoIterator<Item = String>) {
    let body: String = lines.into_iter().map(|line| line + "\n").collect();
    post(&node.url("/api/v1/import/prometheus"), body).unwrap().success().unwrap();
}

fn ask(node: &Node, path: &str, parameters: &[(&str, &str)]) -> (u16, Value) {
    let url = node.url(&format!("/api/v1/{path}"));
    let is_get = path.starts_with("label/") || path.starts_with("status/");
    let request =
        if is_get { http().get(url).query(parameters) } else { http().post(url).form(parameters) };
    let reply = send(request).unwrap();
    (reply.status, serde_json::from_str(&reply.body).expect(&reply.body))
}

fn data(node: &Node, path: &str, parameters: &[(&str, &str)]) -> Value {
    let (status, mut reply) = ask(node, path, parameters);
    assert_eq!(status, 200, "{reply}");
    reply["data"].take()
}

/// A node on which each `web-N` has served `60 * N` requests a minute. Also returns the origin.
fn web_servers(count: i64) -> (Cluster, i64) {
    let (cluster, origin) = (Cluster::single().unwrap(), origin());
    let samples = (1..=count).flat_map(|n| (0..60).map(move |minute| (n, minute)));
    let line = |(n, minute)| {
        let time_ms = (origin + 60 * minute) * 1000;
        format!(r#"requests{{instance="web-{n}","a.b"="\"x\""}} {} {time_ms}"#, 60 * n * minute)
    };
    write(&cluster.nodes[0], samples.map(line));
    (cluster, origin)
}

#[test]
fn the_api_answers_as_grafana_expects() {
    let (cluster, origin) = web_servers(2);
    let node = &cluster.nodes[0];
    let health = send(http().get(node.url("/api/v1/query?query=1%2B1&time=4"))).unwrap();
    assert_eq!(
        health.body,
        r#"{"status":"success","data":{"resultType":"scalar","result":[4,"2"]}}"#
    );

    let (start, end) = ((origin + 60).to_string(), (origin + 120).to_string());
    let range =
        [("query", "sum(rate(requests[1m]))"), ("start", &start), ("end", &end), ("step", "1m")];
    let values = json!([[origin + 60, "3"], [origin + 120, "3"]]);
    let expected = json!({"resultType": "matrix", "result": [{"metric": {}, "values": values}]});
    assert_eq!(data(node, "query_range", &range), expected);

    let first = json!({"__name__": "requests", "a.b": "\"x\"", "instance": "web-1"});
    let (_, limited) = ask(node, "query", &[("query", "requests"), ("time", &end), ("limit", "1")]);
    assert_eq!(
        limited["data"]["result"],
        json!([{"metric": first, "value": [origin + 120, "120"]}])
    );
    assert_eq!(limited["warnings"], json!(["results truncated due to limit"]));
    let raw = data(node, "query", &[("query", "requests[2m]"), ("time", &end)]);
    assert_eq!(raw["result"][0]["values"], json!([[origin + 60, "60"], [origin + 120, "120"]]));

    assert_eq!(
        data(node, "series", &[("match[]", "{instance='web-1'}"), ("match[]", "no")]),
        json!([first])
    );
    assert_eq!(data(node, "series", &[("match[]", "requests"), ("end", "1000")]), json!([]));
    assert_eq!(data(node, "labels", &[]), json!(["__name__", "a.b", "instance"]));
    assert_eq!(
        data(node, "label/instance/values", &[("match[]", "requests")]),
        json!(["web-1", "web-2"])
    );
    assert_eq!(data(node, "label/U__a_2e_b/values", &[]), json!(["\"x\""]));
    assert_eq!(data(node, "query_exemplars", &[]), json!([]));
    assert_eq!(data(node, "status/buildinfo", &[])["application"], "twinmon");
    let status = data(node, "status/tsdb", &[]);
    assert_eq!(status["headStats"]["numSeries"], 2);
    assert_eq!(status["labelValueCountByLabelName"][0], json!({"name": "instance", "value": 2}));
}

#[test]
fn errors_have_their_kind_and_cause() {
    let (cluster, origin) = web_servers(2);
    let time = (origin + 600).to_string();
    let endless = "quantile_over_time(0.5, vector(time())[30d:1s])";
    let range =
        |query, step| vec![("query", query), ("start", "0"), ("end", "11001"), ("step", step)];
    for (path, parameters, status, kind, cause) in [
        ("query", vec![], 400, "bad_data", "\"query\": it is missing"),
        ("query", vec![("query", "sum(")], 400, "bad_data", "unclosed left parenthesis"),
        (
            "query",
            vec![("query", "1"), ("time", "noon")],
            400,
            "bad_data",
            "\"noon\" is not a time",
        ),
        ("query", vec![("query", "limitk(1, a)")], 400, "bad_data", "experimental"),
        (
            "query",
            vec![("query", "requests + on () requests"), ("time", &time)],
            422,
            "execution",
            "duplicate",
        ),
        ("query_range", range("1", "1"), 400, "bad_data", "11,000"),
        ("query_range", range("1", "0"), 400, "bad_data", "positive"),
        (
            "query_range",
            [range(endless, "2"), vec![("timeout", "50ms")]].concat(),
            503,
            "timeout",
            "50ms",
        ),
        ("series", vec![], 400, "bad_data", "match[]"),
        ("labels", vec![("limit", "-1")], 400, "bad_data", "limit"),
    ] {
        let (got, reply) = ask(&cluster.nodes[0], path, &parameters);
        assert_eq!((got, &reply["errorType"]), (status, &json!(kind)), "{reply}");
        assert!(reply["error"].as_str().unwrap().contains(cause), "{reply}");
    }
}

#[test]
fn small_and_streamed_answers_are_the_same_with_gzip() {
    let (cluster, origin) = web_servers(40);
    for (step, points) in [(3000, 2), (1, 3001)] {
        let range = format!("start={origin}&end={}&step={step}", origin + 3000);
        let request = || {
            http()
                .get(cluster.nodes[0].url(&format!("/api/v1/query_range?query=requests/7&{range}")))
        };
        let plain = send(request()).unwrap().body;
        let packed = request().header("accept-encoding", "br, gzip");
        let packed = block_on(async { packed.send().await?.bytes().await }).unwrap();
        let mut unpacked = String::new();
        flate2::read::GzDecoder::new(&packed[..]).read_to_string(&mut unpacked).unwrap();
        assert!(unpacked == plain);
        let reply: Value = serde_json::from_str(&plain).unwrap();
        let lengths = reply["data"]["result"].as_array().unwrap().iter();
        let lengths: Vec<_> =
            lengths.map(|series| series["values"].as_array().unwrap().len()).collect();
        assert_eq!(lengths, [points; 40]);
    }
}

#[test]
fn promtool_and_the_command_line_get_answers() {
    let (cluster, origin) = web_servers(2);
    let (start, end, url) =
        ((origin + 60).to_string(), (origin + 180).to_string(), cluster.nodes[0].url(""));
    let promtool =
        |arguments: &[&str]| output(Command::new("promtool").arg("query").args(arguments)).unwrap();
    let total = "sum(requests)";
    assert_eq!(
        promtool(&["instant", "--time", &end, &url, total]),
        format!("{{}} => 540 @[{end}]\n")
    );
    let range = promtool(&["range", "--start", &start, "--end", &end, "--step", "2m", &url, total]);
    assert_eq!(range, format!("{{}} =>\n180 @[{start}]\n540 @[{end}]\n"));
    assert_eq!(promtool(&["labels", &url, "instance"]), "web-1\nweb-2\n");
    // Older releases of promtool cannot read the label name `a.b`.
    write(&cluster.nodes[0], [format!("up{{instance=\"web-1\"}} 1 {end}000")]);
    let listed = promtool(&["series", "--match", "up", &url]);
    assert_eq!(listed, "{__name__=\"up\", instance=\"web-1\"}\n");

    let twinmon = |arguments: &[&str]| cluster.run(&[&["query"], arguments].concat()).unwrap();
    let table = twinmon(&["-sum by (instance) (requests)", "--at", &end]);
    assert_eq!(table, "{instance=\"web-1\"}  -180\n{instance=\"web-2\"}  -360\n");
    let chart = twinmon(&[total, "--from", &start, "--to", &end, "--chart"]);
    assert!(chart.ends_with("{}\n▁▅█\nmin 180  max 540  last 540\n"), "{chart}");
    assert_eq!(twinmon(&[total, "--from", &start, "--to", &end]).lines().count(), 3);
    let printed: Value = serde_json::from_str(&twinmon(&[total, "--at", &end, "--json"])).unwrap();
    assert_eq!(printed, ask(&cluster.nodes[0], "query", &[("query", total), ("time", &end)]).1);
}

type Line = (SeriesKey, Sample);

/// Writes the same samples to `single` and to `cluster`, of which each twin gets only some.
fn write_unevenly(single: &Cluster, cluster: &Cluster, origin: i64, random: &mut StdRng) {
    const HOLDERS: [[bool; 2]; 3] = [[true, true], [true, false], [false, true]];
    let (mut all, mut shares) = (Vec::new(), [Vec::new(), Vec::new()]);
    for number in 0..30 {
        let (instance, zone) = (format!("s{number}"), format!("z{}", number % 3));
        for (name, le) in [("a", "1"), ("a", "5"), ("a", "+Inf"), ("b", "1")] {
            let attribute = Attribute::new(name, [("zone", &*zone), ("le", le)]).unwrap();
            let server =
                Server::of_series(if number == 0 { "" } else { &instance }, attribute.view());
            let key = SeriesKey { server: server.unwrap(), attribute };
            let (mut value, second) = (0, random.random_range(0..59));
            for minute in (0..60).filter(|minute| (minute + number) % 23 > 2) {
                value =
                    if random.random_bool(0.02) { 0 } else { value + random.random_range(0..9) };
                let time_ms = (origin + minute * 60 + second) * 1000;
                let winner = (key.clone(), Sample::new(Timestamp(time_ms + 1), f64::from(value)));
                // Servers on both twins, on one, on the other, and with each sample on either.
                let holders =
                    HOLDERS.get(number as usize % 5).unwrap_or(HOLDERS.choose(random).unwrap());
                for (share, has_it) in shares.iter_mut().zip(holders) {
                    match has_it {
                        true => share.push(winner.clone()),
                        false if number % 5 == 4 => {
                            share.push((key.clone(), Sample::new(Timestamp(time_ms), 1e9)))
                        }
                        false => {}
                    }
                }
                all.push(winner);
            }
        }
    }
    write_to_twins(single, "a", &all);
    write_to_twins(cluster, "a", &shares[0]);
    write_to_twins(cluster, "b", &shares[1]);
}

/// Writes each of `lines` to the twin called `side` of the pair that owns it, and not to the other.
/// Every tenth goes to all pairs, which must not count the copies that they do not own.
fn write_to_twins(cluster: &Cluster, side: &str, lines: &[Line]) {
    let client = cluster.client().unwrap();
    let topology = block_on(async move { client.topology().await }).unwrap();
    let access = Access::load(cluster.access("admin")).unwrap();
    for node in topology.members().filter(|node| node.name.ends_with(side)) {
        let mut batch = BatchBuilder::default();
        for (number, (key, sample)) in lines.iter().enumerate() {
            let owner = topology.pair(topology.owner(&key.server, sample.minute()));
            if owner.name == node.pair || number % 10 == 0 {
                batch.column(&key.server, key.attribute.view(), &[*sample].into_iter().collect());
            }
        }
        let (batch, version) = (Arc::new(batch.finish()), topology.version());
        let (access, address) = (access.clone(), node.address.clone());
        let write = async move {
            QuicDial::new(&access).unwrap().dial(&address).write(batch, version).await
        };
        block_on(write).unwrap();
    }
}

/// Rewrites the rings as if `p3` had joined at `from` and had reached `stage`.
fn set_rings(cluster: &Cluster, from: Minute, stage: Option<Stage>) {
    let ring = |from, pairs: &[&str]| RingPlan {
        from,
        weights: pairs.iter().map(|pair| (pair.to_string(), 1)).collect(),
    };
    let rings = vec![ring(Minute(0), &["p1", "p2"]), ring(from, &["p1", "p2", "p3"])];
    let client = cluster.client().unwrap();
    block_on(async move {
        let record =
            Layout { rings, stage, ..Layout::default() }.draft(&client.records().await.unwrap());
        for node in client.topology().await.unwrap().members() {
            client.ask(&node.name, PutRecords(vec![record.clone()])).await.unwrap();
        }
    });
}

/// An expression of up to `depth` levels. `V` stands for a smaller one and `S` for a selector.
fn generate(depth: u32, random: &mut StdRng) -> String {
    const SELECTORS: [&str; 5] =
        ["a", "b", "a{zone='z1'}", "b{instance=~'s1.*|'}", "a{instance='s4'}"];
    const LEAVES: [&str; 8] = [
        "S",
        "S offset 7m",
        "increase(S[1m])",
        "idelta(S[5m])",
        "max_over_time(S[20m])",
        "timestamp(S)",
        "changes(S[9m] @ end())",
        "quantile_over_time(scalar(count(b)) / 32, S[6m])",
    ];
    const BRANCHES: [&str; 19] = [
        "sum(V)",
        "sum by (zone, le) (V)",
        "min without (le) (V)",
        "max by (instance) (V)",
        "count(V)",
        "group by (zone) (V)",
        "topk(3, V)",
        "bottomk by (zone) (1, V)",
        "quantile(0.5, V)",
        "count_values('v', V % 3)",
        "(V > 20)",
        "(V * 2)",
        "(V + V)",
        "(V or V)",
        "(V unless V)",
        "(V - on (zone) group_left max by (zone) (V))",
        "min_over_time((V)[10m:2m])",
        "absent(V)",
        "histogram_quantile(0.5, V)",
    ];
    const ROOTS: [&str; 5] = ["V", "V", "avg by (zone) (V)", "stddev(V)", "sum(rate((V)[9m:]))"];
    let shapes = match depth {
        0 => &LEAVES[..],
        3 => &ROOTS,
        _ => &BRANCHES,
    };
    let fill = |letter: char, random: &mut StdRng| match letter {
        'S' => (*SELECTORS.choose(random).unwrap()).to_owned(),
        'V' => generate(random.random_range(0..depth), random),
        _ => letter.to_string(),
    };
    shapes.choose(random).unwrap().chars().map(|letter| fill(letter, random)).collect()
}

/// Whether two replies are the same, but for the last digits that the order of additions decides.
fn agree(one: &Value, other: &Value) -> bool {
    let number = |text: &str| text.parse::<f64>().unwrap_or(f64::NAN);
    match (one, other) {
        _ if one == other => true,
        (Value::String(one), Value::String(other)) => {
            (number(one) - number(other)).abs() <= 1e-7 * number(one).abs().max(1.0)
        }
        (Value::Array(one), Value::Array(other)) => {
            one.len() == other.len() && one.iter().zip(other).all(|(one, other)| agree(one, other))
        }
        (Value::Object(one), Value::Object(other)) => {
            one.keys().eq(other.keys())
                && one.values().zip(other.values()).all(|(a, b)| agree(a, b))
        }
        _ => false,
    }
}

fn compare_generated_queries(single: &Node, member: &Node, origin: i64, random: &mut StdRng) {
    let mut with_values = 0;
    for _ in 0..120 {
        let query = generate(3, random);
        let (start, end) =
            (origin.to_string(), (origin + random.random_range(900..3600)).to_string());
        let parameters =
            [("query", &*query), ("time", &end), ("start", &start), ("end", &end), ("step", "170")];
        let path = ["query", "query_range"].choose(random).unwrap();
        let (expected, got) = (ask(single, path, &parameters).1, ask(member, path, &parameters).1);
        assert!(agree(&expected, &got), "{path} {query}\n{expected}\n{got}");
        with_values += usize::from(!expected["data"]["result"][0].is_null());
    }
    assert!(with_values > 90, "{with_values}");
    for path in ["series", "labels", "label/instance/values"] {
        let parameters = [("match[]", "a")];
        assert_eq!(data(single, path, &parameters), data(member, path, &parameters));
    }
}

/// Compares one node with three pairs, of which the third joins after 25 minutes.
fn compare_with_one_node(stage: Option<Stage>, seed: u64) {
    let (single, cluster) = (Cluster::single().unwrap(), Cluster::pairs(3).unwrap());
    let (origin, mut random) = (origin(), StdRng::seed_from_u64(seed));
    set_rings(&cluster, Timestamp((origin + 1500) * 1000).minute(), stage);
    write_unevenly(&single, &cluster, origin, &mut random);
    compare_generated_queries(&single.nodes[0], &cluster.nodes[3], origin, &mut random);
}

#[test]
fn twins_that_differ_answer_as_one_node_does_during_an_expansion() {
    compare_with_one_node(Some(Stage::Copying), 1);
}

#[test]
fn twins_that_differ_answer_as_one_node_does_when_servers_have_moved() {
    compare_with_one_node(None, 2);
}

#[test]
fn one_twin_is_enough_and_a_missing_pair_is_named() {
    let (mut cluster, origin) = (Cluster::pairs(2).unwrap(), origin());
    write(&cluster.nodes[0], (0..40).map(|n| format!("up{{instance=\"s{n}\"}} 1 {origin}000")));
    let time = origin.to_string();
    let count = |cluster: &Cluster, partial| {
        ask(
            &cluster.nodes[0],
            "query",
            &[("query", "count(up)"), ("time", &time), ("partial", partial)],
        )
    };
    for frozen in [2, 3] {
        cluster.nodes[frozen].process.freeze().unwrap();
        assert_eq!(count(&cluster, "false").1["data"]["result"][0]["value"][1], "40");
        cluster.nodes[frozen].process.thaw().unwrap();
    }
    cluster.nodes[2..].iter_mut().for_each(|node| node.process.kill().unwrap());
    let labels = |partial| ask(&cluster.nodes[0], "label/instance/values", &[("partial", partial)]);
    std::thread::scope(|scope| {
        for refused in [scope.spawn(|| count(&cluster, "false")), scope.spawn(|| labels("false"))] {
            let (status, reply) = refused.join().unwrap();
            assert!(
                status == 503 && reply["error"].as_str().unwrap().contains("pair p2"),
                "{reply}"
            );
        }
        let (counted, listed) = (scope.spawn(|| count(&cluster, "true").1), labels("true").1);
        let counted = counted.join().unwrap();
        let servers = listed["data"].as_array().unwrap().len();
        assert!((1..40).contains(&servers), "{listed}");
        assert_eq!(counted["data"]["result"][0]["value"][1], servers.to_string());
        for reply in [counted, listed] {
            assert!(reply["warnings"][0].as_str().unwrap().contains("pair p2"), "{reply}");
        }
    });
}

#[test]
fn hanging_up_stops_the_work_on_other_nodes() -> Result<()> {
    let (cluster, origin) = (Cluster::pairs(1)?, origin());
    write(&cluster.nodes[0], (0..50).map(|n| format!("up{{instance=\"s{n}\"}} 1 {origin}000")));
    let endless = "sum(quantile_over_time(0.5, (up * time())[2m:1ms]))";
    let parameters = format!("query={endless}&start={origin}&end={}&step=0.1", origin + 300);
    // The second twin asks the first, which does the work.
    let request = http().post(cluster.nodes[1].url("/api/v1/query_range")).body(parameters);
    let asking = twinmon_bench::harness::runtime().spawn(async { request.send().await });
    let worker = &cluster.nodes[0].process;
    let idle = worker.cpu_time()?;
    wait_for("the work to begin", || {
        ensure!(worker.cpu_time()? > idle + Duration::from_millis(500));
        Ok(())
    })?;
    write(&cluster.nodes[0], ["up 1".to_owned()]);
    ensure!(!asking.is_finished(), "the query should outlast the test");
    asking.abort();
    wait_for("the work to end", || {
        let before = worker.cpu_time()?;
        std::thread::sleep(Duration::from_millis(500));
        ensure!(worker.cpu_time()? <= before + Duration::from_millis(10));
        Ok(())
    })
}
