//! Pages from a real store.

use std::sync::Arc;

use twinmon_model::*;
use twinmon_service::{SINGLE_NODE, SINGLE_PAIR, Service};
use twinmon_store::{Options, Store};
use twinmon_wire::{
    CallError, Node,
    call::{DigestPage, ReadPage},
};

const NOW: Timestamp = Timestamp(1_700_000_000_000);

fn series(count: usize) -> Vec<Series> {
    let series = |at: usize| {
        let attribute = Attribute::new(&format!("m{}", at % 3), []).expect("a valid name");
        let server = Server::new(&format!("s{at}")).expect("a valid name");
        let sample = |age| Sample::new(Timestamp(NOW.0 - age * MINUTE_MS), at as f64 / 7.0);
        Series {
            key: SeriesKey { attribute, server },
            column: (0..=at as i64 % 200).map(sample).collect(),
        }
    };
    let mut all: Vec<_> = (0..count).map(series).collect();
    all.sort_by(|one, other| one.key.cmp(&other.key));
    all
}

#[tokio::test]
async fn twins_that_store_the_same_samples_differently_cut_the_same_pages() {
    let (all, directories) = (series(500), [(); 2].map(|()| tempfile::tempdir().unwrap()));
    let twins = directories.each_ref().map(|directory| {
        let mut options = Options::new(directory.path().to_owned());
        options.clock = Arc::new(ManualClock::new(NOW));
        let store = Store::open(options).unwrap();
        store
            .apply_records(Topology::found(&[(SINGLE_PAIR.into(), vec!["a:1".into()])], NOW))
            .unwrap();
        Service::inline(SINGLE_NODE, store).unwrap()
    });
    let mut builder = BatchBuilder::default();
    all.iter()
        .for_each(|one| builder.column(&one.key.server, one.key.attribute.view(), &one.column));
    let (batch, routed_by) = (Arc::new(builder.finish()), twins[0].known().topology.version());
    for twin in &twins {
        let stale = twin.write(batch.clone(), TopologyVersion::default()).await;
        assert!(matches!(stale, Err(CallError::Stale(_))) && twin.store().status().samples == 0);
        twin.write(batch.clone(), routed_by).await.unwrap();
    }
    twins[1].store().settle().unwrap();

    let [first, second] = twins.map(|twin| twin as Arc<dyn Node>);
    let range = TimeRange::new(Timestamp(0), Timestamp(NOW.0 - 30 * MINUTE_MS));
    let selection = Selection::new(Selector::default(), range);
    let mut request = ReadPage { selection, after: None, cost_max: 150_000, routed_by };
    let mut pages = Vec::new();
    while pages.is_empty() || request.after.is_some() {
        let page = first.ask(request.clone()).await.unwrap();
        let digest = DigestPage(request.clone());
        let (own, other) = (first.ask(digest.clone()).await, second.ask(digest).await);
        assert_eq!((&own, &page.more_after), (&other, &own.clone().unwrap().more_after));
        pages.push(page.series().unwrap());
        request.after = page.more_after;
    }
    let mut expected = all;
    expected.iter_mut().for_each(|series| series.column.trim(range));
    expected.retain(|series| !series.column.is_empty());
    assert!(pages.len() > 3);
    assert_eq!(pages.concat(), expected);
}
