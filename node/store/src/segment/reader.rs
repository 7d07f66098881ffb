//! Decodes series out of a segment.

use bytes::Bytes;
use twinmon_model::Column;

use super::{
    Segment,
    entry::{Entry, Times, Values},
    parts::Parts,
    summary::TIMELINE_GROUP,
};
use crate::{codec, varint::Input};

/// Reads one segment. It keeps the parts that it last used, so series in order are cheapest.
#[derive(Default)]
pub(crate) struct SegmentReader {
    parts: Parts,
    block: Cursor,
    repeated: Cursor,
    timelines: Cursor,
}

/// A place among the items of one part.
#[derive(Default)]
struct Cursor {
    part: Option<u32>,
    bytes: Bytes,
    item: u32,
    offset: usize,
}

impl Cursor {
    /// The bytes from the item `item` of the part `part` on. `skip` passes over one item.
    #[inline]
    fn seek(
        &mut self,
        parts: &mut Parts,
        segment: &Segment,
        (part, item): (u32, u32),
        skip: impl Fn(&mut Input<'_>) -> Option<()>,
    ) -> Option<Input<'_>> {
        if self.part != Some(part) {
            *self =
                Self { part: Some(part), bytes: parts.cached(segment, part)?, item: 0, offset: 0 };
        } else if item < self.item {
            (self.item, self.offset) = (0, 0);
        }
        let mut input = Input(&self.bytes[self.offset..]);
        (self.item..item).try_for_each(|_| skip(&mut input))?;
        (self.item, self.offset) = (item, self.bytes.len() - input.0.len());
        Some(input)
    }

    #[inline]
    fn entry(&mut self, parts: &mut Parts, segment: &Segment, series: u32) -> Option<Entry<'_>> {
        let size = segment.summary.block_series;
        let skip = |input: &mut Input<'_>| Entry::read(input).map(drop);
        Entry::read(&mut self.seek(parts, segment, (series / size, series % size), skip)?)
    }
}

impl SegmentReader {
    /// Appends all samples of the series numbered `series`, whose server is at `server`. Appends
    /// nothing if they are damaged.
    #[inline]
    pub(crate) fn read(&mut self, segment: &Segment, series: u32, server: u32, out: &mut Column) {
        let before = out.len();
        if segment.checked(self.decode(segment, series, server, out)).is_none() {
            out.truncate(before);
        }
    }

    #[inline]
    fn decode(
        &mut self,
        segment: &Segment,
        series: u32,
        server: u32,
        out: &mut Column,
    ) -> Option<()> {
        let Self { parts, block, repeated, timelines } = self;
        let entry = block.entry(parts, segment, series)?;
        let times = match entry.times {
            Times::Own(bytes) => bytes,
            Times::Shared(number) => {
                let part = segment.summary.first_timeline_part() + server / TIMELINE_GROUP;
                let skip = |input: &mut Input<'_>| input.bytes().map(drop);
                let mut group =
                    timelines.seek(parts, segment, (part, server % TIMELINE_GROUP), skip)?;
                let mut own = Input(group.bytes()?);
                (0..number).try_for_each(|_| skip(&mut own))?;
                own.bytes()?
            }
        };
        let values = match entry.values {
            Values::Own(bytes) => bytes,
            Values::Repeat(earlier) => match repeated.entry(parts, segment, earlier)?.values {
                Values::Own(bytes) => bytes,
                Values::Repeat(_) => return None,
            },
        };
        codec::decode_times(times, segment.summary.day().start().0, &mut out.times).ok()?;
        codec::decode_values(values, out.times.len() - out.values.len(), &mut out.values).ok()
    }
}
