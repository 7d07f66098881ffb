//! A sequence of integers as nested steps, and their decoder. All arithmetic wraps.

use super::bits::{BitReader, BitWriter};
use super::predictor::Predictor;
use super::{COUNT_MAX, Corrupt, golomb, huffman, require};

/// How deep steps may nest, which bounds the decoder's stack and time.
const DEPTH_MAX: u32 = 10;

/// What comes next in a sequence of two or more integers. The first three end the nesting.
#[derive(Clone, Copy)]
pub enum Step {
    Packed,
    Golomb,
    Huffman,
    /// The first integer, then the differences.
    Delta,
    /// A base and a factor, then the quotients.
    Multiple,
    /// A usual value, then where the others are and what they are.
    Sparse,
    /// A predictor, then its errors.
    Predicted,
}

impl Step {
    pub fn write(self, out: &mut BitWriter) {
        out.put(self as u64, 3);
    }

    fn read(bits: &mut BitReader) -> Result<Self, Corrupt> {
        use Step::*;
        let steps = [Packed, Golomb, Huffman, Delta, Multiple, Sparse, Predicted];
        steps.get(bits.take(3) as usize).copied().ok_or(Corrupt)
    }
}

/// Fills `out`, which is no longer than a column.
pub fn read(bits: &mut BitReader, out: &mut [i64]) -> Result<(), Corrupt> {
    read_nested(bits, out, 0)
}

fn read_nested(bits: &mut BitReader, out: &mut [i64], depth: u32) -> Result<(), Corrupt> {
    if out.len() < 2 {
        out.fill_with(|| bits.take_signed());
        return Ok(());
    }
    require(depth < DEPTH_MAX)?;
    match Step::read(bits)? {
        Step::Packed => golomb::read_packed(bits, out),
        Step::Golomb => golomb::read_golomb(bits, out)?,
        Step::Huffman => huffman::read(bits, out)?,
        Step::Delta => {
            out[0] = bits.take_signed();
            read_nested(bits, &mut out[1..], depth + 1)?;
            let mut sum = 0i64;
            for value in out {
                sum = sum.wrapping_add(*value);
                *value = sum;
            }
        }
        Step::Multiple => {
            let (base, factor) = (bits.take_signed(), bits.take_number() as i64);
            read_nested(bits, out, depth + 1)?;
            out.iter_mut().for_each(|value| *value = value.wrapping_mul(factor).wrapping_add(base));
        }
        Step::Sparse => read_sparse(bits, out, depth + 1)?,
        Step::Predicted => {
            let (predictor, start) = (Predictor::read(bits), bits.take_signed());
            read_nested(bits, out, depth + 1)?;
            predictor.restore(start, out);
        }
    }
    Ok(())
}

// Not inlined, so that other steps do not pay for its stack frame.
#[inline(never)]
fn read_sparse(bits: &mut BitReader, out: &mut [i64], depth: u32) -> Result<(), Corrupt> {
    let usual = bits.take_signed();
    let len = out.len();
    let count = bits.take_up_to(len - 1)?;
    let (others, rest) = out.split_at_mut(count);
    read_nested(bits, others, depth)?;
    let mut places = [0u16; COUNT_MAX];
    let mut next = 0;
    for (place, &gap) in places.iter_mut().zip(&*others) {
        require((gap as u64) < (len - next) as u64)?;
        *place = next as u16 + gap as u16;
        next = usize::from(*place) + 1;
    }
    read_nested(bits, others, depth)?;
    rest.fill(usual);
    // Backwards, since each moves to a place at or after its own.
    for (index, &place) in places[..count].iter().enumerate().rev() {
        out[usize::from(place)] = std::mem::replace(&mut out[index], usual);
    }
    Ok(())
}
