//! `twinmon-agent --check`.

use std::io::{Write, stdout};

use anyhow::{Result, ensure};
use twinmon_client::{Access, MAIN_SITE, Sites};

use crate::{counters::statsd, exporters::Exporters, settings::Settings};

/// Prints what the agent would do, without a secret. It fails if anything is at fault.
pub fn print(settings: &Settings, access: &Access, exporters: &Exporters) -> Result<()> {
    let (others, out) = (Sites::check(access, &settings.sites)?, &mut stdout().lock());
    writeln!(out, "server {} {}", settings.server, spell(&settings.labels))?;
    writeln!(out, "site {MAIN_SITE}: {}", access.addresses.join(" "))?;
    for (site, access) in settings.sites.iter().zip(others) {
        writeln!(out, "site {} ({:?}): {}", site.name, site.feed, access.addresses.join(" "))?;
    }
    writeln!(out, "spool {} ({} MiB)", settings.spool.display(), settings.spool_bytes_max >> 20)?;
    writeln!(out, "counters at {}", settings.socket)?;
    if let Some(address) = &settings.statsd {
        writeln!(out, "StatsD at {}", statsd::resolve(address)?)?;
    }
    for target in exporters.scrapers.iter().map(|scraper| &scraper.target) {
        let (origin, path) = (target.url.origin().ascii_serialization(), target.url.path());
        writeln!(out, "target {origin}{path} {}", spell(&target.options.labels))?;
    }
    exporters.unsupported.iter().try_for_each(|note| writeln!(out, "not supported: {note}"))?;
    ensure!(exporters.faults.is_empty(), Vec::from_iter(exporters.faults.clone()).join("\n"));
    Ok(())
}

fn spell(labels: &[(String, String)]) -> String {
    let labels: Vec<_> = labels.iter().map(|(name, value)| format!("{name}={value:?}")).collect();
    format!("{{{}}}", labels.join(","))
}
