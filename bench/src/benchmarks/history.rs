//! Old days: bulk import, reads, and what more of them cost at a start.

use std::{process::Command, time::Instant};

use anyhow::{Result, ensure};
use twinmon_model::{DAY_MINUTES, Matcher, Selection, Selector, Series};

use super::{Setting, cpu_seconds, median, stage, start_to_answer_ms};
use crate::{
    feed::{native_series, remote_series},
    fleet::{Fleet, Plan},
    harness::{ended_children_cpu_time, output},
    systems::{System, Twinmon, Victoria, attribute_selector, series_selector, spell},
    table::{Table, Target},
    verify::{Difference, server_selection, spot_check},
};

/// How much more a start with all days may cost than one with two, to allow for noise.
const GROWTH_MAX: f64 = 1.25;

/// Bulk import, reads of old days, and start-up as the days add up
#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// Servers in the fleet
    #[arg(long, default_value_t = 50)]
    servers: usize,
    /// Attributes of each server
    #[arg(long, default_value_t = 100)]
    attributes: usize,
    /// Days in the timed import
    #[arg(long, default_value_t = 30)]
    import_days: u16,
    /// Days stored for the reads and starts
    #[arg(long, default_value_t = 90, value_parser = clap::value_parser!(u16).range(4..=360))]
    days: u16,
    /// Each read and start is timed this often, and the median shown
    #[arg(long, default_value_t = 9)]
    repeats: usize,
}

/// Runs it.
pub fn run(args: &Args, setting: &Setting) -> Result<Table> {
    let Args { servers, attributes, import_days, days, repeats } = *args;
    let fleet = |days: u16| {
        let minutes = u32::from(days) * DAY_MINUTES;
        Fleet::new(Plan::until_now(setting.seed, servers, attributes, minutes))
    };
    let mut table = Table::new(format!("History of {servers} servers x {attributes} attributes."));

    let imported = fleet(import_days)?;
    let (loaded, seconds) = Loaded::new(imported, setting)?;
    let native = stage("VictoriaMetrics, native import", || native_import(&loaded, setting))?;
    let rate = |seconds: f64| loaded.fleet.plan().samples() / seconds / 1e6;
    for (path, theirs) in [("remote write", seconds[1]), ("native import", native)] {
        let measure = format!("import of {import_days} days against {path}, M samples per CPU-s");
        table.add(&measure, [seconds[0], theirs].map(rate), Target::RatioAtLeast(3.0));
    }
    let part = Fleet::new(Plan { servers: servers.div_ceil(10), ..*loaded.fleet.plan() })?;
    drop(loaded);
    let seconds = stage("twinmon import", || command_import(&part))?;
    let measure = "a tenth of it from CSV, the command's CPU included";
    table.add(measure, [part.plan().samples() / seconds / 1e6], Target::None);

    let few = Loaded::new(fleet(2)?, setting)?.0.starts(repeats)?;
    let (mut loaded, _) = Loaded::new(fleet(days)?, setting)?;
    loaded.victoria.compact()?;
    stage("reads", || loaded.reads(repeats, &mut table))?;
    let many = loaded.starts(repeats)?;
    for (at, measure) in ["start to a right answer, ms", "heap then, MB"].into_iter().enumerate() {
        let figures = |starts: [[f64; 2]; 2]| starts.map(|system| system[at]);
        let (few, many) = (figures(few), figures(many));
        table.add(&format!("{measure}: 2 days"), few, Target::None);
        table.add(&format!("{measure}: {days} days"), many, Target::None);
        let growth = [many[0] / few[0], many[1] / few[1]];
        table.add(&format!("{measure}: {days} days over 2"), growth, Target::AtMost(GROWTH_MAX));
    }
    Ok(table)
}

/// The CPU-seconds in which a new VictoriaMetrics takes the native export of the loaded one.
fn native_import(loaded: &Loaded, setting: &Setting) -> Result<f64> {
    let fleet = &loaded.fleet;
    let all = Selector(vec![Matcher::equal("job", "node")]);
    let all = Selection::new(all, fleet.range(fleet.steps()));
    let blocks = loaded.victoria.export("/api/v1/export/native", &all)?;
    let mut victoria = Victoria::new(&setting.peers)?;
    let seconds = cpu_seconds(&mut victoria, |to| to.import_native(blocks))?;
    spot_check(&victoria, fleet, fleet.steps())?;
    Ok(seconds)
}

/// The CPU-seconds that `twinmon import` and the node together spend on a wide CSV file of `fleet`.
fn command_import(fleet: &Fleet) -> Result<f64> {
    let mut twinmon = Twinmon::new()?;
    let path = twinmon.cluster.directory().join("fleet.csv");
    let (mut file, mut reporter) = (csv::Writer::from_path(&path)?, fleet.reporter());
    let names = (0..fleet.plan().attributes).map(|at| fleet.attribute(0, at, 0).to_string());
    file.write_record(["time", "server"].map(String::from).into_iter().chain(names))?;
    for server in fleet.steps().flat_map(|_| 0..fleet.plan().servers) {
        let report = reporter.next(server);
        file.serialize((report.time.to_string(), report.server.instance(), report.values))?;
    }
    file.flush()?;
    let before = ended_children_cpu_time()?;
    let node_seconds = cpu_seconds(&mut twinmon, |to| {
        to.cluster.run(&["import", &path.to_string_lossy()]).map(drop)
    })?;
    spot_check(&twinmon, fleet, fleet.steps())?;
    Ok(node_seconds + (ended_children_cpu_time()? - before).as_secs_f64())
}

/// Both systems, holding the same fleet.
struct Loaded {
    fleet: Fleet,
    twinmon: Twinmon,
    victoria: Victoria,
}

impl Loaded {
    /// Also gives the CPU-seconds that each took.
    fn new(fleet: Fleet, setting: &Setting) -> Result<(Self, [f64; 2])> {
        let days = fleet.plan().minutes / DAY_MINUTES;
        let mut twinmon = Twinmon::new()?;
        if days >= 90 {
            // Or the oldest minutes would pass the default while they are sent.
            twinmon.cluster.run(&["retention", &format!("{}d", days + 1)])?;
        }
        let ours = stage(&format!("twinmon, {days} days"), || {
            cpu_seconds(&mut twinmon, |to| native_series(&to.client, fleet.all_series()))
        })?;
        spot_check(&twinmon, &fleet, fleet.steps())?;
        let mut victoria = Victoria::new(&setting.peers)?;
        let theirs = stage(&format!("VictoriaMetrics, {days} days"), || {
            cpu_seconds(&mut victoria, |to| remote_series(&to.write_url(), fleet.all_series()))
        })?;
        spot_check(&victoria, &fleet, fleet.steps())?;
        Ok((Self { fleet, twinmon, victoria }, [ours, theirs]))
    }

    /// For each system, the milliseconds from a start to a right answer, and its heap then in MB.
    fn starts(&mut self, repeats: usize) -> Result<[[f64; 2]; 2]> {
        let minutes = self.fleet.plan().minutes;
        let measure = |system: &mut dyn System| {
            system.compact()?;
            let start_ms = median(repeats, |_| {
                system.process().stop()?;
                start_to_answer_ms(system, &self.fleet, minutes - 60..minutes)
            })?;
            system.quiet_cpu_time()?;
            anyhow::Ok([start_ms, system.process().heap_bytes()? as f64 / 1e6])
        };
        stage("starts", || Ok([measure(&mut self.twinmon)?, measure(&mut self.victoria)?]))
    }

    /// Each repeat reads another server or another day, all of them older than the window.
    fn reads(&self, repeats: usize, table: &mut Table) -> Result<()> {
        let fleet = &self.fleet;
        let (servers, days) = (fleet.plan().servers, fleet.plan().minutes / DAY_MINUTES);
        let day = |turn: usize| {
            let first = turn as u32 % (days - 3) * DAY_MINUTES;
            first..first + DAY_MINUTES
        };
        self.time_read(table, &format!("one series for {days} days"), repeats, &|turn| {
            let series = fleet.series(turn % servers, 0, fleet.steps());
            (Selection::new(series_selector(&series[0].key), fleet.range(fleet.steps())), series)
        })?;
        self.time_read(table, "one server for a day", repeats, &|turn| {
            let server = turn % servers;
            (server_selection(fleet, server, day(turn)), fleet.server_series(server, day(turn)))
        })?;
        self.time_read(table, "one attribute of all servers for a day", repeats, &|turn| {
            let mut selector = attribute_selector(&fleet.attribute(0, 0, 0));
            selector.0.push(Matcher::equal("unit", ""));
            let all = (0..servers).flat_map(|server| fleet.series(server, 0, day(turn)));
            (Selection::new(selector, fleet.range(day(turn))), all.collect())
        })
    }

    fn time_read(
        &self,
        table: &mut Table,
        name: &str,
        repeats: usize,
        case: &dyn Fn(usize) -> (Selection, Vec<Series>),
    ) -> Result<()> {
        let cases: Vec<_> = (0..repeats.max(1)).map(case).collect();
        // Checking first also warms both systems alike.
        for (selection, expected) in &cases {
            for system in [&self.twinmon as &dyn System, &self.victoria] {
                Difference::between(expected, system.read(selection)?, system.tolerance())
                    .require_none()?;
            }
            let samples: usize = expected.iter().map(|series| series.column.len()).sum();
            let rows = self.export(selection)?.lines().skip(1).count();
            ensure!(rows == samples, "twinmon export gave {rows} samples of {samples}");
        }
        let time = |read: &dyn Fn(&Selection) -> Result<usize>| {
            median(repeats, |turn| {
                let start = Instant::now();
                ensure!(read(&cases[turn].0)? > 0, "a read gave nothing");
                Ok(start.elapsed().as_secs_f64() * 1e3)
            })
        };
        let library = time(&|what| Ok(self.twinmon.read(what)?.len()))?;
        let command = time(&|what| Ok(self.export(what)?.len()))?;
        let json = time(&|what| Ok(self.victoria.export("/api/v1/export", what)?.len()))?;
        let native = time(&|what| Ok(self.victoria.export("/api/v1/export/native", what)?.len()))?;
        let curl = time(&|what| {
            let url = self.victoria.export_url("/api/v1/export", what)?;
            Ok(output(Command::new("curl").args(["-sSf", "--noproxy", "*", url.as_str()]))?.len())
        })?;
        let twice = Target::RatioAtMost(0.5);
        table.add(&format!("{name}, ms: library, JSON export"), [library, json], twice);
        table.add(&format!("{name}, ms: command, curl"), [command, curl], twice);
        table.add(
            &format!("{name}, ms: library, undecoded blocks"),
            [library, native],
            Target::None,
        );
        Ok(())
    }

    fn export(&self, selection: &Selection) -> Result<String> {
        let (from, to) = (selection.range.from.to_string(), selection.range.to.to_string());
        self.twinmon.cluster.run(&["export", &spell(selection)[0], "--from", &from, "--to", &to])
    }
}
