//! `twinmon list`: look-ups in the index, both ways.

use std::io::{self, BufWriter, Write};

use anyhow::{Context, ensure};
use twinmon_client::Role;
use twinmon_model::{
    INSTANCE_LABEL, LabelQuery, Matcher, NAME_LABEL, Selection, Selector, TimeRange, Timestamp,
};

/// Each prints one sorted line for each thing that has a sample in the range.
#[derive(clap::Subcommand)]
pub enum Command {
    /// The servers, or those that have an attribute
    Servers(Scope),
    /// The attributes, or those of a server
    Attributes(Scope),
    /// The metric names
    Metrics(Scope),
    /// The label names
    Labels(Scope),
    /// The values of a label
    Values {
        /// The label's name
        label: String,
        #[command(flatten)]
        scope: Scope,
    },
}

#[derive(clap::Args)]
pub struct Scope {
    /// Only series that this PromQL selector matches, such as 'node_load1'
    selector: Option<String>,
    /// Only series of this server
    #[arg(long, value_name = "NAME")]
    server: Option<String>,
    #[command(flatten)]
    range: RangeArgs,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    access: crate::AccessArg,
}

/// The times that a command reads.
#[derive(clap::Args)]
pub struct RangeArgs {
    /// The first instant, such as -1h, 2026-05-01T12:00 (UTC) or Unix seconds [default: the oldest stored]
    #[arg(long, value_name = "T")]
    #[arg(allow_hyphen_values = true, value_parser = crate::values::parse_time)]
    from: Option<Timestamp>,
    /// The last instant [default: the newest stored]
    #[arg(long, value_name = "T")]
    #[arg(allow_hyphen_values = true, value_parser = crate::values::parse_time)]
    to: Option<Timestamp>,
}

impl RangeArgs {
    pub fn range(&self) -> anyhow::Result<TimeRange> {
        let from = self.from.unwrap_or(TimeRange::ALL.from);
        let to = self.to.unwrap_or(TimeRange::ALL.to);
        ensure!(from <= to, "--from {from} is after --to {to}");
        Ok(TimeRange::new(from, to))
    }
}

pub async fn run(command: Command) -> anyhow::Result<()> {
    let values = |label: &str| LabelQuery::Values(label.to_owned());
    let (query, scope) = match command {
        Command::Servers(scope) => (values(INSTANCE_LABEL), scope),
        Command::Attributes(scope) => (LabelQuery::Attributes, scope),
        Command::Metrics(scope) => (values(NAME_LABEL), scope),
        Command::Labels(scope) => (LabelQuery::Names, scope),
        Command::Values { label, scope } => (values(&label), scope),
    };
    let selector = scope.selector.as_deref().map(twinmon_query::parse_selector).transpose();
    let mut selector: Selector = selector.context("bad selector")?.unwrap_or_default();
    selector.0.extend(scope.server.map(|server| Matcher::equal(INSTANCE_LABEL, &server)));
    let selection = Selection::new(selector, scope.range.range()?);
    // A spelled attribute has its line breaks escaped already.
    let is_spelled = query == LabelQuery::Attributes;

    let client = scope.access.connect(Role::Read)?;
    let look_up = async {
        let mut found = client.labels(selection.clone(), query.clone()).await?.complete()?;
        let querier = twinmon_gateway::Querier::new(client.clone());
        querier.add_view_labels((&selection, &query), &mut found, Default::default()).await?;
        anyhow::Ok(found)
    };
    let found = look_up.await;
    client.close().await;
    let found = found?;
    let mut out = BufWriter::new(io::stdout().lock());
    if scope.json {
        writeln!(out, "{}", serde_json::to_string(&found)?)?;
    } else {
        for name in found {
            writeln!(out, "{}", printable(&name, is_spelled))?;
        }
    }
    Ok(out.flush()?)
}

/// `name` on one line, with nothing in it that a terminal would obey.
pub fn printable(name: &str, is_spelled: bool) -> String {
    let mut line = String::with_capacity(name.len());
    for character in name.chars() {
        match character.is_control() || (character == '\\' && !is_spelled) {
            true => line.extend(character.escape_debug()),
            false => line.push(character),
        }
    }
    line
}
