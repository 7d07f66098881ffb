//! A batch as bytes that every later release can read. `docs/formats/spool.md` has the layout.

use twinmon_model::{
    AttributeList, AttributeRef, Batch, BatchBuilder, Report, Row, Server, Timestamp,
};

const REPORT: u32 = 0;
const SCATTER: u32 = 1;
const RUN: u32 = 2;

/// Returns the bytes, and how many of them at the front are names.
pub(super) fn encode(batch: &Batch) -> (Vec<u8>, usize) {
    let mut out = Vec::new();
    put_names(&mut out, batch.servers().iter().map(Server::as_bytes));
    out.extend((batch.lists().len() as u32).to_le_bytes());
    for list in batch.lists() {
        put_names(&mut out, list.names().iter());
    }
    put_names(&mut out, batch.attributes().iter());
    let name_bytes = out.len();
    for row in batch.rows() {
        let (kind, server, picks, times, values): (_, _, &[u32], &[i64], _) = match row {
            Row::Report { server, time, list, values } => {
                (REPORT, server, &[list], &[time.0], values)
            }
            Row::Scatter { server, time, picks, values } => {
                (SCATTER, server, picks, &[time.0], values)
            }
            Row::Run { server, attribute, times, values } => {
                (RUN, server, &[attribute], times, values)
            }
        };
        let head = [kind, server, values.len() as u32];
        out.extend(head.iter().chain(picks).flat_map(|number| number.to_le_bytes()));
        out.extend(times.iter().flat_map(|time| time.to_le_bytes()));
        out.extend(values.iter().flat_map(|value| value.to_le_bytes()));
    }
    (out, name_bytes)
}

fn put_names<'a>(out: &mut Vec<u8>, names: impl ExactSizeIterator<Item = &'a [u8]>) {
    out.extend((names.len() as u32).to_le_bytes());
    for name in names {
        out.extend((name.len() as u32).to_le_bytes());
        out.extend_from_slice(name);
    }
}

/// `None` for bytes that [`encode`] did not make.
pub(super) fn decode(bytes: &[u8]) -> Option<Batch> {
    let mut input = Input(bytes);
    let servers = input.names(|name| Server::from_bytes(name).ok())?;
    let attribute = |name| AttributeRef::from_bytes(name).ok();
    let lists: Vec<_> = (0..input.u32()?)
        .map(|_| input.names(attribute).map(AttributeList::new))
        .collect::<Option<_>>()?;
    let attributes = input.names(attribute)?;

    let mut builder = BatchBuilder::default();
    while !input.0.is_empty() {
        let (kind, server, len) = (input.u32()?, servers.get(input.u32()? as usize)?, input.u32()?);
        let picks = input.array(if kind == SCATTER { len } else { 1 }, u32::from_le_bytes)?;
        let times = input.array(if kind == RUN { len } else { 1 }, i64::from_le_bytes)?;
        let values = input.array(len, f64::from_le_bytes)?;
        match kind {
            REPORT => {
                let (time, attributes) = (Timestamp(times[0]), lists.get(picks[0] as usize)?);
                builder.report(Report { server, time, attributes, values: &values }).ok()?;
            }
            SCATTER | RUN => {
                let places = picks.iter().cycle().zip(times.iter().cycle());
                for (&value, (&pick, &time)) in values.iter().zip(places) {
                    builder.sample(server, *attributes.get(pick as usize)?, Timestamp(time), value);
                }
            }
            _ => return None,
        }
    }
    Some(builder.finish())
}

/// Little-endian bytes, read from the front.
pub(super) struct Input<'a>(pub(super) &'a [u8]);

impl<'a> Input<'a> {
    pub(super) fn u32(&mut self) -> Option<u32> {
        Some(u32::from_le_bytes(self.0.split_off(..4)?.try_into().ok()?))
    }

    pub(super) fn u64(&mut self) -> Option<u64> {
        Some(u64::from_le_bytes(self.0.split_off(..8)?.try_into().ok()?))
    }

    fn array<T, const N: usize>(&mut self, len: u32, read: fn([u8; N]) -> T) -> Option<Vec<T>> {
        let bytes = self.0.split_off(..(len as usize).checked_mul(N)?)?;
        Some(bytes.as_chunks().0.iter().copied().map(read).collect())
    }

    fn names<T>(&mut self, read: impl Fn(&'a [u8]) -> Option<T>) -> Option<Vec<T>> {
        (0..self.u32()?)
            .map(|_| {
                let len = self.u32()? as usize;
                read(self.0.split_off(..len)?)
            })
            .collect()
    }
}
