//! Servers: what the ring places and digests are kept for.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use xxhash_rust::xxh3::xxh3_64;

use crate::{AttributeRef, NameError};

/// The most bytes in a server's name.
pub const SERVER_BYTES_MAX: usize = 4096;

/// Starts the name of a stand-in server. No UTF-8 text holds this byte.
const STAND_IN: u8 = 0xFF;

/// A monitored machine or process: the `instance` label. Cheap to clone.
///
/// A series without `instance` belongs to one of 256 stand-in servers, chosen by its attribute.
/// It is thereby placed, compared and repaired like any other, and reads back without the label.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Server(Arc<[u8]>);

impl Server {
    /// The server called `name`.
    pub fn new(name: &str) -> Result<Self, NameError> {
        Self::from_bytes(name.as_bytes())
    }

    /// The server of the series `attribute` whose `instance` label is `instance`, maybe empty.
    pub fn of_series(instance: &str, attribute: AttributeRef<'_>) -> Result<Self, NameError> {
        match instance {
            "" => Ok(Self::from_trusted(&Self::stand_in(attribute))),
            _ => Self::new(instance),
        }
    }

    pub(crate) fn stand_in(attribute: AttributeRef<'_>) -> [u8; 2] {
        [STAND_IN, xxh3_64(attribute.as_bytes()) as u8]
    }

    /// Checks and takes back the bytes of [`Self::as_bytes`].
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, NameError> {
        match bytes {
            [] => Err(NameError::EmptyServer),
            [STAND_IN, _] => Ok(Self::from_trusted(bytes)),
            _ if bytes.len() > SERVER_BYTES_MAX => Err(NameError::ServerTooLong(bytes.len())),
            _ if str::from_utf8(bytes).is_err() => Err(NameError::NotUtf8),
            _ => Ok(Self::from_trusted(bytes)),
        }
    }

    /// Takes back bytes that [`Self::as_bytes`] gave. Others yield odd names, but never a panic.
    pub fn from_trusted(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }

    /// The stored form, whose order is the order of servers.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The `instance` label, which is empty for a stand-in.
    pub fn instance(&self) -> &str {
        Self::instance_of(&self.0)
    }

    /// [`Self::instance`] of a server in its stored form.
    pub fn instance_of(bytes: &[u8]) -> &str {
        str::from_utf8(bytes).unwrap_or_default()
    }

    /// The same in every process and release: the ring and digests rest on it.
    pub fn stable_hash(&self) -> u64 {
        xxh3_64(&self.0)
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self.0 {
            [STAND_IN, group] => f.pad(&format!("(no instance, group {group})")),
            _ => f.pad(self.instance()),
        }
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Server {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for Server {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = serde_bytes::ByteBuf::deserialize(deserializer)?;
        Self::from_bytes(&bytes).map_err(D::Error::custom)
    }
}
