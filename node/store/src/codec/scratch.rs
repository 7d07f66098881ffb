//! The encoder's reusable memory.

use super::COUNT_MAX;
use super::bits::BitWriter;
use super::tally::Tally;

/// Lends buffers to the nested steps of an encoding.
#[derive(Default)]
pub struct Scratch {
    buffers: Vec<Vec<i64>>,
    writers: Vec<BitWriter>,
    pub tally: Tally,
}

impl Scratch {
    /// An empty buffer with room for a column.
    pub fn buffer(&mut self) -> Vec<i64> {
        self.buffers.pop().unwrap_or_else(|| Vec::with_capacity(COUNT_MAX))
    }

    pub fn return_buffer(&mut self, mut buffer: Vec<i64>) {
        buffer.clear();
        self.buffers.push(buffer);
    }

    /// An empty writer.
    pub fn writer(&mut self) -> BitWriter {
        self.writers.pop().unwrap_or_else(BitWriter::new)
    }

    pub fn return_writer(&mut self, mut writer: BitWriter) {
        writer.clear();
        self.writers.push(writer);
    }

    /// Tries two encodings of the same thing and writes the shorter.
    pub fn write_shorter(
        &mut self,
        out: &mut BitWriter,
        first: impl FnOnce(&mut Self, &mut BitWriter),
        second: impl FnOnce(&mut Self, &mut BitWriter),
    ) {
        let (mut one, mut other) = (self.writer(), self.writer());
        first(self, &mut one);
        second(self, &mut other);
        out.append(if one.len() <= other.len() { &one } else { &other });
        self.return_writer(other);
        self.return_writer(one);
    }
}
