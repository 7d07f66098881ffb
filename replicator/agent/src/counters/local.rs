//! The Unix socket of `twinmon-agent add` and the counters library.

use std::{
    convert::Infallible,
    fs::{self, Permissions},
    io::{self, ErrorKind},
    os::unix::{
        fs::{FileTypeExt, PermissionsExt},
        net,
    },
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixListener, UnixStream},
    sync::Semaphore,
    time::{sleep, timeout},
};
use tracing::{info, warn};
use twinmon_counters::{Socket, frame::FRAME_BYTES_MAX};

use super::Counters;

/// Further senders wait in the kernel's queue.
const CONNECTIONS_MAX: usize = 32;
const CONNECTION_TIME_MAX: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Listens at `socket`. If another agent has the default one, this one runs without it for now.
pub fn listen(socket: &Socket) -> Result<Option<UnixListener>> {
    match bind(socket) {
        Err(error) if error.kind() == ErrorKind::AddrInUse && *socket == Socket::default() => {
            warn!("another process takes counters at {socket}; give each agent its own --socket");
            Ok(None)
        }
        outcome => outcome.map(Some).with_context(|| format!("cannot take counters at {socket}")),
    }
}

fn bind(socket: &Socket) -> io::Result<UnixListener> {
    let address = socket.address()?;
    if let Some(path) = address.as_pathname()
        && fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket())
        && net::UnixStream::connect(path).is_err_and(|e| e.kind() == ErrorKind::ConnectionRefused)
    {
        fs::remove_file(path)?;
    }
    let listener = net::UnixListener::bind_addr(&address)?;
    if let Some(path) = address.as_pathname() {
        // Its directory decides who may count, whatever the umask was.
        fs::set_permissions(path, Permissions::from_mode(0o666))?;
    }
    listener.set_nonblocking(true)?;
    info!("taking counters at {socket}");
    UnixListener::from_std(listener)
}

/// Answers senders. Without a listener, it first waits for `socket` to become free.
pub async fn serve(
    mut listener: Option<UnixListener>,
    socket: &Socket,
    counters: &Arc<Counters>,
) -> Infallible {
    let places = Arc::new(Semaphore::new(CONNECTIONS_MAX));
    loop {
        let Some(listening) = &listener else {
            sleep(RETRY_PAUSE).await;
            listener = bind(socket).ok();
            continue;
        };
        let place = places.clone().acquire_owned().await;
        match listening.accept().await {
            Ok((stream, _)) => {
                let answer = timeout(CONNECTION_TIME_MAX, answer(stream, counters.clone()));
                // A sender that gets no reply sends its frame again.
                tokio::spawn(async move { drop((answer.await, place)) });
            }
            Err(error) => {
                warn!("cannot accept a sender of counters: {error}");
                sleep(RETRY_PAUSE).await;
            }
        }
    }
}

async fn answer(mut stream: UnixStream, counters: Arc<Counters>) -> io::Result<()> {
    let mut frame = Vec::new();
    match (&mut stream).take(FRAME_BYTES_MAX as u64).read_to_end(&mut frame).await? {
        // Another agent is looking whether the socket is in use.
        0 => Ok(()),
        _ => stream.write_all(counters.answer(&frame).as_bytes()).await,
    }
}
