//! From a request's body to acknowledged samples, the same for every format.

use std::{sync::Arc, time::Duration};

use axum::http::StatusCode;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use twinmon_client::CallError;
use twinmon_formats::{
    Dialect, Intake, Options, Packing, Reader, RemoteWriteReader, TextReader, UnpackError,
};
use twinmon_model::Receipt;

use crate::{Gateway, bodies::Received, failure::Failure};

/// The most bytes in the body of a write, packed or unpacked.
pub const WRITE_BYTES_MAX: usize = 32 << 20;
/// A body up to this size is parsed in about a millisecond, too little to hand to another thread.
const SMALL_BYTES_MAX: usize = 1 << 20;
const SMALL_WRITES_MAX: usize = 64;
const LARGE_WRITES_MAX: usize = 2;
/// How long a write waits for its turn.
const QUEUE_TIME_MAX: Duration = Duration::from_secs(10);
const IDLE_WORKSPACES_MAX: usize = 8;

/// What a body holds.
pub(crate) enum Format {
    RemoteWrite,
    Text { content_type: String },
}

impl Format {
    fn name(&self) -> &'static str {
        match self {
            Self::RemoteWrite => "remote_write",
            Self::Text { .. } => "prometheus_text",
        }
    }

    fn reader<'a>(&self, bytes: &'a [u8]) -> Box<dyn Reader + Send + 'a> {
        match self {
            Self::RemoteWrite => Box::new(RemoteWriteReader::new(bytes)),
            Self::Text { content_type } => {
                Box::new(TextReader::new(bytes, Dialect::of(content_type, bytes)))
            }
        }
    }
}

/// One write request.
pub(crate) struct Write {
    pub(crate) format: Format,
    pub(crate) packing: Packing,
    pub(crate) options: Options,
    pub(crate) body: Received,
}

/// What became of a write whose body could be unpacked.
#[derive(Default)]
pub(crate) struct Outcome {
    pub(crate) receipt: Receipt,
    /// What stopped it before its end.
    pub(crate) failure: Option<Failure>,
}

/// Bounds the writes in progress, and keeps the buffers of small ones.
pub(crate) struct Ingest {
    small_turns: Arc<Semaphore>,
    large_turns: Arc<Semaphore>,
    idle: Mutex<Vec<Workspace>>,
}

#[derive(Default)]
struct Workspace {
    unpacked: Vec<u8>,
    intake: Box<Intake>,
}

impl Default for Ingest {
    fn default() -> Self {
        Self {
            small_turns: Arc::new(Semaphore::new(SMALL_WRITES_MAX)),
            large_turns: Arc::new(Semaphore::new(LARGE_WRITES_MAX)),
            idle: Mutex::default(),
        }
    }
}

impl Write {
    pub(crate) async fn run(self, gateway: Arc<Gateway>) -> Result<Outcome, Failure> {
        let Ingest { small_turns, large_turns, idle } = &gateway.ingest;
        let turn = wait_for_turn(small_turns).await?;
        let mut workspace = idle.lock().pop().unwrap_or_default();
        let outcome = self.store(&gateway, &mut workspace, SMALL_BYTES_MAX).await;
        if let mut idle = idle.lock()
            && idle.len() < IDLE_WORKSPACES_MAX
        {
            idle.push(workspace);
        }
        drop(turn);
        if !matches!(outcome, Err(UnpackError::TooLarge { size_bytes: ..=WRITE_BYTES_MAX, .. })) {
            return outcome.map_err(unpack_failure);
        }
        let (turn, runtime) =
            (wait_for_turn(large_turns).await?, tokio::runtime::Handle::current());
        let outcome = tokio::task::spawn_blocking(move || {
            // Held here, since this goes on even if the sender hangs up.
            let _turn = turn;
            runtime.block_on(self.store(&gateway, &mut Workspace::default(), WRITE_BYTES_MAX))
        });
        let failed = |error| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, error);
        outcome.await.map_err(failed)?.map_err(unpack_failure)
    }

    async fn store(
        &self,
        gateway: &Gateway,
        Workspace { unpacked, intake }: &mut Workspace,
        bytes_max: usize,
    ) -> Result<Outcome, UnpackError> {
        let mut reader = self.format.reader(self.packing.unpack(&self.body, bytes_max, unpacked)?);
        intake.restart(self.options.clone());
        let (mut outcome, mut more) = (Outcome::default(), true);
        while more && outcome.failure.is_none() {
            match reader.fill(intake) {
                Ok(remains) => more = remains,
                Err(error) => outcome.failure = Some(Failure::bad_request(error)),
            }
            let parsed = intake.finish();
            gateway.metadata.learn(parsed.metadata);
            outcome.receipt.refused.absorb(parsed.refused);
            if parsed.batch.is_empty() {
                continue;
            }
            outcome.receipt.absorb(gateway.client.write(parsed.batch).await.unwrap_or_else(
                |error| {
                    let status = match error.cause {
                        _ if error.is_retryable() => StatusCode::SERVICE_UNAVAILABLE,
                        CallError::Invalid(_) => StatusCode::BAD_REQUEST,
                        // An operator can mend it, and senders keep what they cannot deliver.
                        _ => StatusCode::INTERNAL_SERVER_ERROR,
                    };
                    outcome.failure = Some(Failure::new(status, &error));
                    error.receipt
                },
            ));
        }
        gateway.metrics.count_samples(self.format.name(), &outcome.receipt);
        Ok(outcome)
    }
}

async fn wait_for_turn(turns: &Arc<Semaphore>) -> Result<OwnedSemaphorePermit, Failure> {
    match tokio::time::timeout(QUEUE_TIME_MAX, turns.clone().acquire_owned()).await {
        Ok(Ok(turn)) => Ok(turn),
        _ => Err(Failure::unavailable("too many writes are in progress")),
    }
}

fn unpack_failure(error: UnpackError) -> Failure {
    match error {
        UnpackError::TooLarge { size_bytes, .. } => {
            let error = UnpackError::TooLarge { size_bytes, bytes_max: WRITE_BYTES_MAX };
            Failure::new(StatusCode::PAYLOAD_TOO_LARGE, error)
        }
        UnpackError::Corrupt { .. } => Failure::bad_request(error),
    }
}
