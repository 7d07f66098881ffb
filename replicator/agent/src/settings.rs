//! The command line, and the checked settings that it stands for.

use std::{
    env,
    net::IpAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use reqwest::Url;
use twinmon_client::Spool;
use twinmon_formats::Options;
use twinmon_model::{INSTANCE_LABEL, Server, Timestamp, parse_duration};

/// The job of this machine's metrics, which is the one that node_exporter's rules expect.
pub const HOST_JOB: &str = "node";
/// The job of the agent's own metrics.
pub const AGENT_JOB: &str = "twinmon-agent";
/// A round must end well within its minute, or the next report would be skipped.
const SCRAPE_TIMEOUT_MAX: Duration = Duration::from_secs(45);
/// Each holds a connection, and a process commonly gets 1,024 descriptors.
const TARGETS_MAX: usize = 500;

/// Reports this machine and its exporters to twinmon, once a minute.
#[derive(clap::Parser)]
#[command(name = "twinmon-agent", version)]
pub struct Arguments {
    /// This machine's name in the `instance` label [default: its host name]
    #[arg(long, value_name = "SERVER")]
    name: Option<String>,
    /// A label for every series
    #[arg(long, value_name = "K=V")]
    label: Vec<String>,
    /// A Prometheus exporter to read, as in nginx=http://127.0.0.1:9113/metrics
    #[arg(long, value_name = "JOB=URL")]
    scrape: Vec<String>,
    /// How long an exporter may take, at most 45s
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_duration)]
    scrape_timeout: Duration,
    /// Where reports wait for a node [default: ~/.local/state/twinmon/spool, or spool-SERVER]
    #[arg(long, value_name = "DIR")]
    spool: Option<PathBuf>,
    /// The spool's size, past which its oldest reports are dropped
    #[arg(long, value_name = "MIB", default_value_t = (Spool::BYTES_DEFAULT >> 20) as u32)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    spool_size: u32,
    /// The collector's access file [default: $TWINMON_ACCESS, then the local single node's]
    #[arg(long, value_name = "FILE")]
    pub access: Option<PathBuf>,
    /// For tests: report for each time on standard input, and print it once that is spooled
    #[arg(long, hide = true)]
    pub times_from_input: bool,
}

/// What the agent is to do.
pub struct Settings {
    /// This machine.
    pub server: Server,
    /// How to label the agent's own metrics.
    pub agent: Options,
    /// How to label this machine's, unless an exporter reports them.
    pub host: Option<Options>,
    /// The exporters.
    pub targets: Vec<Target>,
    /// The spool's directory.
    pub spool: PathBuf,
    /// The spool's size.
    pub spool_bytes_max: u64,
}

/// One exporter.
pub struct Target {
    /// Its `job` label.
    pub job: String,
    /// Its `instance` label.
    pub server: Server,
    /// Where it answers. This may hold a password, so it is never logged.
    pub url: Url,
    /// How long it may take.
    pub timeout: Duration,
    /// How its series are labelled.
    pub options: Options,
}

impl Arguments {
    /// Checks everything that can be checked without the disk or the network.
    pub fn settings(&self) -> Result<Settings> {
        let uname = rustix::system::uname();
        let name = self.name.as_deref().map_or(uname.nodename().to_string_lossy(), Into::into);
        let server = Server::new(&name).context("--name")?;
        let targets = self.targets(&server)?;
        let is_host = |target: &Target| target.job == HOST_JOB && target.server == server;
        let host = self.options(HOST_JOB, &server)?;
        Ok(Settings {
            agent: self.options(AGENT_JOB, &server)?,
            host: (!targets.iter().any(is_host)).then_some(host),
            spool: self.spool.clone().map_or_else(|| self.default_spool(&server), Ok)?,
            spool_bytes_max: u64::from(self.spool_size) << 20,
            server,
            targets,
        })
    }

    fn options(&self, job: &str, server: &Server) -> Result<Options> {
        let mut options = Options::scrape(Timestamp(0), job, server.instance());
        for label in &self.label {
            match label.split_once('=') {
                Some((INSTANCE_LABEL, _)) => bail!("--label {label:?}: --name sets the instance"),
                Some(("job", _)) => bail!("--label {label:?}: each source has its own job"),
                _ => options.add_label(label).with_context(|| format!("--label {label:?}"))?,
            }
        }
        Ok(options)
    }

    fn targets(&self, this: &Server) -> Result<Vec<Target>> {
        let timeout = self.scrape_timeout;
        ensure!(
            !timeout.is_zero() && timeout <= SCRAPE_TIMEOUT_MAX,
            "--scrape-timeout must be above 0 and at most {SCRAPE_TIMEOUT_MAX:?}"
        );
        ensure!(self.scrape.len() <= TARGETS_MAX, "more than {TARGETS_MAX} --scrape targets");
        let spelled: Vec<_> = (self.scrape.iter().zip(1..))
            .map(|(text, at)| parse_target(text).with_context(|| format!("--scrape number {at}")))
            .collect::<Result<_>>()?;
        let mut targets: Vec<Target> = Vec::new();
        for (job, url) in &spelled {
            let local = spelled.iter().filter(|(other, url)| other == job && is_loopback(url));
            let port = url.port_or_known_default().unwrap_or_default();
            // Every machine has a 127.0.0.1:9100, so that would not tell them apart.
            let server = match (is_loopback(url), local.count()) {
                (true, 1) => this.clone(),
                (true, _) => Server::new(&format!("{this}:{port}"))?,
                (false, _) => Server::new(&format!("{}:{port}", url.host_str().unwrap_or("")))?,
            };
            ensure!(
                !targets.iter().any(|other| other.job == *job && other.server == server),
                "two --scrape targets have job {job:?} and instance \"{server}\"; give each its \
                 own job"
            );
            let options = self.options(job, &server)?;
            targets.push(Target { job: (*job).into(), server, url: url.clone(), timeout, options });
        }
        Ok(targets)
    }

    /// Each `--name` has its own, so that agents can share a machine. The host name has no part
    /// in it: a machine that is renamed must still find what it had spooled.
    fn default_spool(&self, server: &Server) -> Result<PathBuf> {
        let variable =
            |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let state = variable("STATE_DIRECTORY")
            .or_else(|| Some(variable("XDG_STATE_HOME")?.join("twinmon")))
            .or_else(|| Some(env::home_dir()?.join(".local/state/twinmon")))
            .context("there is no home directory for the spool; give --spool DIR")?;
        Ok(self.name.as_ref().map_or(state.join("spool"), |_| named_spool(&state, server)))
    }
}

fn named_spool(state: &Path, server: &Server) -> PathBuf {
    let name = server.instance();
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    match name.len() <= 200 && name.bytes().all(is_plain) {
        true => state.join(format!("spool-{name}")),
        false => state.join(format!("spool-{:016x}", server.stable_hash())),
    }
}

fn parse_target(text: &str) -> Result<(&str, Url)> {
    let advice = "write JOB=URL, as in nginx=http://127.0.0.1:9113/metrics";
    let (job, url) = text.split_once('=').context(advice)?;
    ensure!(!job.is_empty() && !job.contains("://"), advice);
    let url =
        Url::parse(url).with_context(|| format!("the URL of job {job:?} is bad; {advice}"))?;
    let is_http = matches!(url.scheme(), "http" | "https");
    ensure!(is_http, "the URL of job {job:?} must start with http:// or https://");
    ensure!(job != AGENT_JOB, "the job {AGENT_JOB:?} is the agent's own");
    Ok((job, url))
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']', '.']);
    match host.parse::<IpAddr>() {
        Ok(address) => address.to_canonical().is_loopback() || address.is_unspecified(),
        Err(_) => host.rsplit('.').next() == Some("localhost"),
    }
}

#[cfg(test)]
pub mod tests {
    use clap::Parser;

    use super::*;

    pub fn settings(words: &str) -> Result<Settings> {
        let line = format!("twinmon-agent --name web --spool unused {words}");
        Arguments::try_parse_from(line.split_whitespace())?.settings()
    }

    #[test]
    fn loopback_targets_take_this_machines_name() {
        let words = "--scrape a=http://127.0.0.2:1/ --scrape b=http://[::1]:2/?x=y \
            --scrape c=http://localhost:3 --scrape c=http://localhost:4 \
            --scrape c=https://user:secret@db.example/metrics";
        let Settings { targets, host, .. } = settings(words).unwrap();
        let instances: Vec<_> = targets.iter().map(|target| target.server.instance()).collect();
        assert_eq!(instances, ["web", "web", "web:3", "web:4", "db.example:443"]);
        assert!(host.is_some());
        assert!(settings("--scrape node=http://127.0.0.1:9100/metrics").unwrap().host.is_none());
    }

    #[test]
    fn bad_arguments_are_named_and_passwords_are_not() {
        for (words, complaint) in [
            ("--label dc", "NAME=VALUE"),
            ("--label a=1 --label a=2", "given twice"),
            ("--label instance=x", "--name sets"),
            ("--scrape http://u:secret@localhost/?a=b", "write JOB=URL"),
            ("--scrape a=localhost:9100", "must start with http://"),
            ("--scrape a=http://u:secret@[", "job \"a\" is bad"),
            ("--scrape a=http://localhost/x --scrape a=http://localhost/y", "its own job"),
            ("--scrape-timeout 1m", "at most 45s"),
            ("--spool-size 0", "--spool-size"),
        ] {
            let error = format!("{:#}", settings(words).err().unwrap());
            assert!(error.contains(complaint) && !error.contains("secret"), "{words}: {error}");
        }
    }

    #[test]
    fn a_name_cannot_lead_the_spool_out_of_its_directory() {
        let spool = |name| named_spool(Path::new("/state"), &Server::new(name).unwrap());
        assert_eq!(spool("web-1.lan"), Path::new("/state/spool-web-1.lan"));
        assert_eq!(spool("a/../../b").parent(), Some(Path::new("/state")));
    }
}
