//! Prometheus remote write 1.0.

use std::borrow::Cow;

use twinmon_model::{LABELS_MAX, NameError, Reason, Sample, Timestamp};

use crate::{
    Intake, Metadata, MetricKind, ReadError, Reader,
    intake::Spelling,
    notation::Flaw,
    options::Labels,
    protobuf::{Broken, Field, Fields},
};

/// The most samples of one series in one request. With a nearly full intake, they fit a batch.
pub const SERIES_SAMPLES_MAX: usize = 2 << 20;

/// Reads an unpacked `prometheus.WriteRequest`.
pub struct RemoteWriteReader<'a> {
    size_bytes: usize,
    fields: Fields<'a>,
    series_number: u64,
    samples: Vec<Sample>,
}

impl<'a> RemoteWriteReader<'a> {
    /// A reader of `message`.
    pub fn new(message: &'a [u8]) -> Self {
        let (size_bytes, fields) = (message.len(), Fields(message));
        Self { size_bytes, fields, series_number: 0, samples: Vec::new() }
    }

    pub(crate) fn unread_bytes(&self) -> usize {
        self.fields.0.len()
    }

    #[inline]
    fn read_series(&mut self, message: &[u8], intake: &mut Intake) {
        self.series_number += 1;
        self.samples.clear();
        let place = || format!("series {} {}", self.series_number, describe(labels(message)));
        let series = match TimeSeries::walk(message, &mut self.samples) {
            Ok(series) => series,
            Err(flaw) => {
                let count = self.samples.len().max(1) as u64;
                return intake.refuse(flaw.reason(), count, || format!("{}: {flaw}", place()));
            }
        };
        series.unstored.refuse(intake, place);
        if self.samples.is_empty() {
            return;
        }
        match intake.series_spelled(series.spelling, || labels(message)) {
            Ok(series) => {
                for sample in &self.samples {
                    let time = intake.time(sample.time);
                    intake.push(series, time, sample.value);
                }
            }
            Err(flaw) => {
                let count = self.samples.len() as u64;
                intake.refuse(flaw.reason(), count, || format!("{}: {flaw}", place()));
            }
        }
    }
}

impl Reader for RemoteWriteReader<'_> {
    fn fill(&mut self, intake: &mut Intake) -> Result<bool, ReadError> {
        while !intake.is_full() {
            let at = self.size_bytes - self.fields.0.len();
            let broken = |Broken| {
                ReadError::Format(format!("byte {at}: this is not a prometheus.WriteRequest"))
            };
            match self.fields.next().map_err(broken)? {
                None => return Ok(false),
                Some((1, Field::Bytes(message))) => self.read_series(message, intake),
                Some((3, Field::Bytes(message))) => {
                    intake.describe(metadata(message).map_err(broken)?);
                }
                Some((1 | 3, _)) => return Err(broken(Broken)),
                // Skipping these as unknown fields would acknowledge samples that were never read.
                Some((4 | 5, _)) => {
                    let message = "this is remote write 2.0, but its Content-Type does not say so";
                    return Err(ReadError::Format(message.to_owned()));
                }
                Some(_) => {}
            }
        }
        Ok(true)
    }
}

struct TimeSeries<'a> {
    spelling: Spelling<'a>,
    unstored: Unstored,
}

/// What a series held beside its samples.
#[derive(Clone, Copy, Default)]
pub(crate) struct Unstored {
    pub(crate) exemplars: u64,
    pub(crate) histograms: u64,
}

impl Unstored {
    #[inline]
    pub(crate) fn refuse(self, intake: &mut Intake, place: impl Fn() -> String) {
        for (reason, count, what) in [
            (Reason::NativeHistogram, self.histograms, "native histograms"),
            (Reason::Exemplar, self.exemplars, "exemplars"),
        ] {
            if count > 0 {
                intake.refuse(reason, count, || format!("{}: {what} are not stored", place()));
            }
        }
    }
}

impl<'a> TimeSeries<'a> {
    #[inline(always)]
    fn walk(message: &'a [u8], samples: &mut Vec<Sample>) -> Result<Self, Flaw> {
        let mut fields = Fields(message);
        let mut spelling = Spelling { bytes: &[], hole: 0..0, instance: &[] };
        let mut unstored = Unstored::default();
        loop {
            let start = message.len() - fields.0.len();
            match fields.next()? {
                None => return Ok(Self { spelling, unstored }),
                Some((1, Field::Bytes(message_of_label))) => {
                    let end = message.len() - fields.0.len();
                    spelling.bytes = &message[..end];
                    // Other labels are checked only if their attribute turns out to be new.
                    if message_of_label.starts_with(b"\x0A\x08instance")
                        && let (b"instance", value) = label(message_of_label)?
                    {
                        (spelling.hole, spelling.instance) = (start..end, value);
                    }
                }
                Some((2, Field::Bytes(message))) => add_sample(message, samples)?,
                Some((3, Field::Bytes(_))) => unstored.exemplars += 1,
                Some((4, Field::Bytes(_))) => unstored.histograms += 1,
                Some((1..=4, _)) => return Err(Broken.into()),
                Some(_) => {}
            }
        }
    }
}

impl From<Broken> for Flaw {
    fn from(_: Broken) -> Self {
        Self::Malformed("it does not follow its protobuf schema")
    }
}

#[inline(always)]
fn label(message: &[u8]) -> Result<(&[u8], &[u8]), Broken> {
    // What every sender writes for a name and a value shorter than 128 bytes.
    if let [0x0A, name_len @ ..0x80, rest @ ..] = message
        && let Some((name, [0x12, value_len @ ..0x80, value @ ..])) =
            rest.split_at_checked(usize::from(*name_len))
        && value.len() == usize::from(*value_len)
    {
        return Ok((name, value));
    }
    let (mut fields, mut name, mut value) = (Fields(message), &[][..], &[][..]);
    while let Some(field) = fields.next()? {
        match field {
            (1, Field::Bytes(bytes)) => name = bytes,
            (2, Field::Bytes(bytes)) => value = bytes,
            (1 | 2, _) => return Err(Broken),
            _ => {}
        }
    }
    Ok((name, value))
}

#[inline(always)]
pub(crate) fn add_sample(message: &[u8], samples: &mut Vec<Sample>) -> Result<(), Flaw> {
    if samples.len() == SERIES_SAMPLES_MAX {
        return Err(Flaw::Malformed("a series may have 2097152 samples in a request"));
    }
    let (mut fields, mut sample) = (Fields(message), Sample { time: Timestamp(0), value: 0.0 });
    while let Some(field) = fields.next()? {
        match field {
            (1, Field::Fixed64(bits)) => sample.value = f64::from_bits(bits),
            (2, Field::Varint(time)) => sample.time = Timestamp(time as i64),
            (1 | 2, _) => return Err(Broken.into()),
            _ => {}
        }
    }
    samples.push(sample);
    Ok(())
}

#[inline]
pub(crate) fn label_text(bytes: &[u8]) -> Result<Cow<'_, str>, NameError> {
    str::from_utf8(bytes).map(Cow::from).map_err(|_| NameError::NotUtf8)
}

pub(crate) fn labels(series: &[u8]) -> Result<Labels<'_>, Flaw> {
    let (mut fields, mut labels) = (Fields(series), Labels::with_capacity(8));
    while let Some(field) = fields.next()? {
        if let (1, Field::Bytes(message)) = field {
            if labels.len() > LABELS_MAX + 2 {
                return Err(NameError::TooManyLabels.into());
            }
            let (name, value) = label(message)?;
            labels.push((label_text(name)?, label_text(value)?));
        }
    }
    Ok(labels)
}

/// The labels of a series for a message, if they can be read.
pub(crate) fn describe(labels: Result<Labels<'_>, Flaw>) -> String {
    let labels = labels.unwrap_or_default();
    let labels: Vec<_> =
        labels.iter().map(|(name, value)| format!("{}={value:?}", name.escape_debug())).collect();
    format!("{{{}}}", labels.join(","))
}

fn metadata(message: &[u8]) -> Result<Metadata, Broken> {
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    let (mut fields, mut metadata) = (Fields(message), Metadata::default());
    while let Some(field) = fields.next()? {
        match field {
            (1, Field::Varint(number)) => metadata.kind = MetricKind::from_number(number),
            (2, Field::Bytes(bytes)) => metadata.family = text(bytes),
            (4, Field::Bytes(bytes)) => metadata.help = text(bytes),
            (5, Field::Bytes(bytes)) => metadata.unit = text(bytes),
            _ => {}
        }
    }
    Ok(metadata)
}
