//! Asks both twins of a pair at once, and does without one that is silent.

use std::{pin::pin, time::Duration};

use futures::future::{Either, select};
use tokio::time::timeout;
use twinmon_model::{PairId, Topology};
use twinmon_wire::{Call, CallError};

use crate::{
    Client,
    client::{Twin, combine},
    peer::SILENCE_NOTICED,
};

/// How long a twin that was silent just now is waited for, in case it has returned.
const SILENCE_RECHECKED: Duration = Duration::from_millis(150);
/// How long a twin that answers pings may take after the other has answered.
const SECOND_TWIN_TIMEOUT: Duration = Duration::from_secs(10);

/// For each of two calls, the node that answered it and the reply. At least one is there.
pub type TwinReplies<T> = [Option<(String, T)>; 2];

impl Client {
    /// Asks the first of `calls` of the twin of `pair` that is likelier to answer, and the second
    /// of the other, if it is enabled. It fails only if neither answers, or the topology is old.
    pub async fn ask_pair<C: Call>(
        &self,
        topology: &Topology,
        pair: PairId,
        calls: [C; 2],
    ) -> Result<TwinReplies<C::Reply>, CallError> {
        let mut twins = self.twins(topology, topology.pair(pair));
        twins.sort_by_cached_key(|twin| twin.peer.was_silent());
        let answers = match (&twins[..], calls) {
            ([first, second], calls) => ask_both(first, second, calls).await.into(),
            ([only], [call, _]) => vec![only.peer.ask(call).await],
            _ => Vec::new(),
        };
        let (mut replies, mut errors) = ([None, None], Vec::new());
        for ((twin, answer), slot) in twins.into_iter().zip(answers).zip(&mut replies) {
            match answer {
                Ok(reply) => *slot = Some((twin.name, reply)),
                Err(stale @ CallError::Stale(_)) => return Err(self.heed(stale)),
                Err(error) => errors.push((twin.name, error)),
            }
        }
        if replies.iter().any(Option::is_some) {
            return Ok(replies);
        }
        Err(self.recheck(topology, combine(errors)).await)
    }
}

async fn ask_both<C: Call>(
    first: &Twin,
    second: &Twin,
    [for_first, for_second]: [C; 2],
) -> [Result<C::Reply, CallError>; 2] {
    match select(pin!(first.peer.ask(for_first)), pin!(second.peer.ask(for_second))).await {
        Either::Left((done, rest)) => {
            let rest = second.follow(is_decisive(&done), rest).await;
            [done, rest]
        }
        Either::Right((done, rest)) => [first.follow(is_decisive(&done), rest).await, done],
    }
}

fn is_decisive<T>(answer: &Result<T, CallError>) -> bool {
    matches!(answer, Ok(_) | Err(CallError::Stale(_)))
}

impl Twin {
    /// Awaits this twin's `answer`, with little patience if it is `dispensable`.
    async fn follow<T>(
        &self,
        dispensable: bool,
        answer: impl Future<Output = Result<T, CallError>>,
    ) -> Result<T, CallError> {
        if !dispensable {
            return answer.await;
        }
        let patience = if self.peer.was_silent() { SILENCE_RECHECKED } else { SILENCE_NOTICED };
        let answer = tokio::select! {
            biased;
            answer = timeout(SECOND_TWIN_TIMEOUT, answer) => answer.ok(),
            () = self.peer.silence(patience) => None,
        };
        answer.unwrap_or_else(|| Err(CallError::Unreachable("no answer".into())))
    }
}
