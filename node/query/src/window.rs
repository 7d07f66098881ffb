//! Functions of a range of samples, for one series over all steps.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use twinmon_model::Column;

use crate::{
    budget::Meter,
    error::Result,
    fold::{self, Extreme, Fold, Line, Mean, Sliding, Spread, Sum, nan_first},
    grid::{ABSENT, Grid, LOOKBACK_MS, Points, Scalar, is_present},
};

/// The longest range that is widened when it holds fewer than two samples.
pub(crate) const SHORT_RANGE_MS: i64 = 120_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum RangeFunction {
    Rate,
    Increase,
    Delta,
    InstantRate,
    InstantDelta,
    Derivative,
    /// Predicts from the instants of this grid, which no `offset` or `@` has moved.
    Predict(Grid),
    Changes,
    Resets,
    Sum,
    Mean,
    Min,
    Max,
    Count,
    Present,
    First,
    Last,
    Deviation,
    Variance,
    Quantile,
}

impl RangeFunction {
    /// The function called `name`, evaluated at the instants of `grid`.
    pub fn named(name: &str, grid: Grid) -> Option<Self> {
        Some(match name {
            "rate" => Self::Rate,
            "increase" => Self::Increase,
            "delta" => Self::Delta,
            "irate" => Self::InstantRate,
            "idelta" => Self::InstantDelta,
            "deriv" => Self::Derivative,
            "predict_linear" => Self::Predict(grid),
            "changes" => Self::Changes,
            "resets" => Self::Resets,
            "sum_over_time" => Self::Sum,
            "avg_over_time" => Self::Mean,
            "min_over_time" => Self::Min,
            "max_over_time" => Self::Max,
            "count_over_time" => Self::Count,
            "present_over_time" => Self::Present,
            "first_over_time" => Self::First,
            "last_over_time" => Self::Last,
            "stddev_over_time" => Self::Deviation,
            "stdvar_over_time" => Self::Variance,
            "quantile_over_time" => Self::Quantile,
            _ => return None,
        })
    }

    pub fn keeps_name(self) -> bool {
        matches!(self, Self::First | Self::Last)
    }

    /// Whether it falls back on a series' last two samples when a short range holds fewer.
    pub fn can_widen(self) -> bool {
        use RangeFunction::*;
        matches!(self, Rate | Increase | Delta | InstantRate | InstantDelta | Derivative)
    }
}

/// A function of the samples in `(end - range, end]`, for each of `ends`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Window {
    pub function: RangeFunction,
    pub ends: Grid,
    pub range_ms: i64,
    /// Whether a range with fewer than two samples takes the last two within the lookback.
    pub widens: bool,
}

impl Window {
    /// How far behind its end a step may look.
    pub fn reach_ms(&self) -> i64 {
        if self.widens { LOOKBACK_MS } else { self.range_ms }
    }

    /// Evaluates the function on `column`, whose stale markers it removes, into `out`.
    pub fn evaluate(
        &self,
        column: &mut Column,
        arguments: &[Scalar],
        out: &mut Points,
        meter: &mut Meter<'_>,
    ) -> Result<()> {
        use RangeFunction as F;
        // Most counters pass this one test, and so have neither a stale marker nor a reset.
        let rises = matches!(self.function, F::Rate | F::Increase) && never_falls(&column.values);
        if !rises {
            remove_stale(column);
        }
        let column = &*column;
        let (times, values) = (&column.times[..], &column.values[..]);
        let value = |at: usize| values[at];
        match self.function {
            F::Rate | F::Increase | F::Delta => self.extrapolate(column, rises, out),
            F::InstantRate | F::InstantDelta => {
                self.slide(times, out, 2, |_, window| self.of_last_two(column, window.end));
            }
            F::Derivative | F::Predict(_) => self.regress(column, arguments, out),
            F::Changes => {
                self.count_pairs(column, out, |a, b| a != b && !(a.is_nan() && b.is_nan()))
            }
            F::Resets => self.count_pairs(column, out, |before, after| after < before),
            F::Sum => self.summarise(times, out, value, Sum::value),
            F::Mean => self.summarise(times, out, value, Mean::value),
            F::Min => self.summarise(times, out, value, |least: &Extreme<false>| least.0),
            F::Max => self.summarise(times, out, value, |most: &Extreme<true>| most.0),
            F::Deviation => self.summarise(times, out, value, Spread::deviation),
            F::Variance => self.summarise(times, out, value, Spread::variance),
            F::Count => self.slide(times, out, 1, |_, window| window.len() as f64),
            F::Present => self.slide(times, out, 1, |_, _| 1.0),
            F::First => self.slide(times, out, 1, |_, window| values[window.start]),
            F::Last => self.slide(times, out, 1, |_, window| values[window.end - 1]),
            F::Quantile => return self.quantiles(column, &arguments[0], out, meter),
        }
        Ok(())
    }

    /// Calls `function` with each step whose window holds `least` samples, and their positions.
    /// If short ranges widen, it is also called for a smaller window with two samples in reach.
    #[inline(always)]
    fn slide(
        &self,
        times: &[i64],
        out: &mut Points,
        least: usize,
        mut function: impl FnMut(usize, Range<usize>) -> f64,
    ) {
        let &Self { ends, range_ms, widens, .. } = self;
        let (mut starting, mut ending) = (Edge::default(), Edge::default());
        out.fill(ends.reaching(times, self.reach_ms()), |step| {
            let end_ms = ends.time_ms(step);
            let end = ending.advance(times, end_ms);
            let start = starting.advance(times, end_ms - range_ms);
            let widened = || widens && end >= 2 && times[end - 2] > end_ms - LOOKBACK_MS;
            if end - start >= least || widened() { function(step, start..end) } else { ABSENT }
        });
    }

    fn summarise<F: Fold>(
        &self,
        times: &[i64],
        out: &mut Points,
        item: impl Fn(usize) -> F::Item,
        finish: impl Fn(&F) -> f64,
    ) {
        let mut sliding = Sliding::<F>::default();
        self.slide(times, out, 1, |_, window| finish(&sliding.over(window, &item)));
    }

    /// Counts the neighbouring samples that pass `test`.
    fn count_pairs(&self, column: &Column, out: &mut Points, test: impl Fn(f64, f64) -> bool) {
        let count = |from: usize, to: usize| {
            column.values[from..=to].windows(2).filter(|pair| test(pair[0], pair[1])).count()
        };
        let (mut first, mut last, mut inside) = (0, 0, 0);
        self.slide(&column.times, out, 1, |_, window| {
            inside = match window.start >= last {
                true => count(window.start, window.end - 1),
                false => inside + count(last, window.end - 1) - count(first, window.start),
            };
            (first, last) = (window.start, window.end - 1);
            inside as f64
        });
    }

    /// `rate`, `increase` and `delta`: the change between the outermost samples, stretched towards
    /// the ends of the range as far as the series plausibly existed.
    fn extrapolate(&self, column: &Column, rises: bool, out: &mut Points) {
        let (times, values) = (&column.times[..], &column.values[..]);
        let is_counter = self.function != RangeFunction::Delta;
        let falls = |(before, after): (&f64, &f64)| after < before;
        let pairs = values.iter().zip(values.get(1..).unwrap_or_default());
        let has_resets = is_counter && !rises && pairs.fold(false, |any, pair| any | falls(pair));
        let lost_at = |at: usize| if values[at] < values[at - 1] { values[at - 1] } else { 0.0 };
        let mut lost = Sliding::<Sum>::default();
        let &Self { ends, range_ms, .. } = self;
        let unit = if self.function == RangeFunction::Rate { seconds(range_ms) } else { 1.0 };
        let (mut usual_ms, mut usual_factor) = (0, 0.0);
        self.slide(times, out, 2, |step, window| {
            if window.end - window.start < 2 {
                return self.of_last_two(column, window.end);
            }
            let (first, last, end_ms) = (window.start, window.end - 1, ends.time_ms(step));
            let mut change = values[last] - values[first];
            if has_resets {
                change += lost.over(first + 1..window.end, lost_at).value();
            }
            let (sampled_ms, intervals) = (times[last] - times[first], (last - first) as i64);
            let gaps_ms = [times[first] - (end_ms - range_ms), end_ms - times[last]];
            let may_begin_inside = is_counter && values[first] < change;
            if may_begin_inside || gaps_ms[0].max(gaps_ms[1]).saturating_mul(intervals) > sampled_ms
            {
                let from_zero = is_counter && change > 0.0 && values[first] >= 0.0;
                let zero_share = if from_zero { values[first] / change } else { f64::INFINITY };
                return change * (stretch(sampled_ms, intervals, gaps_ms, zero_share) / unit);
            }
            // The series fills the range, as nearly always, so the divisions rarely change.
            if sampled_ms != usual_ms {
                (usual_ms, usual_factor) = (sampled_ms, range_ms as f64 / sampled_ms as f64 / unit);
            }
            change * usual_factor
        });
    }

    /// The function's value from just the two samples before position `end`.
    #[inline]
    fn of_last_two(&self, column: &Column, end: usize) -> f64 {
        let (before, after) = (column.values[end - 2], column.values[end - 1]);
        let interval = seconds(column.times[end - 1] - column.times[end - 2]);
        let increase = if after < before { after } else { after - before };
        match self.function {
            RangeFunction::Rate | RangeFunction::InstantRate => increase / interval,
            RangeFunction::Increase => increase * (seconds(self.range_ms) / interval),
            RangeFunction::Delta => (after - before) * (seconds(self.range_ms) / interval),
            RangeFunction::Derivative => (after - before) / interval,
            _ => after - before,
        }
    }

    fn regress(&self, column: &Column, arguments: &[Scalar], out: &mut Points) {
        let x = |time_ms: i64| seconds(time_ms - column.times[0]);
        let mut sliding = Sliding::<Line>::default();
        self.slide(&column.times, out, 2, |step, window| {
            if window.len() < 2 {
                return self.of_last_two(column, window.end);
            }
            let line = sliding.over(window, |at| (x(column.times[at]), column.values[at]));
            match self.function {
                RangeFunction::Predict(now) => {
                    line.at(x(now.time_ms(step)) + arguments[0].at(step))
                }
                _ => line.slope(),
            }
        });
    }

    /// Windows that mostly overlap are kept sorted; the others are selected from afresh.
    fn quantiles(
        &self,
        column: &Column,
        fraction: &Scalar,
        out: &mut Points,
        meter: &mut Meter<'_>,
    ) -> Result<()> {
        let values = &column.values[..];
        let (mut held, mut is_sorted, mut previous) = (Vec::new(), false, 0..0);
        let mut outcome = Ok(());
        self.slide(&column.times, out, 1, |step, window| {
            // Unlike the other functions this one is not linear, so one series can take long.
            if outcome.is_ok() {
                outcome = meter.spend(window.len(), 0);
            }
            if outcome.is_err() {
                return ABSENT;
            }
            let previous = std::mem::replace(&mut previous, window.clone());
            let overlaps =
                (window.end - previous.end + window.start - previous.start) * 4 < window.len();
            if overlaps && is_sorted {
                let place =
                    |held: &[f64], value| held.partition_point(|x| nan_first(x, value).is_lt());
                for value in &values[previous.end..window.end] {
                    held.insert(place(&held, value), *value);
                }
                for value in &values[previous.start..window.start] {
                    held.remove(place(&held, value));
                }
            } else {
                held.clear();
                held.extend_from_slice(&values[window]);
                is_sorted = overlaps;
                if !overlaps {
                    return fold::quantile(fraction.at(step), &mut held);
                }
                held.sort_unstable_by(nan_first);
            }
            let neighbours = |rank: usize| (held[rank], held.get(rank + 1).copied());
            fold::quantile_by(fraction.at(step), held.len(), neighbours)
        });
        outcome
    }
}

/// At each of `grid`'s instants, the latest sample within the lookback, or else its time.
pub(crate) fn sample_latest(grid: Grid, column: &Column, timestamps: bool, out: &mut Points) {
    let mut ending = Edge::default();
    out.fill(grid.reaching(&column.times, LOOKBACK_MS), |step| {
        let time_ms = grid.time_ms(step);
        let end = ending.advance(&column.times, time_ms);
        match (column.times[end - 1], column.values[end - 1]) {
            (sampled_ms, _) if sampled_ms <= time_ms - LOOKBACK_MS => ABSENT,
            (sampled_ms, value) if timestamps && is_present(value) => seconds(sampled_ms),
            (_, value) => value,
        }
    });
}

/// A position that moves forward among ascending times, usually by as many as it last did.
#[derive(Default)]
struct Edge {
    position: usize,
    stride: usize,
}

impl Edge {
    /// Moves to the first position whose time is after `time_ms`.
    #[inline(always)]
    fn advance(&mut self, times: &[i64], time_ms: i64) -> usize {
        let guess = self.position + self.stride;
        match times.get(guess.wrapping_sub(1)..).and_then(<[i64]>::first_chunk) {
            Some(&[before, after]) if before <= time_ms && time_ms < after => self.position = guess,
            _ => {
                let reached = |at: usize| at < times.len() && times[at] <= time_ms;
                let from = self.position;
                while reached(self.position + 7) {
                    self.position += 8;
                }
                while reached(self.position) {
                    self.position += 1;
                }
                self.stride = self.position - from;
            }
        }
        self.position
    }
}

/// Whether there are two values or more, none a NaN and none less than the one before.
#[multiversion::multiversion(targets("x86_64+avx2"))]
fn never_falls(values: &[f64]) -> bool {
    let mut rises = 0;
    for (before, after) in values.iter().zip(values.get(1..).unwrap_or_default()) {
        rises += usize::from(before <= after);
    }
    rises > 0 && rises + 1 == values.len()
}

#[multiversion::multiversion(targets("x86_64+avx2"))]
fn count_nans(values: &[f64]) -> usize {
    let mut count = 0;
    for value in values {
        count += usize::from(value.is_nan());
    }
    count
}

/// How many times longer than its samples span a series plausibly existed within a range.
///
/// A gap at either end counts in full unless a sample seems to be missing from it. Nor does the
/// first reach back past the time when a counter was zero: `zero_share` of the span.
fn stretch(sampled_ms: i64, intervals: i64, gaps_ms: [i64; 2], zero_share: f64) -> f64 {
    let sampled = seconds(sampled_ms);
    let interval = sampled / intervals as f64;
    let credit = |gap: f64| if gap >= interval * 1.1 { interval / 2.0 } else { gap };
    let [before, after] = gaps_ms.map(seconds).map(credit);
    (sampled + before.min(sampled * zero_share) + after) / sampled
}

#[inline]
pub(crate) fn seconds(milliseconds: i64) -> f64 {
    milliseconds as f64 / 1000.0
}

pub(crate) fn remove_stale(column: &mut Column) {
    // Looking for any NaN first is a loop that the compiler vectorises.
    if count_nans(&column.values) > 0 {
        let mut values = column.values.iter();
        column.times.retain(|_| values.next().is_some_and(|&value| is_present(value)));
        column.values.retain(|&value| is_present(value));
    }
}
