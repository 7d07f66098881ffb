//! Passes over all of a span, in the order of its slots: sealing, and digests.

use twinmon_model::{AttributeRef, Minute, SeriesSeed, Server};

use super::{Content, OpenSpan, cells::Tile};
use crate::{error::Result, segment::SegmentWriter};

/// The encoded columns of this many slots share an allocation, which then never has to grow.
const GROUP_SLOTS: usize = 4096;

impl OpenSpan {
    /// The servers in sorted order.
    pub(crate) fn servers(&self) -> Vec<Server> {
        let order = self.order();
        let table = &self.content.read().table;
        order.servers.iter().map(|&id| table.servers[id as usize].server.clone()).collect()
    }

    /// Gives all samples to `writer`, which was made with [`Self::servers`]. Nothing may write to
    /// the span any more.
    ///
    /// Columns are encoded in the order of the slots, where each page is fetched once, and only
    /// their few encoded bytes are then put in the order of the names.
    pub(crate) fn seal(&self, writer: &mut SegmentWriter<'_>) -> Result<()> {
        let order = self.order();
        let content = self.content.read();
        let table = &content.table;
        let hashes = content.attribute_hashes(0);
        let mut names = vec![(0, 0); table.slots() as usize];
        for (entry, &position) in table.servers.iter().zip(&order.server_positions) {
            entry.series.iter().for_each(|m| names[m.slot as usize] = (position, m.other));
        }

        // Each slot's names give way to the bounds of its entry among those of its group.
        let (mut groups, mut entries) = (Vec::<Box<[u8]>>::new(), Vec::new());
        let (mut tile, mut slots) = (Tile::new(Minute(0), Minute(u32::MAX)), 0..);
        for group in names.chunks_mut(GROUP_SLOTS) {
            entries.clear();
            for (pair, slot) in group.iter_mut().zip(&mut slots) {
                let ((server, attribute), start) = (*pair, entries.len());
                let column = tile.column(&content.cells, slot, &self.damaged);
                if !column.0.is_empty() {
                    writer.encode(server, hashes[attribute as usize], column, &mut entries)?;
                }
                *pair = (start as u32, entries.len() as u32);
            }
            groups.push(entries[..].into());
        }
        let bounds = names;

        let mut series = Vec::new();
        for &id in &order.attributes {
            let attribute = &table.attributes[id as usize];
            let position = |server: u32| order.server_positions[server as usize];
            series.clear();
            series.extend(attribute.series.iter().map(|m| (position(m.other), m.slot as usize)));
            series.sort_unstable();
            for &(server, slot) in &series {
                let (start, end) = bounds[slot];
                let entry = &groups[slot / GROUP_SLOTS][start as usize..end as usize];
                if !entry.is_empty() {
                    writer.append(content.log.name(attribute.place), server, entry)?;
                }
            }
        }
        Ok(())
    }

    /// For each server that `keep` accepts, gives `visit` the samples of each of its series from
    /// the minute `first` to the minute `last`. Writes go on between one server and the next.
    pub(crate) fn for_each_column(
        &self,
        (first, last): (Minute, Minute),
        keep: &dyn Fn(&Server) -> bool,
        mut visit: impl FnMut(&Server, SeriesSeed, (&[i64], &[f64])),
    ) {
        let (mut hashes, mut series, mut tile) = (Vec::new(), Vec::new(), Tile::new(first, last));
        let count = self.content.read().table.servers.len();
        for id in 0..count {
            let content = self.content.read();
            let entry = &content.table.servers[id];
            if keep(&entry.server) {
                hashes.extend(content.attribute_hashes(hashes.len()));
                let server = entry.server.stable_hash();
                entry.series.clone_into(&mut series);
                series.sort_unstable_by_key(|member| member.slot);
                for member in &series {
                    let column = tile.column(&content.cells, member.slot, &self.damaged);
                    let seed = SeriesSeed::from_hashes(server, hashes[member.other as usize]);
                    visit(&entry.server, seed, column);
                }
            }
        }
    }
}

impl Content {
    fn attribute_hashes(&self, from: usize) -> Vec<u64> {
        let names = self.table.attributes[from..].iter().map(|entry| self.log.name(entry.place));
        names.map(|name| SeriesSeed::hash_attribute(AttributeRef::from_trusted(name))).collect()
    }
}
