//! The last step: the samples of the cells that differ.

use std::collections::BTreeMap;

use twinmon_client::{
    CallError,
    call::{ReadSamples, StoreSamples},
};
use twinmon_model::{Column, Reason, Sample, Series, SeriesKey};
use twinmon_wire::{Page, PageBuilder};

use crate::{
    Mode,
    comparison::add,
    digests::{Cell, Row, join, select},
    narrow::batches,
    run::Run,
};

/// Servers are read about this many samples at a time.
const SAMPLES_AT_ONCE: u64 = 1 << 20;

/// For a row and one of its cells, the samples that each node lacks and one attribute of them.
type Findings = BTreeMap<(usize, usize), ([u64; 2], String)>;

impl Run<'_> {
    /// Records what the nodes lack in the servers' differing cells, and repairs it if asked to.
    pub(crate) async fn settle(&mut self, rows: Vec<Row>) -> Result<(), CallError> {
        for empty_side in [Some(0), Some(1), None] {
            let mut rows = select(&rows, |cell| cell.empty_side() == empty_side);
            rows.iter_mut().for_each(|row| row.cells.dedup_by(absorb));
            let samples = |row: &Row| row.cells.iter().map(Cell::samples).sum();
            for some in batches(&rows, SAMPLES_AT_ONCE, samples) {
                match empty_side {
                    Some(side) => self.copy(some, side).await?,
                    None => self.compare(some).await?,
                }
            }
        }
        Ok(())
    }

    /// Where `target` has nothing, the other's pages are passed on unread.
    async fn copy(&mut self, rows: &[Row], target: usize) -> Result<(), CallError> {
        for row in rows {
            for cell in &row.cells {
                let lacking = [cell.digests[1].samples, cell.digests[0].samples];
                self.found.record((cell.first, cell.end), row.server(), lacking, None);
            }
        }
        let mut request = self.repairs(target).then(|| request_for(rows));
        while let Some(next) = request {
            let page = self.ask(1 - target, next.clone()).await?;
            self.note_damage(1 - target, &page);
            request = page.more_after.clone().map(|key| ReadSamples { after: Some(key), ..next });
            self.store(target, page).await?;
            self.rest().await;
        }
        Ok(())
    }

    /// Where both have samples, each is given only those that it lacks.
    async fn compare(&mut self, rows: &[Row]) -> Result<(), CallError> {
        let (mut request, mut findings) = (request_for(rows), Findings::new());
        loop {
            let pages = self.checker.ask_both(&self.job.nodes, request.clone()).await?;
            (0..2).for_each(|side| self.note_damage(side, &pages[side]));
            let through = pages.iter().filter_map(|page| page.more_after.clone()).min();
            let series = [pages[0].series()?, pages[1].series()?];
            let patches = self.patches(rows, series, through.as_ref(), &mut findings);
            for (side, patch) in patches.into_iter().enumerate() {
                if let Some(patch) = patch {
                    self.store(side, patch.finish(None, Vec::new())).await?;
                }
            }
            self.rest().await;
            request.after = through;
            if request.after.is_none() {
                break;
            }
        }
        for ((row, cell), (lacking, attribute)) in findings {
            let Cell { first, end, .. } = rows[row].cells[cell];
            self.found.record((first, end), rows[row].server(), lacking, Some(attribute));
        }
        Ok(())
    }

    /// Adds to `findings` what each node lacks of the series up to `through`, and gives the pages
    /// that would repair it.
    fn patches(
        &self,
        rows: &[Row],
        [one, other]: [Vec<Series>; 2],
        through: Option<&SeriesKey>,
        findings: &mut Findings,
    ) -> [Option<PageBuilder>; 2] {
        let (mut patches, none) = ([None, None], Column::default());
        for sides in join(one, other, |one, other| one.key.cmp(&other.key)) {
            let Some(Series { key, .. }) = sides.iter().flatten().next() else { continue };
            if through.is_some_and(|through| key > through) {
                break;
            }
            let columns = sides.each_ref().map(|one| one.as_ref().map_or(&none, |s| &s.column));
            if columns[0] == columns[1] {
                continue;
            }
            let Ok(row) = rows.binary_search_by(|row| row.server().cmp(&Some(&key.server))) else {
                continue;
            };
            for side in usize::from(self.job.mode == Mode::Fill)..2 {
                let news = news_for(columns[side], columns[1 - side]);
                for sample in news.iter() {
                    let cells = &rows[row].cells;
                    let cell = cells.partition_point(|cell| cell.end <= sample.minute());
                    let finding = findings.entry((row, cell.min(cells.len() - 1)));
                    let (lacking, _) =
                        finding.or_insert_with(|| ([0; 2], key.attribute.view().to_string()));
                    add(lacking, [1 - side as u64, side as u64]);
                }
                if self.repairs(side) && !news.is_empty() {
                    let patch: &mut PageBuilder = patches[side].get_or_insert_default();
                    patch.push(key.attribute.view(), &key.server, &news);
                }
            }
        }
        patches
    }

    async fn store(&mut self, side: usize, page: Page) -> Result<(), CallError> {
        let receipt = self.ask(side, StoreSamples(page)).await?;
        self.found.repaired[side] += receipt.kept;
        // What has passed out of retention meanwhile is no longer owed.
        self.found.refused[side] += receipt.refused.total() - receipt.refused.count(Reason::TooOld);
        self.tell_progress(0);
        Ok(())
    }

    fn note_damage(&mut self, side: usize, page: &Page) {
        for damage in &page.unreadable {
            if !self.found.unreadable[side].contains(damage) {
                self.found.unreadable[side].push(damage.clone());
            }
        }
    }
}

/// Joins `next` to the cell before it, if nothing lies between them.
fn absorb(next: &mut Cell, kept: &mut Cell) -> bool {
    let touches = kept.end == next.first;
    if touches {
        kept.end = next.end;
        (0..2).for_each(|side| kept.digests[side] += next.digests[side]);
    }
    touches
}

fn request_for(rows: &[Row]) -> ReadSamples {
    let wanted =
        |row: &Row| Some((row.server()?.clone(), row.cells.iter().map(Cell::range).collect()));
    ReadSamples { wanted: rows.iter().filter_map(wanted).collect(), after: None }
}

/// The samples of `other` that would change `own`.
fn news_for(own: &Column, other: &Column) -> Column {
    let minutes = join(own.iter(), other.iter(), |own, other| own.minute().cmp(&other.minute()));
    let is_news = |[own, other]: [Option<Sample>; 2]| {
        other.filter(|other| own.is_none_or(|own| other.beats(own)))
    };
    minutes.filter_map(is_news).collect()
}
