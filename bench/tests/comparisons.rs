//! Queries beside the peers, at a small size. The commands fail by themselves on a wrong answer.

use std::{fs, process::Command};

use anyhow::Result;
use serde_json::{Value, json};
use twinmon_bench::harness::{output, scratch};

fn bench() -> Command {
    Command::new(env!("CARGO_BIN_EXE_twinmon-bench"))
}

#[test]
fn every_kind_of_query_agrees_with_victoria_metrics() -> Result<()> {
    let table = output(bench().args(["queries", "--servers", "18", "--json"]))?;
    let table: Value = serde_json::from_str(&table)?;
    let rows = table["rows"].as_array().into_iter().flatten();
    let timed = rows.filter(|row| row["figures"]["VictoriaMetrics"].as_f64() > Some(0.0));
    assert!(timed.count() > 2 * 15, "{table:#}");
    Ok(())
}

#[test]
fn a_dashboard_is_compared_with_prometheus() -> Result<()> {
    let folder = scratch()?;
    let compare = |expressions: &[&str]| {
        let variable = |name, query| json!({ "name": name, "type": "query", "query": query });
        let variables = [
            variable("nodename", "label_values(node_uname_info, nodename)"),
            variable("node", r#"label_values(node_uname_info{nodename="$nodename"}, instance)"#),
        ];
        let targets: Value = expressions.iter().map(|text| json!({ "expr": text })).collect();
        let dashboard = json!({ "templating": { "list": variables }, "targets": targets });
        let file = folder.path().join("dashboard.json");
        fs::write(&file, dashboard.to_string())?;
        output(bench().arg("dashboard").arg(file))
    };
    let busy =
        r#"sum by (mode) (rate(node_cpu_seconds_total{instance="$node"}[$__rate_interval]))"#;
    let report = compare(&[busy, r#"up{instance="${node}"}"#, "missing"])?;
    assert!(report.contains("no data: missing\n3 queries and 4 look-ups"), "{report}");
    assert!(report.contains("2 queries had data, 0 requests differ"), "{report}");

    // Only twinmon widens a range that holds one sample.
    let error = compare(&["rate(node_cpu_seconds_total[1m])"]).unwrap_err().to_string();
    assert!(error.contains("8 answers differ"), "{error}");
    Ok(())
}
