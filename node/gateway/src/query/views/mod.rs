//! Views: their series in queries, look-ups and exports, and their upkeep.

mod edit;
pub(crate) mod http;
mod look_up;

use std::{collections::BTreeSet, sync::Arc};

use futures::{Stream, StreamExt, TryStreamExt, stream};
use twinmon_client::{CallError, call::GetViews};
use twinmon_model::{LabelQuery, NAME_LABEL, Selection, Selector, Series, is_stale};
use twinmon_query::{
    Budget, Fragment, Partial, QueryError, TIMEOUT_MAX, Work,
    views::{
        Batch, Demand, Horizon, VIEW_LABEL, View, names_views, stored_selectors, view_metrics,
    },
};

pub use self::{
    edit::{Applied, ApplyOptions},
    look_up::{Listed, MemberOptions, Shown},
};
use super::{
    FRAGMENTS_AT_ONCE, Querier, QueryOptions, SMALL_BYTES, compute,
    gather::{Gathered, gather},
    partial_warning,
};

type Result<T, E = QueryError> = std::result::Result<T, E>;

/// How many batches of views one read works on at once.
const BATCHES_AT_ONCE: usize = 2;

/// Some views, sorted by name, as one node has them.
struct Chosen {
    views: Arc<Vec<View>>,
    horizon: Horizon,
}

fn unavailable(error: CallError) -> QueryError {
    super::failed_call(error)
}

impl Chosen {
    fn new(reply: &twinmon_client::call::Views) -> Result<Self> {
        let views = reply.records.iter().filter_map(|record| View::from_record(record).transpose());
        let oldest = reply.now.minus(reply.retention).day().start().minute();
        let horizon = Horizon { oldest, now: reply.now.minute() };
        Ok(Self { views: Arc::new(views.collect::<Result<_>>()?), horizon })
    }
}

impl Querier {
    /// The views whose names `selector` accepts as its `view` label.
    async fn choose(&self, selector: &Selector, budget: &Arc<Budget>) -> Result<Chosen> {
        let on_name = selector.0.iter().filter(|matcher| matcher.label() == VIEW_LABEL);
        let call = GetViews(Selector(on_name.cloned().collect()));
        let reply = self.client.ask_any(call).await.map_err(unavailable)?;
        let bytes = reply.records.iter().flat_map(|record| &record.value).map(String::len).sum();
        budget.charge(bytes)?;
        compute(budget, bytes < SMALL_BYTES, move |_| Chosen::new(&reply)).await
    }

    /// Works out `demand` a batch of views at a time. Each gives what `digest` makes of it on a
    /// query thread, and a [`Gathered`] that has only its notes.
    fn roll<'a, T: Send + 'static>(
        &'a self,
        (demand, views): (Demand, Arc<Vec<View>>),
        allows_partial: bool,
        budget: &'a Arc<Budget>,
        digest: impl Fn(&Batch, Partial, &Budget) -> Result<T> + Clone + Send + Sync + 'static,
    ) -> impl Stream<Item = Result<(T, Gathered)>> + Send + 'a {
        let batches = demand.divide(&views);
        let one = move |positions: std::ops::Range<usize>| {
            let (demand, views, digest) = (demand.clone(), views.clone(), digest.clone());
            async move {
                let prepare = move |budget: &Budget| Batch::new(&demand, &views[positions], budget);
                let batch = twinmon_query::run(budget, prepare).await?;
                let topology = self.client.topology().await.map_err(unavailable)?;
                let ask =
                    |fragment| gather(&self.client, Arc::new(fragment), allows_partial, budget);
                let slices = stream::iter(batch.fragments(&topology)).map(ask);
                let (mut slices, mut all) =
                    (slices.buffered(FRAGMENTS_AT_ONCE), Gathered::default());
                while let Some(slice) = slices.try_next().await? {
                    all.absorb(slice);
                }
                let partial = std::mem::take(&mut all.partial);
                let digest = move |budget: &Budget| digest(&batch, partial, budget);
                Ok((twinmon_query::run(budget, digest).await?, all))
            }
        };
        stream::iter(batches).map(one).buffered(BATCHES_AT_ONCE)
    }

    /// The result of `fragment` over the stored series and those of the views that it names.
    pub(super) async fn gather_with_views(
        &self,
        fragment: Fragment,
        allows_partial: bool,
        budget: &Arc<Budget>,
    ) -> Result<Gathered> {
        let fragment = Arc::new(fragment);
        let selectors = &fragment.selection().selectors;
        if !selectors.iter().any(names_views) {
            return gather(&self.client, fragment, allows_partial, budget).await;
        }
        let (mut all, mut stored) = (Gathered::default(), Vec::new());
        for (position, selector) in selectors.iter().enumerate() {
            if !names_views(selector) {
                stored.push(selector.clone());
                continue;
            }
            let Chosen { views, horizon } = self.choose(selector, budget).await?;
            stored.extend(stored_selectors(selector, &views)?);
            let (demand, own) =
                (Demand::of_fragment(&fragment, selector, horizon), fragment.clone());
            let evaluate = move |batch: &Batch, partial, budget: &Budget| {
                let mut series = batch.series(partial, budget)?;
                let earlier = &own.selection().selectors[..position];
                series.retain(|one| !earlier.iter().any(|s| names_views(s) && s.matches(&one.key)));
                Ok(own.evaluate(&series, &|_| true, Work::Result, budget)?.partial)
            };
            let mut batches = self.roll((demand, views), allows_partial, budget, evaluate).boxed();
            while let Some((partial, notes)) = batches.try_next().await? {
                all.absorb(Gathered { partial, ..notes });
            }
        }
        if !stored.is_empty() {
            let fragment = Arc::new(fragment.with_selectors(stored));
            all.absorb(gather(&self.client, fragment, allows_partial, budget).await?);
        }
        Ok(all)
    }

    /// Adds the labels of the views' series in `selection` to those `found` among stored series,
    /// and returns a warning for each pair that is left out.
    pub async fn add_view_labels(
        &self,
        (selection, wanted): (&Selection, &LabelQuery),
        found: &mut BTreeSet<String>,
        options: QueryOptions,
    ) -> Result<BTreeSet<String>> {
        let (budget, mut warnings) = (Budget::new(options.timeout), BTreeSet::new());
        for selector in selection.selectors.iter().filter(|selector| names_views(selector)) {
            let Chosen { views, horizon } = self.choose(selector, &budget).await?;
            let (demand, wanted) =
                (Demand::listing(selector, selection.range, horizon), wanted.clone());
            let labels = move |batch: &Batch, partial, budget: &Budget| {
                Ok(labels_of(&batch.series(partial, budget)?, &wanted))
            };
            let mut batches = self.roll((demand, views), options.partial, &budget, labels).boxed();
            while let Some((mut labels, notes)) = batches.try_next().await? {
                found.append(&mut labels);
                warnings.extend(
                    notes.missing_pairs.iter().map(|(pair, why)| partial_warning(pair, why)),
                );
            }
        }
        Ok(warnings)
    }

    /// Adds what lets a user find views to what a look-up without any selector has `found`.
    pub(super) async fn advertise_views(
        &self,
        wanted: &LabelQuery,
        found: &mut BTreeSet<String>,
        budget: &Arc<Budget>,
    ) -> Result<()> {
        let label = match wanted {
            LabelQuery::Names => "",
            LabelQuery::Values(label) if label == NAME_LABEL || label == VIEW_LABEL => label,
            _ => return Ok(()),
        };
        let views = self.choose(&Selector::default(), budget).await?.views;
        match label {
            _ if views.is_empty() => {}
            NAME_LABEL => {
                let stored = found.clone();
                found.extend(
                    twinmon_query::run(budget, move |_| view_metrics(&views, &stored)).await?,
                );
            }
            VIEW_LABEL => found.extend(views.iter().map(|view| view.name.clone())),
            _ => _ = found.insert(VIEW_LABEL.to_owned()),
        }
        Ok(())
    }

    /// Gives `write` the samples of the views' series in `selection`, a day at a time. Returns what
    /// is left of the selection for stored series.
    pub async fn export_views<E: From<QueryError>>(
        &self,
        selection: Selection,
        mut write: impl FnMut(&Series) -> Result<(), E>,
    ) -> Result<Selection, E> {
        let (range, mut stored) = (selection.range, Vec::new());
        for selector in selection.selectors {
            if !names_views(&selector) {
                stored.push(selector);
                continue;
            }
            let Chosen { views, horizon } =
                self.choose(&selector, &Budget::new(TIMEOUT_MAX)).await?;
            stored.extend(stored_selectors(&selector, &views)?);
            for (demand, day) in Demand::samples(&selector, range, horizon).by_day() {
                for positions in demand.divide(&views) {
                    let work = (demand.clone(), Arc::new(views[positions].to_vec()));
                    let budget = Budget::new(TIMEOUT_MAX);
                    let batches = self.roll(work, false, &budget, Batch::series);
                    for (all, notes) in batches.try_collect::<Vec<_>>().await? {
                        for Series { key, column } in all {
                            let kept = column.iter().filter(|one| {
                                range.contains(one.time)
                                    && day.contains(one.time)
                                    && !is_stale(one.value)
                            });
                            write(&Series { key, column: kept.collect() })?;
                        }
                        notes.require_sound()?;
                    }
                }
            }
        }
        Ok(Selection { selectors: stored, range })
    }
}

fn labels_of(all: &[Series], wanted: &LabelQuery) -> BTreeSet<String> {
    let attributes = all.iter().map(|series| series.key.attribute.view());
    let found: BTreeSet<_> = match wanted {
        LabelQuery::Attributes => return attributes.map(|one| one.to_string()).collect(),
        LabelQuery::Values(label) => attributes.map(|one| one.label(label)).collect(),
        LabelQuery::Names => attributes
            .flat_map(|one| one.labels().map(|(name, _)| name).chain([NAME_LABEL]))
            .collect(),
    };
    found.into_iter().filter(|text| !text.is_empty()).map(str::to_owned).collect()
}

impl Gathered {
    /// Adds the result for other series or other minutes.
    fn absorb(&mut self, mut other: Self) {
        self.partial.append(other.partial);
        self.bytes += other.bytes;
        self.damage.append(&mut other.damage);
        self.lone_twins.append(&mut other.lone_twins);
        self.missing_pairs.append(&mut other.missing_pairs);
    }

    fn require_sound(&self) -> Result<()> {
        let unreadable = |what| QueryError::Unavailable(format!("samples are unreadable: {what}"));
        self.damage.first().map_or(Ok(()), |what| Err(unreadable(what)))
    }
}
