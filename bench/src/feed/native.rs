//! Feeding twinmon through its client library.

use std::{collections::VecDeque, ops::Range};

use anyhow::{Result, anyhow, ensure};
use tokio::task::JoinHandle;
use twinmon_client::Client;
use twinmon_model::{Batch, BatchBuilder, Series};

use crate::{
    fleet::Reporter,
    harness::{block_on, runtime},
};

const BATCH_SAMPLES: usize = 50_000;
const BULK_BATCH_SAMPLES: usize = 1 << 20;
const BATCHES_IN_FLIGHT: usize = 4;

/// Sends the next `steps` of every server, many servers to a batch and one minute after another.
pub fn native_reports(client: &Client, reporter: &mut Reporter, steps: Range<u32>) -> Result<()> {
    let mut pipeline = Pipeline::new(client);
    for _ in steps {
        for server in 0..reporter.fleet().plan().servers {
            pipeline.builder.report(reporter.next(server))?;
            pipeline.send_at(BATCH_SAMPLES)?;
        }
        // A live sender cannot put two minutes in one batch.
        pipeline.send_at(1)?;
    }
    pipeline.finish()
}

/// Sends whole series, as a bulk import does.
pub fn native_series(client: &Client, all: impl IntoIterator<Item = Series>) -> Result<()> {
    let mut pipeline = Pipeline::new(client);
    for Series { key, column } in all {
        pipeline.builder.column(&key.server, key.attribute.view(), &column);
        pipeline.send_at(BULK_BATCH_SAMPLES)?;
    }
    pipeline.finish()
}

/// Sends one batch.
pub fn write(client: &Client, batch: Batch) -> Result<()> {
    block_on(start(client, batch))?
}

fn start(client: &Client, batch: Batch) -> JoinHandle<Result<()>> {
    let (client, sent) = (client.clone(), batch.len() as u64);
    runtime().spawn(async move {
        let receipt = client.write(batch).await.map_err(|error| anyhow!("{error}"))?;
        ensure!(receipt.kept == sent, "kept {} of {sent}: {}", receipt.kept, receipt.refused);
        Ok(())
    })
}

struct Pipeline<'a> {
    client: &'a Client,
    builder: BatchBuilder,
    in_flight: VecDeque<JoinHandle<Result<()>>>,
}

impl<'a> Pipeline<'a> {
    fn new(client: &'a Client) -> Self {
        Self { client, builder: BatchBuilder::default(), in_flight: VecDeque::new() }
    }

    /// Sends what has been built, if that is at least `samples`.
    fn send_at(&mut self, samples: usize) -> Result<()> {
        if self.builder.len() >= samples {
            if self.in_flight.len() == BATCHES_IN_FLIGHT
                && let Some(oldest) = self.in_flight.pop_front()
            {
                block_on(oldest)??;
            }
            self.in_flight.push_back(start(self.client, self.builder.finish()));
        }
        Ok(())
    }

    fn finish(mut self) -> Result<()> {
        self.send_at(1)?;
        self.in_flight.into_iter().try_for_each(|write| block_on(write)?)
    }
}
