//! The ring: consistent hashing with virtual nodes.
//!
//! The circle of hashes is cut into 2^20 equal arcs, and in each arc a pair has as many virtual
//! nodes as its weight. A server belongs to the next virtual node in its arc, wrapping round within
//! the arc. A virtual node's place follows from its pair's name and its arc, so the few that matter
//! are computed at each look-up: there are millions, which makes shares even, and no table.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{PairId, Server};

/// The greatest weight of a pair. A look-up takes time in proportion to the sum of the weights.
pub const WEIGHT_MAX: u32 = 100;

const ARC_BITS: u32 = 20;

/// Assigns every server to one of some pairs. Stored data depends on it never changing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ring {
    /// One entry for each unit of weight. Never empty.
    seeds: Vec<(u64, PairId)>,
}

impl Ring {
    /// A ring of pairs given with their names and weights, unless no pair has any weight.
    pub fn new<'a>(pairs: impl IntoIterator<Item = (PairId, &'a str, u32)>) -> Option<Self> {
        let mut seeds = Vec::new();
        for (pair, name, weight) in pairs {
            let seed = |unit| (xxh3_64_with_seed(name.as_bytes(), u64::from(unit)), pair);
            seeds.extend((0..weight).map(seed));
        }
        (!seeds.is_empty()).then_some(Self { seeds })
    }

    /// The pair that `server` belongs to.
    pub fn owner(&self, server: &Server) -> PairId {
        let hash = server.stable_hash();
        let (arc, place) = (hash >> (64 - ARC_BITS), hash << ARC_BITS);
        let distance = |seed: u64| mix(seed.wrapping_add(arc)).wrapping_sub(place);
        let next = self.seeds.iter().min_by_key(|(seed, _)| distance(*seed));
        next.unwrap_or(&self.seeds[0]).1
    }

    /// The fraction of all servers that `pair` can expect.
    pub fn share(&self, pair: PairId) -> f64 {
        let weight = self.seeds.iter().filter(|(_, owner)| *owner == pair).count();
        weight as f64 / self.seeds.len() as f64
    }
}

/// The finaliser of SplitMix64.
fn mix(mut word: u64) -> u64 {
    word = (word ^ (word >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    word = (word ^ (word >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    word ^ (word >> 31)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn ring(weights: &[u32]) -> Ring {
        let names: Vec<_> = (0..weights.len()).map(|at| format!("pair{at}")).collect();
        Ring::new((0..weights.len()).map(|at| (PairId(at), &*names[at], weights[at]))).unwrap()
    }

    fn servers(count: usize) -> Vec<Server> {
        (0..count).map(|at| Server::new(&format!("web-{at}.example:9100")).unwrap()).collect()
    }

    #[test]
    fn every_pair_is_within_five_percent_of_its_share() {
        let servers = servers(200_000);
        for weights in (2..=32).map(|pairs| vec![1; pairs]).chain([vec![1, 2, 5], vec![100, 30]]) {
            let (ring, mut counts) = (ring(&weights), vec![0.0; weights.len()]);
            servers.iter().for_each(|server| counts[ring.owner(server).0] += 1.0);
            for (at, count) in counts.into_iter().enumerate() {
                let ratio = count / servers.len() as f64 / ring.share(PairId(at));
                assert!((0.95..1.05).contains(&ratio), "pair {at} of {weights:?}: {ratio}");
            }
        }
    }

    #[test]
    fn a_new_pair_takes_servers_and_no_others_move() {
        let servers = servers(20_000);
        let weights: Vec<_> = (0..32).map(|at| 1 + at % 3).collect();
        for pairs in 1..32 {
            let (before, after) = (ring(&weights[..pairs]), ring(&weights[..=pairs]));
            let moved = servers.iter().filter(|server| before.owner(server) != after.owner(server));
            let heirs: BTreeSet<_> = moved.map(|server| after.owner(server)).collect();
            assert_eq!(heirs, [PairId(pairs)].into());
        }
    }
}
