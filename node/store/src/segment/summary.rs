//! A segment's footer, which the catalogue also keeps.

use twinmon_model::{Day, Minute, TimeRange};
use xxhash_rust::xxh3::xxh3_64;

use super::dictionary::CHUNK_NAMES;
use crate::{
    FORMAT_VERSION, StoreError,
    error::Result,
    read::Axis,
    varint::{self, Input},
};

const MAGIC: &[u8; 4] = b"TMSG";
/// No version's footer is longer.
pub(super) const FOOTER_BYTES_MAX: u64 = 512;
/// The servers in one part of timelines.
pub(super) const TIMELINE_GROUP: u32 = 16;
/// The servers in one part of tallies.
pub(super) const TALLY_GROUP: u32 = 256;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Summary {
    pub(crate) first: Minute,
    pub(crate) last: Minute,
    pub(crate) samples: u64,
    pub(crate) series: u32,
    pub(crate) attributes: u32,
    pub(crate) servers: u32,
    pub(super) block_series: u32,
    /// Compressed as far as it goes, with one tally a day: the form that history keeps.
    pub(crate) is_final: bool,
    /// Where the table of parts starts.
    pub(super) table_offset: u64,
    /// Equal for segments that hold the same series, which then share one index.
    pub(crate) names_hash: u128,
    /// Of all parts: the same for copies of a segment.
    pub(crate) content_hash: u128,
    /// Follows from the others.
    pub(crate) size_bytes: u64,
}

impl Summary {
    pub(crate) fn day(&self) -> Day {
        self.first.day()
    }

    /// The whole minutes from its first sample to its last.
    pub(crate) fn range(&self) -> TimeRange {
        TimeRange::minutes(self.first, Minute(self.last.0.saturating_add(1)))
    }

    // The parts come in this order: blocks, attribute names, server names, timelines, tallies,
    // and the directory.

    pub(super) fn first_name_part(&self, axis: Axis) -> u32 {
        let attributes = self.series.div_ceil(self.block_series);
        match axis {
            Axis::Attributes => attributes,
            Axis::Servers => attributes + self.attributes.div_ceil(CHUNK_NAMES),
        }
    }

    pub(super) fn first_timeline_part(&self) -> u32 {
        self.first_name_part(Axis::Servers) + self.servers.div_ceil(CHUNK_NAMES)
    }

    pub(super) fn first_tally_part(&self) -> u32 {
        self.first_timeline_part() + self.servers.div_ceil(TIMELINE_GROUP)
    }

    pub(super) fn directory_part(&self) -> u32 {
        self.first_tally_part() + self.servers.div_ceil(TALLY_GROUP)
    }

    pub(super) fn part_count(&self) -> u32 {
        self.directory_part() + 1
    }

    /// The fields, then their length, the version, a checksum of all that, and the magic.
    pub(crate) fn footer(&self) -> Vec<u8> {
        let mut out = Vec::new();
        let small = [self.first.0, self.last.0, self.series, self.attributes, self.servers];
        for number in small.into_iter().chain([self.block_series, self.is_final.into()]) {
            varint::put(&mut out, number.into());
        }
        varint::put(&mut out, self.samples);
        varint::put(&mut out, self.table_offset);
        out.extend(self.names_hash.to_le_bytes());
        out.extend(self.content_hash.to_le_bytes());
        close_footer(out, FORMAT_VERSION)
    }

    /// Reads the footer at the end of `tail`. `name` is for messages.
    pub(crate) fn parse(tail: &[u8], name: &str) -> Result<Self> {
        let damaged = || StoreError::Damaged(name.to_owned());
        let (fields, found) = open_footer(tail).ok_or_else(damaged)?;
        if found > FORMAT_VERSION {
            return Err(StoreError::NewerFormat { path: name.into(), found });
        }
        Self::parse_fields(Input(fields)).ok_or_else(damaged)
    }

    /// Like [`Self::parse`], for the end of a segment of `len` bytes.
    pub(super) fn from_footer(tail: &[u8], len: u64, name: &str) -> Result<Self> {
        let summary = Self::parse(tail, name)?;
        if summary.size_bytes == len { Ok(summary) } else { Err(StoreError::Damaged(name.into())) }
    }

    fn parse_fields(mut input: Input<'_>) -> Option<Self> {
        let summary = Self {
            first: Minute(input.small()?),
            last: Minute(input.small()?),
            series: input.small()?,
            attributes: input.small()?,
            servers: input.small()?,
            block_series: input.small()?,
            is_final: input.small()? != 0,
            samples: input.number()?,
            table_offset: input.number()?,
            names_hash: u128::from_le_bytes(input.array()?),
            content_hash: u128::from_le_bytes(input.array()?),
            size_bytes: 0,
        };
        let sound = summary.block_series >= 16
            && summary.first <= summary.last
            && summary.first.day() == summary.last.day()
            && summary.table_offset < 1 << 48;
        sound.then(|| summary.with_size())
    }

    pub(super) fn with_size(mut self) -> Self {
        let table_bytes = (u64::from(self.part_count()) + 1) * super::parts::OFFSET_BYTES as u64;
        self.size_bytes = self.table_offset + table_bytes + self.footer().len() as u64;
        self
    }
}

pub(crate) fn close_footer(mut fields: Vec<u8>, version: u32) -> Vec<u8> {
    fields.extend((fields.len() as u32).to_le_bytes());
    fields.extend(version.to_le_bytes());
    fields.extend((xxh3_64(&fields) as u32).to_le_bytes());
    fields.extend(MAGIC);
    fields
}

/// The fields and the version. This frame is the same in every version.
fn open_footer(tail: &[u8]) -> Option<(&[u8], u32)> {
    let (checked, &checksum) = tail.strip_suffix(MAGIC)?.split_last_chunk()?;
    let (rest, &version) = checked.split_last_chunk()?;
    let (rest, &len) = rest.split_last_chunk()?;
    let start = rest.len().checked_sub(u32::from_le_bytes(len) as usize)?;
    let sound = xxh3_64(&checked[start..]) as u32 == u32::from_le_bytes(checksum);
    sound.then(|| (&rest[start..], u32::from_le_bytes(version)))
}
