//! A file of the nodes' addresses, which keeps an old access file useful after the nodes that it
//! names have been switched off. It holds no secret, and whoever answers must still pass TLS.

use std::{fs::File, io::Read, path::PathBuf};

use rand::seq::SliceRandom;
use twinmon_model::Topology;
use twinmon_wire::{host_of, write_private};

const BOOK_BYTES_MAX: u64 = 1 << 18;

pub(crate) struct AddressBook {
    path: PathBuf,
    /// What the access file says.
    given: Vec<String>,
    /// What the book says, one address to a line.
    text: String,
}

impl AddressBook {
    /// Adds what is noted at `path` to `addresses`. A book that cannot be read is empty.
    pub(crate) fn open(path: PathBuf, addresses: &mut Vec<String>) -> Self {
        let (given, mut text) = (addresses.clone(), String::new());
        let _ = File::open(&path).map(|file| file.take(BOOK_BYTES_MAX).read_to_string(&mut text));
        let noted = text.lines().filter(|line| host_of(line).is_ok()).map(str::to_owned);
        addresses.extend(noted.filter(|address| !given.contains(address)));
        addresses[given.len()..].shuffle(&mut rand::rng());
        Self { path, given, text }
    }

    /// Notes the nodes of `topology` that the access file lacks.
    pub(crate) fn note(&mut self, topology: &Topology) {
        let joined = topology.members().filter(|member| !self.given.contains(&member.address));
        let text: String = joined.map(|member| format!("{}\n", member.address)).collect();
        if text != self.text {
            if let Err(error) = write_private(&self.path, &text) {
                tracing::debug!(%error, "cannot note the nodes in {}", self.path.display());
            }
            self.text = text;
        }
    }
}
