//! Compresses columns: the values or timestamps of one series over one day or less.
//!
//! Values become integers (`floats`), integers pass through reversible steps that make them small
//! (`integers`), and what is left is written in a prefix code. `plan` chooses the steps; it can
//! change freely, while the bits themselves are fixed by `docs/formats/codec.md`.

mod bits;
mod buckets;
mod floats;
mod golomb;
mod huffman;
mod integers;
mod kernels;
mod multiple;
mod plan;
mod predictor;
mod prefix;
mod scale;
mod scratch;
mod tally;
#[cfg(test)]
mod tests;
mod times;

use bits::BitReader;
use scratch::Scratch;

/// The most samples in a column: one for each minute of a day.
const COUNT_MAX: usize = 1440;

/// Encodes columns. It keeps its buffers, so it stops allocating after the first few.
#[derive(Default)]
pub struct Encoder {
    scratch: Scratch,
}

/// How hard the encoder looks for a small encoding. One decoder reads both.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    /// For columns that will soon be merged and encoded again: no search, and fixed widths.
    Least,
    /// For the rest of the window.
    Fast,
    /// For a finished day.
    Best,
}

/// The bytes are not a column. Columns carry no checksum, so not all damage is noticed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Corrupt;

impl Encoder {
    /// Appends a column of values to `out`, keeping every bit of each. The count is not stored.
    ///
    /// # Panics
    /// Unless there are 1 to 1440 values.
    pub fn values(&mut self, values: &[f64], effort: Effort, out: &mut Vec<u8>) {
        assert!((1..=COUNT_MAX).contains(&values.len()), "a column holds 1 to 1440 values");
        let mut bits = self.scratch.writer();
        floats::write(values, effort, &mut self.scratch, &mut bits);
        out.extend_from_slice(bits.as_bytes());
        self.scratch.return_writer(bits);
    }

    /// Appends a column of millisecond timestamps to `out`, with their count.
    ///
    /// # Panics
    /// Unless there is at least one, all are inside the day, and their minutes strictly ascend.
    pub fn times(&mut self, day_start_ms: i64, times: &[i64], out: &mut Vec<u8>) {
        let mut bits = self.scratch.writer();
        times::write(day_start_ms, times, &mut self.scratch, &mut bits);
        out.extend_from_slice(bits.as_bytes());
        self.scratch.return_writer(bits);
    }
}

/// Appends the `count` values in `bytes` to `out`, which an error leaves as it was.
pub fn decode_values(bytes: &[u8], count: usize, out: &mut Vec<f64>) -> Result<(), Corrupt> {
    require((1..=COUNT_MAX).contains(&count))?;
    decode(bytes, out, |bits, out| floats::read(bits, count, out))
}

/// Appends the timestamps in `bytes` to `out`, which an error leaves as it was.
///
/// Whatever the bytes, the timestamps are inside the day and their minutes strictly ascend.
pub fn decode_times(bytes: &[u8], day_start_ms: i64, out: &mut Vec<i64>) -> Result<(), Corrupt> {
    decode(bytes, out, |bits, out| times::read(bits, day_start_ms, out))
}

fn decode<T>(
    bytes: &[u8],
    out: &mut Vec<T>,
    read: impl FnOnce(&mut BitReader, &mut Vec<T>) -> Result<(), Corrupt>,
) -> Result<(), Corrupt> {
    let start = out.len();
    let mut bits = BitReader::new(bytes);
    read(&mut bits, out).and_then(|()| bits.finish()).inspect_err(|_| out.truncate(start))
}

fn require(condition: bool) -> Result<(), Corrupt> {
    if condition { Ok(()) } else { Err(Corrupt) }
}
