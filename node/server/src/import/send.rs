//! Delivers batches, several at a time, through short outages.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use indicatif::ProgressBar;
use tokio::sync::mpsc;
use twinmon_client::{Client, WriteError};
use twinmon_model::{Batch, Receipt};

/// Enough to keep a node compressing while the next batch travels.
const WRITES_IN_FLIGHT: usize = 2;
/// How long one batch is tried again before the import stops.
const RETRY_TIME_MAX: Duration = Duration::from_secs(60);
const PAUSE_MAX: Duration = Duration::from_secs(2);

/// Sends what arrives on `batches`, adding to `receipt`, until they end or one is undeliverable.
pub async fn send_all(
    client: &Client,
    mut batches: mpsc::Receiver<Batch>,
    receipt: &mut Receipt,
    progress: &ProgressBar,
) -> anyhow::Result<()> {
    let mut writes = stream::poll_fn(|context| batches.poll_recv(context))
        .map(|batch| send(client, batch, progress))
        .buffer_unordered(WRITES_IN_FLIGHT);
    while let Some((delivered, failure)) = writes.next().await {
        receipt.absorb(delivered);
        progress.set_message(format!("{} kept", receipt.kept));
        if let Some(error) = failure {
            anyhow::bail!("the import stopped, and can safely be run again: {error}");
        }
    }
    Ok(())
}

async fn send(
    client: &Client,
    mut batch: Batch,
    progress: &ProgressBar,
) -> (Receipt, Option<WriteError>) {
    let (mut receipt, mut pause) = (Receipt::default(), Duration::from_millis(100));
    let mut first_failure = None;
    loop {
        let mut error = match client.write(batch).await {
            Ok(delivered) => {
                receipt.absorb(delivered);
                return (receipt, None);
            }
            Err(error) => error,
        };
        receipt.absorb(std::mem::take(&mut error.receipt));
        if !error.is_retryable() {
            return (receipt, Some(error));
        }
        let since = first_failure.get_or_insert_with(|| {
            progress.suspend(|| eprintln!("{error}; trying again"));
            Instant::now()
        });
        if since.elapsed() > RETRY_TIME_MAX {
            return (receipt, Some(error));
        }
        batch = error.undelivered;
        tokio::time::sleep(pause).await;
        pause = (2 * pause).min(PAUSE_MAX);
    }
}
