//! Blocking HTTP, over one shared runtime.

use std::sync::{LazyLock, mpsc};

use anyhow::{Result, ensure};
use reqwest::{Client, RequestBuilder};
use tokio::runtime::Runtime;

/// The runtime on which the harness makes its requests.
pub fn runtime() -> &'static Runtime {
    static RUNTIME: LazyLock<Runtime> =
        LazyLock::new(|| Runtime::new().expect("the system can start threads"));
    &RUNTIME
}

/// Runs `future` on [`runtime`] and waits for it. Unlike tokio's, it may be called from async code.
pub fn block_on<T: Send + 'static>(future: impl Future<Output = T> + Send + 'static) -> T {
    let (sender, receiver) = mpsc::channel();
    runtime().spawn(async move { drop(sender.send(future.await)) });
    receiver.recv().expect("the future did not panic")
}

/// The client with which to build a request for [`send`].
pub fn http() -> &'static Client {
    static CLIENT: LazyLock<Client> = LazyLock::new(|| {
        // It fails only if a provider is installed already.
        let _ = twinmon_client::crypto_provider().as_ref().clone().install_default();
        let builder = Client::builder().no_proxy().read_timeout(10 * super::WAIT_MAX);
        builder.build().expect("the settings are valid")
    });
    &CLIENT
}

/// An HTTP response of any status.
#[derive(Clone, Debug)]
pub struct Reply {
    /// The status code.
    pub status: u16,
    /// The whole body.
    pub body: String,
}

impl Reply {
    /// The body if the status is 2xx, and otherwise an error that holds it.
    pub fn success(self) -> Result<String> {
        ensure!(self.status / 100 == 2, "status {}: {}", self.status, self.body);
        Ok(self.body)
    }
}

/// Sends `request` and waits for the whole reply.
pub fn send(request: RequestBuilder) -> Result<Reply> {
    block_on(async {
        let response = request.send().await?;
        let status = response.status().as_u16();
        Ok(Reply { status, body: String::from_utf8(response.bytes().await?.into())? })
    })
}

/// The body of a GET that succeeds.
pub fn get(url: &str) -> Result<String> {
    send(http().get(url))?.success()
}

/// The reply to a POST of `body`.
pub fn post(url: &str, body: impl Into<reqwest::Body>) -> Result<Reply> {
    send(http().post(url).body(body))
}

/// The sum of the metric `name`, which must be there, on the page of metrics at `url`.
pub fn metric(url: &str, name: &str) -> Result<f64> {
    let page = get(url)?;
    let lines = page.lines().filter(|line| line.split([' ', '{']).next() == Some(name));
    let values = lines.map(|line| line.rsplit(' ').next().unwrap_or_default().parse());
    let values = values.collect::<Result<Vec<f64>, _>>()?;
    ensure!(!values.is_empty(), "{url} has no metric {name}");
    Ok(values.iter().sum())
}
