//! What senders say about their metrics.

/// The description of one metric family. Texts that were not given are empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Metadata {
    /// The family's name, without suffixes such as `_bucket`.
    pub family: String,
    /// Its type.
    pub kind: MetricKind,
    /// What it measures.
    pub help: String,
    /// Its unit.
    pub unit: String,
}

impl Metadata {
    /// Roughly the memory that it takes.
    pub fn size_bytes(&self) -> usize {
        size_of::<Self>() + self.family.len() + self.help.len() + self.unit.len()
    }
}

/// The type of a metric family, in the order of remote write's numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "the types are those of OpenMetrics")]
pub enum MetricKind {
    #[default]
    Unknown,
    Counter,
    Gauge,
    Histogram,
    GaugeHistogram,
    Summary,
    Info,
    StateSet,
}

const KINDS: [(MetricKind, &str); 8] = [
    (MetricKind::Unknown, "unknown"),
    (MetricKind::Counter, "counter"),
    (MetricKind::Gauge, "gauge"),
    (MetricKind::Histogram, "histogram"),
    (MetricKind::GaugeHistogram, "gaugehistogram"),
    (MetricKind::Summary, "summary"),
    (MetricKind::Info, "info"),
    (MetricKind::StateSet, "stateset"),
];

impl MetricKind {
    /// The word for it in `# TYPE` lines and in the metadata API.
    pub fn as_str(self) -> &'static str {
        KINDS[self as usize].1
    }

    pub(crate) fn from_word(word: &str) -> Self {
        KINDS.iter().find(|kind| kind.1 == word).map_or(Self::Unknown, |kind| kind.0)
    }

    pub(crate) fn from_number(number: u64) -> Self {
        KINDS.get(number as usize).map_or(Self::Unknown, |kind| kind.0)
    }
}
