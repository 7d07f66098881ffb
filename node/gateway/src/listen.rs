//! Accepts connections and ends them.

use std::{pin::pin, time::Duration};

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

use crate::repoll::repoll;

const CONNECTIONS_MAX: usize = 16_384;
/// The most bytes in a request's line and headers, and in a connection's read buffer.
const HEAD_BYTES_MAX: usize = 128 << 10;
/// How long a connection may wait for its next request. Senders come once a minute.
const IDLE_MAX: Duration = Duration::from_secs(150);
const HANDSHAKE_TIME_MAX: Duration = Duration::from_secs(10);
/// How long a refused sender may go on sending before the connection is reset.
const LINGER: Duration = Duration::from_secs(5);
/// How long requests in progress may take at shutdown.
const GRACE: Duration = Duration::from_secs(5);

pub(crate) async fn accept_until(
    listener: TcpListener,
    router: Router,
    tls: Option<TlsAcceptor>,
    shutdown: impl Future<Output = ()>,
) {
    let (stop, stopping) = watch::channel(());
    let (mut connections, mut shutdown) = (JoinSet::new(), pin!(shutdown));
    loop {
        let accepted = tokio::select! {
            () = &mut shutdown => break,
            Some(_) = connections.join_next() => continue,
            accepted = listener.accept() => accepted,
        };
        match accepted {
            Ok((stream, _)) if connections.len() < CONNECTIONS_MAX => {
                connections.spawn(connection(
                    stream,
                    router.clone(),
                    tls.clone(),
                    stopping.clone(),
                ));
            }
            Ok(_) => {}
            Err(error) => {
                // Usually for lack of file descriptors, which asking again at once would not cure.
                tracing::warn!("cannot accept an HTTP connection: {error}");
                sleep(Duration::from_millis(500)).await;
            }
        }
    }
    drop((listener, stop));
    let _ = timeout(GRACE, connections.join_all()).await;
}

/// Errors are the sender's own affair: it has gone, or does not speak HTTP.
async fn connection(
    mut stream: TcpStream,
    router: Router,
    tls: Option<TlsAcceptor>,
    mut stopping: watch::Receiver<()>,
) {
    let _ = stream.set_nodelay(true);
    match tls {
        None => speak_http(&mut stream, router, &mut stopping).await,
        Some(tls) => {
            let secured = tokio::select! {
                secured = timeout(HANDSHAKE_TIME_MAX, tls.accept(&mut stream)) => secured,
                _ = stopping.changed() => return,
            };
            let Ok(Ok(secured)) = secured else { return };
            speak_http(secured, router, &mut stopping).await;
        }
    }
    // Closing with a refused body unread would reset the connection, and lose the reason.
    let mut nowhere = tokio::io::sink();
    tokio::select! {
        _ = timeout(LINGER, tokio::io::copy(&mut stream, &mut nowhere)) => {}
        _ = stopping.changed() => {}
    }
}

async fn speak_http(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    router: Router,
    stopping: &mut watch::Receiver<()>,
) {
    let mut connection = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE_MAX)
            .max_buf_size(HEAD_BYTES_MAX)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router))
    );
    tokio::select! {
        _ = repoll(&mut connection) => {}
        _ = stopping.changed() => {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }
}
