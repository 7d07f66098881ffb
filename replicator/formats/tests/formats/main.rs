//! The readers and the writer, from the outside.

mod csv;
mod fuzz;
mod graphite;
mod influx;
mod otlp;
mod remote_two;
mod remote_write;
mod text;

use proptest::{prelude::*, test_runner::RngSeed};
use twinmon_formats::{Intake, Options, Reader};
use twinmon_model::{Refusals, Sample, SeriesKey, Timestamp};

/// The time of samples that give none.
const NOW: Timestamp = Timestamp(7);

/// All that came of one input.
#[derive(Debug, Default)]
struct Outcome {
    samples: Vec<(SeriesKey, Sample)>,
    refused: Refusals,
    metadata: Vec<twinmon_formats::Metadata>,
    error: Option<String>,
    batches: usize,
}

impl Outcome {
    fn of(mut reader: impl Reader, options: Options) -> Self {
        let (mut intake, mut outcome) = (Intake::new(options), Self::default());
        loop {
            let more = reader.fill(&mut intake);
            let parsed = intake.finish();
            parsed.batch.for_each(|server, attribute, sample| {
                let key = SeriesKey { server: server.clone(), attribute: attribute.to_attribute() };
                outcome.samples.push((key, sample));
            });
            outcome.refused.absorb(parsed.refused);
            outcome.metadata.extend(parsed.metadata);
            outcome.batches += 1;
            if !matches!(more, Ok(true)) {
                return Self { error: more.err().map(|error| error.to_string()), ..outcome };
            }
        }
    }

    /// Each sample as `server/attribute value @time`, joined by ` | `.
    fn spelled(&self) -> String {
        let spell = |(key, Sample { time, value }): &(SeriesKey, Sample)| {
            format!("{}/{} {value} @{}", key.server.instance(), key.attribute, time.0)
        };
        self.samples.iter().map(spell).collect::<Vec<_>>().join(" | ")
    }

    /// Requires these samples, and that `complaint` is part of what went wrong, or nothing did.
    #[track_caller]
    fn check(&self, samples: &str, complaint: &str) {
        let said = format!("{}{}", self.refused, self.error.as_deref().unwrap_or_default());
        assert!(said.contains(complaint) && said.is_empty() == complaint.is_empty(), "{said:?}");
        assert_eq!(self.spelled(), samples);
    }
}

fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

/// Short text, rich in what the formats give a meaning to.
const AWKWARD: &str = "[a-c=+@'\"\\\\,;{}#/ \t\r\n\u{c}\u{0}é＝\u{feff}n1-]";

fn series_key() -> impl Strategy<Value = SeriesKey> {
    let text =
        |len: &str| proptest::string::string_regex(&format!("{AWKWARD}{len}")).expect("regex");
    let labels = prop::collection::btree_map(text("{1,3}"), text("{1,4}"), 0..3);
    (text("{0,4}"), text("{1,4}"), labels).prop_map(|(instance, name, labels)| {
        let labels = labels.iter().map(|(name, value)| (&**name, &**value));
        let attribute = twinmon_model::Attribute::new(&name, labels).expect("a valid attribute");
        let server = twinmon_model::Server::of_series(&instance, attribute.view());
        SeriesKey { server: server.expect("a valid server"), attribute }
    })
}

/// `input` with a few bytes changed and its end cut off.
fn damaged(input: Vec<u8>) -> impl Strategy<Value = Vec<u8>> {
    let changes = prop::collection::vec((0..input.len(), any::<u8>()), 0..4);
    (changes, 0..=input.len()).prop_map(move |(changes, len)| {
        let mut input = input.clone();
        changes.into_iter().for_each(|(at, byte)| input[at] = byte);
        input.truncate(len);
        input
    })
}
