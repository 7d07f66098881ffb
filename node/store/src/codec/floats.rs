//! A column of floats as one or more sequences of integers.

use std::cmp::Reverse;

use bytemuck::{cast_slice, cast_slice_mut};

use super::bits::{BitReader, BitWriter};
use super::kernels::dispatched;
use super::scale::{self, Scale};
use super::scratch::Scratch;
use super::{COUNT_MAX, Corrupt, Effort, integers, plan, require};

const TABLE_MAX: usize = 255;

/// How a column is stored. The first three hold no other column.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    Integers,
    /// Numerators, then perhaps corrections.
    Scaled,
    /// The floats' own bits.
    Bits,
    /// One value, for every sample.
    Constant,
    /// A table of recurring values, each sample's rank in it, and the values that it lacks.
    Table,
}

impl Form {
    fn write(self, out: &mut BitWriter) {
        out.put(self as u64, 3);
    }

    fn read(bits: &mut BitReader) -> Result<Self, Corrupt> {
        let forms = [Self::Integers, Self::Scaled, Self::Bits, Self::Constant, Self::Table];
        forms.get(bits.take(3) as usize).copied().ok_or(Corrupt)
    }
}

pub fn write(values: &[f64], effort: Effort, scratch: &mut Scratch, out: &mut BitWriter) {
    if plan::all_equal(cast_slice(values)) {
        Form::Constant.write(out);
        return write_simple(&values[..1], Effort::Fast, scratch, out);
    }
    if write_integers(values, effort, scratch, out) {
        return;
    }
    if effort == Effort::Best && recurs(values, scratch) {
        return scratch.write_shorter(
            out,
            |scratch, out| write_table(values, scratch, out),
            |scratch, out| write_fractions(values, effort, scratch, out),
        );
    }
    write_fractions(values, effort, scratch, out);
}

fn write_simple(values: &[f64], effort: Effort, scratch: &mut Scratch, out: &mut BitWriter) {
    if !write_integers(values, effort, scratch, out) {
        write_fractions(values, effort, scratch, out);
    }
}

/// Writes `values` if they are all integers, and says whether they were.
fn write_integers(
    values: &[f64],
    effort: Effort,
    scratch: &mut Scratch,
    out: &mut BitWriter,
) -> bool {
    let mut integers = scratch.buffer();
    integers.resize(values.len(), 0);
    let are_integers = scale::to_integers(values, &mut integers);
    if are_integers {
        Form::Integers.write(out);
        plan::write(&integers, effort, scratch, out);
    }
    scratch.return_buffer(integers);
    are_integers
}

fn write_fractions(values: &[f64], effort: Effort, scratch: &mut Scratch, out: &mut BitWriter) {
    // The scan is misled by one long decimal, and the search by what its sample misses.
    let scanned = Scale::scan(values);
    let searched = if effort == Effort::Best { Scale::search(values) } else { scanned };
    if scanned == searched || scanned.is_none() {
        return write_scaled(values, searched, effort, scratch, out);
    }
    let [by_scan, by_search] = [scanned, searched].map(|scale| {
        let mut trial = scratch.writer();
        write_scaled(values, scale, Effort::Fast, scratch, &mut trial);
        let len = trial.len();
        scratch.return_writer(trial);
        len
    });
    write_scaled(
        values,
        if by_scan <= by_search { scanned } else { searched },
        effort,
        scratch,
        out,
    );
}

fn write_scaled(
    values: &[f64],
    scale: Option<Scale>,
    effort: Effort,
    scratch: &mut Scratch,
    out: &mut BitWriter,
) {
    let Some(scale) = scale else {
        Form::Bits.write(out);
        return plan::write(cast_slice(values), effort, scratch, out);
    };
    let (mut numerators, mut corrections) = (scratch.buffer(), scratch.buffer());
    scale.split(values, &mut numerators, &mut corrections);
    Form::Scaled.write(out);
    scale.write(out);
    plan::write(&numerators, effort, scratch, out);
    out.put(u64::from(!corrections.is_empty()), 1);
    plan::write(&corrections, effort, scratch, out);
    scratch.return_buffer(corrections);
    scratch.return_buffer(numerators);
}

/// Whether values come back often enough, or NaNs are common enough, for a table to be tried.
fn recurs(values: &[f64], scratch: &mut Scratch) -> bool {
    let tally = &mut scratch.tally;
    tally.count(cast_slice(values));
    let runs = 1 + tally.ids.windows(2).filter(|pair| pair[0] != pair[1]).count();
    let nans = values.iter().filter(|value| value.is_nan()).count();
    runs - tally.distinct.len() > runs / 8 || nans > 2
}

fn write_table(values: &[f64], scratch: &mut Scratch, out: &mut BitWriter) {
    let (mut table, mut ranks, mut rest) = (scratch.buffer(), scratch.buffer(), scratch.buffer());
    let tally = &mut scratch.tally;
    tally.count(cast_slice(values));
    table.extend((0..).zip(&tally.distinct).filter(|(_, (_, count))| *count > 1).map(|(id, _)| id));
    table.sort_unstable_by_key(|&id| {
        let (value, count) = tally.distinct[id as usize];
        (Reverse(count), value)
    });
    table.truncate(TABLE_MAX);
    let mut rank_of = [0u8; COUNT_MAX];
    for (rank, entry) in (1..=u8::MAX).zip(&mut table) {
        rank_of[*entry as usize] = rank;
        *entry = tally.distinct[*entry as usize].0;
    }
    ranks.extend(tally.ids.iter().map(|&id| i64::from(rank_of[usize::from(id)])));
    let unranked = values.iter().zip(&ranks).filter(|(_, rank)| **rank == 0);
    rest.extend(unranked.map(|(value, _)| value.to_bits() as i64));

    Form::Table.write(out);
    out.put_up_to(table.len(), TABLE_MAX);
    write_simple(cast_slice(&table), Effort::Best, scratch, out);
    plan::write(&ranks, Effort::Best, scratch, out);
    write_simple(cast_slice(&rest), Effort::Best, scratch, out);
    [rest, ranks, table].into_iter().for_each(|buffer| scratch.return_buffer(buffer));
}

/// Appends `count` values to `out`.
pub fn read(bits: &mut BitReader, count: usize, out: &mut Vec<f64>) -> Result<(), Corrupt> {
    let start = out.len();
    let form = Form::read(bits)?;
    if form == Form::Constant {
        let mut value = [0];
        read_simple(Form::read(bits)?, bits, &mut value)?;
        out.resize(start + count, f64::from_bits(value[0] as u64));
        return Ok(());
    }
    // Every step works in place, on the memory that the values will occupy.
    out.resize(start + count, 0.0);
    let out = cast_slice_mut(&mut out[start..]);
    if form == Form::Table { read_table(bits, out) } else { read_simple(form, bits, out) }
}

dispatched! {
    /// Fills `out` with the bits of floats.
    fn read_simple(form: Form, bits: &mut BitReader, out: &mut [i64]) -> Result<(), Corrupt> {
        match form {
            Form::Integers => {
                integers::read(bits, out)?;
                out.iter_mut().for_each(|value| *value = scale::to_float(*value).to_bits() as i64);
                Ok(())
            }
            Form::Scaled => {
                let scale = Scale::read(bits)?;
                integers::read(bits, out)?;
                scale.restore(out);
                if bits.take_flag() { read_corrections(bits, out) } else { Ok(()) }
            }
            Form::Bits => integers::read(bits, out),
            Form::Constant | Form::Table => Err(Corrupt),
        }
    }
}

// This and `read_table` are not inlined, so that other forms do not pay for their stack frames.
#[inline(never)]
fn read_corrections(bits: &mut BitReader, out: &mut [i64]) -> Result<(), Corrupt> {
    let corrections = &mut [0; COUNT_MAX][..out.len()];
    integers::read(bits, corrections)?;
    out.iter_mut().zip(corrections).for_each(|(value, by)| *value = value.wrapping_add(*by));
    Ok(())
}

#[inline(never)]
fn read_table(bits: &mut BitReader, out: &mut [i64]) -> Result<(), Corrupt> {
    // The table, from rank 1, and straight after it the values that it lacks.
    let mut values = [0; 1 + TABLE_MAX + COUNT_MAX];
    let table_len = bits.take_up_to(TABLE_MAX)?;
    read_simple(Form::read(bits)?, bits, &mut values[1..=table_len])?;
    integers::read(bits, out)?;
    require(out.iter().all(|&rank| rank as u64 <= table_len as u64))?;
    let rest_len = out.iter().filter(|&&rank| rank == 0).count();
    let mut next = 1 + table_len;
    read_simple(Form::read(bits)?, bits, &mut values[next..next + rest_len])?;
    for value in out {
        let rank = *value as usize;
        *value = values[std::hint::select_unpredictable(rank == 0, next, rank)];
        next += usize::from(rank == 0);
    }
    Ok(())
}
