//! The outcome of a cluster's check, as a table and as JSON.

use std::fmt;

use indicatif::HumanCount;
use serde::Serialize;
use serde_json::{Map, Value, json};
use twinmon_model::{Minute, Pair, TimeRange};

use crate::{Comparison, Difference};

/// The table lists this many differences of a pair, and this many servers of each.
const TABLE_ROWS_MAX: usize = 40;
const TABLE_SERVERS_MAX: usize = 3;

/// What a check found.
#[derive(Clone, Debug)]
pub struct Report {
    /// Every pair.
    pub pairs: Vec<PairReport>,
}

/// Whether twins agree. A greater one is worse news.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// They differ by no more than the threshold, or now do.
    Agree,
    /// They could not be compared.
    Unknown,
    /// They differ by more.
    Differ,
}

/// What a check found in one pair.
#[derive(Clone, Debug)]
pub struct PairReport {
    /// Its name.
    pub pair: String,
    /// Its nodes.
    pub nodes: Vec<String>,
    /// Whether they agree.
    pub verdict: Verdict,
    /// How they differed before any repair, if they were compared.
    pub comparison: Option<Comparison>,
    /// The samples by which they differ now.
    pub remaining: u64,
    /// Errors, damage, and whatever else bears on the verdict.
    pub notes: Vec<String>,
}

impl Report {
    /// The worst of the pairs'.
    pub fn verdict(&self) -> Verdict {
        self.pairs.iter().map(|pair| pair.verdict).max().unwrap_or(Verdict::Unknown)
    }

    /// All of it.
    pub fn to_json(&self) -> Value {
        let pairs: Vec<_> = self.pairs.iter().map(PairReport::to_json).collect();
        json!({ "verdict": self.verdict(), "pairs": pairs })
    }
}

impl PairReport {
    pub(crate) fn new(pair: &Pair) -> Self {
        Self {
            pair: pair.name.clone(),
            nodes: pair.nodes.iter().map(|node| node.name.clone()).collect(),
            verdict: Verdict::Agree,
            comparison: None,
            remaining: 0,
            notes: Vec::new(),
        }
    }

    pub(crate) fn describe(&mut self, found: &Comparison) {
        (0..2).for_each(|side| self.note_damage(side, &found.unreadable[side]));
        self.comparison = Some(found.clone());
    }

    pub(crate) fn note_damage(&mut self, side: usize, unreadable: &[String]) {
        let node = &self.nodes[side];
        self.notes.extend(unreadable.iter().map(|damage| format!("{node}: {damage}")));
    }

    fn to_json(&self) -> Value {
        let by_node = |counts: [u64; 2]| -> Map<_, _> {
            self.nodes.iter().cloned().zip(counts.map(Value::from)).collect()
        };
        let difference = |one: &Difference| {
            json!({
                "first_minute": one.first.start().to_string(),
                "last_minute": Minute(one.end.0 - 1).start().to_string(),
                "lacking": by_node(one.lacking),
                "server_count": one.server_count,
                "servers": one.servers.iter().map(|one| one.instance()).collect::<Vec<_>>(),
                "attribute": one.attribute,
            })
        };
        let mut all = json!({
            "pair": self.pair, "nodes": self.nodes, "verdict": self.verdict, "notes": self.notes,
        });
        if let Some(found) = &self.comparison {
            all["from"] = found.range.map(|range| range.from.to_string()).into();
            all["to"] = found.range.map(|range| range.to.to_string()).into();
            all["lacking"] = by_node(found.lacking).into();
            all["repaired"] = by_node(found.repaired).into();
            all["remaining"] = self.remaining.into();
            all["differences"] = found.differences().map(difference).collect();
            all["cut_short"] = found.is_cut_short.into();
        }
        all
    }

    fn headline(&self) -> String {
        let Some(found) = &self.comparison else {
            let is_alone = self.verdict == Verdict::Agree;
            return if is_alone { "nothing to compare" } else { "could not tell" }.to_owned();
        };
        let (remaining, repaired) = (HumanCount(self.remaining), found.repaired.iter().sum());
        let mut line = match self.verdict {
            Verdict::Unknown => "could not tell".to_owned(),
            Verdict::Differ => format!("the twins differ by {remaining} samples"),
            Verdict::Agree if self.remaining == 0 => "the twins agree".to_owned(),
            Verdict::Agree => format!("the twins agree but for {remaining} samples"),
        };
        if let Some(TimeRange { from, to }) = found.range {
            line += &format!(" from {} to {}", from.minute(), to.minute());
        }
        if repaired > 0 {
            line += &format!(", after the repair of {}", HumanCount(repaired));
        }
        line
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Bad news first, since a message may hold only the start.
        let mut pairs: Vec<_> = self.pairs.iter().collect();
        pairs.sort_by_key(|pair| std::cmp::Reverse(pair.verdict));
        for pair in pairs {
            writeln!(f, "{}: {}", pair.pair, pair.headline())?;
            pair.notes.iter().try_for_each(|note| writeln!(f, "  {note}"))?;
            if let Some(found) = pair.comparison.as_ref().filter(|one| one.differing.is_some()) {
                write_differences(f, found)?;
            }
        }
        Ok(())
    }
}

fn write_differences(f: &mut fmt::Formatter<'_>, found: &Comparison) -> fmt::Result {
    let [one, other] = found.nodes.each_ref().map(|node| format!("{node} LACKS"));
    let (time_width, width) = (Minute(0).to_string().len(), one.len().max(14));
    let mut row = |first: &str, minutes: &str, [one, other]: [String; 2], servers: &str| {
        writeln!(
            f,
            "  {first:time_width$}  {minutes:>7}  {one:>width$}  {other:>width$}  {servers}"
        )
    };
    let counts = |lacking: [u64; 2]| lacking.map(|count| HumanCount(count).to_string());
    row("FROM", "MINUTES", [one, other], "SERVERS")?;
    for difference in found.differences().take(TABLE_ROWS_MAX) {
        let Difference { first, end, lacking, .. } = *difference;
        let minutes = (end.0 - first.0).to_string();
        row(&first.to_string(), &minutes, counts(lacking), &name_servers(difference))?;
    }
    if found.differences().count() > TABLE_ROWS_MAX {
        row("in all", "", counts(found.lacking), "--json lists more")?;
    }
    Ok(())
}

/// Names come from senders, so control characters are escaped.
fn name_servers(Difference { servers, server_count, attribute, .. }: &Difference) -> String {
    let named = servers.iter().take(TABLE_SERVERS_MAX);
    let named: Vec<_> = named.map(|server| format!("{:?}", server.instance())).collect();
    let mut text = if named.is_empty() { "whole segments".to_owned() } else { named.join(", ") };
    if *server_count > named.len() as u64 {
        text += &format!(" and {} more", HumanCount(server_count - named.len() as u64));
    }
    if let Some(attribute) = attribute {
        text += &format!(", such as in {}", attribute.replace(char::is_control, "\u{fffd}"));
    }
    text
}
