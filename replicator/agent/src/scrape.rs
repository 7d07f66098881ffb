//! Reads one Prometheus exporter.

use std::time::Instant;

use anyhow::{Context, Result, anyhow, bail, ensure};
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use tokio::time::timeout;
use tracing::{info, warn};
use twinmon_formats::{Dialect, Intake, Options, Reader, TextReader};
use twinmon_model::{Batch, Refusals, Timestamp};

use crate::{reporter::Reporter, settings::Target};

const BODY_BYTES_MAX: usize = 32 << 20;
const SAMPLES_MAX: usize = 200_000;

/// An HTTP client for `targets`.
pub fn http_client(targets: &[Target]) -> Result<reqwest::Client> {
    // It fails only if a provider is installed already.
    (*twinmon_client::crypto_provider()).clone().install_default().ok();
    // As in Prometheus, the proxy that the environment names is not for exporters.
    let mut builder = reqwest::Client::builder()
        .no_proxy()
        .user_agent(concat!("twinmon-agent/", env!("CARGO_PKG_VERSION")));
    if targets.iter().all(|target| target.url.scheme() == "http") {
        // The system's certificates cost memory, and a small machine may have none.
        builder = builder.tls_certs_only([]);
    }
    builder.build().context("cannot set up HTTP")
}

/// One target, from round to round.
pub struct Scraper {
    target: Target,
    http: reqwest::Client,
    reporter: Reporter,
    /// Whether the last round was up and had nothing refused. Only changes are logged.
    health: (bool, bool),
}

impl Scraper {
    /// A scraper of `target`.
    pub fn new(target: Target, http: reqwest::Client) -> Self {
        Self { reporter: Reporter::new(target.server.clone()), target, http, health: (true, true) }
    }

    /// The target's series with `up` and its kin. If it fails, its series are marked stale.
    pub async fn scrape(&mut self, time: Timestamp) -> Batch {
        let start = Instant::now();
        let mut intake = Intake::new(Options { time, ..self.target.options.clone() });
        let outcome = match timeout(self.target.timeout, self.fetch()).await {
            Ok(Ok((dialect, body))) => self.parse(time, dialect, &body, &mut intake),
            Ok(Err(error)) => Err(error),
            Err(_) => Err(anyhow!("no whole answer within {:?}", self.target.timeout)),
        };
        self.log(&outcome);
        if outcome.is_err() {
            self.reporter.discard();
        }
        let up = outcome.is_ok();
        let (samples, refused) = outcome.unwrap_or_default();
        let health = [
            ("up", f64::from(up)),
            ("scrape_duration_seconds", start.elapsed().as_micros() as f64 / 1e6),
            ("scrape_samples_scraped", samples as f64),
            ("scrape_samples_post_metric_relabeling", samples as f64),
            ("scrape_samples_refused", refused.total() as f64),
            ("scrape_series_added", self.reporter.added() as f64),
        ];
        for (name, value) in health {
            if let Err(error) = intake.sample(name, &[], value) {
                warn!("left out {name}: {error}");
            }
        }
        // Added last, so that a target cannot speak for its own health.
        self.reporter.add(time, &intake.finish().batch);
        self.reporter.finish(time)
    }

    async fn fetch(&self) -> Result<(Dialect, Vec<u8>)> {
        let request = (self.http.get(self.target.url.clone()))
            .header(ACCEPT, "text/plain;version=0.0.4,*/*;q=0.1")
            .header(
                "X-Prometheus-Scrape-Timeout-Seconds",
                self.target.timeout.as_secs_f64().to_string(),
            );
        let mut response = request.send().await.map_err(reqwest::Error::without_url)?;
        ensure!(response.status().is_success(), "it answered {}", response.status());
        let mut body = Vec::new();
        let announced = response.content_length().unwrap_or(0) as usize;
        while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
            let size = announced.max(body.len() + chunk.len());
            ensure!(size <= BODY_BYTES_MAX, "its answer is over {BODY_BYTES_MAX} bytes");
            body.extend_from_slice(&chunk);
        }
        let content_type = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
        Ok((Dialect::of(content_type.unwrap_or_default(), &body), body))
    }

    /// Returns how many samples were read, and the lines that were not.
    fn parse(
        &mut self,
        time: Timestamp,
        dialect: Dialect,
        body: &[u8],
        intake: &mut Intake,
    ) -> Result<(usize, Refusals)> {
        let mut reader = TextReader::new(body, dialect);
        let (mut samples, mut refused) = (0, Refusals::default());
        loop {
            let more = reader.fill(intake);
            let parsed = intake.finish();
            samples += parsed.batch.len();
            ensure!(samples <= SAMPLES_MAX, "it has more than {SAMPLES_MAX} samples");
            refused.absorb(parsed.refused);
            self.reporter.add(time, &parsed.batch);
            match more? {
                true => {}
                false if samples == 0 && !refused.is_empty() => {
                    bail!("no metrics in it: {refused}")
                }
                false => return Ok((samples, refused)),
            }
        }
    }

    fn log(&mut self, outcome: &Result<(usize, Refusals)>) {
        let health = (outcome.is_ok(), outcome.as_ref().is_ok_and(|(_, bad)| bad.is_empty()));
        if std::mem::replace(&mut self.health, health) == health {
            return;
        }
        let target = format!("job {:?} on {}", self.target.job, self.target.server);
        match outcome {
            Ok((_, refused)) if refused.is_empty() => info!("{target} is well again"),
            Ok((_, refused)) => warn!("{target} is up, with {refused}"),
            Err(error) => warn!("{target} is down: {error:#}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{
        io::{BufRead, BufReader, Write},
        net::TcpListener,
        thread,
    };

    use super::*;
    use crate::{reporter::tests::lines, settings::tests::settings};

    /// Scrapes an exporter that gives each of `replies` in turn, and then keeps silent.
    async fn scrape_each(timeout: &str, replies: Vec<String>) -> Vec<Vec<String>> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let words = format!("--scrape j=http://{address}/ --scrape-timeout {timeout}");
        let mut targets = settings(&words).unwrap().targets;
        let http = http_client(&targets).unwrap();
        let mut scraper = Scraper::new(targets.remove(0), http);
        let count = replies.len() as i64;
        thread::spawn(move || {
            let mut open = Vec::new();
            for (reply, stream) in replies.into_iter().zip(listener.incoming()) {
                let mut stream = stream.unwrap();
                BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
                stream.write_all(reply.as_bytes()).ok();
                open.push(stream);
            }
            listener.accept().ok();
        });
        let mut rounds = Vec::new();
        for minute in 0..count {
            let mut lines = lines(&scraper.scrape(Timestamp(minute * 60_000 + 1)).await);
            lines.retain(|line| !line.starts_with("scrape_") || line.contains("refused"));
            rounds.push(lines.iter().map(|line| line.replace(r#"{job="j"}"#, "")).collect());
        }
        rounds
    }

    fn reply(status: u16, length: usize, body: &str) -> String {
        format!(
            "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}"
        )
    }

    fn ok(body: &str) -> String {
        reply(200, body.len(), body)
    }

    #[tokio::test]
    async fn a_bad_line_costs_itself_and_a_failure_marks_the_series_stale() {
        let body = "a 1\nup 7\nbroken{ 2\ntimed 3 5000\nb{instance=\"x\"} 4\n";
        let rounds = scrape_each("45s", vec![ok(body), reply(500, 4, "a 9\n"), ok("a 5\n")]).await;
        let b = r#"b{exported_instance="x",job="j"}"#;
        let (live, stale) = (format!("{b} 4"), format!("{b} stale"));
        assert_eq!(rounds[0], ["a 1", &live, "scrape_samples_refused 1", "timed 3", "up 1"]);
        assert_eq!(rounds[1], ["a stale", &stale, "scrape_samples_refused 0", "up 0"]);
        assert_eq!(rounds[2], ["a 5", "scrape_samples_refused 0", "up 1"]);
    }

    #[tokio::test]
    async fn an_exporter_that_is_too_large_too_slow_or_none_at_all_is_down() {
        let endless = "HTTP/1.1 200 X\r\n\r\na 1\n".to_owned() + &"#".repeat(BODY_BYTES_MAX);
        let large = vec![ok(&"a 1\n".repeat(SAMPLES_MAX + 1)), endless, ok("<html>\n")];
        let slow = vec![reply(200, 100, "a 1\n"), String::new()];
        for round in [scrape_each("45s", large).await, scrape_each("200ms", slow).await].concat() {
            assert_eq!(round, ["scrape_samples_refused 0", "up 0"]);
        }
    }
}
