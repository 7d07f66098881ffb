//! `label_replace` and `label_join`.

use regex::Regex;

use crate::{Labels, Series, answer::distinct, budget::Meter, error::Result};

/// Sets the label `target` of every series.
#[derive(Clone, Debug)]
pub(crate) struct Relabel {
    pub target: String,
    pub value: NewValue,
}

#[derive(Clone, Debug)]
pub(crate) enum NewValue {
    /// Leaves a series alone unless `regex` matches its label `source`.
    Replace {
        source: String,
        regex: Regex,
        replacement: String,
    },
    Join {
        sources: Vec<String>,
        separator: String,
    },
}

impl Relabel {
    pub fn apply(&self, mut all: Vec<Series>, meter: &mut Meter<'_>) -> Result<Vec<Series>> {
        for series in &mut all {
            // Charged before it is built: repeating a long label many times takes a short query.
            let bytes = series.labels.bytes() + self.target.len();
            meter.spend(0, bytes + self.value.bytes_max(&series.labels))?;
            if let Some(value) = self.value.of(&series.labels) {
                series.labels = series.labels.with(&self.target, &value);
            }
        }
        distinct(all, meter)
    }
}

impl NewValue {
    fn of(&self, labels: &Labels) -> Option<String> {
        match self {
            Self::Replace { source, regex, replacement } => {
                let mut value = String::new();
                regex.captures(labels.get(source))?.expand(replacement, &mut value);
                Some(value)
            }
            Self::Join { sources, separator } => Some(
                sources.iter().map(|name| labels.get(name)).collect::<Vec<_>>().join(separator),
            ),
        }
    }

    fn bytes_max(&self, labels: &Labels) -> usize {
        match self {
            Self::Replace { source, replacement, .. } => {
                replacement.len() + replacement.matches('$').count() * labels.get(source).len()
            }
            Self::Join { sources, separator } => {
                sources.iter().map(|name| labels.get(name).len() + separator.len()).sum()
            }
        }
    }
}
