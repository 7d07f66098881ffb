//! Mutates valid inputs for every reader. `TWINMON_FUZZ_ROUNDS` makes the run longer.

use proptest::{
    prelude::*,
    test_runner::{Config, TestRunner},
};
use twinmon_formats::*;
use twinmon_model::{AttributeRef, TimeRange};

use crate::{NOW, Outcome, otlp, remote_two, seeded};

const MARKS: &[u8] = b"\\\"\n\r\t ,;=#{}[].-+e09iu:/\x00\x01\x7f\x80\xff";

/// No mutation of `seed` may panic, give an invalid name or give another result the second time,
/// when the names are remembered.
fn fuzz(seed: &[u8], repeats: bool, read: impl Fn(&[u8], Options) -> Outcome) {
    assert!(!read(seed, Options::new(NOW)).samples.is_empty(), "the seed must be readable");
    let cases = std::env::var("TWINMON_FUZZ_ROUNDS").map_or(500, |text| text.parse().unwrap_or(1));
    let edits = prop::collection::vec(any::<(u8, u16, u16)>(), 1..6);
    let outcome = TestRunner::new(Config { cases, ..seeded() }).run(&edits, |edits| {
        let mut input = seed.to_vec();
        for (kind, at, other) in edits {
            let (at, other) = (usize::from(at) % input.len(), usize::from(other));
            let piece = &seed[other % seed.len()..];
            match kind % 6 {
                0 => input[at] = other as u8,
                1 => input[at] = MARKS[other % MARKS.len()],
                2 => input.insert(at, MARKS[other % MARKS.len()]),
                3 => drop(input.drain(at + 1..input.len().min(at + 2 + other % 8))),
                4 => drop(input.splice(at..at, piece.iter().take(12).copied())),
                _ => input.truncate(at + 1),
            }
        }
        let once = read(&input, Options::new(NOW));
        for (key, _) in &once.samples {
            prop_assert!(AttributeRef::from_bytes(key.attribute.view().as_bytes()).is_ok());
        }
        if repeats {
            // What was learned from the sound lines must not change the reading of damaged ones.
            let before = read(seed, Options::new(NOW)).samples.len();
            let after = read(&[seed, &input].concat(), Options::new(NOW));
            prop_assert_eq!(&after.samples[before..], &once.samples[..]);
        }
        Ok(())
    });
    outcome.expect("no mutation does harm");
}

#[test]
fn text() {
    let seed = b"# TYPE a histogram\na{instance=\"s\",le=\"1\"} 1 5 # {t=\"1\"} 2\n{\"b.c\",d=\"\\n\"} NaN\n";
    fuzz(seed, true, |input, options| {
        Outcome::of(TextReader::new(input, Dialect::OpenMetrics), options)
    });
}

#[test]
fn line_protocol() {
    let seed =
        b"m,host=a\\ b,t=1 x=1,y=2i,s=\"a\n\\\"\" 1800000000000000000\nm,instance=i,host=h x=t\n";
    fuzz(seed, true, |input, options| Outcome::of(InfluxReader::new(input, None), options));
}

#[test]
fn graphite() {
    let seed = "c.w.é;t=1 1 1800000000\na;host=h;u=x y 2 3\nb;instance=i 3\nc.w.x 4\n".as_bytes();
    fuzz(seed, true, |input, options| {
        Outcome::of(GraphiteReader::new(input, 2.try_into().ok()), options)
    });
}

#[test]
fn csv() {
    for seed in [
        "time,server,attribute,value\n2027-01-03T10:00:00.5+01:00,s,\"a{b=\"\"é\"\"}\",1.5\n1800000000,s,c,stale\n",
        "title\ndate;time;s/a;s/b\n31.01.2027;10:00 PM;1.234,5;n/a\n\"1 Feb 2027\";10:01:02;1 234;-2e3\n",
    ] {
        fuzz(seed.as_bytes(), false, |input, options| {
            Outcome::of(CsvReader::new(input, CsvOptions::default()), options)
        });
    }
}

#[test]
fn remote_write_and_read() {
    use remote_two::nest;
    let label = |name: &[u8]| nest(1, &[nest(1, name), nest(2, b"v")].concat());
    let one = nest(1, &[label(b"__name__"), label(b"instance"), nest(2, &[16, 5])].concat());
    fuzz(&one, true, |input, options| Outcome::of(RemoteWriteReader::new(input), options));
    let two = remote_two::request(&[&[1, 2, 3, 4], &[1, 2, 3, 5]], &nest(5, &[8, 2, 24, 6]));
    fuzz(&two, false, |input, options| Outcome::of(RemoteWriteTwoReader::new(input), options));
    fuzz(&remote_two::chunked(), false, |input, options| {
        let (body, kind) = (remote_two::frame(input), "application/x-streamed-protobuf");
        Outcome::of(RemoteReadReader::new(&body[..], kind, TimeRange::ALL).unwrap(), options)
    });
}

#[test]
fn otlp() {
    let metrics = otlp::CASES.map(|case| case.0).join(",");
    let json = otlp::request(&[("service.name", "s"), ("host.name", "h")], &metrics);
    let read = |input: &[u8], options| Outcome::of(OtlpReader::new(input), options);
    fuzz(&otlp_from_json(json.as_bytes()).unwrap(), true, read);
    fuzz(json.as_bytes(), false, |input, options| {
        read(&otlp_from_json(input).unwrap_or_default(), options)
    });
}
