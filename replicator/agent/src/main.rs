//! `twinmon-agent`: reports this machine and its exporters to twinmon.
//!
//! Each round, every source makes one batch and puts it in the spool. Delivery runs beside the
//! rounds, so neither an outage nor a slow exporter holds up anything else.

mod host;
mod machine;
mod reporter;
mod schedule;
mod scrape;
mod settings;

use std::{convert::Infallible, io, process::ExitCode, time::Duration};

use anyhow::Result;
use clap::Parser;
use futures::future::join_all;
use tokio::{
    signal::unix::{SignalKind, signal},
    time::timeout,
};
use tracing::info;
use twinmon_client::{Access, Client, Role, Spool};

use crate::{
    machine::Machine,
    schedule::{Schedule, Ticker},
    scrape::Scraper,
    settings::{Arguments, Settings},
};

/// How long shutdown waits for the last report to arrive, and then again for the slower twin.
const PARTING_PATIENCE: Duration = Duration::from_secs(2);

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    tracing_subscriber::fmt().with_writer(io::stderr).with_target(false).init();
    let outcome = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = outcome.map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(run(arguments));
        // A thread that waits for a dead mount would never be joined.
        runtime.shutdown_background();
        outcome
    });
    outcome.map_or_else(
        |error| {
            eprintln!("twinmon-agent: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

async fn run(arguments: Arguments) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let settings = arguments.settings()?;
    let mut access = Access::find(arguments.access.as_deref(), Role::Write)?;
    // An agent can seldom write beside its access file.
    access.address_book = Some(settings.spool.join("nodes"));
    let client = Client::connect(access)?;
    let spool = Spool::open(&settings.spool, settings.spool_bytes_max)?;
    info!("reporting as {}, with the spool in {}", settings.server, settings.spool.display());
    if settings.host.is_none() {
        info!("this machine's metrics come from the exporter of job \"node\"");
    }
    let ticker = match arguments.times_from_input {
        true => Ticker::from_input(),
        false => Ticker::Wall(Schedule::new(&settings.server)),
    };
    let collect_until_stopped = async {
        let outcome = tokio::select! {
            Err(error) = collect(settings, ticker, &spool) => Err(error),
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
        };
        spool.settle(PARTING_PATIENCE).await;
        outcome
    };
    let outcome = tokio::select! {
        outcome = collect_until_stopped => outcome,
        never = spool.deliver_through(&client) => match never {},
    };
    timeout(PARTING_PATIENCE, client.close()).await.ok();
    info!("stopped, with {}", spool.status());
    outcome
}

async fn collect(settings: Settings, mut ticker: Ticker, spool: &Spool) -> Result<Infallible> {
    let mut machine = Machine::new(&settings);
    let http = scrape::http_client(&settings.targets)?;
    let mut scrapers: Vec<_> =
        settings.targets.into_iter().map(|target| Scraper::new(target, http.clone())).collect();
    loop {
        let time = ticker.tick().await?;
        let status = spool.status();
        let own = async { spool.push(&machine.measure(time, status).await) };
        let scrapes = scrapers.iter_mut().map(async |each| spool.push(&each.scrape(time).await));
        tokio::join!(own, join_all(scrapes));
        if let Ticker::Input(_) = ticker {
            println!("{time}");
        }
    }
}
