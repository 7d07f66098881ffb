//! Data directories of released formats, which every later build must open whole.

use super::*;

fn fixture(version: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("fixtures/format-{version}"))
}

/// What each fixture holds: history, a sealed day in the window, and an open span.
fn batches() -> [Batch; 4] {
    let odd = [f64::from_bits(STALE_BITS), f64::from_bits(0xFFF8_0000_0000_1234), -0.0, 1e-300];
    let odd = (1..).zip(odd).map(|(minutes, value)| {
        (
            key("", "温度", &[("位置", "a\n\"b\"")]),
            START.minus(100 * DAY + 2 * MINUTE * minutes),
            value,
        )
    });
    let days = [reports(START.minus(100 * DAY), 600), reports(START.minus(2 * HOUR), 70)];
    let [history, window] = days;
    [batch_of(odd), history, window, reports(START, 2)]
}

#[test]
fn every_released_format_opens_whole() {
    let mut model = Model::new();
    batches().iter().for_each(|batch| apply(&mut model, batch));
    for version in 1..=crate::FORMAT_VERSION {
        let copy = copy_of(&fixture(version));
        // The records must come from RocksDB, not from their spare copy.
        fs::remove_file(copy.path().join("records.spare")).unwrap();
        let rig = Rig::open(copy, START, model.clone());
        assert_eq!(retention(&rig.store.records()), 400 * DAY);
        let status = rig.store.status();
        assert!(status.history_bytes > 0 && status.sealed_bytes > 0 && status.open_bytes > 0);
        rig.check();
        rig.store.settle().unwrap();
        rig.check();
    }
}

#[test]
#[ignore = "run once for each new format version; it never replaces a fixture"]
fn write_the_fixture_of_a_new_format() {
    let target = fixture(crate::FORMAT_VERSION);
    fs::create_dir_all(target.parent().unwrap()).unwrap();
    fs::create_dir(&target).unwrap();
    let mut rig = Rig::new();
    rig.set_retention("400d");
    let [sealed @ .., open] = batches();
    sealed.iter().for_each(|batch| rig.write(batch));
    rig.store.settle().unwrap();
    rig.write(&open);
    drop(rig.store);
    for file in files(rig.directory.path()) {
        let name = file.file_name().unwrap().to_str().unwrap();
        if !["LOG", "LOCK", "OPTIONS"].iter().any(|needless| name.starts_with(needless)) {
            let copy = target.join(file.strip_prefix(rig.directory.path()).unwrap());
            fs::create_dir_all(copy.parent().unwrap()).unwrap();
            fs::copy(&file, copy).unwrap();
        }
    }
}
