//! Summaries of values that can be merged, in any order.
//!
//! The same ones serve across series (`sum`), across pairs, and across time (`sum_over_time`).

use std::{cmp::Ordering, ops::Range};

use serde::{Deserialize, Serialize};

use crate::grid::{ABSENT, is_present};

/// Summarises items. The default summarises none.
pub(crate) trait Fold: Clone + Default {
    type Item;

    fn add(&mut self, item: Self::Item);
    fn merge(&mut self, other: &Self);
}

/// A sum with its rounding error.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Sum {
    sum: f64,
    error: f64,
}

impl Default for Sum {
    fn default() -> Self {
        Self { sum: ABSENT, error: 0.0 }
    }
}

impl Fold for Sum {
    type Item = f64;

    #[inline]
    fn add(&mut self, value: f64) {
        let before = if is_present(self.sum) { self.sum } else { -0.0 };
        self.sum = before + value;
        let taken = self.sum - before;
        self.error += (before - (self.sum - taken)) + (value - taken);
    }

    #[inline]
    fn merge(&mut self, other: &Self) {
        if is_present(other.sum) {
            self.add(other.sum);
            self.error += other.error;
        }
    }
}

impl Sum {
    #[inline]
    pub fn value(&self) -> f64 {
        if self.error.is_finite() && self.error != 0.0 { self.sum + self.error } else { self.sum }
    }
}

/// A mean, which is finite even where the sum is not.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Mean {
    sum: Sum,
    count: f64,
    shrunk_sum: f64,
}

const SHRINK: f64 = 1.0 / (1_u64 << 40) as f64;

impl Fold for Mean {
    type Item = f64;

    #[inline]
    fn add(&mut self, value: f64) {
        self.sum.add(value);
        self.count += 1.0;
        self.shrunk_sum += value * SHRINK;
    }

    #[inline]
    fn merge(&mut self, other: &Self) {
        self.sum.merge(&other.sum);
        self.count += other.count;
        self.shrunk_sum += other.shrunk_sum;
    }
}

impl Mean {
    #[inline]
    pub fn value(&self) -> f64 {
        match self.sum.value() {
            _ if self.count == 0.0 => ABSENT,
            sum if sum.is_finite() => sum / self.count,
            _ => self.shrunk_sum / self.count / SHRINK,
        }
    }
}

/// The largest or smallest value. Any number beats a NaN.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Extreme<const LARGEST: bool>(pub f64);

impl<const LARGEST: bool> Default for Extreme<LARGEST> {
    fn default() -> Self {
        Self(ABSENT)
    }
}

impl<const LARGEST: bool> Fold for Extreme<LARGEST> {
    type Item = f64;

    #[inline]
    fn add(&mut self, value: f64) {
        let beaten = if LARGEST { value > self.0 } else { value < self.0 };
        self.0 = if beaten || self.0.is_nan() { value } else { self.0 };
    }

    #[inline]
    fn merge(&mut self, other: &Self) {
        if is_present(other.0) {
            self.add(other.0);
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Count(pub u64);

impl Fold for Count {
    type Item = f64;

    #[inline]
    fn add(&mut self, _: f64) {
        self.0 += 1;
    }

    fn merge(&mut self, other: &Self) {
        self.0 += other.0;
    }
}

/// A variance, by Welford's method and Chan's rule for merging.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Spread {
    count: f64,
    mean: f64,
    squares: f64,
}

impl Fold for Spread {
    type Item = f64;

    #[inline]
    fn add(&mut self, value: f64) {
        let distance = value - self.mean;
        self.count += 1.0;
        self.mean += distance * self.count.recip();
        self.squares += distance * (value - self.mean);
    }

    #[inline]
    fn merge(&mut self, other: &Self) {
        if self.count == 0.0 {
            self.clone_from(other);
        } else if other.count > 0.0 {
            let (distance, share) =
                (other.mean - self.mean, other.count / (self.count + other.count));
            self.squares += other.squares + distance * distance * self.count * share;
            self.mean += distance * share;
            self.count += other.count;
        }
    }
}

impl Spread {
    #[inline]
    pub fn variance(&self) -> f64 {
        if self.count == 0.0 { ABSENT } else { self.squares / self.count }
    }

    #[inline]
    pub fn deviation(&self) -> f64 {
        if self.count == 0.0 { ABSENT } else { self.variance().sqrt() }
    }
}

/// The least-squares line through points `(x, y)`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Line {
    x: Spread,
    mean_y: f64,
    products: f64,
}

impl Fold for Line {
    type Item = (f64, f64);

    #[inline]
    fn add(&mut self, (x, y): (f64, f64)) {
        let distance_x = x - self.x.mean;
        self.x.add(x);
        self.mean_y += (y - self.mean_y) * self.x.count.recip();
        self.products += distance_x * (y - self.mean_y);
    }

    #[inline]
    fn merge(&mut self, other: &Self) {
        if other.x.count > 0.0 {
            let (distance_x, distance_y) = (other.x.mean - self.x.mean, other.mean_y - self.mean_y);
            let share = other.x.count / (self.x.count + other.x.count);
            self.products += other.products + distance_x * distance_y * self.x.count * share;
            self.mean_y += distance_y * share;
            self.x.merge(&other.x);
        }
    }
}

impl Line {
    pub fn slope(&self) -> f64 {
        self.products / self.x.squares
    }

    pub fn at(&self, x: f64) -> f64 {
        self.mean_y + self.slope() * (x - self.x.mean)
    }
}

/// Every value: quantiles and `count_values` cannot do with less.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Values(pub Vec<f64>);

impl Fold for Values {
    type Item = f64;

    #[inline]
    fn add(&mut self, value: f64) {
        self.0.push(value);
    }

    fn merge(&mut self, other: &Self) {
        self.0.extend_from_slice(&other.0);
    }
}

/// Numbers in ascending order, after every NaN.
#[inline]
pub(crate) fn nan_first(left: &f64, right: &f64) -> Ordering {
    left.partial_cmp(right).unwrap_or_else(|| right.is_nan().cmp(&left.is_nan()))
}

/// The `fraction`-quantile of `count` values, where `neighbours` gives the value of a rank and
/// that of the next, if there is one.
pub(crate) fn quantile_by(
    fraction: f64,
    count: usize,
    neighbours: impl FnOnce(usize) -> (f64, Option<f64>),
) -> f64 {
    if count == 0 {
        return ABSENT;
    }
    quantile_out_of_range(fraction).unwrap_or_else(|| {
        let rank = fraction * (count - 1) as f64;
        let (lower, upper) = neighbours(rank as usize);
        let weight = rank - (rank as usize) as f64;
        lower * (1.0 - weight) + upper.unwrap_or(lower) * weight
    })
}

/// The `fraction`-quantile of `values`, which it reorders.
pub(crate) fn quantile(fraction: f64, values: &mut [f64]) -> f64 {
    quantile_by(fraction, values.len(), |rank| {
        let (_, lower, above) = values.select_nth_unstable_by(rank, nan_first);
        (*lower, above.iter().copied().min_by(nan_first))
    })
}

/// What any quantile is when `fraction` is not between 0 and 1.
pub(crate) fn quantile_out_of_range(fraction: f64) -> Option<f64> {
    (!(0.0..=1.0).contains(&fraction)).then_some(fraction * f64::INFINITY)
}

/// Summarises the items in `window`. Of many, four summaries are made side by side, since each
/// addition to one has to wait for the last.
#[inline]
fn afresh<F: Fold>(mut window: Range<usize>, item: impl Fn(usize) -> F::Item) -> F {
    let mut summary = F::default();
    if window.len() >= 24 {
        let mut lanes: [F; 4] = Default::default();
        while window.start + lanes.len() <= window.end {
            for (lane, summary) in lanes.iter_mut().enumerate() {
                summary.add(item(window.start + lane));
            }
            window.start += lanes.len();
        }
        lanes.iter().for_each(|lane| summary.merge(lane));
    }
    window.for_each(|at| summary.add(item(at)));
    summary
}

/// Summarises a window that moves forward over items, in time linear in items plus windows.
///
/// Nothing is ever subtracted, so a huge value or a NaN leaves no trace once it has left.
#[derive(Default)]
pub(crate) struct Sliding<F> {
    /// Entry `n` summarises the `n + 1` items before `pivot`.
    front: Vec<F>,
    pivot: usize,
    /// Summarises the items from `pivot` to `back_end`.
    back: F,
    back_end: usize,
    previous_end: usize,
}

impl<F: Fold> Sliding<F> {
    /// Windows up to this long are cheaper to summarise afresh.
    const SHORT: usize = 6;

    /// The summary of the items in `window`, neither end of which may have moved back.
    #[inline]
    pub fn over(&mut self, window: Range<usize>, item: impl Fn(usize) -> F::Item) -> F {
        let shared =
            std::mem::replace(&mut self.previous_end, window.end).saturating_sub(window.start);
        if window.len() <= Self::SHORT || shared <= window.len() / 2 {
            return afresh(window, item);
        }
        let mut summary = F::default();
        if window.start >= self.pivot {
            self.front.clear();
            self.front.extend(window.clone().rev().map(|at| {
                summary.add(item(at));
                summary.clone()
            }));
            (self.pivot, self.back, self.back_end) = (window.end, F::default(), window.end);
        }
        (self.back_end..window.end).for_each(|at| self.back.add(item(at)));
        self.back_end = window.end;
        summary.clone_from(&self.front[self.pivot - 1 - window.start]);
        summary.merge(&self.back);
        summary
    }
}
