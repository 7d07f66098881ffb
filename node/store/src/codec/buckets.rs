//! Sorts signed integers into buckets that widen with their distance from zero.

use std::sync::LazyLock;

use super::COUNT_MAX;
use super::bits::bit_length;

/// Bucket numbers lie in `-BUCKET_LIMIT..BUCKET_LIMIT`.
pub const BUCKET_LIMIT: i32 = 256;

/// About what one bucket adds to the description of a Huffman code.
const BUCKET_BITS: f32 = 3.0;

/// The shape of the buckets. Bucket 0 starts at 0, and bucket -1 ends at -1.
#[derive(Clone, Copy)]
pub struct Buckets {
    /// Each doubling of the distance is cut into `2^precision` buckets; at most 2.
    pub precision: u32,
    /// No bucket is narrower than `2^width_min`; at most 60.
    pub width_min: u32,
}

impl Buckets {
    /// Every other shape is made by joining these.
    pub const FINEST: Self = Self { precision: 2, width_min: 0 };

    /// The bucket of `value`, and the number of low bits that tell its members apart.
    #[inline(always)]
    pub fn find(self, value: i64) -> (i32, u32) {
        let sign = value >> 63;
        let distance = (value ^ sign) as u64;
        let floor = 1 << (self.width_min + self.precision);
        let width = bit_length(distance | floor) - 1 - self.precision;
        let bucket = ((width - self.width_min) << self.precision) + (distance >> width) as u32;
        (bucket as i32 ^ sign as i32, width)
    }

    /// The lowest member and the width of `bucket`, unless it lies beyond 64 bits.
    pub fn span(self, bucket: i32) -> Option<(i64, u32)> {
        let sign = bucket >> 31;
        let index = (bucket ^ sign) as u32;
        let doublings = (index >> self.precision).saturating_sub(1);
        let width = self.width_min + doublings;
        let top = (index - (doublings << self.precision)) as i32;
        (width + self.precision < 63).then(|| (i64::from(top ^ sign) << width, width))
    }
}

/// How many values fall in each of the finest buckets.
pub struct Histogram {
    counts: [u16; 2 * BUCKET_LIMIT as usize],
}

impl Histogram {
    pub fn new() -> Self {
        Self { counts: [0; _] }
    }

    #[inline(always)]
    pub fn add(&mut self, value: i64, count: u32) {
        let slot = (Buckets::FINEST.find(value).0 + BUCKET_LIMIT) as usize;
        self.counts[slot % (2 * BUCKET_LIMIT as usize)] += count as u16;
    }

    pub fn remove(&mut self, value: i64, count: u32) {
        self.counts[(Buckets::FINEST.find(value).0 + BUCKET_LIMIT) as usize] -= count as u16;
    }

    /// The count in the bucket of `value`.
    pub fn count_near(&self, value: i64) -> u32 {
        self.counts[(Buckets::FINEST.find(value).0 + BUCKET_LIMIT) as usize].into()
    }

    /// Lists the buckets in use, ascending, as their lowest member and their count.
    pub fn list<'a>(&self, list: &'a mut List) -> &'a [(i64, u32)] {
        let mut len = 0;
        for (group, counts) in self.counts.as_chunks::<16>().0.iter().enumerate() {
            if *counts == [0; 16] {
                continue;
            }
            for (bucket, &count) in (group as i32 * 16 - BUCKET_LIMIT..).zip(counts) {
                let (lowest, _) = Buckets::FINEST.span(bucket).unwrap_or_default();
                list[len] = (lowest, count.into());
                len += usize::from(count > 0);
            }
        }
        &list[..len]
    }
}

/// Room for `Histogram::list`.
pub type List = [(i64, u32); 2 * BUCKET_LIMIT as usize];

/// About the size of a Huffman coding of the listed values in buckets of this shape.
pub fn estimate_bits(list: &[(i64, u32)], shape: Buckets) -> f32 {
    let log2 = &*LOG2;
    let (mut total, mut field_bits, mut certainty) = (0, 0, 0.0);
    let first = list.first().map_or(0, |&(lowest, _)| shape.find(lowest).0);
    let (mut current, mut run, mut used) = (first, 0, 1);
    for &(lowest, count) in list {
        let (bucket, width) = shape.find(lowest);
        let finished = if bucket == current { 0 } else { run };
        certainty += finished as f32 * log2[finished as usize];
        used += u32::from(bucket != current);
        (current, run) = (bucket, run - finished + count);
        total += count;
        field_bits += count * width;
    }
    certainty += run as f32 * log2[run as usize];
    let unused = (current - first + 1) as u32 - used;
    let table_bits = used as f32 * BUCKET_BITS + unused as f32 * 1.5;
    total as f32 * log2[total as usize] - certainty + field_bits as f32 + table_bits
}

/// Only guides the encoder's choices, so platforms need not agree on it.
pub static LOG2: LazyLock<[f32; COUNT_MAX + 1]> =
    LazyLock::new(|| std::array::from_fn(|count| (count.max(1) as f32).log2()));
