//! The StatsD port.

use std::{
    fs,
    io::{self, ErrorKind},
    net::{SocketAddr, ToSocketAddrs, UdpSocket},
    sync::Arc,
    thread,
};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::io::Interest;
use tracing::info;
use twinmon_counters::frame::{Change, FrameWriter, Origin};
use twinmon_formats::{SignedGauges, StatsdReader, StatsdValue};
use twinmon_model::Refusals;
use xxhash_rust::xxh3::xxh3_64;

use super::{Allowance, Counters};

const DATAGRAM_BYTES_MAX: usize = 1 << 16;
/// Asked of the kernel, which grants at most `net.core.rmem_max`.
const QUEUE_BYTES: usize = 4 << 20;
/// Datagrams that wait together share one write to the journal.
const BURST_DATAGRAMS_MAX: usize = 64;
/// More than the kernel's queue holds, and yet an end, whatever keeps arriving.
const DRAIN_BURSTS_MAX: usize = 256;

/// Where to listen for `address`.
pub fn resolve(address: &str) -> Result<SocketAddr> {
    let advice =
        || format!("cannot take StatsD at {address:?} (write HOST:PORT, as in 127.0.0.1:8125)");
    // StatsD's clients send to IPv4's `localhost`.
    let found = address.to_socket_addrs().with_context(advice)?.min_by_key(SocketAddr::is_ipv6);
    found.with_context(advice)
}

pub struct Statsd {
    socket: UdpSocket,
    counters: Arc<Counters>,
    /// Held from a datagram's receipt until it is counted. Taken before the counters' own lock.
    intake: Mutex<(StatsdReader, Allowance, Vec<u8>)>,
}

impl Statsd {
    /// Listens on a thread of its own, since datagrams would be dropped while a scrape is parsed.
    pub fn start(
        address: &str,
        gauges: SignedGauges,
        counters: Arc<Counters>,
    ) -> Result<Arc<Self>> {
        let socket = UdpSocket::bind(resolve(address)?)
            .with_context(|| format!("cannot take StatsD at {address:?}"))?;
        socket.set_nonblocking(true)?;
        socket2::SockRef::from(&socket).set_recv_buffer_size(QUEUE_BYTES)?;
        info!("taking StatsD at {}", socket.local_addr()?);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let watch = {
            let _context = runtime.enter();
            tokio::net::UdpSocket::from_std(socket.try_clone()?)?
        };
        let intake = (StatsdReader::new(gauges), Allowance::default(), vec![0; DATAGRAM_BYTES_MAX]);
        let statsd = Arc::new(Self { socket, counters, intake: intake.into() });
        let reader = statsd.clone();
        let read_all = move || -> io::Result<()> {
            while reader.burst() {}
            // This has tokio wait for more, and call again.
            Err(ErrorKind::WouldBlock.into())
        };
        let listen = async move { watch.async_io(Interest::READABLE, read_all).await };
        thread::Builder::new().name("statsd".into()).spawn(move || runtime.block_on(listen))?;
        Ok(statsd)
    }

    /// Counts what has arrived by now.
    pub fn drain(&self) {
        (0..DRAIN_BURSTS_MAX).find(|_| !self.burst());
    }

    /// Returns whether more may be waiting.
    fn burst(&self) -> bool {
        let (reader, allowance, buffer) = &mut *self.intake.lock();
        let state = &mut *self.counters.state.lock();
        let mut frame = self.counters.begin(state, Origin::default());
        let (uptime, mut refused) = (self.counters.clock.uptime(), Refusals::default());
        let is_drained = (0..BURST_DATAGRAMS_MAX).any(|_| {
            let Ok(size) = self.socket.recv(buffer) else { return true };
            reader.read(&buffer[..size], state.ledger.minute(), &mut refused, |name, value| {
                if !allowance.take(uptime, 1) {
                    state.status.over_rate += 1;
                    state.complain(|| format!("{name}: too many changes in one second"));
                } else if let Err(cause) = state.ledger.apply(name, &[change(value)], &mut frame) {
                    state.status.bad_name += 1;
                    state.complain(|| format!("{:.200}: {cause}", name.to_string()));
                }
                if frame.is_full() {
                    let next = FrameWriter::new(state.ledger.minute(), Origin::default());
                    self.counters.commit(state, std::mem::replace(&mut frame, next));
                }
            });
            false
        });
        self.counters.commit(state, frame);
        if !refused.is_empty() {
            state.status.malformed += refused.total();
            state.complain(|| refused.to_string());
        }
        !is_drained
    }

    /// How many datagrams the kernel has dropped for want of room in its queue.
    pub fn dropped(&self) -> Option<u64> {
        let inode = rustix::fs::fstat(&self.socket).ok()?.st_ino.to_string();
        let table = if self.socket.local_addr().ok()?.is_ipv6() { "udp6" } else { "udp" };
        let table = fs::read_to_string(format!("/proc/net/{table}")).ok()?;
        let row = table.lines().find(|row| row.split_whitespace().nth(9) == Some(&inode))?;
        row.split_whitespace().last()?.parse().ok()
    }
}

fn change(value: StatsdValue<'_>) -> Change {
    match value {
        StatsdValue::Count(amount) => Change::Add(amount),
        StatsdValue::Gauge(value) => Change::Set(value),
        StatsdValue::GaugeChange(amount) => Change::Adjust(amount),
        StatsdValue::Timing(value, weight) => Change::Observe(value, weight),
        StatsdValue::Member(member) => Change::Member(xxh3_64(member.as_bytes())),
    }
}
