//! Feeding any system by Prometheus remote write.

use std::{iter, ops::Range, rc::Rc, time::Duration};

use anyhow::{Result, bail};
use reqwest::StatusCode;
use tokio::{sync::mpsc, task::JoinHandle};
use twinmon_model::{Sample, Series};

use super::protobuf::{Labels, Request, instance};
use crate::{
    fleet::{Reporter, mix},
    harness::{block_on, http, runtime},
};

const SHARDS: usize = 4;
const REQUEST_SAMPLES: usize = 2_000;
const BULK_REQUEST_SAMPLES: usize = 200_000;
const RETRY_PAUSE: Duration = Duration::from_millis(30);
const RETRIES_MAX: u32 = 1_000;

/// Sends the next `steps` of every server as Prometheus does: each series belongs to one of four
/// shards, and each shard has one request of 2,000 samples in flight.
pub fn remote_reports(url: &str, reporter: &mut Reporter, steps: Range<u32>) -> Result<()> {
    let mut shards = Shards::new(url);
    // Each server's labels are encoded when its list changes, and shared if the list is.
    let mut encoded = vec![(0, Rc::<[Labels]>::from([])); reporter.fleet().plan().servers];
    for _ in steps {
        for server in 0..reporter.fleet().plan().servers {
            let report = reporter.next(server);
            let fingerprint = report.attributes.fingerprint();
            if encoded[0].0 == fingerprint {
                encoded[server] = encoded[0].clone();
            } else if encoded[server].0 != fingerprint {
                encoded[server] =
                    (fingerprint, report.attributes.iter().map(Labels::new).collect());
            }
            let labels = &encoded[server].1;
            let instance = instance(report.server);
            for (position, (labels, &value)) in labels.iter().zip(report.values).enumerate() {
                let shard = &mut shards.0[mix(server as u64, position as u64) as usize % SHARDS];
                let sample = Sample { time: report.time, value };
                shard.request.push(labels, &instance, iter::once(sample));
                shard.send_at(REQUEST_SAMPLES)?;
            }
        }
        // Prometheus sends a part-filled request after five seconds, long before the next minute.
        shards.0.iter_mut().try_for_each(|shard| shard.send_at(1))?;
    }
    shards.finish()
}

/// Sends whole series, as a backfill does.
pub fn remote_series(url: &str, all: impl IntoIterator<Item = Series>) -> Result<()> {
    let mut shards = Shards::new(url);
    let mut turn = 0;
    for Series { key, column } in all {
        let shard = &mut shards.0[turn % SHARDS];
        let labels = Labels::new(key.attribute.view());
        shard.request.push(&labels, &instance(&key.server), column.iter());
        shard.send_at(BULK_REQUEST_SAMPLES)?;
        turn += usize::from(shard.request.samples == 0);
    }
    shards.finish()
}

struct Shards([Shard; SHARDS]);

impl Shards {
    fn new(url: &str) -> Self {
        Self(std::array::from_fn(|_| {
            let (queue, bodies) = mpsc::channel(2);
            let sender = runtime().spawn(send_each(url.to_owned(), bodies));
            Shard { request: Request::default(), queue, sender: Some(sender) }
        }))
    }

    fn finish(mut self) -> Result<()> {
        self.0.iter_mut().try_for_each(|shard| shard.send_at(1))?;
        let senders = self.0.map(|shard| shard.sender);
        senders.into_iter().flatten().try_for_each(|sender| block_on(sender)?)
    }
}

struct Shard {
    request: Request,
    queue: mpsc::Sender<Vec<u8>>,
    sender: Option<JoinHandle<Result<()>>>,
}

impl Shard {
    /// Queues the request, if it holds at least `samples`.
    #[inline]
    fn send_at(&mut self, samples: usize) -> Result<()> {
        if self.request.samples >= samples
            && self.queue.blocking_send(self.request.finish()?).is_err()
            && let Some(failed) = self.sender.take()
        {
            block_on(failed)??;
        }
        Ok(())
    }
}

async fn send_each(url: String, mut bodies: mpsc::Receiver<Vec<u8>>) -> Result<()> {
    while let Some(body) = bodies.recv().await {
        for attempt in 0.. {
            let request = http()
                .post(&url)
                .header("Content-Type", "application/x-protobuf")
                .header("Content-Encoding", "snappy")
                .header("X-Prometheus-Remote-Write-Version", "0.1.0");
            let response = request.body(body.clone()).send().await?;
            match response.status() {
                status if status.is_success() => break,
                StatusCode::SERVICE_UNAVAILABLE if attempt < RETRIES_MAX => {
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
                status => bail!("{url} answered {status}: {}", response.text().await?),
            }
        }
    }
    Ok(())
}
