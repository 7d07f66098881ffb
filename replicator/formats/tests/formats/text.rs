use proptest::prelude::*;
use twinmon_formats::{
    Clash, Dialect, Intake, LINE_BYTES_MAX, Metadata, MetricKind, NAN_BITS, Options, Reader,
    TextReader,
};
use twinmon_model::{Reason, Server};

use crate::{NOW, Outcome, damaged, seeded, series_key};

fn read_with(text: impl AsRef<[u8]>, options: Options) -> Outcome {
    Outcome::of(TextReader::new(text.as_ref(), Dialect::of("", text.as_ref())), options)
}

fn read(text: impl AsRef<[u8]>) -> Outcome {
    read_with(text, Options::new(NOW))
}

#[test]
fn good_lines() {
    for (text, samples) in [
        ("\u{feff}a 1\r\n\n# note\n b:c\t-2e3  -5", "/a 1 @7 | /b:c -2000 @-5"),
        (r#"a { z = "1" , instance="s",e="", } +Inf 9"#, r#"s/a{z="1"} inf @9"#),
        (r#"{"a.b","c d"="}\"\\\n\x"} 1"#, r#"/{"a.b","c d"="}\"\\\n\\x"} 1 @7"#),
        ("a{instance=\"s\"} 1\na{instance=\"t\"} 2\na{} 3", "s/a 1 @7 | t/a 2 @7 | /a 3 @7"),
        (r#"{__name__="a",instance="\"s"} 1"#, "\"s/a 1 @7"),
        ("a 1 1.5\n# EOF\n", "/a 1 @1500"),
    ] {
        read(text).check(samples, "");
    }
    assert_eq!(read("a NaN").samples[0].1.value.to_bits(), NAN_BITS);
}

#[test]
fn a_bad_line_is_named_and_costs_no_other() {
    let long = format!("a{{b=\"{}\"}} 1", "x".repeat(LINE_BYTES_MAX));
    let many = format!("a{{{}}} 1", (0..300).map(|n| format!("l{n}=\"1\",")).collect::<String>());
    for (line, complaint) in [
        (&b"a"[..], "the value is missing"),
        (b"a one", "not a number"),
        (b"a 1 2.5", "whole number of milliseconds"),
        (b"a 1 2 3", "more than a value"),
        (b"a.b 1", "is spelled {\"a.b\"}"),
        (b"a{b=1} 1", "double quotes"),
        (b"a{b=\"1} 1", "quote is not closed"),
        (b"a{b=\"1\",b=\"2\"} 1", "given twice"),
        (b"a{instance=\"1\",instance=\"2\"} 1", "given twice"),
        (b"a{\"b\"} 1", "given twice"),
        (b"{b=\"1\"} 1", "has no name"),
        (b"a{b=\"\xFF\"} 1", "not UTF-8"),
        (b"x{instance=\"\xC0\"} 1", "not UTF-8"),
        (long.as_bytes(), "a line may take"),
        (many.as_bytes(), "more than 256 labels"),
    ] {
        let outcome = read([b"x{instance=\"\"} 1\n", line, b"\ny 2"].concat());
        outcome.check("/x 1 @7 | /y 2 @7", complaint);
        outcome.check("/x 1 @7 | /y 2 @7", "the first: line 2: ");
    }
}

#[test]
fn a_comment_does_not_swallow_lines_that_end_in_carriage_returns() {
    read("# TYPE a gauge\ra 1\r").check("", "not CR alone");
}

#[test]
fn an_exemplar_is_counted_and_its_sample_kept() {
    let outcome = read("a 1 # {t=\"x y\"} 0.5\nb 2 3 # {} 1 2\n# EOF");
    outcome.check("/a 1 @7 | /b 2 @3000", "exemplars are not stored");
    assert_eq!(outcome.refused.count(Reason::Exemplar), 2);
}

#[test]
fn a_scrape_exports_clashing_labels() {
    let text = "a{job=\"j\",exported_job=\"k\"} 1\nb{instance=\"x\"} 2\nb{instance=\"y\"} 3";
    let scrape = Options::scrape(NOW, "node", "s");
    read_with(text, scrape.clone()).check(
        "s/a{exported_exported_job=\"j\",exported_job=\"k\",job=\"node\"} 1 @7 | \
         s/b{exported_instance=\"x\",job=\"node\"} 2 @7 | \
         s/b{exported_instance=\"y\",job=\"node\"} 3 @7",
        "",
    );
    read_with(text, Options { clash: Clash::Keep, ..scrape }).check(
        "s/a{exported_job=\"k\",job=\"j\"} 1 @7 | x/b{job=\"node\"} 2 @7 | y/b{job=\"node\"} 3 @7",
        "",
    );
}

#[test]
fn labels_are_added_and_dropped() {
    let text = "a{dc=\"1\",replica=\"r\"} 1\na{instance=\"own\"} 2";
    let mut options = Options { server: Server::new("s").ok(), ..Options::new(NOW) };
    options.add_label("dc=x=y").unwrap();
    options.drop_label("replica").unwrap();
    read_with(text, options.clone()).check(r#"s/a{dc="x=y"} 1 @7 | own/a{dc="x=y"} 2 @7"#, "");
    options.add_label("instance=t").unwrap();
    read_with(text, options.clone()).check(r#"t/a{dc="x=y"} 1 @7 | t/a{dc="x=y"} 2 @7"#, "");
    for bad in ["dc=2", "plain", "=1", "__name__=b"] {
        assert!(options.add_label(bad).is_err(), "{bad}");
    }
}

#[test]
fn a_reused_intake_carries_nothing_over() {
    let mut intake = Intake::default();
    for (label, text, expected) in [
        ("dc=1", "a{instance=\"s\"} 1\nb 1", "s/a{dc=\"1\"} /b{dc=\"1\"} "),
        ("dc=1", "b 1\na{instance=\"t\"} 1", "/b{dc=\"1\"} t/a{dc=\"1\"} "),
        ("dc=2", "a{instance=\"t\"} 1", "t/a{dc=\"2\"} "),
    ] {
        let (mut options, mut seen) = (Options::new(NOW), String::new());
        options.add_label(label).unwrap();
        intake.restart(options);
        TextReader::new(text.as_bytes(), Dialect::Prometheus).fill(&mut intake).unwrap();
        intake.finish().batch.for_each(|server, attribute, _| {
            seen += &format!("{}/{attribute} ", server.instance());
        });
        assert_eq!(seen, expected);
    }
}

#[test]
fn only_a_scrape_normalizes_bounds() {
    for (kind, label, given, spelled) in [
        ("histogram", "le", "1", "1.0"),
        ("histogram", "le", "100000", "100000.0"),
        ("histogram", "le", "1000000", "1e+06"),
        ("histogram", "le", "0.0001", "0.0001"),
        ("histogram", "le", "0.000025", "2.5e-05"),
        ("histogram", "le", "inf", "+Inf"),
        ("summary", "quantile", "0", "0.0"),
        ("gauge", "le", "1", "1"),
    ] {
        let text = format!("# TYPE a {kind}\na{{{label}=\"{given}\"}} 1");
        let of = |outcome: Outcome| outcome.samples[0].0.attribute.view().label(label).to_owned();
        assert_eq!(of(read_with(&text, Options::scrape(NOW, "j", "s"))), spelled);
        assert_eq!(of(read(&text)), given);
    }
}

#[test]
fn metadata_is_passed_on() {
    let outcome = read("# HELP a Two\\nlines\n# TYPE a counter\na 1\n# UNIT \"b c\" bytes");
    let (help, kind) = ("Two\nlines".to_owned(), MetricKind::Counter);
    let first = Metadata { family: "a".into(), kind, help, ..Metadata::default() };
    let second = Metadata { family: "b c".into(), unit: "bytes".into(), ..Metadata::default() };
    assert_eq!(outcome.metadata, [first, second]);
}

#[test]
fn a_long_input_comes_in_several_batches() {
    let padding = "x".repeat(50_000);
    let outcome = read((0..400).map(|n| format!("a{n}{padding} {n}\nb {n}\n")).collect::<String>());
    assert_eq!((outcome.samples.len(), outcome.batches), (800, 3));
    assert!(outcome.samples.chunks(2).all(|pair| pair[1].0.attribute.to_string() == "b"));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_attribute_reads_back(key in series_key(), value: f64, time: i32) {
        let outcome = read(format!("{} {value:e} {time}", key.attribute));
        outcome.check(&format!("/{} {value} @{time}", key.attribute), "");
    }

    #[test]
    fn damage_costs_no_later_line(
        bytes in damaged(b"# HELP \"a\" b\\n\na{b=\"\\\"\xC3\xA9\",instance=\"s\"} 1 2 # {} 1".to_vec()),
    ) {
        let outcome = read([&bytes[..], b"\nlast 1"].concat());
        prop_assert!(outcome.spelled().ends_with("/last 1 @7"));
    }
}
