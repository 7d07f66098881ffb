//! One data point, as the samples that it stands for.

use std::borrow::Cow;

use twinmon_model::{STALE_BITS, Timestamp};

use super::Shape;
use crate::{
    notation::Flaw,
    protobuf::{Broken, Field, Fields, put_bytes},
};

/// The most buckets or quantiles of one point.
const PARTS_MAX: usize = 1 << 16;
const NO_RECORDED_VALUE: u64 = 1;

/// One of the series of a point.
#[derive(Clone, Copy)]
pub(super) enum Part {
    Whole,
    Sum,
    Count,
    Bucket(f64),
    Quantile(f64),
}

impl Part {
    pub(super) fn suffix(self) -> &'static str {
        match self {
            Self::Whole | Self::Quantile(_) => "",
            Self::Sum => "_sum",
            Self::Count => "_count",
            Self::Bucket(_) => "_bucket",
        }
    }

    pub(super) fn label(self) -> Option<(&'static str, Cow<'static, str>)> {
        match self {
            Self::Bucket(f64::INFINITY) => Some(("le", "+Inf".into())),
            Self::Bucket(bound) => Some(("le", bound.to_string().into())),
            Self::Quantile(quantile) => Some(("quantile", quantile.to_string().into())),
            _ => None,
        }
    }

    /// Tells it from the other series of its point.
    pub(super) fn spelling(self) -> [u8; 9] {
        let (kind, number) = match self {
            Self::Whole => (0, 0.0),
            Self::Sum => (1, 0.0),
            Self::Count => (2, 0.0),
            Self::Bucket(bound) => (3, bound),
            Self::Quantile(quantile) => (4, quantile),
        };
        let mut spelling = [kind; 9];
        spelling[1..].copy_from_slice(&f64::to_le_bytes(number));
        spelling
    }
}

/// The latest point. Its buffers are reused.
#[derive(Default)]
pub(super) struct Point {
    pub(super) time: Timestamp,
    /// Its `KeyValue`s, each as a field 1.
    pub(super) attributes: Vec<u8>,
    pub(super) parts: Vec<(Part, f64)>,
    pub(super) exemplars: u64,
    counts: Vec<u64>,
    bounds: Vec<u64>,
}

impl Point {
    pub(super) fn read(&mut self, message: &[u8], shape: Shape) -> Result<(), Flaw> {
        use Shape::{Histogram, Number, Summary};
        self.attributes.clear();
        self.parts.clear();
        self.counts.clear();
        self.bounds.clear();
        self.exemplars = 0;
        let (mut fields, mut time_ns, mut flags) = (Fields(message), 0, 0);
        let (mut value, mut count, mut sum) = (None, 0, (shape == Summary).then_some(0.0));
        while let Some((number, field)) = fields.next()? {
            match (shape, number, field) {
                (_, 3, Field::Fixed64(time)) => time_ns = time,
                (Number | Summary, 7, Field::Bytes(attribute))
                | (Histogram, 9, Field::Bytes(attribute)) => {
                    put_bytes(1, attribute, &mut self.attributes);
                }
                (Number | Summary, 8, Field::Varint(bits))
                | (Histogram, 10, Field::Varint(bits)) => {
                    flags = bits;
                }
                (Number, 5, Field::Bytes(_)) | (Histogram, 8, Field::Bytes(_)) => {
                    self.exemplars += 1
                }
                (Number, 4, Field::Fixed64(bits)) => value = Some(f64::from_bits(bits)),
                (Number, 6, Field::Fixed64(whole)) => value = Some(whole as i64 as f64),
                (Histogram | Summary, 4, Field::Fixed64(whole)) => count = whole,
                (Histogram | Summary, 5, Field::Fixed64(bits)) => sum = Some(f64::from_bits(bits)),
                (Histogram, 6, field) => field.add_words(&mut self.counts)?,
                (Histogram, 7, field) => field.add_words(&mut self.bounds)?,
                (Summary, 6, Field::Bytes(message)) => self.parts.push(quantile(message)?),
                (_, 3..=8, _) | (Histogram, 9 | 10, _) => return Err(Broken.into()),
                _ => {}
            }
            if self.parts.len().max(self.counts.len()).max(self.bounds.len()) > PARTS_MAX {
                return Err(Flaw::Malformed("a point may have 65536 buckets or quantiles"));
            }
        }
        if time_ns == 0 {
            return Err(Flaw::Malformed("a point has no time"));
        }
        self.time = Timestamp((time_ns / 1_000_000) as i64);
        let stale = (flags & NO_RECORDED_VALUE != 0).then_some(f64::from_bits(STALE_BITS));
        if shape == Number {
            let value = stale.or(value).ok_or(Flaw::Malformed("a point has no value"))?;
            self.parts.push((Part::Whole, value));
            return Ok(());
        }
        if shape == Histogram {
            self.add_buckets(count, stale.is_some())?;
        }
        self.parts.extend(sum.map(|sum| (Part::Sum, sum)));
        self.parts.push((Part::Count, count as f64));
        self.parts.iter_mut().for_each(|(_, value)| *value = stale.unwrap_or(*value));
        Ok(())
    }

    fn add_buckets(&mut self, count: u64, is_stale: bool) -> Result<(), Flaw> {
        let (counts, bounds) = (&self.counts, self.bounds.iter().map(|&bits| f64::from_bits(bits)));
        if !(is_stale || counts.len() == bounds.len() + 1 || counts.len() + bounds.len() == 0) {
            return Err(Flaw::Malformed("a histogram needs one bucket count more than bounds"));
        }
        if !bounds.clone().is_sorted_by(|low, high| low < high) {
            return Err(Flaw::Malformed("a histogram's bounds do not ascend"));
        }
        let mut below = 0_u64;
        for (at, bound) in bounds.take_while(|&bound| bound != f64::INFINITY).enumerate() {
            below = below.saturating_add(counts.get(at).copied().unwrap_or_default());
            self.parts.push((Part::Bucket(bound), below as f64));
        }
        self.parts.push((Part::Bucket(f64::INFINITY), count as f64));
        Ok(())
    }
}

fn quantile(message: &[u8]) -> Result<(Part, f64), Broken> {
    let (mut fields, mut numbers) = (Fields(message), [0.0; 2]);
    while let Some(field) = fields.next()? {
        match field {
            (at @ (1 | 2), Field::Fixed64(bits)) => numbers[at as usize - 1] = f64::from_bits(bits),
            (1 | 2, _) => return Err(Broken),
            _ => {}
        }
    }
    Ok((Part::Quantile(numbers[0]), numbers[1]))
}
