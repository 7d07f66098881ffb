//! Reads targets from a Prometheus configuration, and again whenever one of its files changes.

mod http;
pub mod relabel;
mod schema;
mod sources;
mod targets;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeSet, HashMap},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, anyhow, ensure};
use twinmon_formats::parse_yaml;
use twinmon_model::Attribute;

use self::{
    relabel::{Rule, RuleConfig},
    schema::{File, Global, Group, Job, List, pairs},
    sources::Sources,
    targets::{Template, positive_duration, timing},
};
use crate::target::{Draft, Drafts, Http, Method, SAMPLES_MAX, TIMEOUT_MAX};

/// Of both kinds and all jobs. Each holds a compiled regular expression.
const RULES_MAX: usize = 2_000;
/// Far more than may be scraped, since relabelling may keep only this machine's.
const ADDRESSES_MAX: usize = 200_000;

/// A `prometheus.yml`.
pub struct Configuration {
    path: PathBuf,
    sources: Sources,
    /// What each file of targets last held that could be read. As in Prometheus, a file that is
    /// half written takes no target away.
    discovered: HashMap<PathBuf, Vec<Group>>,
}

/// What a configuration asks for.
#[derive(Default)]
pub struct Loaded {
    pub jobs: Vec<Drafts>,
    /// What Prometheus would do and the agent does not.
    pub unsupported: BTreeSet<String>,
    /// What is wrong, and costs only some targets.
    pub faults: BTreeSet<String>,
    rules: usize,
    addresses: usize,
}

impl Configuration {
    pub fn new(path: PathBuf) -> Self {
        Self { path, sources: Sources::default(), discovered: HashMap::new() }
    }

    /// Whether [`Self::load`] could now give something else.
    pub fn has_changed(&self) -> bool {
        self.sources.have_changed()
    }

    pub fn load(&mut self) -> Result<Loaded> {
        let path = std::path::absolute(&self.path)?;
        self.sources = Sources::new(path.parent().unwrap_or(&path));
        let mut loaded = Loaded::default();
        let main = self.read(&path, &mut loaded)?;
        let (global, mut jobs) =
            (main.global.unwrap_or_default(), main.scrape_configs.unwrap_or_default());
        Attribute::new(
            "any",
            pairs(&global.external_labels).filter(|(name, _)| *name != "instance"),
        )
        .context("external_labels")?;
        for pattern in main.scrape_config_files.iter().flatten() {
            for path in self.sources.glob(pattern)? {
                let File { global, scrape_configs, scrape_config_files } =
                    self.read(&path, &mut loaded)?;
                let is_plain = global.is_none() && scrape_config_files.is_none();
                ensure!(is_plain, "{} may hold only scrape_configs", path.display());
                jobs.extend(scrape_configs.into_iter().flatten());
            }
        }
        let (mut names, mut files) = (BTreeSet::new(), BTreeSet::new());
        for job in &jobs {
            let place = format!("{}: job {:?}", self.path.display(), job.job_name);
            ensure!(!job.job_name.is_empty(), "{place} needs a name");
            ensure!(names.insert(&job.job_name), "{place} is there twice");
            let drafts = self.job(job, &global, &mut files, &mut loaded).context(place)?;
            loaded.jobs.push(drafts);
        }
        self.discovered.retain(|path, _| files.contains(path));
        Ok(loaded)
    }

    fn read(&mut self, path: &Path, loaded: &mut Loaded) -> Result<File> {
        let (text, name) = (self.sources.read(path)?, path.display());
        // As it is while being written, which must not take every target away.
        ensure!(!text.is_empty(), "{name} is empty");
        let (file, unknown) =
            parse_yaml::<Option<File>>(&text).map_err(|e| anyhow!("{name}: {e}"))?;
        let file = file.unwrap_or_default();
        for key in unknown {
            let job = key.strip_prefix("scrape_configs.").and_then(|rest| {
                let (number, rest) = rest.split_once('.')?;
                let job: &Job = file.scrape_configs.as_ref()?.get(number.parse::<usize>().ok()?)?;
                Some(format!("job {:?}: {rest}", job.job_name))
            });
            let place = job.as_ref().unwrap_or(&key);
            let consequence = schema::consequence(&key);
            let consequence = consequence.with_context(|| format!("{name}: {place} is unknown"))?;
            loaded.unsupported.insert(format!("{place}: {consequence}"));
        }
        Ok(file)
    }

    fn discover(&mut self, path: &Path) -> Result<()> {
        let groups = parse_yaml::<List<Group>>(&self.sources.read(path)?);
        let (groups, _) = groups.map_err(|error| anyhow!("{}: {error}", path.display()))?;
        self.discovered.insert(path.to_owned(), groups.unwrap_or_default());
        Ok(())
    }

    /// `files` are the files of targets that this load has read.
    fn job(
        &mut self,
        job: &Job,
        global: &Global,
        files: &mut BTreeSet<PathBuf>,
        loaded: &mut Loaded,
    ) -> Result<Drafts> {
        loaded.note_departures(job, global)?;
        let rules = loaded.compile("relabel_configs", &job.relabel_configs)?;
        let template = Template { job, global, rules };
        let mut drafts = loaded.draft(&template, job.static_configs.iter().flatten(), None);
        for pattern in job.file_sd_configs.iter().flatten().flat_map(|each| &each.files) {
            for path in
                loaded.tolerate(&job.job_name, self.sources.glob(pattern)).unwrap_or_default()
            {
                if files.insert(path.clone()) {
                    loaded.tolerate(&job.job_name, self.discover(&path));
                }
                let groups = self.discovered.get(&path).into_iter().flatten();
                drafts.extend(loaded.draft(&template, groups, Some(&path)));
            }
        }
        let http = http::http(job, drafts.iter().any(Draft::uses_tls), &mut self.sources);
        let sample_limit =
            [job.sample_limit, global.sample_limit].into_iter().flatten().find(|&n| n > 0);
        let method = Method {
            http: loaded.tolerate(&job.job_name, http).unwrap_or_else(Http::unusable),
            rules: loaded.compile("metric_relabel_configs", &job.metric_relabel_configs)?,
            external: pairs(&global.external_labels).map(|(k, v)| (k.into(), v.into())).collect(),
            honors_timestamps: job.honor_timestamps.unwrap_or(true),
            samples_max: sample_limit.unwrap_or(SAMPLES_MAX),
        };
        Ok(Drafts { drafts, method: Arc::new(method) })
    }
}

impl Loaded {
    /// Names the values, of keys that are supported, that the agent does not follow.
    fn note_departures(&mut self, job: &Job, global: &Global) -> Result<()> {
        let [interval, timeout] = timing(job, global);
        let mut note = |applies: bool, text: String| _ = applies && self.unsupported.insert(text);
        note(
            !positive_duration("scrape_interval", interval)?.as_millis().is_multiple_of(60_000),
            format!("scrape_interval {interval}: it is rounded to whole minutes, and at least one"),
        );
        let limit = positive_duration("scrape_timeout", timeout)?;
        note(
            limit > TIMEOUT_MAX,
            format!("scrape_timeout {timeout}: it is cut to {TIMEOUT_MAX:?}"),
        );
        if let Some(tls) = &job.tls_config {
            let place = format!("job {:?}: tls_config", job.job_name);
            note(
                tls.insecure_skip_verify == Some(true),
                format!("{place}.insecure_skip_verify: certificates are verified; give ca_file"),
            );
            note(
                tls.server_name.is_some() && tls.ca.is_none() && tls.ca_file.is_none(),
                format!("{place}.server_name without ca_file: the address is verified instead"),
            );
        }
        Ok(())
    }

    fn compile(&mut self, key: &str, configs: &List<RuleConfig>) -> Result<Vec<Rule>> {
        let compile = |(config, number)| {
            self.rules += 1;
            ensure!(self.rules <= RULES_MAX, "there are more than {RULES_MAX} relabelling rules");
            Rule::new(config).with_context(|| format!("{key}, rule {number}"))
        };
        configs.iter().flatten().zip(1..).map(compile).collect()
    }

    fn draft<'a>(
        &mut self,
        template: &Template<'_>,
        groups: impl Iterator<Item = &'a Group>,
        file: Option<&Path>,
    ) -> Vec<Draft> {
        let mut drafts = Vec::new();
        for Group { targets, labels } in groups {
            for address in targets.iter().flatten() {
                self.addresses += 1;
                if self.addresses > ADDRESSES_MAX {
                    self.faults.insert(format!("addresses past {ADDRESSES_MAX} are left out"));
                    return drafts;
                }
                // What stands before an `@` may be a password.
                let place = || format!("target {:?}", address.rsplit('@').next().unwrap_or(""));
                let draft = template.draft(address, labels, file).with_context(place);
                drafts.extend(self.tolerate(&template.job.job_name, draft).flatten());
            }
        }
        drafts
    }

    fn tolerate<T>(&mut self, job: &str, outcome: Result<T>) -> Option<T> {
        outcome.map_err(|error| self.faults.insert(format!("job {job:?}: {error:#}"))).ok()
    }
}
