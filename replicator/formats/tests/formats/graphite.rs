//! Graphite plaintext.

use std::num::NonZeroUsize;

use twinmon_formats::{GraphiteReader, Options, is_graphite};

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
fn it_is_told_from_other_text() {
    for text in ["a.b 1 2", "a 1 1800000000", "a;t=1 1", "bad\nbad 1 x\na.b 1"] {
        assert!(is_graphite(text.as_bytes()), "{text}");
    }
    for text in ["a 1 1800000000000", "a{b=\"c.d\"} 1", "t,v\n1,2", "t\tv\n31.01.2027\t5"] {
        assert!(!is_graphite(text.as_bytes()), "{text}");
    }
}
