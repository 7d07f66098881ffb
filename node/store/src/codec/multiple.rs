//! Finds and removes a common factor.

/// Divides by one positive number, exactly, with a multiplication.
#[derive(Clone, Copy)]
pub struct Factor {
    pub value: u64,
    twos: u32,
    /// The inverse of the odd part, modulo 2^64.
    inverse: u64,
    quotient_max: u64,
}

impl Factor {
    /// The greatest factor common to every value's distance from `base`, if it is above 1.
    pub fn common(values: &[i64], base: i64) -> Option<Self> {
        let mut distances = values.iter().map(|value| value.wrapping_sub(base).unsigned_abs());
        let mut factor = distances.find(|&distance| distance != 0)?;
        // Most columns have no factor, and show it within a few values.
        for distance in distances.by_ref().take(3) {
            factor = gcd(factor, distance);
        }
        while factor > 1 {
            let candidate = Self::new(factor);
            match distances.find(|&distance| !candidate.divides(distance)) {
                Some(distance) => factor = gcd(factor, distance),
                None => return Some(candidate),
            }
        }
        None
    }

    fn new(value: u64) -> Self {
        let twos = value.trailing_zeros();
        let odd = value >> twos;
        // Newton's method: an odd number is its own inverse to 3 bits, and each step doubles that.
        let inverse =
            (0..5).fold(odd, |x, _| x.wrapping_mul(2u64.wrapping_sub(odd.wrapping_mul(x))));
        Self { value, twos, inverse, quotient_max: u64::MAX / value }
    }

    fn divides(self, number: u64) -> bool {
        number.wrapping_mul(self.inverse).rotate_right(self.twos) <= self.quotient_max
    }

    /// `multiple` divided by the factor.
    pub fn divide(self, multiple: i64) -> i64 {
        (multiple >> self.twos).wrapping_mul(self.inverse as i64)
    }
}

pub fn gcd(mut one: u64, mut other: u64) -> u64 {
    while other != 0 {
        (one, other) = (other, one % other);
    }
    one
}
