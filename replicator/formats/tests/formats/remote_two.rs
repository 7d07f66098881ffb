//! Remote write 2.0, zstd and remote read.

use prost::encoding::{bytes, double, int64, uint32};
use twinmon_formats::{Options, Packing, RemoteReadReader, RemoteWriteTwoReader, UnpackError};
use twinmon_model::{TimeRange, Timestamp};

use crate::{NOW, Outcome};

pub fn nest(number: u32, content: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    bytes::encode(number, &content.to_vec(), &mut out);
    out
}

fn sample() -> Vec<u8> {
    let mut sample = Vec::new();
    double::encode(1, &1.5, &mut sample);
    int64::encode(2, &9, &mut sample);
    nest(2, &sample)
}

/// Series with one sample each, the given references and `more` fields.
pub fn request(all: &[&[u32]], more: &[u8]) -> Vec<u8> {
    let series = all.iter().flat_map(|references| {
        let mut labels = Vec::new();
        uint32::encode_packed(1, references, &mut labels);
        nest(5, &[&labels[..], &sample(), more].concat())
    });
    let symbols = ["", "__name__", "up", "instance", "a", "b", "Help"];
    series.chain(symbols.iter().flat_map(|symbol| nest(4, symbol.as_bytes()))).collect()
}

#[test]
fn version_two() {
    let read = |message: &[u8]| Outcome::of(RemoteWriteTwoReader::new(message), Options::new(NOW));
    let both = read(&request(&[&[1, 2, 3, 4], &[1, 2, 3, 5]], &nest(5, &[8, 2, 24, 6])));
    both.check("a/up 1.5 @9 | b/up 1.5 @9", "");
    assert!(matches!(&both.metadata[..], [one] if one.family == "up" && one.help == "Help"));
    read(&request(&[&[1, 7], &[1], &[1, 2]], &[])).check("/up 1.5 @9", "2 refused as malformed");
    read(&request(&[&[1, 2]], &nest(3, &[]))).check("/up 1.5 @9", "native_histogram");
    read(&request(&[&[1, 2]], &nest(4, &[]))).check("/up 1.5 @9", "exemplar");
    read(&nest(1, &sample())).check("", "this is remote write 1.0");
}

#[test]
fn zstd_is_bounded_whether_or_not_it_states_its_size() {
    let zeros = vec![0; 5000];
    let stated = zstd::bulk::compress(&zeros, 1).unwrap();
    let mut compressor = zstd::bulk::Compressor::new(1).unwrap();
    compressor.include_contentsize(false).unwrap();
    let unstated = compressor.compress(&zeros).unwrap();
    for (body, size_bytes) in [(stated, 5000), (unstated, 101)] {
        let packing = Packing::Snappy.corrected(&body);
        assert_eq!(packing.unpack(&body, 5000, &mut Vec::new()), Ok(&zeros[..]));
        let too_large = UnpackError::TooLarge { size_bytes, bytes_max: 100 };
        assert_eq!(packing.unpack(&body, 100, &mut Vec::new()), Err(too_large));
        assert!(packing.unpack(&body[..body.len() - 1], 5000, &mut Vec::new()).is_err());
    }
}

fn label() -> Vec<u8> {
    nest(1, &[nest(1, b"__name__"), nest(2, b"up")].concat())
}

/// A `ChunkedReadResponse` with the value 1 at 5, 15 and 25 ms.
pub fn chunked() -> Vec<u8> {
    let data = [&[0, 3, 10][..], &1_f64.to_be_bytes(), &[10, 0]].concat();
    nest(1, &[label(), nest(2, &[vec![24, 1], nest(4, &data)].concat())].concat())
}

pub fn frame(message: &[u8]) -> Vec<u8> {
    let mut size = Vec::new();
    prost::encoding::encode_varint(message.len() as u64, &mut size);
    [&size[..], &crc32c::crc32c(message).to_be_bytes(), message].concat()
}

#[test]
fn remote_read_takes_both_kinds_of_answer() {
    let range = TimeRange::new(Timestamp(6), Timestamp(25));
    let read = |body: &[u8], kind: &str| {
        Outcome::of(RemoteReadReader::new(body, kind, range).unwrap(), Options::new(NOW))
    };
    let (whole, streamed) = (frame(&chunked()), "application/x-streamed-protobuf; proto=x");
    read(&whole, streamed).check("/up 1 @15 | /up 1 @25", "");
    (1..whole.len()).for_each(|len| read(&whole[..len], streamed).check("", "cut off"));
    let answer = nest(1, &nest(1, &[label(), sample()].concat()));
    let answer = snap::raw::Encoder::new().compress_vec(&answer).unwrap();
    read(&answer, "application/x-protobuf").check("/up 1.5 @9", "");
    assert!(RemoteReadReader::new(&b"<html>"[..], "text/html", range).is_err());
}
