//! The ledger and its journal together, on a clock that the tests move.

use std::{collections::BTreeMap, fs};

use rand::{RngExt, SeedableRng, rngs::StdRng};
use tempfile::TempDir;
use twinmon_counters::frame::Change::{self, Add, Observe, Set};
use twinmon_model::{DAY_MINUTES, ManualClock, Timestamp, is_stale};

use super::*;

const START: u32 = 1000;

/// The latest sample of each series and minute, as a node would keep it.
type Stored = BTreeMap<(String, u32), (Timestamp, f64)>;

struct Rig {
    directory: TempDir,
    clock: Arc<ManualClock>,
    stored: Arc<Mutex<Stored>>,
}

impl Rig {
    fn new() -> Self {
        let clock = Arc::new(ManualClock::new(Minute(START).start()));
        Self { directory: TempDir::new().unwrap(), clock, stored: Arc::default() }
    }

    /// Dropping the result is as good as `kill -9`.
    fn start(&self) -> Counters {
        let (stored, source) =
            (self.stored.clone(), (Server::new("web").unwrap(), Options::default()));
        Counters::open(self.directory.path(), source, self.clock.clone(), move |batch| {
            batch.for_each(|_, attribute, sample| {
                let (stored, new) = (&mut *stored.lock(), (sample.time, sample.value));
                let key = (attribute.to_string(), sample.time.minute().0 - START);
                let kept = stored.entry(key).or_insert(new);
                *kept = if new > *kept { new } else { *kept };
            });
        })
    }

    fn pass(&self, counters: &Counters, minutes: u32) {
        for _ in 0..minutes {
            self.clock.advance(Duration::from_secs(60));
            counters.report_finished();
        }
    }

    fn series(&self, name: &str) -> Vec<String> {
        let spell = |value: f64| if is_stale(value) { "stale".into() } else { value.to_string() };
        let stored = self.stored.lock();
        stored.iter().filter(|(key, _)| key.0 == name).map(|(_, sample)| spell(sample.1)).collect()
    }
}

fn frame(name: &str, change: Change) -> Vec<u8> {
    let mut frame = FrameWriter::new(Minute(0), Origin::random());
    frame.line(name, [change]);
    frame.finish().into_bytes()
}

#[test]
fn whatever_the_restarts_and_repeats_each_minute_holds_its_own_total() {
    for seed in 0..20 {
        let (rig, mut random) = (Rig::new(), StdRng::seed_from_u64(seed));
        let (mut counters, mut expected) = (rig.start(), BTreeMap::<_, f64>::new());
        let mut sent: Vec<Vec<u8>> = Vec::new();
        for _ in 0..200 {
            rig.clock.advance(Duration::from_millis(random.random_range(1..5000)));
            let value = f64::from(random.random_range(-9..99));
            let mut send = |name, series: &str, change| {
                sent.push(frame(name, change));
                assert_eq!(counters.answer(&sent[sent.len() - 1]), "ok\n");
                let minute = rig.clock.now().minute().0 - START;
                *expected.entry((series.to_owned(), minute)).or_default() += value;
            };
            match random.random_range(0..10) {
                0 => counters = rig.start(),
                1 => {
                    counters.report_all();
                    counters = rig.start();
                }
                2 => counters.report_finished(),
                3 => sent.iter().for_each(|old| assert_eq!(counters.answer(old), "ok\n")),
                4 | 5 => send("t", "t_sum", Observe(value, 1.0)),
                _ => send("c", "c", Add(value)),
            }
        }
        rig.pass(&counters, 1);
        let mut stored = rig.stored.lock().clone();
        stored.retain(|(name, _), _| name == "c" || name == "t_sum");
        for (key, (_, value)) in stored {
            assert_eq!(value, expected.remove(&key).unwrap_or(0.0), "seed {seed}: {key:?}");
        }
        assert!(expected.is_empty(), "seed {seed}: {expected:?}");
    }
}

#[test]
fn a_journal_cut_anywhere_keeps_its_whole_frames() {
    let rig = Rig::new();
    let (counters, path) = (rig.start(), rig.directory.path().join(JOURNAL_FILE));
    let mut ends = Vec::new();
    for _ in 0..3 {
        counters.answer(&frame("c", Add(1.0)));
        ends.push(fs::read(&path).unwrap().len());
    }
    let whole = fs::read(&path).unwrap();
    for cut in ends[0]..=whole.len() {
        fs::write(&path, &whole[..cut]).unwrap();
        rig.stored.lock().clear();
        rig.start().report_all();
        assert_eq!(rig.series("c"), [ends.iter().filter(|&&end| end <= cut).count().to_string()]);
    }
}

#[test]
fn idle_names_report_zero_or_their_last_value_until_they_expire() {
    let rig = Rig::new();
    let counters = rig.start();
    for (name, change) in
        [("c", Add(2.0)), ("g", Set(9.0)), ("g", Set(4.0)), ("c", Observe(3.0, 2.0))]
    {
        assert_eq!(counters.answer(&frame(name, change)), "ok\n");
    }
    rig.pass(&counters, 1);
    // A clock set back a little must not reopen the finished minute.
    rig.clock.jump_to(Minute(START).start());
    counters.answer(&frame("c", Add(5.0)));
    rig.pass(&counters, 3);
    assert_eq!(rig.series("c"), ["2", "5", "0"]);
    assert_eq!(rig.series("g"), ["4", "4", "4"]);
    assert_eq!(rig.series("c_count"), ["2", "0", "0"]);
    assert_eq!(rig.series(r#"c{quantile="0.5"}"#), ["3", "stale"]);

    let counters = rig.start();
    let state = &mut *counters.state.lock();
    // The gauge and the timer were last used in the first minute, and the counter in the second.
    let last = START + 7 * DAY_MINUTES;
    (START + 4..=last + 1).for_each(|minute| state.ledger.advance(Minute(minute)));
    assert_eq!(state.ledger.series(), 10);
    state.ledger.advance(Minute(last + 2));
    assert_eq!(state.ledger.series(), 1);
}

#[test]
fn clashes_and_limits_are_named_and_cost_no_other_name() {
    let rig = Rig::new();
    let counters = rig.start();
    counters.answer(&frame("a_count", Add(1.0)));
    let check = |name: &str, change, complaint: &str| {
        let reply = counters.answer(&frame(name, change));
        assert!(reply.starts_with("refused") && reply.contains(complaint), "{reply}");
    };
    check("a_count", Set(1.0), "is a counter already");
    check("a", Observe(1.0, 1.0), "already has the series a_count");
    check(r#"b{quantile="1"}"#, Observe(1.0, 1.0), "quantile");
    check(&"a".repeat(2000), Add(1.0), "1024 bytes");
    for number in 0..2499 {
        assert_eq!(counters.answer(&frame(&format!("s{number}"), Change::Member(1))), "ok\n");
    }
    check("b", Observe(1.0, 1.0), "limit of 20000 series");
    assert_eq!(counters.answer(&frame("a_count", Add(1.0))), "ok\n");
    assert!(counters.state.lock().socket_allowance.take(Duration::ZERO, CHANGES_PER_SECOND_MAX));
    assert_eq!(counters.answer(&frame("a_count", Add(1.0))), "busy\n");

    rig.pass(&counters, 61);
    assert_eq!(rig.series("a_count")[..2], ["2", "0"]);
    assert_eq!(counters.answer(&frame("a_count", Set(1.0))), "ok\n");
    check("b", Observe(1.0, 1.0), "limit of 20000 series");
    rig.pass(&counters, 1);
    assert_eq!(counters.answer(&frame("b", Observe(1.0, 1.0))), "ok\n");
    assert_eq!(counters.status().bad_name, 6);
}
