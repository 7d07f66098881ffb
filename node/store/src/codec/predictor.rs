//! Guesses each integer from those before it, so that only the errors are stored.

use super::bits::{BitReader, BitWriter};

/// A way to guess. Before the first integer, every integer is taken to equal a stored start.
#[derive(Clone, Copy)]
pub enum Predictor {
    /// A level that moves by `weight` sixteenths of each error, for noise around a slow drift.
    Smooth { weight: u8 },
    /// The median of the last three, which follows a level and ignores a spike.
    Median,
}

impl Predictor {
    /// Turns values into the errors of their guesses.
    pub fn subtract(self, start: i64, values: &mut [i64]) {
        self.run(start, values, |slot, guess| {
            let value = *slot;
            *slot = value.wrapping_sub(guess);
            (value, *slot)
        });
    }

    /// Turns errors back into values.
    pub fn restore(self, start: i64, errors: &mut [i64]) {
        self.run(start, errors, |slot, guess| {
            let error = *slot;
            *slot = error.wrapping_add(guess);
            (*slot, error)
        });
    }

    /// Hands each slot and its guess to `visit`, which answers with the true value and the error.
    #[inline(always)]
    fn run(self, start: i64, slots: &mut [i64], visit: impl Fn(&mut i64, i64) -> (i64, i64)) {
        match self {
            Self::Smooth { weight } => {
                // Starting from a half makes the shift round to nearest.
                let mut sixteenths = 8i64;
                for slot in slots {
                    let (_, error) = visit(slot, start.wrapping_add(sixteenths >> 4));
                    sixteenths = sixteenths.wrapping_add(error.wrapping_mul(weight.into()));
                }
            }
            Self::Median => {
                let mut last = [start; 3];
                for slot in slots {
                    let (value, _) = visit(slot, median(last));
                    last = [last[1], last[2], value];
                }
            }
        }
    }

    pub fn write(self, out: &mut BitWriter) {
        match self {
            Self::Smooth { weight } => out.put(weight.into(), 5),
            Self::Median => out.put(0, 5),
        }
    }

    pub fn read(bits: &mut BitReader) -> Self {
        match bits.take(5) as u8 {
            0 => Self::Median,
            weight => Self::Smooth { weight },
        }
    }
}

pub fn median([first, second, third]: [i64; 3]) -> i64 {
    first.min(second).max(first.max(second).min(third))
}
