//! Line protocol, and the writers of it and of Prometheus text.

use proptest::prelude::*;
use twinmon_formats::{Dialect, InfluxReader, LineFormat, LineWriter, Options, TextReader};
use twinmon_model::{Column, Sample, Series, Timestamp};

use crate::{NOW, Outcome, seeded, series_key};

fn read(text: &str, precision: &str) -> Outcome {
    Outcome::of(InfluxReader::new(text.as_bytes(), precision.parse().ok()), Options::new(NOW))
}

#[test]
fn points() {
    for (text, samples, complaint) in [
        (
            "m,host=a,t=1 x=1,y=-2i 5000000\nm,host=b,t=1 x=3u",
            r#"a/m_x{t="1"} 1 @5 | a/m_y{t="1"} -2 @5 | b/m_x{t="1"} 3 @7"#,
            "",
        ),
        ("m,host=a,instance=i x=t,y=FALSE", r#"i/m_x{host="a"} 1 @7 | i/m_y{host="a"} 0 @7"#, ""),
        ("\u{feff}# note\r\n\r\nm x=1e3 1800000000123456789\r\n", "/m_x 1000 @1800000000123", ""),
        (r"a\ b\,c,host=h\ 1,k\==C:\x f\ g=1", r#"h 1/{"a b,c_f g","k="="C:\\x"} 1 @7"#, ""),
        (r#"m s="a, \"b\" c=1",x=2"#, "/m_x 2 @7", "1 refused as string_field"),
        ("m s=\"a\nn x=9\n\",x=2\nm y=", "/m_x 2 @7", "line 4"),
        ("m s=\"open\nm x=1\nm s=\"a b\",y=2", "/m_x 1 @7 | /m_y 2 @7", "a string is not closed"),
        ("m x=1,y=\nm z=3", "/m_z 3 @7", "neither a number"),
        ("m x=NaN\nm x=-Inf\nm x=1.5i\nm x=-1u\nm x=9223372036854775808i", "", "5 refused"),
        ("m,host=a x=1\nm,host= x=2\nm,t= x=2\nm,t x=2", "a/m_x 1 @7", "3 refused as malformed"),
        ("m,t=1,t=2 x=1", "", "bad_name"),
        ("m x=1 1800000000", "", "state the precision"),
        ("m x=1 5 6\nm\nm 1", "", "3 refused"),
        ("# note\rm x=1\r", "", "not CR alone"),
    ] {
        read(text, "").check(samples, complaint);
    }
    for (unit, ms) in [("n", 0), ("u", 2), ("ms", 2000), ("s", 2_000_000), ("m", 120_000_000)] {
        read("m x=1 2000", unit).check(&format!("/m_x 1 @{ms}"), "");
    }
    let wide = format!("m,t={} {}\nm y=1", "v".repeat(60_000), ["x=1"; 300].join(","));
    read(&wide, "").check("/m_y 1 @7", "16 MiB");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn integers_of_any_length_are_exact(number: i64, shift in 0..63) {
        let number = number >> shift;
        read(&format!("m x=1 {number}"), "ms").check(&format!("/m_x 1 @{number}"), "");
    }

    #[test]
    fn what_is_written_reads_back(key in series_key(), value in prop::num::f64::NORMAL) {
        let sample = Sample { time: Timestamp(1_800_000_000_001), value };
        let write = |key: &twinmon_model::SeriesKey, format| {
            let mut text = Vec::new();
            let mut writer = LineWriter::new(&mut text, format);
            writer.write(&Series { key: key.clone(), column: Column::from_iter([sample]) }).unwrap();
            (writer.finish().unwrap().samples, text)
        };
        let text = write(&key, LineFormat::Prometheus).1;
        let back = Outcome::of(TextReader::new(&text[..], Dialect::Prometheus), Options::new(NOW));
        prop_assert_eq!(back.samples, [(key.clone(), sample)]);

        let (left_out, text) = write(&key, LineFormat::Influx);
        let back = Outcome::of(InfluxReader::new(&text[..], None), Options::new(NOW));
        prop_assert_eq!((back.samples.len() as u64 + left_out, back.refused.total()), (1, 0));
        for (found, read) in back.samples {
            let (sent, got) = (key.attribute.view(), found.attribute.view());
            prop_assert_eq!(got.name(), format!("{}_value", sent.name()));
            prop_assert!(got.labels().eq(sent.labels()));
            prop_assert_eq!((found.server.instance(), read), (key.server.instance(), sample));
        }
    }
}
