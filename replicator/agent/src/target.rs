//! An exporter to read, however it was configured.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use reqwest::{
    Client, ClientBuilder, RequestBuilder, Url,
    header::{AUTHORIZATION, HeaderValue},
};
use twinmon_formats::{Clash, Options};
use twinmon_model::{Attribute, INSTANCE_LABEL, Server};

use crate::{prometheus::relabel::Rule, settings::AGENT_JOB};

/// A round must end well within its minute, or the next report would be skipped.
pub const TIMEOUT_MAX: Duration = Duration::from_secs(45);
/// The most samples of one scrape, before relabelling.
pub const SAMPLES_MAX: usize = 200_000;
/// Each holds a connection, and a process commonly gets 1,024 descriptors.
const TARGETS_MAX: usize = 500;

/// One exporter.
pub struct Target {
    /// Its `job` label.
    pub job: String,
    /// Its `instance` label.
    pub server: Server,
    /// Where it answers. This may hold a password, so it is never logged.
    pub url: Url,
    /// It is read in one round of so many.
    pub rounds: u32,
    /// How long it may take.
    pub timeout: Duration,
    /// How its series are labelled. No two targets have the same labels.
    pub options: Options,
    pub method: Arc<Method>,
}

/// A target whose `instance` may still depend on the others.
#[derive(Clone)]
pub struct Draft {
    pub url: Url,
    /// The `instance` of a target that is elsewhere and has been given none.
    pub address: String,
    pub instance: Option<String>,
    /// All but `instance`.
    pub labels: Vec<(String, String)>,
    pub clash: Clash,
    pub interval: Duration,
    pub timeout: Duration,
}

/// The targets of one job, or of the command line.
#[derive(Clone)]
pub struct Drafts {
    pub drafts: Vec<Draft>,
    pub method: Arc<Method>,
}

/// How a job's targets are asked, and what becomes of their samples.
pub struct Method {
    pub http: Http,
    pub rules: Vec<Rule>,
    /// Added last, to series that lack them.
    pub external: Vec<(String, String)>,
    pub honors_timestamps: bool,
    /// After relabelling.
    pub samples_max: usize,
}

impl Method {
    /// Takes samples as they come.
    pub fn plain(http: Http) -> Self {
        let (rules, external) = Default::default();
        Self { http, rules, external, honors_timestamps: true, samples_max: SAMPLES_MAX }
    }
}

impl Draft {
    pub fn uses_tls(&self) -> bool {
        self.url.scheme() == "https"
    }

    fn job(&self) -> &str {
        self.labels.iter().find(|(name, _)| name == "job").map_or("", |(_, job)| job)
    }

    /// Every machine has a 127.0.0.1:9100, so that would not tell them apart.
    fn local_port(&self) -> Option<u16> {
        let host = self.url.host_str()?.trim_matches(['[', ']', '.']);
        let is_loopback = match host.parse::<IpAddr>() {
            Ok(address) => address.to_canonical().is_loopback() || address.is_unspecified(),
            Err(_) => host.rsplit('.').next() == Some("localhost"),
        };
        self.url.port_or_known_default().filter(|_| is_loopback && self.instance.is_none())
    }

    fn finish(
        &self,
        instance: &str,
        common: &[(String, String)],
        method: &Arc<Method>,
    ) -> Result<Target> {
        ensure!(self.job() != AGENT_JOB, "the job {AGENT_JOB:?} is the agent's own");
        let mut labels: BTreeMap<_, _> = common.iter().chain(&self.labels).cloned().collect();
        Attribute::new("any", labels.iter().map(|(name, value)| (&**name, &**value)))?;
        labels.insert(INSTANCE_LABEL.into(), instance.into());
        let (labels, clash) = (labels.into_iter().collect(), self.clash);
        Ok(Target {
            job: self.job().to_owned(),
            server: Server::new(instance)?,
            url: self.url.clone(),
            rounds: (self.interval.as_secs_f64() / 60.0).round().max(1.0) as u32,
            timeout: self.timeout.min(TIMEOUT_MAX),
            options: Options { labels, clash, normalize_bounds: true, ..Options::default() },
            method: method.clone(),
        })
    }
}

/// Names the targets of the machine `this`, and gives each the `common` labels that it lacks.
/// One that cannot be a target is left out, and explained in `faults`.
pub fn resolve(
    jobs: &[Drafts],
    this: &Server,
    common: &[(String, String)],
    faults: &mut BTreeSet<String>,
) -> Vec<Target> {
    let mut ports = BTreeMap::<_, BTreeSet<_>>::new();
    let drafts = jobs.iter().flat_map(|job| job.drafts.iter().map(|draft| (draft, &job.method)));
    drafts
        .clone()
        .for_each(|(draft, _)| ports.entry(draft.job()).or_default().extend(draft.local_port()));
    let mut targets: Vec<Target> = Vec::new();
    for (draft, method) in drafts {
        let instance = match draft.local_port() {
            Some(_) if ports[draft.job()].len() == 1 => this.instance().to_owned(),
            Some(port) => format!("{}:{port}", this.instance()),
            None => draft.instance.as_ref().unwrap_or(&draft.address).clone(),
        };
        let add = |target: Target| {
            match targets.iter().find(|other| other.options.labels == target.options.labels) {
                Some(same) => {
                    ensure!(same.url == target.url, "it is there twice; give each its own job")
                }
                None => targets.push(target),
            }
            Ok(())
        };
        if let Err(error) = draft.finish(&instance, common, method).and_then(add) {
            faults.insert(format!("job {:?}: instance {instance:?}: {error:#}", draft.job()));
        }
        if targets.len() > TARGETS_MAX {
            targets.pop();
            faults.insert(format!("there are more than {TARGETS_MAX} targets"));
            break;
        }
    }
    targets
}

/// How to ask a job's targets.
pub struct Http {
    /// Nothing if the job's settings are at fault: it is then not asked at all.
    client: Option<Client>,
    credential: Option<Credential>,
}

pub enum Credential {
    Basic(String, Option<String>),
    Header(HeaderValue),
}

impl Credential {
    pub fn header(kind: &str, secret: &str) -> Result<Self> {
        let mut value = HeaderValue::try_from(format!("{kind} {secret}"))
            .context("the credential has a character that no header may have")?;
        value.set_sensitive(true);
        Ok(Self::Header(value))
    }
}

impl Http {
    /// The system's certificates cost memory, and a small machine may have none, so they are read
    /// only if `needs_roots`.
    pub fn builder(needs_roots: bool) -> ClientBuilder {
        // It fails only if a provider is installed already.
        (*twinmon_client::crypto_provider()).clone().install_default().ok();
        // As in Prometheus, the proxy that the environment names is not for exporters.
        let builder = Client::builder()
            .no_proxy()
            .user_agent(concat!("twinmon-agent/", env!("CARGO_PKG_VERSION")));
        if needs_roots { builder } else { builder.tls_certs_only([]) }
    }

    pub fn new(builder: ClientBuilder, credential: Option<Credential>) -> Result<Self> {
        Ok(Self { client: Some(builder.build().context("cannot set up HTTP")?), credential })
    }

    pub fn unusable() -> Self {
        Self { client: None, credential: None }
    }

    pub fn get(&self, url: Url) -> Result<RequestBuilder> {
        let request = self.client.as_ref().context("its job's settings are at fault")?.get(url);
        Ok(match &self.credential {
            Some(Credential::Basic(user, password)) => request.basic_auth(user, password.as_ref()),
            Some(Credential::Header(value)) => request.header(AUTHORIZATION, value),
            None => request,
        })
    }
}
