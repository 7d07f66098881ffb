//! Application counters: summed within each UTC minute, and reported when it is over.

pub mod command;
mod journal;
mod ledger;
pub mod local;
pub mod statsd;
mod tally;
#[cfg(test)]
mod tests;

use std::{convert::Infallible, path::Path, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::sleep;
use tracing::warn;
use twinmon_counters::frame::{Frame, FrameWriter, Origin};
use twinmon_formats::Options;
use twinmon_model::{Batch, Clock, MINUTE_MS, Minute, Server};

use self::{journal::Journal, ledger::Ledger};
use crate::schedule::NAP_MAX;

/// A fleet reports a finished minute within this first part of the next.
const SPREAD_MS: u64 = 5_000;
/// The most changes in a second, by the socket and by StatsD each.
const CHANGES_PER_SECOND_MAX: usize = 500_000;
const JOURNAL_FILE: &str = "counters.journal";

/// Shared by the socket, StatsD's thread and the minute's report.
pub struct Counters {
    clock: Arc<dyn Clock>,
    /// Makes a batch outlive the process.
    spool: Box<dyn Fn(&Batch) + Send + Sync>,
    offset_ms: i64,
    state: Mutex<State>,
}

struct State {
    ledger: Ledger,
    journal: Journal,
    socket_allowance: Allowance,
    status: Status,
    /// The last minute in which a refusal was logged.
    complained: Option<Minute>,
}

/// What the agent reports about its counters.
#[derive(Clone, Copy, Debug, Default)]
pub struct Status {
    pub series: u64,
    pub journal_errors: u64,
    /// Lines that could not be read.
    pub malformed: u64,
    /// Changes to a name that broke a limit or clashed with another.
    pub bad_name: u64,
    /// StatsD's changes past the rate.
    pub over_rate: u64,
}

/// Holds one way in to [`CHANGES_PER_SECOND_MAX`].
#[derive(Default)]
struct Allowance {
    second: u64,
    used: usize,
}

impl Allowance {
    fn take(&mut self, uptime: Duration, count: usize) -> bool {
        if self.second != uptime.as_secs() {
            *self = Self { second: uptime.as_secs(), used: 0 };
        }
        let has_room = self.used < CHANGES_PER_SECOND_MAX;
        self.used += count;
        has_room
    }
}

impl Counters {
    /// Carries on from the journal in `directory`, which the caller has locked.
    pub fn open(
        directory: &Path,
        (server, options): (Server, Options),
        clock: Arc<dyn Clock>,
        spool: impl Fn(&Batch) + Send + Sync + 'static,
    ) -> Self {
        let offset_ms = (server.stable_hash() % SPREAD_MS) as i64;
        let mut ledger = Ledger::new(server, options);
        let journal = Journal::replay(directory.join(JOURNAL_FILE), |frame| {
            ledger.advance(frame.minute);
            let mut unused = FrameWriter::new(frame.minute, frame.origin);
            for complaint in ledger.apply_frame(&frame, &mut unused) {
                warn!("no longer counting {complaint}");
            }
        });
        let (socket_allowance, status) = Default::default();
        let mut state = State { ledger, journal, socket_allowance, status, complained: None };
        state.checkpoint(&spool);
        Self { clock, spool: Box::new(spool), offset_ms, state: state.into() }
    }

    /// Reports each minute soon after its end.
    pub async fn run(&self) -> Infallible {
        let mut reported = None;
        loop {
            let shifted = self.clock.now().0 - self.offset_ms;
            if reported.replace(shifted / MINUTE_MS) != Some(shifted / MINUTE_MS) {
                self.report_finished();
            }
            let left_ms = MINUTE_MS - shifted.rem_euclid(MINUTE_MS);
            sleep(Duration::from_millis(left_ms as u64).min(NAP_MAX)).await;
        }
    }

    /// Spools the totals of minutes that are over.
    pub fn report_finished(&self) {
        let state = &mut *self.state.lock();
        state.ledger.advance(self.clock.now().minute());
        // An agent with no counters leaves its disk alone.
        if !state.ledger.finished.is_empty() {
            state.checkpoint(&self.spool);
        }
    }

    /// Spools the open minute's totals too, in case no agent ever finishes it.
    pub fn report_all(&self) {
        self.report_finished();
        (self.spool)(&self.state.lock().ledger.totals_so_far(self.clock.now()));
    }

    pub fn status(&self) -> Status {
        let State { ledger, journal, status, .. } = &*self.state.lock();
        Status { series: ledger.series() as u64, journal_errors: journal.errors, ..*status }
    }

    /// Takes a frame from the socket, and returns the reply.
    fn answer(&self, bytes: &[u8]) -> String {
        let frame = Frame::parse(bytes);
        let state = &mut *self.state.lock();
        let frame = match frame {
            Ok(frame) => frame,
            Err(cause) => {
                state.status.malformed += 1;
                state.complain(|| format!("a frame: {cause}"));
                return format!("refused a frame: {cause}\n");
            }
        };
        let count = frame.lines.iter().map(|(_, changes)| changes.len()).sum();
        if !state.socket_allowance.take(self.clock.uptime(), count) {
            return "busy\n".into();
        }
        let mut written = self.begin(state, frame.origin);
        let complaints = state.ledger.apply_frame(&frame, &mut written);
        self.commit(state, written);
        let Some(first) = complaints.first() else { return "ok\n".into() };
        state.status.bad_name += complaints.len() as u64;
        state.complain(|| first.clone());
        match complaints.len() {
            1 => format!("refused {first}\n"),
            count => format!("refused {count} names, such as {first}\n"),
        }
    }

    fn begin(&self, state: &mut State, origin: Origin) -> FrameWriter {
        state.ledger.advance(self.clock.now().minute());
        FrameWriter::new(state.ledger.minute(), origin)
    }

    fn commit(&self, state: &mut State, frame: FrameWriter) {
        if !frame.is_empty() {
            state.journal.append(&frame.finish());
        }
        if state.journal.is_long() {
            state.checkpoint(&self.spool);
        }
    }
}

impl State {
    fn checkpoint(&mut self, spool: &impl Fn(&Batch)) {
        // Spool first: the rewrite forgets these minutes. A crash between the two only sends the
        // same totals again.
        self.ledger.finished.drain(..).for_each(|totals| spool(&totals));
        self.journal.rewrite(self.ledger.snapshot());
    }

    fn complain(&mut self, about: impl FnOnce() -> String) {
        let minute = Some(self.ledger.minute());
        if std::mem::replace(&mut self.complained, minute) != minute {
            warn!("counters: refused {:?}; others in this minute are only counted", about());
        }
    }
}
