//! Where the agent on this machine listens, and one exchange with it.

use std::{
    env, fmt,
    io::{self, Read, Write},
    net::Shutdown,
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixStream},
    },
    time::Duration,
};

use crate::Error;

/// The environment variable that names another socket than the default.
pub const SOCKET_VARIABLE: &str = "TWINMON_AGENT_SOCKET";
/// An abstract socket has no file, so every user finds it and a crash leaves nothing behind.
const DEFAULT: &str = "@twinmon-agent";
const PATIENCE: Duration = Duration::from_secs(5);
const REPLY_BYTES_MAX: u64 = 16 << 10;

/// A Unix socket: a path, or `@` and an abstract name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Socket(String);

impl Socket {
    /// What `$TWINMON_AGENT_SOCKET` names, or else the default.
    pub fn from_environment() -> Self {
        let named = env::var(SOCKET_VARIABLE).ok().filter(|name| !name.is_empty());
        named.map(Self).unwrap_or_default()
    }

    /// Its address, unless the name is too long for one.
    pub fn address(&self) -> io::Result<SocketAddr> {
        match self.0.strip_prefix('@') {
            Some(name) => SocketAddr::from_abstract_name(name),
            None => SocketAddr::from_pathname(&self.0),
        }
    }

    /// Sends one frame, and waits until the agent has it in its journal. After
    /// [`Error::Unconfirmed`] the same frame may be sent again: it counts once.
    pub fn send(&self, frame: &str) -> Result<(), Error> {
        let stream = self.address().and_then(|address| UnixStream::connect_addr(&address));
        let stream = stream.map_err(|error| Error::NoAgent(self.clone(), error))?;
        let unconfirmed = |error| Error::Unconfirmed(self.clone(), error);
        let reply = exchange(stream, frame).map_err(unconfirmed)?;
        match (reply.trim_end(), reply.strip_prefix("refused ")) {
            ("ok", _) => Ok(()),
            (_, Some(cause)) => Err(Error::Refused(cause.trim_end().to_owned())),
            ("busy", _) => Err(unconfirmed(io::Error::other("it is busy"))),
            _ => Err(unconfirmed(io::ErrorKind::UnexpectedEof.into())),
        }
    }
}

fn exchange(mut stream: UnixStream, frame: &str) -> io::Result<String> {
    stream.set_write_timeout(Some(PATIENCE))?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(frame.as_bytes())?;
    stream.shutdown(Shutdown::Write)?;
    io::read_to_string(stream.take(REPLY_BYTES_MAX))
}

impl Default for Socket {
    fn default() -> Self {
        Self(DEFAULT.to_owned())
    }
}

impl From<String> for Socket {
    fn from(name: String) -> Self {
        Self(name)
    }
}

impl fmt::Display for Socket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
