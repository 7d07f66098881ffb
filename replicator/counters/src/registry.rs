//! An application's names, and the thread that sends their changes.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::Duration,
};

use parking_lot::Mutex;
use twinmon_model::{Attribute, Clock, Minute, SystemClock};

use crate::{
    Counter, Error, Gauge, NAME_BYTES_MAX, NAMES_MAX, Socket, Timer,
    frame::{Change, FrameWriter, Kind, Origin},
};

/// Changes go this long before each whole second, so that a minute's last ones are in time for it.
const LEAD_MS: i64 = 50;
/// Idle names are mentioned in one sending of so many, so that the agent keeps reporting them.
const REMINDER_SENDINGS: u64 = 60;

/// An application's counters. Keep it for as long as its handles are used: dropping it sends what
/// is left, and nothing after that.
#[derive(Debug)]
pub struct Counters {
    shared: Arc<Shared>,
    /// Dropping it ends the thread.
    _alive: mpsc::Sender<()>,
}

#[derive(Debug)]
struct Shared {
    socket: Socket,
    /// Never held while anything is sent.
    names: Mutex<Names>,
    outbox: Mutex<Outbox>,
}

#[derive(Debug, Default)]
struct Names {
    handles: Vec<(Arc<str>, Handle)>,
    positions: HashMap<Arc<str>, usize>,
}

#[derive(Clone, Debug)]
enum Handle {
    Counter(Counter),
    Gauge(Gauge),
    Timer(Timer),
}

#[derive(Debug)]
struct Outbox {
    /// That of the next frame.
    origin: Origin,
    /// A frame that the agent may or may not have. It goes again, unchanged, before any other.
    unconfirmed: Option<String>,
    /// How many names the agent has been told of.
    introduced: usize,
    sendings: u64,
    /// The first refusal that no [`Counters::flush`] has returned yet.
    refusal: Option<Error>,
}

impl Counters {
    /// Starts sending to the agent on this machine, which need not be running yet.
    pub fn start() -> Result<Self, Error> {
        Self::start_at(Socket::from_environment())
    }

    /// Like [`Self::start`], for the agent at `socket`.
    pub fn start_at(socket: Socket) -> Result<Self, Error> {
        let origin = Origin::random();
        let outbox =
            Outbox { origin, unconfirmed: None, introduced: 0, sendings: 0, refusal: None };
        let shared = Arc::new(Shared { socket, names: Mutex::default(), outbox: outbox.into() });
        let (sender, (alive, dropped)) = (shared.clone(), mpsc::channel());
        let pause = || 1000 - (SystemClock.now().0 + LEAD_MS).rem_euclid(1000) as u64;
        let send_every_second = move || {
            while dropped.recv_timeout(Duration::from_millis(pause()))
                == Err(RecvTimeoutError::Timeout)
            {
                // What did not arrive is kept for the next turn.
                let _ = sender.send();
            }
        };
        let thread = thread::Builder::new().name("twinmon-counters".into());
        thread.spawn(send_every_second).map_err(Error::Thread)?;
        Ok(Self { shared, _alive: alive })
    }

    /// The counter of this name. Finding it takes a lock, so keep the handle.
    pub fn counter(&self, name: &str, labels: &[(&str, &str)]) -> Result<Counter, Error> {
        match self.handle(name, labels, || Handle::Counter(Counter::new()))? {
            Handle::Counter(counter) => Ok(counter),
            other => Err(Error::OtherKind(name.to_owned(), other.kind())),
        }
    }

    /// The gauge of this name. It has no series until it is set.
    pub fn gauge(&self, name: &str, labels: &[(&str, &str)]) -> Result<Gauge, Error> {
        match self.handle(name, labels, || Handle::Gauge(Gauge::new()))? {
            Handle::Gauge(gauge) => Ok(gauge),
            other => Err(Error::OtherKind(name.to_owned(), other.kind())),
        }
    }

    /// The timer of this name.
    pub fn timer(&self, name: &str, labels: &[(&str, &str)]) -> Result<Timer, Error> {
        match self.handle(name, labels, || Handle::Timer(Timer::new()))? {
            Handle::Timer(timer) => Ok(timer),
            other => Err(Error::OtherKind(name.to_owned(), other.kind())),
        }
    }

    /// Sends now, and waits until the agent has everything. If it cannot be reached, nothing is
    /// lost while this process lives. [`Error::Refused`] tells of a refusal since the last call.
    pub fn flush(&self) -> Result<(), Error> {
        self.shared.send()?;
        self.shared.outbox.lock().refusal.take().map_or(Ok(()), Err)
    }

    fn handle(
        &self,
        name: &str,
        labels: &[(&str, &str)],
        new: fn() -> Handle,
    ) -> Result<Handle, Error> {
        let attribute = Attribute::new(name, labels.iter().copied())?;
        if attribute.view().as_bytes().len() > NAME_BYTES_MAX {
            return Err(Error::NameTooLong);
        }
        let spelled: Arc<str> = attribute.view().to_string().into();
        let Names { handles, positions } = &mut *self.shared.names.lock();
        if let Some(&position) = positions.get(&spelled) {
            return Ok(handles[position].1.clone());
        }
        if handles.len() == NAMES_MAX {
            return Err(Error::TooManyNames);
        }
        let handle = new();
        positions.insert(spelled.clone(), handles.len());
        handles.push((spelled, handle.clone()));
        Ok(handle)
    }
}

impl Drop for Counters {
    fn drop(&mut self) {
        let _ = self.shared.send();
    }
}

impl Shared {
    fn send(&self) -> Result<(), Error> {
        let outbox = &mut *self.outbox.lock();
        outbox.deliver(&self.socket)?;
        outbox.sendings += 1;
        if outbox.sendings.is_multiple_of(REMINDER_SENDINGS) {
            outbox.introduced = 0;
        }
        let handles = self.names.lock().handles.clone();
        let mut frame = FrameWriter::new(Minute(0), outbox.origin);
        for (position, (name, handle)) in handles.iter().enumerate() {
            let reminder = (position >= outbox.introduced).then(|| Change::Idle(handle.kind(), 0));
            let reminder = reminder.into_iter();
            match handle {
                Handle::Counter(counter) => frame.line(name, reminder.chain(counter.take())),
                Handle::Gauge(gauge) => frame.line(name, reminder.chain(gauge.take())),
                Handle::Timer(timer) => frame.line(name, reminder.chain(timer.take().changes())),
            }
            outbox.introduced = outbox.introduced.max(position + 1);
            if frame.is_full() || (position + 1 == handles.len() && !frame.is_empty()) {
                outbox.origin.sequence += 1;
                let next = FrameWriter::new(Minute(0), outbox.origin);
                outbox.unconfirmed = Some(std::mem::replace(&mut frame, next).finish());
                outbox.deliver(&self.socket)?;
            }
        }
        Ok(())
    }
}

impl Outbox {
    fn deliver(&mut self, socket: &Socket) -> Result<(), Error> {
        match self.unconfirmed.as_ref().map(|frame| socket.send(frame)) {
            None | Some(Ok(())) => {}
            Some(Err(refusal @ Error::Refused(_))) => _ = self.refusal.get_or_insert(refusal),
            Some(Err(error)) => return Err(error),
        }
        self.unconfirmed = None;
        Ok(())
    }
}

impl Handle {
    fn kind(&self) -> Kind {
        match self {
            Self::Counter(_) => Kind::Counter,
            Self::Gauge(_) => Kind::Gauge,
            Self::Timer(_) => Kind::Timer,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{
        io::{Write, read_to_string},
        os::unix::net::UnixListener,
    };

    use super::*;
    use crate::frame::Frame;

    #[test]
    fn an_agent_that_does_not_answer_holds_up_nobody_and_gets_the_same_frame_again() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("socket");
        let listener = UnixListener::bind(&path).unwrap();
        let counters = Counters::start_at(path.display().to_string().into()).unwrap();
        let counter = counters.counter("a", &[]).unwrap();
        let (silent, _) = listener.accept().unwrap();
        let first = read_to_string(&silent).unwrap();
        counter.add(5);
        assert!(matches!(counters.gauge("a", &[]), Err(Error::OtherKind(_, Kind::Counter))));
        assert!(matches!(counters.timer(&"a".repeat(2000), &[]), Err(Error::NameTooLong)));
        drop(silent);
        let answer = || {
            let (mut stream, _) = listener.accept().unwrap();
            let frame = read_to_string(&stream).unwrap();
            stream.write_all(b"ok\n").unwrap();
            frame
        };
        assert_eq!(answer(), first);
        let second = answer();
        let second = Frame::parse(second.as_bytes()).unwrap();
        assert_eq!(
            (second.origin.sequence, second.lines),
            (2, vec![("a", vec![Change::Add(5.0)])])
        );
    }
}
