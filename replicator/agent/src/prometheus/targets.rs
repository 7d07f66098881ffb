//! From a job and an address to a target, in Prometheus's steps.

use std::{collections::BTreeMap, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use reqwest::Url;
use twinmon_formats::Clash;
use twinmon_model::{INSTANCE_LABEL, parse_duration};

use super::{
    relabel::{Labels, Rule, get, relabel},
    schema::{Global, Job, LabelMap, pairs},
};
use crate::target::Draft;

const INTERVAL_LABEL: &str = "__scrape_interval__";
const TIMEOUT_LABEL: &str = "__scrape_timeout__";

/// What the targets of one job share.
pub struct Template<'a> {
    pub job: &'a Job,
    pub global: &'a Global,
    pub rules: Vec<Rule>,
}

/// A job's own interval and timeout, or else the global ones, or else Prometheus's defaults.
pub fn timing<'a>(job: &'a Job, global: &'a Global) -> [&'a str; 2] {
    [
        job.scrape_interval.as_deref().or(global.scrape_interval.as_deref()).unwrap_or("1m"),
        job.scrape_timeout.as_deref().or(global.scrape_timeout.as_deref()).unwrap_or("10s"),
    ]
}

pub fn positive_duration(name: &str, text: &str) -> Result<Duration> {
    let duration = parse_duration(text).with_context(|| name.to_owned())?;
    ensure!(!duration.is_zero(), "{name} must be above 0");
    Ok(duration)
}

impl Template<'_> {
    /// The target at `address`, unless relabelling drops it.
    pub fn draft(
        &self,
        address: &str,
        own: &LabelMap,
        file: Option<&Path>,
    ) -> Result<Option<Draft>> {
        let job = self.job;
        let [interval, timeout] = timing(job, self.global);
        let defaults = [
            ("job", &*job.job_name),
            ("__scheme__", job.scheme.as_deref().unwrap_or("http")),
            ("__metrics_path__", job.metrics_path.as_deref().unwrap_or("/metrics")),
            (INTERVAL_LABEL, interval),
            (TIMEOUT_LABEL, timeout),
        ];
        let mut parameters = job.params.clone().unwrap_or_default();
        let mut labels = Labels::new();
        for (name, values) in &parameters {
            labels.extend(
                values.first().map(|v| (format!("__param_{name}").into(), v.clone().into())),
            );
        }
        let given = defaults.into_iter().chain(pairs(own)).chain([("__address__", address)]);
        labels.extend(given.map(|(name, value)| (name.into(), value.into())));
        labels.extend(file.map(|path| ("__meta_filepath".into(), path.to_string_lossy())));
        labels.retain(|_, value| !value.is_empty());
        if !relabel(&self.rules, &mut labels)? {
            return Ok(None);
        }
        let url = url(&labels, &mut parameters)?;
        let public = labels.iter().filter(|(name, _)| !name.starts_with("__"));
        let public = public.filter(|(name, _)| *name != INSTANCE_LABEL);
        Ok(Some(Draft {
            url,
            address: get(&labels, "__address__").to_owned(),
            instance: labels.get(INSTANCE_LABEL).map(|instance| instance.to_string()),
            labels: public.map(|(name, value)| (name.to_string(), value.to_string())).collect(),
            clash: if job.honor_labels == Some(true) { Clash::Keep } else { Clash::Export },
            interval: positive_duration(INTERVAL_LABEL, get(&labels, INTERVAL_LABEL))?,
            timeout: positive_duration(TIMEOUT_LABEL, get(&labels, TIMEOUT_LABEL))?,
        }))
    }
}

fn url(labels: &Labels<'_>, parameters: &mut BTreeMap<String, Vec<String>>) -> Result<Url> {
    let (scheme, address) = (get(labels, "__scheme__"), get(labels, "__address__"));
    ensure!(matches!(scheme, "http" | "https"), "its scheme is neither http nor https");
    let advice = "its address is not HOST or HOST:PORT";
    ensure!(!address.contains(['/', '?', '#', '@', '\\']), advice);
    // Go takes a missing host for this machine.
    let host = if address.starts_with(':') { "localhost" } else { "" };
    let mut url = Url::parse(&format!("{scheme}://{host}{address}")).context(advice)?;
    url.set_path(get(labels, "__metrics_path__"));
    for (name, value) in labels {
        if let Some(name) = name.strip_prefix("__param_") {
            let values = parameters.entry(name.to_owned()).or_default();
            values.splice(..values.len().min(1), [value.to_string()]);
        }
    }
    for (name, values) in parameters {
        values.iter().for_each(|value| _ = url.query_pairs_mut().append_pair(name, value));
    }
    Ok(url)
}
