//! Applies a batch to a span.

use std::sync::atomic::Ordering::Relaxed;

use twinmon_model::{
    AttributeList, AttributeRef, Batch, Conflicts, Names, Row, Sample, TimeRange, Timestamp,
};

use super::{Content, OpenSpan};
use crate::error::Result;

/// How many attribute lists are remembered for one server: its own and one per scrape job.
const LISTS_PER_SERVER_MAX: usize = 32;
const UNKNOWN: u32 = u32::MAX;

impl OpenSpan {
    /// Applies those samples of `batch` that lie in this span.
    pub(crate) fn write(&self, batch: &Batch, conflicts: &mut Conflicts) -> Result<()> {
        let content = &mut *self.content.write();
        let mut writer = Writer {
            servers: vec![UNKNOWN; batch.servers().len()],
            attributes: vec![UNKNOWN; batch.attributes().len()],
            lists: vec![Vec::new(); batch.lists().len()],
            slots: Vec::new(),
            range: self.range(),
            batch,
            content,
        };
        let outcome = batch.rows().try_for_each(|row| writer.row(row, conflicts));
        // Also after a failure: the table already counts on whatever was logged.
        content.log.commit();
        self.dirty.store(true, Relaxed);
        outcome
    }
}

struct Writer<'a> {
    content: &'a mut Content,
    batch: &'a Batch,
    range: TimeRange,
    // The span's numbers for the batch's names, looked up when first needed.
    servers: Vec<u32>,
    attributes: Vec<u32>,
    lists: Vec<Vec<u32>>,
    slots: Vec<u32>,
}

impl Writer<'_> {
    fn row(&mut self, row: Row<'_>, conflicts: &mut Conflicts) -> Result<()> {
        let (range, batch) = (self.range, self.batch);
        let mut note = |server: u32, names: &Names, attribute: u32, new: Sample, old: f64| {
            let attribute = AttributeRef::from_trusted(names.get(attribute));
            conflicts.add(&batch.servers()[server as usize], attribute, new, old);
        };
        match row {
            Row::Report { server, time, list, values } if range.contains(time) => {
                let id = self.server(server)?;
                let known = self.list(id, list)?;
                let Content { log, cells, table } = self.content;
                let slots = &table.servers[id as usize].lists[known].1;
                cells.write(log, time, slots, values, |at, new, old| {
                    note(server, batch.lists()[list as usize].names(), at as u32, new, old);
                })
            }
            Row::Scatter { server, time, picks, values } if range.contains(time) => {
                self.find_slots(server, picks)?;
                let Content { log, cells, .. } = self.content;
                cells.write(log, time, &self.slots, values, |at, new, old| {
                    note(server, batch.attributes(), picks[at], new, old);
                })
            }
            Row::Run { server, attribute, times, values } => {
                let samples = times.iter().map(|&time| Timestamp(time)).zip(values);
                for (count, (time, &value)) in samples.filter(|s| range.contains(s.0)).enumerate() {
                    if count == 0 {
                        self.find_slots(server, &[attribute])?;
                    }
                    let Content { log, cells, .. } = self.content;
                    cells.write(log, time, &self.slots, &[value], |_, new, old| {
                        note(server, batch.attributes(), attribute, new, old);
                    })?;
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn server(&mut self, position: u32) -> Result<u32> {
        let id = &mut self.servers[position as usize];
        if *id == UNKNOWN {
            let Content { log, table, .. } = self.content;
            *id = table.server(log, &self.batch.servers()[position as usize])?;
        }
        Ok(*id)
    }

    fn find_slots(&mut self, server: u32, picks: &[u32]) -> Result<()> {
        let server = self.server(server)?;
        let Content { log, cells, table } = self.content;
        self.slots.clear();
        for &pick in picks {
            let id = &mut self.attributes[pick as usize];
            if *id == UNKNOWN {
                *id = table.attribute(log, self.batch.attributes().get(pick))?;
            }
            self.slots.push(*id);
        }
        table.assign_slots(log, cells, server, &mut self.slots)
    }

    /// Where among the server's remembered lists the batch's list at `position` is.
    fn list(&mut self, server: u32, position: u32) -> Result<usize> {
        let Content { log, cells, table } = self.content;
        let list: &AttributeList = &self.batch.lists()[position as usize];
        let known = &table.servers[server as usize].lists;
        if let Some(found) = known.iter().position(|(known, _)| *known == list.fingerprint()) {
            return Ok(found);
        }
        let ids = &mut self.lists[position as usize];
        if ids.is_empty() {
            let names = list.names().iter();
            *ids = names.map(|name| table.attribute(log, name)).collect::<Result<_>>()?;
        }
        let mut slots: Box<[u32]> = ids[..].into();
        table.assign_slots(log, cells, server, &mut slots)?;
        let known = &mut table.servers[server as usize].lists;
        if known.len() == LISTS_PER_SERVER_MAX {
            known.remove(0);
        }
        known.reserve_exact(1);
        known.push((list.fingerprint(), slots));
        Ok(known.len() - 1)
    }
}
