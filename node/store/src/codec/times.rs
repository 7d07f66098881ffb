//! A column of timestamps, as minutes of the day and offsets within them.

use super::bits::{BitReader, BitWriter};
use super::scratch::Scratch;
use super::{COUNT_MAX, Corrupt, Effort, integers, kernels, plan, require};

const MINUTE_MS: i64 = 60_000;
const DAY_MINUTES: i64 = COUNT_MAX as i64;
const DAY_MS: i64 = DAY_MINUTES * MINUTE_MS;

/// Longer columns are likely to be kept, so they are worth a search.
const FAST_COUNT_MAX: usize = 240;

pub fn write(day_start_ms: i64, times: &[i64], scratch: &mut Scratch, out: &mut BitWriter) {
    assert!((1..=COUNT_MAX).contains(&times.len()), "a column holds 1 to 1440 timestamps");
    let (first, last) = (times[0] - day_start_ms, times[times.len() - 1] - day_start_ms);
    assert!(0 <= first && last < DAY_MS, "timestamps lie inside their day");
    out.put_up_to(times.len() - 1, COUNT_MAX - 1);

    let step = times.get(1).map_or(MINUTE_MS, |second| second - times[0]);
    let drift =
        times[1..].iter().zip(times).fold(0, |any, (time, last)| any | (time - last) ^ step);
    let is_regular = drift == 0 && step > 0 && step % MINUTE_MS == 0;
    out.put(is_regular.into(), 1);
    if is_regular {
        out.put_number((first / MINUTE_MS) as u64);
        out.put_number((first % MINUTE_MS) as u64);
        out.put_number((step / MINUTE_MS - 1) as u64);
        return;
    }

    let (mut gaps, mut offsets) = (scratch.buffer(), scratch.buffer());
    let mut next = 0;
    for time in times {
        let (minute, offset) =
            ((time - day_start_ms) / MINUTE_MS, (time - day_start_ms) % MINUTE_MS);
        assert!(minute >= next && offset >= 0, "the minutes of a column ascend");
        gaps.push(minute - next);
        offsets.push(offset);
        next = minute + 1;
    }
    let effort = if times.len() <= FAST_COUNT_MAX { Effort::Fast } else { Effort::Best };
    out.put_number(gaps[0] as u64);
    plan::write(&gaps[1..], effort, scratch, out);
    plan::write(&offsets, effort, scratch, out);
    scratch.return_buffer(offsets);
    scratch.return_buffer(gaps);
}

pub fn read(bits: &mut BitReader, day_start_ms: i64, out: &mut Vec<i64>) -> Result<(), Corrupt> {
    require(day_start_ms.checked_add(DAY_MS).is_some())?;
    let count = bits.take_up_to(COUNT_MAX - 1)? + 1;
    let is_regular = bits.take_flag();
    let first_minute = take_below(bits, DAY_MINUTES)?;
    if !is_regular {
        return read_irregular(bits, day_start_ms, first_minute, count, out);
    }
    let first = first_minute * MINUTE_MS + take_below(bits, MINUTE_MS)?;
    let step = (take_below(bits, DAY_MINUTES)? + 1) * MINUTE_MS;
    require(first + (count as i64 - 1) * step < DAY_MS)?;
    let start = out.len();
    out.resize(start + count, 0);
    kernels::count_up(day_start_ms + first, step, &mut out[start..]);
    Ok(())
}

#[inline(never)]
fn read_irregular(
    bits: &mut BitReader,
    day_start_ms: i64,
    first_minute: i64,
    count: usize,
    out: &mut Vec<i64>,
) -> Result<(), Corrupt> {
    let start = out.len();
    out.resize(start + count, first_minute);
    let out = &mut out[start..];
    integers::read(bits, &mut out[1..])?;
    let mut minutes = [0u16; COUNT_MAX];
    let mut next = 0;
    for (minute, &gap) in minutes.iter_mut().zip(&*out) {
        require((gap as u64) < (DAY_MINUTES - next) as u64)?;
        *minute = (next + gap) as u16;
        next += gap + 1;
    }
    integers::read(bits, out)?;
    for (time, &minute) in out.iter_mut().zip(&minutes) {
        require((0..MINUTE_MS).contains(time))?;
        *time += day_start_ms + i64::from(minute) * MINUTE_MS;
    }
    Ok(())
}

fn take_below(bits: &mut BitReader, limit: i64) -> Result<i64, Corrupt> {
    let number = bits.take_number();
    require(number < limit as u64).map(|()| number as i64)
}
