use proptest::prelude::*;
use prost::Message;
use twinmon_formats::{MetricKind, Options, Packing, RemoteWriteReader, UnpackError};
use twinmon_model::{Reason, Sample, Timestamp};

use crate::{NOW, Outcome, damaged, seeded, series_key};

#[derive(Clone, PartialEq, Message)]
struct WriteRequest {
    #[prost(message, repeated, tag = 1)]
    series: Vec<TimeSeries>,
    #[prost(message, repeated, tag = 3)]
    metadata: Vec<MetricMetadata>,
}

#[derive(Clone, PartialEq, Message)]
struct TimeSeries {
    #[prost(message, repeated, tag = 1)]
    labels: Vec<Label>,
    #[prost(message, repeated, tag = 2)]
    samples: Vec<Point>,
    #[prost(bytes, repeated, tag = 3)]
    exemplars: Vec<Vec<u8>>,
    #[prost(bytes, repeated, tag = 4)]
    histograms: Vec<Vec<u8>>,
}

#[derive(Clone, PartialEq, Message)]
struct Label {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(string, tag = 2)]
    value: String,
}

#[derive(Clone, PartialEq, Message)]
struct Point {
    #[prost(double, tag = 1)]
    value: f64,
    #[prost(int64, tag = 2)]
    time: i64,
}

#[derive(Clone, PartialEq, Message)]
struct MetricMetadata {
    #[prost(int32, tag = 1)]
    kind: i32,
    #[prost(string, tag = 2)]
    family: String,
    #[prost(string, tag = 4)]
    help: String,
}

fn series<'a>(labels: impl IntoIterator<Item = (&'a str, &'a str)>, value: f64) -> TimeSeries {
    let label = |(name, value): (&str, &str)| Label { name: name.into(), value: value.into() };
    let labels = labels.into_iter().map(label).collect();
    TimeSeries { labels, samples: vec![Point { value, time: 5 }], ..TimeSeries::default() }
}

fn encode(series: Vec<TimeSeries>) -> Vec<u8> {
    WriteRequest { series, metadata: Vec::new() }.encode_to_vec()
}

fn read(message: &[u8]) -> Outcome {
    Outcome::of(RemoteWriteReader::new(message), Options::new(NOW))
}

fn two_servers() -> Vec<u8> {
    let long = "t".repeat(200);
    encode(["s", &long].map(|at| series([("__name__", "a"), ("instance", at)], 1.0)).into())
}

#[test]
fn what_cannot_be_stored_costs_no_other_series() {
    let good = series([("__name__", "a"), ("instance", "s")], 0.0);
    let outcome = read(&encode(vec![
        TimeSeries { exemplars: vec![vec![]; 3], ..good.clone() },
        TimeSeries { histograms: vec![vec![]; 2], samples: vec![], ..good.clone() },
        series([("job", "j")], 1.0),
        series([("__name__", "a"), ("instance", "s"), ("instance", "t")], 1.0),
        good,
    ]));
    outcome.check("s/a 0 @5 | s/a 0 @5", "series 3 {job=\"j\"}: the metric has no name");
    let reasons = [Reason::Exemplar, Reason::NativeHistogram, Reason::BadName];
    assert_eq!(reasons.map(|reason| outcome.refused.count(reason)), [3, 2, 2]);
}

#[test]
fn a_cut_request_keeps_its_whole_series() {
    let message = two_servers();
    read(&message[..message.len() - 1]).check("s/a 1 @5", "not a prometheus.WriteRequest");
}

#[test]
fn an_instance_with_its_value_first_is_still_the_server() {
    let mut message = encode(vec![series([("__name__", "a"), ("instance", "s")], 1.0)]);
    let at = message.windows(10).position(|bytes| bytes == b"\x0A\x08instance").unwrap();
    message[at..at + 13].rotate_left(10);
    read(&message.repeat(2)).check("s/a 1 @5 | s/a 1 @5", "");
}

#[test]
fn version_two_is_not_taken_for_an_empty_request() {
    read(b"\x22\x00\x2a\x00").check("", "remote write 2.0");
}

#[test]
fn metadata_is_passed_on() {
    let metadata = vec![MetricMetadata { kind: 2, family: "a".into(), help: "b".into() }];
    let read = &read(&WriteRequest { series: vec![], metadata }.encode_to_vec()).metadata[0];
    assert_eq!((read.kind, &*read.family, &*read.help), (MetricKind::Gauge, "a", "b"));
}

#[test]
fn the_unpacked_size_is_checked_first() {
    let zeros = vec![0; 5000];
    let snappy = snap::raw::Encoder::new().compress_vec(&zeros).unwrap();
    let mut gzip = Vec::new();
    let mut encoder = flate2::read::GzEncoder::new(&zeros[..], flate2::Compression::fast());
    std::io::copy(&mut encoder, &mut gzip).unwrap();
    for (packing, body) in [(Packing::Snappy, &snappy), (Packing::Gzip, &gzip)] {
        let mut buffer = Vec::new();
        let too_large = UnpackError::TooLarge { size_bytes: 5000, bytes_max: 4999 };
        assert_eq!(packing.unpack(body, 4999, &mut buffer), Err(too_large));
        assert_eq!(buffer.capacity(), 0);
        assert_eq!(packing.unpack(body, 5000, &mut buffer), Ok(&zeros[..]));
    }
    let several = Packing::Gzip.unpack(&gzip.repeat(3), 9000, &mut Vec::new()).unwrap_err();
    assert_eq!(several, UnpackError::TooLarge { size_bytes: 9001, bytes_max: 9000 });
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_sample_comes_back(
        keys in prop::collection::vec(series_key(), 1..4),
        picks in prop::collection::vec((0..3_usize, 0..3_usize, 0..5_usize, 1..u64::MAX >> 2), 0..20),
    ) {
        let (mut sent, mut expected) = (Vec::new(), Vec::new());
        for (attribute, server, turn, bits) in picks {
            let attribute = &keys[attribute % keys.len()].attribute;
            let instance = keys[server % keys.len()].server.instance();
            let mut labels: Vec<_> = attribute.view().labels().collect();
            labels.extend([("__name__", attribute.view().name()), ("instance", instance)]);
            let turn = turn % labels.len();
            labels.rotate_left(turn);
            sent.push(series(labels, f64::from_bits(bits)));
            let server = twinmon_model::Server::of_series(instance, attribute.view()).unwrap();
            let key = twinmon_model::SeriesKey { attribute: attribute.clone(), server };
            expected.push((key, Sample::new(Timestamp(5), f64::from_bits(bits))));
        }
        prop_assert_eq!(read(&encode(sent)).samples, expected);
    }

    #[test]
    fn damage_is_noticed_wherever_a_generated_decoder_notices_it(bytes in damaged(two_servers())) {
        let outcome = read(&bytes);
        let complained = outcome.error.is_some() || !outcome.refused.is_empty();
        match WriteRequest::decode(&bytes[..]) {
            Ok(request) if !complained => prop_assert_eq!(
                outcome.samples.len(),
                request.series.iter().map(|series| series.samples.len()).sum::<usize>()
            ),
            _ => prop_assert!(complained),
        }
    }
}
