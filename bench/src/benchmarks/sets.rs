//! Real recordings: whether they come back exactly, and what they weigh.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use flate2::read::MultiGzDecoder;
use twinmon_formats::NAN_BITS;
use twinmon_model::{
    Attribute, Clock, Column, DAY_MINUTES, Day, INSTANCE_LABEL, Matcher, Minute, Operator, Sample,
    Selection, Selector, Series, SeriesKey, Server, SystemClock, TimeRange,
};

use super::{Setting, stage};
use crate::{
    feed::remote_series,
    systems::{System, Twinmon, Victoria},
    table::{Table, Target},
    verify::Difference,
};

const SUFFIX: &str = ".csv.gz";

/// Exactness and disk use on real recordings
#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// A folder of NAME.csv.gz files, each headed `minute,SERVER/ATTRIBUTE,...`
    folder: PathBuf,
    /// The set that is also weighed inside the window, if the folder has it
    #[arg(long, value_name = "NAME", default_value = "pcp-linux-hosts")]
    window_set: String,
}

/// Bytes on disk.
#[derive(Clone, Copy, Debug, Default)]
struct Weights {
    twinmon: f64,
    victoria: f64,
    victoria_caches: f64,
}

impl Weights {
    /// Stops both.
    fn of(mut twinmon: Twinmon, mut victoria: Victoria) -> Result<Self> {
        let (twinmon, whole) = (twinmon.weigh()?, victoria.weigh()?);
        Ok(Self { twinmon, victoria: whole, victoria_caches: victoria.cache_bytes()? })
    }

    fn add_rows(self, table: &mut Table, name: &str, unit: (&str, f64), target: Target) {
        let (unit, divisor) = unit;
        for (how, theirs) in [("", 0.0), (", no saved caches", self.victoria_caches)] {
            let figures = [self.twinmon, self.victoria - theirs].map(|bytes| bytes / divisor);
            table.add(&format!("{name}: {unit}{how}"), figures, target);
        }
    }
}

/// Runs it.
pub fn run(args: &Args, setting: &Setting) -> Result<Table> {
    let mut table = Table::new(
        "Real recordings, each in whole data directories of its own after a clean stop. \
         twinmon gave back every sample bit for bit."
            .to_owned(),
    );
    let (mut total, mut total_samples) = (Weights::default(), 0.0);
    for (name, path) in list(&args.folder)? {
        let set = Set::read(&path, start_of_last_month()?)?;
        let (weights, inexact) = stage(&name, || set.store_in_both(setting))?;
        let samples = set.samples();
        weights.add_rows(&mut table, &name, ("bytes a sample", samples), Target::RatioAtMost(1.0));
        let measure = format!("{name}: values changed or lost, %");
        table.add(&measure, inexact.map(|count| 100.0 * count / samples), Target::AtMost(0.0));
        total.twinmon += weights.twinmon;
        total.victoria += weights.victoria;
        total.victoria_caches += weights.victoria_caches;
        total_samples += samples;

        if name == args.window_set {
            ensure!(set.minutes <= 2 * DAY_MINUTES, "{name} is longer than the window");
            let set = Set::read(&path, Minute(SystemClock.now().minute().0 - set.minutes))?;
            let bytes = stage("the same in the window", || set.import()?.weigh())?;
            let measure = format!("{name}: bytes a sample in the window");
            table.add(&measure, [bytes / samples], Target::AtMost(0.6));
        }
    }
    let unit = ("bytes a sample", total_samples);
    total.add_rows(&mut table, "all sets", unit, Target::RatioAtMost(0.85));
    let empty = Weights::of(Twinmon::new()?, Victoria::new(&setting.peers)?)?;
    empty.add_rows(&mut table, "an empty directory", ("kB", 1e3), Target::None);
    Ok(table)
}

/// The names and files of the sets in `folder`.
fn list(folder: &Path) -> Result<Vec<(String, PathBuf)>> {
    let mut sets = Vec::new();
    let absent = || format!("cannot read the folder of data sets {}", folder.display());
    for entry in fs::read_dir(folder).with_context(absent)? {
        let entry = entry?;
        if let Some(name) = entry.file_name().to_string_lossy().strip_suffix(SUFFIX) {
            sets.push((name.to_owned(), entry.path()));
        }
    }
    ensure!(!sets.is_empty(), "{} holds no file named *{SUFFIX}", folder.display());
    sets.sort();
    Ok(sets)
}

/// From here, three weeks lie in twinmon's history and in one of VictoriaMetrics's monthly parts.
fn start_of_last_month() -> Result<Minute> {
    let days = (0..=SystemClock.now().day().0).rev().map(Day);
    let mut firsts = days.filter(|day| day.to_string().ends_with("-01"));
    Ok(firsts.nth(1).context("the clock is not set")?.start().minute())
}

/// One recording, placed in time.
struct Set {
    path: PathBuf,
    first: Minute,
    minutes: u32,
    series: Vec<Series>,
}

impl Set {
    /// Reads it without twinmon's parser, which is among the things being checked.
    fn read(path: &Path, first: Minute) -> Result<Self> {
        let mut reader = csv::Reader::from_reader(MultiGzDecoder::new(File::open(path)?));
        let place = |line: usize| format!("{}, line {line}", path.display());
        let mut series = Vec::new();
        for heading in reader.headers().with_context(|| place(1))?.iter().skip(1) {
            let names = heading.split_once('/').context("a heading is not SERVER/ATTRIBUTE");
            let (server, name) = names.with_context(|| place(1))?;
            let key =
                SeriesKey { attribute: Attribute::new(name, [])?, server: Server::new(server)? };
            series.push(Series { key, column: Column::default() });
        }
        let mut minutes = 0;
        for (row, line) in reader.records().zip(2..) {
            let row = row.with_context(|| place(line))?;
            let minute: u16 = row[0].parse().with_context(|| place(line))?;
            let time = Minute(first.0 + u32::from(minute)).start();
            minutes = minutes.max(u32::from(minute) + 1);
            for (cell, series) in row.iter().skip(1).zip(&mut series) {
                if !cell.is_empty() {
                    let value: f64 = cell.parse().with_context(|| place(line))?;
                    // Text does not say which NaN, and twinmon takes it for Prometheus's.
                    let value = if value.is_nan() { f64::from_bits(NAN_BITS) } else { value };
                    series.column.push(Sample { time, value });
                }
            }
        }
        Ok(Self { path: path.to_owned(), first, minutes, series })
    }

    fn samples(&self) -> f64 {
        self.series.iter().map(|series| series.column.len() as f64).sum()
    }

    /// The weights, and how many samples each system failed to give back exactly.
    fn store_in_both(&self, setting: &Setting) -> Result<(Weights, [f64; 2])> {
        let twinmon = self.import()?;
        let mut victoria = Victoria::new(&setting.peers)?;
        remote_series(&victoria.write_url(), self.series.iter().cloned())?;
        victoria.flush()?;
        let inexact = |found: Difference| (found.missing + found.changed) as f64;
        let counts = [self.difference(&twinmon)?, self.difference(&victoria)?].map(inexact);
        Ok((Weights::of(twinmon, victoria)?, counts))
    }

    /// A node that took the file from `twinmon import`, and gives it back exactly after a restart.
    fn import(&self) -> Result<Twinmon> {
        let mut twinmon = Twinmon::new()?;
        let end = Minute(self.first.0 + self.minutes - 1).start().to_string();
        twinmon.cluster.run(&["import", &self.path.to_string_lossy(), "--end-at", &end])?;
        twinmon.flush()?;
        twinmon.process().stop()?;
        twinmon.start()?;
        self.difference(&twinmon)?.require_none()?;
        Ok(twinmon)
    }

    fn difference(&self, system: &dyn System) -> Result<Difference> {
        let all = Selector(vec![Matcher::new(INSTANCE_LABEL, Operator::Matches, ".+")?]);
        let range = TimeRange::minutes(self.first, Minute(self.first.0 + self.minutes));
        Ok(Difference::between(&self.series, system.read(&Selection::new(all, range))?, 0.0))
    }
}
