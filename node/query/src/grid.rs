//! The instants at which an expression is evaluated, and values laid out along them.

use std::{ops::Range, sync::Arc};

use serde::{Deserialize, Serialize};
use twinmon_model::{STALE_BITS, is_stale};

/// The most steps of one subquery.
pub(crate) const STEPS_MAX: usize = 4_000_000;
/// How far back an instant selector looks for a sample.
pub(crate) const LOOKBACK_MS: i64 = 300_000;

/// Stands at a step that has no value. It is the stale marker, which no arithmetic yields.
pub(crate) const ABSENT: f64 = f64::from_bits(STALE_BITS);

#[inline]
pub(crate) fn is_present(value: f64) -> bool {
    !is_stale(value)
}

/// Evenly spaced instants. Under an `@` modifier they are all the same one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grid {
    /// The first, in milliseconds since the Unix epoch.
    pub first_ms: i64,
    /// The distance from each to the next.
    pub step_ms: i64,
    /// How many there are.
    pub steps: usize,
}

impl Grid {
    /// The instant of step number `step`.
    #[inline]
    pub fn time_ms(self, step: usize) -> i64 {
        self.first_ms + self.step_ms * step as i64
    }

    pub(crate) fn last_ms(self) -> i64 {
        self.time_ms(self.steps.saturating_sub(1))
    }

    /// The steps that have one of the ascending `times` less than `reach_ms` behind them, and
    /// those in between.
    pub(crate) fn reaching(self, times: &[i64], reach_ms: i64) -> Range<usize> {
        match (times.first(), times.last()) {
            (Some(&first), Some(&last)) => self.before(first)..self.before(last + reach_ms),
            _ => 0..0,
        }
    }

    /// How many steps lie before `time_ms`.
    fn before(self, time_ms: i64) -> usize {
        match time_ms {
            _ if time_ms <= self.first_ms => 0,
            _ if time_ms > self.last_ms() => self.steps,
            _ => ((time_ms - self.first_ms - 1) / self.step_ms) as usize + 1,
        }
    }
}

/// One cell for each of some consecutive steps, so that a short-lived series stays small.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Span<T> {
    pub first: usize,
    pub cells: Vec<T>,
}

/// The values of one series, with [`ABSENT`] in its gaps.
pub(crate) type Points = Span<f64>;

impl<T: Clone> Span<T> {
    #[inline]
    pub fn steps(&self) -> Range<usize> {
        self.first..self.first + self.cells.len()
    }

    /// The cells of `steps`, which must lie inside.
    #[inline]
    pub fn slice(&self, steps: Range<usize>) -> &[T] {
        &self.cells[steps.start - self.first..steps.end - self.first]
    }

    /// The steps that both have cells for, if any.
    pub fn overlap<U: Clone>(&self, other: &Span<U>) -> Option<Range<usize>> {
        let both = self.first.max(other.first)..self.steps().end.min(other.steps().end);
        (!both.is_empty()).then_some(both)
    }

    /// The cells of `steps`, after growing to hold them with copies of `blank`.
    #[inline]
    pub fn cover(&mut self, steps: Range<usize>, blank: T) -> &mut [T] {
        if self.cells.is_empty() {
            self.first = steps.start;
            self.cells.reserve_exact(steps.len());
        } else if steps.start < self.first {
            self.cells.splice(..0, std::iter::repeat_n(blank.clone(), self.first - steps.start));
            self.first = steps.start;
        }
        if steps.end > self.steps().end {
            self.cells.resize(steps.end - self.first, blank);
        }
        &mut self.cells[steps.start - self.first..steps.end - self.first]
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        size_of_val(self.cells.as_slice())
    }
}

impl Points {
    /// Replaces the values with one for each of `steps`, asked for in order.
    #[inline(always)]
    pub fn fill(&mut self, steps: Range<usize>, mut value: impl FnMut(usize) -> f64) {
        self.first = steps.start;
        self.cells.resize(steps.len(), ABSENT);
        // Unlike `extend`, a plain loop is inlined, which keeps the state of `value` in registers.
        for (step, cell) in steps.zip(&mut self.cells) {
            *cell = value(step);
        }
    }

    pub fn from_fn(steps: Range<usize>, value: impl FnMut(usize) -> f64) -> Self {
        Self { first: steps.start, cells: steps.map(value).collect() }
    }

    #[inline]
    pub fn get(&self, step: usize) -> f64 {
        self.cells.get(step.wrapping_sub(self.first)).copied().unwrap_or(ABSENT)
    }

    /// The steps that have a value, with it.
    #[inline]
    pub fn present(&self) -> impl Iterator<Item = (usize, f64)> {
        self.steps().zip(self.cells.iter().copied()).filter(|&(_, value)| is_present(value))
    }

    /// Replaces each value with what `change` makes of it and its step.
    #[inline]
    pub fn update(&mut self, change: impl Fn(usize, f64) -> f64) {
        for (step, value) in self.steps().zip(&mut self.cells) {
            *value = if is_present(*value) { change(step, *value) } else { ABSENT };
        }
    }

    /// Drops the gaps at both ends, and says whether any value is left.
    #[inline]
    pub fn trim(&mut self) -> bool {
        let end = self.cells.iter().rposition(|&value| is_present(value)).map_or(0, |at| at + 1);
        self.cells.truncate(end);
        if let Some(gap @ 1..) = self.cells.iter().position(|&value| is_present(value)) {
            self.cells.drain(..gap);
            self.first += gap;
        }
        end > 0
    }

    /// Takes in the values of `other`. Fails with a step at which both have one.
    pub fn absorb(&mut self, other: &Points) -> Result<(), usize> {
        let cells = self.cover(other.steps(), ABSENT);
        for (step, value) in other.present() {
            if is_present(std::mem::replace(&mut cells[step - other.first], value)) {
                return Err(step);
            }
        }
        Ok(())
    }
}

/// A number at every step.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Scalar {
    Constant(f64),
    Steps(Arc<[f64]>),
}

impl Scalar {
    #[inline]
    pub fn at(&self, step: usize) -> f64 {
        match self {
            Self::Constant(value) => *value,
            Self::Steps(values) => values[step],
        }
    }

    pub fn values(&self) -> &[f64] {
        match self {
            Self::Constant(value) => std::slice::from_ref(value),
            Self::Steps(values) => values,
        }
    }
}
