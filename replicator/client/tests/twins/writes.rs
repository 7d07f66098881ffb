use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::time::sleep;
use twinmon_client::{Client, call::Missed, model::*};

use crate::memory::{Condition::*, *};

async fn write_ms(client: &Client, minute: u32) -> u128 {
    let (receipt, took_ms) = timed(client.write(batch(0..1, minute..minute + 1))).await;
    assert_eq!(receipt.expect("one twin is well").kept, 2);
    took_ms
}

#[tokio::test(start_paused = true)]
async fn a_busy_twin_holds_writers_back_and_misses_nothing() {
    let cluster = Cluster::new(&["p"]);
    cluster.set(&["p-b"], Busy(Duration::from_millis(900)));
    let client = cluster.client();
    let writes = stream::iter(0..30).map(|minute| write_ms(&client, minute)).buffered(8);
    assert!(writes.collect::<Vec<_>>().await.iter().all(|&took_ms| took_ms >= 900));
    assert_eq!(cluster.node("p-b").stored, stored(&[batch(0..1, 0..30)]));
}

#[tokio::test(start_paused = true)]
async fn a_lost_twin_stalls_writers_once_and_then_hears_what_it_missed() {
    for (condition, stall_ms) in [(Frozen, 400), (Down, 400), (Stuck, 3000)] {
        let cluster = Cluster::new(&["p"]);
        let client = cluster.client();
        assert_eq!(write_ms(&client, 0).await, 0);
        cluster.set(&["p-a"], condition);
        assert_eq!(write_ms(&client, 1).await, stall_ms);
        for minute in 2..5 {
            assert_eq!(write_ms(&client, minute).await, 0);
            sleep(Duration::from_secs(61)).await;
        }
        cluster.set(&["p-a"], Busy(Duration::from_millis(50)));
        assert_eq!(write_ms(&client, 5).await, 0);
        sleep(Duration::from_secs(1)).await;
        assert_eq!(write_ms(&client, 6).await, 50);
        let range = TimeRange::new(Minute(1).start(), Minute(4).start());
        assert_eq!(cluster.node("p-a").missed, Some(Missed { samples: 8, range }));
        assert_eq!(cluster.node("p-b").missed, None);
    }
}

#[tokio::test(start_paused = true)]
async fn a_short_outage_of_one_twin_or_both_loses_no_copy() {
    for nodes in [&["p-a"][..], &["p-a", "p-b"]] {
        let cluster = Cluster::new(&["p"]);
        let client = cluster.client();
        write_ms(&client, 0).await;
        cluster.set(nodes, Down);
        let write = client.write(batch(0..1, 1..2));
        sleep(Duration::from_secs(2)).await;
        cluster.set(nodes, Well);
        write.await.unwrap();
        client.close().await;
        assert_eq!(cluster.node("p-a").stored, stored(&[batch(0..1, 0..2)]));
    }
}

#[tokio::test(start_paused = true)]
async fn the_queue_of_a_frozen_twin_is_bounded() {
    let cluster = Cluster::new(&["p"]);
    ["p-a", "p-b"].iter().for_each(|name| cluster.node(name).only_count = Some(0));
    let (client, large) = (cluster.client(), batch(0..1, 0..125_000));
    cluster.set(&["p-a"], Frozen);
    for _ in 0..25 {
        client.write(large.clone()).await.unwrap();
    }
    cluster.set(&["p-a"], Well);
    client.close().await;
    let fitting = (64 << 20) / large.size_bytes();
    let node = cluster.node("p-a");
    assert_eq!(node.only_count, Some(fitting * large.len()));
    assert_eq!(node.missed.unwrap().samples as usize, (25 - fitting) * large.len());
}

#[tokio::test(start_paused = true)]
async fn with_a_pair_down_the_rest_is_delivered_and_its_part_comes_back() {
    let cluster = Cluster::new(&["east", "west"]);
    cluster.set(&["east-a", "east-b"], Frozen);
    let (client, all) = (cluster.client(), batch(0..40, 0..3));
    let (outcome, took_ms) = timed(client.write(all.clone())).await;
    let error = outcome.unwrap_err();
    assert!(error.is_retryable() && error.to_string().starts_with("pair east: east-a"), "{error}");
    assert!(took_ms < 6000 && error.receipt.kept > 0);
    assert_eq!(error.receipt.kept as usize + error.undelivered.len(), all.len());
    cluster.set(&["east-a", "east-b"], Well);
    client.write(error.undelivered).await.unwrap();
    assert_eq!(read_all(&client).await.unwrap(), stored(&[all]));
}

#[tokio::test(start_paused = true)]
async fn a_stale_client_follows_an_expansion() {
    let cluster = Cluster::new(&["new", "old"]);
    cluster.set_ring(0, 0, &["old"]);
    let (writer, reader) = (cluster.client(), cluster.client());
    writer.write(batch(0..40, 0..5)).await.unwrap();
    reader.topology().await.unwrap();

    cluster.set_ring(1, 10, &["new", "old"]);
    cluster.change_layout(|layout| layout.stage = Some(Stage::Copying));
    assert_eq!(writer.write(batch(0..40, 5..15)).await.unwrap().kept, 800);
    assert_eq!(cluster.node("old-a").stored, stored(&[batch(0..40, 0..15)]));

    cluster.change_layout(|layout| layout.stage = None);
    assert_eq!(writer.write(batch(0..40, 15..20)).await.unwrap().kept, 400);
    let (topology, later) = (writer.topology().await.unwrap(), batch(0..40, 10..20));
    let owner = |server: u32, minute| topology.owner(&later.servers()[server as usize], minute);
    let moved = later.filter(|server, minute| topology.pair(owner(server, minute)).name == "new");
    assert!(!moved.is_empty() && moved.len() < later.len());
    assert_eq!(cluster.node("new-b").stored, stored(&[moved]));
    assert_eq!(read_all(&reader).await.unwrap(), stored(&[batch(0..40, 0..20)]));
}

#[tokio::test(start_paused = true)]
async fn a_client_whose_pair_was_switched_off_asks_the_others() {
    let cluster = Cluster::new(&["new", "old"]);
    cluster.set_ring(0, 0, &["old"]);
    let client = cluster.client();
    write_ms(&client, 0).await;
    cluster.set_ring(1, 10, &["new"]);
    cluster.set(&["old-a", "old-b"], Down);
    client.write(batch(0..1, 10..11)).await.unwrap();
    assert_eq!(cluster.node("new-a").stored, stored(&[batch(0..1, 10..11)]));
}

#[tokio::test(start_paused = true)]
async fn a_wrong_clock_on_one_twin_costs_no_sample_while_the_other_is_away() {
    for wrong in [NOW - 180, NOW + 400 * DAY_MINUTES] {
        let cluster = Cluster::new(&["p"]);
        let (client, good) = (cluster.client(), batch(0..1, NOW..NOW + 1));
        cluster.node("p-a").now = Some(Minute(wrong).start());
        cluster.set(&["p-b"], Down);
        for _ in 0..2 {
            let error = client.write(good.clone()).await.unwrap_err();
            assert!(error.is_retryable() && error.to_string().contains("clock of p-a"), "{error}");
            assert_eq!(error.undelivered.len(), 2);
        }
        let write = client.write(good.clone());
        sleep(Duration::from_secs(2)).await;
        cluster.set(&["p-b"], Well);
        assert_eq!(write.await.unwrap().kept, 2);
        assert_eq!(cluster.node("p-b").stored, stored(&[good]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_wrong_timestamp_is_refused_for_good_while_a_twin_is_down() {
    for (minute, reason) in [
        (NOW + 365 * DAY_MINUTES, Reason::TooNew),
        (NOW - 10 * DAY_MINUTES, Reason::TooOld),
        (1, Reason::TooOld),
    ] {
        let cluster = Cluster::new(&["p"]);
        let client = cluster.client();
        cluster.node("p-a").now = Some(Minute(NOW).start());
        cluster.set(&["p-b"], Down);
        for expected_ms in [5000, 0] {
            let (receipt, took_ms) = timed(client.write(batch(0..1, minute..minute + 1))).await;
            assert_eq!((receipt.unwrap().refused.count(reason), took_ms), (2, expected_ms));
        }
    }
}
