//! Sample values as text.

use twinmon_model::STALE_BITS;

/// The NaN that Prometheus stores for the text `NaN`.
pub const NAN_BITS: u64 = 0x7ff8_0000_0000_0001;
/// The NaN of C, Python and Rust, which the first two print as `nan`.
const PLAIN_NAN_BITS: u64 = 0x7ff8_0000_0000_0000;

/// Values that no number spells. Negative infinity is a number too large to be finite, because a
/// spreadsheet takes `-Inf` for a formula.
const WORDS: [(&str, u64); 5] = [
    ("NaN", NAN_BITS),
    ("nan", PLAIN_NAN_BITS),
    ("stale", STALE_BITS),
    ("Inf", f64::INFINITY.to_bits()),
    ("-1e999", f64::NEG_INFINITY.to_bits()),
];

/// Reads a number as programs print it, infinities and NaN included.
#[inline]
pub(crate) fn parse_float(text: &[u8]) -> Option<f64> {
    let value: f64 = fast_float2::parse(text).ok()?;
    Some(if value.is_nan() { parse_word(text).unwrap_or(f64::from_bits(NAN_BITS)) } else { value })
}

/// Reads a whole number with an optional sign.
#[inline]
pub(crate) fn parse_integer(text: &[u8]) -> Option<i64> {
    let digits = text.strip_prefix(b"-").or(text.strip_prefix(b"+")).unwrap_or(text);
    if !(1..=19).contains(&digits.len()) {
        return None;
    }
    // Nineteen digits fit a `u64`. Eight are read at once, since timestamps are long.
    let (words, rest) = digits.as_chunks();
    let mut number = 0;
    for &word in words {
        let word = u64::from_le_bytes(word) ^ 0x3030_3030_3030_3030;
        if (word | word.wrapping_add(0x0606_0606_0606_0606)) & 0xF0F0_F0F0_F0F0_F0F0 != 0 {
            return None;
        }
        let pairs = (word * 10 + (word >> 8)) & 0x00FF_00FF_00FF_00FF;
        let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_FFFF_0000_FFFF;
        number = number * 100_000_000 + (fours & 0xFFFF) * 10_000 + (fours >> 32);
    }
    for digit in rest {
        number = number * 10 + u64::from(digit.checked_sub(b'0').filter(|digit| *digit < 10)?);
    }
    if text[0] == b'-' { 0_i64.checked_sub_unsigned(number) } else { number.try_into().ok() }
}

/// Reads what [`write_exact`] gives for a value that is not finite.
pub(crate) fn parse_word(text: &[u8]) -> Option<f64> {
    if let Some((_, bits)) = WORDS.iter().find(|(word, _)| word.as_bytes() == text) {
        return Some(f64::from_bits(*bits));
    }
    let digits = str::from_utf8(text).ok()?.strip_prefix("NaN(0x")?.strip_suffix(')')?;
    Some(f64::from_bits(u64::from_str_radix(digits, 16).ok()?)).filter(|value| value.is_nan())
}

/// Appends the shortest text that reads back as the same bits.
#[inline]
pub(crate) fn write_exact(value: f64, out: &mut Vec<u8>) {
    let whole = value as i64;
    if (whole as f64).to_bits() == value.to_bits() && whole.unsigned_abs() < 1 << 53 {
        out.extend_from_slice(itoa::Buffer::new().format(whole).as_bytes());
    } else if value.is_finite() {
        let mut buffer = ryu::Buffer::new();
        let text = buffer.format_finite(value);
        out.extend_from_slice(text.strip_suffix(".0").unwrap_or(text).as_bytes());
    } else if let Some((word, _)) = WORDS.iter().find(|(_, bits)| *bits == value.to_bits()) {
        out.extend_from_slice(word.as_bytes());
    } else {
        out.extend_from_slice(format!("NaN({:#x})", value.to_bits()).as_bytes());
    }
}

/// Spells a bucket's bound or a quantile as OpenMetrics does: `1.0`, `0.25`, `1e+06`, `+Inf`.
pub(crate) fn spell_bound(value: f64) -> String {
    if value == 0.0 {
        return "0.0".to_owned();
    }
    if !value.is_finite() {
        return if value.is_nan() {
            "NaN".to_owned()
        } else {
            format!("{value:+}").replace('i', "I")
        };
    }
    let scientific = format!("{value:e}");
    let (digits, exponent) = scientific.split_once('e').unwrap_or_default();
    match exponent.parse::<i32>().unwrap_or_default() {
        -4..6 => format!("{value:?}"),
        exponent => format!("{digits}e{exponent:+03}"),
    }
}
