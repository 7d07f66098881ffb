//! What the systems hold. Only what is queried goes far back, which keeps loading short.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use twinmon_model::{
    AttributeRef, Clock, Column, DAY_MINUTES, MINUTE_MS, Minute, Series, SystemClock,
};

use crate::{
    feed::remote_series,
    fleet::{Fleet, Plan},
};

const ATTRIBUTES: usize = 200;
/// The minutes that a series may have. Each is an hour more than is queried.
const DEPTHS: [u32; 3] = [120, 2 * DAY_MINUTES + 60, 30 * DAY_MINUTES + 60];
/// How many minutes twinmon holds open on average: it seals by the half hour.
const OPEN_MINUTES: u32 = 15;
/// These come after the forced merge: two half hours and the open minutes.
const RECENT_MINUTES: u32 = 60 + OPEN_MINUTES;
/// During ingest a minute of reports takes this long, and comes in requests of this size.
const INGEST_MINUTE: Duration = Duration::from_secs(3);
const INGEST_REQUEST_SAMPLES: usize = 2_000;
/// Then the same minutes are sent again, so that none is too far ahead of the clock.
const INGEST_MINUTES: usize = 30;

pub(super) struct Data {
    /// The minute after the last.
    pub end: Minute,
    /// The same servers, for each of [`DEPTHS`].
    fleets: Vec<Fleet>,
}

impl Data {
    pub fn new(seed: u64, servers: usize) -> Result<Self> {
        // In the middle of a half hour that will not be over during the run.
        let end = Minute((SystemClock.now().minute().0 + 5) / 30 * 30 + OPEN_MINUTES);
        let plan = |minutes| Plan { end, ..Plan::until_now(seed, servers, ATTRIBUTES, minutes) };
        let fleets = DEPTHS.into_iter().map(plan).map(Fleet::new).collect::<Result<_>>()?;
        Ok(Self { end, fleets })
    }

    /// The first minute that twinmon keeps open.
    pub fn first_open(&self) -> Minute {
        Minute(self.end.0 - OPEN_MINUTES)
    }

    /// Every series without its recent minutes, which are put into `recent` along the way.
    pub fn past(&self, recent: &mut Vec<Series>) -> impl Iterator<Item = Series> {
        let names = &self.fleets[0];
        let attributes: Vec<_> = (0..ATTRIBUTES).map(|at| names.attribute(0, at, 0)).collect();
        let pairs = (0..names.plan().servers)
            .flat_map(|server| (0..ATTRIBUTES).map(move |position| (server, position)));
        let depths = [false, true].map(|is_veteran| {
            attributes.iter().map(|one| depth(one.view(), is_veteran)).collect::<Vec<_>>()
        });
        pairs.filter_map(move |(server, position)| {
            let is_veteran = names.server(server).instance().contains("-0000");
            let fleet = &self.fleets[depths[usize::from(is_veteran)][position]?];
            let mut series = fleet.series(server, position, fleet.steps()).pop()?;
            let Column { times, values } = &mut series.column;
            let cut = times.len() - RECENT_MINUTES as usize;
            let column = Column { times: times.split_off(cut), values: values.split_off(cut) };
            recent.push(Series { key: series.key.clone(), column });
            Some(series)
        })
    }
}

/// Which of [`DEPTHS`] a server has of `attribute`, if any. The first 100 servers are veterans.
fn depth(attribute: AttributeRef<'_>, is_veteran: bool) -> Option<usize> {
    let is_first = match attribute.name() {
        "node_network_receive_bytes_total" if attribute.label("device") == "eth0" => {
            return Some(if is_veteran { 2 } else { 1 });
        }
        "node_load1" if is_veteran => return Some(2),
        "node_cpu_seconds_total" if is_veteran => return Some(1),
        "node_cpu_seconds_total" => {
            attribute.label("cpu") == "0"
                && ["idle", "user", "system", "iowait"].contains(&attribute.label("mode"))
        }
        "node_filesystem_avail_bytes" | "node_filesystem_size_bytes" => {
            attribute.label("mountpoint") == "/"
        }
        "node_load1" | "node_memory_MemAvailable_bytes" | "node_memory_MemTotal_bytes" => true,
        _ => false,
    };
    (is_first || is_veteran).then_some(0)
}

/// Sends further minutes of the `recent` series by remote write, at an even pace, until `stop`.
/// Gives the samples a second that were taken.
pub(super) fn ingest(url: &str, recent: &[Series], stop: &AtomicBool) -> Result<f64> {
    let (start, mut sent) = (Instant::now(), 0);
    let requests = (0..INGEST_MINUTES)
        .flat_map(|step| recent.chunks(INGEST_REQUEST_SAMPLES).map(move |chunk| (step, chunk)));
    for (step, chunk) in requests.cycle().take_while(|_| !stop.load(Relaxed)) {
        let later = |Series { key, column }: &Series| {
            let time = column.times[step] + i64::from(RECENT_MINUTES) * MINUTE_MS;
            let column = Column { times: vec![time], values: vec![column.values[step]] };
            Series { key: key.clone(), column }
        };
        remote_series(url, chunk.iter().map(later))?;
        sent += chunk.len();
        let due = INGEST_MINUTE.mul_f64(sent as f64 / recent.len() as f64);
        thread::sleep(due.saturating_sub(start.elapsed()));
    }
    Ok(sent as f64 / start.elapsed().as_secs_f64())
}
