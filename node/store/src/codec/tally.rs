//! Counts how often each value of a column occurs.

use super::COUNT_MAX;

/// The distinct values of the column last counted. Each has an id: its place in `distinct`.
#[derive(Default)]
pub struct Tally {
    /// Open addressing; holds an id plus one, or zero.
    slots: Vec<u16>,
    /// Each value with its count, in order of first appearance.
    pub distinct: Vec<(i64, u32)>,
    /// The id of each value of the column.
    pub ids: Vec<u16>,
}

impl Tally {
    pub fn count(&mut self, values: &[i64]) {
        debug_assert!(values.len() <= COUNT_MAX);
        // Mostly empty, because each collision is a mispredicted branch.
        let size = (values.len() * 8).next_power_of_two().max(2);
        self.slots.clear();
        self.slots.resize(size, 0);
        self.distinct.clear();
        self.ids.clear();
        let (slots, distinct) = (&mut self.slots[..], &mut self.distinct);
        self.ids.extend(values.iter().map(|&value| {
            let hash = ((value ^ value >> 32) as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
            let mut slot = (hash >> (64 - size.ilog2())) as usize;
            loop {
                let Some(id) = slots[slot].checked_sub(1) else {
                    distinct.push((value, 1));
                    slots[slot] = distinct.len() as u16;
                    return slots[slot] - 1;
                };
                let (known, count) = &mut distinct[usize::from(id)];
                if *known == value {
                    *count += 1;
                    return id;
                }
                slot = (slot + 1) & (size - 1);
            }
        }));
    }
}
