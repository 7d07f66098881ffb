//! Operators, and functions of one number.

use jiff::{civil::DateTime, tz::Offset};
use promql_parser::parser::token::{self, TokenId};
use serde::{Deserialize, Serialize};

use crate::grid::{ABSENT, Points};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Power,
    Atan2,
    /// Yields 0 or 1 with `as_bool`, and otherwise filters.
    Compare {
        less: bool,
        equal: bool,
        greater: bool,
        as_bool: bool,
    },
}

impl Operator {
    pub fn of_token(token: TokenId, as_bool: bool) -> Option<Self> {
        let compare = |less, equal, greater| Self::Compare { less, equal, greater, as_bool };
        Some(match token {
            token::T_ADD => Self::Add,
            token::T_SUB => Self::Subtract,
            token::T_MUL => Self::Multiply,
            token::T_DIV => Self::Divide,
            token::T_MOD => Self::Remainder,
            token::T_POW => Self::Power,
            token::T_ATAN2 => Self::Atan2,
            token::T_EQLC => compare(false, true, false),
            token::T_NEQ => compare(true, false, true),
            token::T_LSS => compare(true, false, false),
            token::T_LTE => compare(true, true, false),
            token::T_GTR => compare(false, false, true),
            token::T_GTE => compare(false, true, true),
            _ => return None,
        })
    }

    pub fn is_filter(self) -> bool {
        matches!(self, Self::Compare { as_bool: false, .. })
    }

    /// The result for two values. A filter that lets them pass yields `kept`.
    #[inline]
    pub fn apply(self, left: f64, right: f64, kept: f64) -> f64 {
        match self {
            Self::Add => left + right,
            Self::Subtract => left - right,
            Self::Multiply => left * right,
            Self::Divide => left / right,
            Self::Remainder => left % right,
            Self::Power => left.powf(right),
            Self::Atan2 => left.atan2(right),
            Self::Compare { less, equal, greater, as_bool } => {
                let holds = match left.partial_cmp(&right) {
                    Some(std::cmp::Ordering::Less) => less,
                    Some(std::cmp::Ordering::Equal) => equal,
                    Some(std::cmp::Ordering::Greater) => greater,
                    None => less && greater,
                };
                match (as_bool, holds) {
                    (true, _) => f64::from(holds),
                    (false, true) => kept,
                    (false, false) => ABSENT,
                }
            }
        }
    }
}

/// A function of one number, by its place in [`FUNCTIONS`]. Nodes exchange that number, so new
/// functions go at the end.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Function(u8);

type Named = (&'static str, fn(f64) -> f64);

const FUNCTIONS: [Named; 32] = [
    ("-", |x| -x),
    ("abs", f64::abs),
    ("ceil", f64::ceil),
    ("floor", f64::floor),
    ("exp", f64::exp),
    ("sqrt", f64::sqrt),
    ("ln", f64::ln),
    ("log2", f64::log2),
    ("log10", f64::log10),
    ("sgn", |x| if x == 0.0 { x } else { x.signum() }),
    ("sin", f64::sin),
    ("cos", f64::cos),
    ("tan", f64::tan),
    ("asin", f64::asin),
    ("acos", f64::acos),
    ("atan", f64::atan),
    ("sinh", f64::sinh),
    ("cosh", f64::cosh),
    ("tanh", f64::tanh),
    ("asinh", f64::asinh),
    ("acosh", f64::acosh),
    ("atanh", f64::atanh),
    ("rad", |x| x * std::f64::consts::PI / 180.0),
    ("deg", |x| x * 180.0 / std::f64::consts::PI),
    ("minute", |x| calendar(x, |time| time.minute().into())),
    ("hour", |x| calendar(x, |time| time.hour().into())),
    ("day_of_week", |x| calendar(x, |time| time.weekday().to_sunday_zero_offset().into())),
    ("day_of_month", |x| calendar(x, |time| time.day().into())),
    ("day_of_year", |x| calendar(x, |time| time.day_of_year().into())),
    ("days_in_month", |x| calendar(x, |time| time.days_in_month().into())),
    ("month", |x| calendar(x, |time| time.month().into())),
    ("year", |x| calendar(x, |time| time.year().into())),
];

impl Function {
    pub const NEGATE: Self = Self(0);

    pub fn named(name: &str) -> Option<Self> {
        FUNCTIONS.iter().position(|function| function.0 == name).map(|at| Self(at as u8))
    }

    pub fn apply(self, points: &mut Points) {
        let function = FUNCTIONS[usize::from(self.0)].1;
        points.update(|_, value| function(value));
    }
}

fn calendar(seconds: f64, field: fn(DateTime) -> f64) -> f64 {
    let time = jiff::Timestamp::from_second(seconds as i64).ok().filter(|_| !seconds.is_nan());
    time.map_or(f64::NAN, |time| field(Offset::UTC.to_datetime(time)))
}

/// `value` within `min` and `max`; NaN if any is, and absent if the bounds are crossed.
pub(crate) fn clamp(value: f64, min: f64, max: f64) -> f64 {
    match () {
        _ if max < min => ABSENT,
        _ if min.is_nan() || max.is_nan() => f64::NAN,
        _ => value.clamp(min, max),
    }
}

/// The multiple of `unit` nearest to `value`, with ties going up.
pub(crate) fn round(value: f64, unit: f64) -> f64 {
    // Dividing by the inverse gives 0.3, where multiplying by 0.1 gives 0.30000000000000004.
    let inverse = unit.recip();
    (value * inverse + 0.5).floor() / inverse
}

/// A value as Prometheus spells it in a label or a message.
pub fn spell(value: f64) -> String {
    match value {
        f64::INFINITY => "+Inf".to_owned(),
        f64::NEG_INFINITY => "-Inf".to_owned(),
        _ => value.to_string(),
    }
}
