//! Batches: the samples of one write, laid out flat.

use serde::{Deserialize, Serialize};

use crate::{AttributeList, AttributeRef, Minute, NameError, Names, Sample, Server, Timestamp};

/// The most samples in a batch that a node accepts.
pub const BATCH_SAMPLES_MAX: usize = 4 << 20;

/// One server's values at one instant.
#[derive(Clone, Copy, Debug)]
pub struct Report<'a> {
    /// Who reports.
    pub server: &'a Server,
    /// When the values were measured.
    pub time: Timestamp,
    /// What was measured.
    pub attributes: &'a AttributeList,
    /// One value for each attribute.
    pub values: &'a [f64],
}

/// Samples of any servers and times, made by a [`BatchBuilder`](crate::BatchBuilder).
///
/// Stale markers in a batch already stand where the rule for data puts them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(try_from = "Unchecked")]
pub struct Batch {
    pub(crate) lists: Vec<AttributeList>,
    pub(crate) body: BatchBody,
}

#[derive(Deserialize)]
struct Unchecked {
    lists: Vec<AttributeList>,
    body: BatchBody,
}

/// All of a batch but its attribute lists, which a connection sends only once.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct BatchBody {
    pub(crate) servers: Vec<Server>,
    pub(crate) attributes: Names,
    pub(crate) heads: Vec<Head>,
    // Each row takes its share of these three in turn.
    #[serde(with = "crate::packed")]
    pub(crate) values: Vec<f64>,
    #[serde(with = "crate::packed")]
    pub(crate) picks: Vec<u32>,
    #[serde(with = "crate::packed")]
    pub(crate) times: Vec<i64>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Head {
    pub(crate) server: u32,
    pub(crate) len: u32,
    pub(crate) shape: Shape,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Shape {
    Report { time: Timestamp, list: u32 },
    Scatter { time: Timestamp },
    Run { attribute: u32 },
}

/// Some samples of one server. `server` is a position in [`Batch::servers`].
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum Row<'a> {
    /// At one time, a value for each attribute of the list at `list` in [`Batch::lists`].
    Report { server: u32, time: Timestamp, list: u32, values: &'a [f64] },
    /// At one time, values for the attributes at the positions `picks` in [`Batch::attributes`].
    Scatter { server: u32, time: Timestamp, picks: &'a [u32], values: &'a [f64] },
    /// Values of the attribute at `attribute` in [`Batch::attributes`], at `times` in any order.
    Run { server: u32, attribute: u32, times: &'a [i64], values: &'a [f64] },
}

impl Batch {
    /// Checks and joins what [`Self::lists`] and [`Self::body`] gave.
    pub fn from_parts(lists: Vec<AttributeList>, body: BatchBody) -> Result<Self, BatchError> {
        if body.values.len() > BATCH_SAMPLES_MAX {
            return Err(BatchError::TooLarge(body.values.len()));
        }
        for attribute in body.attributes.iter() {
            AttributeRef::from_bytes(attribute)?;
        }
        let known = |attribute: u32| (attribute as usize) < body.attributes.len();
        let (mut values, mut picks, mut times) = (0, 0, 0);
        let mut sound = body.picks.iter().all(|&pick| known(pick));
        for head in &body.heads {
            let len = head.len as usize;
            values += len;
            sound &= len > 0 && (head.server as usize) < body.servers.len();
            match head.shape {
                Shape::Report { list, .. } => {
                    sound &= lists.get(list as usize).is_some_and(|list| list.len() == len);
                }
                Shape::Scatter { .. } => picks += len,
                Shape::Run { attribute } => {
                    sound &= known(attribute);
                    times += len;
                }
            }
        }
        sound &= (values, picks, times) == (body.values.len(), body.picks.len(), body.times.len());
        let batch = Self { lists, body };
        if !sound || batch.has_misplaced_marker() {
            return Err(BatchError::Inconsistent);
        }
        Ok(batch)
    }

    fn has_misplaced_marker(&self) -> bool {
        let mut misplaced = false;
        if has_stale(&self.body.values) {
            self.for_each(|_, _, sample| {
                misplaced |= Sample::new(sample.time, sample.value) != sample;
            });
        }
        misplaced
    }

    /// The attribute lists that [`Row::Report`]s refer to.
    pub fn lists(&self) -> &[AttributeList] {
        &self.lists
    }

    /// Everything else, for sending.
    pub fn body(&self) -> &BatchBody {
        &self.body
    }

    /// The servers that rows refer to.
    pub fn servers(&self) -> &[Server] {
        &self.body.servers
    }

    /// The attributes, in canonical form, that [`Row::Scatter`]s and [`Row::Run`]s refer to.
    pub fn attributes(&self) -> &Names {
        &self.body.attributes
    }

    /// How many samples there are.
    pub fn len(&self) -> usize {
        self.body.values.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.body.values.is_empty()
    }

    /// Roughly the memory that the batch takes, its shared attribute lists aside.
    pub fn size_bytes(&self) -> usize {
        self.body.size_bytes()
    }

    /// The rows, none of them empty.
    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        let BatchBody { heads, values, picks, times, .. } = &self.body;
        let (mut values, mut picks, mut times) = (&values[..], &picks[..], &times[..]);
        heads.iter().map(move |&Head { server, len, shape }| {
            let values = take(&mut values, len);
            match shape {
                Shape::Report { time, list } => Row::Report { server, time, list, values },
                Shape::Scatter { time } => {
                    Row::Scatter { server, time, picks: take(&mut picks, len), values }
                }
                Shape::Run { attribute } => {
                    Row::Run { server, attribute, times: take(&mut times, len), values }
                }
            }
        })
    }

    /// Calls `visit` with every sample.
    pub fn for_each<'a>(&'a self, mut visit: impl FnMut(&'a Server, AttributeRef<'a>, Sample)) {
        let named = |at: u32| AttributeRef::from_trusted(self.body.attributes.get(at));
        let servers = self.servers();
        for row in self.rows() {
            match row {
                Row::Report { server, time, list, values } => {
                    for (attribute, &value) in self.lists[list as usize].iter().zip(values) {
                        visit(&servers[server as usize], attribute, Sample { time, value });
                    }
                }
                Row::Scatter { server, time, picks, values } => {
                    for (&pick, &value) in picks.iter().zip(values) {
                        visit(&servers[server as usize], named(pick), Sample { time, value });
                    }
                }
                Row::Run { server, attribute, times, values } => {
                    for (&time, &value) in times.iter().zip(values) {
                        let sample = Sample { time: Timestamp(time), value };
                        visit(&servers[server as usize], named(attribute), sample);
                    }
                }
            }
        }
    }

    /// The times of the earliest and the latest sample.
    pub fn time_span(&self) -> Option<(Timestamp, Timestamp)> {
        let of_rows = self.body.heads.iter().filter_map(|head| match head.shape {
            Shape::Report { time, .. } | Shape::Scatter { time } => Some(time),
            Shape::Run { .. } => None,
        });
        let mut times = of_rows.chain(self.body.times.iter().map(|&time| Timestamp(time)));
        let first = times.next()?;
        Some(times.fold((first, first), |(low, high), time| (low.min(time), high.max(time))))
    }

    /// The samples for whose server (a position in [`Self::servers`]) and minute `keep` holds.
    /// It may be asked twice.
    pub fn filter(&self, mut keep: impl FnMut(u32, Minute) -> bool) -> Batch {
        let mut kept = Batch::default();
        let mut servers = vec![None; self.servers().len()];
        let mut lists = vec![None; self.lists.len()];
        let mut attributes = vec![None; self.attributes().len()];
        let Batch { lists: kept_lists, body } = &mut kept;
        // A gateway cuts every request into a part for each pair, and growing would cost the most.
        let (values, picks) = self.rows().fold((0, 0), |(all, picked), row| match row {
            Row::Report { server, time, values, .. } if keep(server, time.minute()) => {
                (all + values.len(), picked)
            }
            Row::Scatter { server, time, values, .. } if keep(server, time.minute()) => {
                (all + values.len(), picked + values.len())
            }
            _ => (all, picked),
        });
        body.values.reserve(values);
        body.picks.reserve(picks);
        let mut used = Vec::with_capacity(picks.min(attributes.len()));
        let mut renumber = |at: u32| {
            *attributes[at as usize].get_or_insert_with(|| {
                used.push(at);
                used.len() as u32 - 1
            })
        };
        for row in self.rows() {
            let before = body.values.len();
            let (server, shape) = match row {
                Row::Report { server, time, list, values } if keep(server, time.minute()) => {
                    body.values.extend_from_slice(values);
                    let list = copy_once(&self.lists, list, &mut lists, kept_lists);
                    (server, Shape::Report { time, list })
                }
                Row::Scatter { server, time, picks, values } if keep(server, time.minute()) => {
                    body.values.extend_from_slice(values);
                    body.picks.extend(picks.iter().map(|&at| renumber(at)));
                    (server, Shape::Scatter { time })
                }
                Row::Run { server, attribute, times, values } => {
                    for (&time, &value) in times.iter().zip(values) {
                        if keep(server, Timestamp(time).minute()) {
                            body.times.push(time);
                            body.values.push(value);
                        }
                    }
                    if body.values.len() == before {
                        continue;
                    }
                    (server, Shape::Run { attribute: renumber(attribute) })
                }
                _ => continue,
            };
            let server = copy_once(self.servers(), server, &mut servers, &mut body.servers);
            body.heads.push(Head { server, len: (body.values.len() - before) as u32, shape });
        }
        body.attributes = self.attributes().select(&used);
        kept
    }
}

impl BatchBody {
    pub(crate) fn size_bytes(&self) -> usize {
        self.servers.iter().map(|server| server.as_bytes().len() + 32).sum::<usize>()
            + self.attributes.size_bytes()
            + size_of_val(&self.heads[..])
            + size_of_val(&self.values[..])
            + size_of_val(&self.picks[..])
            + size_of_val(&self.times[..])
    }
}

/// Without an early exit, so that it vectorises.
pub(crate) fn has_stale(values: &[f64]) -> bool {
    values.iter().fold(false, |found, &value| found | crate::is_stale(value))
}

fn take<'a, T>(rest: &mut &'a [T], len: u32) -> &'a [T] {
    let (taken, left) = rest.split_at(len as usize);
    *rest = left;
    taken
}

/// The position in `to` of `from[at]`, which is copied there the first time.
fn copy_once<T: Clone>(from: &[T], at: u32, copied: &mut [Option<u32>], to: &mut Vec<T>) -> u32 {
    *copied[at as usize].get_or_insert_with(|| {
        to.push(from[at as usize].clone());
        to.len() as u32 - 1
    })
}

impl TryFrom<Unchecked> for Batch {
    type Error = BatchError;

    fn try_from(Unchecked { lists, body }: Unchecked) -> Result<Self, BatchError> {
        Self::from_parts(lists, body)
    }
}

/// Why samples do not make a batch.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    /// A report's values do not pair up with its attributes.
    #[error("a report has {values} values for {attributes} attributes")]
    Mismatch {
        /// How many values it has.
        values: usize,
        /// How many attributes it has.
        attributes: usize,
    },
    /// More than [`BATCH_SAMPLES_MAX`] samples.
    #[error("a batch holds {0} samples; the limit is {BATCH_SAMPLES_MAX}")]
    TooLarge(usize),
    /// A name cannot be stored.
    #[error(transparent)]
    Name(#[from] NameError),
    /// The parts were not made by a builder.
    #[error("the parts of a batch do not fit together")]
    Inconsistent,
}
