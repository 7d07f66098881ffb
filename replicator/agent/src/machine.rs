//! The report of this machine and of the agent itself.

use std::path::Path;

use tracing::warn;
use twinmon_client::SpoolStatus;
use twinmon_formats::{Intake, Options};
use twinmon_model::{Batch, Timestamp};

use crate::{host::Host, reporter::Reporter, settings::Settings};

/// The source that every agent has.
pub struct Machine {
    host: Option<(Host, Options)>,
    agent: Options,
    reporter: Reporter,
}

impl Machine {
    /// The machine that the agent runs on.
    pub fn new(settings: &Settings) -> Self {
        Self {
            host: settings.host.clone().map(|options| (Host::new(Path::new("/")), options)),
            agent: settings.agent.clone(),
            reporter: Reporter::new(settings.server.clone()),
        }
    }

    /// One round's report.
    pub async fn measure(&mut self, time: Timestamp, spool: SpoolStatus) -> Batch {
        let add = |intake: &mut Intake, name: &str, labels: &[(&str, &str)], value: u64| {
            if let Err(error) = intake.sample(name, labels, value as f64) {
                warn!("left out {name}: {error}");
            }
        };
        if let Some((host, options)) = &mut self.host {
            let mut intake = Intake::new(Options { time, ..options.clone() });
            host.collect(&mut intake).await;
            add(&mut intake, "up", &[], 1);
            self.reporter.add(time, &intake.finish().batch);
        }
        let mut intake = Intake::new(Options { time, ..self.agent.clone() });
        add(&mut intake, "twinmon_agent_spool_samples", &[], spool.samples);
        add(&mut intake, "twinmon_agent_spool_bytes", &[], spool.bytes);
        add(&mut intake, "twinmon_agent_spool_damage_total", &[], spool.damage);
        add(&mut intake, "twinmon_agent_spool_write_errors_total", &[], spool.write_errors);
        for (reason, count) in [
            ("full", spool.dropped_full),
            ("damaged", spool.dropped_damaged),
            ("refused", spool.dropped_refused),
        ] {
            add(&mut intake, "twinmon_agent_dropped_samples_total", &[("reason", reason)], count);
        }
        self.reporter.add(time, &intake.finish().batch);
        self.reporter.finish(time)
    }
}
