//! Which series a read wants.
//!
//! Every matcher concerns either the server or the attribute, so a selector is tested against the
//! servers and against the attributes, never against their product.

use regex::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

use crate::{AttributeRef, INSTANCE_LABEL, SeriesKey, TimeRange, re2};

/// The most bytes in a regular expression.
const REGEX_BYTES_MAX: usize = 1 << 20;
/// The most memory that a compiled regular expression may take.
const REGEX_COMPILED_BYTES_MAX: usize = 16 << 20;

/// The series that match any of `selectors`, within `range`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Selection {
    /// Alternatives: a series needs to match only one.
    pub selectors: Vec<Selector>,
    /// The instants wanted.
    pub range: TimeRange,
}

impl Selection {
    /// The series that match `selector`, within `range`.
    pub fn new(selector: Selector, range: TimeRange) -> Self {
        Self { selectors: vec![selector], range }
    }
}

/// Matchers that must all hold. With none, it selects every series.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Selector(pub Vec<Matcher>);

impl Selector {
    /// Whether the matchers on `instance` accept it.
    pub fn matches_instance(&self, instance: &str) -> bool {
        self.0.iter().all(|matcher| matcher.label != INSTANCE_LABEL || matcher.matches(instance))
    }

    /// Whether all other matchers accept `attribute`.
    pub fn matches_attribute(&self, attribute: AttributeRef<'_>) -> bool {
        self.0.iter().all(|matcher| {
            matcher.label == INSTANCE_LABEL || matcher.matches(attribute.label(&matcher.label))
        })
    }

    /// Whether the series `key` is selected.
    pub fn matches(&self, key: &SeriesKey) -> bool {
        self.matches_instance(key.server.instance()) && self.matches_attribute(key.attribute.view())
    }

    /// The only values that `label` can have, sorted, if some matcher lists them.
    pub fn values_of(&self, label: &str) -> Option<&[String]> {
        let on_label = self.0.iter().filter(|matcher| matcher.label == label);
        on_label.filter_map(Matcher::accepted).min_by_key(|values| values.len())
    }
}

/// How a matcher compares.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Operator {
    /// `=`
    Equal,
    /// `!=`
    NotEqual,
    /// `=~`
    Matches,
    /// `!~`
    NotMatches,
}

/// A test of one label. An absent label has the empty value.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "Spelled", into = "Spelled")]
pub struct Matcher {
    label: String,
    operator: Operator,
    value: String,
    test: Test,
}

#[derive(Clone, Debug)]
enum Test {
    /// Sorted. Dashboards spell a choice of servers as `a|b|c`, which is looked up, not scanned for.
    OneOf(Vec<String>),
    /// A text followed by `.*`, or by `.+` if `more` is 1. Compiling it would take longer than a
    /// small query does.
    Prefix {
        text: String,
        more: usize,
    },
    Regex(Regex),
}

type Spelled = (String, Operator, String);

impl Matcher {
    /// A regular expression must match the whole value, and its `.` matches a newline too.
    pub fn new(label: &str, operator: Operator, value: &str) -> Result<Self, SelectorError> {
        let test = match operator {
            Operator::Equal | Operator::NotEqual => Test::OneOf(vec![value.to_owned()]),
            _ if value.len() > REGEX_BYTES_MAX => {
                return Err(SelectorError::RegexTooLong(value.len()));
            }
            _ => match alternatives(value).map(Test::OneOf).or_else(|| prefix(value)) {
                Some(test) => test,
                None => Test::Regex(Self::compile(value)?),
            },
        };
        Ok(Self { label: label.to_owned(), operator, value: value.to_owned(), test })
    }

    /// `label="value"`.
    pub fn equal(label: &str, value: &str) -> Self {
        let test = Test::OneOf(vec![value.to_owned()]);
        Self { label: label.to_owned(), operator: Operator::Equal, value: value.to_owned(), test }
    }

    /// Compiles `pattern` as matchers use it: as RE2, anchored at both ends, within the size limits.
    pub fn compile(pattern: &str) -> Result<Regex, SelectorError> {
        if pattern.len() > REGEX_BYTES_MAX {
            return Err(SelectorError::RegexTooLong(pattern.len()));
        }
        let pattern =
            re2::translate(pattern).map_err(|cause| SelectorError::Regex(cause.into()))?;
        RegexBuilder::new(&format!("^(?s:{pattern})$"))
            .size_limit(REGEX_COMPILED_BYTES_MAX)
            .build()
            .map_err(|error| SelectorError::Regex(error.to_string()))
    }

    /// The label that is tested.
    pub fn label(&self) -> &str {
        &self.label
    }

    /// How it is tested.
    pub fn operator(&self) -> Operator {
        self.operator
    }

    /// The value or regular expression that it is tested against.
    pub fn value(&self) -> &str {
        &self.value
    }

    /// Whether the label's value `value` passes.
    pub fn matches(&self, value: &str) -> bool {
        let found = match &self.test {
            Test::OneOf(values) => values.binary_search_by(|one| one.as_str().cmp(value)).is_ok(),
            Test::Prefix { text, more } => {
                value.strip_prefix(text).is_some_and(|rest| rest.len() >= *more)
            }
            Test::Regex(regex) => regex.is_match(value),
        };
        found == self.is_positive()
    }

    fn is_positive(&self) -> bool {
        matches!(self.operator, Operator::Equal | Operator::Matches)
    }

    fn accepted(&self) -> Option<&[String]> {
        match &self.test {
            Test::OneOf(values) if self.is_positive() => Some(values),
            _ => None,
        }
    }
}

/// The sorted values of a pattern that is only a choice of literal texts, maybe in brackets.
fn alternatives(pattern: &str) -> Option<Vec<String>> {
    let inner = pattern.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
    let mut characters = inner.unwrap_or(pattern).chars();
    let mut values = vec![String::new()];
    while let Some(character) = characters.next() {
        match character {
            '|' => values.push(String::new()),
            '\\' => values.last_mut()?.push(characters.next().filter(char::is_ascii_punctuation)?),
            '.' | '*' | '+' | '?' | '(' | ')' | '[' | ']' | '{' | '}' | '^' | '$' => return None,
            _ => values.last_mut()?.push(character),
        }
    }
    values.sort_unstable();
    values.dedup();
    Some(values)
}

fn prefix(pattern: &str) -> Option<Test> {
    let head = pattern.strip_suffix(".*").or_else(|| pattern.strip_suffix(".+"))?;
    let [text] = alternatives(head).filter(|_| !head.contains('|'))?.try_into().ok()?;
    Some(Test::Prefix { text, more: usize::from(pattern.ends_with('+')) })
}

impl TryFrom<Spelled> for Matcher {
    type Error = SelectorError;

    fn try_from((label, operator, value): Spelled) -> Result<Self, SelectorError> {
        Self::new(&label, operator, &value)
    }
}

impl From<Matcher> for Spelled {
    fn from(matcher: Matcher) -> Self {
        (matcher.label, matcher.operator, matcher.value)
    }
}

/// Why a matcher cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SelectorError {
    /// The regular expression is wrong, or too large once compiled.
    #[error("bad regular expression: {0}")]
    Regex(String),
    /// The regular expression's text is too long.
    #[error("a regular expression takes {0} bytes; the limit is {REGEX_BYTES_MAX}")]
    RegexTooLong(usize),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_choice_of_literals_matches_as_its_regex_would() {
        let choices = ["a|b", "(a|b)", r"a\.b|", "(a)|(b)", "a.b", r"(a\)|b)", ""];
        for pattern in choices.into_iter().chain([".*", ".+", "a.+", r"a\.*", "a|a.+", "(a).*"]) {
            let matcher = Matcher::new("x", Operator::Matches, pattern).unwrap();
            let regex = Matcher::compile(pattern).unwrap();
            for value in ["", "a", "b", "ab", "a.b", "a\nb", "a)"] {
                assert_eq!(matcher.matches(value), regex.is_match(value), "{pattern} {value}");
            }
        }
    }

    #[test]
    fn only_positive_matchers_list_values() {
        let selector = |operator| Selector(vec![Matcher::new("x", operator, "b|a").unwrap()]);
        assert_eq!(selector(Operator::Matches).values_of("x").unwrap(), ["a", "b"]);
        assert_eq!(selector(Operator::NotMatches).values_of("x"), None);
    }
}
