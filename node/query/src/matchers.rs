//! Remembers compiled regular expressions. A dashboard sends the same ones again and again, and
//! compiling one takes longer than a small query does.

use std::collections::VecDeque;

use parking_lot::Mutex;
use serde::{Deserialize, Deserializer, de::Error};
use twinmon_model::{Matcher, Operator, Selection, Selector, SelectorError, TimeRange};

/// How many are remembered.
const RECENT_MAX: usize = 256;

static RECENT: Mutex<VecDeque<Matcher>> = Mutex::new(VecDeque::new());

/// Whether `pattern` is sure to be small. Counted repetitions and Unicode classes can compile to
/// megabytes.
pub(crate) fn is_cheap(pattern: &str) -> bool {
    pattern.len() < 256 && !["{", r"\p", r"\P"].iter().any(|part| pattern.contains(part))
}

/// Like [`Matcher::new`].
pub(crate) fn matcher(
    label: &str,
    operator: Operator,
    value: &str,
) -> Result<Matcher, SelectorError> {
    if !is_cheap(value) || matches!(operator, Operator::Equal | Operator::NotEqual) {
        return Matcher::new(label, operator, value);
    }
    let is_same = |known: &&Matcher| {
        known.value() == value && known.label() == label && known.operator() == operator
    };
    if let Some(known) = RECENT.lock().iter().find(is_same) {
        return Ok(known.clone());
    }
    let new = Matcher::new(label, operator, value)?;
    let mut recent = RECENT.lock();
    recent.truncate(RECENT_MAX - 1);
    recent.push_front(new.clone());
    Ok(new)
}

/// Reads a serialised [`Selection`] by way of [`matcher`].
pub(crate) fn selection<'de, D: Deserializer<'de>>(input: D) -> Result<Selection, D::Error> {
    type Spelled = Vec<(String, Operator, String)>;
    let (selectors, range) = <(Vec<Spelled>, TimeRange)>::deserialize(input)?;
    let selector = |spelled: &Spelled| {
        let matchers =
            spelled.iter().map(|(label, operator, value)| matcher(label, *operator, value));
        matchers.collect::<Result<_, _>>().map(Selector).map_err(D::Error::custom)
    };
    Ok(Selection { selectors: selectors.iter().map(selector).collect::<Result<_, _>>()?, range })
}
