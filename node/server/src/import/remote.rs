//! `twinmon import --remote-read`: the past of a Prometheus, one step of time after another.

use std::{
    fs,
    io::{self, Cursor, IsTerminal, Read},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use reqwest::{Response, Url, header::CONTENT_TYPE};
use tokio::{runtime::Handle, sync::mpsc};
use twinmon_client::{Access, Client, Role};
use twinmon_formats::{Intake, Options, Reader, RemoteReadReader, Span, remote_read_request};
use twinmon_model::{Batch, Receipt, TimeRange, Timestamp, parse_duration};

use super::{
    bookmark::{Bookmark, Position},
    conclude, send,
};

/// How long the source may be silent.
const SILENCE_MAX: Duration = Duration::from_secs(300);

#[derive(clap::Args)]
#[group(id = "remote")]
pub struct Args {
    /// Read from a Prometheus instead, such as http://localhost:9090/api/v1/read. Run the same
    /// command again to resume
    #[arg(long, value_name = "URL", requires_all = ["selector", "from", "to"])]
    #[arg(conflicts_with_all = ["files", "end_at", "format"])]
    pub remote_read: Option<String>,
    /// The series to read, such as '{job="node"}', or '{__name__=~".+"}' for all
    #[arg(
        long = "match",
        value_name = "SELECTOR",
        requires = "remote_read",
        conflicts_with = "files"
    )]
    selector: Option<String>,
    /// The first instant to read, such as -1h, 2026-05-01T12:00 (UTC) or Unix seconds
    #[arg(long, value_name = "T", requires = "remote_read", conflicts_with = "files")]
    #[arg(allow_hyphen_values = true, value_parser = crate::values::parse_time)]
    from: Option<Timestamp>,
    /// The last instant to read
    #[arg(long, value_name = "T", requires = "remote_read", conflicts_with = "files")]
    #[arg(allow_hyphen_values = true, value_parser = crate::values::parse_time)]
    to: Option<Timestamp>,
    /// How much time to ask for at once
    #[arg(long, value_name = "D", default_value = "1d", value_parser = parse_duration)]
    step: Duration,
    /// Holds a bearer token for the source. A user and password go in the URL
    #[arg(long, value_name = "FILE", requires = "remote_read", conflicts_with = "files")]
    remote_token_file: Option<PathBuf>,
}

pub async fn run(args: &super::Args, options: Options) -> anyhow::Result<()> {
    let Args {
        remote_read: Some(url),
        selector: Some(selector),
        from: Some(from),
        to: Some(to),
        ..
    } = &args.remote
    else {
        bail!("--remote-read needs --match, --from and --to");
    };
    let (range, step_ms) = (TimeRange::new(*from, *to), args.remote.step.as_millis() as i64);
    ensure!(from <= to, "--from {from} is after --to {to}");
    ensure!(step_ms >= 60_000, "--step is at least 1m");
    let source = Arc::new(Source::new(&args.remote, url, selector, options)?);
    let (mut client, mut bookmark) = (None, None);
    if !args.dry_run {
        let access = Access::find(args.access.access.as_deref(), Role::Write)?;
        let Options { server, labels, dropped, .. } = &source.options;
        let job = format!("{:?}", (url, selector, range, server, labels, dropped, &access.token));
        client.insert(Client::connect(access)?).topology().await.context("nothing was imported")?;
        bookmark = Some(Bookmark::new(&job)?);
    }
    let resumed = bookmark.as_ref().and_then(Bookmark::load);
    let resumed = resumed.inspect(|position| eprintln!("resuming from {}", position.next));
    let mut position = resumed.unwrap_or(Position { next: *from, receipt: Receipt::default() });
    let style = ProgressStyle::with_template("{wide_bar} {percent}% {eta} {prefix}")?;
    let progress = ProgressBar::new(to.0.abs_diff(from.0)).with_style(style);
    let copied = async {
        while position.next <= *to {
            let next =
                position.next.0.saturating_add(step_ms - position.next.0.rem_euclid(step_ms));
            let step = TimeRange::new(position.next, Timestamp(next - 1).min(*to));
            let receipt = source.clone().copy(step, client.as_ref(), &progress).await?;
            let is_news = receipt != Receipt::default();
            position.receipt.absorb(receipt);
            position.next = Timestamp(next);
            bookmark.as_ref().map_or(Ok(()), |bookmark| bookmark.save(&position))?;
            let done = format!("{} samples up to {}", position.receipt.kept, step.to);
            if is_news && !io::stderr().is_terminal() {
                eprintln!("{done}");
            }
            progress.set_prefix(done);
            progress.set_position(step.to.0.abs_diff(from.0));
        }
        anyhow::Ok(bookmark.as_ref().map_or(Ok(()), Bookmark::remove)?)
    };
    let stopped = copied.await.err().map(|error| {
        format!(
            "{}: {error:#}\nrun the same command again to resume from {}",
            source.name, position.next
        )
    });
    progress.finish_and_clear();
    if let Some(client) = client {
        client.close().await;
    }
    conclude(
        &position.receipt,
        (Span::default(), &Default::default()),
        args.dry_run,
        Vec::from_iter(stopped),
    )
}

struct Source {
    http: reqwest::Client,
    url: Url,
    /// The URL without what may be secret.
    name: String,
    token: Option<String>,
    selector: twinmon_model::Selector,
    options: Options,
}

impl Source {
    fn new(args: &Args, url: &str, selector: &str, options: Options) -> anyhow::Result<Self> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = url.context("--remote-read takes a URL like http://HOST:9090/api/v1/read")?;
        if url.path() == "/" {
            url.set_path("/api/v1/read");
        }
        let token = args.remote_token_file.as_ref().map(|path| {
            fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
        });
        // It fails only if a provider is installed already.
        let _ = Arc::unwrap_or_clone(twinmon_client::crypto_provider()).install_default();
        let mut http = reqwest::Client::builder().no_proxy().read_timeout(SILENCE_MAX);
        if url.scheme() == "http" {
            // A small machine may have no certificates.
            http = http.tls_certs_only([]);
        }
        Ok(Self {
            http: http.connect_timeout(Duration::from_secs(10)).build()?,
            name: format!("{}{}", url.origin().ascii_serialization(), url.path()),
            token: token.transpose()?,
            selector: twinmon_query::parse_selector(selector).context("bad selector")?,
            url,
            options,
        })
    }

    /// Succeeds once all of `range` is stored or refused. Without a client it only counts.
    async fn copy(
        self: Arc<Self>,
        range: TimeRange,
        client: Option<&Client>,
        progress: &ProgressBar,
    ) -> anyhow::Result<Receipt> {
        let (response, runtime) = (self.ask(range).await?, Handle::current());
        let (sender, batches) = mpsc::channel(1);
        let sender = client.is_some().then_some(sender);
        let reading = tokio::task::spawn_blocking(move || {
            self.read(Body { response, runtime, chunk: Cursor::default() }, range, sender)
        });
        let mut receipt = Receipt::default();
        if let Some(client) = client {
            send::send_all(client, batches, &mut receipt, progress).await?;
        }
        receipt.absorb(reading.await??);
        Ok(receipt)
    }

    async fn ask(&self, range: TimeRange) -> anyhow::Result<Response> {
        let mut request = (self.http.post(self.url.clone()))
            .header(CONTENT_TYPE, "application/x-protobuf")
            .header("content-encoding", "snappy")
            .header("x-prometheus-remote-read-version", "0.1.0")
            .body(remote_read_request(&self.selector, range)?);
        if let Some(token) = &self.token {
            request = request.bearer_auth(token.trim());
        }
        let mut response = request.send().await.map_err(reqwest::Error::without_url)?;
        if !response.status().is_success() {
            let said = response.chunk().await.ok().flatten().unwrap_or_default();
            let said = String::from_utf8_lossy(&said[..said.len().min(400)]);
            bail!("it answered {}: {:?}", response.status(), said.trim());
        }
        Ok(response)
    }

    /// Gives what was refused, and with no `sender` what could have been sent.
    fn read(
        &self,
        body: Body,
        range: TimeRange,
        sender: Option<mpsc::Sender<Batch>>,
    ) -> anyhow::Result<Receipt> {
        let content_type = body.response.headers().get(CONTENT_TYPE).map(|value| value.as_bytes());
        let content_type = String::from_utf8_lossy(content_type.unwrap_or_default()).into_owned();
        let mut reader = RemoteReadReader::new(body, &content_type, range)?;
        let (mut intake, mut receipt) = (Intake::new(self.options.clone()), Receipt::default());
        loop {
            let more = reader.fill(&mut intake)?;
            let parsed = intake.finish();
            receipt.refused.absorb(parsed.refused);
            match &sender {
                None => receipt.kept += parsed.batch.len() as u64,
                Some(_) if parsed.batch.is_empty() => {}
                Some(sender) => sender.blocking_send(parsed.batch)?,
            }
            if !more {
                return Ok(receipt);
            }
        }
    }
}

/// A response for a blocking thread to read.
struct Body {
    response: Response,
    runtime: Handle,
    chunk: Cursor<Vec<u8>>,
}

impl Read for Body {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.position() == self.chunk.get_ref().len() as u64 {
            let chunk = self.runtime.block_on(self.response.chunk());
            match chunk.map_err(|error| io::Error::other(error.without_url()))? {
                Some(chunk) => self.chunk = Cursor::new(chunk.into()),
                None => return Ok(0),
            }
        }
        self.chunk.read(buffer)
    }
}
