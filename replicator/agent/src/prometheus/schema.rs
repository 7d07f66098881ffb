//! The parts of Prometheus's files that the agent reads, and the names of those that it does not.

use std::{collections::BTreeMap, path::PathBuf};

use serde::Deserialize;

use super::relabel::RuleConfig;

/// A key with no value is as good as none.
pub type List<T> = Option<Vec<T>>;
pub type LabelMap = Option<BTreeMap<String, Option<String>>>;

#[derive(Default, Deserialize)]
pub struct File {
    pub global: Option<Global>,
    pub scrape_configs: List<Job>,
    pub scrape_config_files: List<PathBuf>,
}

#[derive(Default, Deserialize)]
pub struct Global {
    pub scrape_interval: Option<String>,
    pub scrape_timeout: Option<String>,
    pub sample_limit: Option<usize>,
    pub external_labels: LabelMap,
}

#[derive(Deserialize)]
pub struct Job {
    pub job_name: String,
    pub scrape_interval: Option<String>,
    pub scrape_timeout: Option<String>,
    pub scheme: Option<String>,
    pub metrics_path: Option<String>,
    pub params: Option<BTreeMap<String, Vec<String>>>,
    pub honor_labels: Option<bool>,
    pub honor_timestamps: Option<bool>,
    pub sample_limit: Option<usize>,
    pub follow_redirects: Option<bool>,
    pub proxy_url: Option<String>,
    pub no_proxy: Option<String>,
    pub basic_auth: Option<BasicAuth>,
    pub authorization: Option<Authorization>,
    pub bearer_token: Option<String>,
    pub bearer_token_file: Option<PathBuf>,
    pub tls_config: Option<Tls>,
    pub static_configs: List<Group>,
    pub file_sd_configs: List<FileDiscovery>,
    pub relabel_configs: List<RuleConfig>,
    pub metric_relabel_configs: List<RuleConfig>,
}

#[derive(Deserialize)]
pub struct BasicAuth {
    pub username: Option<String>,
    pub username_file: Option<PathBuf>,
    pub password: Option<String>,
    pub password_file: Option<PathBuf>,
}

#[derive(Deserialize)]
pub struct Authorization {
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub credentials: Option<String>,
    pub credentials_file: Option<PathBuf>,
}

#[derive(Default, Deserialize)]
pub struct Tls {
    pub ca: Option<String>,
    pub ca_file: Option<PathBuf>,
    pub cert: Option<String>,
    pub cert_file: Option<PathBuf>,
    pub key: Option<String>,
    pub key_file: Option<PathBuf>,
    pub server_name: Option<String>,
    pub insecure_skip_verify: Option<bool>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Group {
    pub targets: List<String>,
    pub labels: LabelMap,
}

#[derive(Deserialize)]
pub struct FileDiscovery {
    pub files: Vec<PathBuf>,
}

/// Keys of Prometheus that have no effect here, by what follows from that.
const UNSUPPORTED: [(&str, &str); 6] = [
    (
        "rule_files alerting evaluation_interval rule_query_offset",
        "the agent evaluates no rules and sends no alerts",
    ),
    ("remote_write remote_read storage otlp", "samples go to twinmon alone"),
    ("refresh_interval", "files are checked every minute"),
    (
        "oauth2 http_headers proxy_from_environment proxy_connect_header username_ref \
         password_ref credentials_ref ca_ref cert_ref key_ref min_version max_version",
        "targets are asked without it",
    ),
    (
        "body_size_limit target_limit label_limit label_name_length_limit \
         label_value_length_limit keep_dropped_targets native_histogram_bucket_limit",
        "the agent's own limits apply",
    ),
    (
        "tracing runtime query_log_file scrape_failure_log_file enable_http2 enable_compression \
         scrape_protocols fallback_scrape_protocol track_timestamps_staleness extra_scrape_metrics \
         scrape_classic_histograms always_scrape_classic_histograms scrape_native_histograms \
         convert_classic_histograms_to_nhcb native_histogram_min_bucket_factor \
         metric_name_validation_scheme metric_name_escaping_scheme",
        "it has no effect",
    ),
];

/// What follows from leaving out the key at `path`, or nothing if Prometheus has no such key.
pub fn consequence(path: &str) -> Option<&'static str> {
    let key = path.rsplit('.').next()?;
    let listed = UNSUPPORTED.iter().find(|(keys, _)| keys.split(' ').any(|known| known == key));
    let discovery = key.ends_with("_sd_configs").then_some("its targets are not scraped");
    listed.map(|(_, consequence)| *consequence).or(discovery)
}

/// The labels of `map` that have a value.
pub fn pairs(map: &LabelMap) -> impl Iterator<Item = (&str, &str)> {
    let all = map.iter().flatten().map(|(name, value)| (&**name, value.as_deref().unwrap_or("")));
    all.filter(|(_, value)| !value.is_empty())
}
