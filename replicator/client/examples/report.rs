//! Writes ten minutes of reports for a small fleet, pipelined, and reads one attribute back.
//!
//! Start `twinmon serve`, and then run `cargo run -p twinmon-client --example report`. To reach
//! another cluster, set `TWINMON_ACCESS` to its `admin.toml`, which may both write and read.

use std::{error::Error, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use twinmon_client::{
    Access, Client, Role,
    model::{
        Attribute, AttributeList, BatchBuilder, Clock, Matcher, NAME_LABEL, Report, Selection,
        Selector, Server, SystemClock, TimeRange,
    },
};

const MINUTE: Duration = Duration::from_secs(60);

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let client = Client::connect(Access::find(None, Role::Admin)?)?;
    let now = SystemClock.now();

    // Make a list once and use it for every report: only the values are then sent.
    let load = Attribute::new("example_load", [])?;
    let free = Attribute::new("example_free_bytes", [("mount", "/")])?;
    let attributes = AttributeList::new([load.view(), free.view()]);

    // One batch holds the reports of many servers.
    let (mut builder, mut batches) = (BatchBuilder::default(), Vec::new());
    for age in 0..10 {
        for name in ["web-1", "web-2", "web-3"] {
            builder.report(Report {
                server: &Server::new(name)?,
                time: now.minus(MINUTE * age),
                attributes: &attributes,
                values: &[f64::from(age) / 4.0, 5e9],
            })?;
        }
        batches.push(builder.finish());
    }

    // Four writes are under way at a time.
    let mut receipts = stream::iter(batches).map(|batch| client.write(batch)).buffer_unordered(4);
    while let Some(receipt) = receipts.try_next().await? {
        if !receipt.refused.is_empty() {
            eprintln!("{}", receipt.refused);
        }
    }

    let selector = Selector(vec![Matcher::equal(NAME_LABEL, "example_load")]);
    let range = TimeRange::new(now.minus(MINUTE * 10), now);
    let mut pages = client.read(Selection::new(selector, range));
    while let Some(page) = pages.try_next().await? {
        for series in page {
            println!("{} {}: {:?}", series.key.server, series.key.attribute, series.column.values);
        }
    }

    // Lets a slower twin take its copies before the process ends.
    client.close().await;
    Ok(())
}
