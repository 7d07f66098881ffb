//! Writes series as Prometheus text or line protocol, a sample to a line.

use std::io::{self, BufWriter, Write};

use twinmon_model::{INSTANCE_LABEL, Series, SeriesKey, is_stale};

use crate::{
    influx::{KEY_SPECIALS, MEASUREMENT_SPECIALS},
    value::write_exact,
};

/// What a [`LineWriter`] writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LineFormat {
    /// Prometheus text, with timestamps in milliseconds.
    Prometheus,
    /// Line protocol, with timestamps in nanoseconds.
    Influx,
}

/// The samples that a format has no spelling for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LeftOut {
    /// Stale markers, which neither format has.
    pub stale_markers: u64,
    /// All others.
    pub samples: u64,
    /// The series of the first of `samples`, and the cause.
    pub example: String,
}

/// Writes one line for each sample. It does its own buffering.
pub struct LineWriter<W: Write> {
    output: BufWriter<W>,
    format: LineFormat,
    left_out: LeftOut,
}

impl<W: Write> LineWriter<W> {
    /// A writer to `output`.
    pub fn new(output: W, format: LineFormat) -> Self {
        let output = BufWriter::with_capacity(256 << 10, output);
        Self { output, format, left_out: LeftOut::default() }
    }

    /// Writes the samples of `series`.
    pub fn write(&mut self, Series { key, column }: &Series) -> io::Result<()> {
        let (names, ending) = match self.format {
            LineFormat::Prometheus => (Some(prometheus_names(key)), "\n"),
            LineFormat::Influx => (influx_names(key), "000000\n"),
        };
        let Some(mut line) = names else {
            let cause = "line protocol cannot spell one of its names";
            self.leave_out(column.len(), key, cause);
            return Ok(());
        };
        let names_len = line.len();
        for sample in column.iter() {
            line.truncate(names_len);
            match sample.value {
                value if value.is_finite() => write_exact(value, &mut line),
                value if is_stale(value) => {
                    self.left_out.stale_markers += 1;
                    continue;
                }
                _ if self.format == LineFormat::Influx => {
                    self.leave_out(1, key, "line protocol has neither NaN nor infinities");
                    continue;
                }
                f64::INFINITY => line.extend_from_slice(b"+Inf"),
                f64::NEG_INFINITY => line.extend_from_slice(b"-Inf"),
                _ => line.extend_from_slice(b"NaN"),
            }
            for piece in [" ", itoa::Buffer::new().format(sample.time.0), ending] {
                line.extend_from_slice(piece.as_bytes());
            }
            self.output.write_all(&line)?;
        }
        Ok(())
    }

    /// Writes what is still buffered.
    pub fn finish(mut self) -> io::Result<LeftOut> {
        self.output.flush().map(|()| self.left_out)
    }

    fn leave_out(&mut self, samples: usize, key: &SeriesKey, cause: &str) {
        if self.left_out.samples == 0 {
            self.left_out.example = format!("{} of {}: {cause}", key.attribute, key.server);
        }
        self.left_out.samples += samples as u64;
    }
}

fn prometheus_names(key: &SeriesKey) -> Vec<u8> {
    let (attribute, instance) = (key.attribute.to_string(), key.server.instance());
    let escaped = instance.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    match attribute.strip_suffix('}') {
        _ if instance.is_empty() => format!("{attribute} "),
        Some(open) => format!("{open},{INSTANCE_LABEL}=\"{escaped}\"}} "),
        None => format!("{attribute}{{{INSTANCE_LABEL}=\"{escaped}\"}} "),
    }
    .into_bytes()
}

/// The name is split at an underscore, so that `measurement_field` gives it back.
fn influx_names(key: &SeriesKey) -> Option<Vec<u8>> {
    let (attribute, mut line) = (key.attribute.view(), Vec::new());
    let name = attribute.name();
    let joint = name.match_indices('_').find(|&(at, _)| at > 0 && at + 1 < name.len());
    let (measurement, field) =
        joint.map_or((name, "value"), |(at, _)| (&name[..at], &name[at + 1..]));
    let is_skipped =
        |first: char| first != ' ' && (first.is_whitespace() || "#\u{feff}".contains(first));
    if measurement.starts_with(is_skipped) || field.starts_with('\t') {
        return None;
    }
    let mut tags: Vec<_> = attribute.labels().collect();
    tags.extend(Some((INSTANCE_LABEL, key.server.instance())).filter(|tag| !tag.1.is_empty()));
    tags.sort_unstable();
    escape(measurement, MEASUREMENT_SPECIALS, &mut line)?;
    let pieces = tags.into_iter().flat_map(|(name, value)| [(b',', name), (b'=', value)]);
    for (mark, text) in pieces.chain([(b' ', field)]) {
        line.push(mark);
        escape(text, KEY_SPECIALS, &mut line)?;
    }
    line.push(b'=');
    Some(line)
}

/// Nothing escapes a line end, or a backslash that would escape the mark after `text`.
fn escape(text: &str, specials: &[u8], out: &mut Vec<u8>) -> Option<()> {
    for byte in text.bytes() {
        out.extend(specials.contains(&byte).then_some(b'\\'));
        out.push(byte);
    }
    (!text.contains('\n') && !text.ends_with('\\')).then_some(())
}
