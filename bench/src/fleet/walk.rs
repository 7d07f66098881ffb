//! How one series' value moves from minute to minute.

/// The rule by which a whole-numbered level moves, and the unit in which it is reported.
#[derive(Clone, Copy, Debug)]
pub(super) struct Walk {
    kind: Kind,
    /// The chance of a change in one minute, out of 256.
    chance: u64,
    /// The usual size of a change, or the size of a constant.
    bits: u32,
    factor: f64,
    divisor: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Zero,
    Constant,
    Counter,
    Gauge,
}

impl Walk {
    pub const ZERO: Self = Self::new(Kind::Zero, 0, 0);

    pub const fn constant(bits: u32) -> Self {
        Self::new(Kind::Constant, 0, bits)
    }

    pub const fn counter(percent: u64, bits: u32) -> Self {
        Self::new(Kind::Counter, percent, bits)
    }

    pub const fn gauge(percent: u64, bits: u32) -> Self {
        Self::new(Kind::Gauge, percent, bits)
    }

    const fn new(kind: Kind, percent: u64, bits: u32) -> Self {
        Self { kind, chance: percent * 256 / 100, bits, factor: 1.0, divisor: 1.0 }
    }

    /// Counts pages and reports bytes.
    pub const fn pages(self) -> Self {
        Self { factor: 4096.0, ..self }
    }

    /// Reports a decimal fraction, as of ticks in seconds.
    pub const fn over(self, divisor: u32) -> Self {
        Self { divisor: divisor as f64, ..self }
    }

    /// The level of the series `seed` before its first minute.
    pub fn start(&self, seed: u64) -> i64 {
        let below = |bits: u32| (seed >> (64 - bits)) as i64;
        match self.kind {
            Kind::Zero => 0,
            Kind::Constant => (1 << self.bits) + below(self.bits),
            Kind::Counter => below(self.bits + 18),
            Kind::Gauge => (16 << self.bits) + below(self.bits + 6),
        }
    }

    /// Moves `level` on to the minute `step`, and gives the value there.
    #[inline]
    pub fn advance(&self, seed: u64, step: u32, level: &mut i64) -> f64 {
        if self.chance > 0 {
            let random = mix(seed, step.into());
            // Series differ in scale, and each doubling of a burst is half as likely as the last.
            let bits = self.bits - 1 + (seed & 1) as u32 + (random >> 8 | 1 << 6).trailing_zeros();
            let size = (random >> (64 - bits)) as i64;
            let change = if self.kind == Kind::Counter {
                size + (1 << (self.bits - 2))
            } else {
                let pull = (self.start(seed) - *level) / 8;
                (size - (1 << (bits - 1)) + pull).max(-*level)
            };
            *level += change * i64::from(random & 0xFF < self.chance);
        }
        *level as f64 * self.factor / self.divisor
    }
}

/// Random bits from two numbers, by the finaliser of SplitMix64.
#[inline]
pub(crate) fn mix(seed: u64, number: u64) -> u64 {
    let mut bits = seed.wrapping_add(number.wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15));
    bits = (bits ^ bits >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    bits ^ bits >> 31
}
