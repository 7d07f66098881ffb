//! Finds the integers behind floats: most measurements are a count divided by a round number.
//!
//! Only IEEE 754 addition, multiplication and division are used, which every platform rounds alike.

use super::Corrupt;
use super::bits::{BitReader, BitWriter, bit_length};
use super::kernels::dispatched;
use super::multiple::gcd;

/// Adding this rounds a float below 2^51 to an integer and leaves it in the low bits. Unlike a
/// cast, that vectorises on every processor.
const MAGIC: f64 = (3u64 << 51) as f64;
const NUMERATOR_LIMIT: f64 = (1u64 << 51) as f64;

/// The powers of ten that a float holds exactly.
const POWERS: [f64; 23] = [
    1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16,
    1e17, 1e18, 1e19, 1e20, 1e21, 1e22,
];
const PLACES_MAX: usize = POWERS.len() - 1;
const THIRDS_MAX: usize = 3;

/// A value further than this many floats from its fraction is not that fraction with noise.
const NOISE_MAX: u64 = 1 << 12;

const SAMPLE_COUNT: usize = 24;

/// Makes a value from a numerator: divides it by `10^places * 3^thirds`, then rounds.
///
/// Threes come from averages and rates, whose periods are multiples of 15 or 60 seconds.
#[derive(Clone, Copy, PartialEq, Debug)]
pub struct Scale {
    places: usize,
    thirds: usize,
    rounding: Rounding,
}

/// How a fraction was printed or stored before it arrived.
#[derive(Clone, Copy, PartialEq, Debug)]
enum Rounding {
    None,
    Places(usize),
    SignificantDigits(usize),
    /// To an `f32`.
    Single,
}

impl Scale {
    fn decimal(places: usize) -> Self {
        Self { places, thirds: 0, rounding: Rounding::None }
    }

    /// The fewest decimal places that hold every short decimal, unless too many values are not.
    pub fn scan(values: &[f64]) -> Option<Self> {
        let fits = |value: f64, places: usize| {
            let scaled = (value * POWERS[places]).abs();
            let noise = if scaled < 1e13 { scaled * 4.0 * f64::EPSILON } else { 0.0 };
            (scaled < 1e15) & ((scaled - round(scaled)).abs() <= noise)
        };
        let (mut places, mut misfits) = (0, 0);
        for (index, &value) in values.iter().enumerate() {
            if fits(value, places) {
                continue;
            }
            let short = (places + 1..=PLACES_MAX).take_while(|&n| value.abs() * POWERS[n] < 1e15);
            match short.into_iter().find(|&more| fits(value, more)) {
                Some(more) => places = more,
                None => misfits += 1,
            }
            if misfits > values.len() / 2 || misfits > 8 + index / 2 {
                return None;
            }
        }
        // A misfit costs a whole float on top of its numerator, so long numerators allow few.
        (places < 10 || misfits <= values.len() / 8).then(|| Self::decimal(places))
    }

    /// The scale that suits a sample of the values best, unless their own bits are shorter.
    pub fn search(values: &[f64]) -> Option<Self> {
        let (mut sample, mut count) = ([0.0; SAMPLE_COUNT], 0);
        for chunk in values.chunks(values.len().div_ceil(SAMPLE_COUNT)) {
            let is_new = |value: &&f64| value.is_normal() && !sample[..count].contains(value);
            if let Some(&value) = chunk.iter().find(is_new) {
                sample[count] = value;
                count += 1;
            }
        }
        let sample = &sample[..count];
        let zeros = sample.iter().map(|value| value.to_bits().trailing_zeros().min(52)).min()?;
        let mut best = ((53 - zeros) * count as u32, None);
        let mut consider = |scale: Self| {
            let (bits, is_exact) = scale.estimate_bits(sample);
            if bits < best.0 {
                best = (bits, Some(scale));
            }
            is_exact
        };
        if zeros >= f64::MANTISSA_DIGITS - f32::MANTISSA_DIGITS {
            (1..=8).any(|places| consider(Self { places, thirds: 0, rounding: Rounding::Single }));
        }
        let printed = (0..=PLACES_MAX).find(|&places| consider(Self::decimal(places)));
        let rounding = printed.map_or(Rounding::SignificantDigits(15), Rounding::Places);
        for places in 0..printed.unwrap_or(10) {
            for thirds in 1..=2 {
                consider(Self { places, thirds, rounding });
                if printed.is_none() {
                    consider(Self { places, thirds, rounding: Rounding::None });
                }
            }
        }
        best.1
    }

    /// Roughly what `sample` would cost, and whether every value is within rounding noise.
    fn estimate_bits(self, sample: &[f64]) -> (u32, bool) {
        let (mut bits, mut hits, mut factor, mut is_exact) = (0, 0, 0, true);
        for &value in sample {
            let numerator = self.numerator(value);
            let noise = distance(value, self.value(numerator)).unsigned_abs();
            is_exact &= noise <= 2 && numerator.unsigned_abs() < 1 << 46;
            if noise <= NOISE_MAX {
                bits += bit_length(numerator.unsigned_abs()) + 2 * bit_length(noise);
                hits += 1;
                factor = if factor == 1 { 1 } else { gcd(numerator.unsigned_abs(), factor) };
            } else {
                bits += 58;
            }
        }
        let shared = if hits > 3 { hits * bit_length(factor >> 1) } else { 0 };
        (bits.saturating_sub(shared) + self.places as u32, is_exact)
    }

    /// Finds each value's numerator, and how many floats it lies from that fraction.
    /// `corrections` is left empty if they would all be zero.
    pub fn split(self, values: &[f64], numerators: &mut Vec<i64>, corrections: &mut Vec<i64>) {
        numerators.resize(values.len(), 0);
        corrections.resize(values.len(), 0);
        if split_exactly(self, values, numerators, corrections) {
            return corrections.clear();
        }
        // A value that is no such fraction borrows a neighbour's numerator, which keeps the
        // numerators smooth and their common factor whole.
        let is_noise = |correction: &i64| correction.unsigned_abs() <= NOISE_MAX;
        let mut last = corrections.iter().position(is_noise).map_or(0, |index| numerators[index]);
        for ((numerator, correction), &value) in numerators.iter_mut().zip(corrections).zip(values)
        {
            if !is_noise(correction) {
                (*numerator, *correction) = (last, distance(value, self.value(last)));
            }
            last = *numerator;
        }
    }

    /// Turns numerators into the bits of their values.
    #[inline(always)]
    pub fn restore(self, numerators: &mut [i64]) {
        // The same loop twice, so that the usual one has no branch and vectorises.
        if self.rounding == Rounding::None {
            let divisor = self.divisor();
            numerators.iter_mut().for_each(|n| *n = (to_float(*n) / divisor).to_bits() as i64);
        } else {
            numerators.iter_mut().for_each(|n| *n = self.value(*n).to_bits() as i64);
        }
    }

    #[inline(always)]
    fn divisor(self) -> f64 {
        POWERS[self.places] * [1.0, 3.0, 9.0, 27.0][self.thirds]
    }

    #[inline(always)]
    fn numerator(self, value: f64) -> i64 {
        let scaled = value * self.divisor();
        to_integer(if scaled.abs() < NUMERATOR_LIMIT { scaled } else { 0.0 })
    }

    #[inline(always)]
    fn value(self, numerator: i64) -> f64 {
        let fraction = to_float(numerator) / self.divisor();
        let places = match self.rounding {
            Rounding::None => return fraction,
            Rounding::Single => return f64::from(fraction as f32),
            Rounding::Places(places) => places,
            Rounding::SignificantDigits(digits) => digits.saturating_sub(whole_digits(fraction)),
        };
        round(fraction * POWERS[places]) / POWERS[places]
    }

    pub fn write(self, out: &mut BitWriter) {
        out.put_up_to(self.places, PLACES_MAX);
        out.put_up_to(self.thirds, THIRDS_MAX);
        let (kind, digits) = match self.rounding {
            Rounding::None => (0, None),
            Rounding::Places(places) => (1, Some(places)),
            Rounding::SignificantDigits(digits) => (2, Some(digits)),
            Rounding::Single => (3, None),
        };
        out.put(kind, 2);
        if let Some(digits) = digits {
            out.put_up_to(digits, PLACES_MAX);
        }
    }

    pub fn read(bits: &mut BitReader) -> Result<Self, Corrupt> {
        let (places, thirds) = (bits.take_up_to(PLACES_MAX)?, bits.take_up_to(THIRDS_MAX)?);
        let rounding = match bits.take(2) {
            0 => Rounding::None,
            1 => Rounding::Places(bits.take_up_to(PLACES_MAX)?),
            2 => Rounding::SignificantDigits(bits.take_up_to(PLACES_MAX)?),
            _ => Rounding::Single,
        };
        Ok(Self { places, thirds, rounding })
    }
}

dispatched! {
    /// Fills `integers` with the values, and says whether that kept every one exactly.
    pub fn to_integers(values: &[f64], integers: &mut [i64]) -> bool {
        let mut flaws = 0;
        for (integer, &value) in integers.iter_mut().zip(values) {
            *integer = to_integer(value);
            let overflow = (*integer as u64).wrapping_add(1 << 51) >> 52;
            flaws |= overflow | (value.to_bits() ^ to_float(*integer).to_bits());
        }
        flaws == 0
    }

    /// Fills `numerators` and `corrections`, and says whether the corrections are all zero.
    fn split_exactly(
        scale: Scale,
        values: &[f64],
        numerators: &mut [i64],
        corrections: &mut [i64],
    ) -> bool {
        for (numerator, &value) in numerators.iter_mut().zip(values) {
            *numerator = scale.numerator(value);
        }
        corrections.copy_from_slice(numerators);
        scale.restore(corrections);
        let mut any = 0;
        for (correction, value) in corrections.iter_mut().zip(values) {
            *correction = (value.to_bits() as i64).wrapping_sub(*correction);
            any |= *correction;
        }
        any == 0
    }
}

/// Exact from -2^51 to 2^51; beyond that, some float.
#[inline(always)]
pub fn to_float(integer: i64) -> f64 {
    f64::from_bits(MAGIC.to_bits().wrapping_add(integer as u64)) - MAGIC
}

#[inline(always)]
fn to_integer(value: f64) -> i64 {
    (value + MAGIC).to_bits().wrapping_sub(MAGIC.to_bits()) as i64
}

#[inline(always)]
fn round(value: f64) -> f64 {
    (value + MAGIC) - MAGIC
}

/// How many floats `value` lies from `near`.
fn distance(value: f64, near: f64) -> i64 {
    value.to_bits().wrapping_sub(near.to_bits()) as i64
}

/// How many of `POWERS` are at most `value`'s magnitude.
#[inline(always)]
fn whole_digits(value: f64) -> usize {
    let exponent = (value.abs().to_bits() >> 52).saturating_sub(1023) as usize;
    // 1233 / 4096 is log10(2), so this is at most one short.
    let at_least = (((exponent * 1233) >> 12) + 1).min(PLACES_MAX);
    if value.abs() < 1.0 { 0 } else { at_least + usize::from(value.abs() >= POWERS[at_least]) }
}
