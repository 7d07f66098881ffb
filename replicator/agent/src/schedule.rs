//! When to report: at start, and then once in every minute at the server's own second.

use std::{io::stdin, sync::Arc, thread, time::Duration};

use tokio::{sync::mpsc, time::sleep};
use twinmon_model::{Clock, ManualClock, Minute, Server, SystemClock, Timestamp};

/// Reports fall in this first part of a minute, so that one that is late stays in its minute.
const SPREAD_MS: u64 = 55_000;
/// The longest sleep. It is shorter than the rest of the minute, so that a step of the wall clock
/// is seen before it costs a report.
pub const NAP_MAX: Duration = Duration::from_secs(4);
/// A report this close to its slot is stamped with the slot: evenly spaced times pack best.
const PUNCTUAL_MS: i64 = 50;
/// A clock set back by at most this many minutes is waited for. After a longer step the time that
/// was left is taken to have been wrong, and reports go on at once.
pub const SETBACK_MINUTES_MAX: u32 = 2;

/// The source of the times at which to report.
pub enum Ticker {
    /// The wall clock.
    Wall(Schedule),
    /// Times read from standard input, for tests.
    Input { lines: mpsc::Receiver<String>, first: Option<Timestamp>, clock: Arc<ManualClock> },
}

impl Ticker {
    /// Ticks once for each line of standard input, which spells the time. It waits for the first,
    /// and also returns a clock that starts there.
    pub async fn from_input() -> anyhow::Result<(Self, Arc<dyn Clock>)> {
        let (sender, mut lines) = mpsc::channel(1);
        thread::spawn(move || {
            stdin().lines().map_while(Result::ok).try_for_each(|line| sender.blocking_send(line))
        });
        let first: Timestamp = lines.recv().await.unwrap_or_default().parse()?;
        let clock = Arc::new(ManualClock::new(first));
        Ok((Self::Input { lines, first: Some(first), clock: clock.clone() }, clock))
    }

    /// Waits until a report is due, and returns its time.
    pub async fn tick(&mut self) -> anyhow::Result<Timestamp> {
        match self {
            Self::Wall(schedule) => loop {
                match schedule.poll(SystemClock.now()) {
                    Step::Report(time) => return Ok(time),
                    Step::Sleep(duration) => sleep(duration).await,
                }
            },
            Self::Input { first: first @ Some(_), .. } => Ok(first.take().unwrap_or_default()),
            Self::Input { lines, .. } => match lines.recv().await {
                Some(line) => Ok(line.parse()?),
                None => std::future::pending().await,
            },
        }
    }
}

/// Decides from the time alone, and owns no clock.
pub struct Schedule {
    offset: Duration,
    reported: Option<Minute>,
}

enum Step {
    Report(Timestamp),
    Sleep(Duration),
}

impl Schedule {
    /// The schedule of `server`, whose name picks its second.
    pub fn new(server: &Server) -> Self {
        Self { offset: Duration::from_millis(server.stable_hash() % SPREAD_MS), reported: None }
    }

    fn poll(&mut self, now: Timestamp) -> Step {
        let minute = now.minute();
        let slot = match self.reported {
            None => now,
            Some(last) if minute <= last && last.0 - minute.0 <= SETBACK_MINUTES_MAX => {
                Minute(last.0 + 1).start().plus(self.offset)
            }
            Some(_) => minute.start().plus(self.offset),
        };
        if now < slot {
            return Step::Sleep(Duration::from_millis(slot.0.abs_diff(now.0)).min(NAP_MAX));
        }
        self.reported = Some(minute);
        Step::Report(if now.0 - slot.0 <= PUNCTUAL_MS { slot } else { now })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// The first `count` reports from `start_ms`. `disturb` changes the clock after each step.
    fn reports(name: &str, start_ms: i64, count: usize, disturb: impl Fn(u32) -> i64) -> Vec<i64> {
        let mut schedule = Schedule::new(&Server::new(name).unwrap());
        let (mut now, mut times, mut steps) = (Timestamp(start_ms), Vec::new(), 0);
        while times.len() < count {
            match schedule.poll(now) {
                Step::Report(time) => times.push(time.0),
                Step::Sleep(duration) => now = now.plus(duration),
            }
            steps += 1;
            now.0 += disturb(steps);
        }
        times
    }

    fn minutes(times: &[i64]) -> Vec<i64> {
        times.iter().map(|time| time / 60_000).collect()
    }

    #[test]
    fn every_minute_gets_one_report_through_delays_and_steps_of_the_clock() {
        let disturbances: [fn(u32) -> i64; 4] = [
            |_| 0,
            |step| i64::from(step * 7919 % 4900),
            |step| if step % 50 == 0 { -70_000 } else { 3 },
            |step| if step % 50 == 0 { 4_000 } else { 3 },
        ];
        for server in 0..200 {
            for (start_ms, disturb) in
                [600_000, 630_000, 659_999, 600_001].into_iter().zip(disturbances)
            {
                let times = reports(&format!("web-{server}"), start_ms, 30, disturb);
                assert_eq!(times[0], start_ms);
                assert_eq!(minutes(&times), (10..40).collect::<Vec<_>>(), "web-{server}");
            }
        }
    }

    #[test]
    fn a_fleet_is_spread_over_the_minute_and_each_server_keeps_its_instant() {
        let mut seconds = BTreeSet::new();
        for server in 0..1000 {
            let times = reports(&format!("web-{server}"), 0, 3, |step| i64::from(step % 9));
            assert_eq!(times[2] - times[1], 60_000);
            seconds.insert(times[1] % 60_000 / 1000);
        }
        assert_eq!(seconds.len(), 55);
    }

    #[test]
    fn a_clock_that_was_far_ahead_does_not_silence_the_agent() {
        let times = reports("web", 6_000_000, 3, |step| if step == 1 { -3_600_000 } else { 0 });
        assert_eq!(minutes(&times), [100, 40, 41]);
    }
}
