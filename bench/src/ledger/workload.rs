//! Random writes and reads for a few servers: live, late, overwriting and in bulk.

use rand::{RngExt, SeedableRng, rngs::StdRng};
use twinmon_model::{
    Attribute, Batch, BatchBuilder, INSTANCE_LABEL, Matcher, Minute, Selection, Selector, Server,
    TimeRange, Timestamp,
};

/// A source of random batches and selections.
#[derive(Debug)]
pub struct Workload {
    random: StdRng,
    servers: Vec<Server>,
    attributes: Vec<Attribute>,
}

impl Workload {
    /// A workload over `servers` servers, whose names do not depend on the seed.
    pub fn new(seed: u64, servers: usize) -> Self {
        let server = |at| Server::new(&format!("s{at}")).expect("the name is valid");
        let attribute = |name| Attribute::new(name, []).expect("the name is valid");
        Self {
            random: StdRng::seed_from_u64(seed),
            servers: (0..servers).map(server).collect(),
            attributes: ["load", "memory", "rare"].map(attribute).into(),
        }
    }

    /// Samples of a few servers: mostly in the minute `now`, else from `oldest` on, and often near
    /// one of the `edges`.
    pub fn batch(&mut self, oldest: Minute, now: Minute, edges: &[Minute]) -> Batch {
        let random = &mut self.random;
        let minutes: Vec<u32> = match random.random_range(0..200) {
            // More half hours than a node keeps open for one batch.
            0 => (0..20).map(|at| now.0 - 31 * at).collect(),
            1..10 => vec![random.random_range(oldest.0..=now.0)],
            10..30 => vec![now.0 - random.random_range(1..10)],
            30..70 if !edges.is_empty() => {
                let edge = edges[random.random_range(0..edges.len())];
                (edge.0 - 2..edge.0 + 2).collect()
            }
            _ => vec![now.0],
        };
        let mut builder = BatchBuilder::default();
        for _ in 0..random.random_range(1..4) {
            let server = &self.servers[random.random_range(0..self.servers.len())];
            // Few offsets, so that some samples of one minute tie on their time.
            let offset_ms = random.random_range(0..4) * 19_999;
            let attributes = &self.attributes[..2 + usize::from(random.random_bool(0.05))];
            for attribute in attributes {
                for &minute in &minutes {
                    let time = Timestamp(Minute(minute).start().0 + offset_ms);
                    let value = f64::from(random.random::<u32>()) / 100.0;
                    builder.sample(server, attribute.view(), time, value);
                }
            }
        }
        builder.finish()
    }

    /// One server or all, over the minutes up to `now`, or now and then over all time.
    pub fn selection(&mut self, now: Minute) -> Selection {
        let server = &self.servers[self.random.random_range(0..self.servers.len())];
        let one = Selector(vec![Matcher::equal(INSTANCE_LABEL, server.instance())]);
        let recent = TimeRange::minutes(Minute(now.0 - 12), Minute(now.0 + 1));
        match self.random.random_range(0..40) {
            0 => Selection::new(Selector::default(), TimeRange::ALL),
            1..5 => Selection::new(one, TimeRange::ALL),
            5..15 => Selection::new(one, recent),
            _ => Selection::new(Selector::default(), recent),
        }
    }
}
