//! What a comparison found, in bounded room.

use std::{collections::BTreeMap, time::Duration};

use twinmon_model::{Minute, Server, TimeRange, format_duration};

use crate::Mode;

/// Further differences are counted, but not listed.
const DIFFERENCES_MAX: usize = 1000;
/// Further servers of one difference are counted, but not named.
const SERVERS_MAX: usize = 100;
/// Clocks further apart than this disagree too much on which days are kept.
const CLOCK_GAP_MAX: Duration = Duration::from_secs(24 * 3600);

/// The outcome of a [`Job`](crate::Job). Each array has an entry for each of its nodes.
#[derive(Clone, Debug)]
pub struct Comparison {
    /// The nodes.
    pub nodes: [String; 2],
    /// What was done.
    pub mode: Mode,
    /// The minutes that were compared, if there were any.
    pub range: Option<TimeRange>,
    /// The samples that a node lacked, or held a losing rival of.
    pub lacking: [u64; 2],
    /// Those that it has been given.
    pub repaired: [u64; 2],
    /// Those that it would not take, since they are ahead of its clock.
    pub refused: [u64; 2],
    /// Its damage in these minutes.
    pub unreadable: [Vec<String>; 2],
    /// How far apart the nodes' clocks are.
    pub clock_gap: Duration,
    /// From the first minute that differed to the last.
    pub differing: Option<TimeRange>,
    /// Whether [`Self::differences`] leaves some out.
    pub is_cut_short: bool,
    differences: BTreeMap<(Minute, Minute, [bool; 2]), Difference>,
}

/// Servers that differ in the same minutes and in the same direction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Difference {
    /// The first minute.
    pub first: Minute,
    /// The minute after the last.
    pub end: Minute,
    /// The samples that each node lacked there.
    pub lacking: [u64; 2],
    /// How many servers. None are counted where whole segments were copied.
    pub server_count: u64,
    /// The first of them.
    pub servers: Vec<Server>,
    /// One attribute that differs, where the nodes hold different parts of a report.
    pub attribute: Option<String>,
}

impl Comparison {
    pub(crate) fn new(nodes: [String; 2], mode: Mode) -> Self {
        Self {
            nodes,
            mode,
            range: None,
            lacking: [0; 2],
            repaired: [0; 2],
            refused: [0; 2],
            unreadable: Default::default(),
            clock_gap: Duration::ZERO,
            differing: None,
            is_cut_short: false,
            differences: BTreeMap::new(),
        }
    }

    /// Where the nodes differed, the earliest first.
    pub fn differences(&self) -> impl Iterator<Item = &Difference> {
        self.differences.values()
    }

    /// Whether each node that the mode is about now has all that the other should have given it.
    pub fn is_complete(&self) -> bool {
        let sources = if self.mode == Mode::Fill { 1 } else { 2 };
        self.obstacle().is_none()
            && self.unreadable[..sources].iter().all(Vec::is_empty)
            && (self.mode != Mode::Compare || self.lacking == [0; 2])
    }

    /// What the nodes' clocks kept from being compared or repaired, if anything.
    pub fn obstacle(&self) -> Option<String> {
        let [one, other] = &self.nodes;
        if self.clock_gap > CLOCK_GAP_MAX {
            let gap = format_duration(Duration::from_secs(self.clock_gap.as_secs()));
            return Some(format!("the clocks of {one} and {other} are {gap} apart"));
        }
        let (node, count) = self.nodes.iter().zip(self.refused).find(|(_, count)| *count > 0)?;
        Some(format!("{node} refuses {count} samples as more than an hour ahead of its clock"))
    }

    pub(crate) fn record(
        &mut self,
        (first, end): (Minute, Minute),
        server: Option<&Server>,
        lacking: [u64; 2],
        attribute: Option<String>,
    ) {
        if lacking == [0; 2] {
            return;
        }
        add(&mut self.lacking, lacking);
        let range = TimeRange::minutes(first, end);
        self.differing = Some(self.differing.map_or(range, |known| known.hull(range)));
        let key = (first, end, lacking.map(|count| count > 0));
        if self.differences.len() >= DIFFERENCES_MAX && !self.differences.contains_key(&key) {
            self.is_cut_short = true;
            return;
        }
        let difference = self.differences.entry(key).or_insert_with(|| Difference {
            first,
            end,
            lacking: [0; 2],
            server_count: 0,
            servers: Vec::new(),
            attribute,
        });
        add(&mut difference.lacking, lacking);
        difference.server_count += u64::from(server.is_some());
        if difference.servers.len() < SERVERS_MAX {
            difference.servers.extend(server.cloned());
        }
    }
}

pub(crate) fn add(total: &mut [u64; 2], more: [u64; 2]) {
    *total = [total[0] + more[0], total[1] + more[1]];
}
