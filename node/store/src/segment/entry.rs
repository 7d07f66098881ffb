//! One series inside a block.

use crate::varint::{self, Input};

/// How many timelines one server may have in a segment. Further ones lie with their series.
pub(super) const TIMELINES_PER_SERVER_MAX: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    pub(super) times: Times<'a>,
    pub(super) values: Values<'a>,
}

#[derive(Clone, Copy)]
pub(super) enum Times<'a> {
    /// The server's timeline with this number.
    Shared(u32),
    Own(&'a [u8]),
}

#[derive(Clone, Copy)]
pub(super) enum Values<'a> {
    Own(&'a [u8]),
    /// The same bytes as the earlier series with this number has.
    Repeat(u32),
}

const REPEAT: u64 = 1;
const NOT_FIRST_TIMELINE: u64 = 2;

impl<'a> Entry<'a> {
    #[inline]
    pub(super) fn write(self, out: &mut Vec<u8>) {
        let (head, bytes) = match self.values {
            Values::Own(bytes) => ((bytes.len() as u64) << 2, bytes),
            Values::Repeat(series) => (u64::from(series) << 2 | REPEAT, &[][..]),
        };
        match self.times {
            Times::Shared(0) => varint::put(out, head),
            Times::Shared(number) => {
                varint::put(out, head | NOT_FIRST_TIMELINE);
                varint::put(out, number.into());
            }
            Times::Own(times) => {
                varint::put(out, head | NOT_FIRST_TIMELINE);
                varint::put(out, 0);
                varint::put_bytes(out, times);
            }
        }
        out.extend_from_slice(bytes);
    }

    #[inline]
    pub(super) fn read(input: &mut Input<'a>) -> Option<Self> {
        let head = input.number()?;
        let times = match head & NOT_FIRST_TIMELINE {
            0 => Times::Shared(0),
            _ => match input.small()? {
                0 => Times::Own(input.bytes()?),
                number => Times::Shared(number),
            },
        };
        let number = u32::try_from(head >> 2).ok()?;
        let values = match head & REPEAT {
            0 => Values::Own(input.take(number as usize)?),
            _ => Values::Repeat(number),
        };
        Some(Self { times, values })
    }
}
