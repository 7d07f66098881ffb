//! The file that carries the open minute over a restart: a snapshot, then every frame since.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, BufWriter, ErrorKind, Read, Seek, Write},
    path::PathBuf,
};

use tracing::{error, warn};
use twinmon_counters::frame::{END, FRAME_BYTES_MAX, Frame, START};

/// The file is rewritten once it is this much over twice its snapshot.
const SLACK_BYTES: u64 = 8 << 20;

/// Writes reach the kernel before they are confirmed, so they outlive the process. They are not
/// synced: a power cut may cost the open minute.
pub struct Journal {
    path: PathBuf,
    /// Nothing after a failed write, until the next rewrite.
    file: Option<File>,
    bytes: u64,
    bytes_max: u64,
    /// Failed writes and damaged places.
    pub errors: u64,
}

impl Journal {
    /// Hands each whole frame at `path` to `apply`. Call [`Self::rewrite`] before appending.
    pub fn replay(path: PathBuf, apply: impl FnMut(Frame<'_>)) -> Self {
        let errors = match File::open(&path).and_then(|file| read_frames(file, apply)) {
            Ok(0) => 0,
            Ok(damaged) => {
                warn!("left out {damaged} torn or damaged frames of {}", path.display());
                damaged
            }
            Err(error) if error.kind() == ErrorKind::NotFound => 0,
            Err(error) => {
                error!("cannot read {}, so what it held is lost: {error}", path.display());
                1
            }
        };
        Self { path, file: None, bytes: 0, bytes_max: 0, errors }
    }

    pub fn append(&mut self, frame: &str) {
        self.bytes += frame.len() as u64;
        if let Some(Err(error)) = self.file.as_mut().map(|file| file.write_all(frame.as_bytes())) {
            self.fail(error);
        }
    }

    /// Whether a rewrite would now save much.
    pub fn is_long(&self) -> bool {
        self.file.is_some() && self.bytes > self.bytes_max
    }

    /// Replaces the file in one step.
    pub fn rewrite(&mut self, frames: impl Iterator<Item = String>) {
        let draft = self.path.with_extension("new");
        let write = || {
            let mut file = BufWriter::new(File::create(&draft)?);
            for frame in frames {
                file.write_all(frame.as_bytes())?;
            }
            let bytes = file.stream_position()?;
            let file = file.into_inner()?;
            fs::rename(&draft, &self.path).map(|()| (file, bytes))
        };
        match write() {
            Ok((file, bytes)) => {
                (self.file, self.bytes) = (Some(file), bytes);
                self.bytes_max = 2 * bytes + SLACK_BYTES;
            }
            Err(error) => self.fail(error),
        }
    }

    fn fail(&mut self, error: io::Error) {
        error!("cannot write {}, so a crash would lose counts: {error}", self.path.display());
        self.errors += 1;
        self.file = None;
    }
}

/// Returns how many frames were not whole.
fn read_frames(file: File, mut apply: impl FnMut(Frame<'_>)) -> io::Result<u64> {
    let (mut file, mut frame, mut damaged) = (BufReader::new(file), Vec::new(), 0);
    loop {
        let mut start = frame.len();
        if (&mut file).take(FRAME_BYTES_MAX as u64).read_until(b'\n', &mut frame)? == 0 {
            return Ok(damaged + u64::from(!frame.is_empty()));
        }
        // A frame can grow in the journal, where names are spelled with every quote and escape.
        if start > 0
            && (frame[start..].starts_with(START.as_bytes()) || start > 8 * FRAME_BYTES_MAX)
        {
            frame.drain(..std::mem::take(&mut start));
            damaged += 1;
        }
        if frame[start..].starts_with(END.as_bytes()) {
            damaged += u64::from(Frame::parse(&frame).map(&mut apply).is_err());
            frame.clear();
        }
    }
}
