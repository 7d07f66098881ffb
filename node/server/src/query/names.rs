//! The names of series, spelled so that they can be pasted back as selectors.

use std::collections::HashMap;

use twinmon_model::NAME_LABEL;
use twinmon_query::{Labels, parse_selector};

#[derive(Default)]
pub struct Speller {
    /// Whether each metric name can stand before the braces. A keyword cannot.
    is_bare: HashMap<String, bool>,
}

impl Speller {
    pub fn spell(&mut self, labels: &Labels) -> String {
        let metric = labels.get(NAME_LABEL);
        let parses = || is_plain(&metric.replace(':', "_")) && parse_selector(metric).is_ok();
        let is_bare = *self.is_bare.entry(metric.to_owned()).or_insert_with(parses);
        let mut parts = Vec::from_iter((!is_bare && !metric.is_empty()).then(|| quote(metric)));
        for (name, value) in labels.iter().filter(|(name, _)| *name != NAME_LABEL) {
            let name = if is_plain(name) { name.to_owned() } else { quote(name) };
            parts.push(format!("{name}={}", quote(value)));
        }
        match is_bare {
            true if parts.is_empty() => metric.to_owned(),
            true => format!("{metric}{{{}}}", parts.join(", ")),
            false => format!("{{{}}}", parts.join(", ")),
        }
    }
}

fn is_plain(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// A PromQL string with nothing in it that a terminal would obey.
fn quote(text: &str) -> String {
    let mut quoted = String::from('"');
    for character in text.chars() {
        match (character, u32::from(character)) {
            ('"' | '\\' | '\n' | '\r' | '\t', _) => quoted.extend(character.escape_debug()),
            _ if character == '\'' || character.escape_debug().len() == 1 => quoted.push(character),
            (_, code @ ..=0xffff) => quoted += &format!("\\u{code:04x}"),
            (_, code) => quoted += &format!("\\U{code:08x}"),
        }
    }
    quoted + "\""
}
