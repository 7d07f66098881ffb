//! Chooses the steps for a sequence of integers, and writes them.

use super::Effort;
use super::bits::{BitWriter, bit_length};
use super::buckets::{Buckets, Histogram, estimate_bits};
use super::golomb::{self, Plain};
use super::huffman::Huffman;
use super::integers::Step;
use super::kernels::{count_equal, differences, distance_bits, scaled_differences};
use super::multiple::Factor;
use super::predictor::{Predictor, median};
use super::scratch::Scratch;

/// Below this many integers, a search costs more time than it saves space.
const SEARCH_COUNT_MIN: usize = 32;

/// Below this many integers, the headers of a sparse step outweigh it.
const SPARSE_COUNT_MIN: usize = 12;

/// About what naming a predictor and its start costs.
const PREDICTOR_BITS: f32 = 20.0;

/// Tried on the differences of a counter.
const RATE_PREDICTORS: &[Predictor] =
    &[Predictor::Smooth { weight: 3 }, Predictor::Smooth { weight: 16 }, Predictor::Median];

/// Tried on the values of a gauge.
const LEVEL_PREDICTORS: &[Predictor] =
    &[Predictor::Smooth { weight: 4 }, Predictor::Smooth { weight: 10 }, Predictor::Median];

/// Writes any sequence of integers.
pub fn write(values: &[i64], effort: Effort, scratch: &mut Scratch, out: &mut BitWriter) {
    match effort {
        Effort::Least => write_packed_deltas(values, scratch, out),
        _ => Planner { effort, may_be_sparse: true }.write(values, scratch, out),
    }
}

/// Short columns spend their time on mispredicted branches, and this has almost none.
fn write_packed_deltas(values: &[i64], scratch: &mut Scratch, out: &mut BitWriter) {
    if values.len() < 3 {
        return Planner { effort: Effort::Fast, may_be_sparse: false }.write(values, scratch, out);
    }
    let mut deltas = scratch.buffer();
    deltas.resize(values.len() - 1, 0);
    let (twos, min, max) = scaled_differences(values, &mut deltas);
    if twos > 0 {
        Step::Multiple.write(out);
        out.put_signed(values[0]);
        out.put_number(1 << twos);
    }
    Step::Delta.write(out);
    out.put_signed(if twos > 0 { 0 } else { values[0] });
    golomb::write_packed(&deltas, min, bit_length(max.wrapping_sub(min) as u64), out);
    scratch.return_buffer(deltas);
}

#[derive(Clone, Copy)]
struct Planner {
    effort: Effort,
    /// False within a sparse step, which bounds the nesting.
    may_be_sparse: bool,
}

impl Planner {
    fn write(mut self, values: &[i64], scratch: &mut Scratch, out: &mut BitWriter) {
        if write_trivial(values, out) {
            return;
        }
        if values.len() < SEARCH_COUNT_MIN {
            self.effort = Effort::Fast;
        }
        let base = values[0];
        let Some(factor) = Factor::common(values, base) else {
            return self.write_reduced(values, scratch, out);
        };
        Step::Multiple.write(out);
        out.put_signed(base);
        out.put_number(factor.value);
        let mut quotients = scratch.buffer();
        quotients.extend(values.iter().map(|value| factor.divide(value.wrapping_sub(base))));
        self.write_reduced(&quotients, scratch, out);
        scratch.return_buffer(quotients);
    }

    /// Writes two or more integers that have no common factor.
    fn write_reduced(self, values: &[i64], scratch: &mut Scratch, out: &mut BitWriter) {
        if self.effort == Effort::Fast && !self.may_be_sparse {
            return self.write_coded(values, scratch, out);
        }
        let mut deltas = scratch.buffer();
        differences(values, &mut deltas);
        let (use_deltas, predictor) = match self.effort {
            Effort::Least | Effort::Fast => (deltas_are_smaller(values, &deltas), None),
            Effort::Best => search(values, &deltas, scratch),
        };
        if use_deltas {
            Step::Delta.write(out);
            out.put_signed(values[0]);
        }
        let values = if use_deltas { &deltas } else { values };
        if let Some(predictor) = predictor {
            let start = start_of(values);
            Step::Predicted.write(out);
            predictor.write(out);
            out.put_signed(start);
            let mut errors = scratch.buffer();
            errors.extend_from_slice(values);
            predictor.subtract(start, &mut errors);
            self.write_residue(&errors, scratch, out);
            scratch.return_buffer(errors);
        } else {
            self.write_residue(values, scratch, out);
        }
        scratch.return_buffer(deltas);
    }

    /// Writes what prediction has left.
    fn write_residue(self, values: &[i64], scratch: &mut Scratch, out: &mut BitWriter) {
        if write_trivial(values, out) {
            return;
        }
        if !self.may_be_sparse || values.len() < SPARSE_COUNT_MIN {
            return self.write_coded(values, scratch, out);
        }
        let count = |usual: i64| (count_equal(values, usual), usual);
        let (count, usual) = match center_of(values, self.effort) {
            0 => count(0),
            center => count(center).max(count(0)),
        };
        let percent = 100 * count / values.len();
        match (self.effort, percent) {
            (_, 70..) => self.write_sparse(values, usual, scratch, out),
            (Effort::Best, 35..) => scratch.write_shorter(
                out,
                |scratch, out| self.write_coded(values, scratch, out),
                |scratch, out| self.write_sparse(values, usual, scratch, out),
            ),
            _ => self.write_coded(values, scratch, out),
        }
    }

    fn write_sparse(self, values: &[i64], usual: i64, scratch: &mut Scratch, out: &mut BitWriter) {
        let (mut gaps, mut others) = (scratch.buffer(), scratch.buffer());
        gaps.resize(values.len(), 0);
        let mut count = 0;
        for (place, &value) in (0..).zip(values) {
            gaps[count] = place;
            count += usize::from(value != usual);
        }
        gaps.truncate(count);
        others.extend(gaps.iter().map(|&place| values[place as usize]));
        let mut next = 0;
        for gap in &mut gaps {
            (*gap, next) = (*gap - next, *gap + 1);
        }
        Step::Sparse.write(out);
        out.put_signed(usual);
        out.put_up_to(count, values.len() - 1);
        let inner = Self { may_be_sparse: false, ..self };
        if !write_trivial(&gaps, out) {
            inner.write_coded(&gaps, scratch, out);
        }
        inner.write(&others, scratch, out);
        scratch.return_buffer(others);
        scratch.return_buffer(gaps);
    }

    /// Ends the nesting with a code.
    fn write_coded(self, values: &[i64], scratch: &mut Scratch, out: &mut BitWriter) {
        let center = center_of(values, self.effort);
        let plain = Plain::choose(values, center);
        if self.effort == Effort::Best && values.len() >= SEARCH_COUNT_MIN {
            scratch.tally.count(values);
            let huffman = Huffman::choose(&scratch.tally, center);
            if let Some(huffman) = huffman.filter(|huffman| huffman.bits < plain.bits) {
                return huffman.write(&scratch.tally, out);
            }
        }
        plain.write(values, out);
    }
}

/// Writes `values` if they are all equal, and says whether they were.
fn write_trivial(values: &[i64], out: &mut BitWriter) -> bool {
    match *values {
        [] => {}
        [only] => out.put_signed(only),
        [first, ..] if all_equal(values) => golomb::write_packed(values, first, 0, out),
        _ => return false,
    }
    true
}

pub fn all_equal(values: &[i64]) -> bool {
    // An early exit for each chunk only, so that the chunks vectorise.
    values.chunks(32).all(|chunk| chunk.iter().fold(0, |any, value| any | value ^ values[0]) == 0)
}

/// Roughly the median.
fn center_of(values: &[i64], effort: Effort) -> i64 {
    match effort {
        Effort::Best if values.len() >= SEARCH_COUNT_MIN => {
            let mut sample: [i64; 31] = std::array::from_fn(|i| values[i * values.len() / 31]);
            *sample.select_nth_unstable(15).1
        }
        _ => {
            let [a, b, c, d, e] = std::array::from_fn(|i| values[(2 * i + 1) * values.len() / 10]);
            median([a.min(b).max(c.min(d)), a.max(b).min(c.max(d)), e])
        }
    }
}

/// A predictor's first guess.
fn start_of(values: &[i64]) -> i64 {
    center_of(&values[..values.len().min(5)], Effort::Fast)
}

fn deltas_are_smaller(values: &[i64], deltas: &[i64]) -> bool {
    let stride = 1 + deltas.len() / 32;
    let size = |values: &[i64]| distance_bits(values, center_of(values, Effort::Fast), stride);
    size(deltas) <= size(values)
}

/// Whether to take differences, and how to predict the result.
fn search(values: &[i64], deltas: &[i64], scratch: &mut Scratch) -> (bool, Option<Predictor>) {
    let changes = deltas.len() - count_equal(deltas, 0);
    let falls = deltas.iter().filter(|&&delta| delta < 0).count();
    let is_counter = falls <= changes / 16;
    let mut list = [(0, 0); _];
    let mut estimate = |values: &[i64], center: i64| {
        let mut histogram = Histogram::new();
        values.iter().for_each(|value| histogram.add(value.wrapping_sub(center), 1));
        estimate_bits(histogram.list(&mut list), Buckets { precision: 1, width_min: 0 })
    };
    let mut best = (estimate(deltas, center_of(deltas, Effort::Best)), true, None);
    let level = estimate(&values[1..], center_of(values, Effort::Best));
    if level < best.0 {
        best = (level, false, None);
    }
    if changes < values.len() / 4 {
        return (best.1, None);
    }
    let (source, predictors) =
        if is_counter { (deltas, RATE_PREDICTORS) } else { (values, LEVEL_PREDICTORS) };
    let mut errors = scratch.buffer();
    for &predictor in predictors {
        errors.clear();
        errors.extend_from_slice(source);
        predictor.subtract(start_of(source), &mut errors);
        let bits = estimate(&errors[errors.len() - deltas.len()..], 0) + PREDICTOR_BITS;
        if bits < best.0 {
            best = (bits, is_counter, Some(predictor));
        }
    }
    scratch.return_buffer(errors);
    (best.1, best.2)
}
