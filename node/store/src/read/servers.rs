//! Finds the servers that a read wants in all of its indexes, judging each name only once.

use std::cmp::Ordering;

use twinmon_model::{INSTANCE_LABEL, Names, Selector, Server};

use super::{
    Axis,
    cursor::{Cursor, Verdict, candidates, verdict},
    page::ABSENT,
};

/// Up to this many servers are searched for, so that a read of them needs no table of the fleet.
const SEARCHED_MAX: usize = 16;

/// The servers of one index that a read wants.
#[derive(Default)]
pub(crate) struct Chosen {
    /// Until a choice is made, all are wanted and none has a number.
    is_made: bool,
    positions: Vec<u32>,
    /// The number in the whole read of each of `positions`.
    numbers: Vec<u32>,
    /// The same for each position in the index, unless they are few.
    by_position: Vec<u32>,
}

impl Chosen {
    fn new(positions: Vec<u32>, numbers: Vec<u32>, count: u32) -> Self {
        let mut by_position = Vec::new();
        if positions.len() > SEARCHED_MAX {
            by_position.resize(count as usize, ABSENT);
            positions.iter().zip(&numbers).for_each(|(&p, &n)| by_position[p as usize] = n);
        }
        Self { is_made: true, positions, numbers, by_position }
    }

    pub(super) fn is_made(&self) -> bool {
        self.is_made
    }

    /// Ascending.
    pub(crate) fn positions(&self) -> &[u32] {
        &self.positions
    }

    #[inline]
    pub(crate) fn contains(&self, position: u32) -> bool {
        !self.is_made || self.number(position) != ABSENT
    }

    /// Whether to look each one up, rather than pass over `count` servers.
    pub(crate) fn is_few_among(&self, count: usize) -> bool {
        self.is_made && self.positions.len() * 8 < count
    }

    #[inline]
    pub(super) fn number(&self, position: u32) -> u32 {
        self.by_position.get(position as usize).copied().unwrap_or_else(|| {
            self.positions.binary_search(&position).map_or(ABSENT, |at| self.numbers[at])
        })
    }

    /// The position in the index of each of the read's `count` servers.
    pub(super) fn positions_by_number(&self, count: usize) -> Vec<u32> {
        let mut all = vec![ABSENT; count];
        self.numbers.iter().zip(&self.positions).for_each(|(&n, &p)| all[n as usize] = p);
        all
    }
}

/// Whether any of `selectors` tells servers apart.
pub(super) fn tests_instance(selectors: &[Selector]) -> bool {
    selectors.iter().flat_map(|all| &all.0).any(|matcher| matcher.label() == INSTANCE_LABEL)
}

/// Makes each cursor's choice, and gives the chosen servers in order, with the verdict on each.
pub(super) fn choose(
    cursors: &mut [Cursor],
    selectors: &[Selector],
    keep: &dyn Fn(&Server) -> bool,
) -> (Vec<Server>, Vec<Verdict>) {
    let on_all = (!tests_instance(selectors)).then(|| verdict(selectors, |_| true));
    // In the order in which they are found. Their ids are positions in this.
    let mut found = Vec::new();
    let mut judge = |name: &[u8]| {
        let verdict = on_all.unwrap_or_else(|| {
            let instance = Server::instance_of(name);
            verdict(selectors, |selector| selector.matches_instance(instance))
        });
        let server = (verdict != 0).then(|| Server::from_trusted(name)).filter(keep);
        server.map_or(ABSENT, |server| {
            found.push(Some((server, verdict)));
            found.len() as u32 - 1
        })
    };
    let mut judged = Judged::default();
    let choices: Vec<_> =
        cursors.iter_mut().map(|cursor| judged.pass(cursor, selectors, &mut judge)).collect();

    judged.ids.retain(|&id| id != ABSENT);
    let mut numbers = vec![0; found.len()];
    judged.ids.iter().zip(0..).for_each(|(&id, number)| numbers[id as usize] = number);
    for (cursor, (positions, mut ids)) in cursors.iter_mut().zip(choices) {
        ids.iter_mut().for_each(|id| *id = numbers[*id as usize]);
        cursor.restrict(Chosen::new(positions, ids, cursor.index.count(Axis::Servers)));
    }
    judged.ids.iter().filter_map(|&id| found[id as usize].take()).unzip()
}

/// Sorted names, each with the id of its server, which is absent if it is not wanted.
#[derive(Default)]
struct Judged {
    names: Names,
    ids: Vec<u32>,
}

impl Judged {
    /// The positions and ids of the cursor's wanted servers. `judge` gives a new name its id.
    fn pass(
        &mut self,
        cursor: &mut Cursor,
        selectors: &[Selector],
        judge: &mut impl FnMut(&[u8]) -> u32,
    ) -> (Vec<u32>, Vec<u32>) {
        let (mut positions, mut ids, mut new, mut next) = (vec![], vec![], Self::default(), 0);
        if cursor.is_exhausted() {
            return (positions, ids);
        }
        let index = &mut *cursor.index;
        for position in candidates(index, Axis::Servers, selectors).into_iter().flatten() {
            let Some(name) = index.name(Axis::Servers, position) else { continue };
            let id = self.find(name, &mut next).unwrap_or_else(|| new.push(name, judge(name)));
            if id != ABSENT {
                positions.push(position);
                ids.push(id);
            }
        }
        self.absorb(new);
        (positions, ids)
    }

    /// The id of `name`, looking from `next` on, which it moves past that name.
    #[inline]
    fn find(&self, name: &[u8], next: &mut usize) -> Option<u32> {
        while let Some(&id) = self.ids.get(*next) {
            let order = self.names.get(*next as u32).cmp(name);
            *next += usize::from(order.is_le());
            if order != Ordering::Less {
                return order.is_eq().then_some(id);
            }
        }
        None
    }

    #[inline]
    fn push(&mut self, name: &[u8], id: u32) -> u32 {
        self.names.push(name);
        self.ids.push(id);
        id
    }

    fn absorb(&mut self, new: Self) {
        if self.ids.is_empty() {
            *self = new;
        } else if !new.ids.is_empty() {
            let old = std::mem::take(self);
            let mut added = new.names.iter().zip(new.ids).peekable();
            for (name, id) in old.names.iter().zip(old.ids) {
                while let Some((earlier, id)) = added.next_if(|(other, _)| *other < name) {
                    self.push(earlier, id);
                }
                self.push(name, id);
            }
            added.for_each(|(name, id)| _ = self.push(name, id));
        }
    }
}
