//! What a client counts.

use prometheus::{IntCounterVec, Opts, Registry};

pub(crate) struct Metrics {
    pub(crate) missed_samples: IntCounterVec,
    pub(crate) undelivered_samples: IntCounterVec,
    pub(crate) differing_pages: IntCounterVec,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let counter = |name: &str, label, help: &str| {
            IntCounterVec::new(Opts::new(name, help), &[label]).expect("the names are valid")
        };
        Self {
            missed_samples: counter(
                "twinmon_client_missed_samples_total",
                "node",
                "Samples of which a twin may not have its copy.",
            ),
            undelivered_samples: counter(
                "twinmon_client_undelivered_samples_total",
                "pair",
                "Samples in writes that neither twin acknowledged.",
            ),
            differing_pages: counter(
                "twinmon_client_differing_pages_total",
                "pair",
                "Pages of a read that were fetched from both twins and merged.",
            ),
        }
    }

    pub(crate) fn register(&self, registry: &Registry) {
        for counter in [&self.missed_samples, &self.undelivered_samples, &self.differing_pages] {
            if let Err(error) = registry.register(Box::new(counter.clone())) {
                tracing::warn!(%error, "cannot register a client's self-metrics");
            }
        }
    }
}
