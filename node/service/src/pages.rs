//! Cuts a selection into pages, at places that depend only on the samples.

use twinmon_model::{AttributeRef, Column, Digest, Holding, SeriesKey, SeriesSeed, Server};
use twinmon_store::Store;
use twinmon_wire::{
    CallError, Page, PageBuilder,
    call::{PageDigest, ReadPage},
};

use crate::workers::Cancel;

/// No page is larger than this and one series, whatever was asked for.
const PAGE_COST_MAX: u64 = 16 << 20;
/// Names are listed in growing steps, since a few long series may fill a page.
const LISTED_SERIES_FIRST: usize = 64;
const LISTED_SERIES_MAX: usize = 8192;

/// Which of the stored samples a page may show.
pub(crate) trait Sieve {
    /// Whether it may show any of `server`.
    fn serves(&self, server: &Server) -> bool;
    /// Drops those that it may not.
    fn trim(&self, server: &Server, column: &mut Column);
}

impl Sieve for Holding {
    fn serves(&self, server: &Server) -> bool {
        Holding::serves(self, server)
    }

    fn trim(&self, server: &Server, column: &mut Column) {
        Holding::trim(self, server, column);
    }
}

pub(crate) fn read_page(
    store: &Store,
    request: &ReadPage,
    held: &impl Sieve,
    cancel: &Cancel,
) -> Result<Page, CallError> {
    let mut page = PageBuilder::default();
    let (more_after, unreadable) =
        walk(store, request, held, cancel, |attribute, server, column| {
            page.push(attribute, server, column);
        })?;
    Ok(page.finish(more_after, unreadable))
}

pub(crate) fn digest_page(
    store: &Store,
    request: &ReadPage,
    held: &impl Sieve,
    cancel: &Cancel,
) -> Result<PageDigest, CallError> {
    let mut digest = Digest::default();
    let (more_after, unreadable) =
        walk(store, request, held, cancel, |attribute, server, column| {
            digest += Digest::of_column(SeriesSeed::new(server, attribute), column);
        })?;
    Ok(PageDigest { digest, more_after, unreadable })
}

/// Visits the series of one page. Returns the last if the page is full, and the damage met.
fn walk(
    store: &Store,
    request: &ReadPage,
    held: &impl Sieve,
    cancel: &Cancel,
    mut visit: impl FnMut(AttributeRef<'_>, &Server, &Column),
) -> Result<(Option<SeriesKey>, Vec<String>), CallError> {
    let mut scan =
        store.scan(&request.selection, &|server| held.serves(server), request.after.as_ref());
    let (mut column, mut cost, mut step) = (Column::default(), 0, LISTED_SERIES_FIRST);
    while let Some(listed) = scan.next_page(step) {
        let mut reader = listed.reader();
        for at in 0..listed.len() {
            cancel.check()?;
            reader.read(at, request.selection.range, &mut column);
            held.trim(listed.server(at), &mut column);
            if column.is_empty() {
                continue;
            }
            let (attribute, server) = (listed.attribute(at), listed.server(at));
            visit(attribute, server, &column);
            cost += Page::cost(attribute, server, &column);
            if cost >= request.cost_max.min(PAGE_COST_MAX) {
                let last =
                    SeriesKey { attribute: attribute.to_attribute(), server: server.clone() };
                drop(reader);
                return Ok((Some(last), scan.unreadable()));
            }
        }
        step = (step * 4).min(LISTED_SERIES_MAX);
    }
    Ok((None, scan.unreadable()))
}
