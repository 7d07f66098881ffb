//! Columns of remarks, which are neither names nor values and are left out.

use std::{collections::BTreeSet, hash::BuildHasher};

use hashbrown::{DefaultHashBuilder, HashMap};

use super::{header::Header, label_column, numbers::Numbers, records::Records};
use crate::{ReadError, lines::excerpt};

/// Whether `cell`, which is no number, reads as words and not as a number gone wrong.
pub(super) fn is_words(cell: &[u8]) -> bool {
    String::from_utf8_lossy(&cell[..cell.len().min(4)]).starts_with(char::is_alphabetic)
}

/// The columns of remarks in `head`, the first rows below `header`: in the long shape all unknown
/// ones, and in the wide shape those that hold only words.
pub(super) fn find(
    header: &Header,
    head: &[u8],
    separator: u8,
) -> Result<BTreeSet<usize>, ReadError> {
    let named = header.other_columns().filter(|&column| !header.headings[column].is_empty());
    let columns = match header.long {
        Some((attribute, value)) => named.filter(|&it| it != attribute && it != value).collect(),
        None => only_words(named.collect(), head, separator),
    };
    if !columns.is_empty() {
        check_rows_stay_apart(header, &columns, head, separator)?;
    }
    Ok(columns)
}

/// The headings of `columns`, for a message.
pub(super) fn headings(header: &Header, columns: &BTreeSet<usize>) -> String {
    let headings = columns.iter().take(10).map(|&column| excerpt(&header.headings[column]));
    headings.collect::<Vec<_>>().join(", ")
}

fn only_words(mut open: BTreeSet<usize>, head: &[u8], separator: u8) -> BTreeSet<usize> {
    let (mut rows, mut numbers) = (Records::of(head, separator), Numbers::new(None, separator));
    let mut found = BTreeSet::new();
    while let Ok(Some(row)) = rows.next() {
        for (column, cell) in row.cells().enumerate().filter(|(_, cell)| !cell.0.is_empty()) {
            match open.contains(&column).then(|| numbers.parse(cell.bare())) {
                None | Some(Ok(None)) => {}
                Some(Err(_)) if is_words(cell.bare()) => drop(found.insert(column)),
                Some(_) => drop(open.remove(&column)),
            }
        }
        if open.is_empty() {
            break;
        }
    }
    &found & &open
}

/// A column that is really a label cannot be left out: its series would overwrite each other.
fn check_rows_stay_apart(
    header: &Header,
    columns: &BTreeSet<usize>,
    head: &[u8],
    separator: u8,
) -> Result<(), ReadError> {
    let (mut rows, mut seen) = (Records::of(head, separator), HashMap::new());
    let (hasher, mut ends) = (DefaultHashBuilder::default(), Vec::new());
    while let Ok(Some(row)) = rows.next() {
        let row = row.with_whole_braces(&mut ends);
        let names = hasher.hash_one(header.naming_cells(row));
        let remarks: Vec<_> = columns.range(..row.len()).map(|&it| row.cell(it).0).collect();
        let (remarks, time) = (hasher.hash_one(remarks), row.cell(header.time).bare());
        if !time.is_empty() && *seen.entry(names).or_insert(remarks) != remarks {
            return Err(label_column::refusal(time, &headings(header, columns)));
        }
    }
    Ok(())
}
