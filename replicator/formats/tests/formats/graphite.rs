//! Graphite plaintext.

use std::num::NonZeroUsize;

use twinmon_formats::{GraphiteReader, Intake, Options, Reader, is_graphite};

use crate::{NOW, Outcome};

#[test]
fn lines() {
    for (text, part, samples, complaint) in [
        (
            "a.b 1 2\r\nc\t2\t3.5\nd 3\ne 4 -1",
            0,
            r#"/{"a.b"} 1 @2000 | /c 2 @3500 | /d 3 @7 | /e 4 @7"#,
            "",
        ),
        (
            "a;t=x y;host=h 1 2\na;t=x y;host=i 2 2",
            0,
            r#"h/a{t="x y"} 1 @2000 | i/a{t="x y"} 2 @2000"#,
            "",
        ),
        (
            "a;instance=;;=x;host=h 1\na;instance=i;host=h 2",
            0,
            r#"h/a 1 @7 | i/a{host="h"} 2 @7"#,
            "",
        ),
        (
            "c.w1.load 1\nc.w2.load 2\nc.x 3",
            2,
            r#"w1/{"c.load"} 1 @7 | w2/{"c.load"} 2 @7 | /{"c.x"} 3 @7"#,
            "",
        ),
        ("w.a;host=h 1\nw.a 2", 1, r#"h/{"w.a"} 1 @7 | w/a 2 @7"#, ""),
        ("a nan 5", 0, "", ""),
        ("a\na b 1\na 1 b\na 1 2 3\na;t 1\nok 1", 0, "/ok 1 @7", "5 refused as malformed"),
        ("a 1 1800000000000", 0, "", "not Unix seconds"),
    ] {
        let reader = GraphiteReader::new(text.as_bytes(), NonZeroUsize::new(part));
        Outcome::of(reader, Options::new(NOW)).check(samples, complaint);
    }
}

#[test]
fn a_bare_path_takes_added_labels() {
    let mut options = Options::new(NOW);
    options.add_label("instance=s").unwrap();
    options.add_label("site=x").unwrap();
    Outcome::of(GraphiteReader::new(&b"a 1\na 2 3"[..], None), options)
        .check(r#"s/a{site="x"} 1 @7 | s/a{site="x"} 2 @3000"#, "");
}

#[test]
fn a_deep_batch_keeps_every_sample_whatever_the_order() {
    let stretches = [("a", 40), ("b", 1), ("c", 20), ("b", 30), ("a", 2), ("d", 16)];
    let names = stretches.into_iter().flat_map(|(name, count)| std::iter::repeat_n(name, count));
    let mut given: Vec<_> = names.zip(1..).map(|(name, at)| format!("{name} {at} {at}")).collect();
    let mut intake = Intake::new(Options { deep: true, ..Options::new(NOW) });
    GraphiteReader::new(given.join("\n").as_bytes(), None).fill(&mut intake).unwrap();
    let mut kept = Vec::new();
    intake.finish().batch.for_each(|_, name, sample| {
        kept.push(format!("{name} {} {}", sample.value, sample.time.0 / 1000));
    });
    given.sort();
    kept.sort();
    assert_eq!(kept, given);
}

#[test]
fn it_is_told_from_other_text() {
    for text in ["a.b 1 2", "a 1 1800000000", "a;t=1 1", "bad\nbad 1 x\na.b 1"] {
        assert!(is_graphite(text.as_bytes()), "{text}");
    }
    for text in ["a 1 1800000000000", "a{b=\"c.d\"} 1", "t,v\n1,2", "t\tv\n31.01.2027\t5"] {
        assert!(!is_graphite(text.as_bytes()), "{text}");
    }
}
