//! `twinmon export`: series as CSV.

use std::io;

use anyhow::Context;
use futures::TryStreamExt;
use twinmon_client::{Client, Role};
use twinmon_formats::CsvWriter;
use twinmon_model::Selection;

/// Writes series as CSV, which `import` reads back exactly.
#[derive(clap::Args)]
pub struct Args {
    /// A PromQL selector, such as 'node_load1{instance="web-1"}', or '{__name__=~".+"}' for all
    selector: String,
    #[command(flatten)]
    range: crate::list::RangeArgs,
    #[command(flatten)]
    access: crate::AccessArg,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let selector = twinmon_query::parse_selector(&args.selector).context("bad selector")?;
    let range = args.range.range()?;
    let client = args.access.connect(Role::Read)?;
    let written = write(&client, Selection::new(selector, range)).await;
    client.close().await;
    written
}

async fn write(client: &Client, selection: Selection) -> anyhow::Result<()> {
    const UNWRITABLE: &str = "cannot write the export";
    let (mut pages, mut writer) = (client.read(selection), CsvWriter::new(io::stdout()));
    while let Some(page) = pages.try_next().await.context("the export is incomplete")? {
        page.iter().try_for_each(|series| writer.write(series)).context(UNWRITABLE)?;
    }
    writer.finish().map(drop).context(UNWRITABLE)
}
