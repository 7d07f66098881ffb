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

/// The client with which to build a request for [`send`].
pub fn http() -> &'static Client {
    static CLIENT: LazyLock<Client> = LazyLock::new(|| {
        // It fails only if a provider is installed already.
        #[expect(deprecated, reason = "reqwest needs a provider, even for plain HTTP")]
        let _ = rustls::crypto::ring::default_provider().install_default();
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
    let (sender, receiver) = mpsc::channel();
    let exchange = async {
        let response = request.send().await?;
        let status = response.status().as_u16();
        anyhow::Ok(Reply { status, body: String::from_utf8(response.bytes().await?.into())? })
    };
    // Not `block_on`, which would panic in an async test.
    runtime().spawn(async move { sender.send(exchange.await) });
    receiver.recv()?
}

/// The body of a GET that succeeds.
pub fn get(url: &str) -> Result<String> {
    send(http().get(url))?.success()
}

/// The reply to a POST of `body`.
pub fn post(url: &str, body: impl Into<reqwest::Body>) -> Result<Reply> {
    send(http().post(url).body(body))
}
