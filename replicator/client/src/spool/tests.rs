use std::{cell::RefCell, fs, future::ready};

use tempfile::{TempDir, tempdir};
use tokio::time::timeout;
use twinmon_model::{
    Attribute, AttributeList, BatchBuilder, Minute, Reason, Report, STALE_BITS, Sample, Server,
    Timestamp,
};

use super::*;

const HOUR: Duration = Duration::from_secs(3600);

/// A report of which a tenth changes from minute to minute.
fn report(server: &str, minute: u32, len: u32) -> Batch {
    let names: Vec<_> = (0..len)
        .map(|at| Attribute::new("node_total", [("device", &*format!("disk{at}"))]).unwrap())
        .collect();
    let values: Vec<_> =
        (0..len).map(|at| f64::from(at * 7919 + if at % 10 == 0 { minute } else { 0 })).collect();
    let mut builder = BatchBuilder::default();
    let report = Report {
        server: &Server::new(server).unwrap(),
        time: Minute(minute).start(),
        attributes: &AttributeList::new(names.iter().map(Attribute::view)),
        values: &values,
    };
    builder.report(report).unwrap();
    builder.finish()
}

fn samples(batch: &Batch) -> Vec<(Server, Attribute, Sample)> {
    let mut all = Vec::new();
    batch.for_each(|server, name, sample| all.push((server.clone(), name.to_attribute(), sample)));
    all
}

fn minute(batch: &Batch) -> u32 {
    batch.time_span().unwrap().1.minute().0
}

fn open(directory: &TempDir) -> Spool {
    Spool::open(directory.path(), Spool::BYTES_DEFAULT).unwrap()
}

fn files(directory: &TempDir) -> Vec<PathBuf> {
    let listing = fs::read_dir(directory).unwrap();
    let mut paths: Vec<_> = listing.map(|file| file.unwrap().path()).collect();
    paths.sort();
    paths
}

/// Delivers for an hour of virtual time, and returns what `answer` accepted, with when.
async fn run(
    spool: &Spool,
    answer: impl Fn(&Batch) -> Result<Receipt, Undelivered>,
) -> Vec<(Instant, Batch)> {
    let accepted = RefCell::new(Vec::new());
    let send = |batch| {
        ready(answer(&batch).inspect(|_| accepted.borrow_mut().push((Instant::now(), batch))))
    };
    timeout(HOUR, spool.deliver(send)).await.unwrap_err();
    accepted.into_inner()
}

async fn drain(spool: &Spool) -> Vec<Batch> {
    run(spool, |_| Ok(Receipt::default())).await.into_iter().map(|(_, batch)| batch).collect()
}

#[tokio::test(start_paused = true)]
async fn every_kind_of_row_survives_a_restart_bit_for_bit() {
    let mut builder = BatchBuilder::default();
    let name = |text| Attribute::new(text, [("ü", "\"\n")]).unwrap();
    let server = Server::of_series("", name("a").view()).unwrap();
    for (at, bits) in [STALE_BITS, 1 << 63, u64::MAX, 1].into_iter().enumerate() {
        let time = Timestamp(at as i64 * 60_001);
        builder.sample(&server, name("run").view(), time, f64::from_bits(bits));
    }
    for text in ["x", "y", "z"] {
        builder.sample(&Server::new("服务器").unwrap(), name(text).view(), Timestamp(-5), 0.1);
    }
    let pushed = [builder.finish(), report("a", 1, 50), report("a", 2, 50), report("b", 2, 3)];
    let directory = tempdir().unwrap();
    let spool = open(&directory);
    pushed.iter().for_each(|batch| spool.push(batch));
    drop(spool);

    let delivered: Vec<_> = drain(&open(&directory)).await.iter().rev().map(samples).collect();
    assert_eq!(delivered, pushed.iter().map(samples).collect::<Vec<_>>());
    assert_eq!(files(&directory), [] as [PathBuf; 0]);
}

#[tokio::test(start_paused = true)]
async fn fresh_data_goes_first_and_the_backlog_is_paced() {
    let directory = tempdir().unwrap();
    let spool = open(&directory);
    (0..300).for_each(|minute| spool.push(&report("a", minute, 500)));
    assert!(spool.status().bytes < 300 * 500, "over a byte a sample: {}", spool.status());
    drop(spool);

    let spool = open(&directory);
    spool.push(&report("a", 300, 500));
    let start = Instant::now();
    let sent = run(&spool, |_| Ok(Receipt::default())).await;
    assert!(sent.iter().map(|(_, batch)| minute(batch)).eq((0..=300).rev()));
    assert_eq!(sent[0].0, start);
    assert_eq!((sent[300].0 - sent[1].0).as_secs(), 299);
}

#[tokio::test(start_paused = true)]
async fn a_batch_pushed_during_a_replay_overtakes_it() {
    let directory = tempdir().unwrap();
    let spool = open(&directory);
    (0..100).for_each(|minute| spool.push(&report("a", minute, 5)));
    let push = async {
        sleep(Duration::from_millis(50_500)).await;
        spool.push(&report("a", 100, 5));
        Instant::now()
    };
    let (sent, pushed) = tokio::join!(run(&spool, |_| Ok(Receipt::default())), push);
    assert_eq!(sent.len(), 101);
    assert_eq!(sent.iter().find(|(_, batch)| minute(batch) == 100).unwrap().0, pushed);
    assert_eq!(minute(&sent[100].1), 0);
}

#[tokio::test(start_paused = true)]
async fn a_batch_in_flight_outlives_the_process() {
    let directory = tempdir().unwrap();
    let spool = open(&directory);
    spool.push(&report("a", 7, 5));
    timeout(HOUR, spool.deliver(|_| std::future::pending())).await.unwrap_err();
    drop(spool);
    assert_eq!(drain(&open(&directory)).await.iter().map(minute).collect::<Vec<_>>(), [7]);
}

#[tokio::test(start_paused = true)]
async fn a_dead_pair_keeps_its_batches_and_holds_up_no_other() {
    let directory = tempdir().unwrap();
    let spool = open(&directory);
    (0..20).for_each(|minute| spool.push(&report("alive", minute, 5)));
    (20..40).for_each(|minute| spool.push(&report("dead", minute, 5)));
    let answer = |batch: &Batch| match batch.servers()[0].instance() {
        "alive" => Ok(Receipt::default()),
        _ => Err(Undelivered::Later("no twin answers".into())),
    };
    assert_eq!(run(&spool, answer).await.len(), 20);
    assert!(drain(&spool).await.iter().map(minute).eq((20..40).rev()));
    assert_eq!(spool.status(), SpoolStatus::default());
}

#[tokio::test(start_paused = true)]
async fn what_is_refused_for_good_is_counted_and_not_sent_again() {
    let directory = tempdir().unwrap();
    let spool = open(&directory);
    (0..2).for_each(|minute| spool.push(&report("a", minute, 5)));
    let mut receipt = Receipt::default();
    receipt.refused.add(Reason::TooOld, 2, String::new);
    let answer = |batch: &Batch| match minute(batch) {
        0 => Ok(receipt.clone()),
        _ => Err(Undelivered::Never("too large".into())),
    };
    assert_eq!(run(&spool, answer).await.len(), 1);
    assert_eq!(spool.status(), SpoolStatus { dropped_refused: 7, ..SpoolStatus::default() });
}

#[tokio::test(start_paused = true)]
async fn a_full_spool_drops_the_oldest_and_counts_them() {
    let directory = tempdir().unwrap();
    let spool = Spool::open(directory.path(), 20_000).unwrap();
    (0..200).for_each(|minute| spool.push(&report("a", minute, 100)));
    let on_disk: u64 = files(&directory).iter().map(|path| path.metadata().unwrap().len()).sum();
    let status = spool.status();
    assert!((15_000..=20_000).contains(&on_disk) && status.bytes == on_disk, "{status:?}");
    assert_eq!(status.samples + status.dropped_full, 200 * 100);
    assert!(drain(&spool).await.iter().map(minute).eq((200 - status.batches as u32..200).rev()));
}

#[tokio::test(start_paused = true)]
async fn batches_wait_in_bounded_memory_when_the_disk_refuses_them() {
    let directory = tempdir().unwrap();
    let spool = open(&directory);
    fs::remove_dir(&directory).unwrap();
    let batch = report("a", 0, 10_000);
    (0..60).for_each(|_| spool.push(&batch));
    let status = spool.status();
    assert_eq!((status.write_errors, status.batches, status.dropped_full), (60, 52, 80_000));
    assert_eq!(drain(&spool).await.len(), 52);
}

#[tokio::test(start_paused = true)]
async fn every_cut_and_flipped_byte_is_noticed_and_costs_only_its_file() {
    let directory = tempdir().unwrap();
    let (spool, mut ends) = (open(&directory), Vec::new());
    for minute in 0..3 {
        spool.push(&report("a", minute, 4));
        ends.push(spool.status().bytes as usize);
    }
    drop(spool);
    open(&directory).push(&report("a", 3, 4));
    let paths = files(&directory);
    let (victim, other) = (fs::read(&paths[0]).unwrap(), fs::read(&paths[1]).unwrap());

    for (at, is_cut) in (0..victim.len()).flat_map(|at| [(at, true), (at, false)]) {
        let mut bytes = victim.clone();
        bytes[at] ^= 1 << (at % 8);
        bytes.truncate(if is_cut { at } else { victim.len() });
        fs::write(&paths[0], bytes).unwrap();
        fs::write(&paths[1], &other).unwrap();
        let spool = open(&directory);
        let delivered = drain(&spool).await;
        for batch in &delivered {
            assert_eq!(samples(batch), samples(&report("a", minute(batch), 4)));
        }
        let minutes: Vec<_> = delivered.iter().map(minute).collect();
        let mut intact = (0..3).filter(|&frame| ends[frame as usize] <= at).chain([3]);
        assert!(intact.all(|minute| minutes.contains(&minute)), "byte {at}: {minutes:?}");
        let is_clean_cut = is_cut && (at == 16 || ends.contains(&at));
        assert_eq!(spool.status().damage == 0, is_clean_cut, "byte {at}");
        assert!(files(&directory).is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn files_of_another_version_or_owner_are_left_alone() {
    let directory = tempdir().unwrap();
    let newer = [&b"TWMSPOOL"[..], &2_u32.to_le_bytes(), &(!2_u32).to_le_bytes(), b"..."].concat();
    fs::write(directory.path().join("0000000000000001.spool"), &newer).unwrap();
    fs::write(directory.path().join("2.txt"), &newer).unwrap();
    let spool = open(&directory);
    spool.push(&report("a", 0, 4));
    assert_eq!(drain(&spool).await.len(), 1);
    let left: Vec<_> = files(&directory).iter().map(|path| fs::read(path).unwrap()).collect();
    assert_eq!(left, [newer.clone(), newer]);
}

#[test]
fn a_second_opener_is_refused() {
    let directory = tempdir().unwrap();
    let _first = open(&directory);
    assert!(matches!(Spool::open(directory.path(), 1), Err(SpoolError::InUse(_))));
}

#[test]
fn the_encoding_is_the_documented_one() {
    let u32s = |numbers: &[u32]| numbers.iter().flat_map(|n| n.to_le_bytes()).collect::<Vec<_>>();
    let name = b"node_total\xffdevice\xffdisk0\xff";
    let expected = [
        &u32s(&[1, 1])[..],
        b"a",
        &u32s(&[1, 1, name.len() as u32]),
        name,
        &u32s(&[0, 0, 0, 1, 0]),
        &120_000_i64.to_le_bytes(),
        &2_f64.to_le_bytes(),
    ];
    assert_eq!(encoding::encode(&report("a", 2, 1)).0, expected.concat());
}
