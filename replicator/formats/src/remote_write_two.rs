//! Prometheus remote write 2.0, whose series refer to one table of strings.

use hashbrown::HashSet;
use twinmon_model::{ATTRIBUTE_BYTES_MAX, LABELS_MAX, NameError, SERVER_BYTES_MAX, Sample};

use crate::{
    Intake, Metadata, MetricKind, ReadError, Reader,
    notation::Flaw,
    options::Labels,
    protobuf::{Broken, Field, Fields},
    remote_write::{Unstored, add_sample, describe, label_text},
};

/// The most strings in the table of one request.
pub const SYMBOLS_MAX: usize = 1 << 20;

const BAD_REFERENCE: Flaw = Flaw::Malformed("its labels_refs are not pairs of symbols");

/// Reads an unpacked `io.prometheus.write.v2.Request`.
pub struct RemoteWriteTwoReader<'a> {
    message: &'a [u8],
    fields: Fields<'a>,
    /// Read by the first `fill`, since they may follow the series.
    symbols: Option<Vec<&'a [u8]>>,
    series_number: u64,
    series: Series<'a>,
    spelling: Vec<u8>,
    /// The addresses of the names whose metadata has been passed on.
    described: HashSet<usize>,
}

/// The latest `TimeSeries`.
#[derive(Default)]
struct Series<'a> {
    /// Names and values in turn.
    labels: Vec<&'a [u8]>,
    samples: Vec<Sample>,
    unstored: Unstored,
    metadata: &'a [u8],
}

impl<'a> RemoteWriteTwoReader<'a> {
    /// A reader of `message`.
    pub fn new(message: &'a [u8]) -> Self {
        Self {
            message,
            fields: Fields(message),
            symbols: None,
            series_number: 0,
            series: Series::default(),
            spelling: Vec::new(),
            described: HashSet::new(),
        }
    }

    fn read_symbols(&self) -> Result<Vec<&'a [u8]>, ReadError> {
        let (mut fields, mut symbols) = (Fields(self.message), Vec::new());
        // Damage is reported when the series before it have been read.
        while let Ok(Some(field)) = fields.next() {
            let flaw = match field {
                (4, Field::Bytes(symbol)) if symbols.len() < SYMBOLS_MAX => {
                    symbols.push(symbol);
                    continue;
                }
                (4, Field::Bytes(_)) => format!("a request may have {SYMBOLS_MAX} symbols"),
                (1, _) => "this is remote write 1.0, but its Content-Type says 2.0".to_owned(),
                _ => continue,
            };
            return Err(ReadError::Format(flaw));
        }
        Ok(symbols)
    }

    fn read_series(&mut self, message: &'a [u8], intake: &mut Intake) {
        self.series_number += 1;
        let symbols = self.symbols.as_deref().unwrap_or_default();
        let walked = self.series.walk(message, symbols);
        let Series { labels, samples, unstored, metadata } = &self.series;
        let pairs = labels.as_chunks::<2>().0;
        let texts = || -> Result<Labels<'_>, Flaw> {
            pairs.iter().map(|&[name, value]| Ok((label_text(name)?, label_text(value)?))).collect()
        };
        let place = || format!("series {} {}", self.series_number, describe(texts()));
        let stored = walked.and_then(|()| {
            unstored.refuse(intake, place);
            if samples.is_empty() {
                return Ok(());
            }
            let instance = spell(pairs, &mut self.spelling);
            let series = intake.series_keyed((&self.spelling, &[]), instance, texts)?;
            samples.iter().for_each(|one| intake.push_at(series, Some(one.time), one.value));
            Ok(())
        });
        if let Err(flaw) = stored {
            let count = samples.len().max(1) as u64;
            intake.refuse(flaw.reason(), count, || format!("{}: {flaw}", place()));
        } else if !metadata.is_empty()
            && let Some([_, name]) = pairs.iter().find(|[name, _]| *name == b"__name__")
            && self.described.insert(name.as_ptr() as usize)
            && let Ok(metadata) = read_metadata(metadata, name, symbols)
            && (metadata.kind != MetricKind::Unknown || !metadata.help.is_empty())
        {
            intake.describe(metadata);
        }
    }
}

impl Reader for RemoteWriteTwoReader<'_> {
    fn fill(&mut self, intake: &mut Intake) -> Result<bool, ReadError> {
        if self.symbols.is_none() {
            self.symbols = Some(self.read_symbols()?);
        }
        while !intake.is_full() {
            let at = self.message.len() - self.fields.0.len();
            match self.fields.next() {
                Ok(None) => return Ok(false),
                Ok(Some((5, Field::Bytes(message)))) => self.read_series(message, intake),
                Ok(Some((4, Field::Bytes(_)) | (..4 | 6.., _))) => {}
                _ => {
                    let flaw = format!("byte {at}: this is not an io.prometheus.write.v2.Request");
                    return Err(ReadError::Format(flaw));
                }
            }
        }
        Ok(true)
    }
}

impl<'a> Series<'a> {
    fn walk(&mut self, message: &'a [u8], symbols: &[&'a [u8]]) -> Result<(), Flaw> {
        self.labels.clear();
        self.samples.clear();
        (self.unstored, self.metadata) = Default::default();
        let (mut fields, mut size_bytes) = (Fields(message), 0);
        let mut refer = |reference: u64| {
            let symbol = *symbols.get(reference as usize).ok_or(BAD_REFERENCE)?;
            size_bytes += symbol.len();
            if size_bytes > ATTRIBUTE_BYTES_MAX + 2 * SERVER_BYTES_MAX {
                return Err(NameError::AttributeTooLong(size_bytes).into());
            }
            if self.labels.len() == 2 * (LABELS_MAX + 2) {
                return Err(NameError::TooManyLabels.into());
            }
            self.labels.push(symbol);
            Ok::<_, Flaw>(())
        };
        let mut referred = Ok(());
        while let Some(field) = fields.next()? {
            match field {
                (1, Field::Varint(reference)) => {
                    referred = referred.and_then(|()| refer(reference))
                }
                (1, Field::Bytes(packed)) => {
                    let mut references = Fields(packed);
                    while !references.0.is_empty() && referred.is_ok() {
                        referred = refer(references.varint()?);
                    }
                }
                (2, Field::Bytes(message)) => add_sample(message, &mut self.samples)?,
                (3, Field::Bytes(_)) => self.unstored.histograms += 1,
                (4, Field::Bytes(_)) => self.unstored.exemplars += 1,
                (5, Field::Bytes(message)) => self.metadata = message,
                (1..=5, _) => return Err(Broken.into()),
                _ => {}
            }
        }
        referred.and(self.labels.len().is_multiple_of(2).then_some(()).ok_or(BAD_REFERENCE))
    }
}

/// Writes the labels but for the value of `instance`, and returns that.
fn spell<'a>(pairs: &[[&'a [u8]; 2]], out: &mut Vec<u8>) -> &'a [u8] {
    out.clear();
    let mut instance = &[][..];
    for &[name, mut value] in pairs {
        if name == b"instance" {
            instance = std::mem::take(&mut value);
        }
        for piece in [name, value] {
            out.extend_from_slice(&(piece.len() as u32).to_le_bytes());
            out.extend_from_slice(piece);
        }
    }
    instance
}

fn read_metadata(message: &[u8], name: &[u8], symbols: &[&[u8]]) -> Result<Metadata, Broken> {
    let (mut fields, mut kind, mut texts) = (Fields(message), MetricKind::Unknown, [&[][..]; 2]);
    while let Some(field) = fields.next()? {
        match field {
            (1, Field::Varint(number)) => kind = MetricKind::from_number(number),
            (number @ (3 | 4), Field::Varint(reference)) => {
                let symbol = symbols.get(reference as usize).ok_or(Broken)?;
                // One huge symbol could otherwise be copied for every series.
                texts[number as usize - 3] = &symbol[..symbol.len().min(4096)];
            }
            _ => {}
        }
    }
    let suffixes: &[&[u8]] = match kind {
        MetricKind::Histogram | MetricKind::Summary => &[b"_bucket", b"_sum", b"_count"],
        _ => &[],
    };
    let family = suffixes.iter().find_map(|suffix| name.strip_suffix(*suffix)).unwrap_or(name);
    let [family, help, unit] =
        [family, texts[0], texts[1]].map(|text| String::from_utf8_lossy(text).into_owned());
    Ok(Metadata { family, kind, help, unit })
}
