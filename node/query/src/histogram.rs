//! Functions of classic histograms: series of cumulative counts with an `le` label.

use std::borrow::Borrow;

use twinmon_model::NAME_LABEL;

use crate::{
    Notes, Series,
    answer::distinct,
    budget::Meter,
    error::Result,
    fold::quantile_out_of_range,
    grid::{ABSENT, Points, Scalar, is_present},
    labels::Table,
};

/// Counts that differ by less than this share are taken to differ by rounding alone.
const ROUNDING: f64 = 1e-12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HistogramFunction {
    Quantile,
    Fraction,
}

#[derive(Clone, Copy)]
struct Bucket {
    bound: f64,
    count: f64,
}

impl HistogramFunction {
    pub fn apply(
        self,
        input: &[Series],
        arguments: &[Scalar],
        (warnings, infos): (&mut Notes, &mut Notes),
        meter: &mut Meter<'_>,
    ) -> Result<Vec<Series>> {
        let (mut results, mut buckets) = (Vec::new(), Vec::new());
        for (labels, mut members) in histograms(input, warnings).entries {
            members.sort_by(|left, right| left.0.total_cmp(&right.0));
            let first = members.iter().map(|member| member.1.first).min().unwrap_or(0);
            let end = members.iter().map(|member| member.1.steps().end).max().unwrap_or(0);
            meter.spend(members.len() * (end - first), labels.bytes() + 8 * (end - first))?;
            let mut repaired = false;
            let points = Points::from_fn(first..end, |step| {
                gather(&members, step, &mut buckets);
                match self {
                    _ if buckets.is_empty() => ABSENT,
                    Self::Quantile => quantile(arguments[0].at(step), &mut buckets, &mut repaired),
                    Self::Fraction => {
                        fraction(arguments[0].at(step), arguments[1].at(step), &buckets)
                    }
                }
            });
            if repaired {
                infos.add(|| {
                    format!(
                        "PromQL info: input to histogram_quantile needed to be fixed for \
                         monotonicity (a bucket counts less than a smaller one){}",
                        for_metric(labels.get(NAME_LABEL)),
                    )
                });
            }
            results.push(Series { labels: labels.without_name(), points });
        }
        distinct(results, meter)
    }
}

/// The buckets of each histogram, with their bounds.
fn histograms<'a>(input: &'a [Series], warnings: &mut Notes) -> Table<Vec<(f64, &'a Points)>> {
    let mut histograms = Table::default();
    for Series { labels, points } in input {
        match labels.get("le").parse::<f64>() {
            Ok(bound) => {
                let histogram = labels.filter(|name| name != b"le");
                histograms.entry(histogram.borrow(), Vec::new).push((bound, points));
            }
            Err(_) => warnings.add(|| {
                format!(
                    "PromQL warning: bucket label \"le\" is missing or has a malformed value of {:?}{}",
                    labels.get("le"),
                    for_metric(labels.get(NAME_LABEL)),
                )
            }),
        }
    }
    histograms
}

fn for_metric(name: &str) -> String {
    if name.is_empty() { String::new() } else { format!(" for metric name {name:?}") }
}

/// The buckets that have a count at `step`. Bounds that are only spelled differently are added up.
fn gather(members: &[(f64, &Points)], step: usize, buckets: &mut Vec<Bucket>) {
    buckets.clear();
    for &(bound, points) in members {
        match (points.get(step), buckets.last_mut()) {
            (count, _) if !is_present(count) => {}
            (count, Some(last)) if last.bound == bound => last.count += count,
            (count, _) => buckets.push(Bucket { bound, count }),
        }
    }
}

fn quantile(fraction: f64, buckets: &mut [Bucket], repaired: &mut bool) -> f64 {
    if let Some(extreme) = quantile_out_of_range(fraction) {
        return extreme;
    }
    let last = buckets.len() - 1;
    if buckets[last].bound != f64::INFINITY {
        return f64::NAN;
    }
    for at in 1..=last {
        let (below, count) = (buckets[at - 1].count, buckets[at].count);
        let is_rounding = (count - below).abs() < ROUNDING * (count.abs() + below.abs());
        if is_rounding || count < below {
            buckets[at].count = below;
            *repaired |= !is_rounding;
        }
    }
    if last == 0 || buckets[last].count == 0.0 {
        return f64::NAN;
    }
    let rank = fraction * buckets[last].count;
    let at = buckets[..last].iter().position(|bucket| bucket.count >= rank).unwrap_or(last);
    let below = match at {
        _ if at == last => return buckets[last - 1].bound,
        0 if buckets[0].bound <= 0.0 => return buckets[0].bound,
        0 => Bucket { bound: 0.0, count: 0.0 },
        _ => buckets[at - 1],
    };
    let share = (rank - below.count) / (buckets[at].count - below.count);
    below.bound + (buckets[at].bound - below.bound) * share
}

/// The share of the observations between `lower` and `upper`.
fn fraction(lower: f64, upper: f64, buckets: &[Bucket]) -> f64 {
    let Bucket { bound: last_bound, count: total } = buckets[buckets.len() - 1];
    if last_bound != f64::INFINITY || total == 0.0 || lower.is_nan() || upper.is_nan() {
        return f64::NAN;
    }
    if lower >= upper {
        return 0.0;
    }
    let observations_up_to = |value: f64| {
        let floor = if buckets[0].bound > 0.0 { 0.0 } else { f64::NEG_INFINITY };
        let mut below = Bucket { bound: floor, count: 0.0 };
        for &bucket in buckets {
            match () {
                _ if value <= below.bound => return below.count,
                _ if value >= bucket.bound => below = bucket,
                _ if below.bound == f64::NEG_INFINITY => return bucket.count,
                _ => {
                    let part = (bucket.count - below.count) * (value - below.bound);
                    return below.count + part / (bucket.bound - below.bound);
                }
            }
        }
        total
    };
    (observations_up_to(upper).min(total) - observations_up_to(lower).min(total)) / total
}
