//! The gateway's own metrics, and the page of all the process's.

use std::{
    collections::BTreeMap,
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
};
use parking_lot::Mutex;
use prometheus::{IntCounter, IntCounterVec, Opts, Registry, TextEncoder};
use twinmon_model::{Reason, Receipt};

use crate::{Gateway, failure::Failure};

/// Some senders hear no answer, and some show none, so the log names a case of each refusal.
const LOG_PAUSE: Duration = Duration::from_secs(3600);

pub(crate) struct Metrics {
    registry: Registry,
    requests: IntCounterVec,
    kept: IntCounterVec,
    refused: IntCounterVec,
    strangers: IntCounter,
    logged: Mutex<BTreeMap<(&'static str, Reason), Instant>>,
}

impl Metrics {
    pub(crate) fn new(registry: Registry) -> prometheus::Result<Self> {
        let counter = |name: &str, help: &str, labels: &[&str]| {
            let counter = IntCounterVec::new(Opts::new(name, help), labels)?;
            registry.register(Box::new(counter.clone())).map(|()| counter)
        };
        let strangers = IntCounter::new(
            "twinmon_graphite_strangers_total",
            "Graphite connections and datagrams from outside the senders' networks.",
        )?;
        registry.register(Box::new(strangers.clone()))?;
        Ok(Self {
            strangers,
            requests: counter(
                "twinmon_http_requests_total",
                "HTTP requests answered.",
                &["route", "code"],
            )?,
            kept: counter(
                "twinmon_http_samples_kept_total",
                "Samples written through the gateway and acknowledged by a node.",
                &["format"],
            )?,
            refused: counter(
                "twinmon_http_samples_refused_total",
                "Samples written through the gateway and turned away for good.",
                &["format", "reason"],
            )?,
            logged: Mutex::default(),
            registry,
        })
    }

    pub(crate) fn count_request(&self, route: &str, status: StatusCode) {
        self.requests.with_label_values(&[route, status.as_str()]).inc();
    }

    pub(crate) fn count_stranger(&self, sender: IpAddr) {
        self.strangers.inc();
        // Ever more rarely, so that no stranger can fill the log.
        if self.strangers.get().is_power_of_two() {
            tracing::warn!("graphite: refused {sender}, which no --graphite-from covers");
        }
    }

    pub(crate) fn count_samples(&self, format: &'static str, receipt: &Receipt) {
        self.kept.with_label_values(&[format]).inc_by(receipt.kept);
        for (reason, refusal) in receipt.refused.iter() {
            self.refused.with_label_values(&[format, reason.as_str()]).inc_by(refusal.count);
            let mut logged = self.logged.lock();
            if logged.get(&(format, reason)).is_none_or(|at| at.elapsed() > LOG_PAUSE) {
                logged.insert((format, reason), Instant::now());
                tracing::warn!("{format}: refused as {}: {}", reason.as_str(), refusal.example);
            }
        }
    }
}

pub(crate) async fn page(
    State(gateway): State<Arc<Gateway>>,
) -> Result<impl IntoResponse, Failure> {
    let registry = gateway.metrics.registry.clone();
    let failed =
        |error: &dyn ToString| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string());
    // Collectors may wait for the store's locks.
    let families = tokio::task::spawn_blocking(move || registry.gather()).await;
    let text = TextEncoder::new().encode_to_string(&families.map_err(|error| failed(&error))?);
    Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text.map_err(|error| failed(&error))?))
}
