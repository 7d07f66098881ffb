//! When a reader may do without one twin of a pair.
//!
//! The twin that answers first may be the one that lacks samples, since it has less to read. So
//! the other is done without only if it is silent or cannot answer at all, and never for being
//! slow or busy.

use std::{pin::pin, time::Duration};

use futures::future::{Either, select};
use tokio::time::{Instant, sleep};
use twinmon_wire::{Call, CallError};

use crate::{client::Twin, peer::SILENCE_NOTICED};

/// How long a new request waits for a twin that was silent just now, in case it has returned.
pub(crate) const SILENCE_RECHECKED: Duration = Duration::from_millis(150);
/// The pauses after which a busy twin is asked again.
const BUSY_PAUSES: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(400)];

type Answer<C> = Result<<C as Call>::Reply, CallError>;

/// Whether `error` from one twin fails a request whatever the other has answered.
pub(crate) fn is_binding(error: &CallError) -> bool {
    matches!(error, CallError::Stale(_) | CallError::Overloaded(_))
}

/// Asks each twin its call, both at once. One that was silent just before gets `recheck` to return.
pub(crate) async fn ask_both<A: Call, B: Call>(
    first: (&Twin, &A),
    second: (&Twin, &B),
    recheck: Duration,
) -> (Answer<A>, Answer<B>) {
    match select(pin!(first.0.ask(first.1)), pin!(second.0.ask(second.1))).await {
        Either::Left((done, rest)) => finish(first, done, (second.0, rest), recheck).await,
        Either::Right((done, rest)) => {
            let (done, rest) = finish(second, done, (first.0, rest), recheck).await;
            (rest, done)
        }
    }
}

/// Goes on after `twin` is `done` with its `call`, while the `other` is not.
async fn finish<C: Call, T>(
    (twin, call): (&Twin, &C),
    done: Answer<C>,
    (other, rest): (&Twin, impl Future<Output = Result<T, CallError>>),
    recheck: Duration,
) -> (Answer<C>, Result<T, CallError>) {
    let done_at = Instant::now();
    let rest = match &done {
        Ok(_) => other.spare(recheck, rest).await,
        Err(stale @ CallError::Stale(_)) => Err(stale.clone()),
        Err(_) => rest.await,
    };
    // The twins may have been away in turn, and the first be back by now.
    let may_be_back = matches!(done, Err(CallError::Unreachable(_)))
        && rest.as_ref().is_err_and(|error| !is_binding(error))
        && done_at.elapsed() >= SILENCE_NOTICED;
    (if may_be_back { twin.ask(call).await } else { done }, rest)
}

impl Twin {
    /// Asks `call`, and again if the twin is busy.
    pub(crate) async fn ask<C: Call>(&self, call: &C) -> Answer<C> {
        for pause in BUSY_PAUSES {
            match self.peer.ask(call.clone()).await {
                Err(CallError::Overloaded(_)) => sleep(pause).await,
                answer => return answer,
            }
        }
        self.peer.ask(call.clone()).await
    }

    /// Awaits `answer` for as long as this twin answers pings, when the other has given its own.
    pub(crate) async fn spare<T>(
        &self,
        recheck: Duration,
        answer: impl Future<Output = Result<T, CallError>>,
    ) -> Result<T, CallError> {
        tokio::select! {
            biased;
            answer = answer => answer,
            () = self.peer.silence_noticed(recheck) => Err(CallError::Unreachable("no answer".into())),
        }
    }
}
