//! Fingerprints of the samples that a fragment read, by which a query compares twins.

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};
use twinmon_model::{Digest, Server};

/// How many buckets servers are spread over: so many that the few servers whose reports are on
/// their way take few others with them.
const BUCKETS: u64 = 8192;

/// Some servers, chosen by hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Bucket(u16);

impl Bucket {
    /// The bucket of `server`.
    pub fn of(server: &Server) -> Self {
        Self::of_hash(server.stable_hash())
    }

    pub(crate) fn of_hash(server_hash: u64) -> Self {
        Self((server_hash % BUCKETS) as u16)
    }
}

/// A set of buckets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Buckets(#[serde(with = "serde_bytes")] Vec<u8>);

impl Buckets {
    /// Every bucket, in order.
    pub fn all() -> impl Iterator<Item = Bucket> {
        (0..BUCKETS as u16).map(Bucket)
    }

    /// Whether `bucket` is in the set.
    pub fn contains(&self, bucket: Bucket) -> bool {
        self.0.get(usize::from(bucket.0 / 8)).is_some_and(|byte| byte >> (bucket.0 % 8) & 1 == 1)
    }
}

impl FromIterator<Bucket> for Buckets {
    fn from_iter<I: IntoIterator<Item = Bucket>>(buckets: I) -> Self {
        let mut bits = vec![0; BUCKETS as usize / 8];
        for Bucket(number) in buckets {
            bits[usize::from(number % BUCKETS as u16 / 8)] |= 1 << (number % 8);
        }
        Self(bits)
    }
}

/// The digest of each bucket in which anything was read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<(Bucket, Digest)>", into = "Vec<(Bucket, Digest)>")]
pub struct Fingerprint(HashMap<Bucket, Digest>);

impl Fingerprint {
    #[inline]
    pub(crate) fn add(&mut self, bucket: Bucket, digest: Digest) {
        *self.0.entry(bucket).or_default() += digest;
    }

    /// The digest of `bucket`, which has no samples if nothing was read there.
    pub fn get(&self, bucket: Bucket) -> Digest {
        self.0.get(&bucket).copied().unwrap_or_default()
    }

    /// The buckets in which anything was read, in no order.
    pub fn iter(&self) -> impl Iterator<Item = (Bucket, Digest)> {
        self.0.iter().map(|(bucket, digest)| (*bucket, *digest))
    }
}

impl From<Vec<(Bucket, Digest)>> for Fingerprint {
    fn from(digests: Vec<(Bucket, Digest)>) -> Self {
        Self(digests.into_iter().collect())
    }
}

impl From<Fingerprint> for Vec<(Bucket, Digest)> {
    fn from(fingerprint: Fingerprint) -> Self {
        fingerprint.0.into_iter().collect()
    }
}
