//! Keeps a future that wakes itself on its own thread.
//!
//! hyper passes a request's body through a channel whose two ends are in one task. Tokio takes
//! each such wake-up for a wish to yield and rouses a sleeping thread, which costs more than
//! parsing a small write.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU8, Ordering::SeqCst},
    },
    task::{Context, Poll, Wake, Waker},
};

use futures::task::AtomicWaker;

/// After this many polls in a row, other tasks get their turn.
const POLLS_MAX: usize = 8;

const POLLING: u8 = 1;
const WOKEN: u8 = 2;

#[derive(Default)]
struct Signal {
    state: AtomicU8,
    task: AtomicWaker,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.state.fetch_or(WOKEN, SeqCst) & POLLING == 0 {
            self.task.wake();
        }
    }
}

/// Runs `future`, and polls it again at once whenever it was woken during a poll.
pub(crate) async fn repoll<F: Future>(future: F) -> F::Output {
    let (mut future, signal) = (pin!(future), Arc::new(Signal::default()));
    let waker = Waker::from(signal.clone());
    poll_fn(|context| {
        signal.task.register(context.waker());
        for _ in 0..POLLS_MAX {
            signal.state.swap(POLLING, SeqCst);
            let outcome = future.as_mut().poll(&mut Context::from_waker(&waker));
            if signal.state.swap(0, SeqCst) & WOKEN == 0 || outcome.is_ready() {
                return outcome;
            }
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_wake_ups_from_outside_or_past_the_limit_reach_the_task() {
        for (self_wakes, reaches_task) in [(POLLS_MAX - 1, false), (POLLS_MAX, true)] {
            let (task, kept) = (Arc::new(Signal::default()), AtomicWaker::new());
            let was_woken = || task.state.swap(0, SeqCst) == WOKEN;
            let mut left = self_wakes;
            let mut future = pin!(repoll(poll_fn(|context| {
                kept.register(context.waker());
                if left > 0 {
                    left -= 1;
                    context.waker().wake_by_ref();
                }
                Poll::<()>::Pending
            })));
            let waker = Waker::from(task.clone());
            assert!(future.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
            assert_eq!(was_woken(), reaches_task);
            kept.wake();
            assert!(was_woken());
        }
    }
}
