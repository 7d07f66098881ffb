//! `twinmon-bench`: twinmon beside VictoriaMetrics and Prometheus, on one machine in one run.

use anyhow::Result;
use clap::{Parser, Subcommand};
use twinmon_bench::benchmarks::{Setting, churn, history, ingest, sets};

/// Measures twinmon beside VictoriaMetrics and Prometheus. Data goes under $TMPDIR.
#[derive(Debug, Parser)]
#[command(name = "twinmon-bench", version)]
struct Arguments {
    #[command(subcommand)]
    benchmark: Benchmark,
    /// Print JSON instead of a table
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    setting: Setting,
}

#[derive(Debug, Subcommand)]
enum Benchmark {
    Ingest(ingest::Args),
    Sets(sets::Args),
    History(history::Args),
    Churn(churn::Args),
}

fn main() -> Result<()> {
    let Arguments { benchmark, json, setting } = Arguments::parse();
    if cfg!(debug_assertions) {
        eprintln!("This is not a release build, so the figures mean nothing.");
    }
    let table = match &benchmark {
        Benchmark::Ingest(args) => ingest::run(args, &setting),
        Benchmark::Sets(args) => sets::run(args, &setting),
        Benchmark::History(args) => history::run(args, &setting),
        Benchmark::Churn(args) => churn::run(args, &setting),
    }?;
    if json {
        println!("{:#}", table.to_json());
    } else {
        print!("{table}");
    }
    Ok(())
}
