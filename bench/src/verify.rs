//! Compares what a system gives back with what it was sent.

use std::{collections::BTreeMap, ops::Range};

use anyhow::{Result, bail};
use twinmon_model::{Column, Sample, Selection, Series, SeriesKey};

use crate::{
    fleet::Fleet,
    systems::{System, server_selector},
};

/// About how many samples [`spot_check`] reads.
const SPOT_CHECK_SAMPLES: f64 = 2e6;

/// How two sets of series differ.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Difference {
    /// Samples that were sent and did not come back at their time.
    pub missing: u64,
    /// Samples that came back with another value.
    pub changed: u64,
    /// Samples that came back and were never sent.
    pub extra: u64,
    /// The first difference, if there is one.
    pub example: Option<String>,
}

impl Difference {
    /// Values must be equal bit for bit, or within the relative `tolerance` if that is not 0.
    pub fn between(sent: &[Series], found: Vec<Series>, tolerance: f64) -> Self {
        let mut difference = Self::default();
        let mut columns = BTreeMap::<_, Column>::new();
        for Series { key, column } in found {
            // VictoriaMetrics gives a long series in parts.
            let whole = columns.entry(key).or_default();
            let apart = whole.len() + column.len();
            whole.merge(&column);
            difference.extra += (apart - whole.len()) as u64;
        }
        for Series { key, column } in sent {
            difference.add(key, column, &columns.remove(key).unwrap_or_default(), tolerance);
        }
        for (key, column) in &columns {
            difference.add(key, &Column::default(), column, tolerance);
        }
        difference
    }

    /// An error unless there is no difference.
    pub fn require_none(&self) -> Result<()> {
        let Self { missing, changed, extra, example } = self;
        if *self != Self::default() {
            let example = example.as_deref().unwrap_or("a sample came twice");
            bail!("{missing} samples are missing, {changed} changed and {extra} extra; {example}");
        }
        Ok(())
    }

    fn add(&mut self, key: &SeriesKey, sent: &Column, found: &Column, tolerance: f64) {
        let close = |a: Sample, b: Sample| (a.value - b.value).abs() < tolerance * a.value.abs();
        let (mut sent, mut found) = (sent.iter().peekable(), found.iter().peekable());
        while let Some(time) = sent.peek().into_iter().chain(found.peek()).map(|at| at.time).min() {
            let pair = (sent.next_if(|at| at.time == time), found.next_if(|at| at.time == time));
            match pair {
                (Some(a), Some(b)) if a == b || close(a, b) => continue,
                (Some(_), Some(_)) => self.changed += 1,
                (Some(_), None) => self.missing += 1,
                (None, _) => self.extra += 1,
            }
            self.example.get_or_insert_with(|| {
                let [sent, found] = [pair.0, pair.1].map(|one| one.map(|sample| sample.value));
                format!(
                    "{} of {} at {time}: sent {sent:?}, found {found:?}",
                    key.attribute, key.server
                )
            });
        }
    }
}

/// How all that `system` holds of `server` at `steps` differs from the fleet.
pub fn server_difference(
    system: &dyn System,
    fleet: &Fleet,
    server: usize,
    steps: Range<u32>,
) -> Result<Difference> {
    let found = system.read(&server_selection(fleet, server, steps.clone()))?;
    Ok(Difference::between(&fleet.server_series(server, steps), found, system.tolerance()))
}

/// Selects all of `server` at `steps`.
pub fn server_selection(fleet: &Fleet, server: usize, steps: Range<u32>) -> Selection {
    Selection::new(server_selector(fleet.server(server)), fleet.range(steps))
}

/// Requires every sample at `steps` of some servers: the last, and others spread over the fleet.
pub fn spot_check(system: &dyn System, fleet: &Fleet, steps: Range<u32>) -> Result<()> {
    let plan = fleet.plan();
    let stride = (plan.samples() / SPOT_CHECK_SAMPLES).ceil() as usize;
    for server in (0..plan.servers).rev().step_by(stride) {
        server_difference(system, fleet, server, steps.clone())?.require_none()?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use twinmon_model::{Attribute, Server, Timestamp};

    use super::*;

    fn series(name: &str, samples: &[(i64, f64)]) -> Series {
        let attribute = Attribute::new(name, []).unwrap();
        let key = SeriesKey { attribute, server: Server::new("host").unwrap() };
        let sample = |&(minute, value)| Sample { time: Timestamp(minute * 60_000), value };
        Series { key, column: samples.iter().map(sample).collect() }
    }

    #[test]
    fn every_kind_of_difference_is_counted() {
        let sent = [series("a", &[(1, 0.0), (2, f64::NAN), (3, 1.0)])];
        let count = |found: Vec<Series>, tolerance| {
            let found = Difference::between(&sent, found, tolerance);
            (found.missing, found.changed, found.extra, found.require_none().is_ok())
        };
        let rounded = || vec![series("a", &[(1, 0.0), (2, f64::NAN), (3, 1.0 + 1e-12)])];
        assert_eq!(count(sent.to_vec(), 0.0), (0, 0, 0, true));
        assert_eq!(count(rounded(), 1e-9), (0, 0, 0, true));
        assert_eq!(count(rounded(), 0.0), (0, 1, 0, false));
        assert_eq!(count(vec![series("a", &[(1, -0.0), (4, 1.0)])], 0.0), (2, 1, 1, false));
        assert_eq!(count(vec![series("b", &[(1, 0.0)])], 0.0), (3, 0, 1, false));
        assert_eq!(count([sent.clone(), sent.clone()].concat(), 0.0), (0, 0, 3, false));
    }
}
