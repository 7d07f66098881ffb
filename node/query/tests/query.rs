//! The engine over series in memory.

#![expect(clippy::unwrap_used, reason = "helpers of tests")]

use std::{
    sync::{Arc, mpsc},
    task::{Context, Waker},
    time::Duration,
};

use proptest::{prelude::*, test_runner::RngSeed};
use twinmon_model::{Attribute, Column, STALE_BITS, Sample, Series, SeriesKey, Server, Timestamp};
use twinmon_query::{
    Budget, Labels, Query, QueryError, TIMEOUT_MAX, evaluate, run,
    script::{self, Outcome},
};

const MINUTE: Duration = Duration::from_secs(60);

fn series(server: &str, values: impl IntoIterator<Item = Option<f64>>) -> Series {
    let sample =
        |(minute, value): (i64, Option<f64>)| Some(Sample::new(Timestamp(minute * 60_000), value?));
    let (attribute, server) = (Attribute::new("x", []).unwrap(), Server::new(server).unwrap());
    Series {
        key: SeriesKey { attribute, server },
        column: (0..).zip(values).filter_map(sample).collect(),
    }
}

/// Server `n` of `servers` counts up by `n` a minute for two hours.
fn fleet(servers: u32) -> Vec<Series> {
    let counter = |n: u32| (0..=120).map(move |minute| Some(f64::from(n * minute)));
    (0..servers).map(|n| series(&format!("s{n}"), counter(n))).collect()
}

fn second_hour(text: &str) -> Query {
    Query::range(text, Timestamp(3_600_000), Timestamp(7_200_000), MINUTE)
}

fn columns(query: &Query, storage: &Vec<Series>) -> Vec<(Labels, Column)> {
    evaluate(query, storage, &Budget::new(TIMEOUT_MAX)).unwrap().value.into_columns()
}

#[test]
fn the_scripts_pass() {
    for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases")).unwrap() {
        let path = entry.unwrap().path();
        let cases = script::run(&std::fs::read_to_string(&path).unwrap()).unwrap();
        let failed: Vec<_> = cases.iter().filter(|case| case.outcome != Outcome::Passed).collect();
        assert!(!cases.is_empty() && failed.is_empty(), "{}: {failed:#?}", path.display());
    }
}

#[test]
fn the_runner_tells_outcomes_apart() {
    let outcome = |case: &str| {
        let script = format!("load 1m\n x{{a=\"1\"}} 1 2 {{{{count:1}}}}\neval instant at {case}");
        script::run(&script).unwrap().remove(0).outcome
    };
    assert_eq!(outcome("1m x\n x{a=\"1\"} 2"), Outcome::Passed);
    assert_eq!(outcome("1m rate(x[1m])"), Outcome::PassedWithoutWidening);
    for wrong in
        ["", "x{a=\"1\"} 2.001", "{a=\"1\"} 2", "2", "expect fail", "expect warn\nx{a=\"1\"} 2"]
    {
        assert!(matches!(outcome(&format!("1m x\n{wrong}")), Outcome::Failed(_)), "{wrong}");
    }
    for skipped in ["2m x", "1m limitk(1, x)"] {
        assert!(matches!(outcome(skipped), Outcome::Skipped(_)), "{skipped}");
    }
}

#[test]
fn work_that_is_shared_among_threads_adds_up() {
    let storage = fleet(2000);
    for (text, expected) in [
        ("sum(increase(x[5m]))", 5.0 * 1999.0 * 1000.0),
        ("count(x)", 2000.0),
        ("avg(idelta(x[5m]))", 999.5),
        ("stdvar(idelta(x[5m]))", (2000.0 * 2000.0 - 1.0) / 12.0),
        ("quantile(0.5, idelta(x[5m]))", 999.5),
        ("sum(topk(2, idelta(x[5m])))", 1999.0 + 1998.0),
        ("count(x / x == 1)", 1999.0),
    ] {
        let values = columns(&second_hour(text), &storage).remove(0).1.values;
        assert!(
            values.len() == 61 && values.iter().all(|v| (v / expected - 1.0).abs() < 1e-12),
            "{text}"
        );
    }
}

#[test]
fn memory_follows_the_answer_and_is_limited() {
    let storage = fleet(2000);
    let with_little =
        |text| evaluate(&second_hour(text), &storage, &Budget::with_memory(MINUTE, 200_000));
    for text in ["sum(rate(x[5m]) * 2)", "topk(3, x)", "max(max_over_time(rate(x[5m])[30m:]))"] {
        assert!(with_little(text).is_ok(), "{text}");
    }
    let doubling = |inner: String, _| format!("label_join({inner}, 'a', 'b', 'a', 'a')");
    let doubled = (0..60).fold("vector(1)".to_owned(), doubling);
    for text in ["x", "quantile(0.5, x)", "max_over_time(vector(1)[1d:100ms])", &doubled] {
        assert!(matches!(with_little(text), Err(QueryError::TooLarge { .. })), "{text}");
    }
}

#[test]
fn size_and_nesting_are_limited_without_exhausting_the_stack() {
    let storage = fleet(1);
    let answer = |text: &str| evaluate(&second_hour(text), &storage, &Budget::new(MINUTE));
    for (before, after) in [
        ("(", ")"),
        ("-", ""),
        ("", " or x"),
        ("sum(", ")"),
        ("x ^ ", ""),
        ("max_over_time(", "[1m:])"),
    ] {
        let nested = |depth: usize| format!("{}x{}", before.repeat(depth), after.repeat(depth));
        assert!(answer(&nested(255)).is_ok(), "{before}{after}");
        for depth in [300, 2000, 4000, 100_000] {
            let outcome = answer(&format!("x + {}", nested(depth)));
            assert!(matches!(outcome, Err(QueryError::Invalid(_))), "{before}{after} {depth}");
        }
    }
    for text in ["x{a=~'((a{1000}){1000}){1000}'}", "max_over_time(x[100d:1s])"] {
        assert!(matches!(answer(text), Err(QueryError::Invalid(_))), "{text}");
    }
}

#[test]
fn a_query_stops_at_its_deadline() {
    let endless = second_hour("quantile_over_time(0.5, vector(time())[30d:1s])");
    let outcome = evaluate(&endless, &Vec::new(), &Budget::new(Duration::from_millis(5)));
    assert_eq!(outcome.unwrap_err(), QueryError::Timeout("5ms".into()));
}

fn wait<T>(future: impl Future<Output = T>) -> T {
    let mut future = std::pin::pin!(future);
    loop {
        if let std::task::Poll::Ready(value) =
            future.as_mut().poll(&mut Context::from_waker(Waker::noop()))
        {
            return value;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn a_panic_fails_only_its_query() {
    let budget = Budget::new(MINUTE);
    for _ in 0..40 {
        let outcome = wait(run::<()>(&budget, |_| panic!("a fault")));
        assert_eq!(outcome, Err(QueryError::Internal("a fault".into())));
    }
    assert_eq!(wait(run(&budget, |_| Ok(1))), Ok(1));
}

#[test]
fn abandoning_a_job_cancels_it() {
    let (budget, (report, reports)) = (Budget::new(MINUTE), mpsc::channel());
    let storage = Arc::new(fleet(10));
    let mut job = Box::pin(run(&budget, move |budget| {
        report.send(None).unwrap();
        let mut attempts =
            std::iter::repeat_with(|| evaluate(&second_hour("sum(x)"), &*storage, budget));
        report.send(attempts.find_map(Result::err)).unwrap();
        Ok(())
    }));
    assert!(job.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    assert_eq!(reports.recv().unwrap(), None);
    drop(job);
    assert_eq!(reports.recv().unwrap(), Some(QueryError::Cancelled));
}

const RANGE_FUNCTIONS: &str = "rate( increase( delta( irate( idelta( deriv( changes( resets( \
    sum_over_time( avg_over_time( min_over_time( max_over_time( count_over_time( last_over_time( \
    first_over_time( stddev_over_time( stdvar_over_time( quantile_over_time(0.3,";

fn values() -> impl Strategy<Value = Vec<Option<f64>>> {
    let odd = prop::sample::select(vec![f64::NAN, f64::INFINITY, 1e30, f64::from_bits(STALE_BITS)]);
    let value = prop_oneof![60 => (0..20).prop_map(f64::from), 1 => odd];
    prop::collection::vec(prop::option::weighted(0.9, value), 0..130)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    /// A range query slides one window along; an instant query starts afresh.
    #[test]
    fn sliding_gives_what_each_step_gives_alone(
        values in values(),
        function in prop::sample::select(RANGE_FUNCTIONS.split(' ').collect::<Vec<_>>()),
        minutes in 1..50,
        step_seconds in 45..400_i64,
    ) {
        let (storage, text) = (vec![series("a", values)], format!("{function}x[{minutes}m])"));
        let (end, step) = (Timestamp(9_000_000), Duration::from_secs(step_seconds as u64));
        let samples = |query| columns(&query, &storage).pop().unwrap_or_default().1;
        let slid = samples(Query::range(&text, Timestamp(0), end, step));
        let times = (0..=end.0).step_by(step.as_millis() as usize);
        let alone: Vec<_> = times.filter_map(|time| samples(Query::instant(&text, Timestamp(time))).iter().next()).collect();
        prop_assert_eq!(slid.len(), alone.len());
        for (slid, alone) in slid.iter().zip(alone) {
            let (left, right) = (slid.value, alone.value);
            let close = left == right || (left - right).abs() <= 1e-9 * right.abs().max(1.0);
            prop_assert!(slid.time == alone.time && (close || (left.is_nan() && right.is_nan())), "{slid:?} {alone:?}");
        }
    }

    #[test]
    fn no_text_panics(words in prop::collection::vec(prop::sample::select(vec![
        "x", "(", ")", "[", "]", "{", "}", ":", "1m", "0", "1e99", "0x", "Inf", "NaN", "-", " offset ",
        "@", "'", "`", "\\", "=~", "é", ",", "rate(", "topk(", " ", "#", "+", ".", "[5m]", "[1m:",
    ]), 0..9)) {
        let outcome = evaluate(&Query::instant(&words.concat(), Timestamp(0)), &fleet(1), &Budget::new(MINUTE));
        prop_assert!(matches!(outcome, Ok(_) | Err(QueryError::Invalid(_))), "{outcome:?}");
    }
}
