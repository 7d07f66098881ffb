//! `twinmon cluster`.

mod init;
mod status;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write the data directories and access files of a new cluster
    Init(init::Args),
    /// Show every pair and node
    Status(status::Args),
}

pub async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Init(args) => init::run(&args),
        Command::Status(args) => status::run(args).await,
    }
}
