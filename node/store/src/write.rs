//! The write path: which samples are taken, which spans take them, and when a span closes.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use twinmon_model::{
    AHEAD_MAX, Batch, Conflicts, Minute, Reason, Receipt, Row, TimeRange, Timestamp,
    format_duration,
};

use crate::{
    Store, StoreError, disk,
    error::Result,
    open::{OpenSpan, range_of, span_of},
};

/// A batch that reaches into more half hours than this is compressed at once. In cells, each of
/// its minutes would take a page of its own.
const SPANS_PER_BATCH_MAX: usize = 16;
/// With this many unsealed spans, further half hours are compressed at once too.
const SPANS_MAX: usize = 128;
/// A span stays open for this long after its half hour, for reports that are on their way.
const GRACE: Duration = Duration::from_secs(120);
/// A span of the past closes when nothing was written to it for this long.
const IDLE: Duration = Duration::from_secs(10);
/// Any span closes at this age, whatever the clock says and however late samples trickle in.
const AGE_MAX: Duration = Duration::from_secs(2 * 3600);
/// A backfill that leaves this much unsealed behind it seals a span itself. That holds it to the
/// pace of sealing, and its next span reuses the memory of the last.
const BACKLOG_BYTES_MAX: u64 = 64 << 20;

#[derive(Default)]
pub(crate) struct Writing {
    open: BTreeMap<Minute, Writable>,
    /// Spans that take no more writes and wait to be sealed.
    pub(crate) closed: VecDeque<Arc<OpenSpan>>,
    /// How many samples have been written.
    written: u64,
    has_new_files: bool,
    /// After a failed sync the disk's copy is unknown, so writes wait until all is sealed anew.
    sync_failure: Option<String>,
}

struct Writable {
    span: Arc<OpenSpan>,
    opened: Duration,
    /// The uptime, and the count of written samples, at its last write.
    touched: (Duration, u64),
}

impl Writing {
    pub(crate) fn after_restart(spans: &[Arc<OpenSpan>]) -> Self {
        Self { closed: spans.iter().cloned().collect(), ..Self::default() }
    }

    /// Closes the spans that start before `end`.
    pub(crate) fn close_before(&mut self, end: Timestamp) {
        let early = self.open.extract_if(.., |first, _| first.start() < end);
        self.closed.extend(early.map(|(_, open)| open.span));
    }

    fn has_backlog(&self) -> bool {
        self.closed.iter().map(|span| span.size_bytes()).sum::<u64>() > BACKLOG_BYTES_MAX
    }

    /// Closes the spans that are finished.
    pub(crate) fn close_finished(&mut self, now: Timestamp, uptime: Duration) {
        let written = self.written;
        let finished = |_: &Minute, Writable { span, opened, touched }: &mut Writable| {
            // A backfill at full speed has moved on long before `IDLE` passes.
            let left_behind = written - touched.1 > (2 * span.series()).max(1 << 20);
            (is_past(span.first(), now)
                && (left_behind || uptime.saturating_sub(touched.0) >= IDLE))
                || uptime.saturating_sub(*opened) >= AGE_MAX
                || span.is_damaged()
                || span.is_full()
        };
        self.closed.extend(self.open.extract_if(.., finished).map(|(_, open)| open.span));
    }
}

impl Store {
    /// Applies `batch` under the rule for data. Once this returns, the samples are visible to
    /// reads and outlive the process. After an error some may be stored; send them all again.
    pub fn write(&self, batch: &Batch) -> Result<Receipt, StoreError> {
        let Some((earliest, latest)) = batch.time_span() else { return Ok(Receipt::default()) };
        let now = self.clock.now();
        let oldest = now.minus(self.retention()).minute().max(Minute(1));
        let accepted = TimeRange::minutes(oldest, Minute(now.plus(AHEAD_MAX).minute().0 + 1));
        if accepted.covers(TimeRange::new(earliest, latest)) {
            let conflicts = self.apply(batch)?;
            return Ok(Receipt { kept: batch.len() as u64, conflicts, ..Receipt::default() });
        }
        let good = batch.filter(|_, minute| accepted.contains(minute.start()));
        let conflicts = self.apply(&good)?;
        let mut receipt = Receipt { kept: good.len() as u64, conflicts, ..Receipt::default() };
        batch.for_each(|server, attribute, sample| {
            if !accepted.contains(sample.time) {
                let reason = if sample.time < now { Reason::TooOld } else { Reason::TooNew };
                receipt.refused.add(reason, 1, || {
                    let cause = self.explain(sample.time, accepted, now);
                    format!("{attribute} of {server} at {} is {cause}", sample.time)
                });
            }
        });
        Ok(receipt)
    }

    fn explain(&self, time: Timestamp, accepted: TimeRange, now: Timestamp) -> String {
        let cause = match time < now {
            true => format!("older than the retention of {}", format_duration(self.retention())),
            false => format!("more than an hour ahead of the node's clock, {now}"),
        };
        let rescaled = [
            (time.0.saturating_mul(1000), "seconds"),
            (time.0 / 1000, "microseconds"),
            (time.0 / 1_000_000, "nanoseconds"),
        ];
        match rescaled.iter().find(|(time, _)| accepted.contains(Timestamp(*time))) {
            Some((_, unit)) => {
                format!("{cause}; the timestamp {} looks like {unit}, not milliseconds", time.0)
            }
            None => cause,
        }
    }

    /// Whether [`Self::write`] may compress, seal or merge for `batch`, which takes far longer than
    /// a live write should wait. That is so for an import, and for any backfill.
    pub fn is_bulk(&self, batch: &Batch) -> bool {
        spans_of(batch).is_none_or(|spans| self.is_backfill(&spans))
    }

    /// Whether [`Self::write`] would do no more for `batch` just now than fill cells of spans that
    /// are open.
    pub fn is_quick(&self, batch: &Batch) -> bool {
        let Some((spans, mut writing)) = spans_of(batch).zip(self.writing.try_lock()) else {
            return false;
        };
        writing.close_finished(self.clock.now(), self.clock.uptime());
        spans.iter().all(|first| writing.open.contains_key(first))
            && !(self.is_backfill(&spans) && writing.has_backlog())
    }

    fn is_backfill(&self, spans: &[Minute]) -> bool {
        let now = self.clock.now();
        spans.iter().all(|&first| is_past(first, now))
    }

    fn apply(&self, batch: &Batch) -> Result<Conflicts> {
        let Some(spans) = spans_of(batch) else { return self.write_segments(batch, true) };
        let mut writing = self.writing.lock();
        if let Some(failure) = &writing.sync_failure {
            let error =
                std::io::Error::other(format!("writes wait after a failed sync: {failure}"));
            return Err(StoreError::Io { path: self.open_dir.clone(), error });
        }
        let uptime = self.clock.uptime();
        writing.close_finished(self.clock.now(), uptime);
        writing.written += batch.len() as u64;
        let (mut overflow, mut conflicts) = (BTreeSet::new(), Conflicts::default());
        let is_backfill = self.is_backfill(&spans);
        for first in spans {
            let touched = (uptime, writing.written);
            if !writing.open.contains_key(&first) {
                let is_live = self.clock.now().minute().0.abs_diff(first.0) <= 60;
                if writing.open.len() + writing.closed.len() >= SPANS_MAX && !is_live {
                    overflow.insert(first);
                    continue;
                }
                // The span may lie on another disk than the segment that it must become.
                disk::admit(&self.sealed_dir, 0)?;
                let span = Arc::new(OpenSpan::create(&self.open_dir, first)?);
                self.shelf.lock().spans.push(span.clone());
                writing.open.insert(first, Writable { span, opened: uptime, touched });
                writing.has_new_files = true;
            }
            if let Some(open) = writing.open.get_mut(&first) {
                open.touched = touched;
                open.span.write(batch, &mut conflicts)?;
            }
        }
        let is_behind = is_backfill && writing.has_backlog();
        drop(writing);
        if !overflow.is_empty() {
            let rest = batch.filter(|_, minute| overflow.contains(&span_of(minute)));
            conflicts.absorb(self.write_segments(&rest, is_backfill)?);
        }
        if is_behind {
            self.seal_next()?;
        }
        Ok(conflicts)
    }

    /// Puts on the disk all that has been written, so that a power cut cannot take it.
    pub fn flush(&self) -> Result<(), StoreError> {
        let has_new_files = std::mem::take(&mut self.writing.lock().has_new_files);
        let spans = self.shelf.lock().spans.clone();
        let mut outcome = spans.iter().try_for_each(|span| span.flush());
        if has_new_files {
            outcome = outcome.and(disk::sync_directory(&self.open_dir));
        }
        let mut writing = self.writing.lock();
        match &outcome {
            Err(error) => {
                writing.sync_failure = Some(error.to_string());
                writing.close_before(TimeRange::ALL.to);
            }
            Ok(()) if spans.is_empty() => writing.sync_failure = None,
            Ok(()) => {}
        }
        outcome
    }
}

/// Whether live reports have left the span that starts at `first`.
fn is_past(first: Minute, now: Timestamp) -> bool {
    range_of(first).to.plus(GRACE) < now
}

/// The half hours that `batch` reaches into, unless they are too many.
fn spans_of(batch: &Batch) -> Option<Vec<Minute>> {
    let mut spans = Vec::new();
    let mut last = None;
    let mut add = |time: Timestamp| {
        let span = span_of(time.minute());
        if last.replace(span) != Some(span) && !spans.contains(&span) {
            spans.push(span);
        }
        spans.len() <= SPANS_PER_BATCH_MAX
    };
    let few = batch.rows().all(|row| match row {
        Row::Report { time, .. } | Row::Scatter { time, .. } => add(time),
        Row::Run { times, .. } => times.iter().all(|&time| add(Timestamp(time))),
    });
    few.then_some(spans)
}
