//! What a sender, or the operator, says about every series of an input.

use std::borrow::Cow;

use twinmon_model::{Attribute, INSTANCE_LABEL, NAME_LABEL, NameError, Server, Timestamp};

/// The labels of one series as its input gave them, `__name__` and `instance` among them.
pub(crate) type Labels<'a> = Vec<(Cow<'a, str>, Cow<'a, str>)>;

/// Applies to every format.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The time of samples that give none.
    pub time: Timestamp,
    /// Added to the time of samples that give one.
    pub shift_ms: i64,
    /// The server of series that name none.
    pub server: Option<Server>,
    /// Added to every series. `instance` may be among them.
    pub labels: Vec<(String, String)>,
    /// What happens to a series that already has one of `labels`.
    pub clash: Clash,
    /// Removed from every series, before `labels` are added.
    pub dropped: Vec<String>,
    /// Spell the `le` of histograms and the `quantile` of summaries as a scraping Prometheus does.
    pub normalize_bounds: bool,
    /// Bring each series' samples together, so that a node can compress them at once.
    pub deep: bool,
}

/// Decides between a series' own label and an added one of the same name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Clash {
    /// The added label wins.
    #[default]
    Replace,
    /// The added label wins, and the series' own is renamed `exported_NAME`, as in a scrape.
    Export,
    /// The series' own label wins, as with Prometheus's `honor_labels`.
    Keep,
}

impl Options {
    /// Takes series as they come. Samples without a time are at `time`.
    pub fn new(time: Timestamp) -> Self {
        Self { time, ..Self::default() }
    }

    /// Labels series as Prometheus does when it scrapes `instance` of `job` at `time`.
    pub fn scrape(time: Timestamp, job: &str, instance: &str) -> Self {
        let labels = [("job", job), (INSTANCE_LABEL, instance)];
        Self {
            labels: labels.map(|(name, value)| (name.to_owned(), value.to_owned())).into(),
            clash: Clash::Export,
            normalize_bounds: true,
            ..Self::new(time)
        }
    }

    /// Adds a label spelled `NAME=VALUE`.
    pub fn add_label(&mut self, spelled: &str) -> Result<(), LabelError> {
        let (name, value) = spelled.split_once('=').ok_or(LabelError::Spelling)?;
        if name == NAME_LABEL {
            return Err(LabelError::MetricName);
        }
        if self.added(name).is_some() {
            return Err(NameError::RepeatedLabel(name.to_owned()).into());
        }
        match name {
            INSTANCE_LABEL => drop(Server::new(value)?),
            _ => {
                let others = self.labels.iter().map(|(name, value)| (&**name, &**value));
                let others = others.filter(|(name, _)| *name != INSTANCE_LABEL);
                Attribute::new("any", others.chain([(name, value)]))?;
            }
        }
        self.labels.push((name.to_owned(), value.to_owned()));
        Ok(())
    }

    /// Has the label `name` removed from every series.
    pub fn drop_label(&mut self, name: &str) -> Result<(), LabelError> {
        match name {
            NAME_LABEL => return Err(LabelError::MetricName),
            "" => return Err(NameError::EmptyLabel.into()),
            _ if self.dropped.len() == twinmon_model::LABELS_MAX => {
                return Err(NameError::TooManyLabels.into());
            }
            _ => self.dropped.push(name.to_owned()),
        }
        Ok(())
    }

    /// Whether the same spelling always gives the same attribute under both.
    pub(crate) fn relabels_like(&self, other: &Self) -> bool {
        // A bound's spelling also depends on the `# TYPE` before it.
        !(self.normalize_bounds || other.normalize_bounds)
            && (&self.labels, self.clash, &self.dropped)
                == (&other.labels, other.clash, &other.dropped)
    }

    fn added(&self, label: &str) -> Option<&str> {
        self.labels.iter().find(|(name, _)| name == label).map(|(_, value)| &**value)
    }

    pub(crate) fn instance_rule(&self) -> InstanceRule {
        let added = self.added(INSTANCE_LABEL);
        let fallback = added.or(self.server.as_ref().map(Server::instance)).unwrap_or_default();
        InstanceRule {
            fallback: fallback.as_bytes().to_vec(),
            ignores_own: (added.is_some() && self.clash != Clash::Keep)
                || self.dropped.iter().any(|name| name == INSTANCE_LABEL),
            exports_own: added.is_some() && self.clash == Clash::Export,
        }
    }

    /// Drops and adds labels. `instance` is left to the [`InstanceRule`].
    pub(crate) fn relabel<'a>(&'a self, labels: &mut Labels<'a>) {
        labels.retain(|(name, value)| {
            !value.is_empty() && !self.dropped.iter().any(|dropped| dropped == name)
        });
        for (name, value) in &self.labels {
            match (labels.iter().position(|(own, _)| own == name), self.clash) {
                (None, _) => {}
                (Some(_), Clash::Keep) => continue,
                (Some(at), Clash::Replace) => drop(labels.remove(at)),
                (Some(at), Clash::Export) => labels[at].0 = self.exported(name, labels).into(),
            }
            labels.push((name.into(), value.into()));
        }
    }

    fn exported(&self, name: &str, labels: &Labels<'_>) -> String {
        let mut name = format!("exported_{name}");
        while self.added(&name).is_some() || labels.iter().any(|(own, _)| *own == name) {
            name.insert_str(0, "exported_");
        }
        name
    }
}

/// What the options mean for `instance`, worked out once since it is asked for every sample.
#[derive(Debug, Default)]
pub(crate) struct InstanceRule {
    fallback: Vec<u8>,
    ignores_own: bool,
    /// A series' own `instance` becomes part of its attribute.
    pub(crate) exports_own: bool,
}

impl InstanceRule {
    /// The `instance` of a series that came with `own`. Either may be empty.
    #[inline]
    pub(crate) fn apply<'a>(&'a self, own: &'a [u8]) -> &'a [u8] {
        if self.ignores_own || own.is_empty() { &self.fallback } else { own }
    }
}

/// Why a label cannot be added or dropped.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LabelError {
    /// There is no `=`.
    #[error("write a label as NAME=VALUE")]
    Spelling,
    /// It is `__name__`.
    #[error("the name of a metric cannot be set or dropped")]
    MetricName,
    /// No series could carry it.
    #[error(transparent)]
    Name(#[from] NameError),
}
