//! Writes the long shape, so that it reads back bit for bit and starts no formula.

use std::io::{self, Write};

use twinmon_model::{DAY_MS, Series, Timestamp};

use super::names::{GUARD, needs_guard};
use crate::value::write_exact;

const FLUSH_BYTES: usize = 256 << 10;

/// Writes `time,server,attribute,value`. It does its own buffering.
pub struct CsvWriter<W> {
    output: W,
    buffer: Vec<u8>,
    /// The two middle cells of the current series, with the commas around them.
    names: Vec<u8>,
    /// The first instant of the day last written, and its spelling.
    day: (i64, [u8; 24]),
}

impl<W: Write> CsvWriter<W> {
    /// Starts with the header.
    pub fn new(output: W) -> Self {
        let buffer = b"time,server,attribute,value\n".to_vec();
        Self { output, buffer, names: Vec::new(), day: (0, *b"1970-01-01T00:00:00.000Z") }
    }

    /// Writes one row for each sample.
    pub fn write(&mut self, series: &Series) -> io::Result<()> {
        self.names.clear();
        for name in [series.key.server.instance(), &series.key.attribute.to_string()] {
            self.names.push(b',');
            write_name(name, &mut self.names);
        }
        self.names.push(b',');
        for sample in series.column.iter() {
            self.write_time(sample.time)?;
            self.buffer.extend_from_slice(&self.names);
            write_exact(sample.value, &mut self.buffer);
            self.buffer.push(b'\n');
            if self.buffer.len() >= FLUSH_BYTES {
                self.output.write_all(&self.buffer)?;
                self.buffer.clear();
            }
        }
        Ok(())
    }

    /// Writes what is still buffered, and returns the output.
    pub fn finish(mut self) -> io::Result<W> {
        self.output.write_all(&self.buffer)?;
        self.output.flush()?;
        Ok(self.output)
    }

    #[inline]
    fn write_time(&mut self, time: Timestamp) -> io::Result<()> {
        if !(self.day.0..self.day.0 + DAY_MS).contains(&time.0) {
            let start = Timestamp(time.0.saturating_sub(time.0.rem_euclid(DAY_MS)));
            let spelled = start.to_string().into_bytes().try_into().ok();
            let spelled = spelled.filter(|spelled: &[u8; 24]| spelled.ends_with(b"Z"));
            let outside = || io::Error::other(format!("the time {time} is outside the calendar"));
            self.day = (start.0, spelled.ok_or_else(outside)?);
        }
        let (mut text, ms) = (self.day.1, (time.0 - self.day.0) as u32);
        let pairs = [(11, ms / 3_600_000), (14, ms / 60_000 % 60), (17, ms / 1000 % 60)];
        for (at, number) in pairs.into_iter().chain([(20, ms / 10 % 100)]) {
            text[at] += (number / 10) as u8;
            text[at + 1] += (number % 10) as u8;
        }
        text[22] += (ms % 10) as u8;
        self.buffer.extend_from_slice(&text);
        Ok(())
    }
}

fn write_name(name: &str, out: &mut Vec<u8>) {
    let quoted = name.contains([',', ';', '"', '\t', '\r', '\n']) || name.trim() != name;
    out.extend(quoted.then_some(b'"'));
    out.extend(needs_guard(name).then_some(GUARD));
    for byte in name.bytes() {
        out.extend((byte == b'"').then_some(b'"'));
        out.push(byte);
    }
    out.extend(quoted.then_some(b'"'));
}
