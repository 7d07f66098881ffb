//! Hands an admin the files that make this node who it is, for a backup.

use std::{collections::BTreeMap, fs, io, path::PathBuf};

use twinmon_wire::CallError;

use crate::Service;

impl Service {
    /// Names the files that a backup of this node must hold. Those that are absent are left out.
    pub fn offer_identity(&self, files: Vec<PathBuf>) {
        *self.identity.lock() = files;
    }

    pub(crate) fn identity(&self) -> Result<BTreeMap<String, String>, CallError> {
        let mut files = BTreeMap::new();
        for path in self.identity.lock().iter() {
            let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            match fs::read_to_string(path) {
                Ok(text) => drop(files.insert(name, text)),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => {
                    return Err(CallError::Failed(format!("{}: {error}", path.display())));
                }
            }
        }
        Ok(files)
    }
}
