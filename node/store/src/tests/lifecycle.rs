//! A sample's way from an open span to history and out again.

use std::rc::Rc;

use super::*;

#[test]
fn a_day_is_sealed_merged_moved_and_expired_by_itself() {
    let mut rig = Rig::new();
    rig.set_retention("4d");
    for _ in 0..24 {
        rig.write(&reports(rig.clock.now(), 30));
        rig.pass(30 * MINUTE);
    }
    let status = rig.store.status();
    assert!(status.open_bytes > 0 && (2..12).contains(&status.segments), "{status:?}");
    rig.check();

    rig.pass(HOUR);
    rig.pass(MINUTE);
    let status = rig.store.status();
    assert_eq!((status.open_bytes, status.segments, status.history_bytes), (0, 1, 0));

    rig.pass(2 * DAY);
    let status = rig.store.status();
    assert_eq!((status.sealed_bytes, status.segments, status.samples), (0, 1, 12 * 60 * 6));
    assert!(files(&rig.directory.path().join("sealed")).is_empty());
    let rig = rig.restart();
    rig.check();

    rig.pass(2 * DAY - 2 * HOUR);
    rig.check();
    rig.pass(HOUR);
    assert_eq!(rig.store.status().samples, 0);
    assert!(rig.store.catalogue.history_ids().unwrap().is_empty(), "its tables are gone");
}

#[test]
fn a_crash_at_any_step_of_upkeep_loses_nothing() {
    let mut rig = Rig::new();
    rig.write(&reports(START.minus(4 * DAY), 600));
    rig.store.settle().unwrap();
    rig.write(&reports(START.minus(4 * DAY - 590 * MINUTE), 20));
    rig.write(&reports(START.minus(20 * MINUTE), 25));

    let (copies, path) = (Rc::new(RefCell::new(Vec::new())), rig.directory.path().to_owned());
    let taken = copies.clone();
    let take_copy = move || {
        taken.borrow_mut().push(copy_of(&path));
        false
    };
    with_hook(take_copy, || rig.store.settle()).unwrap();
    assert!(copies.borrow().len() > 30);
    for copy in copies.take() {
        let crashed = Rig::open(copy, START, rig.model.clone());
        crashed.check();
        crashed.store.settle().unwrap();
        crashed.check();
        assert_eq!(crashed.store.status().samples, (610 + 25) * 6);
    }
}

#[test]
fn a_read_keeps_its_sources_through_merges_and_expiry() {
    let mut rig = Rig::new();
    rig.write(&reports(START.minus(9 * DAY), 600));
    rig.store.settle().unwrap();
    let page = rig.store.scan(&everything(), &|_| true, None).next_page(1).unwrap();
    rig.set_retention("3d");
    rig.pass(MINUTE);
    assert_eq!(rig.store.status().samples, 0);
    let mut column = Column::default();
    page.reader().read(0, TimeRange::ALL, &mut column);
    assert_eq!(column, rig.model[&page.key(0)]);
}

#[test]
fn shortening_retention_gives_the_disk_back_at_once() {
    let mut rig = Rig::new();
    rig.write(&reports(START.minus(9 * DAY), 600));
    rig.store.settle().unwrap();
    assert_eq!(rig.store.snapshot(START).unwrap().len(), 1);
    rig.set_retention("3d");
    rig.pass(Duration::ZERO);
    assert!(rig.store.catalogue.history_ids().unwrap().is_empty());
}

#[test]
fn a_jump_of_the_clock_expires_nothing_early() {
    let mut rig = Rig::new();
    rig.set_retention("10d");
    rig.write(&reports(START.minus(7 * DAY), 10));
    rig.store.settle().unwrap();

    // A year ahead for a whole day, with restarts: expiry moves by two days at most.
    rig.clock.jump_to(START.plus(365 * DAY));
    for _ in 0..4 {
        rig.pass(6 * HOUR);
        rig = rig.restart();
        rig.pass(Duration::ZERO);
        rig.check();
    }
    rig.clock.jump_to(START.minus(365 * DAY));
    rig.pass(HOUR);
    rig = rig.restart();
    rig.check();

    // Right again: the day goes when it is due, and not a year late.
    rig.clock.jump_to(START.plus(DAY + HOUR));
    rig.pass(2 * DAY);
    rig.check();
    rig.pass(11 * HOUR + MINUTE);
    assert_eq!(rig.store.status().samples, 0);
}

#[test]
fn samples_outside_retention_are_named_and_the_rest_kept() {
    let rig = Rig::new();
    let at = |time: Timestamp| (key("a", "up", &[]), time, 1.0);
    let times = [START.minus(90 * DAY), START.plus(HOUR), Timestamp(START.0 / 1000)];
    let refused =
        [START.minus(91 * DAY), Timestamp(i64::MIN), START.plus(62 * MINUTE), Timestamp(i64::MAX)];
    let receipt = rig.store.write(&batch_of(times.into_iter().chain(refused).map(at))).unwrap();
    let count = |reason| receipt.refused.count(reason);
    assert_eq!((receipt.kept, count(Reason::TooOld), count(Reason::TooNew)), (2, 3, 2));
    let message = receipt.refused.to_string();
    assert!(message.contains("looks like seconds") && message.contains("ahead"), "{message}");
    assert_eq!(read(&rig.store, &everything(), 9).0[&key("a", "up", &[])].len(), 2);
}

#[test]
fn names_and_timelines_past_one_chunk_come_back() {
    let mut rig = Rig::new();
    let many = (0..700).flat_map(|number| {
        let (name, time) = (format!("{number}"), Timestamp(START.0 - 3 * DAY_MS + number));
        [(key(&name, "up", &[]), time, 1.0), (key("a", "m", &[("id", &name)]), time, 2.0)]
    });
    rig.write(&batch_of(many));
    for _ in 0..2 {
        rig.check();
        for (label, value) in [(INSTANCE_LABEL, "699"), (INSTANCE_LABEL, "329"), ("id", "33")] {
            let selection =
                Selection::new(Selector(vec![Matcher::equal(label, value)]), TimeRange::ALL);
            assert_eq!(read(&rig.store, &selection, 9).0.len(), 1);
        }
        rig.store.settle().unwrap();
    }
}

#[test]
fn a_backlog_over_many_half_hours_stays_bounded() {
    let mut rig = Rig::new();
    for half_hour in 1..=300 {
        rig.write(&reports(START.minus(30 * MINUTE * half_hour), 1));
    }
    assert!(files(&rig.directory.path().join("open")).len() <= 2 * 128);
    rig.check();
}

#[test]
fn a_second_process_is_refused() {
    let rig = Rig::new();
    let second = Store::open(Options::new(rig.directory.path()));
    assert!(matches!(second, Err(StoreError::Locked(_))));
}

#[test]
fn open_minutes_follow_a_change_of_the_window_directory() {
    let (data, window) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let mut model = Model::new();
    for (minute, moved) in (0..).zip([false, true, true, false]) {
        let window_dir = moved.then(|| window.path().to_owned());
        let clock = Arc::new(ManualClock::new(START));
        let store =
            Store::open(Options { data_dir: data.path().into(), window_dir, clock }).unwrap();
        let batch = reports(START.plus(MINUTE * minute), 1);
        store.write(&batch).unwrap();
        apply(&mut model, &batch);
        assert_eq!(read(&store, &everything(), 9).0, model);
    }
    assert_eq!(files(window.path()).len(), 1 + 2 * 2, "a lock and two spans");
}

#[test]
fn a_snapshot_fills_an_empty_store_even_while_the_source_moves_on() {
    let mut source = Rig::new();
    source.write(&reports(START.minus(5 * DAY), 2000));
    source.store.settle().unwrap();
    source.write(&reports(START.minus(HOUR), 60));
    let segments = source.store.snapshot(START).unwrap();
    source.store.settle().unwrap();

    let target = Rig::open(tempfile::tempdir().unwrap(), START, source.model.clone());
    for info in segments.iter().chain(&segments) {
        let mut offset = 0;
        while offset < info.size_bytes {
            let bytes = source.store.read_segment(info.id, offset).unwrap();
            offset =
                target.store.receive_segment(info, offset, &bytes[..bytes.len().min(99)]).unwrap();
        }
    }
    target.check();
    assert_eq!(target.store.snapshot(START).unwrap(), segments);
    target.pass(MINUTE);
    assert_eq!(target.store.status().history_bytes, source.store.status().history_bytes);
    target.check();
}

#[test]
fn a_first_start_on_an_unset_clock_does_not_put_off_expiry() {
    let mut rig = Rig::open(tempfile::tempdir().unwrap(), Timestamp(HOUR_MS), Model::new());
    rig.write(&reports(Timestamp(HOUR_MS), 1));
    rig.clock.jump_to(START);
    rig.write(&reports(START, 1));
    rig.pass(HOUR);
    rig.pass(91 * DAY);
    assert_eq!(rig.store.status().samples, 0);
}

#[test]
fn only_batches_of_the_present_count_as_live() {
    let rig = Rig::new();
    let is_bulk = |from, minutes| rig.store.is_bulk(&reports(from, minutes));
    assert!(
        !is_bulk(START, 1) && !is_bulk(START.minus(MINUTE), 1) && !is_bulk(START.minus(HOUR), 61)
    );
    assert!(is_bulk(START.minus(HOUR), 1) && is_bulk(START.minus(DAY), 1441));
}
