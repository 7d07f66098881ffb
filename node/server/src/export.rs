//! `twinmon export`: series as CSV, Prometheus text or line protocol.

use std::io;

use anyhow::{Context, ensure};
use futures::TryStreamExt;
use twinmon_client::{Client, Role};
use twinmon_formats::{CsvWriter, LeftOut, LineFormat, LineWriter};
use twinmon_model::{Selection, Series};

const UNWRITABLE: &str = "cannot write the export";

/// Writes series to standard output. `import` reads the CSV back exactly.
#[derive(clap::Args)]
pub struct Args {
    /// A PromQL selector, such as 'node_load1{instance="web-1"}', or '{__name__=~".+"}' for all
    selector: String,
    #[command(flatten)]
    range: crate::list::RangeArgs,
    /// What to write
    #[arg(long, default_value = "csv")]
    format: Format,
    #[command(flatten)]
    access: crate::AccessArg,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Csv,
    Prometheus,
    #[value(alias = "line-protocol")]
    Influx,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let selector = twinmon_query::parse_selector(&args.selector).context("bad selector")?;
    let selection = Selection::new(selector, args.range.range()?);
    let client = args.access.connect(Role::Read)?;
    // A task of its own, so that a slow reader of the output does not make a twin seem silent.
    let (asking, asked) = (client.clone(), selection.clone());
    let warnings = tokio::spawn(async move { asking.lone_twin_warnings(&asked).await });
    let written = match args.format {
        Format::Csv => write_csv(&client, selection).await,
        Format::Prometheus => write_lines(&client, selection, LineFormat::Prometheus).await,
        Format::Influx => write_lines(&client, selection, LineFormat::Influx).await,
    };
    if written.is_ok() {
        warnings.await?.iter().for_each(|warning| eprintln!("twinmon: {warning}"));
    }
    client.close().await;
    written
}

async fn write_csv(client: &Client, selection: Selection) -> anyhow::Result<()> {
    let mut writer = CsvWriter::new(io::stdout());
    write_each(client, selection, |series| writer.write(series)).await?;
    writer.finish().map(drop).context(UNWRITABLE)
}

async fn write_lines(client: &Client, all: Selection, format: LineFormat) -> anyhow::Result<()> {
    let mut writer = LineWriter::new(io::stdout(), format);
    write_each(client, all, |series| writer.write(series)).await?;
    let LeftOut { stale_markers, samples, example } = writer.finish().context(UNWRITABLE)?;
    if stale_markers > 0 {
        eprintln!("{stale_markers} stale markers are left out; only CSV can hold them");
    }
    ensure!(
        samples == 0,
        "{samples} samples are left out; CSV can hold them. The first: {example}"
    );
    Ok(())
}

async fn write_each(
    client: &Client,
    selection: Selection,
    mut write: impl FnMut(&Series) -> io::Result<()>,
) -> anyhow::Result<()> {
    let querier = twinmon_gateway::Querier::new(client.clone());
    let stored =
        querier.export_views(selection, |series| write(series).context(UNWRITABLE)).await?;
    if stored.selectors.is_empty() {
        return Ok(());
    }
    let mut pages = client.read(stored);
    while let Some(page) = pages.try_next().await.context("the export is incomplete")? {
        page.iter().try_for_each(&mut write).context(UNWRITABLE)?;
    }
    Ok(())
}
