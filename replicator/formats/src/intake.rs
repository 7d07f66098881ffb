//! Where every parser puts what it reads.

use std::{borrow::Cow, io, ops::Range};

use hashbrown::HashMap;
use twinmon_model::{
    AttributeIndex, AttributeRef, Batch, BatchBuilder, Column, INSTANCE_LABEL, LABELS_MAX,
    NAME_LABEL, NameError, Reason, Refusals, Sample, ServerIndex, Timestamp,
};

use crate::{
    Metadata, Options, Span,
    notation::Flaw,
    options::{InstanceRule, Labels},
    spellings::{Key, Spellings},
};

/// An intake is full at this many samples,
const FULL_SAMPLES: usize = 1 << 20;
/// or at this many bytes of names and metadata.
const FULL_NAME_BYTES: usize = 8 << 20;
/// or when this many bytes of names were spelled, so that a caller can bound the work.
const FULL_SPELLED_BYTES: usize = 256 << 20;
/// So many samples of one series in a row show that an input goes series by series.
const STREAK_MIN: usize = 16;
/// The most bytes in the names of all series of one line or point, which is never split.
const FAN_OUT_BYTES_MAX: usize = 16 << 20;

/// A parser of one input.
pub trait Reader {
    /// Reads until `intake` is full or the input ends, and returns whether input remains.
    ///
    /// A bad line, row or series is refused in `intake` and costs no other. After an error, what
    /// was read before it is still there to be finished.
    fn fill(&mut self, intake: &mut Intake) -> Result<bool, ReadError>;
}

/// Why an input cannot be read any further.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// The bytes did not arrive.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// They are not in the format.
    #[error("{0}")]
    Format(String),
}

/// What an [`Intake`] held.
#[derive(Debug, Default)]
pub struct Parsed {
    /// The samples.
    pub batch: Batch,
    /// What could not become a sample.
    pub refused: Refusals,
    /// What the input said about its metric families.
    pub metadata: Vec<Metadata>,
    /// The times that the input gave, before any shift.
    pub span: Span,
    /// Remarks on how the input was read, for the person who supplied it.
    pub notes: Vec<String>,
    /// The size of the names of all series read. Formats that share names can spell far more than
    /// their own size.
    pub spelled_bytes: usize,
}

/// Applies [`Options`] to what parsers read, and collects it into batches. Its buffers are reused
/// from batch to batch.
#[derive(Debug, Default)]
pub struct Intake {
    options: Options,
    instance: InstanceRule,
    builder: BatchBuilder,
    parsed: Parsed,
    metadata_bytes: usize,
    spellings: Spellings,
    /// The latest series' own `instance`, and its server.
    recent_instance: Vec<u8>,
    recent_server: Option<ServerIndex>,
    /// The canonical form of the attribute last introduced.
    encoded: Vec<u8>,
    /// With [`Options::deep`], samples wait here until the batch is finished.
    columns: Vec<(SeriesIndex, Column)>,
    column_numbers: HashMap<(ServerIndex, AttributeIndex), u32>,
    /// The column last added to, and how many times in a row.
    streak: (u32, usize),
    samples: usize,
}

/// A series that an intake knows, until its batch is finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SeriesIndex {
    server: ServerIndex,
    attribute: AttributeIndex,
    column: u32,
}

/// The names of one series, in the raw bytes of its input.
pub(crate) struct Spelling<'a> {
    /// Equal bytes must mean equal labels.
    pub(crate) bytes: &'a [u8],
    /// The part of `bytes` that differs between the servers of one attribute.
    pub(crate) hole: Range<usize>,
    /// The value of `instance`, or nothing.
    pub(crate) instance: &'a [u8],
}

impl Intake {
    /// An empty intake.
    pub fn new(options: Options) -> Self {
        Self { instance: options.instance_rule(), options, ..Self::default() }
    }

    /// Drops whatever is unfinished, for another input with other options.
    pub fn restart(&mut self, options: Options) {
        self.finish();
        if !self.options.relabels_like(&options) {
            self.spellings.clear();
        }
        self.instance = options.instance_rule();
        self.options = options;
    }

    /// Adds a sample of the caller's own at [`Options::time`], labelled like all others.
    pub fn sample(
        &mut self,
        name: &str,
        labels: &[(&str, &str)],
        value: f64,
    ) -> Result<(), NameError> {
        let labels = labels.iter().copied().chain([(NAME_LABEL, name)]);
        let series = self.series(labels.map(|(k, v)| (k.into(), v.into())).collect())?;
        self.push(series, self.options.time, value);
        Ok(())
    }

    /// How many samples have been added since the last [`Self::finish`].
    pub fn len(&self) -> usize {
        self.samples
    }

    /// Whether none have.
    pub fn is_empty(&self) -> bool {
        self.samples == 0
    }

    /// Whether there is enough for one write.
    #[inline]
    pub fn is_full(&self) -> bool {
        let names = self.builder.name_bytes().max(self.spellings.size_bytes() / 2);
        self.samples >= FULL_SAMPLES
            || names + self.metadata_bytes >= FULL_NAME_BYTES
            || self.parsed.spelled_bytes >= FULL_SPELLED_BYTES
    }

    /// Takes everything and starts an empty batch.
    pub fn finish(&mut self) -> Parsed {
        for (series, column) in self.columns.drain(..) {
            self.builder.run(series.server, series.attribute, &column);
        }
        self.column_numbers.clear();
        self.streak = (0, 0);
        self.spellings.next_batch();
        self.recent_server = None;
        (self.samples, self.metadata_bytes) = (0, 0);
        Parsed { batch: self.builder.finish(), ..std::mem::take(&mut self.parsed) }
    }

    /// Takes the refusals and notes so far, and leaves the samples for the next input to join.
    pub fn take_remarks(&mut self) -> (Refusals, Vec<String>) {
        // Another format could mean something else by the same bytes.
        self.spellings.clear();
        (std::mem::take(&mut self.parsed.refused), std::mem::take(&mut self.parsed.notes))
    }

    pub(crate) fn options(&self) -> &Options {
        &self.options
    }

    /// Whether series that name no server are given one.
    pub(crate) fn has_default_server(&self) -> bool {
        !self.instance.apply(b"").is_empty()
    }

    /// Whether a series' own `instance` becomes part of its attribute.
    pub(crate) fn exports_instance(&self) -> bool {
        self.instance.exports_own
    }

    /// Introduces a series. `labels` is called only for a spelling that is not remembered.
    #[inline]
    pub(crate) fn series_spelled<'a, E: From<NameError>>(
        &mut self,
        Spelling { bytes, hole, instance }: Spelling<'_>,
        labels: impl FnOnce() -> Result<Labels<'a>, E>,
    ) -> Result<SeriesIndex, E> {
        let hole = if self.instance.exports_own { 0..0 } else { hole };
        self.find_or_learn((&bytes[..hole.start], &bytes[hole.end..]), instance, labels)
    }

    /// Like [`Self::series_spelled`], for a `key` that already lacks the instance.
    #[inline]
    pub(crate) fn series_keyed<'a, E: From<NameError>>(
        &mut self,
        key: Key<'_>,
        instance: &[u8],
        labels: impl FnOnce() -> Result<Labels<'a>, E>,
    ) -> Result<SeriesIndex, E> {
        self.count_spelled(key.0.len() + key.1.len() + instance.len());
        if self.instance.exports_own {
            return Ok(self.series(labels()?)?);
        }
        self.find_or_learn(key, instance, labels)
    }

    #[inline]
    pub(crate) fn count_spelled(&mut self, bytes: usize) {
        self.parsed.spelled_bytes += bytes;
    }

    #[inline]
    fn find_or_learn<'a, E: From<NameError>>(
        &mut self,
        key: Key<'_>,
        instance: &[u8],
        labels: impl FnOnce() -> Result<Labels<'a>, E>,
    ) -> Result<SeriesIndex, E> {
        match self.spellings.find(key, &mut self.builder) {
            Some(attribute) => Ok(self.place(instance, attribute)?),
            None => Ok(self.learn(key, instance, labels()?)?),
        }
    }

    #[inline(never)]
    fn learn(
        &mut self,
        key: Key<'_>,
        instance: &[u8],
        labels: Labels<'_>,
    ) -> Result<SeriesIndex, NameError> {
        // A quick look for the instance may miss an unusual encoding of it.
        let is_found = is_same(own_instance(&labels).as_bytes(), instance);
        let series = self.series(labels)?;
        if is_found {
            self.spellings.insert(key, &self.encoded, series.attribute);
        }
        Ok(series)
    }

    /// Introduces a series by its labels.
    pub(crate) fn series(&mut self, labels: Labels<'_>) -> Result<SeriesIndex, NameError> {
        let own = own_instance(&labels);
        let attribute = self.attribute(labels)?;
        self.place(own.as_bytes(), attribute)
    }

    /// Introduces a series that has no label but its name.
    #[inline]
    pub(crate) fn series_named(&mut self, name: &str) -> Result<SeriesIndex, NameError> {
        if !self.options.labels.is_empty() {
            let spelling = Spelling { bytes: name.as_bytes(), hole: 0..0, instance: b"" };
            return self.series_spelled(spelling, || Ok(vec![(NAME_LABEL.into(), name.into())]));
        }
        let attribute = AttributeRef::encode(name, &mut [], &mut self.encoded)?;
        let attribute = self.builder.attribute(attribute);
        self.place(b"", attribute)
    }

    fn attribute(&mut self, labels: Labels<'_>) -> Result<AttributeIndex, NameError> {
        if labels.len() > LABELS_MAX + 2 {
            return Err(NameError::TooManyLabels);
        }
        for apart in [NAME_LABEL, INSTANCE_LABEL] {
            if labels.iter().filter(|(name, _)| name == apart).count() > 1 {
                return Err(NameError::RepeatedLabel(apart.to_owned()));
            }
        }
        let mut labels = labels;
        self.options.relabel(&mut labels);
        let (mut metric, mut others) = ("", Vec::with_capacity(labels.len()));
        for (name, value) in &labels {
            match &**name {
                NAME_LABEL => metric = value,
                INSTANCE_LABEL => {}
                name => others.push((name, &**value)),
            }
        }
        Ok(self.builder.attribute(AttributeRef::encode(metric, &mut others, &mut self.encoded)?))
    }

    #[inline]
    fn place(&mut self, own: &[u8], attribute: AttributeIndex) -> Result<SeriesIndex, NameError> {
        let server = match self.recent_server {
            Some(server) if is_same(&self.recent_instance, own) => server,
            _ => {
                let instance = self.instance.apply(own);
                let server = self.builder.instance(instance, attribute)?;
                // Without an instance, the server depends on the attribute.
                self.recent_server = (!instance.is_empty()).then_some(server);
                own.clone_into(&mut self.recent_instance);
                server
            }
        };
        let mut series = SeriesIndex { server, attribute, column: 0 };
        if self.options.deep {
            let next = self.columns.len() as u32;
            series.column = *self.column_numbers.entry((server, attribute)).or_insert(next);
            if series.column == next {
                self.columns.push((series, Column::default()));
            }
        }
        Ok(series)
    }

    /// The time to store for a sample whose input gave `time`.
    #[inline]
    pub(crate) fn time(&mut self, time: Timestamp) -> Timestamp {
        self.parsed.span.include(time);
        Timestamp(time.0.saturating_add(self.options.shift_ms))
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, series: SeriesIndex, time: Timestamp, value: f64) {
        self.samples += 1;
        if self.options.deep {
            if self.streak.0 != series.column {
                if self.streak.1 >= STREAK_MIN {
                    self.pass_column_on(series.column);
                }
                self.streak = (series.column, 0);
            }
            self.streak.1 += 1;
            self.columns[series.column as usize].1.push(Sample { time, value });
        } else {
            self.builder.push(series.server, series.attribute, time, value);
        }
    }

    /// Puts the streak's samples into the batch, and lends their memory to the column `next`.
    /// Fresh pages for every series would cost a quarter of an import's time.
    #[cold]
    fn pass_column_on(&mut self, next: u32) {
        let (series, column) = &mut self.columns[self.streak.0 as usize];
        let mut column = std::mem::take(column);
        self.builder.run(series.server, series.attribute, &column);
        let next = &mut self.columns[next as usize].1;
        if next.is_empty() {
            column.clear();
            *next = column;
        }
    }

    /// Adds a sample at the time that its input gave, if it gave one.
    #[inline]
    pub(crate) fn push_at(&mut self, series: SeriesIndex, time: Option<Timestamp>, value: f64) {
        let time = time.map_or(self.options.time, |time| self.time(time));
        self.push(series, time, value);
    }

    #[cold]
    pub(crate) fn refuse(&mut self, reason: Reason, count: u64, example: impl FnOnce() -> String) {
        self.parsed.refused.add(reason, count, example);
    }

    pub(crate) fn describe(&mut self, metadata: Metadata) {
        self.metadata_bytes += metadata.size_bytes();
        self.parsed.metadata.push(metadata);
    }

    pub(crate) fn note(&mut self, note: String) {
        if !self.parsed.notes.contains(&note) {
            self.metadata_bytes += note.len();
            self.parsed.notes.push(note);
        }
    }
}

/// Refuses a line or point whose `series` would each repeat `shared_bytes` of names too often.
#[inline]
pub(crate) fn check_fan_out(shared_bytes: usize, series: usize) -> Result<(), Flaw> {
    match shared_bytes.saturating_mul(series) > FAN_OUT_BYTES_MAX {
        true => Err(Flaw::Malformed("the names of its series may take 16 MiB in all")),
        false => Ok(()),
    }
}

/// Comparing no bytes at a dangling address makes glibc's AVX-512 `memcmp` take a slow path.
#[inline]
fn is_same(one: &[u8], other: &[u8]) -> bool {
    one.len() == other.len() && (one.is_empty() || one == other)
}

fn own_instance<'a>(labels: &Labels<'a>) -> Cow<'a, str> {
    let own = labels.iter().find(|(name, _)| name == INSTANCE_LABEL);
    own.map(|(_, value)| value.clone()).unwrap_or_default()
}
