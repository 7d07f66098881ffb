//! Prometheus's relabelling.

use std::{borrow::Cow, collections::BTreeMap};

use anyhow::{Result, bail, ensure};
use regex::Regex;
use serde::Deserialize;
use twinmon_model::{ATTRIBUTE_BYTES_MAX, LABELS_MAX, Matcher};

/// A label with an empty value is absent, and is never kept here.
pub type Labels<'a> = BTreeMap<Cow<'a, str>, Cow<'a, str>>;

/// One entry of `relabel_configs`. A key with no value is empty, and only an absent key has its
/// default, as in Prometheus.
#[derive(Deserialize)]
#[serde(default)]
pub struct RuleConfig {
    source_labels: Option<Vec<String>>,
    separator: Option<String>,
    regex: Option<String>,
    modulus: u64,
    target_label: Option<String>,
    replacement: Option<String>,
    action: String,
}

impl Default for RuleConfig {
    fn default() -> Self {
        Self {
            source_labels: None,
            separator: Some(";".into()),
            regex: Some("(.*)".into()),
            modulus: 0,
            target_label: None,
            replacement: Some("$1".into()),
            action: "replace".into(),
        }
    }
}

/// A rule that has been checked.
pub struct Rule {
    sources: Vec<String>,
    separator: String,
    regex: Regex,
    target: String,
    replacement: String,
    action: Action,
}

#[derive(Clone, Copy)]
enum Action {
    Replace,
    Lowercase,
    Uppercase,
    HashMod(u64),
    /// Each of these three holds what its test must give for the series, or the label, to stay.
    Match(bool),
    Equal(bool),
    LabelMatch(bool),
    LabelMap,
}

impl Rule {
    pub fn new(config: &RuleConfig) -> Result<Self> {
        use Action::*;
        let name = config.action.to_lowercase();
        let action = match &*name {
            "replace" => Replace,
            "lowercase" => Lowercase,
            "uppercase" => Uppercase,
            "hashmod" => HashMod(config.modulus),
            "keep" | "drop" => Match(name == "keep"),
            "keepequal" | "dropequal" => Equal(name == "keepequal"),
            "labelkeep" | "labeldrop" => LabelMatch(name == "labelkeep"),
            "labelmap" => LabelMap,
            _ => bail!("there is no action {name:?}"),
        };
        let text = |field: &Option<String>| field.clone().unwrap_or_default();
        let (sources, target) = (config.source_labels.clone(), text(&config.target_label));
        match action {
            HashMod(0) => bail!("hashmod needs a modulus"),
            LabelMatch(_) => {
                ensure!(sources.is_none() && target.is_empty(), "{name} takes a regex")
            }
            Match(_) | LabelMap => {}
            _ => ensure!(!target.is_empty(), "{name} needs a target_label"),
        }
        Ok(Self {
            sources: sources.unwrap_or_default(),
            separator: text(&config.separator),
            regex: Matcher::compile(&text(&config.regex))?,
            replacement: text(&config.replacement),
            target,
            action,
        })
    }

    fn apply(&self, labels: &mut Labels<'_>) -> Result<bool> {
        let sources: Vec<_> = self.sources.iter().map(|name| get(labels, name)).collect();
        let value = sources.join(&self.separator);
        match self.action {
            Action::Match(wanted) => return Ok(self.regex.is_match(&value) == wanted),
            Action::Equal(wanted) => return Ok((get(labels, &self.target) == value) == wanted),
            Action::LabelMatch(wanted) => {
                labels.retain(|name, _| self.regex.is_match(name) == wanted)
            }
            Action::Lowercase => set(labels, self.target.clone(), value.to_lowercase()),
            Action::Uppercase => set(labels, self.target.clone(), value.to_uppercase()),
            Action::HashMod(modulus) => {
                let hash = u128::from_be_bytes(md5::compute(&value).0) as u64;
                set(labels, self.target.clone(), (hash % modulus).to_string());
            }
            Action::Replace => {
                if let Some([name, value]) = self.expand(&value, [&self.target, &self.replacement])
                {
                    set(labels, name, value);
                }
            }
            Action::LabelMap => {
                for (name, value) in labels.clone() {
                    if let Some([name]) = self.expand(&name, [&self.replacement]) {
                        set(labels, name, value.into_owned());
                    }
                }
            }
        }
        // Each rule could otherwise double them.
        let bytes: usize = labels.iter().map(|(name, value)| name.len() + value.len()).sum();
        ensure!(
            bytes <= 2 * ATTRIBUTE_BYTES_MAX && labels.len() <= 2 * LABELS_MAX,
            "relabelling makes too many labels, or too long ones"
        );
        Ok(true)
    }

    fn expand<const N: usize>(&self, text: &str, templates: [&str; N]) -> Option<[String; N]> {
        let groups = self.regex.captures(text)?;
        Some(templates.map(|template| {
            let mut expanded = String::new();
            groups.expand(template, &mut expanded);
            expanded
        }))
    }
}

/// Applies `rules` in turn, and returns whether the target or series stays.
pub fn relabel(rules: &[Rule], labels: &mut Labels<'_>) -> Result<bool> {
    for rule in rules {
        if !rule.apply(labels)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// The value of `name`, which is empty if there is no such label.
pub fn get<'a>(labels: &'a Labels<'_>, name: &str) -> &'a str {
    labels.get(name).map_or("", |value| value)
}

fn set(labels: &mut Labels<'_>, name: String, value: String) {
    if value.is_empty() {
        labels.remove(&*name);
    } else if !name.is_empty() {
        labels.insert(name.into(), value.into());
    }
}
