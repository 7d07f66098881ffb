//! Prometheus remote read, from the asking side.

use std::io::{self, Read};

use twinmon_model::{Operator, Reason, Selector, TimeRange};

use crate::{
    Intake, Packing, ReadError, Reader, RemoteWriteReader,
    lines::excerpt,
    notation::Flaw,
    protobuf::{Broken, Field, Fields, put_bytes, put_number},
    remote_write::{describe, labels},
    xor,
};

/// The most bytes in one frame of a streamed answer. Prometheus cuts them at about 1 MiB.
pub const FRAME_BYTES_MAX: usize = 16 << 20;
/// The most bytes in an answer that is not streamed, packed or unpacked.
pub const ANSWER_BYTES_MAX: usize = 256 << 20;

/// The packed body of a request for `selector` in `range`. It prefers a streamed answer.
pub fn remote_read_request(selector: &Selector, range: TimeRange) -> io::Result<Vec<u8>> {
    let (mut query, mut request) = (Vec::new(), Vec::new());
    put_number(1, range.from.0 as u64, &mut query);
    put_number(2, range.to.0 as u64, &mut query);
    for matcher in &selector.0 {
        let mut message = Vec::new();
        let kind = match matcher.operator() {
            Operator::Equal => 0,
            Operator::NotEqual => 1,
            Operator::Matches => 2,
            Operator::NotMatches => 3,
        };
        put_number(1, kind, &mut message);
        put_bytes(2, matcher.label().as_bytes(), &mut message);
        put_bytes(3, matcher.value().as_bytes(), &mut message);
        put_bytes(3, &message, &mut query);
    }
    put_bytes(1, &query, &mut request);
    put_bytes(2, &[1, 0], &mut request);
    Ok(snap::raw::Encoder::new().compress_vec(&request)?)
}

/// Reads the answer to a [`remote_read_request`].
pub struct RemoteReadReader<R> {
    input: R,
    is_streamed: bool,
    range: TimeRange,
    /// The current frame, or the whole answer's series, and how much of it has been read.
    message: Vec<u8>,
    at: usize,
    /// How much of the series at `at` has been read.
    within: usize,
}

impl<R: Read> RemoteReadReader<R> {
    /// A reader of the body `input`, of the given `content_type`, that was asked for `range`.
    pub fn new(mut input: R, content_type: &str, range: TimeRange) -> Result<Self, ReadError> {
        let (is_streamed, message) = match content_type.split(';').next().map(str::trim) {
            Some("application/x-streamed-protobuf") => (true, Vec::new()),
            Some("application/x-protobuf") => (false, whole_answer(&mut input)?),
            _ => {
                let sent = excerpt(content_type.as_bytes());
                return Err(flaw(format!("the answer is {sent}, not that of remote read")));
            }
        };
        Ok(Self { input, is_streamed, range, message, at: 0, within: 0 })
    }

    /// Returns false at the end of the stream.
    fn next_frame(&mut self) -> Result<bool, ReadError> {
        let mut size = Vec::new();
        while size.last().is_none_or(|byte| *byte >= 0x80) && size.len() < 10 {
            if self.input.by_ref().take(1).read_to_end(&mut size)? == 0 {
                return if size.is_empty() {
                    Ok(false)
                } else {
                    Err(flaw("the answer is cut off"))
                };
            }
        }
        let size_bytes = Fields(&size).varint().ok().filter(|&size| size <= FRAME_BYTES_MAX as u64);
        let too_large = || flaw(format!("a frame of the answer is over {FRAME_BYTES_MAX} bytes"));
        let size_bytes = size_bytes.ok_or_else(too_large)?;
        self.message.clear();
        self.input.by_ref().take(4 + size_bytes).read_to_end(&mut self.message)?;
        match self.message.split_first_chunk() {
            Some((sum, data)) if u32::from_be_bytes(*sum) == crc32c::crc32c(data) => self.at = 4,
            _ => {
                // Prometheus writes an error that it meets on the way into the stream, as text.
                let rest = excerpt(&[size, self.message.split_off(0)].concat());
                return Err(flaw(format!("the answer is cut off or damaged at {rest}")));
            }
        }
        Ok(true)
    }

    /// Reads the frame's next field, or as much of it as `intake` has room for.
    fn read_field(&mut self, intake: &mut Intake) -> Result<(), Broken> {
        let mut fields = Fields(&self.message[self.at..]);
        if let Some((1, Field::Bytes(series))) = fields.next()? {
            let place = || describe(labels(series));
            let index = labels(series).and_then(|labels| Ok(intake.series(labels)?));
            let mut chunks = Fields(&series[self.within..]);
            while let Some(field) = chunks.next()? {
                let (2, Field::Bytes(chunk)) = field else { continue };
                let (encoding, data) = split_chunk(chunk)?;
                let count = data.first_chunk().map_or(1, |count| u16::from_be_bytes(*count).into());
                let read = index.clone().and_then(|index| match encoding {
                    1 => Ok(xor::decode(data, |sample| {
                        if self.range.contains(sample.time) {
                            intake.push_at(index, Some(sample.time), sample.value);
                        }
                    })?),
                    2 | 3 => {
                        let example = || format!("{}: native histograms are not stored", place());
                        intake.refuse(Reason::NativeHistogram, count, example);
                        Ok(())
                    }
                    _ => Err(Flaw::Malformed("a chunk has an unknown encoding")),
                });
                if let Err(flaw) = read {
                    intake.refuse(flaw.reason(), count, || format!("{}: {flaw}", place()));
                }
                if intake.is_full() {
                    self.within = series.len() - chunks.0.len();
                    return Ok(());
                }
            }
        }
        (self.at, self.within) = (self.message.len() - fields.0.len(), 0);
        Ok(())
    }
}

impl<R: Read> Reader for RemoteReadReader<R> {
    fn fill(&mut self, intake: &mut Intake) -> Result<bool, ReadError> {
        if !self.is_streamed {
            let mut series = RemoteWriteReader::new(&self.message[self.at..]);
            let more = series.fill(intake);
            self.at = self.message.len() - series.unread_bytes();
            return more;
        }
        while !intake.is_full() {
            if self.at == self.message.len() && !self.next_frame()? {
                return Ok(false);
            }
            self.read_field(intake).map_err(|_| flaw("a frame is no ChunkedReadResponse"))?;
        }
        Ok(true)
    }
}

/// The one `QueryResult` of a `ReadResponse`, which is laid out like a `WriteRequest`.
fn whole_answer(input: impl Read) -> Result<Vec<u8>, ReadError> {
    let (mut packed, mut answer) = (Vec::new(), Vec::new());
    if input.take(ANSWER_BYTES_MAX as u64 + 1).read_to_end(&mut packed)? > ANSWER_BYTES_MAX {
        return Err(flaw(format!("the answer takes more than {ANSWER_BYTES_MAX} bytes")));
    }
    let unpacked = Packing::Snappy.unpack(&packed, ANSWER_BYTES_MAX, &mut answer).map_err(flaw)?;
    let mut fields = Fields(unpacked);
    match fields.next() {
        Ok(Some((1, Field::Bytes(result)))) if fields.0.is_empty() => {
            let header_len = unpacked.len() - result.len();
            answer.drain(..header_len);
            Ok(answer)
        }
        _ => Err(flaw("the answer is not a ReadResponse with one result")),
    }
}

/// The encoding and the data of a `Chunk`.
fn split_chunk(message: &[u8]) -> Result<(u64, &[u8]), Broken> {
    let (mut fields, mut chunk) = (Fields(message), (0, &[][..]));
    while let Some(field) = fields.next()? {
        match field {
            (3, Field::Varint(encoding)) => chunk.0 = encoding,
            (4, Field::Bytes(data)) => chunk.1 = data,
            _ => {}
        }
    }
    Ok(chunk)
}

fn flaw(message: impl ToString) -> ReadError {
    ReadError::Format(message.to_string())
}
