//! A timer's values, in bounded memory.

use std::collections::BTreeMap;

use crate::frame::Change;

/// The ratio of a bucket's bounds. Its middle is within 1% of either.
const GROWTH: f64 = 1.02;
/// Enough for a largest value 600 million times the smallest. Past it the lowest buckets are
/// joined, since the high quantiles matter most.
const BUCKETS_MAX: usize = 1024;
/// Lifts the key of the smallest positive float above 0, which is the key of zero.
const KEY_OFFSET: f64 = 40_000.0;

/// Exact count, sum, minimum and maximum, and quantiles from buckets of geometric width.
#[derive(Clone, Debug, PartialEq)]
pub struct Sketch {
    totals: [f64; 4],
    /// Weights, by keys in the order of the values.
    buckets: BTreeMap<i32, f64>,
}

impl Default for Sketch {
    fn default() -> Self {
        Self { totals: [0.0, 0.0, f64::INFINITY, f64::NEG_INFINITY], buckets: BTreeMap::new() }
    }
}

impl Sketch {
    /// Takes in a timer's change, and ignores any other.
    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Observe(value, weight) => {
                let magnitude = (value.abs().log(GROWTH).ceil() + KEY_OFFSET).max(0.0);
                self.apply(Change::Bucket(magnitude.copysign(value) as i32, weight));
                self.apply(Change::Totals([weight, value * weight, value, value]));
            }
            Change::Bucket(key, weight) => {
                *self.buckets.entry(key).or_default() += weight;
                if self.buckets.len() > BUCKETS_MAX
                    && let Some((_, lowest)) = self.buckets.pop_first()
                    && let Some(mut next) = self.buckets.first_entry()
                {
                    *next.get_mut() += lowest;
                }
            }
            Change::Totals(new) => {
                let [count, sum, min, max] = self.totals;
                self.totals = [count + new[0], sum + new[1], min.min(new[2]), max.max(new[3])];
            }
            _ => {}
        }
    }

    /// The changes that add all of this sketch to another.
    pub fn changes(&self) -> impl Iterator<Item = Change> {
        let buckets = self.buckets.iter().map(|(&key, &weight)| Change::Bucket(key, weight));
        buckets.chain((!self.buckets.is_empty()).then_some(Change::Totals(self.totals)))
    }

    /// Count and sum, then minimum and maximum if there is a value.
    pub fn totals(&self) -> [Option<f64>; 4] {
        let [count, sum, min, max] = self.totals;
        [Some(count), Some(sum), (min <= max).then_some(min), (min <= max).then_some(max)]
    }

    /// The lowest value that `fraction` of the weight does not exceed, to within 1%.
    pub fn quantile(&self, fraction: f64) -> Option<f64> {
        let (rank, mut below) = (fraction * self.buckets.values().sum::<f64>(), 0.0);
        let (&key, _) = self.buckets.iter().find(|(_, weight)| {
            below += *weight;
            below >= rank
        })?;
        let upper = GROWTH.powf(f64::from(key).abs() - KEY_OFFSET);
        let middle = upper / (1.0 + GROWTH) * 2.0 * f64::from(key.signum());
        Some(middle.max(self.totals[2]).min(self.totals[3]))
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn quantiles_are_within_one_percent_even_after_a_journey() {
        let mut random = StdRng::seed_from_u64(1);
        for round in 0..200 {
            let mut value = || match random.random_range(0..10) {
                0 => 0.0,
                1 => -random.random_range(1.0..3.0),
                _ => 10_f64.powf(random.random_range(-3.0..4.0)),
            };
            let mut values: Vec<f64> = (0..=round * 20).map(|_| value()).collect();
            let (mut first, mut second) = (Sketch::default(), Sketch::default());
            values.iter().for_each(|&value| first.apply(Change::Observe(value, 1.0)));
            first.changes().for_each(|change| second.apply(change));
            assert_eq!(first, second);
            let sum = values.iter().sum();
            values.sort_by(f64::total_cmp);
            let totals = [values.len() as f64, sum, values[0], values[values.len() - 1]];
            assert_eq!(second.totals(), totals.map(Some));
            for fraction in [0.05, 0.15, 0.5, 0.9, 0.99] {
                let exact = values[(fraction * values.len() as f64).ceil() as usize - 1];
                let error = (second.quantile(fraction).unwrap() - exact).abs();
                assert!(error <= exact.abs() * 0.01, "round {round}, {fraction}: {exact}");
            }
        }
    }

    #[test]
    fn values_of_every_size_take_bounded_memory_and_spare_the_high_quantiles() {
        let mut sketch = Sketch::default();
        (-5000..5000).for_each(|power| sketch.apply(Change::Observe(1.1_f64.powi(power), 1.0)));
        assert_eq!(sketch.buckets.len(), BUCKETS_MAX);
        assert!((sketch.quantile(0.99).unwrap() / 1.1_f64.powi(4899) - 1.0).abs() <= 0.01);
    }
}
