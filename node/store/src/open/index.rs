//! A span's names in sorted order, as reads and sealing need them.

use std::sync::Arc;

use super::OpenSpan;
use crate::read::{Axis, Chosen, Index};

/// The span's numbers for the names that it had at some moment, sorted by name.
#[derive(Default)]
pub(super) struct Order {
    pub(super) servers: Vec<u32>,
    /// The position of each server in `servers`.
    pub(super) server_positions: Vec<u32>,
    pub(super) attributes: Vec<u32>,
}

impl OpenSpan {
    pub(super) fn order(&self) -> Arc<Order> {
        let mut order = self.order.lock();
        let content = self.content.read();
        let table = &content.table;
        if (order.servers.len(), order.attributes.len())
            != (table.servers.len(), table.attributes.len())
        {
            let server = |id: u32| table.servers[id as usize].server.as_bytes();
            let attribute = |id: u32| content.log.name(table.attributes[id as usize].place);
            let servers = extend_sorted(&order.servers, table.servers.len(), server);
            let attributes = extend_sorted(&order.attributes, table.attributes.len(), attribute);
            let mut server_positions = vec![0; servers.len()];
            for (position, &id) in servers.iter().enumerate() {
                server_positions[id as usize] = position as u32;
            }
            *order = Arc::new(Order { servers, server_positions, attributes });
        }
        order.clone()
    }
}

/// All numbers below `count` sorted by name, comparing names only for those not in `sorted`.
fn extend_sorted<'a>(mut sorted: &[u32], count: usize, name: impl Fn(u32) -> &'a [u8]) -> Vec<u32> {
    let mut new: Vec<u32> = (sorted.len() as u32..count as u32).collect();
    new.sort_unstable_by_key(|&id| name(id));
    let mut all = Vec::with_capacity(count);
    for id in new {
        let (before, rest) = sorted.split_at(sorted.partition_point(|&old| name(old) < name(id)));
        all.extend_from_slice(before);
        all.push(id);
        sorted = rest;
    }
    all.extend_from_slice(sorted);
    all
}

/// The [`Index`] of a span. It locks the span only for a moment at a time.
pub(crate) struct OpenIndex {
    span: Arc<OpenSpan>,
    order: Arc<Order>,
    name: Vec<u8>,
}

impl OpenIndex {
    pub(crate) fn new(span: Arc<OpenSpan>) -> Self {
        Self { order: span.order(), span, name: Vec::new() }
    }
}

impl Order {
    fn ids(&self, axis: Axis) -> &[u32] {
        match axis {
            Axis::Servers => &self.servers,
            Axis::Attributes => &self.attributes,
        }
    }
}

impl super::Content {
    fn name(&self, axis: Axis, id: u32) -> &[u8] {
        match axis {
            Axis::Servers => self.table.servers[id as usize].server.as_bytes(),
            Axis::Attributes => self.log.name(self.table.attributes[id as usize].place),
        }
    }
}

impl Index for OpenIndex {
    fn count(&self, axis: Axis) -> u32 {
        self.order.ids(axis).len() as u32
    }

    fn lower_bound(&mut self, axis: Axis, name: &[u8]) -> u32 {
        let content = self.span.content.read();
        self.order.ids(axis).partition_point(|&id| content.name(axis, id) < name) as u32
    }

    fn name(&mut self, axis: Axis, position: u32) -> Option<&[u8]> {
        let id = self.order.ids(axis)[position as usize];
        self.name.clear();
        self.name.extend_from_slice(self.span.content.read().name(axis, id));
        Some(&self.name)
    }

    fn series(&self, attribute: u32, chosen: &Chosen, limit: usize, out: &mut Vec<(u32, u32)>) {
        let table = &self.span.content.read().table;
        let attribute = self.order.attributes[attribute as usize];
        let members = &table.attributes[attribute as usize].series;
        if chosen.is_few_among(members.len()) {
            let found = chosen.positions().iter().filter_map(|&position| {
                let server = &table.servers[self.order.servers[position as usize] as usize];
                Some((position, server.slot(attribute)?))
            });
            out.extend(found.take(limit));
        } else {
            let found = members.iter().filter_map(|member| {
                // A server that came after the order was taken has no position.
                let &position = self.order.server_positions.get(member.other as usize)?;
                chosen.contains(position).then_some((position, member.slot))
            });
            out.extend(found.take(limit));
        }
    }
}
