//! Who is asking, and what the cluster's records say of them.

use std::{collections::HashMap, fmt, str::FromStr};

use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use twinmon_model::{Record, Records, Timestamp};

const PREFIX: &str = "credential/";

/// What a credential is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Writes samples.
    Write,
    /// Reads samples and status.
    Read,
    /// Does anything.
    Admin,
    /// Writes, reads, and exchanges records.
    Node,
}

impl Role {
    /// Every role.
    pub const ALL: [Self; 4] = [Self::Write, Self::Read, Self::Admin, Self::Node];

    /// Whether this role may do what needs `needed`.
    pub fn allows(self, needed: Role) -> bool {
        self == needed || self == Self::Admin || (self == Self::Node && needed != Self::Admin)
    }

    /// The word for it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Write => "write",
            Self::Read => "read",
            Self::Admin => "admin",
            Self::Node => "node",
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl FromStr for Role {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let role = Self::ALL.into_iter().find(|role| role.as_str() == text);
        role.ok_or_else(|| format!("{text:?} is not a role; write write, read, admin or node"))
    }
}

/// A name with a role.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Credential {
    /// Whose it is.
    pub name: String,
    /// What it is for.
    pub role: Role,
}

/// The holder of a certificate that the cluster's authority signed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Caller {
    /// What the certificate says.
    pub credential: Credential,
    pub(crate) certificate_sha256: String,
}

/// The record `credential/NAME`. It holds no secret.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Issued {
    pub(crate) role: Role,
    pub(crate) certificate_sha256: String,
    pub(crate) token_sha256: String,
}

impl Issued {
    pub(crate) fn draft(&self, name: &str, records: &Records, now: Timestamp) -> Record {
        records.draft_json(&format!("{PREFIX}{name}"), self, now)
    }
}

/// The credentials that the records know of.
#[derive(Clone, Debug, Default)]
pub struct Credentials {
    /// The hash of the one valid certificate of each name, or `None` once it is revoked.
    certificates: HashMap<String, Option<String>>,
    by_token: HashMap<String, Credential>,
}

impl Credentials {
    /// Reads the records. One that cannot be read counts as revoked.
    pub fn from_records(records: &Records) -> Self {
        let mut all = Self::default();
        for record in records.under(PREFIX) {
            let name = record.key[PREFIX.len()..].to_owned();
            let issued = record.value.as_ref().and_then(|value| serde_json::from_str(value).ok());
            let certificate = issued.map(|issued: Issued| {
                let credential = Credential { name: name.clone(), role: issued.role };
                all.by_token.insert(issued.token_sha256, credential);
                issued.certificate_sha256
            });
            all.certificates.insert(name, certificate);
        }
        all
    }

    /// The record that revokes the credential `name`.
    pub fn draft_revocation(name: &str, records: &Records, now: Timestamp) -> Record {
        records.draft(&format!("{PREFIX}{name}"), None, now)
    }

    /// The record of the credential `name`, be it a revocation.
    pub fn record_of(name: &str, records: &Records) -> Option<Record> {
        let key = format!("{PREFIX}{name}");
        records.under(&key).next().filter(|record| record.key == key).cloned()
    }

    /// Whose HTTP token `token` is. Only hashes are compared, so timing tells nothing of a token.
    pub fn check_token(&self, token: &str) -> Option<Credential> {
        self.by_token.get(&sha256(token.as_bytes())).cloned()
    }

    /// Whether `caller` is neither revoked nor replaced. The authority's signature is enough for a
    /// name whose record has not yet arrived.
    pub fn admits(&self, caller: &Caller) -> bool {
        let valid = self.certificates.get(&caller.credential.name);
        valid.is_none_or(|valid| valid.as_ref() == Some(&caller.certificate_sha256))
    }
}

pub(crate) fn sha256(bytes: &[u8]) -> String {
    hex(digest(&SHA256, bytes).as_ref())
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
