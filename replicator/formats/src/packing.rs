//! Compressed request bodies, whose unpacked size is checked before any memory is spent on it.

use std::io::Read;

use flate2::bufread::MultiGzDecoder;

const GZIP_MAGIC: &[u8] = &[0x1F, 0x8B];
const ZSTD_MAGIC: &[u8] = &[0x28, 0xB5, 0x2F, 0xFD];

/// How a body is compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packing {
    /// Not at all.
    Plain,
    /// Snappy's block format.
    Snappy,
    /// gzip.
    Gzip,
    /// Zstandard.
    Zstd,
}

impl Packing {
    /// The packing that a `Content-Encoding` header names.
    pub fn from_encoding(encoding: &str) -> Option<Self> {
        match &*encoding.trim().to_ascii_lowercase() {
            "identity" => Some(Self::Plain),
            "snappy" => Some(Self::Snappy),
            "gzip" | "x-gzip" => Some(Self::Gzip),
            "zstd" => Some(Self::Zstd),
            _ => None,
        }
    }

    /// Whether `bytes` start as gzip does.
    pub fn is_gzip(bytes: &[u8]) -> bool {
        bytes.starts_with(GZIP_MAGIC)
    }

    /// What `body` is really in. vmagent's queue can hold blocks in snappy under a header that says
    /// zstd, and the reverse.
    pub fn corrected(self, body: &[u8]) -> Self {
        match (self, body.starts_with(ZSTD_MAGIC)) {
            (Self::Snappy | Self::Zstd, true) => Self::Zstd,
            (Self::Zstd, false) => Self::Snappy,
            _ => self,
        }
    }

    /// The unpacked `body`. `buffer` is scratch space, worth keeping for the next body.
    pub fn unpack<'a>(
        self,
        body: &'a [u8],
        bytes_max: usize,
        buffer: &'a mut Vec<u8>,
    ) -> Result<&'a [u8], UnpackError> {
        let allow = |size_bytes| match size_bytes > bytes_max {
            true => Err(UnpackError::TooLarge { size_bytes, bytes_max }),
            false => Ok(size_bytes),
        };
        if let Some((found, magic)) = FOREIGN.iter().find(|(_, magic)| body.starts_with(magic))
            && !matches!((self, *magic), (Self::Gzip, GZIP_MAGIC) | (Self::Zstd, ZSTD_MAGIC))
        {
            return Err(self.corrupt(format!("it is {found}")));
        }
        match self {
            Self::Plain => allow(body.len()).map(|_| body),
            Self::Snappy => {
                let size_bytes = snap::raw::decompress_len(body).map_err(|e| self.corrupt(e))?;
                if buffer.len() < allow(size_bytes)? {
                    buffer.resize(size_bytes, 0);
                }
                let unpacked = &mut buffer[..size_bytes];
                snap::raw::Decoder::new()
                    .decompress(body, unpacked)
                    .map_err(|e| self.corrupt(e))?;
                Ok(unpacked)
            }
            Self::Gzip => {
                let (true, Some(trailer)) = (Self::is_gzip(body), body.last_chunk()) else {
                    return Err(self.corrupt("it has no gzip header"));
                };
                // Deflate cannot pack tighter than this, so a larger size is that of a cut body.
                let declared = u32::from_le_bytes(*trailer) as usize;
                if declared <= body.len().saturating_mul(1032) {
                    allow(declared)?;
                }
                allow(self.drain(MultiGzDecoder::new(body), bytes_max, buffer)?)?;
                Ok(buffer)
            }
            Self::Zstd => {
                let declared = zstd::zstd_safe::get_frame_content_size(body);
                let declared = declared.map_err(|_| self.corrupt("it has no zstd header"))?;
                allow(declared.unwrap_or_default() as usize)?;
                let decoder = zstd::Decoder::with_buffer(body).map_err(|e| self.corrupt(e))?;
                allow(self.drain(decoder, bytes_max, buffer)?)?;
                Ok(buffer)
            }
        }
    }

    /// Stops just past `bytes_max`: a declared size speaks for one member only, and may lie.
    fn drain(
        self,
        from: impl Read,
        bytes_max: usize,
        to: &mut Vec<u8>,
    ) -> Result<usize, UnpackError> {
        to.clear();
        from.take((bytes_max as u64).saturating_add(1)).read_to_end(to).map_err(|e| self.corrupt(e))
    }

    fn corrupt(self, cause: impl ToString) -> UnpackError {
        let expected = match self {
            Self::Plain => "uncompressed",
            Self::Snappy => "in snappy's block format",
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
        };
        UnpackError::Corrupt { expected, cause: cause.to_string() }
    }
}

/// What senders use by mistake. No valid snappy block or text starts like any of these.
const FOREIGN: [(&str, &[u8]); 3] = [
    ("gzip", GZIP_MAGIC),
    ("zstd", ZSTD_MAGIC),
    ("in snappy's framed format", b"\xFF\x06\0\0sNaPpY"),
];

/// Why a body cannot be unpacked.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum UnpackError {
    /// It would take too much memory.
    #[error("the body unpacks to {size_bytes} bytes or more; the limit is {bytes_max}")]
    TooLarge {
        /// The least that it would take.
        size_bytes: usize,
        /// What it may take.
        bytes_max: usize,
    },
    /// It is damaged, or packed in another way.
    #[error("the body is not {expected}, as its Content-Encoding requires: {cause}")]
    Corrupt {
        /// The packing that was stated.
        expected: &'static str,
        /// What is wrong.
        cause: String,
    },
}
