//! Decides which writes an async thread applies itself. Waking the writer thread, and being woken
//! by it, costs more than storing one server's report.

use std::time::{Duration, Instant};

use twinmon_model::Batch;
use twinmon_store::Store;

/// About a tenth of a millisecond of work, or two if every series is new.
const SAMPLES_MAX: usize = 2048;
const BYTES_MAX: usize = 512 << 10;
/// A write that takes longer has probably waited for the disk.
const WRITE_TIME_MAX: Duration = Duration::from_millis(2);
/// After a slow write, all are handed over for this many times as long as it took.
const REST_FACTOR: u32 = 10;

#[derive(Default)]
pub(crate) struct Shortcut {
    rests_until: Option<Instant>,
}

impl Shortcut {
    /// Whether writing `batch` can be expected to be quick at `now`.
    pub(crate) fn admits(&self, store: &Store, batch: &Batch, now: Instant) -> bool {
        batch.len() <= SAMPLES_MAX
            && batch.size_bytes() <= BYTES_MAX
            && self.rests_until.is_none_or(|end| now >= end)
            && store.is_quick(batch)
    }

    /// Learns from a write that was admitted at `start` and returned at `end`.
    pub(crate) fn note(&mut self, start: Instant, end: Instant) {
        if end - start > WRITE_TIME_MAX {
            self.rests_until = Some(end + REST_FACTOR * (end - start));
        }
    }
}

#[cfg(test)]
mod tests {
    use twinmon_model::{Attribute, BatchBuilder, Server, Timestamp};

    use super::*;

    #[test]
    fn what_could_be_slow_is_left_to_the_writer_thread() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open(twinmon_store::Options::new(directory.path().to_owned())).unwrap();
        let batch = |samples: usize, age_ms: i64| {
            let (server, name) = (Server::new("s").unwrap(), Attribute::new("a", []).unwrap());
            let (mut builder, time) = (BatchBuilder::default(), Timestamp(store.now().0 - age_ms));
            (0..samples).for_each(|_| builder.sample(&server, name.view(), time, 1.0));
            builder.finish()
        };
        let (live, late, now) = (batch(SAMPLES_MAX, 0), batch(1, 3_600_000), Instant::now());
        let mut shortcut = Shortcut::default();
        assert!(!shortcut.admits(&store, &live, now), "its span has no files yet");
        store.write(&live).unwrap();
        assert!(shortcut.admits(&store, &live, now) && !shortcut.admits(&store, &late, now));
        store.write(&late).unwrap();
        assert!(shortcut.admits(&store, &late, now));
        assert!(!shortcut.admits(&store, &batch(SAMPLES_MAX + 1, 0), now));

        let after = |seconds| now + Duration::from_secs(seconds);
        shortcut.note(now, after(1));
        assert!(!shortcut.admits(&store, &live, after(10)));
        assert!(shortcut.admits(&store, &live, after(11)));
    }
}
