//! Numbers the kinds of row in a file, by the raw cells that name their series.

use twinmon_model::Interner;

/// The server's cell and the attribute's. Either may be empty.
pub(super) type RowKey<'a> = (&'a [u8], &'a [u8]);

/// A file goes series by series, or through the same series at every time. Either way the next
/// row's key can be guessed, and is then only compared.
#[derive(Default)]
pub(super) struct RowKeys {
    /// Each is the length of the server's cell and then both cells.
    keys: Interner,
    recent: u32,
    expected: u32,
    key: Vec<u8>,
    has_line_ends: bool,
}

impl RowKeys {
    /// The cell that probably holds the next row's attribute, or nothing. It has no line end.
    #[inline]
    pub(super) fn expected_cell(&self) -> &[u8] {
        self.expected().filter(|_| !self.has_line_ends).unwrap_or_default().1
    }

    #[inline]
    fn expected(&self) -> Option<RowKey<'_>> {
        let names = self.keys.names();
        let key = ((self.expected as usize) < names.len()).then(|| names.get(self.expected))?;
        let (server_len, cells) = key.split_first_chunk()?;
        cells.split_at_checked(u32::from_le_bytes(*server_len) as usize)
    }

    /// The number of `key`, which gets the next one if it is new.
    #[inline]
    pub(super) fn number(&mut self, key @ (server, attribute): RowKey<'_>) -> usize {
        let mut number = self.expected;
        if self.expected() != Some(key) {
            self.key.clear();
            for part in [&(server.len() as u32).to_le_bytes(), server, attribute] {
                self.key.extend_from_slice(part);
            }
            self.has_line_ends |= attribute.contains(&b'\n');
            number = self.keys.intern(&self.key);
        }
        self.expected = number + u32::from(number != self.recent);
        self.recent = number;
        number as usize
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.keys.names().size_bytes()
    }

    pub(super) fn clear(&mut self) {
        self.keys.clear();
    }
}
