//! What applications tell the agent, which is also what the agent writes in its journal.
//!
//! ```text
//! twinmon-counters 1 MINUTE SENDER SEQUENCE
//! add 5;requests{code="200"}
//! bucket 40117 2,totals 2 20 10 10;latency
//! end CHECKSUM
//! ```

use std::{
    fmt::{self, Write},
    hash::{BuildHasher, RandomState},
};

use twinmon_model::Minute;
use xxhash_rust::xxh3::xxh3_64;

/// The most bytes of one frame.
pub const FRAME_BYTES_MAX: usize = 1 << 20;
/// A writer starts another frame at this size, which leaves room for the longest line.
const FULL_BYTES: usize = FRAME_BYTES_MAX / 4;
/// How every frame starts. The number is the version.
pub const START: &str = "twinmon-counters 1 ";
/// How a frame's last line starts.
pub const END: &str = "end ";

/// How the changes to one name are combined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Summed within the minute.
    Counter,
    /// The last value stays.
    Gauge,
    /// Summarised within the minute.
    Timer,
    /// Distinct members are counted within the minute.
    Set,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Counter => "counter",
            Self::Gauge => "gauge",
            Self::Timer => "timer",
            Self::Set => "set",
        })
    }
}

/// One thing that happens to a name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    /// Adds to a counter.
    Add(f64),
    /// Sets a gauge.
    Set(f64),
    /// Adds to a gauge.
    Adjust(f64),
    /// A timer's value, and how many it stands for.
    Observe(f64, f64),
    /// Part of a [`crate::Sketch`]: a bucket and its weight.
    Bucket(i32, f64),
    /// Part of a [`crate::Sketch`]: count, sum, minimum and maximum.
    Totals([f64; 4]),
    /// The hash of a set's member.
    Member(u64),
    /// The name exists, and has not been used for so many minutes.
    Idle(Kind, u32),
}

impl Change {
    /// The kind of name that it applies to.
    pub fn kind(self) -> Kind {
        match self {
            Self::Add(_) => Kind::Counter,
            Self::Set(_) | Self::Adjust(_) => Kind::Gauge,
            Self::Observe(..) | Self::Bucket(..) | Self::Totals(_) => Kind::Timer,
            Self::Member(_) => Kind::Set,
            Self::Idle(kind, _) => kind,
        }
    }

    fn parse(text: &str) -> Option<Self> {
        fn next<T: std::str::FromStr>(words: &mut std::str::Split<'_, char>) -> Option<T> {
            words.next()?.parse().ok()
        }
        let words = &mut text.split(' ');
        let change = match words.next()? {
            "add" => Self::Add(next(words)?),
            "set" => Self::Set(next(words)?),
            "adjust" => Self::Adjust(next(words)?),
            "observe" => Self::Observe(next(words)?, next(words)?),
            "bucket" => Self::Bucket(next(words)?, next(words)?),
            "totals" => Self::Totals([next(words)?, next(words)?, next(words)?, next(words)?]),
            "member" => Self::Member(next(words)?),
            "counter" => Self::Idle(Kind::Counter, next(words)?),
            "gauge" => Self::Idle(Kind::Gauge, next(words)?),
            "timer" => Self::Idle(Kind::Timer, next(words)?),
            "members" => Self::Idle(Kind::Set, next(words)?),
            _ => return None,
        };
        words.next().is_none().then_some(change)
    }
}

// `{:?}` spells a float so that it reads back exactly, and with an exponent where that is shorter.
impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Add(amount) => write!(f, "add {amount:?}"),
            Self::Set(value) => write!(f, "set {value:?}"),
            Self::Adjust(amount) => write!(f, "adjust {amount:?}"),
            Self::Observe(value, weight) => write!(f, "observe {value:?} {weight:?}"),
            Self::Bucket(key, weight) => write!(f, "bucket {key} {weight:?}"),
            Self::Totals([count, sum, min, max]) => {
                write!(f, "totals {count:?} {sum:?} {min:?} {max:?}")
            }
            Self::Member(hash) => write!(f, "member {hash}"),
            Self::Idle(Kind::Set, minutes) => write!(f, "members {minutes}"),
            Self::Idle(kind, minutes) => write!(f, "{kind} {minutes}"),
        }
    }
}

/// Tells a frame that is sent again from a new one. The default is never taken for a repeat.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    /// Drawn at random by each sender.
    pub sender: u64,
    /// Counts the sender's frames from 1.
    pub sequence: u64,
}

impl Origin {
    /// That of a new sender's first frame.
    pub fn random() -> Self {
        Self { sender: RandomState::new().hash_one(std::process::id()), sequence: 1 }
    }
}

/// Makes one frame.
#[derive(Debug)]
pub struct FrameWriter {
    text: String,
    has_lines: bool,
}

impl FrameWriter {
    /// Only the journal has use for `minute`: the agent goes by its own clock.
    pub fn new(minute: Minute, Origin { sender, sequence }: Origin) -> Self {
        Self { text: format!("{START}{} {sender} {sequence}\n", minute.0), has_lines: false }
    }

    /// Adds the `changes` to `name`, which is spelled as an attribute displays itself.
    pub fn line(&mut self, name: &str, changes: impl IntoIterator<Item = Change>) {
        let start = self.text.len();
        for change in changes {
            let _ = write!(self.text, "{change},");
        }
        if self.text.len() > start {
            self.text.pop();
            self.text.extend([";", name, "\n"]);
            self.has_lines = true;
        }
    }

    /// Whether nothing has been added.
    pub fn is_empty(&self) -> bool {
        !self.has_lines
    }

    /// Whether further lines belong in another frame.
    pub fn is_full(&self) -> bool {
        self.text.len() >= FULL_BYTES
    }

    /// The whole frame.
    pub fn finish(mut self) -> String {
        let checksum = xxh3_64(self.text.as_bytes());
        let _ = writeln!(self.text, "{END}{checksum:016x}");
        self.text
    }
}

/// A frame that has been checked.
#[derive(Debug, PartialEq)]
pub struct Frame<'a> {
    /// The minute that it was counted in, if it comes from the journal.
    pub minute: Minute,
    /// Who sent it.
    pub origin: Origin,
    /// Each name with its changes.
    pub lines: Vec<(&'a str, Vec<Change>)>,
}

impl<'a> Frame<'a> {
    /// Reads exactly one frame, or says what is wrong with it.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, &'static str> {
        let text = str::from_utf8(bytes).map_err(|_| "it is not UTF-8")?;
        let rest = text.strip_prefix(START).ok_or("it is not version 1 of twinmon-counters")?;
        let cut = "it is cut short or damaged";
        let (body, last) = rest.strip_suffix('\n').and_then(|r| r.rsplit_once('\n')).ok_or(cut)?;
        let checksum = xxh3_64(&bytes[..START.len() + body.len() + 1]);
        if last != format!("{END}{checksum:016x}") {
            return Err(cut);
        }
        Self::parse_body(body).ok_or("a line cannot be read")
    }

    fn parse_body(body: &'a str) -> Option<Self> {
        let mut lines = body.split('\n');
        let (minute, origin) = lines.next()?.split_once(' ')?;
        let (sender, sequence) = origin.split_once(' ')?;
        let line = |line: &'a str| {
            let (changes, name) = line.split_once(';')?;
            Some((name, changes.split(',').map(Change::parse).collect::<Option<_>>()?))
        };
        Some(Self {
            minute: Minute(minute.parse().ok()?),
            origin: Origin { sender: sender.parse().ok()?, sequence: sequence.parse().ok()? },
            lines: lines.map(line).collect::<Option<_>>()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_reads_back_and_no_cut_or_flipped_bit_does() {
        let mut changes = vec![
            Change::Add(0.1 + 0.2),
            Change::Set(f64::NEG_INFINITY),
            Change::Adjust(-1e-300),
            Change::Observe(3.0, 10.0),
            Change::Bucket(-4, 2.5),
            Change::Totals([1.0, 2.0, 3.0, 4.0]),
            Change::Member(u64::MAX),
        ];
        changes.extend(
            [Kind::Counter, Kind::Gauge, Kind::Timer, Kind::Set].map(|kind| Change::Idle(kind, 7)),
        );
        let (minute, origin, name) = (Minute(9), Origin::random(), r#"a{b=";, end "}"#);
        let mut writer = FrameWriter::new(minute, origin);
        writer.line("unchanged", []);
        writer.line(name, changes.clone());
        let mut bytes = writer.finish().into_bytes();
        assert_eq!(
            Frame::parse(&bytes),
            Ok(Frame { minute, origin, lines: vec![(name, changes)] })
        );
        for at in 0..bytes.len() {
            assert!(Frame::parse(&bytes[..at]).is_err());
            for bit in 0..8 {
                bytes[at] ^= 1 << bit;
                assert!(Frame::parse(&bytes).is_err());
                bytes[at] ^= 1 << bit;
            }
        }
    }
}
