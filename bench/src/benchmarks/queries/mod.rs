//! PromQL and look-ups over HTTP, beside VictoriaMetrics.

mod data;
mod kinds;

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use twinmon_model::{Minute, Series};

use self::{
    data::{Data, ingest},
    kinds::{Dialect, KINDS, Kind},
};
use super::{Setting, median, stage};
use crate::{
    answers::Answer,
    feed::{native_series, remote_series},
    systems::{System, Twinmon, Victoria},
    table::{Table, Target},
};

/// A query is timed this often, or as often as fits into [`TIME_FOR_EACH`] if that is more.
const REPEATS_MIN: usize = 3;
const TIME_FOR_EACH: Duration = Duration::from_millis(100);
const REPEATS_MAX: usize = 101;
/// VictoriaMetrics rounds what it stores, and a rate is a small difference of large values.
const TOLERANCE: f64 = 1e-6;

/// Times queries of many kinds beside VictoriaMetrics, idle and during ingest
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The size of each fleet
    #[arg(long, value_delimiter = ',', default_value = "100,20000")]
    servers: Vec<usize>,
    /// Only the queries whose names contain this
    #[arg(long, value_name = "TEXT", default_value = "")]
    only: String,
}

/// Runs the benchmark.
pub fn run(args: &Args, setting: &Setting) -> Result<Table> {
    let kinds: Vec<&Kind> = KINDS.iter().filter(|kind| kind.name.contains(&args.only)).collect();
    ensure!(!kinds.is_empty(), "no query's name contains {:?}", args.only);
    let mut table = Table::new("Queries over HTTP, in milliseconds".into());
    let mut all = Vec::new();
    for &servers in &args.servers {
        let data = Data::new(setting.seed, servers)?;
        let (mut twinmon, mut victoria) = (Twinmon::new()?, Victoria::new(&setting.peers)?);
        let recent = stage(&format!("loading {servers} servers"), || {
            load(&data, &mut twinmon, &mut victoria)
        })?;
        for (state, load) in [("idle", None), ("ingest", Some(&recent[..]))] {
            let title = format!("{servers} servers, {state}");
            let round = Round { kinds: &kinds, end: data.end, load };
            let (own, peer) = stage(&title, || {
                let own = round.run(&mut twinmon, Dialect::Prometheus)?;
                Ok((own, round.run(&mut victoria, Dialect::Victoria)?))
            })?;
            let before = all.len();
            for ((kind, own), peer) in kinds.iter().zip(own).zip(peer) {
                let name = format!("{title}: {}", kind.name);
                ensure!(!peer.answer.is_empty(), "{name}: the answer is empty");
                own.answer.require_same(&peer.answer, TOLERANCE).context(name.clone())?;
                all.push([own.milliseconds, peer.milliseconds]);
                table.add(&name, [own.milliseconds, peer.milliseconds], Target::RatioAtMost(1.0));
            }
            table.add(&format!("{title}: geometric mean"), means(&all[before..]), Target::None);
        }
    }
    table.add("geometric mean", means(&all), Target::RatioAtMost(0.333));
    Ok(table)
}

fn means(rows: &[[f64; 2]]) -> [f64; 2] {
    let logarithms = |system: usize| rows.iter().map(|row| row[system].ln()).sum::<f64>();
    [0, 1].map(|system| (logarithms(system) / rows.len() as f64).exp())
}

/// Merges the past in both systems, and leaves the recent minutes, which it gives, as they arrive.
fn load(data: &Data, twinmon: &mut Twinmon, victoria: &mut Victoria) -> Result<Vec<Series>> {
    let mut recent = Vec::new();
    remote_series(&victoria.write_url(), data.past(&mut recent))?;
    victoria.compact()?;
    remote_series(&victoria.write_url(), recent.drain(..))?;
    victoria.flush()?;

    native_series(&twinmon.client, data.past(&mut recent))?;
    twinmon.compact()?;
    native_series(&twinmon.client, recent.iter().cloned())?;
    twinmon.seal_before(data.first_open().start())?;
    victoria.quiet_cpu_time()?;
    Ok(recent)
}

struct Timed {
    answer: Answer,
    milliseconds: f64,
}

/// All queries, asked of one system.
struct Round<'a> {
    kinds: &'a [&'a Kind],
    end: Minute,
    /// The series that are written meanwhile.
    load: Option<&'a [Series]>,
}

impl Round<'_> {
    fn run(&self, system: &mut dyn System, dialect: Dialect) -> Result<Vec<Timed>> {
        let (url, write_url, stop) = (system.url(""), system.write_url(), AtomicBool::new(false));
        let timed = thread::scope(|scope| {
            let (write_url, stop) = (&write_url, &stop);
            let writer = self.load.map(|all| scope.spawn(move || ingest(write_url, all, stop)));
            let time = |kind: &&Kind| self.time(kind, &url, dialect).context(kind.name);
            let timed: Result<Vec<_>> = self.kinds.iter().map(time).collect();
            stop.store(true, Relaxed);
            if let Some(writer) = writer {
                let rate = writer.join().map_err(|_| anyhow!("the writer panicked"))??;
                eprint!("{rate:.0} samples a second, ");
            }
            timed
        })?;
        system.quiet_cpu_time()?;
        Ok(timed)
    }

    /// The first request warms the system up, and its answer is the one that is checked.
    fn time(&self, kind: &Kind, url: &str, dialect: Dialect) -> Result<Timed> {
        let (request, start) = (kind.request(dialect, self.end), Instant::now());
        let answer = request.answer(url)?;
        let repeats = TIME_FOR_EACH.div_duration_f64(start.elapsed()) as usize;
        let milliseconds = median(repeats.clamp(REPEATS_MIN, REPEATS_MAX), |_| {
            Ok(request.send(url)?.1.as_secs_f64() * 1e3)
        })?;
        let answer = kind.comparable(answer);
        Ok(Timed { answer, milliseconds })
    }
}
