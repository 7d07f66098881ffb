//! `twinmon`: the node, and the commands that talk to a cluster.

mod backup;
mod cluster;
mod confirm;
mod directory;
mod export;
mod import;
mod list;
mod query;
mod retention;
mod serve;
mod values;
mod view;

use std::{path::PathBuf, process::ExitCode, time::Duration};

use clap::Parser;
use twinmon_client::{Access, Client, Role};

/// `.cargo/config.toml` holds its settings.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// A monitoring system for large fleets.
#[derive(Parser)]
#[command(name = "twinmon", version)]
enum Command {
    /// Run a node
    Serve(serve::Args),
    /// Set up a cluster, or see how it is
    #[command(subcommand)]
    Cluster(cluster::Command),
    /// Load samples from files or from a Prometheus
    Import(import::Args),
    /// Print samples as CSV, Prometheus text or line protocol
    Export(export::Args),
    /// Evaluate a PromQL expression
    Query(query::Args),
    /// List servers, attributes, label names or label values
    #[command(subcommand)]
    List(list::Command),
    /// Keep and inspect views: live roll-ups of servers
    View(view::Args),
    /// Show or set how long samples are kept
    Retention(retention::Args),
    /// Copy a running node or cluster into a folder
    Backup(backup::Args),
    /// Make a node's data directory out of a backup
    Restore(backup::restore::Args),
}

impl Command {
    async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Serve(args) => serve::run(args).await,
            Self::Cluster(command) => cluster::run(command).await,
            Self::Import(args) => import::run(args).await,
            Self::Query(args) => query::run(args).await,
            Self::Export(args) => export::run(args).await,
            Self::List(command) => list::run(command).await,
            Self::View(args) => view::run(args).await,
            Self::Retention(args) => retention::run(args).await,
            Self::Backup(args) => backup::run(args).await,
            Self::Restore(args) => backup::restore::run(&args),
        }
    }
}

/// The argument of every command that talks to a cluster.
#[derive(clap::Args)]
struct AccessArg {
    /// The access file [default: $TWINMON_ACCESS, then the local single node's]
    #[arg(long, value_name = "FILE")]
    access: Option<PathBuf>,
}

impl AccessArg {
    /// A client. `role` chooses among the local single node's files.
    fn connect(&self, role: Role) -> anyhow::Result<Client> {
        Ok(Client::connect(Access::find(self.access.as_deref(), role)?)?)
    }
}

fn main() -> ExitCode {
    let command = Command::parse();
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
    let outcome = tokio::runtime::Runtime::new().map_err(anyhow::Error::from).and_then(|runtime| {
        // A node's tasks hold its store, which must close before RocksDB's exit handlers run.
        // What other commands leave blocked, such as a read of standard input, is of no use.
        let patience_seconds = if matches!(command, Command::Serve(_)) { 30 } else { 0 };
        let outcome = runtime.block_on(command.run());
        runtime.shutdown_timeout(Duration::from_secs(patience_seconds));
        outcome
    });
    match outcome {
        Err(error) if !is_broken_pipe(&error) => {
            eprintln!("twinmon: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

/// Whether the reader of standard output has seen enough, as `head` does.
fn is_broken_pipe(error: &anyhow::Error) -> bool {
    let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<std::io::Error>());
    causes.any(|cause| cause.kind() == std::io::ErrorKind::BrokenPipe)
}
