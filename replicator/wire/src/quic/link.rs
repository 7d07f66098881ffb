//! The client's end of one connection.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use parking_lot::Mutex;
use quinn::{Connection, RecvStream, SendStream};
use tokio::{
    sync::{Semaphore, mpsc, oneshot},
    time::timeout,
};
use twinmon_model::{Batch, Receipt, TopologyVersion};

use super::{
    config::CALLS_MAX,
    frame::{self, Acknowledgement, CALL_STREAM, CLOSED, WRITE_STREAM, WriteFrame, explain, lost},
    lists::SentLists,
};
use crate::{CallError, Reply, Request};

/// A connection on which nothing at all arrives for this long after a ping is given up. QUIC would
/// wait over a minute, repeating its packets ever more rarely.
const PING_TIMEOUT: Duration = Duration::from_secs(2);

type Outcome = oneshot::Sender<Result<Receipt, CallError>>;
type Write = (Arc<Batch>, TopologyVersion, Outcome);
type Unanswered = Mutex<HashMap<u64, Outcome>>;

pub(super) struct Link {
    pub(super) connection: Connection,
    calls: Semaphore,
    writes: OnceLock<mpsc::Sender<Write>>,
}

impl Link {
    pub(super) fn new(connection: Connection) -> Self {
        Self { connection, calls: Semaphore::new(CALLS_MAX as usize), writes: OnceLock::new() }
    }

    pub(super) fn is_open(&self) -> bool {
        self.connection.close_reason().is_none()
    }

    pub(super) async fn write(
        &self,
        batch: Arc<Batch>,
        routed_by: TopologyVersion,
    ) -> Result<Receipt, CallError> {
        let writes = self.writes.get_or_init(|| {
            let (writes, queue) = mpsc::channel(1);
            tokio::spawn(run_write_stream(self.connection.clone(), queue));
            writes
        });
        let (outcome, answer) = oneshot::channel();
        writes
            .send((batch, routed_by, outcome))
            .await
            .map_err(|error| self.failure(lost(error)))?;
        answer.await.map_err(|error| self.failure(lost(error)))?
    }

    pub(super) async fn call(&self, request: Request) -> Result<Reply, CallError> {
        if !matches!(request, Request::Ping(_)) {
            let _turn = self.calls.acquire().await;
            return self.exchange(request).await;
        }
        let received = || self.connection.stats().udp_rx.datagrams;
        let before = received();
        timeout(PING_TIMEOUT, self.exchange(request)).await.unwrap_or_else(|_| {
            if received() == before {
                self.connection.close(CLOSED.into(), b"no answer");
            }
            Err(lost("no answer"))
        })
    }

    /// Dropping this drops the receiving half, which tells the node to stop.
    async fn exchange(&self, request: Request) -> Result<Reply, CallError> {
        let request = frame::encode(&request, 0)?;
        let reply = async {
            let (mut send, mut receive) = open(&self.connection, CALL_STREAM).await?;
            send.write_chunk(request).await.map_err(lost)?;
            drop(send);
            let reply = frame::read(&mut receive).await?;
            receive.read_to_end(0).await.map_err(lost)?;
            Ok(reply)
        };
        frame::decode(&reply.await.map_err(|error| self.failure(error))?)?
    }

    /// The end of the connection, if it has ended, explains more than the stream's `error`.
    fn failure(&self, error: CallError) -> CallError {
        self.connection.close_reason().map_or(error, explain)
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        // Closing again would replace the reason for which it ended.
        if self.is_open() {
            self.connection.close(CLOSED.into(), b"");
        }
    }
}

async fn open(connection: &Connection, kind: u8) -> Result<(SendStream, RecvStream), CallError> {
    let (mut send, receive) = connection.open_bi().await.map_err(explain)?;
    send.write_all(&[kind]).await.map_err(lost)?;
    Ok((send, receive))
}

/// Carries writes until the connection ends. Those still waiting then see their channel close.
async fn run_write_stream(connection: Connection, mut queue: mpsc::Receiver<Write>) {
    let unanswered = Unanswered::default();
    let run = async {
        let (send, receive) = open(&connection, WRITE_STREAM).await?;
        tokio::select! {
            ended = send_writes(send, &mut queue, &unanswered) => ended,
            ended = take_acknowledgements(receive, &unanswered) => ended,
        }
    };
    if let Err(error) = run.await
        && connection.close_reason().is_none()
    {
        connection.close(CLOSED.into(), error.to_string().as_bytes());
    }
}

async fn send_writes(
    mut stream: SendStream,
    queue: &mut mpsc::Receiver<Write>,
    unanswered: &Unanswered,
) -> Result<(), CallError> {
    let (mut lists, mut number) = (SentLists::default(), 0);
    while let Some((batch, routed_by, outcome)) = queue.recv().await {
        let encoded = lists.refer(batch.lists(), |lists| {
            frame::encode(&WriteFrame { routed_by, lists, body: batch.body() }, batch.size_bytes())
        });
        match encoded {
            Ok(frame) => {
                unanswered.lock().insert(number, outcome);
                number += 1;
                stream.write_chunk(frame).await.map_err(lost)?;
            }
            Err(error) => drop(outcome.send(Err(error))),
        }
    }
    Ok(())
}

async fn take_acknowledgements(
    mut stream: RecvStream,
    unanswered: &Unanswered,
) -> Result<(), CallError> {
    loop {
        let (number, result): Acknowledgement = frame::decode(&frame::read(&mut stream).await?)?;
        if let Some(outcome) = unanswered.lock().remove(&number) {
            // The writer may have stopped waiting.
            let _ = outcome.send(result);
        }
    }
}
