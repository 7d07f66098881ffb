use std::{fmt::Write, io::Read};

use proptest::prelude::*;
use twinmon_formats::{
    CsvOptions, CsvReader, CsvWriter, DateOrder, DecimalMark, NAN_BITS, Options,
};
use twinmon_model::{Column, STALE_BITS, Sample, Series, Server, Timestamp};

use crate::{NOW, Outcome, damaged, seeded, series_key};

/// 2027-01-31T10:00:00Z
const TIME: i64 = 1_801_389_600_000;

fn read_with(input: impl Read, csv: CsvOptions) -> Outcome {
    Outcome::of(CsvReader::new(input, csv), Options { deep: true, ..Options::new(NOW) })
}

/// `@T` stands for [`TIME`].
fn read(text: &str) -> Outcome {
    read_with(text.replace("@T", "2027-01-31T10:00:00Z").as_bytes(), CsvOptions::default())
}

#[track_caller]
fn check(text: &str, samples: &str, complaint: &str) {
    read(text).check(&samples.replace("@T", &format!("@{TIME}")), complaint);
}

#[test]
fn one_table_as_people_save_it() {
    for text in [
        "time,server,attribute,value\n@T,s,a,1.5\n@T,s,b,2\n",
        "Value;Metric;HOST;Timestamp;note\r\n1,5;a;s;@T;x\r\n2;b;s;@T;y",
        "time,s/a,note,s/b\n@T,1.5,all well,2\n",
        "time,server,a,b\r@T,s,1.5,2\r",
        "\u{feff}\"time\",\"s/a\",\"s/b\"\n\"@T\",\"1.5\",\"2\"",
        "time\ts/a\ts/b\t\n\n \n@T\t1.5\t2\t\n\t\t\t\n# end",
        "time , s/a , s/b \n@T , \"1.5\" , 2",
        "sep=|\ntime|s/a|s/b\n@T|1.5|2",
        "Load, by server\n\nDate,2027-02-01\nTime,12:00\nBy,me\ntime,s/a,s/b\n@T,1.5,2",
        "Report;;\nZeit;s/a;s/b\n@T;1,5;2",
        ",s/a,s/b\n@T,1.5,2",
        "date,time,s/a,s/b\n2027-01-31,10:00,1.5,2",
        "time,\"a{instance=\"\"s\"\"}\",s/b,s/c\n@T,1.5,2,n/a",
        "time,s/a\n@T,1.5\ntime,s/b\n@T,2",
    ] {
        println!("{text}");
        check(text, "s/a 1.5 @T | s/b 2 @T", "");
    }
}

#[test]
fn names() {
    check("time,s/disk./var free\n@T,1", "s/{\"disk./var free\"} 1 @T", "");
    check("time,server,a/s\n@T,s,1", "s/{\"a/s\"} 1 @T", "");
    check("time,server,attribute,value\n@T,,a{b=\"/\"},1", "/a{b=\"/\"} 1 @T", "");
    let options = Options { server: Server::new("s").ok(), ..Options::new(NOW) };
    let reader = CsvReader::new(&b"time,a\n1801389600,1"[..], CsvOptions::default());
    Outcome::of(reader, options).check(&format!("s/a 1 @{TIME}"), "");
}

#[test]
fn labels_need_no_quotes_around_their_commas() {
    let both = r#"s/disk{dev="a",mount="/"} 1 @T | s/disk{dev="b",mount="/"} 2 @T"#;
    let [first, second] = ["a", "b"].map(|dev| format!(r#"disk{{mount="/",dev="{dev}"}}"#));
    check(&format!("time,server,attribute,value\n@T,s,{first},1\n@T,s,{second},2"), both, "");
    check(&format!("name,time,host,value,note\n{first},@T,s,1,x\n{second},@T,s,2,y"), both, "");
    check(&format!("time,server,{first},{second}\n@T,s,1,2"), both, "");
}

#[test]
fn rows_that_share_a_time_need_not_hide_a_label() {
    check("time,s/a,s/b\n@T,1,\n@T,n/a,2", "s/a 1 @T | s/b 2 @T", "");
    check("time,host,a,b\n@T,s,1,\n@T,t,2,", "s/a 1 @T | t/a 2 @T", "");
    check("time,s/a,s/b\n@T,1,\ntime,s/c,s/d\n@T,2,", "s/a 1 @T | s/c 2 @T", "");
    let rows = |last: &str| {
        let rows = (0..20).map(|minute| format!("{},1,2\n", TIME + minute * 60_000));
        format!("time,s/a,s/b\n{}{TIME},{last},4", rows.collect::<String>())
    };
    assert_eq!(read(&rows("3")).samples.len(), 42);
    check(&rows("/var"), "", "told apart only by \"s/a\"");
}

#[test]
fn utf16_is_refused_without_its_bytes() {
    let text = "\u{feff}time,s/a\r\n2027-01-31T10:00:00Z,1\r\n";
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        let bytes: Vec<_> = text.encode_utf16().flat_map(order).collect();
        let outcome = read_with(&bytes[..], CsvOptions::default());
        assert_eq!(outcome.error.as_deref(), Some("the file is not UTF-8 text; save it as UTF-8"));
    }
}

#[test]
fn a_repeated_quoted_cell_is_read_like_a_new_one() {
    let row = |attribute: &str| format!("@T,s,\"{attribute}\",1\n");
    let rows = ["a\nb", "a\nb", "a\nb", "a\nb\"\","].map(row).concat();
    check(
        &format!("time,server,attribute,value\n{}", ["a,", "a,", "a,", "a,\"\""].map(row).concat()),
        &("s/{\"a,\"} 1 @T | ".repeat(3) + "s/{\"a,\\\"\"} 1 @T"),
        "",
    );
    let samples = "s/{\"a\\nb\"} 1 @T | ".repeat(3) + "s/{\"a\\nb\\\",\"} 1 @T";
    check(&format!("time,server,attribute,value\n{rows}oops,s,a,1"), &samples, "line 10, column 1");
}

#[test]
fn faults_are_named_with_their_place() {
    for (text, samples, complaint) in [
        ("", "", "the file is empty"),
        ("@T,1\n@T,2", "", "no header"),
        ("time,a\n@T,1", "", "pass --server"),
        ("time,server,mode,a\n@T,s,idle,1\n@T,s,user,2", "", "told apart only by \"mode\""),
        ("time,host,name,cpu,value\n@T,s,a,0,1\n@T,s,a,1,2", "", "told apart only by \"cpu\""),
        ("time,host,mount,used\n@T,s,/,1\n@T,s,/var,2", "", "told apart only by \"mount\""),
        ("time,host,cpu,usage\n@T,s,0,1.5\n@T,s,1,2.5", "", "told apart only by \"cpu\""),
        ("time,s/use,s/cpu\n@T,5,0\n@T,6,1\n1801389660,7,0\n1801389660,8,1", "", "by \"s/cpu\""),
        ("time,s/a,rx bytes/s\n@T,1,2", "", "column 3 \"rx bytes/s\" may be a rate"),
        ("time,tx (kB/Sec)\n@T,1", "", "for a rate, pass --server"),
        ("time,server,attribute,value\n@T,s,a{b=\"1\",c},1", "", "line 2: the row has more cells"),
        ("time,s/a\n@T,about 5\n@T,1", "s/a 1 @T", "\"about 5\" is not a number"),
        ("minute,s/a\n0,1", "", "--end-at"),
        ("time,s/a,s/a\n@T,1,2", "", "columns 2 and 3 are both headed \"s/a\""),
        ("time,s/a,s/b\n@T,#DIV/0!,2", "s/b 2 @T", "line 2, column 2 \"s/a\": \"#DIV/0!\" is not"),
        ("when,server,a\n@T,s,1\nsoon,s,2\n@T,s,3", "s/a 1 @T | s/a 3 @T", "line 3, column 1"),
        ("time,s/a\ns,MB\n@T,1", "s/a 1 @T", "line 2, column 1 \"time\": \"s\" is not a time"),
        ("time,s/a\n@T,\"1\n\"\nTotal,1", "s/a 1 @T", "line 4, column 1"),
        ("time,s/a\n@T,1,234\n@T,5", "s/a 5 @T", "line 2: the row has more cells"),
        ("time,s/a,\n@T,1,234", "", "line 2: the row has more cells"),
        ("time,s/a,s/b\n@T,1\n@T,12", "s/a 1 @T", "line 3: the file ends in the middle"),
        ("time,s/a\n@T,1\n@T,\"2\n", "s/a 1 @T", "line 3: a quote is never closed"),
        ("time,s/a{b}\n@T,1", "", "column 2 \"s/a{b}\": a label is not spelled"),
    ] {
        check(text, samples, complaint);
    }
}

#[test]
fn numbers() {
    let values = |separator: char, cells: &[&str], decimal| {
        let rows = cells.iter().map(|cell| format!("1801389600{separator}\"{cell}\"\n"));
        let text = format!("time{separator}s/a\n{}", rows.collect::<String>());
        let outcome = read_with(text.as_bytes(), CsvOptions { decimal, ..CsvOptions::default() });
        let values = outcome.samples.iter().map(|(_, sample)| sample.value).collect::<Vec<_>>();
        (values, outcome.refused.to_string().contains("ambiguous"))
    };
    assert_eq!(values(',', &["1.234", "−2", "1 234"], None), (vec![1.234, -2.0, 1234.0], false));
    assert_eq!(values(',', &["1,234", "1,234.5"], None), (vec![1234.0, 1234.5], false));
    assert_eq!(values(',', &["1,234", "0,5"], None), (vec![1.234, 0.5], false));
    assert_eq!(values(',', &["1,234", "7"], None), (vec![7.0], true));
    assert_eq!(values(';', &["1.234", "1,234"], None), (vec![], true));
    assert_eq!(values(';', &["1.234", "0.125"], None), (vec![1.234, 0.125], false));
    assert_eq!(values(';', &["1.234", "1,5E+03"], None), (vec![1234.0, 1500.0], false));
    assert_eq!(values(';', &["1.234", "0,5", "0.5"], None), (vec![0.5, 0.5], true));
    assert_eq!(values(';', &["1.234", "0.5"], Some(DecimalMark::Comma)), (vec![1234.0], false));
    assert_eq!(values(';', &["(1)", "1-", "1,2,3", "5%", "--1", "e"], None), (vec![], false));
}

#[test]
fn times() {
    let at = |cells: &[&str], csv: CsvOptions| {
        let rows = cells.iter().map(|cell| format!("\"{cell}\",1\n")).collect::<String>();
        let outcome = read_with(format!("time,s/a\n{rows}").as_bytes(), csv);
        let first = outcome.samples.first().filter(|_| outcome.refused.is_empty());
        first.map(|(_, sample)| sample.time.to_string()).unwrap_or(outcome.refused.to_string())
    };
    let ten = "2027-01-31T10:00:00.000Z";
    for (cells, expected) in [
        (&["2027-01-31 10:00"][..], ten),
        (&["2027/1/31 18:00:00+08:00"], ten),
        (&["2027-01-31 04:30:00 -0530 XST"], ten),
        (&["31.01.2027 10:00 UTC"], ten),
        (&["1/31/2027 10:00:00 AM"], ten),
        (&["31-Jan-2027 10:00"], ten),
        (&["January 31, 2027, 10:00"], ten),
        (&["1801389600"], ten),
        (&["1801389600000"], ten),
        (&["1801389600000999999"], ten),
        (&["1801389600.25"], "10:00:00.250Z"),
        (&["2027-01-31T12:05:06.7899 am"], "31T00:05:06.789Z"),
        (&["2027-1-3", "2027-1-31"], "2027-01-03T00:00:00.000Z"),
        (&["01/02/2027", "13/02/2027"], "2027-02-01"),
        (&["01/02/2027", "01/13/2027"], "2027-01-02"),
        (&["01/02/2027", "13/02/2027", "01/13/2027"], "--dates day-first"),
        (&["01/02/2027"], "--dates day-first"),
        (&["31/01/27"], "four digits"),
        (&["2027-02-30"], "not a date"),
        (&["2027-01-31 24:00"], "not a time"),
        (&["2027-01-31 10:00 CST"], "not a time"),
        (&["46418.5"], "serial numbers"),
    ] {
        let said = at(cells, CsvOptions::default());
        assert!(said.contains(expected), "{cells:?} gave {said}");
    }
    let zone = jiff::tz::TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").ok();
    let stated = CsvOptions { zone, dates: Some(DateOrder::MonthFirst), ..CsvOptions::default() };
    assert_eq!(at(&["07/01/2027 12:00"], stated.clone()), "2027-07-01T10:00:00.000Z");
    assert_eq!(at(&["2027-01-31T10:00Z"], stated.clone()), ten);
    assert!(at(&["2027-10-31 02:30"], stated).contains("comes twice"));
}

#[test]
fn a_large_file_comes_as_whole_columns_in_several_batches() {
    let mut text =
        format!("minute{}\r\n", (0..100).map(|n| format!(",s/a{n}")).collect::<String>());
    let cells = (0..100).map(|n| format!(",{n}")).collect::<String>();
    (0..11_000).for_each(|minute| write!(text, "{minute}{cells}\r\n").unwrap());
    let outcome =
        read_with(text.as_bytes(), CsvOptions { relative_times: true, ..Default::default() });
    assert_eq!((outcome.samples.len(), outcome.batches), (1_100_000, 2));
    let runs: Vec<_> = outcome.samples.chunk_by(|one, next| one.0 == next.0).collect();
    assert_eq!(runs.len(), 200);
    for run in runs {
        let value: f64 = run[0].0.attribute.view().name()[1..].parse().unwrap();
        assert!(run.iter().all(|(_, sample)| sample.value == value));
    }
}

#[test]
fn rows_before_a_failed_read_are_kept() {
    struct Failing;
    impl Read for Failing {
        fn read(&mut self, _: &mut [u8]) -> std::io::Result<usize> {
            Err(std::io::Error::other("cut off"))
        }
    }
    let input = b"time,s/a\n1801389600,1\n1801389660,2".chain(Failing);
    read_with(input, CsvOptions::default()).check(&format!("s/a 1 @{TIME}"), "line 3: cut off");
}

fn value() -> impl Strategy<Value = f64> {
    let special =
        [STALE_BITS, NAN_BITS, 0x7ff8 << 48, 0xfff8 << 48, 0x7ff << 52, 0xfff << 52, 1 << 63];
    prop_oneof![
        prop::sample::select(special.to_vec()).prop_map(f64::from_bits),
        any::<u64>().prop_map(f64::from_bits),
        any::<i64>().prop_map(|whole| whole as f64),
        (-9999..9999).prop_map(|thousandths| f64::from(thousandths) / 1000.0),
    ]
}

fn series() -> impl Strategy<Value = Series> {
    let sample =
        (0..2 * TIME, value()).prop_map(|(time, value)| Sample::new(Timestamp(time), value));
    (series_key(), prop::collection::vec(sample, 1..4))
        .prop_map(|(key, samples)| Series { key, column: Column::from_iter(samples) })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn an_export_starts_no_formula_and_reads_back_exactly(
        all in prop::collection::vec(series(), 0..5),
    ) {
        let mut writer = CsvWriter::new(Vec::new());
        all.iter().for_each(|series| writer.write(series).unwrap());
        let text = writer.finish().unwrap();

        for row in csv::Reader::from_reader(&text[..]).records() {
            for cell in &row.unwrap() {
                let is_formula = cell.trim_start().starts_with(['=', '+', '-', '@', '＝']);
                prop_assert!(!is_formula || cell.parse::<f64>().is_ok(), "{cell:?}");
            }
        }
        let outcome = Outcome::of(CsvReader::new(&text[..], CsvOptions::default()), Options::new(NOW));
        let written = all.iter().flat_map(|it| it.column.iter().map(|one| (it.key.clone(), one)));
        prop_assert_eq!(outcome.samples, written.collect::<Vec<_>>());
    }

    #[test]
    fn damage_costs_no_earlier_row(
        bytes in damaged("31 Jan 2027 1:02:03.4 pm +01;\"a\"\"é\";-1 234,5\r\n".repeat(2).into_bytes()),
    ) {
        let input = [b"time;server;a\n1801389600;s;1\n", &bytes[..]].concat();
        let outcome = read_with(&input[..], CsvOptions::default());
        let first = format!("s/a 1 @{TIME}");
        prop_assert!(outcome.spelled().starts_with(&first));
    }
}
