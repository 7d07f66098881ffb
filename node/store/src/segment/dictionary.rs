//! Sorted names in compressed chunks, so that a look-up unpacks only one of them.

use std::{cell::RefCell, io};

use twinmon_model::Names;
use zstd::bulk::{Compressor, Decompressor};

use crate::varint::{self, Input};

/// The names in a chunk.
pub(super) const CHUNK_NAMES: u32 = 256;
/// The most bytes that a packed part unpacks to.
const UNPACKED_BYTES_MAX: u32 = 1 << 30;

/// Compresses parts that are mostly text or repeats.
pub(super) struct Packer(Compressor<'static>);

impl Packer {
    pub(super) fn new(is_final: bool) -> io::Result<Self> {
        Compressor::new(if is_final { 7 } else { 1 }).map(Self)
    }

    pub(super) fn pack(&mut self, bytes: &[u8]) -> io::Result<Vec<u8>> {
        let mut packed = Vec::new();
        varint::put(&mut packed, bytes.len() as u64);
        packed.extend(self.0.compress(bytes)?);
        Ok(packed)
    }
}

pub(super) fn unpack(packed: &[u8]) -> Option<Vec<u8>> {
    thread_local! {
        static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
    }
    let mut input = Input(packed);
    let len = input.small().filter(|&len| len <= UNPACKED_BYTES_MAX)?;
    DECOMPRESSOR.with_borrow_mut(|zstd| zstd.decompress(input.0, len as usize).ok())
}

#[derive(Default)]
pub(super) struct DictionaryWriter {
    pub(super) count: u32,
    /// For each chunk, the shortest prefix of its first name that sorts after all earlier names.
    pub(super) fences: Names,
    pub(super) chunks: Vec<Vec<u8>>,
    pending: Vec<u8>,
    last: Vec<u8>,
}

impl DictionaryWriter {
    pub(super) fn last(&self) -> Option<&[u8]> {
        (self.count > 0).then_some(&self.last)
    }

    /// Adds a name that sorts after all so far. It is stored as its difference from the last.
    pub(super) fn push(&mut self, packer: &mut Packer, name: &[u8]) -> io::Result<()> {
        let mut shared = name.iter().zip(&self.last).take_while(|(a, b)| a == b).count();
        if self.count.is_multiple_of(CHUNK_NAMES) {
            self.finish(packer)?;
            self.fences.push(&name[..name.len().min(shared + 1)]);
            shared = 0;
        }
        varint::put(&mut self.pending, shared as u64);
        varint::put_bytes(&mut self.pending, &name[shared..]);
        name.clone_into(&mut self.last);
        self.count += 1;
        Ok(())
    }

    /// Closes the chunk in the making.
    pub(super) fn finish(&mut self, packer: &mut Packer) -> io::Result<()> {
        if !self.pending.is_empty() {
            self.chunks.push(packer.pack(&self.pending)?);
            self.pending.clear();
        }
        Ok(())
    }
}

/// The names of a chunk.
pub(super) fn read_chunk(packed: &[u8]) -> Option<Names> {
    let bytes = unpack(packed)?;
    let (mut input, mut name, mut names) = (Input(&bytes), Vec::new(), Names::default());
    while !input.is_empty() && names.len() < CHUNK_NAMES as usize {
        name.truncate(input.small()? as usize);
        name.extend_from_slice(input.bytes()?);
        names.push(&name);
    }
    Some(names)
}
