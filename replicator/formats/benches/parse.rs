//! The cost of each format for one core, on a generated fleet: `cargo bench -p twinmon-formats`.

use std::{error::Error, fmt::Write, hint::black_box, time::Instant};

use twinmon_formats::{
    CsvOptions, CsvReader, CsvWriter, Dialect, Intake, Options, Packing, Reader, RemoteWriteReader,
    TextReader,
};
use twinmon_model::{Attribute, Column, Sample, Series, SeriesKey, Server, Timestamp};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const SERVERS: u64 = 40;
const ATTRIBUTES: u64 = 50;
const MINUTES: usize = 500;
const ROUNDS: usize = 5;

fn main() -> Result {
    let fleet = fleet()?;
    let samples = fleet.len() * MINUTES;
    let mut live = Intake::new(Options::default());
    let mut deep = Intake::new(Options { deep: true, ..Options::default() });

    let (request, mut buffer) = (remote_write(&fleet)?, Vec::new());
    measure("remote write, with snappy", samples, || {
        (0..MINUTES).try_for_each(|_| {
            let message = Packing::Snappy.unpack(&request, usize::MAX, &mut buffer)?;
            drain(RemoteWriteReader::new(message), &mut live, fleet.len())
        })
    })?;
    let page = text(&fleet)?;
    measure("Prometheus text", samples, || {
        let reader = || TextReader::new(page.as_bytes(), Dialect::Prometheus);
        (0..MINUTES).try_for_each(|_| drain(reader(), &mut live, fleet.len()))
    })?;
    let mut long = Vec::new();
    measure("export", samples, || {
        long.clear();
        let mut writer = CsvWriter::new(&mut long);
        fleet.iter().try_for_each(|series| writer.write(series))?;
        Ok(writer.finish().map(drop)?)
    })?;
    let mut by_time: Vec<_> = long.split_inclusive(|&byte| byte == b'\n').collect();
    by_time[1..].sort();
    let shapes = [("long CSV by time", by_time.concat()), ("long CSV by series", long)];
    for (name, file) in shapes.into_iter().chain([("wide CSV", wide(&fleet)?.into_bytes())]) {
        let reader = || CsvReader::new(&file[..], CsvOptions::default());
        measure(name, samples, || drain(reader(), &mut deep, samples))?;
    }
    Ok(())
}

fn measure(name: &str, samples: usize, mut work: impl FnMut() -> Result) -> Result {
    let mut best = f64::MAX;
    for _ in 0..ROUNDS {
        let start = Instant::now();
        work()?;
        best = best.min(start.elapsed().as_secs_f64() / samples as f64);
    }
    println!("{name:28}{:6.1} ns a sample {:6.1} M a second", best * 1e9, 1e-6 / best);
    Ok(())
}

fn drain(mut reader: impl Reader, intake: &mut Intake, expected: usize) -> Result {
    let (mut read, mut more) = (0, true);
    while more {
        more = reader.fill(intake)?;
        read += black_box(intake.finish()).batch.len();
    }
    assert_eq!(read, expected);
    Ok(())
}

/// Half whole counters and half gauges with two decimals, labelled like node_exporter's.
fn fleet() -> Result<Vec<Series>> {
    let series = |number: u64| {
        let (server, attribute) = (number / ATTRIBUTES, number % ATTRIBUTES);
        let (cpu, mode) =
            ((attribute / 3).to_string(), ["idle", "user", "iowait"][attribute as usize % 3]);
        let labels = [("job", "node"), ("cpu", &*cpu), ("mode", mode)];
        let attribute = Attribute::new("node_cpu_seconds_total", labels)?;
        let key = SeriesKey { attribute, server: Server::new(&format!("web-{server:05}:9100"))? };
        let sample = |minute: u64| {
            let noise =
                (number * 1000 + minute).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (40 + number % 16);
            let value = if number.is_multiple_of(2) { noise as f64 } else { noise as f64 / 100.0 };
            Sample::new(Timestamp(1_800_000_012_345 + minute as i64 * 60_000), value)
        };
        Ok(Series { key, column: Column::from_iter((0..MINUTES as u64).map(sample)) })
    };
    (0..SERVERS * ATTRIBUTES).map(series).collect()
}

fn labels(key: &SeriesKey) -> Vec<(&str, &str)> {
    let mut labels: Vec<_> = key.attribute.view().labels().collect();
    labels.push(("instance", key.server.instance()));
    labels.sort();
    labels
}

fn remote_write(fleet: &[Series]) -> Result<Vec<u8>> {
    use prost::encoding::{bytes, double, int64};
    let nest =
        |number, content: &[u8], out: &mut Vec<u8>| bytes::encode(number, &content.to_vec(), out);
    let mut request = Vec::new();
    for Series { key, column } in fleet {
        let (mut series, mut sample) = (Vec::new(), Vec::new());
        for (name, value) in
            [("__name__", key.attribute.view().name())].into_iter().chain(labels(key))
        {
            let mut label = Vec::new();
            nest(1, name.as_bytes(), &mut label);
            nest(2, value.as_bytes(), &mut label);
            nest(1, &label, &mut series);
        }
        double::encode(1, &column.values[0], &mut sample);
        int64::encode(2, &column.times[0], &mut sample);
        nest(2, &sample, &mut series);
        nest(1, &series, &mut request);
    }
    Ok(snap::raw::Encoder::new().compress_vec(&request)?)
}

fn text(fleet: &[Series]) -> Result<String> {
    let mut page = String::new();
    for Series { key, column } in fleet {
        let labels: Vec<_> =
            labels(key).iter().map(|(name, value)| format!("{name}={value:?}")).collect();
        let name = key.attribute.view().name();
        writeln!(page, "{name}{{{}}} {} {}", labels.join(","), column.values[0], column.times[0])?;
    }
    Ok(page)
}

fn wide(fleet: &[Series]) -> Result<String> {
    let mut file = "time".to_owned();
    for (number, series) in fleet.iter().enumerate() {
        write!(file, ",{}/a{number}", series.key.server)?;
    }
    for minute in 0..MINUTES {
        write!(file, "\n{}", fleet[0].column.get(minute).time)?;
        fleet.iter().try_for_each(|series| write!(file, ",{}", series.column.values[minute]))?;
    }
    Ok(file)
}
