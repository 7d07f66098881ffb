//! A Huffman code made for one column.
//!
//! A symbol is either a bucket, followed by the place within it, or one frequent value.

use super::bits::{BitReader, BitWriter, bit_length, signed_bits};
use super::buckets::{BUCKET_LIMIT, Buckets, Histogram, LOG2, estimate_bits};
use super::integers::Step;
use super::kernels::dispatched;
use super::prefix::{self, LENGTH_MAX, SYMBOLS_MAX, code_lengths, for_each_code};
use super::tally::Tally;
use super::{COUNT_MAX, Corrupt, require};

const FREQUENT_MAX: usize = 63;
const BUCKETS_MAX: usize = SYMBOLS_MAX - FREQUENT_MAX;

/// How much longer the fixed fields are than those of a Golomb code.
const HEADER_BITS: u32 = 24;

/// A code for the column that a `Tally` has counted.
pub struct Huffman {
    /// The size of the coded integers and of the code's description.
    pub bits: u32,
    center: i64,
    shape: Buckets,
    first_bucket: i32,
    bucket_count: usize,
    /// Ids in the tally. Their symbols follow those of the buckets.
    frequent: [u16; FREQUENT_MAX],
    frequent_count: usize,
    /// Zero for an unused symbol.
    lengths: [u8; SYMBOLS_MAX],
}

impl Huffman {
    /// Makes a code, unless there would be only one symbol.
    pub fn choose(tally: &Tally, center: i64) -> Option<Self> {
        let mut histogram = Histogram::new();
        for &(value, count) in &tally.distinct {
            histogram.add(value.wrapping_sub(center), count);
        }
        let (mut frequent, mut frequent_count) = ([0; FREQUENT_MAX], 0);
        for (id, &(value, count)) in tally.distinct.iter().enumerate() {
            let distance = value.wrapping_sub(center);
            if count > 1 && frequent_count < FREQUENT_MAX && stands_out(distance, count, &histogram)
            {
                frequent[frequent_count] = id as u16;
                frequent_count += 1;
            }
        }
        let chosen = frequent[..frequent_count].iter().map(|&id| tally.distinct[usize::from(id)]);
        chosen
            .clone()
            .for_each(|(value, count)| histogram.remove(value.wrapping_sub(center), count));

        let mut list = [(0, 0); _];
        let list = histogram.list(&mut list);
        let shape = choose_shape(list)?;
        let first_bucket = list.first().map_or(0, |&(lowest, _)| shape.find(lowest).0);
        let (mut counts, mut bucket_count, mut bits) = ([0; SYMBOLS_MAX], 0, 0);
        for &(lowest, count) in list {
            let (bucket, width) = shape.find(lowest);
            bucket_count = (bucket - first_bucket) as usize + 1;
            counts[bucket_count - 1] += count;
            bits += count * width;
        }
        for (symbol, (value, count)) in (bucket_count..).zip(chosen) {
            counts[symbol] = count;
            bits += signed_bits(value.wrapping_sub(center));
        }
        let counts = &counts[..bucket_count + frequent_count];
        let lengths = code_lengths(counts)?;
        bits += counts.iter().zip(lengths).map(|(n, length)| n * u32::from(length)).sum::<u32>();
        bits += prefix::lengths_bits(&lengths[..counts.len()]) + HEADER_BITS;
        Some(Self {
            bits,
            center,
            shape,
            first_bucket,
            bucket_count,
            frequent,
            frequent_count,
            lengths,
        })
    }

    pub fn write(&self, tally: &Tally, out: &mut BitWriter) {
        Step::Huffman.write(out);
        out.put_signed(self.center);
        out.put(self.shape.precision.into(), 2);
        out.put(self.shape.width_min.into(), 6);
        out.put((self.first_bucket + BUCKET_LIMIT) as u64, 9);
        out.put_up_to(self.bucket_count, BUCKETS_MAX);
        out.put_up_to(self.frequent_count, FREQUENT_MAX);
        let frequent = &self.frequent[..self.frequent_count];
        for &id in frequent {
            out.put_signed(tally.distinct[usize::from(id)].0.wrapping_sub(self.center));
        }
        let lengths = &self.lengths[..self.bucket_count + self.frequent_count];
        prefix::write_lengths(lengths, out);

        let mut codes = [0; SYMBOLS_MAX];
        for_each_code(lengths, |symbol, code, _| codes[symbol] = code);
        let mut symbols = [(0u8, 0u8); COUNT_MAX];
        for (symbol, &(value, _)) in symbols.iter_mut().zip(&tally.distinct) {
            let (bucket, width) = self.shape.find(value.wrapping_sub(self.center));
            *symbol = ((bucket - self.first_bucket) as u8, width as u8);
        }
        for (symbol, &id) in (self.bucket_count..).zip(frequent) {
            symbols[usize::from(id)] = (symbol as u8, 0);
        }
        for id in tally.ids.iter().map(|&id| usize::from(id)) {
            let (symbol, width) = (usize::from(symbols[id].0), symbols[id].1.into());
            let distance = tally.distinct[id].0.wrapping_sub(self.center) as u64;
            out.put_coded(codes[symbol].into(), self.lengths[symbol].into(), distance, width);
        }
    }
}

/// Whether a value seen `count` times saves more with a symbol of its own than that costs.
fn stands_out(distance: i64, count: u32, histogram: &Histogram) -> bool {
    let (_, width) = Buckets::FINEST.find(distance);
    let share = LOG2[histogram.count_near(distance) as usize] - LOG2[count as usize];
    count as f32 * (width as f32 - share - 1.0) > (signed_bits(distance) + 6) as f32
}

fn choose_shape(list: &[(i64, u32)]) -> Option<Buckets> {
    let mut lengths = [0; 64];
    for &(lowest, count) in list {
        lengths[bit_length((lowest ^ lowest >> 63) as u64) as usize] += count;
    }
    // Buckets near zero are joined up to where a small, or a larger, share of the values lies.
    let total: u32 = lengths.iter().sum();
    let length_at = |share: u32| {
        let mut seen = 0;
        let short = lengths.iter().take_while(|&count| {
            seen += count;
            seen < share
        });
        short.count() as u32
    };
    let (low, high) = (length_at(total / 16), length_at(total / 3));
    let shapes = [(0, high), (1, high), (2, high), (0, low), (1, low), (2, low)];
    let shapes = shapes[..if low == high { 3 } else { 6 }].iter().map(|&(precision, length)| {
        Buckets { precision, width_min: length.saturating_sub(1).min(60) }
    });
    let fits = |shape: &Buckets| match list {
        [first, .., last] => shape.find(last.0).0 - shape.find(first.0).0 < BUCKETS_MAX as i32,
        _ => true,
    };
    shapes.filter(fits).min_by_key(|&shape| estimate_bits(list, shape) as u32)
}

/// What the decoder finds under the next few bits.
#[derive(Clone, Copy, Default)]
#[repr(align(4))]
struct Entry {
    total_width: u8,
    length: u8,
    symbol: u8,
}

dispatched! {
    pub fn read(reader: &mut BitReader, out: &mut [i64]) -> Result<(), Corrupt> {
        let mut bits = *reader;
        let center = bits.take_signed();
        let shape =
            Buckets { precision: bits.take_up_to(2)? as u32, width_min: bits.take_up_to(60)? as u32 };
        let first_bucket = bits.take(9) as i32 - BUCKET_LIMIT;
        let bucket_count = bits.take_up_to(BUCKETS_MAX)?;
        let symbol_count = bucket_count + bits.take_up_to(FREQUENT_MAX)?;
        let (mut bases, mut widths) = ([0; SYMBOLS_MAX], [0; SYMBOLS_MAX]);
        for (symbol, bucket) in (0..bucket_count).zip(first_bucket..) {
            let (lowest, width) = shape.span(bucket).ok_or(Corrupt)?;
            (bases[symbol], widths[symbol]) = (center.wrapping_add(lowest), width as u8);
        }
        bases[bucket_count..symbol_count].fill_with(|| center.wrapping_add(bits.take_signed()));
        let mut lengths = [0; SYMBOLS_MAX];
        prefix::read_lengths(&mut bits, &mut lengths[..symbol_count])?;

        // The table doubles as the codes lengthen, which repeats the shorter ones where they belong.
        let mut table = [Entry::default(); 1 << LENGTH_MAX];
        let mut size = 1;
        require(for_each_code(&lengths[..symbol_count], |symbol, code, length| {
            while size < 1 << length {
                table.copy_within(..size, size);
                size *= 2;
            }
            let (length, total_width) = (length as u8, length as u8 + widths[symbol]);
            table[usize::from(code) & (size - 1)] = Entry { total_width, length, symbol: symbol as u8 };
        }))?;

        let mask = (size - 1) % table.len();
        let mut ahead = bits.peek();
        for value in out {
            let entry = &table[ahead as usize & mask];
            let field = bits.take_coded(entry.length.into(), entry.total_width.into(), &mut ahead);
            *value = bases[usize::from(entry.symbol)].wrapping_add(field as i64);
        }
        *reader = bits;
        Ok(())
    }
}
