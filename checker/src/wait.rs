//! Waiting for a node to heal.

use std::time::Duration;

use tokio::time::sleep;
use twinmon_client::{
    CallError, Client,
    call::{CatchUp, GetTopology},
};

const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// Has `node` heal once. If that succeeds, it holds on its disk every sample that its twin had at
/// the time of the call, those of the newest minutes too.
pub async fn catch_up(client: &Client, node: &str) -> Result<(), CallError> {
    // The node may be new, or have moved.
    client.learn(client.ask_any(GetTopology).await?)?;
    client.ask(node, CatchUp).await
}

/// Repeats [`catch_up`] for as long as it fails for a reason that can pass, such as a twin that is
/// down.
pub async fn wait_until_caught_up(client: &Client, node: &str) -> Result<(), CallError> {
    catch_up_while(client, node, async |_| true).await
}

/// Like [`wait_until_caught_up`], but it gives up unless `goes_on` after each such failure.
pub async fn catch_up_while(
    client: &Client,
    node: &str,
    mut goes_on: impl AsyncFnMut(CallError) -> bool,
) -> Result<(), CallError> {
    loop {
        match catch_up(client, node).await {
            Err(error) if error.is_retryable() && goes_on(error.clone()).await => {
                sleep(RETRY_PAUSE).await;
            }
            outcome => return outcome,
        }
    }
}
