//! Which series belong to which of some views.
//!
//! Neither servers nor attributes are tested against every view: both are looked up.

use std::{collections::BTreeSet, ops::Range};

use glob::Pattern;
use hashbrown::HashMap;
use serde::{Deserialize, Serialize};
use twinmon_model::{AttributeRef, INSTANCE_LABEL, Matcher, NAME_LABEL, Operator, Selector};

use super::syntax::WILDCARDS;

/// Some views, as a node needs them.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Scope {
    /// The distinct attribute selectors.
    pub selectors: Vec<Selector>,
    /// Sets of positions in `selectors`.
    pub lists: Vec<Vec<u32>>,
    /// In the order of their views.
    pub parts: Vec<Part>,
}

/// One version of one view.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Part {
    pub view: u32,
    pub minutes: Range<usize>,
    /// Its attributes, as a position in the scope's lists.
    pub list: u32,
    pub names: Vec<String>,
    pub globs: Vec<String>,
    pub labelled: Vec<Selector>,
}

/// Finds the parts that name a server, or have a glob for it.
pub(super) struct ServerIndex<'a> {
    named: HashMap<&'a str, Vec<u32>>,
    /// By the text before their first wildcard.
    globs: HashMap<&'a [u8], Vec<(Pattern, u32)>>,
    prefix_lengths: BTreeSet<usize>,
}

impl<'a> ServerIndex<'a> {
    pub fn new(scope: &'a Scope) -> Self {
        let (mut named, mut globs) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
        for (number, part) in (0..).zip(&scope.parts) {
            for name in part.names.iter().chain(&part.globs) {
                named.entry(name.as_str()).or_default().push(number);
            }
            for glob in &part.globs {
                let prefix = glob.split(WILDCARDS).next().unwrap_or_default().as_bytes();
                globs.entry(prefix).or_default().extend(Pattern::new(glob).map(|g| (g, number)));
            }
        }
        Self { prefix_lengths: globs.keys().map(|prefix| prefix.len()).collect(), named, globs }
    }

    /// Ascending, each once.
    pub fn parts_of(&self, instance: &str) -> Vec<u32> {
        let mut parts = self.named.get(instance).cloned().unwrap_or_default();
        for &length in self.prefix_lengths.range(..=instance.len()) {
            let globs = self.globs.get(&instance.as_bytes()[..length]).into_iter().flatten();
            parts.extend(globs.filter(|(glob, _)| glob.matches(instance)).map(|(_, part)| *part));
        }
        parts.sort_unstable();
        parts.dedup();
        parts
    }
}

/// Knows, for one attribute at a time, the parts that have it.
pub(super) struct AttributeIndex<'a> {
    scope: &'a Scope,
    /// Each with the lists that it is in.
    selectors: SelectorIndex<'a, Vec<u32>>,
    /// Each with its part.
    members: SelectorIndex<'a, u32>,
    /// For each list, the last turn in which it had the attribute.
    turns: Vec<u64>,
    turn: u64,
    /// The parts that have the attribute and choose members by labels that it has.
    labelled: Vec<(&'a Selector, u32)>,
}

impl<'a> AttributeIndex<'a> {
    pub fn new(scope: &'a Scope) -> Self {
        let mut selectors: Vec<_> = scope.selectors.iter().map(|one| (one, Vec::new())).collect();
        for (number, list) in (0..).zip(&scope.lists) {
            list.iter().for_each(|&selector| selectors[selector as usize].1.push(number));
        }
        let members = (0..).zip(&scope.parts).flat_map(|(number, part)| {
            part.labelled.iter().map(move |selector| (selector, number))
        });
        Self {
            scope,
            selectors: SelectorIndex::new(selectors),
            members: SelectorIndex::new(members.collect()),
            turns: vec![0; scope.lists.len()],
            turn: 0,
            labelled: Vec::new(),
        }
    }

    /// Turns to `attribute`, and says whether any part has it.
    pub fn begin(&mut self, attribute: AttributeRef<'_>) -> bool {
        let Self { scope, selectors, members, turns, turn, labelled } = self;
        let mut is_wanted = false;
        *turn += 1;
        selectors.each_match(attribute, |_, lists| {
            lists.iter().for_each(|&list| turns[list as usize] = *turn);
            is_wanted = true;
        });
        labelled.clear();
        members.each_match(attribute, |selector, &part| {
            if turns[scope.parts[part as usize].list as usize] == *turn {
                labelled.push((selector, part));
            }
        });
        is_wanted
    }

    /// Replaces `out` with the parts that have the attribute's series on the server `instance`,
    /// which the parts `named` have by its name.
    #[inline]
    pub fn parts_of(&self, instance: &str, named: &[u32], out: &mut Vec<u32>) {
        let has =
            |&part: &u32| self.turns[self.scope.parts[part as usize].list as usize] == self.turn;
        out.clear();
        out.extend(named.iter().copied().filter(has));
        if !self.labelled.is_empty() {
            let chosen = self.labelled.iter().filter(|(one, _)| one.matches_instance(instance));
            out.extend(chosen.map(|(_, part)| *part));
            out.sort_unstable();
            out.dedup();
        }
    }
}

/// Selectors with a `T` each, filed under their rarest equality.
struct SelectorIndex<'a, T> {
    entries: Vec<(&'a Selector, T)>,
    filed: HashMap<&'a str, HashMap<&'a str, Vec<usize>>>,
    unfiled: Vec<usize>,
}

impl<'a, T> SelectorIndex<'a, T> {
    fn new(entries: Vec<(&'a Selector, T)>) -> Self {
        let is_key = |matcher: &&Matcher| {
            matcher.operator() == Operator::Equal
                && matcher.label() != INSTANCE_LABEL
                && !matcher.value().is_empty()
        };
        let keys = |all: &'a Selector| all.0.iter().filter(is_key).map(|m| (m.label(), m.value()));
        let mut uses = HashMap::<_, usize>::new();
        for key in entries.iter().flat_map(|(selector, _)| keys(selector)) {
            *uses.entry(key).or_default() += 1;
        }
        let (mut filed, mut unfiled) = (HashMap::<_, HashMap<_, Vec<_>>>::new(), Vec::new());
        for (number, (selector, _)) in entries.iter().enumerate() {
            match keys(selector).min_by_key(|key| uses[key]) {
                Some((label, value)) => {
                    filed.entry(label).or_default().entry(value).or_default().push(number);
                }
                None => unfiled.push(number),
            }
        }
        Self { entries, filed, unfiled }
    }

    fn each_match(&self, attribute: AttributeRef<'_>, mut visit: impl FnMut(&'a Selector, &T)) {
        let labels = attribute.labels().chain([(NAME_LABEL, attribute.name())]);
        let filed = labels.filter_map(|(label, value)| self.filed.get(label)?.get(value));
        for &number in filed.flatten().chain(&self.unfiled) {
            let (selector, payload) = &self.entries[number];
            if selector.matches_attribute(attribute) {
                visit(selector, payload);
            }
        }
    }
}
