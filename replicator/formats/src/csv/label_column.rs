//! Finds a label among the value columns of a wide file, such as a mount point or a CPU's number.
//! Read as a value, it would leave its rows to overwrite each other.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashMap, HashSet};

use super::{
    header::Header,
    numbers::Numbers,
    records::{Record, Records},
};
use crate::{ReadError, lines::excerpt};

/// A server whose rows clash at one in this many of its times has a label. Fewer clashes are a
/// recorder's slips, which are counted as conflicts.
const TIMES_PER_CLASH_MAX: usize = 10;

/// The error for rows at `time` that differ in the columns with these `headings`.
pub(super) fn refusal(time: &[u8], headings: &str) -> ReadError {
    ReadError::Format(format!(
        "rows at {} are told apart only by {headings}; spell that into the attribute, as \
         name{{label=\"value\"}}, head the column `server`, or remove the repeated rows",
        excerpt(time),
    ))
}

/// What is known of one value column.
#[derive(Clone, Default)]
struct Suspect {
    /// In how many rows it differs from the first with the same time and server.
    differences: usize,
    cells: HashSet<u64>,
}

/// Refuses a wide file if `head`, its first rows, shows a label column.
pub(super) fn check(header: &Header, head: &[u8], separator: u8) -> Result<(), ReadError> {
    let columns = header.value_columns();
    if columns.len() < 2 {
        return Ok(());
    }
    let hasher = DefaultHashBuilder::default();
    let key = |row: Record<'_>| hasher.hash_one(header.naming_cells(row));
    let server = |row: Record<'_>| hasher.hash_one(header.server.map(|it| row.cell(it).0));
    let (mut seen, mut times) = (HashSet::new(), HashMap::<_, usize>::new());
    // For each time and server that comes again, the first cell that each column had there.
    let mut repeated = HashMap::<_, HashMap<usize, u64>>::new();
    for_each_row(header, head, separator, |row| match seen.insert(key(row)) {
        true => *times.entry(server(row)).or_default() += 1,
        false => drop(repeated.insert(key(row), HashMap::new())),
    });
    if repeated.is_empty() {
        return Ok(());
    }

    let (mut suspects, mut proof) = (vec![Suspect::default(); columns.len()], None);
    let (mut clashes, mut numbers) =
        (HashMap::<_, HashSet<_>>::new(), Numbers::new(None, separator));
    for_each_row(header, head, separator, |row| {
        let (key, server) = (key(row), server(row));
        let Some(first) = repeated.get_mut(&key) else { return };
        let present = columns.iter().take_while(|&&column| column < row.len());
        // A label needs a value beside it.
        if present.clone().filter(|&&column| !row.cell(column).bare().is_empty()).count() < 2 {
            return;
        }
        for (&column, suspect) in present.zip(&mut suspects) {
            let cell = row.cell(column).bare();
            let is_text = match numbers.parse(cell) {
                Ok(None) => continue,
                parsed => parsed.is_err() && !cell.iter().any(u8::is_ascii_digit),
            };
            let cell = hasher.hash_one(cell);
            suspect.cells.insert(cell);
            if *first.entry(column).or_insert(cell) != cell {
                suspect.differences += 1;
                let clashes = clashes.entry(server).or_default();
                clashes.insert(key);
                if is_text || Some(&(clashes.len() * TIMES_PER_CLASH_MAX)) >= times.get(&server) {
                    proof.get_or_insert_with(|| row.cell(header.time).bare().to_vec());
                }
            }
        }
    });
    // A label differs in every repeated row, and has few values.
    let likeliest = (columns.iter().zip(&suspects))
        .min_by_key(|(_, it)| (std::cmp::Reverse(it.differences), it.cells.len()));
    match proof.zip(likeliest) {
        Some((time, (&column, _))) => Err(refusal(&time, &excerpt(&header.headings[column]))),
        None => Ok(()),
    }
}

/// Visits the rows that may have a time, up to the header of another table.
fn for_each_row(header: &Header, head: &[u8], separator: u8, mut visit: impl FnMut(Record<'_>)) {
    let mut rows = Records::of(head, separator);
    while let Ok(Some(row)) = rows.next() {
        if row.cell(header.time).0.iter().any(u8::is_ascii_digit) {
            visit(row);
        } else if header.is_repeated_by(row) && Header::new(row).headings != header.headings {
            break;
        }
    }
}
