//! The current targets, from the command line and from a Prometheus configuration.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use tracing::{error, info, warn};
use twinmon_model::{Batch, Server, Timestamp};

use crate::{
    prometheus::{Configuration, Loaded},
    scrape::Scraper,
    settings::{HOST_JOB, Settings},
    target::{Drafts, resolve},
};

pub struct Exporters {
    server: Server,
    labels: Vec<(String, String)>,
    listed: Drafts,
    configuration: Option<Configuration>,
    pub scrapers: Vec<Scraper>,
    /// What the configuration asks for and the agent does not do.
    pub unsupported: BTreeSet<String>,
    /// What is wrong with it.
    pub faults: BTreeSet<String>,
}

impl Exporters {
    /// Fails for a configuration that cannot be read at all, or a fault in `--scrape`.
    pub fn load(settings: &Settings) -> Result<Self> {
        let (scrapers, unsupported, faults) = Default::default();
        let mut exporters = Self {
            server: settings.server.clone(),
            labels: settings.labels.clone(),
            listed: settings.targets.clone(),
            configuration: settings.prometheus.clone().map(Configuration::new),
            scrapers,
            unsupported,
            faults,
        };
        exporters.adopt(Loaded::default());
        if let Some(fault) = exporters.faults.first() {
            bail!("--scrape: {fault}");
        }
        if let Some(loaded) = exporters.configuration.as_mut().map(Configuration::load) {
            exporters.adopt(loaded?);
        }
        Ok(exporters)
    }

    /// Logs what is unsupported or wrong.
    pub fn log(&self) {
        self.unsupported.iter().for_each(|note| warn!("not supported: {note}"));
        self.faults.iter().for_each(|fault| error!("{fault}"));
    }

    /// Follows any change to the configuration's files, and returns stale markers for the targets
    /// that are gone. If it cannot be read, the targets stay as they are.
    pub fn refresh(&mut self, time: Timestamp) -> Vec<Batch> {
        let Some(configuration) = self.configuration.as_mut().filter(|it| it.has_changed()) else {
            return Vec::new();
        };
        let before = (self.unsupported.clone(), self.faults.clone(), self.scrapers.len());
        let gone = match configuration.load() {
            Ok(loaded) => self.adopt(loaded),
            Err(error) => {
                self.faults = [format!("keeping the former targets: {error:#}")].into();
                Vec::new()
            }
        };
        if (&before.0, &before.1) != (&self.unsupported, &self.faults) {
            self.log();
        }
        if !gone.is_empty() || before.2 != self.scrapers.len() {
            info!("there are now {} targets", self.scrapers.len());
        }
        gone.into_iter().map(|mut scraper| scraper.finish(time)).collect()
    }

    /// Returns the scrapers that are no longer wanted.
    fn adopt(&mut self, mut loaded: Loaded) -> Vec<Scraper> {
        loaded.jobs.insert(0, self.listed.clone());
        let mut former = std::mem::take(&mut self.scrapers);
        for target in resolve(&loaded.jobs, &self.server, &self.labels, &mut loaded.faults) {
            let is_same = |known: &Scraper| known.target.options.labels == target.options.labels;
            match former.iter().position(is_same).map(|at| former.swap_remove(at)) {
                Some(mut known) => {
                    known.target = target;
                    self.scrapers.push(known);
                }
                None => self.scrapers.push(Scraper::new(target)),
            }
        }
        (self.unsupported, self.faults) = (loaded.unsupported, loaded.faults);
        former
    }

    /// Whether one of them reports this machine, which the agent then must not.
    pub fn cover_host(&self) -> bool {
        let mut targets = self.scrapers.iter().map(|scraper| &scraper.target);
        targets.any(|target| target.job == HOST_JOB && target.server == self.server)
    }
}
