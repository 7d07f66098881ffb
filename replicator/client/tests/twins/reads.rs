use futures::StreamExt;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use twinmon_client::{ReadError, model::*};

use crate::memory::{Condition::*, *};

#[tokio::test(start_paused = true)]
async fn twins_that_agree_send_each_page_once() {
    let cluster = Cluster::new(&["p"]);
    let (client, all) = (cluster.client(), batch(0..20, 0..3));
    client.write(all.clone()).await.unwrap();
    assert_eq!(read_all(&client).await.unwrap(), stored(&[all]));
    assert_eq!(cluster.node("p-a").pages_sent + cluster.node("p-b").pages_sent, 40 / 7 + 1);
}

#[tokio::test(start_paused = true)]
async fn whatever_either_twin_of_any_pair_holds_is_read() {
    for seed in 0..40 {
        let mut random = StdRng::seed_from_u64(seed);
        let cluster = Cluster::new(&["p", "q"]);
        let mut parts = Vec::new();
        for node in ["p-a", "p-b", "q-a", "q-b"] {
            let chance = [0.0, 0.1, 0.5, 1.0][random.random_range(0..4)];
            parts.push(batch(0..30, 0..3).filter(|_, _| random.random_bool(chance)));
            cluster.node(node).stored = stored(&parts[parts.len() - 1..]);
        }
        assert_eq!(read_all(&cluster.client()).await.unwrap(), stored(&parts), "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_twin_delays_a_read_once_and_counts_again_the_moment_it_returns() {
    for (silent, other) in [("p-a", "p-b"), ("p-b", "p-a")] {
        let cluster = Cluster::new(&["p"]);
        let (client, halves) = (cluster.client(), [batch(0..50, 0..1), batch(0..50, 1..2)]);
        cluster.node(other).stored = stored(&halves[..1]);
        cluster.node(silent).stored = stored(&halves[1..]);
        cluster.set(&[silent], Frozen);
        for expected_ms in [400, 150] {
            let (read, took_ms) = timed(read_all(&client)).await;
            assert_eq!((read.unwrap(), took_ms), (stored(&halves[..1]), expected_ms));
        }
        cluster.set(&[silent], Well);
        assert_eq!(read_all(&client).await.unwrap(), stored(&halves));
    }
}

#[tokio::test(start_paused = true)]
async fn a_pair_that_is_down_fails_only_the_reads_that_need_it() {
    let cluster = Cluster::new(&["east", "west"]);
    let client = cluster.client();
    client.write(batch(0..20, 0..1)).await.unwrap();
    cluster.set(&["east-a", "east-b"], Down);
    let error = read_all(&client).await.unwrap_err();
    assert!(matches!(&error, ReadError::Pair { pair, .. } if pair == "east"), "{error}");

    let server = cluster.node("west-a").stored.keys().next().unwrap().server.clone();
    let selector = Selector(vec![Matcher::equal(INSTANCE_LABEL, server.instance())]);
    let page = client.read(Selection::new(selector, TimeRange::ALL)).next().await;
    assert_eq!(page.unwrap().unwrap().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn damage_is_an_error_unless_the_other_twin_makes_up_for_it() {
    let (whole, part) = (stored(&[batch(0..9, 0..2)]), stored(&[batch(0..9, 0..1)]));
    for (damaged, other) in [("p-a", "p-b"), ("p-b", "p-a")] {
        let cluster = Cluster::new(&["p"]);
        let client = cluster.client();
        cluster.node(damaged).stored = part.clone();
        cluster.node(damaged).unreadable = vec!["segment 7".into()];
        let expected = Err(ReadError::Damaged(vec![format!("{damaged}: segment 7")]));
        assert_eq!(read_all(&client).await, expected, "the other twin is empty");
        cluster.node(other).stored = whole.clone();
        assert_eq!(read_all(&client).await.unwrap(), whole);

        cluster.set(&[other], Down);
        let pages = client.read(Selection::new(Selector::default(), TimeRange::ALL));
        let mut pages: Vec<_> = pages.collect().await;
        assert_eq!(pages.pop().unwrap().err(), expected.err());
        assert_eq!(pages.into_iter().flat_map(Result::unwrap).count(), part.len());
    }
}

#[tokio::test(start_paused = true)]
async fn a_twin_that_has_caught_up_makes_up_for_damage_however_little_it_finds() {
    // Nothing matches, or a write under way has reached only the damaged twin.
    for on_damaged in [Stored::new(), stored(&[batch(0..2, 0..1)])] {
        let cluster = Cluster::new(&["p"]);
        cluster.node("p-a").stored = on_damaged.clone();
        cluster.node("p-a").unreadable = vec!["segment 7".into()];
        cluster.node("p-b").healing.caught_up_at = Some(Timestamp(1));
        assert_eq!(read_all(&cluster.client()).await, Ok(on_damaged));

        cluster.node("p-b").healing.pending = Some(twinmon_client::call::Cause::Missed);
        assert!(matches!(read_all(&cluster.client()).await, Err(ReadError::Damaged(_))));
    }
}
