//! What one can ask of a node, wherever it runs.

use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use twinmon_model::{Batch, Receipt, Record, TopologyVersion};

use crate::{Call, Reply, Request};

/// A storage node: the real one, one across the network, or one in a simulation.
#[async_trait]
pub trait Node: Send + Sync + 'static {
    /// Stores `batch`, which was routed by the topology `routed_by`. Writes may overtake each other.
    async fn write(
        &self,
        batch: Arc<Batch>,
        routed_by: TopologyVersion,
    ) -> Result<Receipt, CallError>;

    /// Answers `request`. Dropping the future cancels the work.
    async fn call(&self, request: Request) -> Result<Reply, CallError>;
}

impl dyn Node {
    /// [`Node::call`] with the reply in its own type.
    pub async fn ask<C: Call>(&self, call: C) -> Result<C::Reply, CallError> {
        C::from_reply(self.call(call.into()).await?)
    }
}

/// A way to reach nodes.
#[async_trait]
pub trait Dial: Send + Sync + 'static {
    /// The node at `address`. It connects when it is used, and again whenever it must.
    fn dial(&self, address: &str) -> Arc<dyn Node>;

    /// Tells every node reached that this side is leaving.
    async fn close(&self) {}
}

/// Why a write or a call failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum CallError {
    /// No answer came. A write may or may not have been stored.
    #[error("{0}")]
    Unreachable(String),
    /// The node cannot do it now, for lack of time, memory or disk.
    #[error("{0}")]
    Overloaded(String),
    /// The credential is foreign, revoked, or has another role.
    #[error("{0}")]
    Denied(String),
    /// The request itself is wrong.
    #[error("{0}")]
    Invalid(String),
    /// The node tried and could not.
    #[error("{0}")]
    Failed(String),
    /// The caller routed by an old topology. These are the records of the node's own.
    #[error("the topology has changed")]
    Stale(Vec<Record>),
}

impl CallError {
    /// Whether the same request may succeed later with nobody's help.
    pub fn is_retryable(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Overloaded(_) | Self::Stale(_))
    }

    /// The same kind of error, with its text rewritten by `reword`.
    pub fn reword(mut self, reword: impl FnOnce(&str) -> String) -> Self {
        match &mut self {
            Self::Unreachable(text)
            | Self::Overloaded(text)
            | Self::Denied(text)
            | Self::Invalid(text)
            | Self::Failed(text) => *text = reword(text),
            Self::Stale(_) => {}
        }
        self
    }
}
